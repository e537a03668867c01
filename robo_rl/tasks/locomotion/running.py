"""The settings of `walk` for a `max_forward` above the robot's walking speed, and the most that its motors allow."""

import math
from dataclasses import replace

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.analysis.strides import sweeps
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.robots.parts import BASE_DOFS
from robo_rl.tasks.locomotion.config import WalkConfig, is_biped
from robo_rl.tasks.locomotion.gait import LOWEST_LIFT, fastest_gait_hz, gait_for, usable_speeds, vigour

BRISK = 1.25  # times its walking speed, which the walk itself can do


def running(config: WalkConfig, robot: Robot, speed: float) -> WalkConfig:
    """`config` is the preset for walking, whose `max_forward` is the walking speed."""
    walking = config.max_forward or speed
    if speed <= BRISK * walking:
        return config
    iterations = int(round(config.ppo.iterations * min(1.25 * speed / walking, 4.0), -1))
    low, high = config.randomize.friction or (0.0, 0.0)
    config = replace(
        config,
        run_from=walking,
        longest_stride=None if config.rolls else round(_longest_stride(robot), 3),
        acceleration=round((0.16 if is_biped(robot) else 0.3) * GRAVITY * vigour(robot), 2),
        command_interval=1.4 * config.command_interval,
        corner_share=0.25,
        ppo=replace(config.ppo, iterations=iterations, most_iterations=config.ppo.most_iterations and 2 * iterations),
        randomize=replace(config.randomize, friction=(max(low, 0.5), max(high, 1.1))),  # nobody sprints on ice
        rewards=replace(config.rewards, stuck=-4.0, foot_slip=-2.8 if is_biped(robot) else -2.2),
    )
    return config if is_biped(robot) else _flying_trot(config)


def _flying_trot(config: WalkConfig) -> WalkConfig:
    """What a push does shows only after the flight, so the learner looks further ahead."""
    return replace(
        config,
        even_stance=0.7,
        guided_stride=0.7,
        ppo=replace(config.ppo, horizon=16, gae_lambda=0.85, learning_rate=2.5e-3, actor=(128, 96), critic=(96, 96)),
        rewards=replace(
            config.rewards, alive=3.0, mean_velocity=3.3, mean_yaw_rate=1.2, landing=-15.0, overspeed=-35.0
        ),
    )


def require_reachable(config: WalkConfig, robot: Robot, speed: float) -> None:
    if speed <= (walking := _walking_speed(config, robot)):
        return
    top, cause = top_speed(robot, config)
    if speed > (top := max(top, walking)):
        raise InputError(
            f"robot '{robot.name}' cannot go at {speed:g} m/s: {cause}. Give --max-forward {top:g} or less"
        )


def require_gait_for_speed(config: WalkConfig, robot: Robot) -> None:
    walking = _walking_speed(config, robot)
    require_reachable(config, robot, speed := config.max_forward or walking)
    if speed > BRISK * walking and not config.run_from:
        raise InputError(
            f"at {speed:g} m/s the robot must run, and the settings of --from or --config are those of a walk. "
            "Train anew, with --max-forward alone"
        )


def _walking_speed(config: WalkConfig, robot: Robot) -> float:
    return gait_for(robot, config.rolls is not False, config.terrain).max_forward


def top_speed(robot: Robot, config: WalkConfig) -> tuple[float, str]:
    """In m/s, and what sets it."""
    if config.rolls:
        rims = {foot.joints[-1]: usable_speeds(robot)[foot.joints[-1]] * foot.radius for foot in robot.feet}
        wheel = min(rims, key=rims.__getitem__)
        return math.floor(20 * min(rims[wheel], 1e3)) / 20, f"wheel '{robot.joints[wheel].name}' is too slow"
    speeds = np.arange(0.05, 50, 0.05)[:, None]
    demands = _demands(robot, speeds, np.maximum(config.gait_hz or 0, speeds / _longest_stride(robot)))
    first = int((demands.max((0, 2)) > 1).argmax())
    kind, joint = np.unravel_index(demands[:, first].argmax(), demands[:, first].shape)
    return round(0.05 * first, 2), f"joint '{robot.joints[joint].name}' is too {'weak' if kind == 2 else 'slow'}"


def _longest_stride(robot: Robot) -> float:
    return (1.4 if is_biped(robot) else 1.7) * robot.leg_length


def _demands(robot: Robot, speeds: Array, hz: Array) -> Array:
    """(kind, speed, joint), as shares of what it has: its speed to sweep a foot, and to lift it; and its torque."""
    data = posed(robot.model, robot.default_pos)
    mujoco.mj_forward(robot.model, data)
    inertia = np.zeros((robot.model.nv, robot.model.nv))
    for row, unit in zip(inertia, np.eye(robot.model.nv), strict=True):
        mujoco.mj_mulM(robot.model, data, row, unit)
    per_metre = sweeps(robot)[:, 0]
    peak = speeds * (math.pi / 2)  # of a foot that swings as a sine
    swinging = np.abs(per_metre @ inertia[BASE_DOFS:, BASE_DOFS:]).max(0) * peak * (2 * math.pi * hz)
    torque = np.maximum(swinging, 2 * np.abs(standing_torque(robot)))
    return np.array(
        [
            np.abs(per_metre).max(0) * peak / usable_speeds(robot),
            hz / fastest_gait_hz(robot, LOWEST_LIFT),
            torque / [joint.torque_limit or np.inf for joint in robot.joints],
        ]
    )
