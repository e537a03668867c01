"""Limbs and feet, from geometry. Names are never looked at."""

import math
from collections import Counter
from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.robots.description import Array, Foot, Robot, Shape
from robo_rl.robots.parts import BASE_DOFS, is_floating

CLEARANCE = 0.3  # the least room under a standing trunk, as a share of the height of the hips


def posed(model: mujoco.MjModel, joint_pos: Array, data: mujoco.MjData | None = None) -> mujoco.MjData:
    """Kinematics with the base level at the origin."""
    data = data or mujoco.MjData(model)
    data.qpos[:] = [0, 0, 0, 1, 0, 0, 0, *joint_pos] if is_floating(model) else joint_pos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def bounds(robot: Robot) -> tuple[Array, Array]:
    """The lowest and highest corner of a box around the robot in its default pose; base frame."""
    model, data = robot.model, posed(robot.model, robot.default_pos)
    axes = data.geom_xmat.reshape(-1, 3, 3)
    centres = data.geom_xpos + np.einsum("gij,gj->gi", axes, model.geom_aabb[:, :3])
    reach = np.einsum("gij,gj->gi", np.abs(axes), model.geom_aabb[:, 3:])
    corners = np.vstack([centres - reach, centres + reach, data.xipos[1:]])
    return corners.min(0), corners.max(0)


def _axes(data: mujoco.MjData, link: int) -> Array:
    return data.xmat[link + 1].reshape(3, 3)


def _placed(data: mujoco.MjData, shape: Shape, down: Array) -> tuple[Array, float]:
    """The centre of a shape, or of its end if it is a shin that stands on that; and how far it reaches `down`."""
    axes = _axes(data, shape.link) @ shape.rotation
    centre = data.xpos[shape.link + 1] + _axes(data, shape.link) @ shape.pos
    along = down @ axes
    radius, half_length = shape.size[:2]
    reach = {
        "sphere": radius,
        "capsule": radius + half_length * abs(along[2]),
        "cylinder": radius * math.hypot(along[0], along[1]) + half_length * abs(along[2]),
        "box": np.abs(along) @ shape.size,
    }[shape.kind] + centre @ down
    axis = int(shape.size.argmax()) if shape.kind == "box" else 2
    if shape.kind != "sphere" and abs(along[axis]) > 0.3:
        to_end = shape.size[axis] - np.median(shape.size) if shape.kind == "box" else half_length
        centre = centre + np.sign(along[axis]) * axes[:, axis] * to_end
    return centre, float(reach)


def chain_to(model: mujoco.MjModel, link: int) -> tuple[int, ...]:
    """The robot's joints between the base and a link, from the base outward."""
    chain = []
    dof = model.body_dofadr[weld := model.body_weldid[link + 1]] + model.body_dofnum[weld] - 1
    while dof >= BASE_DOFS:
        chain.append(int(model.dof_jntid[dof]) - 1)
        dof = model.dof_parentid[dof]
    return tuple(chain[::-1])


def limb_ends(model: mujoco.MjModel, shapes: Sequence[Shape]) -> list[list[int]]:
    """For each limb of two joints or more, the shapes past its last joint."""
    chains = [chain_to(model, shape.link) for shape in shapes] if is_floating(model) else []
    inner = {joint for chain in chains for joint in chain[:-1]}
    lasts = sorted({chain[-1] for chain in chains if len(chain) >= 2} - inner)
    return [[index for index, chain in enumerate(chains) if chain[-1:] == (last,)] for last in lasts]


def foot_at(
    model: mujoco.MjModel, data: mujoco.MjData, shapes: Sequence[Shape], end: Sequence[int], down: Array | None = None
) -> Foot:
    """The foot that those of the shapes `end` make which reach furthest `down`; by default toward the ground."""
    down = np.array([0.0, 0.0, -1.0]) if down is None else down
    placed = {index: _placed(data, shapes[index], down) for index in end}
    furthest = max(reach for _, reach in placed.values())
    sole = tuple(index for index, (_, reach) in placed.items() if reach >= furthest - 0.01 * abs(furthest))
    first = shapes[sole[0]]
    centre = np.mean([placed[index][0] for index in sole], 0)
    joints = chain_to(model, first.link)
    radius = float(furthest - centre @ down)

    # The knee is the joint nearest the leg's middle. Offsets along its axis add nothing to the leg's reach.
    path = np.array([*data.xanchor[np.add(joints, 1)], centre])
    steps = np.diff(path, axis=0)
    travelled = np.r_[0, np.linalg.norm(steps, axis=1).cumsum()]
    across = np.linalg.norm(np.cross(data.xaxis[np.add(joints, 1)], steps), axis=1) > 0.5 * np.diff(travelled)
    knee = joints[int((np.abs(travelled[:-1] / travelled[-1].clip(1e-9) - 0.55) + ~across)[1:].argmin()) + 1]
    return Foot(
        name=(len(sole) == 1 and model.geom(first.geom).name) or model.body(first.link + 1).name,
        link=first.link,
        shapes=sole,
        centre=_axes(data, first.link).T @ (centre - data.xpos[first.link + 1]),
        radius=radius,
        stance=centre - [0, 0, radius],
        joints=joints,
        knee=knee,
        leg_length=max(float(np.linalg.norm(np.cross(steps, data.xaxis[knee + 1]), axis=1).sum()), 1e-3),
    )


def foot_centre(data: mujoco.MjData, foot: Foot) -> Array:
    return data.xpos[foot.link + 1] + _axes(data, foot.link) @ foot.centre


def find_feet(model: mujoco.MjModel, shapes: Sequence[Shape], joint_pos: Array) -> tuple[Foot, ...]:
    """The lowest shapes at the ends of those limbs that reach down about equally far."""
    ends = limb_ends(model, shapes)
    data = posed(model, joint_pos)
    deepest = max((depth(data, shape) for shape in shapes), default=0.0)
    feet = [foot_at(model, data, shapes, end) for end in ends]
    # The base's origin can be anywhere, even at ground level, so the tolerance goes by the leg's length too.
    lengths = [max(min(deepest, foot.leg_length), 0.3 * foot.leg_length) for foot in feet]
    feet = [foot for foot, length in zip(feet, lengths, strict=True) if -foot.stance[2] > deepest - 0.2 * length]
    return tuple(feet) if len(feet) >= 2 else ()


def depth(data: mujoco.MjData, shape: Shape) -> float:
    """How far a shape reaches under the base's origin."""
    return _placed(data, shape, np.array([0, 0, -1.0]))[1]


def _own_joints(robot: Robot) -> list[list[int]]:
    """Of each leg, those that move no other foot: a waist or a spine is left out."""
    counts = Counter(joint for foot in robot.feet for joint in foot.joints)
    return [[joint for joint in foot.joints if counts[joint] == 1] for foot in robot.feet]


def leg_of(robot: Robot, link: int) -> int | None:
    """The index of the foot whose leg a link is part of."""
    chain = set(chain_to(robot.model, link))
    return next((index for index, own in enumerate(_own_joints(robot)) if chain.intersection(own)), None)


def is_wheel(model: mujoco.MjModel, data: mujoco.MjData, shapes: Sequence[Shape], foot: Foot) -> bool:
    """Its last joint turns without limits, and it is round about that joint's axis, which is no upright one."""
    joint = foot.joints[-1] + 1
    axis = data.xaxis[joint]
    anchor = data.xanchor[joint]

    def is_round(shape: Shape) -> bool:
        axes = _axes(data, shape.link)
        off_axis = np.linalg.norm(np.cross(data.xpos[shape.link + 1] + axes @ shape.pos - anchor, axis))
        aligned = shape.kind == "sphere" or (shape.kind != "box" and abs(axes @ shape.rotation[:, 2] @ axis) > 0.99)
        return bool(aligned and off_axis < 0.1 * shape.size[0])

    turns = model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE and not model.jnt_limited[joint]
    return bool(turns and abs(axis[2]) < 0.7 and all(is_round(shapes[index]) for index in foot.shapes))


def rolls(robot: Robot) -> bool:
    """Whether each of its legs ends in a driven wheel that faces forward."""
    data = posed(robot.model, robot.default_pos)
    return bool(robot.feet) and all(
        is_wheel(robot.model, data, robot.shapes, foot)
        and robot.joints[foot.joints[-1]].driven
        and abs(data.xaxis[foot.joints[-1] + 1, 1]) > 0.9
        for foot in robot.feet
    )


def twisting(robot: Robot) -> Array:
    """1 for each joint that turns a leg out of its plane, and 0 for the others."""
    axes = posed(robot.model, robot.default_pos).xaxis[1:]
    found = [joint for foot in robot.feet for joint in foot.joints if abs(axes[joint] @ axes[foot.knee]) < 0.7]
    return np.isin(range(len(robot.joints)), found).astype(float)


def hips(robot: Robot) -> Array:
    """(foot, axis): where each leg begins, in the base's frame."""
    return posed(robot.model, robot.default_pos).xanchor[[own[0] + 1 for own in _own_joints(robot)]]


def stands(robot: Robot) -> bool:
    """Whether its feet are under its weight and hold its trunk up. The hands of a torso on a pedestal do not."""
    if not robot.feet:
        return False
    data = posed(robot.model, robot.default_pos)
    soles = np.array([foot.stance for foot in robot.feet])
    weight = data.subtree_com[1]
    slack = 0.15 * robot.leg_length
    if ((weight < soles.min(0) - slack) | (weight > soles.max(0) + slack))[:2].any():
        return False
    shared = {joint for foot in robot.feet for joint in foot.joints}.difference(*_own_joints(robot))
    trunk = [shape for shape in robot.shapes if shared.issuperset(chain_to(robot.model, shape.link))]
    belly = min((-depth(data, shape) for shape in trunk), default=math.inf)
    return bool(belly + robot.stand_height > CLEARANCE * (hips(robot)[:, 2].mean() + robot.stand_height))
