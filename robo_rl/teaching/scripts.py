"""Scripted motions: following a leader arm's hand, and putting the object back between episodes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from robo_rl.robots.description import Array
from robo_rl.tasks.manipulation.controller import GRIP_TIME, YAW_SPEED, ArmController
from robo_rl.tasks.manipulation.workcell import Workcell

LEG_SECONDS = 6.0  # after which a script gives up on a waypoint, and goes on


@dataclass(frozen=True)
class Grip:
    """Where a hand is, in the base frame."""

    pos: Array
    yaw: float
    opening: float

    def plus(self, other: "Grip", sign: int = 1) -> "Grip":
        return Grip(self.pos + sign * other.pos, self.yaw + sign * other.yaw, self.opening + sign * other.opening)

    @staticmethod
    def of(controller: ArmController, joints: Array) -> "Grip":
        values = torch.tensor(joints, dtype=torch.float32).reshape(1, -1)
        pose = controller.kinematics(values @ controller.chain)
        cos, sin = pose.heading[0].tolist()
        return Grip(pose.pos[0].numpy().astype(float), math.atan2(sin, cos), float(controller.openness(values)))


def motion_toward(controller: ArmController, now: Grip, goal: Grip) -> Array:
    """It closes half of the gap a tick, or goes at full speed."""
    turn = math.remainder(goal.yaw - now.yaw, math.tau) / (YAW_SPEED * controller.dt)
    move = 0.5 * (goal.pos - now.pos) / controller.stride
    rest = np.array([turn, (goal.opening - now.opening) * GRIP_TIME / controller.dt]) / 2
    return np.r_[move / max(float(np.linalg.norm(move)), 1.0), rest.clip(-1, 1)]


def putting_back(
    controller: ArmController, cell: Workcell, grip: Callable[[], Grip], carries: bool, rng: np.random.Generator
) -> Iterator[Array]:
    """Motions that set a carried object down anywhere in the area, let go, and take the hand to a new start."""
    yaw = Grip.of(controller, cell.robot.default_pos[cell.robot.driven]).yaw
    clear = float(cell.low[2]) + 1.8 * cell.cube

    def anywhere(height: float) -> Array:
        return np.r_[cell.on_table(torch.tensor(rng.uniform(0.05, 0.95, (1, 2))))[0], height]

    def leg(pos: Array, yaw: float, opening: float) -> Iterator[Array]:
        for _ in range(round(LEG_SECONDS / controller.dt)):
            if np.linalg.norm(grip().pos - pos) < 0.15 * cell.cube:
                return
            yield np.r_[motion_toward(controller, grip(), Grip(pos, yaw, 0.0))[:4], opening]

    if carries:
        place, turned = anywhere(clear), yaw + rng.uniform(-0.8, 0.8)
        yield from leg(place, turned, -1.0)
        yield from leg(np.r_[place[:2], cell.cube / 2], turned, -1.0)
    for _ in range(round(GRIP_TIME / controller.dt)):
        yield np.array([0, 0, 0, 0, 1.0])
    yield from leg(np.r_[grip().pos[:2], max(grip().pos[2], clear)], grip().yaw, 0.0)
    yield from leg(anywhere(rng.uniform(clear, 0.09 * cell.scale)), yaw + rng.uniform(-0.5, 0.5), 0.0)
