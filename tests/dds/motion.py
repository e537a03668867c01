"""How a simulated robot moved, by its own clock. Unlike a mean of samples, it does not depend on when a test looked."""

import cmath
import math
from collections import namedtuple

import numpy as np

from robo_rl.quaternions import to_euler

Place = namedtuple("Place", "time pos quat")


def twist_between(first, last):
    """The steady forward speed, leftward speed and yaw rate that lead from one place to the other."""
    heading = to_euler(np.array(first.quat))[2]
    turn = math.remainder(to_euler(np.array(last.quat))[2] - heading, math.tau)
    chord = complex(last.pos[0] - first.pos[0], last.pos[1] - first.pos[1])
    arc = chord * cmath.exp(-1j * (heading + turn / 2)) / np.sinc(turn / math.tau)
    return np.array([arc.real, arc.imag, turn]) / (last.time - first.time)
