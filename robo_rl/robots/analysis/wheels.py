"""A differential drive, from geometry: wheels on the base, on both sides, that turn about its y axis."""

import math
from dataclasses import dataclass, replace

import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.analysis.feet import chain_to, depth, posed
from robo_rl.robots.description import GRAVITY, Array, Robot

RESPONSE_TIME = 0.07  # s in which a wheel's speed loop closes most of an error
CASTER_GRIP = 0.05  # a caster that is drawn as a plain shape glides
SKIDS_AT = 0.02  # m/s
USUAL_SPEED = 0.5  # m/s, where the file states no limit


@dataclass(frozen=True)
class Wheels:
    joints: tuple[int, ...]
    radii: Array  # negative where a joint turns backward to go forward
    offsets: Array  # along y
    top_speed: float  # m/s

    @property
    def speeds(self) -> Array:
        """(forward m/s or yaw rad/s, wheel): a twist times this is each joint's speed."""
        return np.array([1 / self.radii, -self.offsets / self.radii])

    @property
    def top_yaw_rate(self) -> float:
        return self.top_speed / float(np.abs(self.offsets).max())


def find_wheels(robot: Robot) -> Wheels | None:
    if not robot.floating or robot.feet or robot.rotors or not robot.shapes:
        return None
    data = posed(robot.model, robot.default_pos)
    depths: dict[tuple[int, ...], float] = {}
    for shape in robot.shapes:
        chain = chain_to(robot.model, shape.link)
        depths[chain] = max(depths.get(chain, -math.inf), depth(data, shape))
    found = []
    for index in robot.driven:
        joint = robot.joints[index]
        _, y, z = data.xanchor[index + 1]
        axis = data.xaxis[index + 1, 1]
        radius = z + depths.get((index,), -math.inf)
        turns = not joint.slides and math.isinf(joint.limits[0]) and abs(axis) > 0.99
        if turns and radius > 0 and max(depths.values()) - depths[(index,)] < 0.2 * radius:
            found.append((index, math.copysign(radius, axis), y, joint.velocity_limit * radius))
    if not found or not min(row[2] for row in found) < 0 < max(row[2] for row in found):
        return None
    joints, radii, offsets, tops = zip(*found, strict=True)
    return Wheels(joints, np.array(radii), np.array(offsets), float(min(tops)) if min(tops) < 100 else USUAL_SPEED)


def require_wheels(robot: Robot) -> Wheels:
    if wheels := find_wheels(robot):
        return wheels
    raise InputError(
        f"robot '{robot.name}' has no differential drive. It needs a free base, and on each side a wheel with a "
        "collision shape, on a joint without limits that turns about the base's y axis"
    )


def rolling(robot: Robot) -> Robot:
    """The robot with speed loops on its wheels. Its other endless joints are casters, and turn freely."""
    wheels = require_wheels(robot)
    joints = [*robot.joints]
    kp = robot.kp.copy()
    kd = robot.kd.copy()
    for index, joint in enumerate(robot.joints):
        if index in wheels.joints:
            load = joint.armature + robot.mass * wheels.radii[wheels.joints.index(index)] ** 2 / len(wheels.joints)
            kp[index], kd[index] = 0.0, max(load / RESPONSE_TIME, 30 * joint.damping, 5 * joint.friction)
            kd[index] = max(kd[index], _against_scrub(robot, wheels))
            top = joint.velocity_limit if math.isinf(joint.torque_limit) else math.inf  # or its torque fades there
            joints[index] = replace(joint, control="speed", target_limits=(-top, top))
        elif math.isinf(joint.limits[0]) and not joint.slides:
            kp[index] = 0.0
            kd[index] = 0.0
            joints[index] = replace(joint, driven=False)
    trunk = robot.trunk
    shapes = [
        replace(shape, grip=CASTER_GRIP, traction=float(shape.traction > 0)) if shape.link in trunk else shape
        for shape in robot.shapes
    ]
    return replace(robot, joints=tuple(joints), shapes=tuple(shapes), kp=kp, kd=kd)


def _against_scrub(robot: Robot, wheels: Wheels) -> float:
    """The gain with which a wheel skids at a small error of speed, as it must if several axles are to turn."""
    radius = float(np.abs(wheels.radii).mean())
    count = len(wheels.joints)
    return (count > 2) * robot.friction * robot.mass * GRAVITY / count * radius**2 / SKIDS_AT


def rest_height(robot: Robot) -> float:
    """Of the base at a start: on its feet or rolling wheels, or else clear of the ground in any pose."""
    if robot.feet:
        return robot.stand_height
    if any(joint.control == "speed" for joint in robot.joints) and robot.floating:
        data = posed(robot.model, robot.default_pos)
        return max(depth(data, shape) for shape in robot.shapes)
    return robot.size * robot.floating
