"""Poses to get up from."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from robo_rl.motions.landmarks import heights_of, pads_of
from robo_rl.physics.engine import Engine
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.analysis.strides import lifts
from robo_rl.robots.analysis.symmetry import find_symmetry
from robo_rl.robots.description import Array, Robot
from robo_rl.tasks.strain import clear_of_stops

FLAILING, SETTLING = 0.4, 2.0  # s, times the `pace`
FLAIL = 1.5  # rad from the default pose, at most
DROP = 0.3  # leg lengths


def drop(engine: Engine, rng: np.random.Generator) -> None:
    """Drops each robot, turned any way. Its joints make for random positions, go limp, and it comes to rest."""
    robot, count = engine.robot, engine.num_envs
    qpos = np.tile(np.r_[np.zeros(7), robot.default_pos], (count, 1))
    qpos[:, 3:7] = Rotation.random(count, rng).as_quat(scalar_first=True)
    qpos = _on_floor(robot, qpos)
    qpos[:, 2] += DROP * robot.leg_length
    engine.store_coordinates(torch.tensor(qpos), torch.zeros(count, qpos.shape[1] - 1))
    engine.control[:] = engine.held_control[:] = torch.tensor(_any_poses(robot, count, rng)[:, robot.driven])
    stiffness = engine.kp.clone()
    for seconds, share in ((FLAILING, 0.3), (SETTLING, 0.0)):
        engine.kp[:] = stiffness * share
        for _ in range(round(seconds * pace(robot) / engine.dt)):
            engine.step()
    engine.kp[:] = stiffness
    engine.control[:] = engine.held_control[:] = engine.joint_pos[:, robot.driven]


def part_way_up(robot: Robot, count: int, rng: np.random.Generator) -> Array:
    """Rows of qpos, from standing through squatting and leaning to sprawling. Each just touches the floor."""
    depths = np.linspace(0, 0.65, 6)
    squats = np.array([lifts(robot, depth * robot.stand_height).sum(0) for depth in depths])
    depth = rng.uniform(-0.25, 0.75, count)
    folded = np.stack([np.interp(depth, depths, column) for column in squats.T], 1)
    wild = _any_poses(robot, count, rng) - robot.default_pos
    if symmetry := find_symmetry(robot):  # most ways up are the same on both sides
        mirrored = wild[:, robot.driven][:, symmetry.joints.sources] * symmetry.joints.signs
        wild[:, robot.driven] += (mirrored - wild[:, robot.driven]) * rng.uniform(0, 1, (count, 1)).clip(max=0.5)
    disorder = rng.uniform(-0.15, 1, (count, 1)).clip(min=0.02)
    poses = (robot.default_pos + folded + wild * disorder**2).clip(*clear_of_stops(robot))
    turns = Rotation.from_rotvec(rng.uniform(-1, 1, (count, 3)) * [0.4, 1.5, 0] * disorder)
    return _on_floor(robot, np.hstack([np.zeros((count, 3)), turns.as_quat(scalar_first=True), poses]))


def sprawled(robot: Robot, count: int, rng: np.random.Generator) -> Array:
    """Rows of qpos, turned any way and about to topple. Some are halfway through a roll that it would seldom find."""
    turns = Rotation.random(count, rng).as_quat(scalar_first=True)
    return _on_floor(robot, np.hstack([np.zeros((count, 3)), turns, _any_poses(robot, count, rng, np.pi)]))


def _any_poses(robot: Robot, count: int, rng: np.random.Generator, reach: float = FLAIL) -> Array:
    low, high = clear_of_stops(robot).clip(robot.default_pos - reach, robot.default_pos + reach)
    return rng.uniform(low, high, (count, len(robot.joints)))


def _on_floor(robot: Robot, qpos: Array) -> Array:
    """And with its loops closed."""
    if robot.passive:
        linkage = Linkage(robot.model, robot.joints)
        qpos = np.array([np.r_[row[:7], linkage.followed(row[7:])] for row in qpos])
    return np.asarray(qpos - np.outer(heights_of(robot, qpos, pads_of(robot)).min(1), np.eye(qpos.shape[1])[2]))
