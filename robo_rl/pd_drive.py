"""The PD law of a joint's drive, for floats, NumPy arrays, torch tensors and traced scalars alike."""

from types import ModuleType
from typing import Any, NamedTuple

Value = Any  # a float, an array, a tensor or a traced scalar


class PdDrive(NamedTuple):
    """torque = kp (target - position) + kd (speed target - speed), in two parts, as simulators damp implicitly."""

    pull: Value  # the torque at rest
    damping: Value

    @staticmethod
    def of(kp: Value, kd: Value, position_error: Value, speed_target: Value = None) -> "PdDrive":
        """`position_error` is the target less the position."""
        pull = kp * position_error
        return PdDrive(pull if speed_target is None else pull + kd * speed_target, kd)

    def governed(self, xp: ModuleType, top_speed: Value) -> "PdDrive":
        """With enough damping to have no torque left at `top_speed`. `xp` is numpy, torch or `compiler.trace`."""
        return PdDrive(self.pull, xp.maximum(self.damping, abs(self.pull) / top_speed))

    def torque(self, speed: Value) -> Value:
        """What it asks of the motor, before any limit."""
        return self.pull - self.damping * speed
