"""Switches off collisions between links whose shapes overlap by construction."""

from dataclasses import replace

import mujoco
import numpy as np

from robo_rl.robots.description import Array, Robot
from robo_rl.robots.feet import posed
from robo_rl.robots.mjcf import self_contained
from robo_rl.robots.wording import listed


def without_overlaps(robot: Robot, with_hulls: bool) -> Robot:
    """Hulls and fitted primitives are fatter than the parts, and would push a resting robot's joints apart.

    It rests in the pose that its file draws, and in its default pose.
    """
    spec, models = robot.spec, [robot.model] if with_hulls else []
    if spec.meshes:
        models.append(mujoco.MjModel.from_xml_string(self_contained(spec)))
    poses = [np.array([np.clip(joint.reference, *joint.limits) for joint in robot.joints]), robot.default_pos]
    pairs = sorted({pair for model in models for pose in poses for pair in _overlapping(model, pose)})
    if not pairs:
        return robot
    for first, second in pairs:
        spec.add_exclude(bodyname1=first, bodyname2=second)
    # MuJoCo never collides the two sides of a joint anyway, unless one is a fixed base.
    apart = [f"{first} and {second}" for first, second in pairs if not _adjacent(robot.model, first, second)]
    warnings = [f"links that overlap at rest do not collide with each other: {listed(apart, 6)}"] if apart else []
    return replace(robot, model=spec.compile(), warnings=(*robot.warnings, *warnings))


def _adjacent(model: mujoco.MjModel, *links: str) -> bool:
    inner, outer = sorted(model.body(link).weldid[0] for link in links)
    return bool(model.body_weldid[model.body_parentid[outer]] == inner)


def _overlapping(model: mujoco.MjModel, joint_pos: Array) -> set[tuple[str, str]]:
    data = posed(model, joint_pos)
    mujoco.mj_collision(model, data)
    bodies = np.sort(model.geom_bodyid[data.contact.geom[data.contact.dist < 0]], axis=1)
    return {(model.body(first).name, model.body(second).name) for first, second in bodies}


def free_travel(robot: Robot) -> Array:
    """(low or high, joint): how far each leg's joint can go from the default pose alone, short of a limit or a hit."""
    model, data = robot.model, mujoco.MjData(robot.model)

    def contacts(pose: Array) -> int:
        mujoco.mj_collision(model, posed(model, pose, data))
        return len({frozenset(pair) for pair in model.geom_bodyid[data.contact.geom].tolist()})

    travel, usual = np.array([joint.limits for joint in robot.joints]).T.clip(-1e3, 1e3), contacts(robot.default_pos)
    for joint in {joint for foot in robot.feet for joint in foot.joints}:
        for side, limit in enumerate(travel[:, joint]):
            pose, start = robot.default_pos.copy(), robot.default_pos[joint]
            for bend in np.arange(0.05, min(abs(limit - start), 2), 0.05):
                pose[joint] = start + (bend if side else -bend)
                if contacts(pose) > usual:
                    travel[side, joint] = pose[joint]
                    break
    return travel
