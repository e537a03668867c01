"""The MuJoCo engine for an arm at a table."""

from contextlib import suppress
from functools import cached_property

import mujoco
import numpy as np
import torch
from torch import Tensor

from robo_rl.physics import actuators
from robo_rl.physics.mujoco_engine import MujocoEngine
from robo_rl.physics.table import TOOL, table_scene
from robo_rl.physics.table_fields import TableFields
from robo_rl.robots.analysis.feet import posed

FINGER_SHARE = 0.55  # of the hand's length from its tip, within which a shape's centre makes it part of a finger


class TableEngine(TableFields, MujocoEngine):
    @cached_property
    def _site(self) -> int:
        return self.model.site(TOOL).id

    def _scene(self) -> mujoco.MjSpec:
        return table_scene(self.robot, self.table)

    def _governed_speeds(self) -> np.ndarray:
        """No torque fades here, as all substeps are one call."""
        return np.array([self.robot.joints[index].velocity_limit for index in self.robot.driven])

    def _bind(self) -> None:
        self.batch.bind("site_xpos")
        self.batch.bind("sensordata")

    def step(self) -> None:
        batch, sound = self.batch, self._load()
        held, fresh = self.held_control.numpy()[:, None], self.control.numpy()[:, None]
        delay = self.control_delay.numpy()[:, None, None] / self.physics_dt
        controls = actuators.delayed(np, held, fresh, delay, np.arange(self.substeps)[:, None])
        self._govern(self.control.numpy())
        path = np.zeros((self.num_envs, self.substeps, self.model.nsite, 3))
        flags = batch.expand("opt.disableflags")
        flags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)  # only the last readings are wanted
        with suppress(mujoco.batch.SimulationError):  # read from `status` below
            found = batch.rollout(self.substeps, controls[sound], record=("site_xpos",), ids=sound)
            path[sound] = found["site_xpos"].reshape(-1, *path.shape[1:])
        flags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        sound &= self._is_stable()
        joints = len(self.robot.joints)
        self._put(joint_pos=batch.qpos[:, :joints], joint_vel=batch.qvel[:, :joints])
        if self.table.object_size:
            self._put(object_pos=batch.qpos[:, -7:-4], object_quat=batch.qpos[:, -4:], object_vel=batch.qvel[:, -6:])
        self._measure(sound)
        path = np.concatenate([path[:, :, self._site], self.tool_pos.numpy()[:, None]], 1)
        span = self._speed_span
        self._put(tool_speed=np.linalg.norm(path[:, span:] - path[:, :-span], axis=2).max(1) / (span * self.physics_dt))
        self._group("state")[:, ~sound] = np.nan

    def refresh(self) -> None:
        sound = self._load()
        self.batch.ctrl[:] = self.control.numpy()
        self._measure(sound)

    def _measure(self, sound: np.ndarray) -> None:
        with suppress(mujoco.batch.SimulationError):
            self.batch.forward(sound)
        self._store_readings(*map(torch.tensor, (self.batch.sensordata, self.batch.site_xpos[:, self._site])))

    def _apply_parameters(self) -> None:
        super()._apply_parameters()
        field, gripper = self.batch.expand, self.table.arm.gripper
        limits = self._limits[:2].T * self.motor_strength.numpy()[:, self._driven, None]
        limits[:, np.isin(self._driven, gripper.joints if gripper else ())] *= self.grip_torque.numpy()[:, None, None]
        field("actuator_forcerange")[:] = limits * [-1, 1]
        field("geom_friction")[:, self.model.geom_priority == 1, 0] = self.finger_friction.numpy()[:, None]
        self._shape_fingers()
        if self.table.object_size:
            sides = self.object_size.numpy().astype(float)
            mass = self.object_density.numpy() * sides.prod(1)
            field("geom_size")[:, -1] = field("geom_aabb")[:, -1, 3:] = sides / 2
            field("geom_rbound")[:, -1] = np.linalg.norm(sides, axis=1) / 2
            field("geom_friction")[:, -1, 0] = self.friction.numpy()
            field("body_mass")[:, -1] = mass
            field("body_inertia")[:, -1] = mass[:, None] / 12 * ((sides**2).sum(1, keepdims=True) - sides**2)

    @cached_property
    def _fingers(self) -> list[tuple[int, int, np.ndarray, np.ndarray]]:
        """For each shape of a finger: its geom, the finger, and the hand's axes and tip in its link's frame."""
        robot, arm, model, found = self.robot, self.table.arm, self.model, []
        pose = robot.default_pos.copy()
        if arm.gripper:
            pose[list(arm.gripper.joints)] = arm.gripper.opened_to(0.0)[0]
        data = posed(robot.model, pose)
        hand = data.xmat[arm.hand + 1].reshape(3, 3)
        axes, tip = hand @ arm.axes, data.xpos[arm.hand + 1] + hand @ arm.tip
        for finger, links in enumerate(self.table.finger_links()):
            for geom in np.flatnonzero(np.isin(model.geom_bodyid - 1, links) & (model.geom_contype > 0)):
                body = model.geom_bodyid[geom]
                turn, origin = data.xmat[body].reshape(3, 3), data.xpos[body]
                if (origin + turn @ model.geom_pos[geom] - tip) @ axes[:, 2] < FINGER_SHARE * arm.length:
                    found.append((int(geom), finger, turn.T @ axes, (tip - origin) @ turn))
        return found

    def _shape_fingers(self) -> None:
        model, field = self.model, self.batch.expand
        for geom, finger, axes, tip in self._fingers:
            leans = model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_MESH  # a hull has a slant of its own
            angle = self.finger_lean.numpy()[:, finger, None].astype(float) * (1 - 2 * finger) * leans
            axis, offset, (w, *xyz) = axes[:, 1], model.geom_pos[geom] - tip, model.geom_quat[geom]
            swung = np.sin(angle) * np.cross(axis, offset) + (1 - np.cos(angle)) * np.cross(
                axis, np.cross(axis, offset)
            )
            field("geom_pos")[:, geom] = model.geom_pos[geom] + swung + self.finger_shift.numpy()[:, finger] @ axes.T
            turned = np.r_[-axis @ xyz, w * axis + np.cross(axis, xyz)]
            field("geom_quat")[:, geom] = np.cos(angle / 2) * model.geom_quat[geom] + np.sin(angle / 2) * turned

    def shapes(self) -> list[np.ndarray]:
        return [self.batch.expand(name) for name in ("geom_pos", "geom_quat", "geom_size")]

    def is_clear(self, joint_pos: Tensor, clearance: float) -> Tensor:
        model = self.batch.get_model(0)
        model.geom_pos[0, 2], data, clear = clearance, mujoco.MjData(model), []
        data.qpos[:] = model.qpos0
        low_by_design = model.body_weldid[model.geom_bodyid] <= self.robot.joints[0].link + 1
        if self.table.object_size:
            data.qpos[-5] = 10 * self.robot.size
        for pose in joint_pos.numpy():
            data.qpos[: len(pose)] = pose
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            on_table = data.contact.geom.min(1) == 0
            clear.append(bool((on_table & low_by_design[data.contact.geom.max(1)]).all()))
        return torch.tensor(clear)
