"""An end effector in the engines that share MuJoCo's model: its randomized fingers, and what it senses."""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from torch import Tensor

from robo_rl.physics.engine import Engine
from robo_rl.physics.mujoco.model import TOOL, readings
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.scene import EndEffector

FINGER_SHARE = 0.55  # of the hand's length from its tip, within which a shape's centre makes it part of a finger
SPEED_WINDOW = 0.02  # s over which the tool's speed is taken


class Pad(NamedTuple):
    """A shape of a finger."""

    geom: int
    finger: int
    axes: Array  # the hand's, in the frame of the shape's link
    tip: Array  # likewise


class Fingers:
    def __init__(self, model: mujoco.MjModel, robot: Robot, hand: EndEffector) -> None:
        self.model = model
        self.tool = model.site(TOOL).id
        self.pads = _pads(model, robot, hand)
        self.in_gripper = np.isin(robot.driven, hand.arm.gripper.joints if hand.arm.gripper else ())
        self._sensed = {group: readings(model, group).tolist() for group in ("ground", "self", "finger0", "finger1")}

    def reshape(self, batch: Any, engine: Engine) -> None:
        """Gives each of the batch's models the engine's parameters."""
        model = self.model
        field = batch.expand
        field("geom_friction")[:, model.geom_priority == 1, 0] = engine.finger_friction.numpy()[:, None]
        for geom, finger, axes, tip in self.pads:
            leans = model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_MESH  # a hull has a slant of its own
            angle = engine.finger_lean.numpy()[:, finger, None].astype(float) * (1 - 2 * finger) * leans
            axis = axes[:, 1]
            across = np.cross(axis, model.geom_pos[geom] - tip)
            swung = np.sin(angle) * across + (1 - np.cos(angle)) * np.cross(axis, across)
            field("geom_pos")[:, geom] = model.geom_pos[geom] + swung + engine.finger_shift.numpy()[:, finger] @ axes.T
            w, *xyz = model.geom_quat[geom]
            turned = np.r_[-axis @ xyz, w * axis + np.cross(axis, xyz)]
            field("geom_quat")[:, geom] = np.cos(angle / 2) * model.geom_quat[geom] + np.sin(angle / 2) * turned

    def store_readings(self, engine: Engine, sensordata: Tensor, site_xpos: Tensor) -> None:
        engine.tool_pos[:] = site_xpos[:, self.tool]
        engine.table_force[:] = sensordata[:, self._sensed["ground"][2]].abs()
        engine.self_touch[:] = sensordata[:, self._sensed["self"][0]]
        for finger in range(2):
            engine.finger_touch[:, finger] = sensordata[:, self._sensed[f"finger{finger}"]].any(1)


def store_tool_speed(engine: Engine, path: Tensor) -> None:
    """`path` is (environment, moment, axis): the tool before each substep, and after the last."""
    span = min(max(round(SPEED_WINDOW / engine.physics_dt), 1), engine.substeps)
    engine.tool_speed[:] = (path[:, span:] - path[:, :-span]).norm(dim=2).amax(1) / (span * engine.physics_dt)


def _pads(model: mujoco.MjModel, robot: Robot, hand: EndEffector) -> list[Pad]:
    arm = hand.arm
    pose = robot.default_pos.copy()
    if arm.gripper:
        pose[list(arm.gripper.joints)] = arm.gripper.opened_to(0.0)[0]
    data = posed(robot.model, pose)
    rotation = data.xmat[arm.hand + 1].reshape(3, 3)
    axes = rotation @ arm.axes
    tip = data.xpos[arm.hand + 1] + rotation @ arm.tip
    pads = []
    for finger, links in enumerate(hand.finger_links()):
        for geom in np.flatnonzero(np.isin(model.geom_bodyid - 1, links) & (model.geom_contype > 0)):
            turn = data.xmat[model.geom_bodyid[geom]].reshape(3, 3)
            origin = data.xpos[model.geom_bodyid[geom]]
            if (origin + turn @ model.geom_pos[geom] - tip) @ axes[:, 2] < FINGER_SHARE * arm.length:
                pads.append(Pad(int(geom), finger, turn.T @ axes, (tip - origin) @ turn))
    return pads
