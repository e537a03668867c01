"""What a clip asks of the floor and of the motors, by inverse dynamics."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import nnls
from scipy.spatial.transform import Rotation

from robo_rl.motions.clip import Clip
from robo_rl.motions.landmarks import Point, heights_of, pads_of, placed
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.description import GRAVITY, Array, Robot

SPEED_BLUR, FORCE_BLUR = 0.016, 0.04  # s. Differences of a captured motion are mostly noise without them
AIRBORNE, NEAR_LOWEST = 0.09, 0.025  # in leg lengths: of the lowest pad; and above that, over which the load fades
LEAP = 0.25  # leg lengths
PUSHES = np.array([[0.7, 0, 1], [-0.7, 0, 1], [0, 0.7, 1], [0, -0.7, 1]])  # the edges of a friction pyramid
SPREAD = 0.15  # weight of an even load, against the balance of the base


class Effort(NamedTuple):
    torque: Array  # (frame, joint), N m
    load: Array  # (frame, pad): the floor's push, as a share of the robot's weight


def velocities(clip: Clip, blur: float = SPEED_BLUR) -> Array:
    """(frame, 6 + joint), as MuJoCo's qvel: the base's is linear in the world frame, and then angular in its own."""
    turns = Rotation.from_quat(clip.base_quat, scalar_first=True)
    spins = (turns[:-1].inv() * turns[1:]).as_rotvec()
    steps = np.hstack([np.diff(clip.base_pos, axis=0), spins, np.diff(clip.joint_pos, axis=0)])
    centred = (np.vstack([steps[:1], steps]) + np.vstack([steps, steps[-1:]])) * (clip.fps / 2)
    return np.asarray(gaussian_filter1d(centred, blur * clip.fps, axis=0, mode="nearest"))


def has_flight(robot: Robot, clip: Clip) -> bool:
    """More than a hop."""
    return bool(heights_of(robot, clip.qpos, pads_of(robot)).min(1).max() > LEAP * robot.leg_length)


def effort_of(robot: Robot, clip: Clip, pads: Sequence[Point]) -> Effort:
    """The lowest pads push as well as they can. A clip is seldom possible exactly, and the rest is left unbalanced."""
    model, data = robot.model, mujoco.MjData(robot.model)
    speeds = velocities(clip, FORCE_BLUR)
    accelerations = np.gradient(speeds, axis=0) * clip.fps
    heights = heights_of(robot, clip.qpos, pads) / robot.leg_length
    lowest = heights.min(1, keepdims=True)
    nearness = np.exp(-(((heights - lowest) / NEAR_LOWEST) ** 2) / 2) * (lowest < AIRBORNE)
    weight = robot.mass * GRAVITY
    balance = np.repeat([1, 3 / robot.leg_length], 3) / weight
    linkage = Linkage(model, robot.joints)
    torque, load = np.zeros_like(clip.joint_pos), np.zeros_like(heights)
    needed = np.zeros(model.nv)
    for frame, qpos in enumerate(clip.qpos):
        data.qpos[:], data.qvel[:], data.qacc[:] = qpos, speeds[frame], accelerations[frame]
        for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            stage(model, data)
        mujoco.mj_rne(model, data, 1, needed)
        needed += model.dof_armature * data.qacc + model.dof_damping * data.qvel
        if len(down := np.flatnonzero(nearness[frame] > 0.02)):
            pushes = _pushes(model, data, [pads[index] for index in down.tolist()])
            costs = np.diag(np.repeat(SPREAD / weight / nearness[frame, down], len(PUSHES)))
            wanted = np.r_[needed[:6] * balance, np.zeros(len(costs))]
            forces = nnls(np.vstack([pushes[:6] * balance[:, None], costs]), wanted)[0]
            needed -= pushes @ forces
            load[frame, down] = forces.reshape(len(down), -1).sum(1) / weight
        torque[frame] = linkage.folded(needed, qpos[7:])[6:]
    return Effort(torque, load)


def _pushes(model: mujoco.MjModel, data: mujoco.MjData, pads: Sequence[Point]) -> Array:
    """(degree of freedom, pad and edge): the generalized force of each newton."""
    jacobians = np.zeros((len(pads), 3, model.nv))
    for pad, centre, jacobian in zip(pads, placed(data, pads), jacobians, strict=True):
        mujoco.mj_jac(model, data, jacobian, None, centre - [0, 0, pad.radius], pad.link + 1)
    return np.asarray((PUSHES @ jacobians).reshape(-1, model.nv).T)
