"""A policy file's robot model, read without MuJoCo: its mass, its shapes, and where its links are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

import numpy as np

from robo_rl.drivers.driver import Array
from robo_rl.errors import refusing
from robo_rl.quaternions import about, product, rotated, turning_z_to
from robo_rl.robots.formats.xml_tree import parse_xml

Attributes = dict[str, str]


@dataclass(frozen=True)
class Pose:
    pos: Array = field(default_factory=lambda: np.zeros(3))
    quat: Array = field(default_factory=lambda: np.eye(4)[0])  # w, x, y, z

    def then(self, other: "Pose") -> "Pose":
        return Pose(self.pos + rotated(self.quat, other.pos), product(self.quat, other.quat))


@dataclass(frozen=True)
class Solid:
    kind: str  # sphere, capsule, cylinder, box or ellipsoid
    size: Array  # a radius and a half length along z, or three half sides
    pose: Pose
    rgba: Array
    collides: bool = True


@dataclass
class Part:
    """A link with at most one joint, which is at its origin, as in URDF. Parents come before their children."""

    name: str
    parent: str | None
    pose: Pose  # in the parent, with the joint at zero
    joint: str | None = None
    slides: bool = False
    axis: Array = field(default_factory=lambda: np.eye(3)[2])
    limits: Array | None = None
    solids: list[Solid] = field(default_factory=list)
    weights: list[tuple[float, Array]] = field(default_factory=list)  # kg, and where in the part's frame

    def moved(self, position: float) -> Pose:
        return self.pose.then(Pose(self.axis * position) if self.slides else Pose(quat=about(self.axis, position)))


class Body:
    def __init__(self, robot_model: str) -> None:
        root = parse_xml(robot_model, "the policy's robot model")
        self.parts: list[Part] = []
        self.floating = False
        self.mass: float | None = 0.0  # None if some of it is in a mesh
        # Joints that a spring or a coupling holds, whether or not they have a motor.
        couplings = [*root.iterfind("equality/joint"), *root.iterfind("tendon/fixed/joint")]
        self.held_joints = {each.get(key) for each in couplings for key in ("joint", "joint1", "joint2")}
        self._radians = 1.0 if root.find("compiler[@angle='radian']") is not None else math.pi / 180
        self._classes: dict[str, dict[str, Attributes]] = {"main": {}}
        self._paired = {pair.get(key) for pair in root.iter("pair") for key in ("geom1", "geom2")}
        self._colours = {material.get("name"): material.get("rgba") for material in root.iter("material")}
        with refusing("the policy's robot model is malformed", "Export it again"):
            for defaults in root.findall("default"):
                self._read_defaults(defaults, self._classes["main"])
            for world in root.findall("worldbody"):
                self._read_children(world, None, Pose(), "main")

    def poses(self, positions: Mapping[str, float]) -> dict[str, Pose]:
        """Of each part, in the frame of the first. Joints that are not given are at zero."""
        poses: dict[str, Pose] = {}
        for part in self.parts:
            local = part.moved(positions.get(part.joint or "", 0.0))
            poses[part.name] = poses[part.parent].then(local) if part.parent else Pose()
        return poses

    def moved_by(self, part: Part) -> list[Part]:
        """The part, and all that hangs from it."""
        moving = {part.name: part}
        for other in self.parts:
            if other.parent in moving:
                moving[other.name] = other
        return [*moving.values()]

    def _read_defaults(self, element: Element, inherited: dict[str, Attributes]) -> None:
        own = {child.tag: inherited.get(child.tag, {}) | child.attrib for child in element}
        self._classes[element.get("class", "main")] = merged = inherited | own
        for child in element.findall("default"):
            self._read_defaults(child, merged)

    def _stated(self, element: Element, default: str) -> Attributes:
        return self._classes[element.get("class", default)].get(element.tag, {}) | element.attrib

    def _pose(self, stated: Attributes) -> Pose:
        quat = _numbers(stated, "quat", "1 0 0 0")
        for axis, angle in zip(np.eye(3), _numbers(stated, "euler", "0 0 0"), strict=True):
            quat = product(quat, about(axis, angle * self._radians))
        return Pose(_numbers(stated, "pos", "0 0 0"), quat / np.linalg.norm(quat))

    def _read_children(self, element: Element, part: Part | None, frame: Pose, default: str) -> None:
        for child in element:
            inner = child.get("childclass", default)
            if child.tag == "frame":
                self._read_children(child, part, frame.then(self._pose(child.attrib)), inner)
            elif child.tag == "body":
                self._read_body(child, part, frame.then(self._pose(child.attrib)), inner)
            elif child.tag == "geom" and part:
                part.solids.append(self._solid(self._stated(child, default), frame))

    def _read_body(self, element: Element, parent: Part | None, pose: Pose, default: str) -> None:
        name = element.get("name") or f"link_{len(self.parts)}"
        above = parent.name if parent else None
        weighed = element.findall("inertial") or element.findall("geom")
        stated = [self._stated(each, default) for each in weighed]
        weights = [(self._mass(each), self._solid(each, Pose()).pose.pos) for each in stated]
        mass = sum(mass for mass, _ in weights)
        self.mass = self.mass + mass if self.mass is not None and math.isfinite(mass) else None
        joints = [self._stated(joint, default) for joint in element.findall("joint")]
        self.floating |= element.find("freejoint") is not None or any(j.get("type") == "free" for j in joints)
        joints = [joint for joint in joints if joint.get("type") != "free"]
        if above is None and joints:  # the root of a tree has no joint
            self.parts.append(Part(above := "world", None, Pose()))
        for joint in joints:
            joint.setdefault("name", f"joint_{len(self.parts)}")
            if float(joint.get("stiffness", "0").split()[0]):
                self.held_joints.add(joint["name"])
            anchor, axis = _numbers(joint, "pos", "0 0 0"), _numbers(joint, "axis", "0 0 1")
            is_link = joint is joints[-1] and not anchor.any()
            slides = joint.get("type") == "slide"
            unit = 1.0 if slides else self._radians
            limits = _numbers(joint, "range", "") * unit if "range" in joint else None
            axis = axis / np.linalg.norm(axis)
            label = name if is_link else f"{joint['name']}_frame"
            part = Part(label, above, pose.then(Pose(anchor)), joint["name"], slides, axis, limits)
            part.pose = part.moved(-float(joint.get("ref", 0)) * unit)
            self.parts.append(part)
            above = label
            pose = Pose(-anchor)
        if above != name:
            self.parts.append(Part(name, above, pose))
        self.parts[-1].weights = weights
        self._read_children(element, self.parts[-1], Pose(), default)

    def _mass(self, stated: Attributes) -> float:
        if "mass" in stated:
            return float(stated["mass"])
        solid = self._solid(stated, Pose())
        x, y, z = solid.size.tolist()
        ball = 4 / 3 * math.pi * x**3
        tube = 2 * math.pi * x**2 * y
        volumes = {"sphere": ball, "cylinder": tube, "capsule": ball + tube, "box": 8 * x * y * z}
        volumes["ellipsoid"] = 4 / 3 * math.pi * x * y * z
        return float(stated.get("density", 1000)) * volumes.get(stated.get("type", "sphere"), math.nan)

    def _solid(self, stated: Attributes, frame: Pose) -> Solid:
        size = np.r_[_numbers(stated, "size", "0"), 0, 0][:3]
        pose = self._pose(stated)
        if "fromto" in stated:
            start, end = _numbers(stated, "fromto", "").reshape(2, 3)
            size[1] = np.linalg.norm(end - start) / 2
            pose = Pose((start + end) / 2, turning_z_to(end - start))
        rgba = _numbers(stated, "rgba", self._colours.get(stated.get("material")) or "0.5 0.5 0.5 1")
        meets_others = any(stated.get(key) != "0" for key in ("contype", "conaffinity"))
        collides = meets_others or stated.get("name", "") in self._paired
        return Solid(stated.get("type", "sphere"), size, frame.then(pose), rgba, collides)


def _numbers(stated: Attributes, key: str, default: str) -> Array:
    return np.array([float(word) for word in stated.get(key, default).split()])
