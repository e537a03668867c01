"""The gait that suits a robot's size, slowed to what its motors can do."""

import math
from typing import Literal, NamedTuple

import numpy as np

from robo_rl.robots.analysis.feet import posed, rolls
from robo_rl.robots.analysis.linkage import Linkage
from robo_rl.robots.analysis.pace import pace
from robo_rl.robots.analysis.soles import is_on_points
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.analysis.strides import lifts, sweeps
from robo_rl.robots.description import GRAVITY, Array, Robot
from robo_rl.tasks.locomotion.config import DEFAULTS, alternating_phases, is_biped, natural_gait_hz, units
from robo_rl.trials.stress import SAFE_SPEED, UNSTATED_SPEED

USABLE_SPEED = 0.7  # of a joint's stated top speed
SWING_SHARE, STRIDE_SHARE = 0.7, 0.9  # of its usable speed, for lifting a foot and for carrying it along
LOWEST_LIFT = 0.165  # standing heights. Slow motors first lower the steps to this, and then slow them
SLOW_LEGS = 0.5  # of the rate that suits its size. If motors allow less, the planted legs make some of the lift
TURNING_FEET = 0.4  # of the top speed forward, at which the outermost foot goes round in the fastest turn
GOOD_GRIP = 0.8  # friction, and
GOOD_RESERVE = 2.0  # torque limit over the load of a step. With less of either, a robot speeds up and stops more slowly


class Gait(NamedTuple):
    """The settings that follow from the robot's measures."""

    max_forward: float
    max_sideways: float
    max_yaw_rate: float
    gait_hz: float
    gait_phases: tuple[float, ...] | None
    foot_lift: float
    guided_rise: float
    catch_speed: float | None
    speed_tolerance: float
    rolls: bool
    keeps_stepping: bool
    action_scale: float
    learned_joints: Literal["legs", "all"] = "legs"


def gait_for(robot: Robot, may_roll: bool = True, terrain: str = "flat") -> Gait:
    """Speeds go as the square root of the legs' length, and rates as one over that."""
    biped = is_biped(robot)
    on_wheels = may_roll and rolls(robot)
    hz = min(free_gait_hz(robot), motors_gait_hz(robot, terrain))
    highest = LOWEST_LIFT if biped else 0.215
    lift = np.clip(highest * SWING_SHARE * fastest_gait_hz(robot, highest).min() / hz, LOWEST_LIFT, highest)
    speed = (0.31 if biped else 0.48) * math.sqrt(GRAVITY * robot.leg_length * vigour(robot))
    speed *= hz / free_gait_hz(robot)  # its strides get no longer
    forward = math.ceil(speed * 20 - 1e-6) / 20
    turning = 0.4 if turns_by_pivoting(robot) else 0.6 if biped else 1.0
    radius = max(np.linalg.norm(foot.stance[:2]) for foot in robot.feet)
    free = np.array(
        [forward, forward * (0.375 if biped else 0.5), min(turning / pace(robot), TURNING_FEET * forward / radius)]
    )
    forward, sideways, yaw_rate = within_reach(robot, free).round(3).tolist()
    catch_speed = round((0.06 if biped else 0.075) * units(robot).speed, 2)
    return Gait(
        max_forward=forward,
        max_sideways=0.0 if biped and on_wheels else sideways,
        max_yaw_rate=yaw_rate,
        gait_hz=round(hz, 2),
        gait_phases=tuple(alternating_phases(robot)) if len(robot.feet) <= 16 else None,
        foot_lift=round(float(lift), 3),
        guided_rise=round(rise(robot, terrain), 2),
        catch_speed=None if on_wheels or is_on_points(robot) else catch_speed,
        speed_tolerance=0.66 if biped else 0.75,
        action_scale=round(min(DEFAULTS.action_scale, (0.65 if biped else 0.28) * _stall_error(robot)), 3),
        rolls=on_wheels,
        keeps_stepping=is_on_points(robot),
    )


def turns_by_pivoting(robot: Robot) -> bool:
    """A biped with no upright joint in its legs must twist its soles against the ground."""
    upright = np.abs(posed(robot.model, robot.default_pos).xaxis[1:, 2]) > 0.5
    has_soles = is_biped(robot) and not rolls(robot) and not is_on_points(robot)
    return has_soles and not any(upright[joint] for foot in robot.feet for joint in foot.joints)


def has_rolling_ankles(robot: Robot) -> bool:
    """Each leg has the six motors that it takes to press its sole flat in any stance."""
    return len(_leg_motors(robot)) >= 6 * len(robot.feet)


def _stall_error(robot: Robot) -> float:
    """In rad: the error at which a typical joint of the legs gives all of its torque."""
    return float(np.median([robot.joints[joint].torque_limit / robot.kp[joint] for joint in _leg_motors(robot)]))


def free_gait_hz(robot: Robot) -> float:
    """With motors that are fast enough."""
    return natural_gait_hz(robot) * (1.24 if is_biped(robot) else 1.0)


def reserve(robot: Robot) -> Array:
    """Each joint's torque limit, over its load when half of the feet carry the robot."""
    loads = 2 * np.abs(standing_torque(robot))
    return np.array([joint.torque_limit for joint in robot.joints]) / loads.clip(min=1e-9)


def vigour(robot: Robot) -> float:
    """The share of the usual acceleration that its feet's grip and its motors allow."""
    return float(np.clip(min(robot.friction / GOOD_GRIP, reserve(robot).min() / GOOD_RESERVE), 0.3, 1.0))


def top_speeds(robot: Robot) -> Array:
    """Of each joint. If the model states none at all, those at which `check` would hold it to its usual limit."""
    stated = np.array([joint.velocity_limit for joint in robot.joints])
    return stated if np.isfinite(stated).any() else np.full(len(stated), UNSTATED_SPEED / SAFE_SPEED)


def usable_speeds(robot: Robot) -> Array:
    """Of each joint: by its top speed, or by its viscous friction."""
    viscous = [joint.torque_limit / (joint.damping or 1e-12) for joint in robot.joints]
    return np.minimum(USABLE_SPEED * top_speeds(robot), viscous)


def fastest_gait_hz(robot: Robot, foot_lift: float) -> Array:
    """For each joint: the rate up to which it can lift the feet."""
    bends = np.abs(lifts(robot, foot_lift * units(robot).length)).max(0)
    return usable_speeds(robot) / (2 * math.pi * bends.clip(min=1e-9))


def within_reach(robot: Robot, twist: Array) -> Array:
    """The top speeds forward, sideways and in yaw, lowered until the joints can carry the feet along at all at once."""
    speeds = np.abs(sweeps(robot)).max(0).T @ twist * (math.pi / 2)  # a foot that swings as a sine peaks at that
    return twist / max(1.0, float((speeds / usable_speeds(robot)).max()) / STRIDE_SHARE)


def rise(robot: Robot, terrain: str) -> float:
    """The share of a foot's lift that the planted legs must make, by raising the body. On terrain they make none."""
    quickness = float(fastest_gait_hz(robot, LOWEST_LIFT).min()) / free_gait_hz(robot)
    return float(np.clip(1 - quickness / SLOW_LEGS, 0.0, 0.5)) if terrain == "flat" else 0.0


def bobs(robot: Robot, terrain: str) -> bool:
    """It needs a `rise`, and has legs enough to stand on through slow steps."""
    return rise(robot, terrain) > 0 and not is_biped(robot)


def motors_gait_hz(robot: Robot, terrain: str) -> float:
    """The fastest that its motors allow, with the lowest steps."""
    return float(fastest_gait_hz(robot, LOWEST_LIFT).min()) / (1 - rise(robot, terrain))


def lag(robot: Robot) -> float:
    """Seconds by which a typical joint of the legs follows its target."""
    lags = [(robot.kd[joint] + robot.joints[joint].damping) / robot.kp[joint] for joint in _leg_motors(robot)]
    return float(np.median(lags))


def _leg_motors(robot: Robot) -> list[int]:
    return Linkage(robot.model, robot.joints).motors([joint for foot in robot.feet for joint in foot.joints])
