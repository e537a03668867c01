"""What must hold before a walker is worth training: its pose stands, and its motors can make a gait."""

import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.analysis.standing import why_it_cannot_stand
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.description import Robot
from robo_rl.tasks.locomotion.config import WalkConfig
from robo_rl.tasks.locomotion.gait import LOWEST_LIFT, bobs, fastest_gait_hz, free_gait_hz, motors_gait_hz, reserve

# Of the rate that suits its size. In a longer step it topples onto a foot that it has lifted
SLOWEST_GAIT, SLOWEST_BOBBING = 0.3, 0.18
IN_YAML = "in the robot's YAML file, which `robo-rl inspect ROBOT --out DIR` writes"


def require_fit(robot: Robot, config: WalkConfig) -> None:
    fault = _pose_fault(robot) or _strength_fault(robot)
    if fault := fault or (None if config.gait_hz else _speed_fault(robot, config.terrain)):
        raise InputError(f"robot '{robot.name}' cannot walk: {fault} {IN_YAML}")


def _pose_fault(robot: Robot) -> str | None:
    fault = why_it_cannot_stand(robot.model, robot.joints, robot.shapes, robot.default_pos)
    return fault and f"its default pose has {fault}. Set default_pos under 'joints'"


def _strength_fault(robot: Robot) -> str | None:
    if (reserves := reserve(robot)).min() >= 1:
        return None
    joint = robot.joints[weakest := int(reserves.argmin())]
    return (
        f"a step takes {2 * abs(standing_torque(robot)[weakest]):.3g} N m in joint '{joint.name}', which gives "
        f"{joint.torque_limit:.3g}. If that or its {robot.mass:.3g} kg is wrong, set torque_limit or mass. "
        "Otherwise straighten its legs with default_pos,"
    )


def _speed_fault(robot: Robot, terrain: str) -> str | None:
    needed = (SLOWEST_BOBBING if bobs(robot, terrain) else SLOWEST_GAIT) * free_gait_hz(robot)
    if (allowed := motors_gait_hz(robot, terrain)) >= needed:
        return None
    joint = robot.joints[int(fastest_gait_hz(robot, LOWEST_LIFT).argmin())]
    if np.isfinite(joint.velocity_limit):
        cause, key = f"is limited to {joint.velocity_limit:g} rad/s", "velocity_limit"
    else:
        cause, key = f"has a damping of {joint.damping:g} N m s/rad", "damping"
    return (
        f"joint '{joint.name}' {cause}, which allows {allowed:.2g} strides a second, and a robot of its size "
        f"topples below {needed:.2g}. Such a figure is often a placeholder. Name the servos with 'motor', or set "
        f"{key} under 'joints',"
    )
