"""The rate of a motion whose file does not state one."""

import re

import numpy as np
from scipy import ndimage

from robo_rl.motions.footing import centres_of_mass
from robo_rl.motions.landmarks import heights_of, pads_of
from robo_rl.robots.description import GRAVITY, Array, Robot

USUAL = np.array([30.0, 50.0, 60.0, 100.0, 120.0])
IN_NAME = re.compile(r"(?<![\d.])(\d+(?:\.\d+)?)[ _-]?(?:hz|fps)(?![a-z])|fps[ _-]?(\d+)", re.IGNORECASE)
ALOFT, LEAST_FRAMES = 0.08, 6  # leg lengths above the floor, and frames, for a flight
SURE = 1.4  # times the usual rate
SCALED = 1.05  # a person's motion that was shrunk to a robot falls too slowly, and so seems to have more frames
MOST_FRAMES = 20_000  # that are searched


def guessed_rate(name: str, robot: Robot, qpos: Array) -> tuple[float, str]:
    """Frames a second, and a note that says why."""
    if (match := IN_NAME.search(name)) and 1 <= (fps := float(match[1] or match[2])) <= 2000:
        return fps, f"it is taken to have {fps:g} frames a second, as its name says"
    rates = _by_falls(robot, qpos[:MOST_FRAMES])
    if rates and min(rates) > SURE * USUAL[0] and max(rates) < SURE * min(rates):
        fps = float(USUAL[np.abs(np.log(SCALED * USUAL / np.median(rates))).argmin()])
        why = f"as its jumps are in free fall at about {np.median(rates):.0f}"
    else:
        fps, why = float(USUAL[0]), "as most such files do"
    return fps, f"it is taken to have {fps:g} frames a second, {why}. If not, give --motion-fps"


def _by_falls(robot: Robot, qpos: Array) -> list[float]:
    """For each flight that is a clean arc, the rate at which it falls as gravity has it."""
    is_aloft = heights_of(robot, qpos, pads_of(robot)).min(1) > ALOFT * robot.leg_length
    rates = []
    for (flight,) in ndimage.find_objects(ndimage.label(is_aloft)[0]):
        if flight.stop - flight.start >= LEAST_FRAMES:
            heights = centres_of_mass(robot, qpos[flight])[:, 2]
            frames = np.linspace(-1, 1, len(heights))
            arc = np.polyfit(frames, heights, 2)
            if -arc[0] > 0.03 * robot.leg_length and np.std(np.polyval(arc, frames) - heights) < -0.04 * arc[0]:
                rates.append(float(np.sqrt(GRAVITY / (-2 * arc[0])) * (len(heights) - 1) / 2))
    return rates
