"""The operator's command to a policy. A stale velocity goes to zero; a stale position holds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from robo_rl.drivers.driver import Array
from robo_rl.errors import InputError, unknown
from robo_rl.policy.metadata import CommandField

TWIST = ("vx", "vy", "yaw_rate")
RATES = (*TWIST, "vz", "ax", "ay", "az")
GOAL = ("x", "y", "z")  # zero is a place like any other, so they must be given


def command_range(fields: Sequence[CommandField]) -> tuple[Array, Array]:
    """Low and high. A velocity can always be zero, or sticks at rest would move the robot."""
    low = np.array([-math.inf if field.min is None else field.min for field in fields], float)
    high = np.array([math.inf if field.max is None else field.max for field in fields], float)
    rates = np.array([field.name in RATES for field in fields], bool)
    return np.where(rates, low.clip(max=0), low), np.where(rates, high.clip(min=0), high)


class Commands:
    """`set` may be called from any thread."""

    def __init__(self, fields: Sequence[CommandField], timeout: float) -> None:
        self.names, self.timeout = [field.name for field in fields], timeout
        self.low, self.high = command_range(fields)
        self.missing = [name for name in self.names if name in GOAL]
        self._lasting = np.array([name not in RATES for name in self.names], bool)
        rest = np.zeros(len(fields)).clip(self.low, self.high)
        self._latest = (-math.inf, rest, rest)  # when it expires, the command, and what is left of it then

    def set(self, values: Mapping[str, float], now: float) -> None:
        """Velocities that are left out are zero; other fields stay. Values are clipped to the policy's range."""
        command = self._latest[2].copy()
        for name, value in values.items():
            if name not in self.names:
                raise unknown("command field", name, self.names)
            if isinstance(value, str) or not math.isfinite(value):
                raise InputError(f"command '{name}' is {value!r}. Give a finite number")
            index = self.names.index(name)
            command[index] = min(max(value, self.low[index]), self.high[index])
        self.missing = [name for name in self.missing if name not in values]
        self._latest = (now + self.timeout, command, command * self._lasting)

    def at(self, now: float) -> Array:
        expires, fresh, stale = self._latest
        return fresh if now < expires else stale

    def from_sticks(self, sticks: Sequence[float]) -> dict[str, float]:
        """Forward, left and anticlockwise, from -1 to 1, over the policy's range. An open range counts as 1."""
        tops = np.nan_to_num([-self.low, self.high], posinf=1.0)
        return {
            name: float(stick * tops[int(stick > 0), self.names.index(name)])
            for name, stick in zip(TWIST, sticks, strict=True)
            if name in self.names
        }
