"""Switches off collisions between links whose shapes overlap by construction."""

from dataclasses import replace
from itertools import combinations, product

import mujoco
import numpy as np

from robo_rl.robots.analysis.feet import leg_of, posed
from robo_rl.robots.description import Array, Robot, once_per_robot
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.wording import listed

MESH = int(mujoco.mjtGeom.mjGEOM_MESH)
ONE_PLACE = 0.02  # of the robot's size


def without_overlaps(robot: Robot, with_hulls: bool, hinges_collide: bool) -> Robot:
    """Hulls and fitted primitives are fatter than the parts, and would push a resting robot's joints apart.

    It rests in the pose that its file draws, and in its default pose. But two legs that meet in the default pose
    are a fault of that pose, and still collide.
    """
    spec = robot.spec
    models = [robot.model] if with_hulls else []
    if spec.meshes:
        models.append(mujoco.MjModel.from_xml_string(self_contained(spec)))
    drawn_pose = np.array([np.clip(joint.reference, *joint.limits) for joint in robot.joints])
    drawn, standing = (
        {pair for model in models for pair in _overlapping(model, pose)} for pose in (drawn_pose, robot.default_pos)
    )
    crossed = {pair for pair in standing - drawn if _on_two_legs(robot, *pair)}
    if crossed:
        names = listed([" and ".join(pair) for pair in sorted(crossed)])
        warning = f"legs touch each other in the default pose: {names}. Set default_pos so that they stand apart"
        robot = replace(robot, warnings=(*robot.warnings, warning))
    hinged = set() if hinges_collide else _meeting_across_a_joint(robot, models)
    pairs = sorted((drawn | standing | hinged) - crossed)
    if not pairs:
        return robot
    for first, second in pairs:
        spec.add_exclude(bodyname1=first, bodyname2=second)
    # MuJoCo never collides the two sides of a joint anyway, unless one is a fixed base.
    apart = [f"{first} and {second}" for first, second in pairs if not _adjacent(robot.model, first, second)]
    warning = f"links that overlap at rest, or around one joint, do not collide with each other: {listed(apart, 6)}"
    warnings = [warning] if apart else []
    return replace(robot, model=spec.compile(), warnings=(*robot.warnings, *warnings))


def excluded_pairs(robot: Robot) -> list[str]:
    """The links that would collide with each other if the model did not exclude them."""
    pairs = [(pair.bodyname1, pair.bodyname2) for pair in robot.spec.excludes]
    return [" and ".join(pair) for pair in dict.fromkeys(pairs) if not _adjacent(robot.model, *pair)]


def _meeting_across_a_joint(robot: Robot, models: list[mujoco.MjModel]) -> set[tuple[str, str]]:
    """Two hinges in one place, as in an ankle, are one joint. A mesh has a hollow for it, which its hull fills."""
    model = robot.model
    anchors = posed(model, robot.default_pos).xanchor[int(robot.floating) :]
    solid = model.geom_contype | model.geom_conaffinity != 0
    meshed = {model.body(body).name for body in model.geom_bodyid[solid & (model.geom_type == MESH)]}
    welds = [model.body_weldid[joint.link + 1] for joint in robot.joints]
    parents = model.body_weldid[model.body_parentid]
    shaped = set(model.body_weldid[model.geom_bodyid[solid]])
    limits = robot.finite_limits(range(len(robot.joints)))
    found = set()
    for inner, outer in combinations(range(len(robot.joints) if meshed else 0), 2):
        before, between = parents[welds[inner]], parents[welds[outer]]
        if between != welds[inner] or between in shaped:
            continue
        if np.linalg.norm(anchors[inner] - anchors[outer]) >= ONE_PLACE * robot.size:
            continue
        for joint, side, each in product((inner, outer), range(2), models):
            pose = robot.default_pos.copy()
            pose[joint] = limits[side, joint]
            for pair in _overlapping(each, pose):
                if {model.body(link).weldid[0] for link in pair} == {before, welds[outer]} and meshed & {*pair}:
                    found.add(pair)
    return found


def _on_two_legs(robot: Robot, *links: str) -> bool:
    return len({leg_of(robot, robot.model.body(link).id - 1) for link in links} - {None}) == 2


def _adjacent(model: mujoco.MjModel, *links: str) -> bool:
    inner, outer = sorted(model.body(link).weldid[0] for link in links)
    return bool(model.body_weldid[model.body_parentid[outer]] == inner)


def _overlapping(model: mujoco.MjModel, joint_pos: Array) -> set[tuple[str, str]]:
    data = posed(model, joint_pos)
    mujoco.mj_collision(model, data)
    bodies = np.sort(model.geom_bodyid[data.contact.geom[data.contact.dist < 0]], axis=1)
    return {(model.body(first).name, model.body(second).name) for first, second in bodies}


@once_per_robot
def free_travel(robot: Robot) -> Array:
    """(low or high, joint): how far each leg's joint can go from the default pose alone, short of a limit or a hit."""
    model, data = robot.model, mujoco.MjData(robot.model)

    def contacts(pose: Array) -> int:
        mujoco.mj_collision(model, posed(model, pose, data))
        return len({frozenset(pair) for pair in model.geom_bodyid[data.contact.geom].tolist()})

    travel = robot.finite_limits(range(len(robot.joints)))
    usual = contacts(robot.default_pos)
    for joint in {joint for foot in robot.feet for joint in foot.joints}:
        for side, limit in enumerate(travel[:, joint]):
            pose = robot.default_pos.copy()
            start = robot.default_pos[joint]
            for bend in np.arange(0.05, min(abs(limit - start), 2), 0.05):
                pose[joint] = start + (bend if side else -bend)
                if contacts(pose) > usual:
                    travel[side, joint] = pose[joint]
                    break
    return travel
