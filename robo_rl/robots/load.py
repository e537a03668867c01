"""Loads a built-in robot or a user's file, through MuJoCo's own compiler."""

from pathlib import Path

import mujoco
import numpy as np

from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import PathLike, bundled, read_text
from robo_rl.robots import mjcf, parts, stance
from robo_rl.robots.description import Robot
from robo_rl.robots.read import ReadOptions, read_spec
from robo_rl.robots.repairs import repair

MAX_JOINTS = 200


def builtin_robots() -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled("sim") / "robots").glob("*.xml"))}


def load_robot(source: PathLike, options: ReadOptions | None = None) -> Robot:
    """`source` is a built-in robot's name, or the path of an MJCF or URDF file."""
    path = builtin_robots().get(str(source), Path(source))
    if path.name == path.stem == str(source) and not path.exists():
        raise unknown("robot", source, [*builtin_robots(), "or the path of an MJCF or URDF file"])
    return robot_from_text(read_text(path, "robot file", mjcf.MAX_MEGABYTES), f"robot file {path}", path, options)


def robot_from_text(text: str, label: str, path: Path | None = None, options: ReadOptions | None = None) -> Robot:
    """`label` says where the text came from, for messages."""
    try:
        warnings: list[str] = []
        spec, is_urdf = read_spec(text, path, options or ReadOptions(), warnings)
        if is_urdf and not parts.is_floating(spec.compile()):
            # URDF does not say whether the base moves. It does if the robot then has feet.
            free = spec.copy()
            free.worldbody.first_body().add_freejoint(name="floating_base")
            if (robot := _describe(free, warnings.copy())).feet:
                return robot
        return _describe(spec, warnings)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{label} does not load. Correct what MuJoCo reports: {first_line(error)}") from None


def _require_sane(model: mujoco.MjModel) -> None:
    if model.njnt > MAX_JOINTS:
        raise InputError(f"it has {model.njnt} joints, over the limit of {MAX_JOINTS}. Fix those that need not move")
    stated = [
        "body_mass",
        "body_inertia",
        "body_pos",
        "body_ipos",
        "geom_size",
        "geom_pos",
        "geom_friction",
        "site_pos",
    ]
    stated += ["dof_armature", "dof_damping", "dof_frictionloss", "actuator_gear", "actuator_biasprm", "key_qpos"]
    for name in stated:
        if not (np.abs(getattr(model, name)) < 1e9).all():
            raise InputError(f"a {name.replace('_', ' ')} is NaN or huge. Correct it, in SI units")
    if not 1e-6 <= model.opt.timestep <= 0.1:
        raise InputError(f"its timestep is {model.opt.timestep:g} s. Give one from 1e-6 to 0.1")


def _describe(spec: mujoco.MjSpec, warnings: list[str]) -> Robot:
    _require_sane(spec.compile())
    repair(spec, warnings)
    model = spec.compile()
    joints, shapes = parts.joints(model), parts.shapes(model, warnings)

    pose = stance.declared_pose(model)
    if pose is None:
        pose = stance.standing_pose(model, joints, shapes)
        if joints:
            warnings.append("the file has no keyframe; the default pose was worked out from the geometry")
    feet, data = stance.find_feet(model, shapes, pose), stance.posed(model, pose)
    reach = np.linalg.norm(data.geom_xpos - data.xpos[1], axis=1) + model.geom_rbound
    size = float(max([*reach, *np.linalg.norm(data.xipos[1:] - data.xpos[1], axis=1), 0.01]))

    (kp, kd), suitable = parts.declared_gains(model), stance.suitable_gains(model, feet, pose, size)
    missing = np.array([joint.driven for joint in joints], bool) & (kp <= 0)
    if missing.any():
        kp[missing], kd[missing] = suitable
        warnings.append(f"{missing.sum()} joints have no gains; using kp {suitable[0]:g} and kd {suitable[1]:g}")
    undamped = (kp > 0) & (kd + [joint.damping for joint in joints] <= 0)
    if undamped.any():
        kd[undamped] = kp[undamped] * suitable[1] / suitable[0]
        warnings.append(f"{undamped.sum()} joints have no damping; using a kd of {suitable[1] / suitable[0]:.2g} kp")
    touching = [shapes[index] for foot in feet for index in foot.shapes] or shapes
    friction, rolling_friction = parts.ground_friction(model, touching)

    return Robot(
        name=spec.modelname,
        floating=parts.is_floating(model),
        links=parts.links(model),
        joints=joints,
        shapes=shapes,
        rotors=parts.rotors(model, data, warnings),
        feet=feet,
        default_pos=pose,
        kp=kp,
        kd=kd,
        size=size,
        friction=friction,
        rolling_friction=rolling_friction,
        warnings=tuple(dict.fromkeys(warnings)),
        needs_mujoco=parts.beyond_native(model),
        spec=spec,
    )
