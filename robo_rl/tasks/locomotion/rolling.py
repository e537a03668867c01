"""`walk` for legs that end in wheels: the wheels do what they can, and the legs step only for the rest."""

import math
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.robots.analysis.feet import posed, rolls
from robo_rl.robots.analysis.statics import foot_jacobians
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.simulation.tensors import join, linear
from robo_rl.tasks.locomotion.config import WalkConfig, units
from robo_rl.tasks.locomotion.controller import WalkController

SPEED_RATE = 3.0  # 1/s, at which a balancer closes an error of its speed
TRIM_RATE = 3.0  # 1/s, at which it trims away a steady error, such as from a tilted IMU
STEADY_ERROR, MOST_TRIM = 0.015, 0.3  # of the robot's unit of speed. A larger error is taken to be a passing one


class RollingController(WalkController):
    """A wheel's action is a change of its speed, from that at which it would follow the command."""

    leg_share = 1.0  # of their usual action

    def __init__(self, config: WalkConfig, robot: Robot) -> None:
        if not rolls(robot):
            raise InputError(f"robot '{robot.name}' has no driven wheel on each of its legs. Set rolls to false")
        super().__init__(config, robot)
        wheels = [foot.joints[-1] for foot in robot.feet]
        self.speed_joints = tuple(robot.driven.index(wheel) for wheel in wheels)
        self.constant("has_angle", [joint not in wheels for joint in self.joints])
        self.constant("across", [0.0, 1.0, 1.0])  # the commands that would drag wheels sideways
        speeds = np.zeros((3, len(robot.driven)))
        for foot, wheel, place, jacobian in zip(
            robot.feet, wheels, self.speed_joints, foot_jacobians(robot), strict=True
        ):
            radius = -jacobian[0, 6 + wheel]  # negative if the joint turns backward to go forward
            speeds[:, place] = np.array([1.0, 0.0, -foot.stance[1]]) / radius
            self.rest_target[place] = 0.0
        self.constant("wheel_speeds", speeds)

    def action_scales(self, config: WalkConfig, robot: Robot) -> Array:
        scales = super().action_scales(config, robot) * self.leg_share
        for foot in robot.feet:
            wheel = foot.joints[-1]
            most = min(units(robot).speed / foot.radius, robot.joints[wheel].torque_limit / robot.kd[wheel])
            scales[self.joints.index(wheel)] = config.action_scale * most
        return scales

    def strides(self, robot: Robot) -> Array:
        sideways = super().strides(robot)[:, 1]
        levers = np.array([foot.stance[:1] for foot in robot.feet])
        return np.stack([0 * sideways, sideways, levers * sideways], 1)

    def angles(self, learned_pos: Tensor) -> Tensor:
        return super().angles(learned_pos) * self.has_angle

    def needs_steps(self, asked: Tensor) -> Tensor:
        return super().needs_steps(asked * self.across)

    def planted(self, phase: Tensor, stepping: Tensor) -> Tensor:
        return super().planted(phase, stepping) + (1 - stepping) / math.pi

    def guided_target(self, memory: Tensor, action: Tensor) -> Tensor:
        return super().guided_target(memory, action) + linear(self.gait(memory).command, self.wheel_speeds)


class BalancingController(RollingController):
    """On two wheels, which turn without a step. The network corrects a linear balance, of a pendulum on a cart.

    The memory is the speed in m/s that this adds to the wheels, and then the state. That has the trim, in m/s,
    after the last action, the height and the last target.
    """

    leg_share = 0.25  # with more, it learns to balance by shaking its legs

    def __init__(self, config: WalkConfig, robot: Robot) -> None:
        super().__init__(config, robot)
        foot = robot.feet[0]
        length = posed(robot.model, robot.default_pos).subtree_com[1, 2] - foot.stance[2]
        toppling = math.sqrt(GRAVITY / length)
        # The wheels' acceleration for each unit of lean, of its rate and of excess speed. Two poles are at `toppling`.
        by_lean = 2 * GRAVITY + 2 * length * toppling * SPEED_RATE
        by_rate = 2 * length * (toppling + SPEED_RATE)
        response = robot.mass / 2 * foot.radius**2 + robot.joints[foot.joints[-1]].armature
        response /= robot.kd[foot.joints[-1]]  # s in which a wheel closes an error of its speed
        self.constant(
            "balance",
            [[-response * by_lean], [response * by_rate], [1 + response * SPEED_RATE], [response * SPEED_RATE]],
        )
        self.steady_error, self.most_trim = STEADY_ERROR * units(robot).speed, MOST_TRIM * units(robot).speed
        self.trim_at = self.last_target.stop
        self.state_size = self.state_size + 1
        self.constant("rim_speed", np.linalg.pinv(self.wheel_speeds[:1].numpy()))

    def needs_steps(self, asked: Tensor) -> Tensor:
        return asked[:, :1] * 0 > 1

    def observe(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        observed, state = super().observe(inputs)
        up = self.rotation(inputs["base_quat"])[:, 2]
        excess = linear(inputs["joint_vel"], self.rim_speed) - self.gait(state).command[:, :1]
        trim = inputs["state"][:, self.trim_at : self.trim_at + 1]
        steadiness = 1 / (1 + (excess / self.steady_error).square())  # or it winds up in every stop
        trim = trim + excess * steadiness * (TRIM_RATE * self.dt)
        trim = trim.clamp(-self.most_trim, self.most_trim)
        added = linear(join([up[:, :1], inputs["base_ang_vel"][:, 1:2], excess, trim]), self.balance)
        return observed, join([added, state[:, : self.trim_at], trim, state[:, self.trim_at :]])

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        control, state = super().act(action, memory[:, 1:])
        return control + memory[:, :1] * self.wheel_speeds[0], state

    def action_for(self, output: Tensor, memory: Tensor) -> Tensor:
        return super().action_for(output - memory[:, :1] * self.wheel_speeds[0], memory[:, 1:])
