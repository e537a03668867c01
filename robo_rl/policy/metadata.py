"""The description that travels in a policy file, as strict JSON under the ONNX metadata key `robo_rl`."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from robo_rl import migrations
from robo_rl.errors import InputError, first_line
from robo_rl.policy.skill import CLIP, Skill

FORMAT = 1
KEY = "robo_rl"
APPEARANCE_KEY = "robo_rl_appearance"  # an entry of its own, which only pictures need
JOINT_OUTPUTS = ("joint_target", "joint_vel_target", "joint_torque")
PER_JOINT = ("joint_pos", "joint_vel", "applied_target", *JOINT_OUTPUTS)
OBJECT_POSE = ("object_pos", "object_quat")  # the inputs that a marker gives, or a camera policy's own eyes
PASSIVE = ("passive_pos", "passive_vel")  # the inputs from joints without a motor, which `sensors` lists
NAMED_IMAGE = "image_"  # before a camera's name, in the input that it gives
LONGEST_STOP = 20.0  # s


def object_names(sensors: Mapping[str, Any]) -> list[str]:
    """`object`, and each further object, which has an entry NAME_pos in `sensors`."""
    listed = [key.removesuffix("_pos") for key in sensors if key.endswith("_pos")]
    return ["object", *(name for name in listed if name not in ("object", "joint", "passive", "base"))]


def object_inputs(sensors: Mapping[str, Any]) -> dict[str, int]:
    """The inputs that could give those objects' poses, with their sizes."""
    return {f"{name}_{part}": size for name in object_names(sensors) for part, size in (("pos", 3), ("quat", 4))}


def object_size(sensors: Mapping[str, Any], name: str = "object") -> list[float] | None:
    """The sides of its box in metres, or None if the file gives none."""
    entry = sensors.get(f"{name}_pos")
    size = entry.get("size") if isinstance(entry, dict) else None
    if size is not None and not (isinstance(size, list) and len(size) == 3 and _numbers(size) and min(size) > 0):
        raise InputError(f"the size of '{name}' in its 'sensors' is not three positive numbers. Export it again")
    return size


def named_images(names: Iterable[str]) -> list[str]:
    """Those of these inputs that a named camera gives."""
    return [name for name in names if name.startswith(NAMED_IMAGE)]


def frame_size(sensors: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """The width and height of the frames that are scaled to a named camera's input. If unstated, the input's own."""
    if len(shape) != 3 or shape[0] != 3 or 0 in shape:
        raise InputError(f"'{name}' has shape {shape}, and a camera gives (3, height, width). Export it again")
    if not isinstance(entry := sensors.get(name), dict):
        raise InputError(f"its 'sensors' have no entry for the camera '{name}'. Export it again")
    size = entry.get("width", shape[2]), entry.get("height", shape[1])
    if not (_numbers([*size]) and min(size) > 0):
        raise InputError(f"the width and height of '{name}' in its 'sensors' are not positive. Export it again")
    return size


def passive_joints(sensors: Mapping[str, Any]) -> list[str]:
    """Those that a policy senses, in the order of its inputs."""
    lists = [
        sensors[name].get("joints") if isinstance(sensors[name], dict) else None for name in PASSIVE if name in sensors
    ]
    for names in lists:
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names) or names != lists[0]:
            raise InputError("its 'sensors' do not give one list of passive 'joints'. Export it again")
    return next(iter(lists), None) or []


@dataclass(frozen=True)
class CommandField:
    name: str
    min: float | None
    max: float | None


@dataclass(frozen=True)
class Training:
    """What a file's `provenance` says of its training. An entry that it lacks, or has in another type, is empty."""

    version: str | None
    engine: str | None
    iterations: int | None  # that were done, which may be fewer than its settings ask for
    settings: dict[str, Any]  # of its config, under today's dotted names
    reward_terms: dict[str, Any]  # name to weight
    randomization: dict[str, Any]  # name to range, without those that the engine left out

    @staticmethod
    def of(provenance: Mapping[str, Any]) -> "Training":
        def entry(key: str, kind: type) -> Any:
            return provenance[key] if isinstance(provenance.get(key), kind) else None

        return Training(
            version=entry("version", str),
            engine=entry("engine", str),
            iterations=entry("iterations", int),
            settings=migrations.run_config(entry("config", dict) or {}),
            reward_terms=entry("reward_terms", dict) or {},
            randomization=entry("randomization", dict) or {},
        )

    def number(self, setting: str) -> float:
        """The setting if it is a positive number, and otherwise 0."""
        value = self.settings.get(setting)
        return float(value) if isinstance(value, int | float) and 0 < value < 1e9 else 0.0

    @property
    def was_stopped(self) -> bool:
        """Before the end of a round."""
        each, most = self.number("ppo.iterations"), self.number("ppo.most_iterations")
        return bool(each and self.iterations is not None and self.iterations % each and self.iterations != most)

    @property
    def stopping_time(self) -> float:
        """The most seconds for which a gait runs on after a zero command. It is 0 if it has no gait that is known."""
        strides, hz = self.number("stopping_half_strides") / 2, self.number("gait_hz")
        return min(self.braking_time + strides / hz, LONGEST_STOP) if hz else 0.0

    @property
    def braking_time(self) -> float:
        """The seconds in which a runner slows from its top speed to a walk. It is 0 for any other policy."""
        top, walking, rate = map(self.number, ("max_forward", "run_from", "acceleration"))
        return min(max(top - walking, 0.0) / rate, LONGEST_STOP) if walking and rate else 0.0


@dataclass(frozen=True)
class Metadata:
    """Lists over joints cover every driven joint, in one order. None stands for an absent bound."""

    task: str
    robot: str
    control_hz: float
    joints: list[str] = field(default_factory=list)
    kp: list[float] = field(default_factory=list)
    kd: list[float] = field(default_factory=list)
    default_pos: list[float] = field(default_factory=list)
    pos_limits: list[list[float | None]] = field(default_factory=list)
    vel_limits: list[float | None] = field(default_factory=list)
    torque_limits: list[float | None] = field(default_factory=list)
    drive: str = "pd"
    rotors: list[dict[str, Any]] = field(default_factory=list)
    command: list[CommandField] = field(default_factory=list)
    sensors: dict[str, Any] = field(default_factory=dict)
    robot_model: str = ""
    examples: list[dict[str, dict[str, list[float]]]] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)  # as in the file. Code reads it through `training`
    command_out: list[CommandField] = field(default_factory=list)
    torque_ranges: list[list[float | None]] = field(default_factory=list)  # low and high; empty if all are even
    scene: dict[str, Any] = field(default_factory=dict)  # the objects around the robot in training, if any
    # Those of `joints` that follow `joint_vel_target`, with a kp of 0, while the others follow `joint_target`.
    speed_joints: list[str] = field(default_factory=list)
    skill: Skill | None = None
    motions: list[dict[str, Any]] = field(default_factory=list)  # the clips that it tracks. `motions.stored` reads them

    @property
    def training(self) -> Training:
        return Training.of(self.provenance)

    @property
    def crouch(self) -> float:
        """How far the command `height` can lower the robot, m."""
        return next((max(-(each.min or 0.0), 0.0) for each in self.command if each.name == "height"), 0.0)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, allow_nan=False)

    def entries(self, appearance: str = "") -> dict[str, str]:
        """The ONNX metadata of a policy file."""
        return {KEY: self.to_json()} | ({APPEARANCE_KEY: appearance} if appearance else {})

    @staticmethod
    def from_json(text: str) -> "Metadata":
        """Ignores keys that it doesn't know."""
        try:
            content = json.loads(text, parse_constant=_refuse)
            version = content["format"]
            if type(version) is not int or version < 1:
                raise ValueError("'format' is not a version number")
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise _malformed(error) from None
        if version > FORMAT:
            raise InputError(f"it has format {version}, and this version reads up to {FORMAT}. Upgrade robo-rl")
        try:
            known = {key.name: content[key.name] for key in fields(Metadata) if content.get(key.name) is not None}
            for key in ("command", "command_out"):
                known[key] = [CommandField(c["name"], c.get("min"), c.get("max")) for c in known.get(key, [])]
            if "skill" in known:
                clips = next((round(each.max) + 1 for each in known["command"] if each.name == CLIP), 1)
                known["skill"] = Skill.read(known["skill"], len(known.get("joints", ())), clips)
            metadata = Metadata(**known)
            metadata._check()
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            raise _malformed(error) from None
        return metadata

    def _check(self) -> None:
        def per_joint(values: list[Any]) -> bool:
            return isinstance(values, list) and len(values) == len(self.joints)

        def bounds(values: list[Any]) -> bool:
            return _numbers([value for value in values if value is not None])

        sound = {
            **{name: isinstance(getattr(self, name), str) for name in ("task", "robot", "robot_model")},
            **{name: isinstance(getattr(self, name), dict) for name in ("sensors", "provenance", "scene")},
            "control_hz": _numbers([self.control_hz]) and 1 <= self.control_hz <= 10_000,
            "joints": per_joint(self.joints)
            and len({name for name in self.joints if isinstance(name, str)}) == len(self.joints),
            **{
                name: per_joint(gains) and _numbers(gains) and min(gains, default=0) >= 0
                for name, gains in (("kp", self.kp), ("kd", self.kd))
            },
            "default_pos": per_joint(self.default_pos) and _numbers(self.default_pos),
            **{
                name: (not pairs or per_joint(pairs)) and all(len(pair) == 2 and bounds(pair) for pair in pairs)
                for name, pairs in (("pos_limits", self.pos_limits), ("torque_ranges", self.torque_ranges))
            },
            **{
                name: not limits or (per_joint(limits) and bounds(limits))
                for name, limits in (("vel_limits", self.vel_limits), ("torque_limits", self.torque_limits))
            },
            "drive": self.drive in ("pd", "servo"),
            "rotors": all(
                len(r["pos"]) == 3 and _numbers([*r["pos"], r["max_thrust"]]) and r["spin"] in (1, -1)
                for r in self.rotors
            ),
            "command": all(isinstance(c.name, str) and bounds([c.min, c.max]) for c in self.command + self.command_out),
            "examples": all(isinstance(step[side], dict) for step in self.examples for side in ("inputs", "outputs")),
        }
        for name, holds in sound.items():
            if not holds:
                raise ValueError(f"'{name}' has the wrong type, length or values")
        self._check_speed_joints()

    def _check_speed_joints(self) -> None:
        if not isinstance(self.speed_joints, list) or not all(name in self.joints for name in self.speed_joints):
            raise ValueError("'speed_joints' is not a list of some of its 'joints'")
        for name, kp, kd in zip(self.joints, self.kp, self.kd, strict=True):
            if name in self.speed_joints and (kp or not kd):
                raise ValueError(f"'{name}' is among 'speed_joints', so it needs a kp of 0 and a kd above 0")


def _numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) and math.isfinite(value) for value in values)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not strict JSON")


def _malformed(error: Exception) -> InputError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
    return InputError(f"its metadata is malformed ({cause}). Export the policy again")
