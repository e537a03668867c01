"""A robot's YAML file: it names a description file, and overrides what would be worked out from that."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from robo_rl.errors import InputError, about
from robo_rl.robots.analysis.base_frame import origin_is_low
from robo_rl.robots.description import Axis, Robot
from robo_rl.robots.link_choices import LinkChoices, parse_link
from robo_rl.robots.read import ReadOptions
from robo_rl.robots.servos import Motor, parse_motor
from robo_rl.settings import Doc, updated
from robo_rl.yaml_files import BOOLEANS, SWITCHES

FORMAT = 1
# A task's settings go under `tasks`, by its name. The file format also has these at its top level.
ARM_SECTIONS = ("reach", "lift", "push", "place", "stack", "insert")
TOP_SECTIONS = ("walk", *ARM_SECTIONS)
SUFFIXES = (".yaml", ".yml")
MOTOR_KEYS = ("motor", "voltage", "p_gain")  # of a joint. At the top level, they are of all joints


@dataclass(frozen=True)
class JointChoices:
    """None leaves a value as the description gives it, or as it is worked out."""

    default_pos: Annotated[float | None, Doc("rad or m", -1e3, 1e3)] = None
    limits: Annotated[tuple[float, float] | None, Doc("lowest and highest position, rad or m", -1e3, 1e3)] = None
    velocity_limit: Annotated[float | None, Doc("rad/s or m/s, at which the motor has no torque left", 1e-6, 1e8)] = (
        None
    )
    kp: Annotated[float | None, Doc("position gain", 1e-6, 1e7)] = None
    kd: Annotated[float | None, Doc("velocity gain", 0, 1e7)] = None
    torque_limit: Annotated[float | None, Doc("N m or N", 1e-6, 1e8)] = None
    torque_range: Annotated[tuple[float, float] | None, Doc("low and high, if they differ", -1e8, 1e8)] = None
    armature: Annotated[float | None, Doc("the motor's inertia at the joint", 1e-12, 1e4)] = None
    damping: Annotated[float | None, Doc("viscous friction, N m s/rad or N s/m", 0, 1e7)] = None
    friction: Annotated[float | None, Doc("dry friction, N m or N", 0, 1e7)] = None
    driven: Annotated[bool | None, Doc("false for a joint without a motor")] = None
    motor: Motor | None = None  # a servo, whose figures take the place of those above
    voltage: Annotated[float | None, Doc("of its supply, V", 1, 1e3)] = None
    p_gain: Annotated[float | None, Doc("as set in its firmware", 1e-3, 1e5)] = None


@dataclass(frozen=True)
class Choices:
    file: Annotated[str, Doc("the description, from this file's folder; or a built-in robot's name")] = ""
    repair: Annotated[bool, Doc("replace impossible masses and inertias")] = False
    mass: Annotated[float | None, Doc("as weighed, kg; all links are scaled to it", 1e-3, 1e5)] = None
    floating: Annotated[bool | None, Doc("whether the base of a URDF moves")] = None
    forward: Annotated[Axis | None, Doc("the axis of a URDF's root link that points forward")] = None
    up: Annotated[Axis | None, Doc("and the one that points up")] = None
    recentre: Annotated[bool, Doc("false to keep an upright root link as the base, though it lies low")] = True
    symmetric: Annotated[bool, Doc("false to ignore a left-right symmetry")] = True
    drive: Annotated[Literal["pd", "servo"] | None, Doc("servo if the joints close their own position loops")] = None
    contact_stiffness: Annotated[float | None, Doc("N/m at each contact point, in the native engine", 1e-3, 1e9)] = None


@dataclass(frozen=True)
class Profile:
    choices: Choices = Choices()
    joints: Mapping[str, JointChoices] = field(default_factory=dict)  # by name or shell pattern, as are the links
    feet: tuple[str, ...] | None = None
    task_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # of `train`, by task
    links: Mapping[str, LinkChoices] = field(default_factory=dict)
    all_joints: JointChoices = JointChoices()  # under any pattern


AS_DRAWN = Profile(Choices(floating=True, forward="+x", up="+z", recentre=False))  # a URDF's root link is the base


def without_format(content: Mapping[str, Any]) -> dict[str, Any]:
    if str(content.get("format", FORMAT)) != str(FORMAT):
        raise InputError(f"it has format {content['format']!r}, and this version reads {FORMAT}. Upgrade robo-rl")
    return {key: value for key, value in content.items() if key != "format"}


def parse_profile(content: Mapping[str, Any], folder: Path, given: ReadOptions) -> tuple[Profile, ReadOptions]:
    """The profile in a YAML mapping, and how to read the file that it names. `given` adds to that."""
    rest = dict(content)

    def section(key: str, kind: type, example: str) -> Any:
        value = rest.pop(key, None)
        if value is not None and not isinstance(value, kind):
            raise InputError(f"'{key}' must be written like {example}")
        return value

    joints = section("joints", dict, "{knee: {kp: 30}}") or {}
    links = section("links", dict, "{trunk: {mass: 1.2}}") or {}
    feet = section("feet", list, "[left_foot, right_foot]")
    packages = section("package_path", list, "[../src]") or []
    arguments = section("xacro_args", dict, "{arm: false}")
    tasks = take_task_settings(rest, TOP_SECTIONS, folder)
    all_joints = _parse_joint({key: rest.pop(key) for key in MOTOR_KEYS if key in rest})
    choices = updated(Choices(), rest)
    if not choices.file:
        raise InputError("it has neither 'file' nor 'rotors'. Start from what `robo-rl inspect ROBOT --out DIR` writes")
    by_joint = {}
    for name, values in joints.items():
        with about(f"joint '{name}'"):
            by_joint[str(name)] = _parse_joint(values)
    by_link = {}
    for name, values in links.items():
        with about(f"link '{name}'"):
            by_link[str(name)] = parse_link(values)
    switches = {word: str(value).lower() for word, value in (BOOLEANS | SWITCHES).items()}  # as xacro spells them
    texts = {str(key): switches.get(str(value), str(value)) for key, value in (arguments or {}).items()}
    options = ReadOptions(
        given.repair or choices.repair,
        (*given.package_path, *(path_from(folder, str(entry)) for entry in packages)),
        texts | dict(given.xacro_args),
        as_stored=given.as_stored,
        any_inertia=given.any_inertia,
        hinges_collide=given.hinges_collide,
    )
    named_feet = None if feet is None else tuple(map(str, feet))
    return Profile(choices, by_joint, named_feet, tasks, by_link, all_joints), options


def _parse_joint(values: Any) -> JointChoices:
    if not isinstance(values, dict):
        raise InputError("write its values like {default_pos: 0.5, kp: 30}")
    joint = updated(JointChoices(), {key: value for key, value in values.items() if key != "motor"})
    return joint if values.get("motor") is None else replace(joint, motor=parse_motor(values["motor"]))


def take_task_settings(content: dict[str, Any], top_sections: Sequence[str], folder: Path) -> dict[str, Any]:
    """Removes them from a robot file's `content`. Files that they name are looked for in `folder` first."""
    by_task = content.pop("tasks", None) or {}
    if not isinstance(by_task, dict):
        raise InputError("'tasks' must be written like {my_task: {episode_seconds: 8}}")
    found: dict[str, Any] = {}
    for task, stated in [*((name, content.pop(name, None)) for name in top_sections), *by_task.items()]:
        if not isinstance(stated, dict | None):
            raise InputError(f"'{task}' must be written like {{episode_seconds: 8}}")
        own = found[task] = found.get(task, {}) | (stated or {})
        for key, exists in (("terrain", os.path.isfile), ("teacher", os.path.exists)):  # a teacher may be a folder
            if own.get(key) and exists(beside := path_from(folder, str(own[key]))):
                own[key] = str(beside.resolve())
    return found


def path_from(folder: Path, written: str) -> Path:
    return folder / os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (it never raises)


def profile_settings(robot: Robot, file: str, options: ReadOptions) -> dict[str, Any]:
    """Everything that was worked out for `robot`, as `parse_profile` takes it back."""
    content: dict[str, Any] = {"file": file, "repair": options.repair}
    if options.package_path:
        content["package_path"] = [str(path.resolve()) for path in options.package_path]
    if options.xacro_args:
        content["xacro_args"] = dict(options.xacro_args)
    joints = {}
    for index, joint in enumerate(robot.joints):
        values = {"default_pos": robot.default_pos[index]}
        has_figures = joint.driven and not joint.servo  # a servo's follow from its `motor`
        if has_figures:
            values |= {"kp": robot.kp[index], "kd": robot.kd[index], "armature": joint.armature}
            values |= {"damping": joint.damping, "friction": joint.friction}
        written: dict[str, Any] = {key: float(f"{value:.6g}") for key, value in values.items()}
        if np.abs(joint.limits).max() <= 1e3:
            written["limits"] = [float(f"{end:.6g}") for end in joint.limits]
        if has_figures and joint.velocity_limit <= 1e8:
            written["velocity_limit"] = float(f"{joint.velocity_limit:.6g}")
        low, high = (float(f"{end:.6g}") for end in np.clip(joint.torque_range, -1e8, 1e8))
        if not joint.driven:
            written["driven"] = False
        elif has_figures and -low != high:
            written["torque_range"] = [low, high]
        elif has_figures and high < 1e8:
            written["torque_limit"] = high
        joints[joint.name] = written
    return content | {
        "floating": robot.floating,
        "forward": robot.file_axes[0],
        "up": robot.file_axes[1],
        **({"recentre": False} if robot.feet and origin_is_low(robot) else {}),
        **({"drive": robot.drive} if robot.drive else {}),
        "symmetric": robot.may_mirror,
        "contact_stiffness": float(f"{robot.contact_stiffness:.6g}"),
        "feet": [foot.name for foot in robot.feet],
        "joints": joints,
    }
