"""What a tracker's policy file says of itself, for switching to it and from it."""

from collections.abc import Sequence

import numpy as np

from robo_rl.motions.clip import Clip
from robo_rl.policy.skill import Skill
from robo_rl.quaternions import tilt, to_matrix
from robo_rl.robots.analysis.statics import standing_torque
from robo_rl.robots.description import Robot

# `deploy` starts a tracker from anywhere within these, so its training must too.
START_POS_ERROR = 0.24  # rad, of any joint. The G1's walker stands within 0.13
START_SAGS = 2.0  # or so many times the sag of the softest joint. The Go2's walker stands within 1.7
START_UP_ERROR = 0.1  # rad. Walkers stand within 0.05, and an IMU adds its bias


def start_pos_error(robot: Robot) -> float:
    """How far from a clip's first pose a walker may leave any joint."""
    is_held = robot.kp > 0
    sag = np.abs(standing_torque(robot)[is_held] / robot.kp[is_held]).max(initial=0)
    return round(float(np.clip(START_SAGS * sag, START_POS_ERROR, 2 * START_POS_ERROR)), 2)


def skill_of(clips: Sequence[Clip], robot: Robot) -> Skill:
    first = clips[0]
    return Skill(
        start_pos=first.joint_pos[0, robot.driven].tolist(),
        start_up=to_matrix(first.base_quat[0])[2].tolist(),
        start_moves=not first.lead,
        most_tilt=max(float(tilt(clip.base_quat).max()) for clip in clips),
        seconds=[clip.seconds for clip in clips],
        ends_standing=bool(first.lead),
        start_pos_error=start_pos_error(robot),
        start_up_error=START_UP_ERROR,
    )
