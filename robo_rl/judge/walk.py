"""The trials and limits for `walk`."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.judge import posture
from robo_rl.judge.recording import Recording, mean_or_nan
from robo_rl.judge.report import Metric
from robo_rl.judge.simulation import Simulation
from robo_rl.robots.description import GRAVITY, Array, Robot

TRIALS = 50
FIELDS = ("vx", "vy", "yaw_rate")
COMMAND_SECONDS, STAND_SECONDS = 4, 3  # the first second after each change is for settling
SECONDS = 2 * (2 * COMMAND_SECONDS + STAND_SECONDS)  # simulated, over both scenarios
SHOVE = 0.5  # m/s
STRESS = Randomization(
    mass=(1.15, 1.15),
    action_delay=(0.016, 0.016),
    joint_pos_noise=(-0.01, 0.01),
    joint_vel_noise=(-1.5, 1.5),
    gyro_noise=(-0.2, 0.2),
    tilt_noise=(-0.05, 0.05),
)
RECORDED: tuple[str, ...] = (
    "base_pos",
    "body_up",
    "body_lin_vel",
    "base_ang_vel",
    "foot_pos",
    "foot_vel",
    "foot_force",
    "link_force",
)
RECORDED += ("joint_pos",)


def judge(
    simulate: Callable[[Randomization], Simulation], rng: np.random.Generator, tick: Callable[[float], None]
) -> dict[str, Metric]:
    """Each trial follows two commands in turn, and is then told to stand."""
    simulation = simulate(Randomization())
    robot, second = simulation.robot, simulation.ticks(1)
    if not robot.feet:
        raise InputError(
            f"robot '{robot.name}' has no feet on the ground in the policy's default pose. Check its shapes"
        )
    commands = _commands(simulation, rng)
    run = _run(simulation, commands, tick)
    stressed = _run(simulate(STRESS), commands, tick, shoves=rng)

    # Second by second: (second, trial, field).
    twist = np.concatenate([run["body_lin_vel"][..., :2], run["base_ang_vel"][..., 2:]], 2)
    settled = np.flatnonzero(np.arange(2 * COMMAND_SECONDS) % COMMAND_SECONDS)
    error = twist.reshape(-1, second, *twist.shape[1:]).mean(1)[settled] - commands[settled // COMMAND_SECONDS]
    height, standing = robot.stand_height, slice((2 * COMMAND_SECONDS + 1) * second, None)
    walking = (settled[:, None] * second + np.arange(second)).ravel()
    # The lowest of the feet's peaks in each second: a gait that drags any foot scores low.
    peaks = run["foot_pos"][walking, ..., 2].reshape(len(settled), second, simulation.count, -1).max(1).min(2)
    moving = np.abs(commands[settled // COMMAND_SECONDS]).sum(2) > 0.2
    loaded = run["foot_force"][walking] > 0.1 * robot.mass * GRAVITY / len(robot.feet)
    slip = np.linalg.norm(run["foot_vel"][walking, ..., :2], axis=3)[loaded]
    stirring = np.linalg.norm(run["foot_vel"][standing], axis=3).max(2)

    top = np.abs(commands).max((0, 1)).round(2)
    biped = len(robot.feet) == 2
    metrics = {
        "falls": Metric(_falls(run, robot), "max", 0, "trials", "fell, or touched the ground with the trunk"),
        "speed_error": Metric(
            mean_or_nan(np.linalg.norm(error[..., :2], axis=2)),
            "max",
            0.08 if biped else round(float(np.clip(0.07 * top[0], 0.07, 0.1)), 3),
            "m/s",
            f"of the 1 s mean, up to {top[0]:g} forward and {top[1]:g} sideways",
        ),
        "turn_error": Metric(
            mean_or_nan(np.abs(error[..., 2])),
            "max",
            0.1 if biped else 0.08,
            "rad/s",
            f"of the 1 s mean, up to {top[2]:g}",
        ),
        "foot_lift": Metric(mean_or_nan(peaks[moving]), "min", round(0.12 * height, 3), "m", "peak of the lowest foot"),
        "foot_slip": Metric(mean_or_nan(slip), "max", 0.1, "m/s", "of feet that carry weight"),
        "standing_speed": Metric(
            mean_or_nan(np.linalg.norm(twist[standing, :, :2], axis=2)),
            "max",
            0.02,
            "m/s",
            "of the base, on a zero command",
        ),
        "standing_foot_speed": Metric(
            mean_or_nan(stirring), "max", 0.03, "m/s", "of the busiest foot, on a zero command"
        ),
        "standing_shake": Metric(
            mean_or_nan(np.linalg.norm(run["base_ang_vel"][standing], axis=2)),
            "max",
            0.1,
            "rad/s",
            "of the base, on a zero command",
        ),
        "stress_falls": Metric(
            _falls(stressed, robot), "max", 0, "trials", "15% more mass, 16 ms delay, noise, 0.5 m/s shoves"
        ),
    }
    if "self_contacts" in run:
        metrics["self_contacts"] = posture.self_contacts(robot, run)
    if biped:
        heights = run["foot_pos"][walking, ..., 2].reshape(len(commands), -1, simulation.count, 2).swapaxes(0, 1)
        metrics["torso_tilt"] = posture.torso_tilt(robot, run)
        metrics["alternation"] = posture.alternation(robot, heights[:, np.abs(commands).sum(2) > 0.2])
    return metrics


def _commands(simulation: Simulation, rng: np.random.Generator) -> Array:
    """(turn, trial, field): uniform over the policy's whole range, and its eight corners."""
    bounds = {field.name: (field.min, field.max) for field in simulation.policy.metadata.command}
    ranges = np.array([bounds.get(name, (None, None)) for name in FIELDS], float)
    if not np.isfinite(ranges).all():
        raise InputError(f"a walk policy needs the command fields {', '.join(FIELDS)}, with bounds. Export it again")
    commands = ranges[:, 0] + rng.random((2, simulation.count, 3)) * (ranges[:, 1] - ranges[:, 0])
    commands[0, :8] = list(itertools.product(*ranges))[: simulation.count]
    return commands


def _run(
    simulation: Simulation, commands: Array, tick: Callable[[float], None], shoves: np.random.Generator | None = None
) -> dict[str, Array]:
    recording = Recording(simulation, RECORDED, tick)
    for command, seconds in [*((command, COMMAND_SECONDS) for command in commands), (commands[0] * 0, STAND_SECONDS)]:
        simulation.set_command(**dict(zip(FIELDS, command.T, strict=True)))
        for second in range(seconds):
            if shoves and second == seconds // 2:
                angle = shoves.uniform(0, 2 * math.pi, simulation.count)
                simulation.engine.base_lin_vel[:, :2] += SHOVE * torch.tensor(np.c_[np.cos(angle), np.sin(angle)])
            recording.run(1)
    return recording.arrays()


def _falls(run: dict[str, Array], robot: Robot) -> float:
    upright = (run["body_up"][..., 2] > 0.5) & (run["base_pos"][..., 2] > 0.5 * robot.stand_height)
    return float((~upright | run["link_force"][..., robot.trunk].any(2)).any(0).sum())
