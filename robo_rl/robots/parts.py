"""Reads links, joints, shapes and rotors off a compiled MuJoCo model."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.description import Array, Joint, Link, Rotor, Shape, rotation_matrix
from robo_rl.robots.mjcf import CONTACT_STIFFNESS, FOOT, PRIMITIVES, VELOCITY_LIMIT, primitive
from robo_rl.robots.wording import listed

DEFAULT_ROTOR_LAG = 0.05


def is_floating(model: mujoco.MjModel) -> bool:
    return bool(model.njnt and model.jnt_type[0] == mujoco.mjtJoint.mjJNT_FREE)


def links(model: mujoco.MjModel) -> tuple[Link, ...]:
    def link(index: int) -> Link:
        body = model.body(index)
        axes = rotation_matrix(body.iquat)
        inertia = axes @ np.diag(body.inertia) @ axes.T
        parent, mass = int(body.parentid[0]) - 1, float(body.mass[0])
        return Link(body.name, parent, body.pos.copy(), rotation_matrix(body.quat), mass, body.ipos.copy(), inertia)

    return tuple(link(index) for index in range(1, model.nbody))


def _motors(model: mujoco.MjModel) -> dict[int, list[int]]:
    """Joint index in the model to the actuators on it."""
    motors: dict[int, list[int]] = {}
    for actuator in np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT):
        motors.setdefault(int(model.actuator_trnid[actuator, 0]), []).append(int(actuator))
    return motors


def _force_limit(model: mujoco.MjModel, actuator: int) -> float:
    """The most that an actuator gives either way, before its gear."""
    limit = math.inf
    if model.actuator_forcelimited[actuator]:
        limit = np.abs(model.actuator_forcerange[actuator]).max()
    if model.actuator_ctrllimited[actuator] and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE:
        limit = min(limit, np.abs(model.actuator_ctrlrange[actuator] * model.actuator_gainprm[actuator, 0]).max())
    return float(limit)


def _numeric(model: mujoco.MjModel, name: str, size: int) -> list[float] | None:
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name)
    if index < 0:
        return None
    values = model.numeric(index).data
    if len(values) != size or not np.isfinite(values).all():
        raise InputError(f"the custom numeric '{name}' must hold {size} finite number(s)")
    return values.tolist()


def joints(model: mujoco.MjModel) -> tuple[Joint, ...]:
    """A joint is driven if an actuator acts on it. In a file with no actuators, such as a URDF, all are."""
    motors = _motors(model)

    def joint(index: int) -> Joint:
        source = model.joint(index)
        if source.type[0] == mujoco.mjtJoint.mjJNT_BALL:
            raise InputError(f"joint '{source.name}' is a ball joint. Replace it with three hinges")
        geared = [_force_limit(model, a) * abs(model.actuator_gear[a, 0]) for a in motors.get(index, [])]
        torque = min(geared, default=math.inf)
        if model.jnt_actfrclimited[index]:
            torque = min(torque, np.abs(model.jnt_actfrcrange[index]).max())
        (speed,) = _numeric(model, VELOCITY_LIMIT + source.name, 1) or [math.inf]
        if speed <= 0:
            raise InputError(f"the velocity limit of joint '{source.name}' must be above zero")
        low, high = source.range.tolist() if source.limited[0] else (-math.inf, math.inf)
        return Joint(
            name=source.name,
            link=int(model.jnt_bodyid[index]) - 1,
            slides=bool(source.type[0] == mujoco.mjtJoint.mjJNT_SLIDE),
            axis=source.axis.copy(),
            anchor=source.pos.copy(),
            reference=float(source.qpos0[0]),
            limits=(low, high),
            torque_limit=float(torque),
            velocity_limit=speed,
            armature=float(source.armature[0]),
            damping=float(source.damping[0]),
            friction=float(source.frictionloss[0]),
            stiffness=float(source.stiffness[0]),
            spring_rest=float(source.qpos_spring[0]),
            driven=index in motors or model.nu == 0,
        )

    return tuple(joint(index) for index in range(is_floating(model), model.njnt))


def declared_gains(model: mujoco.MjModel) -> tuple[Array, Array]:
    """kp and kd of each joint's position and velocity actuators; zero where it has none."""
    gains = np.zeros((2, model.njnt))
    for joint, actuators in _motors(model).items():
        for actuator in actuators:
            if model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE:
                gains[:, joint] -= model.actuator_biasprm[actuator, 1:3] * model.actuator_gear[actuator, 0] ** 2
    kp, kd = gains[:, is_floating(model) :]
    return kp, kd


def declared_feet(model: mujoco.MjModel, joints: Sequence[Joint]) -> list[int]:
    """The last joint of each leg that the model names, in its order."""
    places = [(_numeric(model, FOOT + joint.name, 1), index) for index, joint in enumerate(joints)]
    return [index for _, index in sorted(entry for entry in places if entry[0])]


def declared_contact_stiffness(model: mujoco.MjModel) -> float | None:
    stated = _numeric(model, CONTACT_STIFFNESS, 1)
    if stated and stated[0] <= 0:
        raise InputError(f"the custom numeric '{CONTACT_STIFFNESS}' must be above zero")
    return stated[0] if stated else None


def shapes(model: mujoco.MjModel, warnings: list[str]) -> tuple[Shape, ...]:
    found = []
    replaced: dict[str, list[str]] = {}
    for geom in np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist():
        body, shape = model.body(model.geom_bodyid[geom]), primitive(model, geom)
        if mujoco.mjtGeom(model.geom_type[geom]) not in PRIMITIVES:
            replaced.setdefault(shape.kind, []).append(body.name)
        found.append(Shape(body.id - 1, shape.kind, shape.size.copy(), shape.pos.copy(), shape.rotation.copy(), geom))
    if replaced:
        fits = "; ".join(f"a {kind} for {listed(names)}" for kind, names in replaced.items())
        warnings.append(f"in place of meshes and ellipsoids, the native engine and the policy file take {fits}")
    return tuple(found)


def ground_friction(model: mujoco.MjModel, touching: Sequence[Shape]) -> tuple[float, float]:
    """The typical sliding and rolling friction of these shapes. MuJoCo applies the second only at condim 6."""
    geoms = [shape.geom for shape in touching]
    if not geoms:
        return 1.0, 0.0
    sliding, _, rolling = model.geom_friction[geoms].T
    return float(np.median(sliding)), float(np.median(rolling * (model.geom_condim[geoms] == 6)))


def rotors(model: mujoco.MjModel, data: mujoco.MjData, warnings: list[str]) -> tuple[Rotor, ...]:
    """Each actuator that pushes on a site is a rotor. `data` holds the robot with its base at the origin."""
    actuators = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE).tolist()
    curve, lag = _numeric(model, "rotor_thrust_curve", 3), _numeric(model, "rotor_lag", 2)
    (drag,) = _numeric(model, "rotor_drag", 1) or [0.0]
    if curve and (min(curve[1:]) < 0 or max(curve[1:]) == 0):
        raise InputError("'rotor_thrust_curve' must rise with speed: give linear and quadratic terms of 0 or more")
    if (lag and min(lag) <= 0) or drag < 0:
        raise InputError("'rotor_lag' must be above zero, and 'rotor_drag' zero or more")
    if actuators and lag is None:
        warnings.append(f"the rotors have no 'rotor_lag'; using {DEFAULT_ROTOR_LAG} s")
    rising, falling = lag or (DEFAULT_ROTOR_LAG, DEFAULT_ROTOR_LAG)

    def rotor(actuator: int) -> Rotor:
        site, gear = model.actuator_trnid[actuator, 0], model.actuator_gear[actuator]
        name, push = model.actuator(actuator).name or f"rotor_{actuator}", float(np.linalg.norm(gear[:3]))
        if push == 0 or model.body_weldid[model.site_bodyid[site]] != 1:
            raise InputError(
                f"actuator '{name}' is no rotor. Give each rotor a site on the base and gear '0 0 1 0 0 k'"
            )
        top = _force_limit(model, actuator) * push
        if curve and math.isfinite(top) and not math.isclose(sum(curve), top, rel_tol=0.01):
            raise InputError(
                f"rotor '{name}' gives up to {top:g} N by its ctrlrange, but {sum(curve):g} N by 'rotor_thrust_curve'. "
                "Make them agree"
            )
        constant, linear, quadratic = curve or (0.0, 0.0, top)
        if math.isinf(quadratic):
            raise InputError(f"rotor '{name}' has no top thrust. Give its actuator a ctrlrange")
        twist = float(gear[3:] @ gear[:3]) / push**2
        axis = data.site_xmat[site].reshape(3, 3) @ gear[:3] / push
        pos, spin = data.site_xpos[site].copy(), 1 if twist > 0 else -1
        return Rotor(name, pos, axis, spin, (constant, linear, quadratic), abs(twist), (rising, falling), drag)

    return tuple(rotor(actuator) for actuator in actuators)


def beyond_native(model: mujoco.MjModel) -> tuple[str, ...]:
    features = {
        "equality constraints": model.neq,
        "tendons": model.ntendon,
        "soft bodies": model.nflex,
        "gravity compensation": model.body_gravcomp.any(),
        "a fluid medium": model.opt.density or model.opt.viscosity,
        "nonlinear joint springs or dampers": model.jnt_stiffnesspoly.any() or model.dof_dampingpoly.any(),
    }
    return tuple(name for name, present in features.items() if present)
