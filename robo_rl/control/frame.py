"""One tick, as a flat array that is allocated once and passes between the processes as it is."""

import math
from copy import copy
from dataclasses import fields
from enum import IntEnum

import numpy as np

from robo_rl.control.fit import PolicySpec
from robo_rl.drivers.driver import Array, Command, Hardware, Reading
from robo_rl.policy.metadata import JOINT_OUTPUTS, PASSIVE, object_inputs, passive_joints


class Mode(IntEnum):
    PASSIVE = 0
    RAMP = 1
    HOLD = 2
    RUN = 3
    SAFE = 4


class Duty(IntEnum):
    """What is asked of the policy."""

    IDLE = 0
    FOLLOW = 1  # the operator's command
    REST = 2  # a neutral one
    LAND = 3


# Places in `Frame.head`. STARTS counts the times that the policy's memory is cleared, and SKILL is the index of the
# `Act` in charge. Times are in seconds.
HEAD = (
    *("time", "mode", "starts", "buttons", "lateness", "latency", "ticks", "missed", "gaps", "errors"),
    *("duty", "battery", "remote_news", "skill"),
)
TIME, MODE, STARTS, BUTTONS, LATENESS, LATENCY, TICKS, MISSED, GAPS, ERRORS = range(10)
DUTY, BATTERY, REMOTE_NEWS, SKILL = range(10, 14)
ASKED = "asked_"  # before an output's name: what the policy gave, before the blend and the clamp


def sent_name(name: str) -> str:
    """Where a frame keeps a field of `Command`. The plain `joint_torque` is the measured one."""
    return "sent_joint_torque" if name == "joint_torque" else name


class Frame:
    """Joints are in the robot's order. The policy's process fills `answer`, and the watchdog all the rest."""

    def __init__(self, spec: PolicySpec, hardware: Hardware) -> None:
        self.command_names = spec.command
        joints = len(hardware.joints)
        sensors = {"joint_pos": joints, "joint_vel": joints, "joint_torque": joints, "base_quat": 4}
        sensors |= {"base_ang_vel": 3, "base_pos": 3, "base_lin_vel": 3}
        objects = object_inputs(spec.sensors)
        self._objects = [name for name in objects if name in spec.inputs]
        sensors |= {name: spec.inputs.get(name, 0) for name in ("scan", "height_scan", *objects)}
        sensors |= dict.fromkeys(PASSIVE, len(passive_joints(spec.sensors)))
        sensors |= {"neighbors": spec.inputs.get("neighbors", 0), "sticks": 3}
        outputs = dict.fromkeys(JOINT_OUTPUTS, joints) | {"base_twist": 2, "rotor_thrust": len(spec.rotors)}
        answer = {"echo": 2, **{ASKED + name: size for name, size in outputs.items()}, "command": len(spec.command)}
        sizes = {"head": len(HEAD), **sensors, "heard": len(hardware.sources), "heat": joints}
        sizes |= {sent_name(name): size for name, size in outputs.items()} | {"kp": joints, "kd": joints} | answer
        ends = np.cumsum([*sizes.values()]).tolist()
        self.spans = {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
        self._lay_out(np.zeros(ends[-1]))
        self.head[BATTERY] = math.nan
        if "base_quat" not in hardware.inputs:
            self.reading.base_quat[0] = 1.0

    def _lay_out(self, values: Array) -> None:
        self.values = values
        self.head = self["head"]
        self.echo = self["echo"]  # the TIME and STARTS that were answered
        self.sensors = self.values[self.spans["joint_pos"].start : self.spans["sticks"].stop]
        self.answer = self.values[self.spans["echo"].start :]
        self.reading = Reading(**{key.name: self[key.name] for key in fields(Reading) if key.name in self.spans})  # type: ignore[arg-type]
        self.reading.objects = {name: self[name] for name in self._objects}
        self.command = Command(**{key.name: self[sent_name(key.name)] for key in fields(Command)})

    def filled(self, content: bytes) -> "Frame":
        """A frame of the same layout, with the `values` that were taken as `content`."""
        other = copy(self)
        other._lay_out(np.frombuffer(content))
        return other

    def __getitem__(self, name: str) -> Array:
        return self.values[self.spans[name]]
