"""The ways in which a real robot differs from its model, each as one number that can differ from trial to trial."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from robo_rl.robots.description import Array, Robot
from robo_rl.simulation.delay import DelayLine
from robo_rl.simulation.world import World

NOISY_READINGS = {"joint_pos_noise": "joint_pos", "joint_vel_noise": "joint_vel", "gyro_noise": "base_ang_vel"}
NOISY_READINGS |= {"position_noise": "base_pos", "velocity_noise": "base_lin_vel", "tilt_noise": "base_quat"}
NOISY_READINGS |= {"object_noise": "object_pos", "object_turn_noise": "object_quat", "scan_noise": "scan"}
ENGINE_FIELDS = {"mass": "mass_scale", "thrust": "rotor_strength"}  # where they are not named as the setting is
BOTH_WAYS = ("push", "wind", *NOISY_READINGS)


@dataclass(frozen=True)
class Factor:
    name: str
    unit: str
    settings: Mapping[str, float]  # of `randomize`, each with its value at a level of 1
    nominal: float
    levels: Sequence[float] = field(repr=False)  # ever harder

    @property
    def rises(self) -> bool:
        return self.levels[-1] > self.nominal

    def trained(self, ranges: Mapping[str, Any]) -> float | None:
        """The hardest level within a training's `ranges`, or None if they don't say."""
        try:
            ends = [float(ranges[name][self.rises]) / size for name, size in self.settings.items() if name in ranges]
            level = min(ends) + (float(ranges.get("sensor_delay", (0, 0))[1]) if self.name == "delay" else 0.0)
        except (TypeError, ValueError, LookupError, OverflowError):
            return None
        return level if math.isfinite(level) else None

    def ranges(self, level: float) -> dict[str, tuple[float, float]]:
        """That reach from the nominal robot to `level`."""
        ends = {name: float(f"{level * size:.3g}") for name, size in self.settings.items()}
        others = {name: -end if name in BOTH_WAYS else self.nominal for name, end in ends.items()}
        return {name: (min(end, others[name]), max(end, others[name])) for name, end in ends.items()}


def delay(*levels: float) -> Factor:
    return Factor("delay", "s", {"action_delay": 1.0}, 0.0, levels)


def mass(*levels: float) -> Factor:
    return Factor("mass", "times", {"mass": 1.0}, 1.0, levels)


def motors(setting: str, *levels: float) -> Factor:
    return Factor("motor_strength", "times", {setting: 1.0}, 1.0, levels)


def noise(**usual: float) -> Factor:
    return Factor("noise", "times the usual", usual, 0.0, (1, 2, 3, 4, 6, 8, 11, 15, 20, 30))


def push(*levels: float) -> Factor:
    return Factor("push", "m/s", {"push": 1.0}, 0.0, levels)


def usual_factors(robot: Robot) -> list[Factor]:
    """Those that suit a multirotor, or else a robot with joints."""
    if robot.rotors:
        wind = Factor("wind", "m/s", {"wind": 1.0}, 0.0, (1, 2, 3, 4, 6, 8, 11, 15, 20))
        return [
            delay(0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1, 0.15),
            mass(1.05, 1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 1.7, 2.0, 2.5),
            motors("thrust", 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4),
            noise(position_noise=0.005, velocity_noise=0.03, tilt_noise=0.01, gyro_noise=0.1),
            push(0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0),
            *[wind] * any(rotor.drag for rotor in robot.rotors),
        ]
    grip = robot.friction
    slippery = [level for level in (0.6, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05) if level < grip] or [grip / 2]
    return [
        delay(0.008, 0.016, 0.024, 0.032, 0.04, 0.05, 0.06, 0.08, 0.1, 0.15),
        mass(1.1, 1.2, 1.3, 1.45, 1.6, 1.8, 2.0, 2.3, 2.6, 3.0),
        *[Factor("friction", "coefficient", {"friction": 1.0}, grip, slippery)] * robot.floating,
        motors("motor_strength", 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2),
        noise(joint_pos_noise=0.01, joint_vel_noise=1.0, tilt_noise=0.03, gyro_noise=0.15),
        *[push(0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0)] * robot.floating,
    ]


class Perturbation:
    """`levels` is (trial, factor)."""

    def __init__(self, factors: Sequence[Factor], levels: Array, rng: np.random.Generator) -> None:
        self.rng = rng
        self.values = {
            name: column * size
            for factor, column in zip(factors, levels.T, strict=True)
            for name, size in factor.settings.items()
        }

    def apply(self, world: World) -> None:
        """After a reset, which has put the nominal values back."""
        engine = world.engine
        for name, values in self.values.items():
            column = torch.tensor(values, dtype=torch.float32)
            if name == "action_delay":
                world.controls = DelayLine(engine.control, values.max() / world.dt)
                world.controls.reset(torch.arange(len(values)), engine.control, column / world.dt)
                engine.control_delay[:] = world.controls.fraction[:, 0] * world.dt
            elif name == "wind":
                engine.wind[:, :2] = level_vectors(values, self.rng)
            elif name not in BOTH_WAYS:
                getattr(engine, ENGINE_FIELDS.get(name, name)).movedim(0, -1)[:] = column
        engine.refresh()

    def noisy(self, exact: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        readings = {name: values.numpy() for name, values in exact.items()}
        for setting in filter(self.values.__contains__, NOISY_READINGS):
            name = NOISY_READINGS[setting]
            error = self.rng.uniform(-1, 1, readings[name].shape) * self.values[setting][:, None]
            if name.endswith("quat"):  # a small turn moves a quaternion by half of its angle
                turned = readings[name] + error / 2
                readings[name] = turned / np.linalg.norm(turned, axis=1, keepdims=True)
            elif name == "scan":
                readings[name] = (readings[name] + error).clip(min=1e-3)
            else:
                readings[name] = readings[name] + error
        return {name: torch.from_numpy(values) for name, values in readings.items()}


def level_vectors(lengths: Array, rng: np.random.Generator) -> torch.Tensor:
    """(trial, x or y), in random directions."""
    angle = rng.uniform(0, 2 * math.pi, len(lengths))
    return torch.tensor(lengths[:, None] * np.c_[np.cos(angle), np.sin(angle)])
