"""Penalties for what wears a legged robot's hardware. Each begins well short of the limit that `check` sets."""

import numpy as np
from torch import Tensor

from robo_rl.physics.engine import Engine
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.simulation.tensors import between
from robo_rl.tasks.locomotion.gait import top_speeds

SOFT_LANDING, HARDEST_LANDING = 0.7, 3.0  # m/s, times the `pace`. The penalty grows from the one to the other
EASY_SPEED = 0.65  # of a joint's top speed. A motor's torque fades from half of it
SOFT_FORCE = 1.8  # weights of the robot, on one foot
EASY_LOAD = 0.75  # of a joint's torque limit


def clear_of_stops(robot: Robot, margin: Array | float = 0.08) -> Array:
    """(low or high, joint): `margin` inside the limits, in rad; or less, where a joint has under 0.5 of travel."""
    low, high = limits = robot.finite_limits(range(len(robot.joints)))
    return np.asarray(limits + np.outer([1, -1], margin * (2 * (high - low)).clip(max=1)))


class Strain:
    """Each method gives a column for each foot or joint, unless it says otherwise."""

    is_traced_state = True

    def __init__(self, engine: Engine, roomy: Array) -> None:
        """`roomy` is (low or high, joint): the positions between which a joint is far enough from its stops."""
        robot = engine.robot
        self.engine = engine
        self.per_top_speed = engine.data.new_tensor(1 / top_speeds(robot))
        self.per_top_torque = engine.data.new_tensor(1 / np.array([joint.torque_limit for joint in robot.joints]))
        self.roomy = engine.data.new_tensor(roomy)

    def foot_slip(self) -> Tensor:
        """(N,): the sum of the speeds of the feet that are down, m/s."""
        return (self.engine.foot_vel[..., :2].square().sum(2).sqrt() * (self.engine.foot_force > 0)).sum(1)

    def landing(self, heights: Tensor, soft: float = SOFT_LANDING) -> Tensor:
        """`heights` are the feet's, above the ground."""
        sinking = -self.engine.foot_vel[..., 2]
        is_landing = heights < sinking * (1.5 * self.engine.dt)
        return ((sinking / pace(self.engine.robot)).clamp(soft, HARDEST_LANDING) - soft).square() * is_landing

    def stamp(self) -> Tensor:
        return (self.engine.foot_force / (self.engine.robot.mass * GRAVITY) - SOFT_FORCE).clamp(0, SOFT_FORCE)

    def overspeed(self) -> Tensor:
        return (self.engine.joint_vel.abs() * self.per_top_speed - EASY_SPEED).clamp(min=0)

    def overload(self) -> Tensor:
        return (self.engine.joint_torque.abs() * self.per_top_torque - EASY_LOAD).clamp(min=0)

    def near_limits(self) -> Tensor:
        return (self.engine.joint_pos - between(self.engine.joint_pos, *self.roomy)).abs()
