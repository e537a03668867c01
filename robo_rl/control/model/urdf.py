"""A policy file's robot model as URDF, for RViz."""

from collections.abc import Iterable, Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from robo_rl.control.model.body import Body, Pose, Solid
from robo_rl.quaternions import to_euler


def urdf_of(body: Body, name: str, actuation: Mapping[str, Any]) -> str:
    """`actuation` has the policy file's `joints`, `vel_limits` and `torque_limits`."""
    robot = Element("robot", name=name)
    strength = {
        attribute: dict(zip(actuation["joints"], actuation[key], strict=False))
        for attribute, key in (("velocity", "vel_limits"), ("effort", "torque_limits"))
    }
    for part in body.parts:
        link = SubElement(robot, "link", name=part.name)
        for solid in part.solids:
            _add_visuals(link, solid)
        if part.parent is None:
            continue
        kind = "prismatic" if part.slides else "continuous" if part.limits is None else "revolute"
        joint = SubElement(
            robot, "joint", name=part.joint or f"{part.name}_fixed", type=kind if part.joint else "fixed"
        )
        SubElement(joint, "parent", link=part.parent)
        SubElement(joint, "child", link=part.name)
        _add_origin(joint, part.pose)
        if part.joint:
            SubElement(joint, "axis", xyz=_words(part.axis))
            limits = {attribute: values.get(part.joint) or 0 for attribute, values in strength.items()}
            limits |= {} if part.limits is None else dict(zip(("lower", "upper"), part.limits, strict=True))
            SubElement(joint, "limit", {attribute: _words([value]) for attribute, value in limits.items()})
    return tostring(robot, encoding="unicode")


def _words(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.7g}" for number in numbers)


def _add_origin(element: Element, pose: Pose) -> None:
    SubElement(element, "origin", xyz=_words(pose.pos), rpy=_words(to_euler(pose.quat)))


def _add_visuals(link: Element, solid: Solid) -> None:
    """URDF has no capsule, so that is a cylinder with a ball at each end."""
    radius, half_length = solid.size[:2]
    ball = {"radius": _words([radius])}
    tube = {"radius": _words([radius]), "length": _words([2 * half_length])}
    shapes = {
        "sphere": [("sphere", ball, 0.0)],
        "cylinder": [("cylinder", tube, 0.0)],
        "capsule": [("cylinder", tube, 0.0), ("sphere", ball, half_length), ("sphere", ball, -half_length)],
    }.get(solid.kind, [("box", {"size": _words(2 * solid.size)}, 0.0)])
    for tag, size, along in shapes:
        visual = SubElement(link, "visual")
        _add_origin(visual, solid.pose.then(Pose(np.array([0, 0, along]))))
        SubElement(SubElement(visual, "geometry"), tag, size)
        SubElement(SubElement(visual, "material", name=f"rgba {_words(solid.rgba)}"), "color", rgba=_words(solid.rgba))
