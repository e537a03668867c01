"""Where a link or an object is, and how it moves, from an engine's state. It is the same on every engine."""

from typing import NamedTuple

from torch import Tensor

from robo_rl.errors import unknown
from robo_rl.physics.engine import Engine
from robo_rl.quaternions import cross, from_rotation_vector, inverse, product, rotated
from robo_rl.robots.description import rotation_quat


class Body(NamedTuple):
    """Of a body's origin, with a row for each environment. An object's are views, which may be written."""

    pos: Tensor  # m, world frame
    quat: Tensor  # w, x, y, z; body to world
    lin_vel: Tensor  # m/s, world frame
    ang_vel: Tensor  # rad/s, the body's own frame


def body_of(engine: Engine, name: str) -> Body:
    objects = engine.scene.object_names
    links = [link.name for link in engine.robot.links]
    if name in objects:
        index = objects.index(name)
        return Body(engine.object_pos[:, index], engine.object_quat[:, index], *engine.object_vel[:, index].split(3, 1))
    if name not in links:
        raise unknown("object or link", name, [*objects, *links])
    return _link(engine, links.index(name))


def _link(engine: Engine, index: int) -> Body:
    robot = engine.robot
    link = engine.robot.links[index]
    base = Body(engine.base_pos, engine.base_quat, engine.base_lin_vel, engine.base_ang_vel)
    if link.parent < 0 and robot.floating:
        return base

    def constant(values: object) -> Tensor:
        return engine.data.new_tensor(values).expand(engine.num_envs, -1)

    pos, quat, lin_vel, ang_vel = base if link.parent < 0 else _link(engine, link.parent)
    spin = rotated(quat, ang_vel)  # in the world frame
    shift = rotated(quat, constant(link.pos))
    pos = pos + shift
    lin_vel = lin_vel + cross(spin, shift)
    quat = product(quat, constant(rotation_quat(link.rotation)))
    for place, joint in enumerate(robot.joints):
        if joint.link != index:
            continue
        travel = engine.joint_pos[:, place, None] - joint.reference
        axis = rotated(quat, constant(joint.axis))
        rate = axis * engine.joint_vel[:, place, None]
        if joint.slides:
            pos = pos + axis * travel
            lin_vel = lin_vel + cross(spin, axis * travel) + rate
            continue
        before = rotated(quat, constant(joint.anchor))  # the anchor stays where it is
        quat = product(quat, from_rotation_vector(constant(joint.axis) * travel))
        after = rotated(quat, constant(joint.anchor))
        pos = pos + before - after
        lin_vel = lin_vel + cross(spin, before) - cross(spin + rate, after)
        spin = spin + rate
    return Body(pos, quat, lin_vel, rotated(inverse(quat), spin))
