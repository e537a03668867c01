"""What it takes to hold a robot in its default pose: gains and torques."""

import math
from collections.abc import Sequence

import mujoco
import numpy as np

from robo_rl.robots.analysis.feet import foot_centre, is_wheel, posed
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.soles import ANKLE_NEAR
from robo_rl.robots.analysis.wheels import RESPONSE_TIME
from robo_rl.robots.description import GRAVITY, Array, Foot, Joint, Robot, Shape
from robo_rl.robots.parts import BASE_DOFS, is_floating

LEG_BEND, HELD_BEND = 0.6, 0.2  # rad, under the loads that `suitable_gains` names
ANKLE_SHARE = 0.33  # of the leg's gain
STIFFEST = 1.7  # kp over the torque limit: a stiffer drive would only switch between its limits
STICKING = 0.05  # rad of error, at most, at which dry friction holds a joint
DAMPING = 0.1  # kd over kp, as a share of the time in which a leg would topple
DAMPING_ON_TWO = 0.125  # one hip must hold the torso upright
LEAST_LAG = 0.02  # s, of kd over kp in a walker. A quicker joint would jump at each tick of its policy
BALANCING, DAMPING_ON_WHEELS = 3.0, 0.18  # of legs on two wheels. Softer ones would swing against the balance
QUICK_TRAVEL = 0.7  # rad that a joint at its top speed goes in the time in which its leg would topple
ARM_SAG, ARM_LEAD = 0.025, 0.1  # rad: under what a joint carries, held out level; at its full torque, at least
ARM_RATE = 22.0  # rad/s
ARM_LAG = 0.05  # s
FINGER_STIFFNESS = 2000.0  # N/m


def suitable_gains(
    model: mujoco.MjModel,
    joints: Sequence[Joint],
    shapes: Sequence[Shape],
    feet: Sequence[Foot],
    joint_pos: Array,
    size: float,
) -> tuple[Array, Array]:
    """kp and kd of each joint.

    A leg's joint bends by `LEG_BEND` under its share of the weight, a leg's length away. Any other joint of a legged
    robot bends by `HELD_BEND` if it holds what it carries out level.
    """
    data = posed(model, joint_pos)
    if not is_floating(model) and len(joints) >= 3:
        return _arm_gains(model, data, joints, size)
    length = float(np.mean([foot.leg_length for foot in feet])) if feet else size
    leg_gain = model.body_mass.sum() * GRAVITY / max(len(feet), 1) * length / LEG_BEND
    wheels = {foot.joints[-1]: foot.radius for foot in feet if is_wheel(model, data, shapes, foot)}
    balances = len(wheels) == len(feet) == 2
    damping = DAMPING_ON_WHEELS if balances else DAMPING_ON_TWO if len(feet) == 2 else DAMPING
    toppling = math.sqrt(length / GRAVITY)
    in_legs = [joints[joint] for foot in feet for joint in foot.joints if joint not in wheels]
    slowest = min((joint.velocity_limit for joint in in_legs if joint.driven and not joint.slides), default=math.inf)
    quickness = float(np.clip(slowest * toppling / QUICK_TRAVEL, 0.2, 1.0))  # a slow joint has no time to undo a sag
    leg_gain /= quickness**2
    kp = np.full(len(joints), leg_gain)
    if feet:
        anchors = data.xanchor[is_floating(model) :]
        bodies = [joint.link + 1 for joint in joints]
        levers = np.linalg.norm(data.subtree_com[bodies] - anchors, axis=1)
        kp = np.maximum(model.body_subtreemass[bodies] * GRAVITY * levers / HELD_BEND, 0.1 * leg_gain)
        limits = np.array([joint.torque_limit for joint in joints])
        for foot in feet:
            leg = np.array(sorted({*foot.joints, *Linkage(model, joints).motors(foot.joints)}))
            is_ankle = np.linalg.norm(anchors[leg] - foot_centre(data, foot), axis=1) < ANKLE_NEAR * length
            unstuck = np.array([joints[joint].friction for joint in leg]) / STICKING
            wanted = np.maximum(leg_gain * np.where(is_ankle, ANKLE_SHARE, 1.0), unstuck.max())
            kp[leg] = np.minimum(wanted, STIFFEST * limits[leg]) * (BALANCING if balances else 1.0)
        kp = np.minimum(kp, limits / HELD_BEND)
        kp = np.where([joint.slides for joint in joints], leg_gain / (0.5 * length) ** 2, kp)
    kd = kp * max(damping * toppling, LEAST_LAG * bool(feet)) / quickness**0.7
    for wheel, radius in wheels.items():  # a wheel's kd is the gain of its speed loop
        load = model.body_mass.sum() / len(feet) * radius**2 + joints[wheel].armature
        kd[wheel] = load / RESPONSE_TIME
    return _rounded(kp), _rounded(kd)


def _arm_gains(model: mujoco.MjModel, data: mujoco.MjData, joints: Sequence[Joint], size: float) -> tuple[Array, Array]:
    """Stiff enough to sag little and to follow within a tick of 10 Hz, and damped so that a step is not a jerk."""
    mujoco.mj_forward(model, data)
    bodies = [joint.link + 1 for joint in joints]
    slides = np.array([joint.slides for joint in joints])
    levers = np.where(slides, size / 10, np.linalg.norm(data.subtree_com[bodies] - data.xanchor, axis=1))
    inertia = model.body_subtreemass[bodies] * np.where(slides, 1, 1.3 * levers**2) + model.dof_armature
    kp = np.maximum(model.body_subtreemass[bodies] * GRAVITY * levers / ARM_SAG, inertia * ARM_RATE**2)
    kp = np.where(slides, np.maximum(kp, FINGER_STIFFNESS), np.maximum(kp, 0.1 * kp[~slides].max(initial=0)))
    kp = np.minimum(kp, np.array([joint.torque_limit for joint in joints]) / np.where(slides, 0.01, ARM_LEAD))
    damping = np.maximum(ARM_LAG * kp, 1.2 * np.sqrt(kp * inertia)) - [joint.damping for joint in joints]
    return _rounded(kp), _rounded(damping.clip(min=0.002 * kp))


def _rounded(values: Array) -> Array:
    return np.array([float(f"{value:.2g}") for value in values])


def foot_jacobians(robot: Robot) -> Array:
    """(foot, axis, 6 + joint): each foot's velocity per unit of base and joint velocity, in the default pose."""
    model = robot.model
    data = posed(model, robot.default_pos)
    jacobians = np.zeros((len(robot.feet), 3, model.nv))
    for foot, jacobian in zip(robot.feet, jacobians, strict=True):
        mujoco.mj_jac(model, data, jacobian, None, foot.stance, foot.link + 1)
    return Linkage(model, robot.joints).folded(jacobians, robot.default_pos)


def standing_torque(robot: Robot) -> Array:
    """The torque in each joint when the feet carry the robot in its default pose."""
    data = posed(robot.model, robot.default_pos)
    lift = foot_jacobians(robot)[:, 2].T
    mujoco.mj_forward(robot.model, data)
    # The feet's forces balance weight, roll and pitch.
    forces = np.linalg.lstsq(lift[2:5], data.qfrc_bias[2:5], rcond=0.01)[0]
    bias = Linkage(robot.model, robot.joints).folded(data.qfrc_bias, robot.default_pos)
    return (bias - lift @ forces)[BASE_DOFS:]
