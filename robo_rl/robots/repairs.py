"""Edits that make a robot's spec mean the same to every engine. Each one adds a warning."""

import mujoco
import numpy as np

from robo_rl.robots import parts
from robo_rl.robots.description import GRAVITY

ALWAYS_ON = ("CONSTRAINT", "FRICTIONLOSS", "LIMIT", "CONTACT", "SPRING", "DAMPER", "GRAVITY", "ACTUATION", "SENSOR")


def repair(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    _restore_physics(spec, warnings)
    _simplify_actuators(spec, warnings)
    _add_missing_armature(spec, warnings)


def _restore_physics(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    for name in ALWAYS_ON:
        if spec.option.disableflags & (bit := int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}"))):
            spec.option.disableflags &= ~bit
            warnings.append(f"the file disables {name.lower()}; it was switched back on")
    if not np.allclose(spec.option.gravity, [0, 0, -GRAVITY], atol=0.05):
        spec.option.gravity = [0, 0, -GRAVITY]
        warnings.append(f"the file's gravity was replaced with {GRAVITY} m/s^2 downward")


def _simplify_actuators(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    """Engines bring their own drives, so what an actuator adds to its joint moves onto the joint."""
    model = spec.compile()
    for index, actuator in enumerate(spec.actuators):
        label = f"actuator '{actuator.name or index}'"
        if actuator.trntype in (mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtTrn.mjTRN_JOINTINPARENT):
            actuator.trntype, joint = mujoco.mjtTrn.mjTRN_JOINT, spec.joint(actuator.target)
            joint.armature += model.actuator_armature[index] * actuator.gear[0] ** 2
            joint.damping[0] += model.actuator_damping[index] * actuator.gear[0] ** 2
            actuator.armature = actuator.damping[0] = 0
        elif actuator.trntype != mujoco.mjtTrn.mjTRN_SITE:
            warnings.append(f"{label} acts on neither a joint nor a site, and is not used")
        if actuator.dyntype != mujoco.mjtDyn.mjDYN_NONE or model.actuator_delay[index]:
            warnings.append(f"{label}: its own lag is not simulated. Use randomize.action_delay, or rotor_lag")


def _add_missing_armature(spec: mujoco.MjSpec, warnings: list[str]) -> None:
    """A geared motor's rotor outweighs a light link, and a policy trained without it shakes on the robot."""
    model = spec.compile()
    bare = [joint.name for joint in parts.joints(model) if joint.driven and joint.armature == 0]
    armature = float(f"{0.01 * min(1.0, model.body_mass.sum() / 10) ** (5 / 3):.2g}")  # inertia goes as length^5
    for name in bare:
        spec.joint(name).armature = armature
    if bare:
        warnings.append(f"no armature is given for {', '.join(bare)}; using {armature:g} kg m^2")
