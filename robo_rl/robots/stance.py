"""Feet, a standing pose and gains, from geometry and mass. Names are never looked at."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.robots.description import GRAVITY, Array, Foot, Joint, Robot, Shape
from robo_rl.robots.parts import is_floating

CROUCH = {2: 0.93}  # standing length of a leg over its full length, by the number of legs
CROUCH_OTHERWISE = 0.7


def posed(model: mujoco.MjModel, joint_pos: Array) -> mujoco.MjData:
    """Kinematics with the base level at the origin."""
    data = mujoco.MjData(model)
    data.qpos[:] = [0, 0, 0, 1, 0, 0, 0, *joint_pos] if is_floating(model) else joint_pos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def declared_pose(model: mujoco.MjModel) -> Array | None:
    """Joint positions of the keyframe called home or stand, else of the first."""
    keys = [model.key(index) for index in range(model.nkey)]
    keys.sort(key=lambda key: not key.name.lower().startswith(("home", "stand")))
    return keys[0].qpos[7 * is_floating(model) :].copy() if keys else None


def _placed(data: mujoco.MjData, shape: Shape) -> tuple[Array, float]:
    """A shape's centre, and the height of its lowest point."""
    link = data.xmat[shape.link + 1].reshape(3, 3)
    centre, up = data.xpos[shape.link + 1] + link @ shape.pos, np.abs((link @ shape.rotation)[2])
    radius, half_length = shape.size[:2]
    reach = {
        "sphere": radius,
        "capsule": radius + half_length * up[2],
        "cylinder": radius * math.hypot(up[0], up[1]) + half_length * up[2],
        "box": up @ shape.size,
    }
    return centre, float(centre[2] - reach[shape.kind])


def _chain(model: mujoco.MjModel, link: int) -> list[int]:
    """The model's joints between the base and a link, from the base outward."""
    chain, dof = [], model.body_dofadr[weld := model.body_weldid[link + 1]] + model.body_dofnum[weld] - 1
    while dof >= 6:
        chain.append(int(model.dof_jntid[dof]))
        dof = model.dof_parentid[dof]
    return chain[::-1]


def find_feet(model: mujoco.MjModel, shapes: Sequence[Shape], joint_pos: Array) -> tuple[Foot, ...]:
    """The lowest shapes at the ends of those limbs, of two joints or more, that reach down about equally far."""
    if not is_floating(model) or not shapes:
        return ()
    data = posed(model, joint_pos)
    bottoms = [_placed(data, shape)[1] for shape in shapes]
    chains = [_chain(model, shape.link) for shape in shapes]
    inner = {joint for chain in chains for joint in chain[:-1]}
    depth, feet = -min(bottoms), []
    for last in sorted({chain[-1] for chain in chains if len(chain) >= 2} - inner):
        members = [index for index, chain in enumerate(chains) if chain[-1:] == [last]]
        lowest = min(members, key=bottoms.__getitem__)
        if depth > 0 and bottoms[lowest] < -0.8 * depth:
            sole = tuple(index for index in members if bottoms[index] < bottoms[lowest] + 0.01 * depth)
            feet.append(_foot(model, data, shapes, sole))
    return tuple(feet) if len(feet) >= 2 else ()


def _foot(model: mujoco.MjModel, data: mujoco.MjData, shapes: Sequence[Shape], sole: tuple[int, ...]) -> Foot:
    centres, bottoms = [], []
    for index in sole:
        shape = shapes[index]
        centre, bottom = _placed(data, shape)
        axis = data.xmat[shape.link + 1].reshape(3, 3) @ shape.rotation[:, 2]
        if shape.kind in ("capsule", "cylinder") and abs(axis[2]) > 0.3:  # a shin that stands on its end
            centre = centre - np.sign(axis[2]) * axis * shape.size[1]
        centres.append(centre)
        bottoms.append(bottom)
    first, centre, bottom = shapes[sole[0]], np.mean(centres, 0), min(bottoms)
    local = data.xmat[first.link + 1].reshape(3, 3).T @ (centre - data.xpos[first.link + 1])
    name = (len(sole) == 1 and model.geom(first.geom).name) or model.body(first.link + 1).name
    return Foot(name, first.link, sole, local, float(centre[2] - bottom), np.array([*centre[:2], bottom]))


def _centre(data: mujoco.MjData, foot: Foot) -> Array:
    return data.xpos[foot.link + 1] + data.xmat[foot.link + 1].reshape(3, 3) @ foot.centre


def _leg_length(model: mujoco.MjModel, data: mujoco.MjData, foot: Foot) -> float:
    """Along the joints from hip to foot, seen from the side."""
    points = np.array([*data.xanchor[_chain(model, foot.link)], _centre(data, foot)])
    return float(np.linalg.norm(np.diff(points[:, ::2], axis=0), axis=1).sum())


def standing_pose(model: mujoco.MjModel, joints: Sequence[Joint], shapes: Sequence[Shape]) -> Array:
    """Bends straight legs to a crouch, with each foot staying under where the file draws it."""
    drawn = np.array([joint.reference for joint in joints])
    low, high = np.array([joint.limits for joint in joints]).reshape(-1, 2).T
    margin = 0.1 * np.minimum(high - low, 1.0)
    low, high = low + margin, high - margin
    pose, feet = drawn.clip(low, high), find_feet(model, shapes, drawn)
    start = posed(model, drawn)
    for foot in feet:
        chain = _chain(model, foot.link)
        leg, goal = np.array(chain) - 1, _centre(start, foot)
        crouched = CROUCH.get(len(feet), CROUCH_OTHERWISE) * _leg_length(model, start, foot)
        goal[2] = max(goal[2], start.xanchor[chain[0], 2] - crouched)
        # A straight leg can fold either way: start toward the side where the joints have more room.
        roomier = np.where(np.minimum(high - drawn, 9) + 1e-6 > np.minimum(drawn - low, 9), 0.3, -0.3)
        pitches = np.abs(start.xaxis[chain, 1]) > 0.7
        pose[leg] = (drawn[leg] + roomier[leg] * pitches).clip(low[leg], high[leg])
        for _ in range(100):
            data, shift, turn = posed(model, pose), np.zeros((3, model.nv)), np.zeros((3, model.nv))
            mujoco.mj_jac(model, data, shift, turn, _centre(data, foot), foot.link + 1)
            error, jacobian = (goal - _centre(data, foot)) / crouched, shift[:, leg + 6] / crouched
            if len(leg) >= 5:  # a leg with an ankle also keeps its sole level
                now, level = data.xmat[foot.link + 1].reshape(3, 3), start.xmat[foot.link + 1].reshape(3, 3)
                error = np.r_[error, 0.5 * np.cross(now.T, level.T).sum(0)]
                jacobian = np.vstack([jacobian, turn[:, leg + 6]])
            step = np.linalg.solve(jacobian.T @ jacobian + 0.02 * np.eye(len(leg)), jacobian.T @ error)
            pose[leg] = (pose[leg] + step.clip(-0.2, 0.2)).clip(low[leg], high[leg])
    return pose


def suitable_gains(model: mujoco.MjModel, feet: Sequence[Foot], joint_pos: Array, size: float) -> tuple[float, float]:
    """kp and kd under which a leg's share of the weight, a leg's length away, bends a joint by 0.6 rad."""
    data = posed(model, joint_pos)
    length = float(np.mean([_leg_length(model, data, foot) for foot in feet])) if feet else size
    kp = model.body_mass.sum() * GRAVITY / max(len(feet), 1) * length / 0.6
    return float(f"{kp:.2g}"), float(f"{0.1 * kp * math.sqrt(length / GRAVITY):.2g}")


def foot_jacobians(robot: Robot) -> Array:
    """(foot, axis, 6 + joint): each foot's velocity per unit of base and joint velocity, in the default pose."""
    model = robot.spec.copy().compile()
    data, jacobians = posed(model, robot.default_pos), np.zeros((len(robot.feet), 3, model.nv))
    for foot, jacobian in zip(robot.feet, jacobians, strict=True):
        mujoco.mj_jac(model, data, jacobian, None, foot.stance, foot.link + 1)
    return jacobians


def standing_torque(robot: Robot) -> Array:
    """The torque in each joint when the feet carry the robot in its default pose."""
    model = robot.spec.copy().compile()
    data, lift = posed(model, robot.default_pos), foot_jacobians(robot)[:, 2].T
    mujoco.mj_forward(model, data)
    forces = np.linalg.lstsq(lift[2:5], data.qfrc_bias[2:5], rcond=0.01)[0]  # they balance weight, roll and pitch
    return (data.qfrc_bias - lift @ forces)[6:]
