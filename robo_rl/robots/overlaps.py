"""Switches off collisions between links whose shapes overlap by construction."""

import mujoco
import numpy as np

from robo_rl.robots.mjcf import self_contained
from robo_rl.robots.wording import listed


def exclude_overlaps(spec: mujoco.MjSpec, with_hulls: bool, warnings: list[str]) -> None:
    """Hulls and fitted primitives are fatter than the parts, and would push a resting robot's joints apart."""
    models = [spec.compile()] if with_hulls else []
    if spec.meshes:
        models.append(mujoco.MjModel.from_xml_string(self_contained(spec)))
    pairs = sorted({pair for model in models for pair in _overlapping(model)})
    for first, second in pairs:
        spec.add_exclude(bodyname1=first, bodyname2=second)
    # MuJoCo never collides the two sides of a joint anyway, unless one is a fixed base.
    apart = [f"{first} and {second}" for first, second in pairs if not _adjacent(models[0], first, second)]
    if apart:
        warnings.append(f"links that overlap at rest do not collide with each other: {listed(apart, 6)}")


def _adjacent(model: mujoco.MjModel, *links: str) -> bool:
    inner, outer = sorted(model.body(link).weldid[0] for link in links)
    return bool(model.body_weldid[model.body_parentid[outer]] == inner)


def _overlapping(model: mujoco.MjModel) -> set[tuple[str, str]]:
    data = mujoco.MjData(model)
    for joint in np.flatnonzero(model.jnt_limited):
        address = model.jnt_qposadr[joint]
        data.qpos[address] = np.clip(data.qpos[address], *model.jnt_range[joint])
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    bodies = np.sort(model.geom_bodyid[data.contact.geom[data.contact.dist < 0]], axis=1)
    return {(model.body(first).name, model.body(second).name) for first, second in bodies}
