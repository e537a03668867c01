"""The neutral command, on which a policy keeps its robot where it is, or lands it."""

from collections.abc import Sequence

import numpy as np

from robo_rl.control.inference.commands import GOAL, command_range, is_rate
from robo_rl.drivers.driver import Array
from robo_rl.policy.metadata import CommandField
from robo_rl.policy.runtime import Policy

KEPT = (*GOAL, "yaw", "height")  # zero would be a move like any other
SINK_SPEED = 0.4  # m/s of a landing
SINK_LEAD = 0.6  # m by which the setpoint goes under a multirotor at most, as it does once that is on the ground


def can_land(command: Sequence[str], inputs: Sequence[str]) -> bool:
    """It must be told to sink, and be seen to have stopped."""
    return "base_pos" in inputs and bool({"z", "vz"} & {*command})


class NeutralCommand:
    """Arrays are in the order of `fields`, by default the policy's `command`."""

    def __init__(self, policy: Policy, stands: bool, fields: Sequence[CommandField] = ()) -> None:
        fields = fields or policy.metadata.command
        self._dt = 1 / policy.metadata.control_hz
        self._names = [field.name for field in fields]
        self._range = command_range(fields)
        # A field that is unknown may be a pose, which a robot that stands can keep. To a balancer it may be a speed.
        self._kept = np.array([not is_rate(name) if stands else name in KEPT for name in self._names], bool)
        self._is_located = "base_pos" in policy.inputs
        self._command = np.zeros(len(fields))

    def begin(self, last: Array, base_pos: Array) -> None:
        self._command[:] = last * self._kept
        if self._is_located:
            self._set(**dict(zip(GOAL, base_pos.tolist(), strict=True)))

    def command(self, base_pos: Array, lands: bool) -> Array:
        """For one tick."""
        if lands:
            self._set(vz=-SINK_SPEED)
            if "z" in self._names:
                self._set(z=max(self._command[self._names.index("z")] - SINK_SPEED * self._dt, base_pos[2] - SINK_LEAD))
        return self._command.clip(*self._range)

    def _set(self, **values: float) -> None:
        for name in values.keys() & self._names:
            self._command[self._names.index(name)] = values[name]
