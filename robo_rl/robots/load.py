"""Loads a built-in robot or a user's file, through MuJoCo's own compiler."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np

from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import PathLike, bundled, read_text
from robo_rl.robots import parts
from robo_rl.robots.analysis.base_frame import (
    BASE,
    USUAL,
    axes_of,
    faces_back,
    faces_sideways,
    left_of,
    origin_is_low,
    rebased,
)
from robo_rl.robots.analysis.feet import hips, stands
from robo_rl.robots.analysis.wheels import find_wheels
from robo_rl.robots.appearance.visuals import Visual
from robo_rl.robots.derive import describe
from robo_rl.robots.description import Array, Axis, Robot
from robo_rl.robots.formats.multirotor_file import spec_from_settings
from robo_rl.robots.formats.xml_tree import MAX_MEGABYTES
from robo_rl.robots.link_choices import LinkChoices
from robo_rl.robots.link_overrides import override_links
from robo_rl.robots.patterns import Matching
from robo_rl.robots.profile import SUFFIXES, Profile, parse_profile, path_from, take_task_settings, without_format
from robo_rl.robots.read import ReadOptions, read_spec
from robo_rl.robots.validation.fields import require_plain_names
from robo_rl.robots.validation.overlaps import without_overlaps
from robo_rl.robots.validation.sanity import require_sane
from robo_rl.yaml_files import read_yaml


def builtin_robots() -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled("sim") / "robots").glob("*.xml"))}


def read_options(
    repair: bool, package_path: Sequence[PathLike] | None, xacro_args: Sequence[str] | None
) -> ReadOptions:
    """From the settings of the same names."""
    pairs = [argument.partition(":=") for argument in xacro_args or ()]
    for name, separator, _ in pairs:
        if not separator:
            raise InputError(f"the xacro argument '{name}' has no value. Write it as NAME:=VALUE")
    return ReadOptions(repair, tuple(map(Path, package_path or ())), {name: value for name, _, value in pairs})


def load_robot(
    source: PathLike, options: ReadOptions | None = None, mass: float | None = None, profile: Profile | None = None
) -> Robot:
    """`source` is a built-in robot's name, or the path of a URDF, xacro, MJCF or YAML file.

    `mass` overrides the file's. `profile` stands in for a YAML file, unless `source` is one.
    """
    path = builtin_robots().get(str(source), Path(source))
    options = options or ReadOptions()
    profile = profile or Profile()
    if path.name == path.stem == str(source) and not path.exists():
        raise unknown("robot", source, [*builtin_robots(), "or the path of a URDF, xacro, MJCF or YAML file"])
    label = f"robot file {path}"
    if path.suffix.lower() in SUFFIXES:
        content = read_yaml(path, "robot file")
        with _blamed_on(label):
            if "task" in content:
                raise InputError("it is a training's config, which goes after --config. Give a robot's file")
            content = without_format(content)
            if "rotors" in content:
                warnings: list[str] = []
                profile = Profile(task_settings=take_task_settings(content, ["fly"], path.parent))
                require_plain_names(spec := spec_from_settings(content, warnings))
                require_sane(spec.compile())
                return describe(spec, profile, warnings)
            profile, options = parse_profile(content, path.parent, options)
            path = builtin_robots().get(profile.choices.file) or path_from(path.parent, profile.choices.file)
            if path.suffix.lower() in SUFFIXES:
                raise InputError("its 'file' is another YAML file. Name the URDF, xacro or MJCF file")
        label += f" (with {path})"
    profile = replace(profile, choices=replace(profile.choices, mass=mass or profile.choices.mass))
    return robot_from_text(read_text(path, "robot file", MAX_MEGABYTES), label, path, options, profile)


def description_for(source: PathLike, options: ReadOptions, folder: Path) -> tuple[str, ReadOptions]:
    """How a file in `folder` names the URDF, xacro or MJCF behind `source`, and how that is read."""
    name = str(source)
    path = Path(source)
    if path.suffix.lower() in SUFFIXES:
        profile, options = parse_profile(without_format(read_yaml(path, "robot file")), path.parent, options)
        name = profile.choices.file
        path = path_from(path.parent, profile.choices.file)
    if name in builtin_robots():
        return name, options
    path = path.parent.resolve() / path.name
    folder = folder.resolve()
    # A relative path survives when a project is moved; between unrelated folders an absolute one does better.
    near = any(path.is_relative_to(above) and above.parent != above for above in [folder, *folder.parents[:2]])
    return Path(os.path.relpath(path, folder) if near else path).as_posix(), options


def stored_robot(model: str, label: str = "the policy's robot model") -> Robot:
    """From the MJCF in a policy file or a recording."""
    return robot_from_text(model, label, options=ReadOptions(as_stored=True))


def robot_from_text(
    text: str, label: str, path: Path | None = None, options: ReadOptions | None = None, profile: Profile | None = None
) -> Robot:
    """`label` says where the text came from, for messages."""
    warnings: list[str] = []
    visuals: list[Visual] = []
    options = options or ReadOptions()
    profile = profile or Profile()
    with _blamed_on(label):
        spec, is_urdf = _read(text, path, options, profile.links, warnings, visuals)
        walker = _walker(spec, profile, warnings) if is_urdf else None
        robot = walker or describe(spec, profile, warnings)
        choices = profile.choices
        if choices.floating not in (None, robot.floating):
            raise InputError("'floating' cannot change a base that the description settles. Edit its free joint")
        if not walker and (choices.forward or "+x", choices.up or "+z") != USUAL:
            raise InputError("'forward' and 'up' turn a URDF that then stands on feet. Correct them, or leave them out")
        robot = replace(robot, visuals=tuple(visuals))
        robot = replace(robot, warnings=(*robot.warnings, *_frame_doubts(robot, profile)))
        return without_overlaps(robot, is_urdf, options.hinges_collide)


def _read(
    text: str,
    path: Path | None,
    options: ReadOptions,
    links: Mapping[str, LinkChoices],
    warnings: list[str],
    visuals: list[Visual],
) -> tuple[mujoco.MjSpec, bool]:
    """As `read_spec`, with `links` laid over it. A fault in what they replace does no harm."""
    reweighed = Matching([*options.reweighed, *(name for name, chosen in links.items() if chosen.inertia)])
    reshaped = Matching(name for name, chosen in links.items() if chosen.shapes is not None)
    options = replace(options, reweighed=reweighed)
    try:  # with the old shapes first, as the new ones take over their friction and what they collide with
        spec, is_urdf = read_spec(text, path, options, warnings, visuals)
    except InputError:
        if not reshaped:
            raise
        warnings.clear()
        visuals.clear()
        spec, is_urdf = read_spec(text, path, replace(options, reshaped=reshaped), warnings, visuals)
    override_links(spec, links)
    return spec, is_urdf


def _walker(spec: mujoco.MjSpec, profile: Profile, warnings: list[str]) -> Robot | None:
    """URDF says neither whether the base moves nor which way is up. It moves if the robot then stands or rolls."""
    choices = profile.choices
    free = spec.copy()
    declared = parts.is_floating(spec.compile())
    if choices.floating is False or (spec.worldbody.first_body().joints and not declared):
        return None
    if not declared:
        free.worldbody.first_body().add_freejoint(name="floating_base")

    def seen(forward: Axis, up: Axis, origin: Array | None = None) -> Robot:
        """`origin` is in the root link's frame."""
        if origin is None and (forward, up) == USUAL:
            return describe(free.copy(), profile, warnings.copy())
        origin = np.zeros(3) if origin is None else origin
        note = (
            f"the base is a new link {BASE}, at ({', '.join(f'{value:g}' for value in origin)}) m in the frame of "
            f"'{free.worldbody.first_body().name}', whose {forward} is forward and {up} is up. The policy's inputs "
            "are in that base's frame. To choose, set 'forward' and 'up' in the robot's YAML file"
        )
        turned = rebased(free, origin, axes_of(forward, up))
        return replace(describe(turned, profile, [*warnings, note]), file_axes=(forward, up))

    ups: list[Axis] = [choices.up] if choices.up else ["+z", "+y"]  # CAD programs draw with y up
    ups = [up for up in ups if up[1] not in (choices.forward or "")] or ups
    tries = (seen(choices.forward or ("+y" if up[1] == "x" else "+x"), up) for up in ups)
    first = next(tries)
    robot = first if stands(first) or find_wheels(first) else next(filter(stands, tries), None)
    if not (robot := robot or (first if declared or choices.floating or profile.feet else None)) or not robot.feet:
        return robot
    forward, up = robot.file_axes
    centre = (hips(robot).mean(0) @ axes_of(forward, up)).round(3) + 0.0
    if choices.forward is None and faces_sideways(robot):
        return seen(left_of(forward, up), up, centre)
    is_moved = (forward, up) != USUAL or (choices.recentre and origin_is_low(robot))
    return seen(forward, up, centre) if is_moved else robot


def _frame_doubts(robot: Robot, profile: Profile) -> Iterator[str]:
    if robot.feet and origin_is_low(robot):
        yield "the base's origin is near the ground, so heights and falls are misjudged. Move it between the hips"
    if robot.feet and profile.choices.forward is None and (faces_sideways(robot) or faces_back(robot)):
        yield (
            "it seems not to face along its base's x, which commands take for forward. "
            "Set 'forward' in the YAML file of a URDF; in MJCF, put the robot inside a base body that is turned"
        )


@contextmanager
def _blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{label} does not load. Correct what MuJoCo reports: {first_line(error)}") from None
