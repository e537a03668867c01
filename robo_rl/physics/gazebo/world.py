"""Wheeled robots in their rooms, as one SDF world. Robot number i is the model, and has the topics, `robot_i`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from robo_rl.maps.outline import Lidar
from robo_rl.maps.solids import NOTHING, Solid
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.wheels import require_wheels
from robo_rl.robots.description import Array, Robot, rotation_quat

STEP = 0.005  # s
# Of the lidar and the drive, as in ROBOTIS's own model of the TurtleBot3 for Gazebo.
BEAMS = 360
NEAREST = 0.12  # m
RANGE_NOISE = 0.01  # m
ACCELERATION = 1.0  # m/s^2


class Berth(NamedTuple):
    """One robot's room, and its start in that."""

    solids: Array
    pos: Array
    quat: Array  # w, x, y, z
    mass_scale: Array  # of each link


def _add(parent: Element, tag: str, attributes: dict[str, str] | None = None, /, **children: Any) -> Element:
    """A child is a text, numbers, or a mapping of its own children."""
    element = SubElement(parent, tag, attributes or {})
    for name, value in children.items():
        if isinstance(value, dict):
            _add(element, name, None, **value)
        else:
            SubElement(element, name).text = " ".join(map(str, np.ravel(value).tolist()))
    return element


def _place(element: Element, pos: Any, quat: Any = (1, 0, 0, 0)) -> None:
    SubElement(element, "pose", rotation_format="quat_xyzw").text = " ".join(map(str, [*pos, *quat[1:], quat[0]]))


def _plugin(parent: Element, file: str, name: str, **settings: Any) -> Element:
    attributes = {"filename": f"gz-sim-{file}-system", "name": f"gz::sim::systems::{name}"}
    return _add(parent, "plugin", attributes, **settings)


def _geometry(kind: str, size: Any) -> dict[str, Any]:
    if kind == "box":
        return {kind: {"size": 2 * np.array(size)}}
    return {kind: {"radius": size[0]} | ({} if kind == "sphere" else {"length": 2 * size[1]})}


def origins(berths: Sequence[Berth], lidar: Lidar) -> Array:
    """Of each room in the world: so far apart that no lidar sees another's."""
    real = [Solid(*row) for berth in berths for row in berth.solids if Solid(*row).low != NOTHING.low]
    reach = max([math.hypot(solid.x, solid.y) + math.hypot(solid.half_x, solid.half_y) for solid in real], default=0)
    rows, columns = np.divmod(np.arange(len(berths)), side := math.ceil(math.sqrt(len(berths))))
    return np.c_[rows - side // 2, columns - side // 2, 0 * rows] * (2 * reach + lidar.max_range + 1)


def world_text(robot: Robot, lidar: Lidar, berths: Sequence[Berth], scan_hz: float) -> str:
    sdf = Element("sdf", version="1.10")
    world = _add(sdf, "world", {"name": "rooms"})
    _add(world, "physics", {"name": "steps", "type": "ignored"}, max_step_size=STEP, real_time_factor=0)
    _plugin(world, "physics", "Physics")
    _plugin(world, "sensors", "Sensors")
    ground = _add(_add(world, "model", {"name": "ground"}, static=1), "link", {"name": "ground"})
    _add(ground, "collision", {"name": "ground"}, geometry={"plane": {"normal": (0, 0, 1), "size": (2000, 2000)}})
    for index, (berth, origin) in enumerate(zip(berths, origins(berths, lidar), strict=True)):
        room = _add(world, "model", {"name": f"room_{index}"}, static=1)
        _place(room, origin)
        _furnish(_add(room, "link", {"name": "solids"}), berth.solids)
        model = _add(world, "model", {"name": f"robot_{index}"})
        _place(model, origin + berth.pos, berth.quat)
        _mount_lidar(_build(model, robot, berth.mass_scale), lidar, f"/robot_{index}/scan", scan_hz)
        _mount_drive(model, robot, f"/robot_{index}")
    return ElementTree.tostring(sdf, "unicode")


def _furnish(link: Element, solids: Array) -> None:
    for index, solid in enumerate(Solid(*row) for row in solids.tolist()):
        half_z = (solid.high - solid.low) / 2
        turn = (math.cos(solid.yaw / 2), 0, 0, math.sin(solid.yaw / 2))
        size = ("cylinder", (solid.half_x, half_z)) if solid.is_round else ("box", (solid.half_x, solid.half_y, half_z))
        for tag in ("collision", "visual") * (solid.low != NOTHING.low):
            part = _add(link, tag, {"name": f"{tag}_{index}"}, geometry=_geometry(*size))
            _place(part, (solid.x, solid.y, solid.low + half_z), turn)


def _build(model: Element, robot: Robot, mass_scale: Array) -> Element:
    """Returns the base. Joints other than wheels and casters are fixed. Nothing is drawn, so no lidar sees it."""
    data = posed(robot.model, robot.default_pos)
    wheels = require_wheels(robot).joints
    links = []
    for index, (link, scale) in enumerate(zip(robot.links, mass_scale.tolist(), strict=True)):
        links.append(_add(model, "link", {"name": f"link_{index}"}))
        _place(links[-1], data.xpos[index + 1], data.xquat[index + 1])
        moments = link.inertia * scale + 1e-9 * np.eye(3)
        inertia = {f"i{'xyz'[i]}{'xyz'[j]}": moments[i, j] for i in range(3) for j in range(i, 3)}
        _place(_add(links[-1], "inertial", mass=max(link.mass * scale, 1e-6), inertia=inertia), link.com)
    for index, shape in enumerate(robot.shapes):
        surface = {"friction": {"ode": dict.fromkeys(("mu", "mu2"), robot.friction * shape.grip * shape.traction)}}
        geometry = _geometry(shape.kind, shape.size)
        part = _add(links[shape.link], "collision", {"name": f"shape_{index}"}, geometry=geometry, surface=surface)
        _place(part, shape.pos, rotation_quat(shape.rotation))
    joints = {joint.link: (number, joint) for number, joint in enumerate(robot.joints)}
    for index, link in enumerate(robot.links[1:], 1):
        number, joint = joints.get(index, (-1, None))
        turns = joint and not joint.slides and (number in wheels or not joint.driven)
        attributes = {"name": f"joint_{index}", "type": "revolute" if turns else "fixed"}
        element = _add(model, "joint", attributes, parent=f"link_{link.parent}", child=f"link_{index}")
        if joint and turns:  # the drive takes each wheel to turn about +y
            _add(element, "axis", xyz=joint.axis * (np.sign(data.xaxis[number + 1, 1]) if number in wheels else 1))
            _place(element, joint.anchor)
    return links[0]


def _mount_lidar(base: Element, lidar: Lidar, topic: str, scan_hz: float) -> None:
    fan = {"samples": BEAMS, "min_angle": -math.pi, "max_angle": math.pi - math.tau / BEAMS}
    rays = {"scan": {"horizontal": fan}, "range": {"min": NEAREST, "max": lidar.max_range}}
    rays["noise"] = {"type": "gaussian", "stddev": RANGE_NOISE}
    sensor = _add(base, "sensor", {"name": "lidar", "type": "gpu_lidar"}, topic=topic, update_rate=scan_hz, lidar=rays)
    _place(sensor, lidar.pos)


def _mount_drive(model: Element, robot: Robot, prefix: str) -> None:
    wheels = require_wheels(robot)
    settings = {"topic": f"{prefix}/cmd_vel", "odom_topic": f"{prefix}/odom", "tf_topic": f"{prefix}/tf"}
    sizes = {"wheel_separation": np.ptp(wheels.offsets), "wheel_radius": np.abs(wheels.radii).mean()}
    limits = {"max_linear_acceleration": ACCELERATION, "min_linear_acceleration": -ACCELERATION}
    drive = _plugin(model, "diff-drive", "DiffDrive", odom_publish_frequency=20, **settings, **sizes, **limits)
    for joint, offset in zip(wheels.joints, wheels.offsets, strict=True):
        SubElement(drive, "left_joint" if offset > 0 else "right_joint").text = f"joint_{robot.joints[joint].link}"
