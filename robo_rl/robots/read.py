"""From a robot file to a MuJoCo spec that holds the robot alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import tostring

import mujoco

from robo_rl.errors import InputError
from robo_rl.robots.appearance.urdf_visuals import urdf_visuals
from robo_rl.robots.appearance.visuals import Visual
from robo_rl.robots.formats import mjcf_reader, urdf, xacro
from robo_rl.robots.formats.mjcf_writer import scale_mass
from robo_rl.robots.formats.ros_packages import Locator
from robo_rl.robots.formats.xml_tree import parse_xml
from robo_rl.robots.scenery import keep_robot_only
from robo_rl.robots.validation.actuator_edits import adopt_actuators
from robo_rl.robots.validation.ball_joints import replace_ball_joints
from robo_rl.robots.validation.fields import require_plain_names
from robo_rl.robots.validation.inertia import check_inertias
from robo_rl.robots.validation.repairs import remove_what_is_disabled, spell_out
from robo_rl.robots.validation.sanity import make_room, require_sane, require_small


@dataclass(frozen=True)
class ReadOptions:
    repair: bool = False  # replace impossible masses and inertias, in place of refusing them
    package_path: tuple[Path, ...] = ()  # where to look for ROS packages, besides the folders above the file
    xacro_args: Mapping[str, str] = field(default_factory=dict)
    # For a model that a policy file or a run already holds. Its floor, flags and actuators are not looked into
    # again, so it keeps the drives that it was trained with, and none of them is refused.
    as_stored: bool = False
    # For a run that began before inertias were held against the shapes. It keeps those that it was trained with.
    any_inertia: bool = False
    hinges_collide: bool = False  # for a run that began when the hulls around a double hinge still did
    reshaped: frozenset[str] = frozenset()  # links whose own collision shapes are not read
    reweighed: frozenset[str] = frozenset()  # links whose stated inertia is not checked


def read_spec(
    text: str, path: Path | None, options: ReadOptions, warnings: list[str], visuals: list[Visual] | None = None
) -> tuple[mujoco.MjSpec, bool]:
    """The spec, and whether the file is URDF. With no `path`, it must be self-contained. It adds to `visuals`."""
    root = parse_xml(text)
    locator = Locator(path, options.package_path) if path else None
    if root.tag not in ("mujoco", "mujocoinclude", "robot"):
        raise InputError(f"its root element is <{root.tag}>. Give an MJCF (<mujoco>), URDF or xacro (<robot>) file")
    if xacro.is_xacro(root):
        root = xacro.expand(root, locator, options.xacro_args, warnings)
        text = tostring(root, encoding="unicode")
    elif options.xacro_args:
        raise InputError("it is not xacro, and takes no arguments. Leave out --xacro-args")
    if path is None and any(key.startswith("file") for element in root.iter() for key in element.attrib):
        raise InputError("it refers to other files, but must be self-contained. Pass the robot with --robot")
    if path is None and mujoco.__version__.startswith("3."):  # as Isaac Lab pins it. MuJoCo 4 writes this by itself
        for actuator in root.iterfind(".//general[@input='pos']"):
            del actuator.attrib["input"]
        text = tostring(root, encoding="unicode")
    cut = partial(keep_robot_only, as_stored=options.as_stored, warnings=warnings)
    if is_urdf := root.tag == "robot":
        spec = urdf.build_spec(root, locator, options.as_stored, options.reshaped, warnings)
        cut(spec)
        if locator and visuals is not None:
            visuals += urdf_visuals(root, spec, locator)
    else:
        spec = mjcf_reader.build_spec(root, text, locator, cut, warnings, options.reshaped, options.reweighed, visuals)
    require_small(spec)
    check_inertias(
        spec,
        warnings,
        repair=options.repair,
        base_may_move=is_urdf,
        reweighed=options.reweighed,
        any_size=options.any_inertia or options.as_stored,
    )
    if not options.as_stored and (total := spec.compiler.settotalmass) > 0:  # it would count a task's objects too
        spec.compiler.settotalmass = -1
        scale_mass(spec, total)
    require_sane(model := spec.compile())
    make_room(spec, model)
    if not options.as_stored:
        require_plain_names(spec)
        spell_out(spec, model)
        replace_ball_joints(spec, model, warnings)
        remove_what_is_disabled(spec, warnings)
        adopt_actuators(spec, warnings)
    return spec, is_urdf
