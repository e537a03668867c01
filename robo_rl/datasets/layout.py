"""What all episodes of a dataset share, and the file that says so."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from robo_rl.datasets.footage import MAX_PIXELS, Frame
from robo_rl.errors import InputError, about
from robo_rl.files import stored_json

FORMAT = 2
MAX_JOINTS, MAX_CAMERAS, MAX_TASK_LENGTH = 200, 16, 2000
ACTIONS = ("policy_action", "operator_action", "executed_action")  # motor commands; NaN where that party gave none
PER_JOINT = ("joint_pos", "joint_vel", "applied_target", *ACTIONS)
OF_CONTROLLER = ("controller_state", "controller_action")  # kept where the motor commands do not tell them
RADIANS, UNKNOWN = "radians", "unknown"
UNITS = {  # of joint positions and actions, each with its description
    RADIANS: "radians",
    "degrees": "LeRobot's degrees",
    "normalised": "LeRobot's scale of -100 to 100",
    "early_degrees": "the degrees of LeRobot's early calibration",
    UNKNOWN: "the recording's own, unknown units",
}


@dataclass(frozen=True)
class RecordedCamera:
    name: str
    height: int
    width: int
    on_wrist: bool = False  # whether it is known to be

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w{1,100}", self.name, re.ASCII):  # it becomes part of files' names
            raise InputError(f"a camera is named '{self.name}'. Give it up to 100 ASCII letters, digits or '_'")
        if (type(self.height), type(self.width), type(self.on_wrist)) != (int, int, bool):
            raise InputError(f"camera '{self.name}' is ill described. Give a whole size, and on_wrist true or false")
        if min(self.shape) < 1 or self.height * self.width > MAX_PIXELS:
            raise InputError(f"camera '{self.name}' is {self.width} x {self.height}. Give 1 to {MAX_PIXELS:,} pixels")

    @property
    def key(self) -> str:
        """Its name in an episode, and as a policy's input."""
        return f"image_{self.name}"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3

    def require_fit(self, frame: Frame) -> None:
        if frame.shape != self.shape or frame.dtype != "uint8":
            raise InputError(
                f"a frame of camera '{self.name}' has shape {frame.shape} and type {frame.dtype}. "
                f"Give them all as bytes, of shape {self.shape}"
            )


@dataclass(frozen=True)
class Layout:
    task: str  # a task's name, or any sentence
    robot: str  # there need be no model of it
    control_hz: float
    joints: list[str]
    command: list[str]
    output: str = "joint_target"  # what the actions and `applied_target` are, by the policy file's name
    units: str = RADIANS  # one of UNITS
    cameras: list[RecordedCamera] = field(default_factory=list)
    image_from: RecordedCamera | None = None  # the camera that an import cut the column `image` from

    def __post_init__(self) -> None:
        if self.units not in UNITS:
            raise InputError(f"the units '{self.units}' are not known. Give one of {', '.join(UNITS)}")
        if len(self.task) > MAX_TASK_LENGTH:
            raise InputError(f"the task has over {MAX_TASK_LENGTH:,} characters. Give a shorter one")
        names = [camera.name for camera in self.cameras]
        if not len({*map(str.lower, names)}) == len(names) <= MAX_CAMERAS:
            raise InputError(f"the cameras {', '.join(names)} repeat a name, or are over {MAX_CAMERAS}. Keep fewer")

    def shapes(self, present: Iterable[str] = ()) -> dict[str, tuple[int | None, ...]]:
        """Of one row of each column that an episode may have. Sensors are as in the policy file, but for `image`.

        The other sensors, and the controller's columns, are added from the columns that are `present`.
        """
        shapes: dict[str, tuple[int | None, ...]] = {
            **dict.fromkeys(PER_JOINT, (len(self.joints),)),
            "command": (len(self.command),),
            "object_pos": (3,),
            "object_quat": (4,),
            "image": (None, None, 3),  # RGB bytes: row, column, colour
            "network_action": (None,),  # what the learner's network gave, before it became `policy_action`
            "intervention": (),  # whether the operator was driving
            "reward": (),  # 1 if the task's goal holds in this row's readings, else 0
        }
        for name in sorted({*present} - shapes.keys()):
            if name.startswith("passive_") or name in ("scan", "height_scan", *OF_CONTROLLER):
                shapes[name] = (None,)
            elif name.endswith(("_pos", "_quat", "_lin_vel", "_ang_vel")):
                shapes[name] = (4,) if name.endswith("_quat") else (3,)
        return shapes

    def as_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2)


def read_layout(path: Path) -> Layout:
    with stored_json(path, "dataset description", FORMAT, "Restore it") as content:
        task, robot, joints, command = (content[key] for key in ("task", "robot", "joints", "command"))
        output, units = content.get("output", Layout.output), content.get("units", Layout.units)
        if {type(joints), type(command)} != {list} or {*map(type, [task, robot, output, *joints, *command])} != {str}:
            raise ValueError("its task, robot, output, joints and command must be names")
        control_hz = float(content["control_hz"])
        if not (1 <= control_hz <= 10_000 and 0 < len(set(joints)) == len(joints) <= MAX_JOINTS):
            raise ValueError("its rate or joints are out of range")
        with about(str(path)):
            cameras = [*map(_camera, content.get("cameras", []))]
            image_from = _camera(content["image_from"]) if content.get("image_from") else None
            return Layout(task, robot, control_hz, joints, command, output, units, cameras, image_from)


def _camera(entry: dict[str, Any]) -> RecordedCamera:
    return RecordedCamera(entry["name"], entry["height"], entry["width"], entry["on_wrist"])
