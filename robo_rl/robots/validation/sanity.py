"""Limits on a robot's size and numbers. Whatever is within them loads and steps."""

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.analysis.base_frame import BASE

MAX_LINKS = 2000
MAX_DEPTH = 200
MAX_JOINTS = 200
MAX_SHAPES = 5000
MAX_NEAR_PAIRS = 20_000  # of shapes; a hand in hundreds of convex pieces has a few thousand
USUAL_MEMORY = 12 << 20  # bytes, which MuJoCo gives any model to work in


def require_small(spec: mujoco.MjSpec) -> None:
    """Before the first compile, whose cost grows faster than the robot."""
    level = spec.worldbody.bodies
    depth = 0
    while level:
        level = [child for body in level for child in body.bodies]
        depth = depth + 1
    moving = sum(joint.type != mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints)
    counts = {
        "links in a chain": (depth, MAX_DEPTH, "Merge the fixed ones"),
        "links": (sum(body.name != BASE for body in spec.bodies[1:]), MAX_LINKS, "Merge the fixed ones"),
        "joints": (moving, MAX_JOINTS, "Fix those that need not move"),
        "shapes": (len(spec.geoms), MAX_SHAPES, "Merge some"),
    }
    for kind, (count, most, fix) in counts.items():
        if count > most:
            raise InputError(f"it has {count} {kind}, over the limit of {most}. {fix}")


def make_room(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """MuJoCo's working memory has to grow with the square of the links, and with the contacts that there may be."""
    pairs = _near_pairs(model)
    if pairs > MAX_NEAR_PAIRS:
        raise InputError(
            f"{pairs:,} pairs of its shapes lie in or beside each other, over the limit of {MAX_NEAR_PAIRS:,}. "
            "Check the joints' origins and the shapes' sizes, or merge some shapes"
        )
    if (needed := 8 * model.nbody**2 + 8000 * pairs + 30_000 * model.ngeom) > max(model.narena, USUAL_MEMORY):
        spec.memory = USUAL_MEMORY + needed
        spec.nstack = -1


def _near_pairs(model: mujoco.MjModel) -> int:
    """Those that may collide, and whose bounding balls meet in the pose that the file draws."""
    data = mujoco.MjData(model)
    count = 0
    mujoco.mj_kinematics(model, data)
    bodies = model.body_weldid[model.geom_bodyid]
    contype = model.geom_contype
    conaffinity = model.geom_conaffinity
    for geom in np.flatnonzero(contype | conaffinity):
        gaps = np.linalg.norm(data.geom_xpos[:geom] - data.geom_xpos[geom], axis=1) - model.geom_rbound[:geom]
        meet = (contype[:geom] & conaffinity[geom]) | (conaffinity[:geom] & contype[geom]) != 0
        count += int((meet & (gaps < model.geom_rbound[geom]) & (bodies[:geom] != bodies[geom])).sum())
    return count


def require_sane(model: mujoco.MjModel) -> None:
    stated = ["body_mass", "body_inertia", "body_pos", "body_ipos", "geom_size", "geom_pos", "geom_friction"]
    stated += ["site_pos", "dof_armature", "dof_damping", "dof_frictionloss", "actuator_gear", "actuator_biasprm"]
    for name in [*stated, "actuator_gainprm", "jnt_stiffness", "jnt_margin", "geom_margin", "key_qpos"]:
        if not (np.abs(getattr(model, name)) < 1e9).all():
            raise InputError(f"a {name.replace('_', ' ')} is NaN or huge. Correct it, in SI units")
    for name in ("actuator_ctrlrange", "actuator_forcerange", "actuator_actrange", "jnt_actfrcrange", "jnt_range"):
        if np.isnan(getattr(model, name)).any():
            raise InputError(f"a {name.replace('_', ' ')} is NaN. Correct it")
    if not 1e-6 <= model.opt.timestep <= 0.1:
        raise InputError(f"its timestep is {model.opt.timestep:g} s. Give one from 1e-6 to 0.1")
