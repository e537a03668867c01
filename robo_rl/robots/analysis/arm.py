"""Finds an arm's joints, hand and fingers from its geometry, never from names."""

import itertools
import math
from dataclasses import dataclass

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.analysis.mimics import Mimics
from robo_rl.robots.description import Array, Robot

TIP_SHARE = 0.11  # of the hand's length, that counts as the fingertips
_CORNERS = np.array([*itertools.product((-1, 1), repeat=3)])


@dataclass(frozen=True)
class Gripper:
    joints: tuple[int, ...]  # the driven ones, as indices into Robot.joints
    fingers: tuple[tuple[int, ...], tuple[int, ...]]  # the links on each side. A fixed finger is part of the hand
    positions: Array  # (step, joint): from shut to wide open
    faces: Array  # (step, finger): where the inside of each fingertip then is, along the hand's x from `Arm.tip`

    @property
    def width(self) -> float:
        return float(np.diff(self.faces).max())

    def opened_to(self, gap: float) -> tuple[Array, float]:
        """The joints' positions at this gap between the fingertips, and the gap's middle along the hand's x."""
        gaps = np.maximum.accumulate(np.diff(self.faces)[:, 0])
        *positions, middle = (np.interp(gap, gaps, column) for column in (*self.positions.T, self.faces.mean(1)))
        return np.array(positions), float(middle)


@dataclass(frozen=True)
class Arm:
    joints: tuple[int, ...]  # from the base to the hand, as indices into Robot.joints
    hand: int  # the link that the last of them moves
    tip: Array  # the far end of the hand with its fingers shut, in that link's frame
    axes: Array  # in that frame, by column: x is the way that the fingers open, and -z the way that they point
    length: float  # from the last joint to the tip
    gripper: Gripper | None


def find_arm(robot: Robot) -> Arm:
    """Raises InputError if the robot is no arm."""
    if robot.floating:
        raise InputError(f"robot '{robot.name}' has a moving base, and this task needs an arm. Give --robot one")
    model = robot.model
    chain = [0]  # bodies that have a joint, after the world
    while len(below := _jointed_children(model, chain[-1])) == 1:
        chain += below
    jaws = below or ([chain.pop()] if len(chain) > 2 and _is_jaw(robot, *chain[-2:]) else [])
    joints = tuple(index for index, joint in enumerate(robot.joints) if joint.link + 1 in chain)
    if len(joints) < 3:
        raise InputError(f"robot '{robot.name}' has no chain of 3 joints or more from its base. Give --robot one arm")
    if passive := [robot.joints[index].name for index in joints if not robot.joints[index].driven]:
        raise InputError(f"joint '{passive[0]}' of the arm has no motor of its own. Give it one, or fix it")

    hand = chain[-1]
    last = robot.joints[joints[-1]]
    branches = [[body for body in range(model.nbody) if _is_below(model, body, jaw)] for jaw in jaws]
    moving = [body for branch in branches for body in branch]
    driven = [index for index in robot.driven if robot.joints[index].link + 1 in moving]
    points = _points(robot, robot.default_pos, _welded(model, hand) + moving, hand)
    outward = points.mean(0) - last.anchor
    along = last.axis @ outward
    is_roll = not last.slides and abs(along) >= 0.8 * np.linalg.norm(outward)
    pointing = last.axis * math.copysign(1, along) if is_roll else outward / np.linalg.norm(outward)
    if driven and all(math.isfinite(sum(robot.joints[index].limits)) for index in driven):
        return _with_gripper(robot, joints, pointing, branches, driven)
    depths = (points - last.anchor) @ pointing
    across = np.cross(pointing, np.eye(3)[np.abs(pointing).argmin()])
    return Arm(joints, hand - 1, last.anchor + pointing * depths.max(), _axes(across, pointing), depths.max(), None)


def _with_gripper(
    robot: Robot, joints: tuple[int, ...], pointing: Array, branches: list[list[int]], driven: list[int]
) -> Arm:
    last = robot.joints[joints[-1]]
    mimics = Mimics(robot.model, robot.joints)
    hand = last.link + 1
    limits = np.array([robot.joints[index].limits for index in driven])
    branches = branches if len(branches) > 1 else [_welded(robot.model, hand), *branches]

    def clouds(positions: Array, groups: list[list[int]]) -> list[Array]:
        pose = robot.default_pos.copy()
        pose[driven] = positions
        return [_points(robot, mimics.followed(pose), group, hand) - last.anchor for group in groups]

    def ends(cloud: Array) -> np.ndarray:
        return (depths := cloud @ pointing) >= depths.max() - TIP_SHARE * abs(depths.max())

    def spread(positions: Array) -> float:
        return float(np.var([c[ends(c)].mean(0) for c in clouds(positions, branches)], axis=0).sum())

    shut = min(map(np.array, itertools.islice(itertools.product(*limits), 256)), key=spread)
    positions = np.linspace(shut, limits.sum(1) - shut, 41)
    before, after = (np.array([cloud.mean(0) for cloud in clouds(p, branches)]) for p in positions[[0, 8]])
    shifts = after - before - (after - before).mean(0)
    axes = _axes(shifts[-1], pointing)
    sides: list[list[int]] = [[], []]
    for branch, shift in zip(branches, shifts, strict=True):
        sides[int(shift @ axes[:, 0] > 0)] += branch
    if not all(sides):
        raise InputError(f"the fingers of robot '{robot.name}' do not move apart. Check their axes and limits")
    masks = [ends(cloud) for cloud in clouds(shut, sides)]
    tips = [[c[mask] @ axes for c, mask in zip(clouds(p, sides), masks, strict=True)] for p in positions]
    faces = np.array([(first[:, 0].max(), second[:, 0].min()) for first, second in tips])
    both = np.vstack(tips[0])
    tip = np.array([faces[0].mean(), (both[:, 1].min() + both[:, 1].max()) / 2, both[:, 2].min()])
    first, second = (tuple(body - 1 for body in side) for side in sides)
    gripper = Gripper(tuple(driven), (first, second), positions, faces - tip[0])
    return Arm(joints, hand - 1, last.anchor + axes @ tip, axes, float(-tip[2]), gripper)


def _axes(across: Array, pointing: Array) -> Array:
    x = across - pointing * (across @ pointing)
    x /= max(float(np.linalg.norm(x)), 1e-12)
    return np.column_stack([x, np.cross(x, pointing), -pointing]).round(9) + 0.0  # the same from any default pose


def _is_jaw(robot: Robot, parent: int, body: int) -> bool:
    """A jaw's far end swings up to that of the link that carries it, and away again."""
    index, joint = next((i, j) for i, j in enumerate(robot.joints) if j.link + 1 == body)
    carrier = parent - 1
    if not np.ptp(joint.limits) < 0.9 * math.pi:
        return False
    pose = robot.default_pos.copy()
    model = robot.model
    fixed = _points(robot, pose, _welded(model, parent), parent)
    distances = np.linalg.norm(fixed - next(j.anchor for j in robot.joints if j.link == carrier), axis=1)
    fixed_end = fixed[distances > 0.85 * distances.max()]
    reaches = np.linalg.norm(_points(robot, pose, _welded(model, body), body) - joint.anchor, axis=1)
    gaps = []
    for pose[index] in np.linspace(*joint.limits, 9):
        end = _points(robot, pose, _welded(model, body), parent)[reaches.argmax()]
        gaps.append(np.linalg.norm(end - fixed_end, axis=1).min())
    return bool(min(gaps) < 0.4 * reaches.max() and max(gaps) > min(gaps) + 0.2 * reaches.max())


def _welded(model: mujoco.MjModel, body: int) -> list[int]:
    return np.flatnonzero(model.body_weldid == body).tolist()


def _jointed_children(model: mujoco.MjModel, body: int) -> list[int]:
    return np.flatnonzero((model.body_jntnum > 0) & (model.body_weldid[model.body_parentid] == body)).tolist()


def _is_below(model: mujoco.MjModel, body: int, top: int) -> bool:
    while body > top:
        body = model.body_parentid[body]
    return body == top


def _points(robot: Robot, pose: Array, bodies: list[int], frame: int) -> Array:
    """The corners of the bodies' collision shapes, or else their centres of mass, in the frame of body `frame`."""
    model = robot.model
    data = posed(robot.model, pose)
    found = []
    for geom in np.flatnonzero(np.isin(model.geom_bodyid, bodies) & (model.geom_contype | model.geom_conaffinity > 0)):
        local = model.geom_aabb[geom, :3] + _CORNERS * model.geom_aabb[geom, 3:]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            local = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        found.append(data.geom_xpos[geom] + local @ data.geom_xmat[geom].reshape(3, 3).T)
    points = np.vstack(found) if found else data.xipos[bodies] + 1e-6
    return (points - data.xpos[frame]) @ data.xmat[frame].reshape(3, 3)
