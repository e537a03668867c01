"""Runs policies on a frame, in buffers that are bound to ONNX Runtime once."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from onnxruntime import RunOptions

from robo_rl.control.fit import OWN_INPUTS, PolicySpec, places
from robo_rl.control.frame import ASKED, Frame
from robo_rl.control.inference.commands import TWIST, command_range, is_rate
from robo_rl.control.inference.neutral_command import can_land
from robo_rl.control.inference.sight import Sight
from robo_rl.control.model.footing import footing_of
from robo_rl.control.safety.guard import Guard
from robo_rl.control.safety.reserves import derated
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError
from robo_rl.policy.metadata import PER_JOINT
from robo_rl.policy.runtime import Policy

Views = dict[str, NDArray[np.float32]]


def spec_of(policy: Policy, inner: Policy | None = None, own: Collection[str] = ()) -> PolicySpec:
    """With `inner`, that one drives the robot, and takes `policy`'s `command_out` for its command.

    The inputs `own` are not asked of the driver.
    """
    driving = inner or policy
    chain = [policy, inner] if inner else [policy]
    if ("command_out" in policy.outputs) != bool(inner):
        fix = "has no 'command_out'. Leave --inner out" if inner else "commands another one. Give that as --inner"
        raise InputError(f"the policy {fix}")
    outputs = [name for name in driving.outputs if name != "next_state"]
    if not outputs:
        raise InputError("the policy has no output for a robot. Export it again")
    if inner:
        taken = [field.name for field in inner.metadata.command]
        if unknown := [field.name for field in policy.metadata.command_out if field.name not in taken]:
            raise InputError(f"the inner policy takes no command '{unknown[0]}'. Give --inner one that does")
        if policy.metadata.control_hz > inner.metadata.control_hz:
            raise InputError("the outer policy runs faster than the inner one. Swap them, or train one anew")
        if both := {"scan", "height_scan"} & {*policy.inputs} & {*inner.inputs}:
            raise InputError(f"both policies take '{min(both)}', and a driver lays it out for one only")
    shapes = {name: shape for each in chain for name, shape in each.inputs.items()}
    inputs = {name: math.prod(shape) for name, shape in shapes.items() if name not in (*OWN_INPUTS, *own)}
    sensors = {name: mounting for each in chain for name, mounting in each.metadata.sensors.items()}
    command = [field.name for field in policy.metadata.command]
    footing = footing_of(driving.metadata, driving.inputs, outputs)
    lands = footing == "flies" and can_land([field.name for field in driving.metadata.command], [*inputs])
    spec = PolicySpec.of(driving.metadata, inputs, outputs)
    spec = replace(spec, command=command, sensors=sensors, footing=footing, lands=lands)
    return spec.without_joints() if outputs == ["base_twist"] and not {*PER_JOINT} & {*inputs} else spec


def _buffer(shapes: Mapping[str, tuple[int, ...]]) -> tuple[NDArray[np.float32], Views]:
    sizes = [math.prod(shape) for shape in shapes.values()]
    whole = np.zeros(sum(sizes), np.float32)
    parts = np.split(whole, np.cumsum(sizes)[:-1])
    return whole, {name: part.reshape(1, *shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)}


class Runner:
    """One policy. Its joints are gathered from the frame, and its targets scattered into it, by name."""

    def __init__(
        self,
        policy: Policy,
        frame: Frame,
        hardware: Hardware,
        options: RunOptions = None,
        is_inner: bool = False,
        sight: Sight | None = None,
    ) -> None:
        self.policy = policy
        self.frame = frame
        self.options = options
        has_joints = {*PER_JOINT} & {*policy.inputs, *policy.outputs}
        order = places(policy.metadata.joints, hardware.joints) if has_joints else []
        picks = dict.fromkeys(PER_JOINT, order)
        own = [field.name for field in policy.metadata.command]
        if not is_inner and own != frame.command_names:  # the frame has the fields of several policies
            picks["command"] = [frame.command_names.index(name) for name in own]

        def indices(names: Mapping[str, str]) -> NDArray[np.intp]:
            spans = {name: np.arange(len(frame.values))[frame.spans[source]] for name, source in names.items()}
            ordered = [span[picks.get(name, slice(None))] for name, span in spans.items()]
            return np.array([index for span in ordered for index in span], int)

        self.seen = [name for name in (sight.inputs if sight else ()) if name in policy.inputs]
        self.sight = sight
        apart = ["state", *self.seen, *["command"] * is_inner]
        sensed = {name: name for name in policy.inputs if name not in apart}
        self._first = indices(sensed | ({"applied_target": "joint_pos"} if "applied_target" in sensed else {}))
        self._later = indices(sensed | ({"applied_target": "joint_target"} if "applied_target" in sensed else {}))
        sent = {name: ASKED + name for name in policy.outputs if ASKED + name in frame.spans}
        self._scatter = indices(sent)
        self._gather = self._first
        # What passes through the frame comes first in each buffer.
        self._fed, self.inputs = _buffer({name: policy.inputs[name] for name in sensed} | policy.inputs)
        given, self.outputs = _buffer({name: policy.outputs[name] for name in sent} | policy.outputs)
        self._sensed = self._fed[: len(self._first)]
        self._sent = given[: len(self._scatter)]
        self._gathered = np.zeros(len(self._first))
        drives = "command" in policy.inputs and bool(sent)
        self._speeds = [index for index, field in enumerate(policy.metadata.command) if drives and is_rate(field.name)]
        self._binding = policy.session.io_binding()
        for bind, views in ((self._binding.bind_input, self.inputs), (self._binding.bind_output, self.outputs)):
            for name, view in views.items():
                bind(name, "cpu", 0, np.float32, view.shape, view.ctypes.data)

    def restart(self) -> None:
        self._fed[:] = 0.0
        self._gather = self._first

    def step(self) -> None:
        self._sensed[:] = self.frame.values.take(self._gather, out=self._gathered, mode="clip")
        if self._speeds and (heat := self.frame.reading.heat).any():
            self.inputs["command"][0, self._speeds] *= derated(heat.max())
        if self.sight and self.seen:
            if fault := self.sight.fault("object_pos" in self.seen):
                raise InputError(fault)
            found = self.sight.read(self.policy.inputs)
            for name in self.seen:
                self.inputs[name][0] = found[name]
        self.policy.session.run_with_iobinding(self._binding, self.options)
        self.frame.values[self._scatter] = self._sent
        self._gather = self._later
        if "state" in self.inputs:
            self.inputs["state"][:] = self.outputs["next_state"]


class Cascade:
    """An outer policy that commands an inner one, each at its own rate."""

    def __init__(
        self,
        outer: Policy,
        inner: Policy,
        frame: Frame,
        hardware: Hardware,
        options: RunOptions = None,
        sight: Sight | None = None,
        guard: Guard | None = None,
    ) -> None:
        self.outer = Runner(outer, frame, hardware, options, sight=sight)
        self.inner = Runner(inner, frame, hardware, options, is_inner=True, sight=sight)
        taken = [field.name for field in inner.metadata.command]
        self._fields = [taken.index(field.name) for field in outer.metadata.command_out]
        self._range = command_range([inner.metadata.command[index] for index in self._fields])
        self._rates = (outer.metadata.control_hz, inner.metadata.control_hz)
        self._due = 0.0
        names = [field.name for field in outer.metadata.command_out]
        self._guard = guard
        self.command = self.inner.inputs["command"][0]  # the inner policy's
        self._twist = np.array([[name == part for part in TWIST] for name in names], np.float32)

    def restart(self) -> None:
        self.outer.restart()
        self.inner.restart()
        self._due = 0.0

    def step(self) -> None:
        if self._due <= 0:
            self.outer.step()
            self._due += self._rates[1]
        self._due -= self._rates[0]
        given = self.outer.outputs["command_out"][0].clip(*self._range)
        if self._guard and (asked := given @ self._twist).any():
            given += self._twist @ (self._guard.allowed(self.outer.frame.reading.scan, *asked.tolist()) - asked)
        self.command[self._fields] = given
        self.inner.step()

    def rest(self) -> None:
        """A step of the inner policy alone, on `command`. The outer one begins anew after it."""
        self._due = 0.0
        self.outer.restart()
        self.inner.step()
