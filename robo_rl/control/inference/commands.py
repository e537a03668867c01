"""The operator's command to a policy. A stale velocity goes to zero; a stale position holds."""

import math
import re
import threading
from collections.abc import Mapping, Sequence

import numpy as np

from robo_rl.drivers.driver import Array
from robo_rl.errors import InputError, unknown
from robo_rl.policy.metadata import CommandField

TWIST = ("vx", "vy", "yaw_rate")
RATE = re.compile(r"[vaw][xyz]|[vw]|(.*_)?(rate|speed|vel|velocity|accel|acceleration|omega)(_.*)?", re.IGNORECASE)
GOAL = ("x", "y", "z")  # zero is a place like any other, so they must be given


def is_rate(name: str) -> bool:
    """Whether a command field moves the robot for as long as it lasts."""
    return bool(RATE.fullmatch(name))


def command_range(fields: Sequence[CommandField]) -> tuple[Array, Array]:
    """Low and high. A velocity can always be zero, or sticks at rest would move the robot."""
    low = np.array([-math.inf if field.min is None else field.min for field in fields], float)
    high = np.array([math.inf if field.max is None else field.max for field in fields], float)
    rates = np.array([is_rate(field.name) for field in fields], bool)
    return np.where(rates, low.clip(max=0), low), np.where(rates, high.clip(min=0), high)


class Commands:
    """`set` may be called from any thread."""

    def __init__(self, fields: Sequence[CommandField], timeout: float) -> None:
        self.names = [field.name for field in fields]
        self.timeout = timeout
        self.low, self.high = command_range(fields)
        self.missing = [name for name in self.names if name in GOAL]
        self._lasting = np.array([not is_rate(name) for name in self.names], bool)
        self._lock = threading.Lock()
        rest = np.zeros(len(fields)).clip(self.low, self.high)
        self._latest = (-math.inf, rest, rest)  # when it expires, the command, and what is left of it then

    def set(self, values: Mapping[str, float], now: float) -> None:
        """Velocities that are left out are zero; other fields stay. Values are clipped to the policy's range.

        A call with neither a velocity nor a place, such as `height` alone, leaves the velocities until they expire.
        """
        for name, value in values.items():
            if name not in self.names:
                raise unknown("command field", name, self.names)
            if isinstance(value, str) or not math.isfinite(value):
                raise InputError(f"command '{name}' is {value!r}. Give a finite number")
        steers = not values or any(is_rate(name) or name in GOAL for name in values)
        with self._lock:
            expires, fresh, stale = self._latest
            command = (stale if steers else fresh).copy()
            for name, value in values.items():
                index = self.names.index(name)
                command[index] = min(max(value, self.low[index]), self.high[index])
            self.missing = [name for name in self.missing if name not in values]
            self._latest = (now + self.timeout if steers else expires, command, command * self._lasting)

    def serve(self, fields: Sequence[CommandField]) -> None:
        """Takes on the ranges of the policy that is now in charge, which has these of the fields."""
        places = [self.names.index(field.name) for field in fields]
        with self._lock:
            self.low[places], self.high[places] = command_range(fields)
            expires, fresh, stale = self._latest
            self._latest = (expires, fresh.clip(self.low, self.high), stale.clip(self.low, self.high))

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
