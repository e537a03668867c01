"""Edits that make a robot's spec mean the same to every engine."""

import mujoco
import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots import parts
from robo_rl.robots.description import GRAVITY
from robo_rl.robots.formats.mjcf_writer import unshape
from robo_rl.robots.validation.actuator_edits import move_loads
from robo_rl.robots.wording import listed

CONSTRAINTS = ("EQUALITY", "FRICTIONLOSS", "LIMIT", "CONTACT")
ALWAYS_ON = ("CONSTRAINT", "FRICTIONLOSS", "LIMIT", "CONTACT", "SPRING", "DAMPER", "GRAVITY", "ACTUATION", "SENSOR")


def _bit(name: str) -> int:
    return int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}"))


def spell_out(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """Defaults, and what MuJoCo works out anew at each compile, must not reach what we add or change later."""
    unshape(default := spec.default.geom)
    default.pos, default.quat = [0, 0, 0], [1, 0, 0, 0]
    for index, joint in enumerate(spec.joints):
        if joint.springdamper.any():
            joint.stiffness[0], joint.damping[0] = model.joint(index).stiffness[0], model.joint(index).damping[0]
            joint.springdamper = [0, 0]
        if spec.compiler.alignfree or joint.align == 1:  # it would turn the base's frame to its principal axes
            joint.align = 0


def remove_what_is_disabled(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    """Only MuJoCo knows the flags, so what they switch off is taken out of the model."""
    if spec.option.enableflags & mujoco.mjtEnableBit.mjENBL_OVERRIDE:
        raise InputError('<flag override="enable"> is not simulated. Remove it, and put the o_ values on the geoms')
    off = [name for name in (*CONSTRAINTS, "SPRING", "DAMPER") if spec.option.disableflags & _bit(name)]
    if spec.option.disableflags & _bit("CONSTRAINT"):
        off += CONSTRAINTS
    if not off:
        return
    move_loads(spec)
    for element in (*spec.joints, *spec.tendons):
        element.frictionloss *= "FRICTIONLOSS" not in off
        element.stiffness *= "SPRING" not in off
        element.damping *= "DAMPER" not in off
        if "LIMIT" in off:
            element.limited = False
    if "SPRING" in off and "DAMPER" in off:  # MuJoCo then skips all passive forces
        spec.option.density = spec.option.viscosity = 0
        for body in spec.bodies:
            body.gravcomp = 0
    for element in [*spec.equalities] * ("EQUALITY" in off) + [*spec.pairs] * ("CONTACT" in off):
        spec.delete(element)
    for geom in spec.geoms if "CONTACT" in off else ():
        geom.contype = geom.conaffinity = 0
    warnings.append(f"the file's <flag> disables, and so the robot has no: {listed(name.lower() for name in off)}")


def repair(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    for name in ALWAYS_ON:
        if name == "GRAVITY" and spec.option.disableflags & _bit(name):
            warnings.append("the file disables gravity; it was switched back on")
        spec.option.disableflags &= ~_bit(name)
    if not np.allclose(spec.option.gravity, [0, 0, -GRAVITY], atol=0.05):
        spec.option.gravity = [0, 0, -GRAVITY]
        warnings.append(f"the file's gravity was replaced with {GRAVITY} m/s^2 downward")
    move_loads(spec)
    _add_missing_armature(spec, warnings)


def _add_missing_armature(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    """A geared motor's rotor outweighs a light link, and a policy trained without it shakes on the robot."""
    model = spec.compile()
    bare = [joint.name for joint in parts.joints(model) if joint.driven and joint.armature == 0]
    armature = float(f"{0.01 * min(1.0, model.body_mass.sum() / 10) ** (5 / 3):.2g}")  # inertia goes as length^5
    for name in bare:
        spec.joint(name).armature = armature
    if bare:
        warnings.append(f"no armature is given for {', '.join(bare)}; using {armature:g} kg m^2")
