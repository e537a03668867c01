"""From a real lidar's scan, of any count of beams and with its special values, to a policy's `scan`."""

import math
from typing import NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.solids import Array

BRIDGED = math.radians(6)  # a beam without a range takes the nearest one within this angle
WIDEST_SECTOR, STANDS_OUT = math.radians(6), 0.95


class Sweep(NamedTuple):
    """As in ROS's LaserScan."""

    ranges: Array
    angle_min: float
    angle_increment: float
    range_min: float
    range_max: float


def _least_within(values: Array, beams: int, wraps: bool) -> Array:
    padded = np.pad(values, beams, "wrap" if wraps else "edge")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, 2 * beams + 1).min(1))


def resampled(sweep: Sweep, angles: Array, max_range: float, avoids: bool, blank_is_clear: bool = False) -> Array:
    """At `angles`. No return reads as `max_range`, and a direction of which nothing is known as 0.

    For a policy that `avoids` obstacles by it, a beam takes the nearest return in its sector if its neighbours miss
    that too, so that a chair's leg can't slip between two; and a scan without any return is refused.
    Raises InputError for an unusable scan.
    """
    ranges, step = np.array(sweep.ranges, float), sweep.angle_increment
    if not (len(ranges) and abs(step) > 1e-6 and math.isfinite(step + sweep.angle_min)):
        raise InputError("Its scans have no beams")
    # Measured from half a beam before the first, so that the nearest beam is the one that an angle falls in.
    beams = ((np.sign(step) * (angles - sweep.angle_min) + abs(step) / 2) % math.tau / abs(step)).astype(int)
    wraps = (len(ranges) + 3) * abs(step) > math.tau
    if beams.max() > len(ranges) + 2:
        raise InputError("Its scans do not cover the angles that the policy looks at")
    blank = ~(ranges > 0) & (ranges != -math.inf)
    returns = ~blank & (ranges <= sweep.range_max) & (ranges < math.inf)
    if avoids and not returns.any():
        raise InputError("Its scan has no return at all, as that of a covered or broken lidar. Check the lidar")
    known = np.where(returns, ranges.clip(0, max_range), max_range)
    known[returns & (ranges < sweep.range_min)] = 0.0 if avoids else sweep.range_min  # it may be touching
    if not blank_is_clear:
        known[blank] = math.inf
        known = np.where(blank, _least_within(known, int(BRIDGED / abs(step)), wraps), known)
        if blank.mean() > 0.5:
            raise InputError(
                "Over half of its scan is NaN or 0. Check the lidar; if that is how it reports open space, "
                "give --scan-blank clear"
            )
        known[np.isinf(known)] = 0.0
    scan = known[beams := beams.clip(max=len(ranges) - 1)]
    if avoids and len(angles) > 1:
        sector = min(abs(angles[1] - angles[0]), WIDEST_SECTOR)
        nearest = _least_within(known, int(sector / 2 / abs(step) + 0.499), wraps)[beams]
        # Not always the nearest: every door would look narrower than in training.
        scan = np.where(nearest < STANDS_OUT * _least_within(scan, 1, False), nearest, scan)
    return np.asarray(scan)
