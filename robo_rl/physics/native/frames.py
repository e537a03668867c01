"""The tree as the dynamics sees it: one frame for the base and one for each joint, whose z is the joint's axis."""

from dataclasses import dataclass

import numpy as np

from robo_rl.compiler.trace import Scalar, sincos
from robo_rl.physics.native.spatial import Matrix, Transform, array, constant, quat_matrix
from robo_rl.robots.description import Array, Robot

Fields = dict[str, Matrix]  # the engine's fields for one environment, as symbols


@dataclass(frozen=True)
class Mount:
    """A constant pose in a frame. Frame 0 is the base, or the world if that is fixed; frame i + 1 is joint i's."""

    frame: int
    pos: Array
    rotation: Array

    def then(self, pos: Array, rotation: Array) -> "Mount":
        return Mount(self.frame, self.pos + self.rotation @ pos, self.rotation @ rotation)


def mounts(robot: Robot) -> tuple[list[Mount], list[Mount]]:
    """Where each link sits in its frame, and each joint's frame in its parent. Fixed links share a frame."""
    origin = Mount(0, np.zeros(3), np.eye(3))
    links: list[Mount] = []
    joints: list[Mount] = []
    for index, link in enumerate(robot.links):
        if link.parent >= 0:
            mount = links[link.parent].then(link.pos, link.rotation)
        else:
            mount = origin if robot.floating else origin.then(link.pos, link.rotation)
        for joint in robot.joints:
            if joint.link == index:
                axes = _axes_about(joint.axis)
                joints.append(mount.then(joint.anchor, axes))
                mount = Mount(len(joints), -axes.T @ joint.anchor, axes.T)
        links.append(mount)
    return links, joints


def _axes_about(z: Array) -> Array:
    """A rotation whose third column is z; a signed permutation if z is a coordinate axis."""
    x = np.cross(np.eye(3)[np.abs(z).argmin()], z)
    x /= np.linalg.norm(x)
    return np.column_stack([x, np.cross(z, x), z])


@dataclass(frozen=True)
class Frame:
    """A frame's motion. Vectors are in its own axes, but for `pos`."""

    parent: int
    transform: Transform  # from the parent
    velocity: Matrix
    gravity: Matrix
    pos: Matrix  # world frame
    rotation: Matrix  # to the world; so its last row points up


def kinematics(robot: Robot, joint_mounts: list[Mount], fields: Fields) -> list[Frame]:
    if robot.floating:
        pos, rotation = fields["base_pos"], quat_matrix(fields["base_quat"])
        velocity = np.concatenate([fields["base_ang_vel"], fields["base_lin_vel"] @ rotation])
    else:
        pos = constant(np.zeros(3))
        rotation = constant(np.eye(3))
        velocity = constant(np.zeros(6))
    frames = [Frame(-1, Transform(pos, rotation), velocity, fields["gravity"] @ rotation, pos, rotation)]

    for index, (joint, mount) in enumerate(zip(robot.joints, joint_mounts, strict=True)):
        parent = frames[mount.frame]
        offset = constant(mount.pos)
        axes = constant(mount.rotation)
        travel: Scalar = fields["joint_pos"][index] - joint.reference
        if joint.slides:
            transform = Transform(offset + axes[:, 2] * travel, axes)
        else:
            transform = Transform(offset, axes, *sincos(travel))
        velocity = transform.motion_to_child(parent.velocity)
        velocity[5 if joint.slides else 2] += fields["joint_vel"][index]
        pos = parent.pos + parent.rotation @ transform.offset
        rotation = array([transform.vector_to_child(row) for row in parent.rotation])
        frames.append(Frame(mount.frame, transform, velocity, transform.vector_to_child(parent.gravity), pos, rotation))
    return frames
