"""What a policy asks of a robot, whether the robot fits, and the limits that then hold. Joints match by name only."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from robo_rl.control.model.body import Body
from robo_rl.control.model.footing import Footing
from robo_rl.drivers.driver import Array, Hardware, Wanted
from robo_rl.errors import InputError
from robo_rl.policy.metadata import Metadata, object_inputs, passive_joints
from robo_rl.policy.runtime import Policy
from robo_rl.policy.skill import Skill

OWN_INPUTS = ("command", "applied_target", "state")  # the loop supplies them, whatever the driver
MASS_RATIO = 1.25
RANGE_SLACK = 0.1  # rad by which a policy's joint range may pass the robot's
STRENGTH_RATIO = 1.6  # by which its torque and speed limits may. Revisions of one robot differ by nearly this much
SETTLE_TIME = 1.5  # s on a neutral command in which a walking robot comes to a stand, unless its gait is slow


@dataclass(frozen=True)
class PolicySpec:
    """A policy as the watchdog knows it, in plain JSON types. Lists are in the order of `joints`."""

    robot: str
    control_hz: float
    drive: str
    joints: list[str]
    kp: list[float]
    kd: list[float]
    default_pos: list[float]
    pos_limits: list[list[float | None]]
    vel_limits: list[float | None]
    torque_limits: list[float | None]
    sensors: dict[str, Any]
    mass: float | None
    inputs: dict[str, int]  # from the robot, with their sizes
    outputs: list[str]  # to the robot
    command: list[str]  # the operator's fields
    rotors: list[dict[str, Any]] = field(default_factory=list)
    footing: Footing = "stands"
    lands: bool = False  # whether it flies, and its command can bring it down
    torque_ranges: list[list[float | None]] = field(default_factory=list)  # empty if all are even
    in_charge: bool = True  # false in a dry run or under a puppet, where something else keeps the robot up
    speed_joints: list[str] = field(default_factory=list)  # if any, only these follow `joint_vel_target`
    settle_time: float = SETTLE_TIME

    @staticmethod
    def of(metadata: Metadata, inputs: dict[str, int], outputs: list[str]) -> "PolicySpec":
        stated: dict[str, Any] = {key.name: getattr(metadata, key.name, key.default) for key in fields(PolicySpec)}
        stated |= {"inputs": inputs, "outputs": outputs, "command": [each.name for each in metadata.command]}
        stated["mass"] = Body(metadata.robot_model).mass if metadata.robot_model else None
        stated["settle_time"] = max(SETTLE_TIME, metadata.training.stopping_time + 0.3)
        return PolicySpec(**stated)

    def on(self, hardware: Hardware) -> "PolicySpec":
        """With the footing settled. The robot balances if its model or its driver says so, or if neither can tell."""
        if not self.in_charge:
            return replace(self, footing="stands", lands=False)
        if self.footing == "unknown":
            return replace(self, footing="stands" if hardware.balances is False else "balances")
        return replace(self, footing="balances") if hardware.balances and self.footing == "stands" else self

    def without_joints(self) -> "PolicySpec":
        """A base that takes a twist keeps its wheels to itself."""
        names = ("joints", "kp", "kd", "default_pos", "pos_limits", "vel_limits", "torque_limits", "torque_ranges")
        emptied: dict[str, Any] = {name: [] for name in (*names, "speed_joints")}
        return replace(self, **emptied)

    def wanted(self, robot_model: str, scene: Mapping[str, Any], skill: Skill | None = None) -> Wanted:
        signals = self.inputs, self.outputs, self.sensors
        return Wanted(self.joints, self.drive, *signals, robot_model, self.rotors, scene, skill)

    def unlike(self, other: "PolicySpec") -> str:
        """What keeps this policy from running in a loop that was laid out for `other`. Commands are not compared."""
        if (self.footing, self.lands) != (other.footing, other.lands):
            return "keeps the robot up in another way"
        if poses := object_inputs(self.sensors).keys() & self.inputs.keys() - other.inputs.keys():
            return f"needs an object's pose ({min(poses)})"
        if passive_joints(self.sensors) != passive_joints(other.sensors):
            return "senses other passive joints"
        if {*self.speed_joints} != {*other.speed_joints}:
            return "gives speeds to other joints"
        scans = {"scan", "height_scan"} & {*self.inputs}
        if any(self.sensors.get(name) != other.sensors.get(name) for name in scans):
            return "has another scan"
        return "has another rate or output" * ((self.control_hz, self.outputs) != (other.control_hz, other.outputs))


def unchecked(policy: Policy, spec: PolicySpec) -> list[str]:
    """Notes on what the file leaves out, and so can't be compared with the robot."""
    absent = {"examples": not policy.metadata.examples, "mass": not spec.mass}
    absent["a robot model, to tell whether it stands without its policy"] = not policy.metadata.robot_model
    absent["torque limits"] = bool(spec.joints) and not any(spec.torque_limits)
    names = ", ".join(name for name, is_absent in absent.items() if is_absent)
    return [f"the policy file lacks these, so they were not checked: {names}"] if names else []


def limp_joints(spec: PolicySpec, hardware: Hardware) -> list[str]:
    """A note on joints that only the policy's torque holds."""
    if "joint_torque" not in spec.outputs or hardware.damping:
        return []
    limp = [name for name, kp, kd in zip(spec.joints, spec.kp, spec.kd, strict=True) if not (kp or kd)]
    return [f"with no kp or kd, these joints are limp unless the policy runs: {', '.join(limp)}"] if limp else []


def places(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each of `names` is. This one mapping serves readings, targets, gains and limits."""
    for name in names:
        if list(among).count(name) != 1:
            raise InputError(f"joint '{name}' is {'listed twice' if name in among else 'missing'}")
    return [list(among).index(name) for name in names]


class _Ratings:
    """The limits that a policy or a robot states, for its joints `order`. One that is absent is infinite."""

    def __init__(self, source: PolicySpec | Hardware, order: Sequence[int]) -> None:
        self.low, self.high = _bounds(source.pos_limits, len(order), (-math.inf, math.inf))[order].T
        self.speed = _bounds(source.vel_limits, len(order), math.inf)[order]
        self.torque = _bounds(source.torque_limits, len(order), math.inf)[order]


def _bounds(values: Sequence[Any], count: int, absent: Sequence[float] | float) -> Array:
    stated = np.array(values, float) if len(values) else np.full((count, *np.shape(absent)), np.nan)
    return np.where(np.isnan(stated), absent, stated)


class Limits:
    """A policy that fits a robot, in the robot's joint order, with the stricter of each limit."""

    def __init__(self, spec: PolicySpec, hardware: Hardware) -> None:
        try:
            _require_same_signals(spec, hardware)
            order = places(hardware.joints, spec.joints)
            count = len(hardware.joints)
            self.kp, self.kd, self.default_pos = (np.array(v)[order] for v in (spec.kp, spec.kd, spec.default_pos))
            self.speed_joints = np.array([name in spec.speed_joints for name in hardware.joints], bool)
            file, robot = _Ratings(spec, order), _Ratings(hardware, [*range(count)])
            self.low, self.high = np.maximum(file.low, robot.low), np.minimum(file.high, robot.high)
            self.speed = np.minimum(file.speed, robot.speed)
            self.torque = np.minimum(file.torque, robot.torque)
            low, high = _bounds(spec.torque_ranges, count, (-math.inf, math.inf))[order].T
            self.torque_each_way = np.clip([high, -low], 0, self.torque)  # forward and backward
            _require_same_build(spec, hardware, file, robot)
            self._require_sane(hardware)
        except InputError as error:
            raise InputError(
                f"the policy, made for '{spec.robot}', does not fit {hardware.name}: {error}. "
                "Give a policy that was trained on this robot's description, or another driver"
            ) from None

    def _require_sane(self, hardware: Hardware) -> None:
        for index, name in enumerate(hardware.joints):
            if not self.low[index] - RANGE_SLACK <= self.default_pos[index] <= self.high[index] + RANGE_SLACK:
                raise InputError(f"the default pose is outside the range of '{name}'")
            if min(self.speed[index], self.torque[index]) <= 0:
                raise InputError(f"a speed or torque limit of '{name}' is not positive")
            for kind, gains, most in zip(("kp", "kd"), (self.kp, self.kd), hardware.gain_limits or (), strict=False):
                if gains[index] > most:
                    raise InputError(f"its {kind} of '{name}' is {gains[index]:.4g}, and the most allowed {most:g}")


def _require_same_signals(spec: PolicySpec, hardware: Hardware) -> None:
    for kind, asked, served in (("input", spec.inputs, hardware.inputs), ("output", spec.outputs, hardware.outputs)):
        if unserved := set(asked) - set(served):
            camera = {"image": "wrist", "object_pos": "table", "object_quat": "table"}.get(name := min(unserved))
            hint = f", which a camera would (--sight.{camera})" if camera else ""
            if not hint and name in object_inputs(spec.sensors):
                hint = ", which the ros driver takes from a topic"
            raise InputError(f"the driver cannot serve its {kind} '{name}'{hint}")
    if {"joint_target", "joint_torque"} & {*spec.outputs} and "joint_pos" not in hardware.inputs:
        raise InputError("the driver reads no 'joint_pos', without which no target can be ramped or clamped")
    if spec.speed_joints and hardware.stiffness is not None:
        raise InputError(f"it gives speeds to '{spec.speed_joints[0]}', and the robot's servos keep a kp of their own")
    if missing := [name for name in spec.joints if name not in hardware.joints]:
        raise InputError(f"the robot has no joint '{missing[0]}'")
    if extra := [name for name in hardware.joints if name not in spec.joints]:
        raise InputError(f"it has no target for the robot's joint '{extra[0]}'")
    places(spec.joints, hardware.joints)
    if spec.control_hz > hardware.rate_hz:
        raise InputError(f"it runs at {spec.control_hz:g} Hz, and the driver at {hardware.rate_hz:g} at most")
    if spec.joints and spec.drive != hardware.drive:
        raise InputError(
            f"its drive is '{spec.drive}', and the robot's is '{hardware.drive}' (see 'drive' in the task)"
        )


def _require_same_build(spec: PolicySpec, hardware: Hardware, file: _Ratings, robot: _Ratings) -> None:
    """Makers reuse joint names from one robot to the next, so names alone prove little."""
    if hardware.mass and spec.mass and not 1 / MASS_RATIO <= spec.mass / hardware.mass <= MASS_RATIO:
        raise InputError(f"its mass is {spec.mass:.3g} kg, and the robot's is {hardware.mass:.3g} kg")
    for index, name in enumerate(hardware.joints):
        low, high = file.low[index], file.high[index]
        lowest, highest = robot.low[index], robot.high[index]
        if -math.inf < low < lowest - RANGE_SLACK or highest + RANGE_SLACK < high < math.inf:
            raise InputError(
                f"its position limits of '{name}' are {low:.3g} to {high:.3g}, "
                f"and the robot's are {lowest:.3g} to {highest:.3g}"
            )
        for kind in ("speed", "torque"):
            ours, theirs = getattr(file, kind)[index], getattr(robot, kind)[index]
            if STRENGTH_RATIO * theirs < ours < math.inf:
                raise InputError(f"its {kind} limit of '{name}' is {ours:.3g}, and the robot's is {theirs:.3g}")
