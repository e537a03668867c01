"""From a real lidar's scan, of any count of beams and with its special values, to a policy's `scan`.

A beam that reads NaN or 0 is *blank*. Cheap lidars give that for open space, and for what is too near or too dark.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError
from robo_rl.maps.solids import Array

Beams = NDArray[np.intp]
BRIDGED = math.radians(6)  # a gap of blank beams that is no wider is a flaw in a surface
WIDEST_SECTOR = math.radians(6)
STANDS_OUT = 0.95
FEWEST_RETURNS = 0.02  # of its beams; fewer may be the noise of a covered lidar
USUAL_LEAST_RANGE, RANGE_NOISE = 0.16, 0.025  # m
TRIMMING_LIMITS = (0.0, 100.0)  # of the LDS-02's driver, whose scans begin at their first return and end at their last


class Sweep(NamedTuple):
    """As in ROS's LaserScan."""

    ranges: Array
    angle_min: float
    angle_increment: float
    range_min: float
    range_max: float

    @property
    def angles(self) -> Array:
        return self.angle_min + self.angle_increment * np.arange(len(self.ranges))

    @property
    def wraps(self) -> bool:
        return (len(self.ranges) + 3) * abs(self.angle_increment) > math.tau

    @property
    def says_when_clear(self) -> bool:
        """Whether it marks open space as REP 117 asks, so that a blank beam is a failed one."""
        return bool((np.asarray(self.ranges) == math.inf).any())

    def beams_at(self, angles: Array) -> Beams:
        """The nearest beam to each. It is past the last one for an angle that the scan leaves out."""
        step = self.angle_increment
        return ((np.sign(step) * (angles - self.angle_min) + abs(step) / 2) % math.tau / abs(step)).astype(int)

    def gaps(self) -> Iterator[Beams]:
        """The beams of each stretch of NaN, in order."""
        blank = np.isnan(self.ranges)
        count = len(self.ranges)
        start = int(blank.argmin()) if self.wraps else 0
        edges = np.flatnonzero(np.diff(np.roll(blank, -start), prepend=False, append=False))
        return (np.arange(first + start, end + start) % count for first, end in edges.reshape(-1, 2))


def resampled(
    sweep: Sweep,
    angles: Array,
    max_range: float,
    avoids: bool,
    blank_is_clear: bool | None = None,
    recall: Callable[[Sweep], Sweep] = lambda sweep: sweep,
) -> Array:
    """At `angles`. No return reads as `max_range`, and a direction of which nothing is known as 0.

    Blank beams are open space if `blank_is_clear`, which by default they are unless the scan has a +inf for that.
    For a policy that `avoids` obstacles by it, they first take what `recall` and the beams beside them suggest; a
    beam takes the nearest return in its sector if its neighbours miss that too, so that a chair's leg can't slip
    between two; and a scan without returns is refused. Raises InputError for an unusable scan.
    """
    blank_is_clear = not sweep.says_when_clear if blank_is_clear is None else blank_is_clear
    sweep = _in_plain_terms(sweep, too_near=0.0 if avoids else sweep.range_min)  # it may be touching
    if (beams := sweep.beams_at(angles)).max() > len(sweep.ranges) + 2:
        raise InputError("Its scans do not cover the angles that the policy looks at")
    if avoids and np.isfinite(sweep.ranges).mean() <= FEWEST_RETURNS * blank_is_clear:
        raise InputError("Its scan has no return at all, or hardly any, like a covered or broken lidar's. Check it")
    if not blank_is_clear:
        known = _with_blanks_blocked(sweep)
    else:
        known = _with_surfaces_mended(recall(sweep)) if avoids else sweep.ranges
    known = np.fmin(known, max_range)
    scan = known[beams := beams.clip(max=len(known) - 1)]
    if avoids and len(angles) > 1:
        sector = min(abs(angles[1] - angles[0]), WIDEST_SECTOR)
        nearest = _least_within(known, int(sector / 2 / abs(sweep.angle_increment) + 0.499), sweep.wraps)[beams]
        # Not always the nearest: every door would look narrower than in training.
        scan = np.where(nearest < STANDS_OUT * _least_within(scan, 1, False), nearest, scan)
    return np.asarray(scan)


def _in_plain_terms(sweep: Sweep, too_near: float) -> Sweep:
    """Each beam is a range, +inf for open space, or NaN if it is blank."""
    ranges = np.array(sweep.ranges, float)
    step = abs(sweep.angle_increment)
    if not (len(ranges) and step > 1e-6 and math.isfinite(step + sweep.angle_min)):
        raise InputError("Its scans have no beams")
    if (sweep.range_min, sweep.range_max) == TRIMMING_LIMITS:
        ranges = np.pad(ranges, (0, max(round(math.tau / step) - len(ranges), 0)), constant_values=math.nan)
    ranges[(ranges <= 0) & (ranges != -math.inf)] = math.nan
    ranges[ranges > sweep.range_max] = math.inf
    ranges[ranges < sweep.range_min] = too_near
    return sweep._replace(ranges=ranges)


def _with_blanks_blocked(sweep: Sweep) -> Array:
    if (blank := np.isnan(sweep.ranges)).mean() > 0.5:
        raise InputError(
            "Over half of its scan is NaN or 0. Check the lidar; if that is how it reports open space, "
            "give --scan-blank clear"
        )
    beside = _least_within(sweep.ranges, int(BRIDGED / abs(sweep.angle_increment)), sweep.wraps)
    return np.where(blank, np.where(np.isnan(beside), 0.0, beside), sweep.ranges)


def _with_surfaces_mended(sweep: Sweep) -> Array:
    """Closes narrow gaps, and those where a surface runs on inside the lidar's least range."""
    ranges = sweep.ranges.copy()
    step = sweep.angle_increment
    count = len(sweep.ranges)
    least = (sweep.range_min or USUAL_LEAST_RANGE) + RANGE_NOISE
    for gap in sweep.gaps():
        sides = gap[0] - 1, gap[-1] + 1
        before, after = (sweep.ranges[side % count] if sweep.wraps or 0 <= side < count else math.inf for side in sides)
        turns = abs(step) * np.arange(1, len(gap) + 2)  # from the beam before; the last is to the beam after
        if len(gap) * abs(step) <= BRIDGED:
            ranges[gap] = min(before, after)
        elif max(before, after) < least and turns[-1] < math.pi:  # along the straight line between the two
            shares = before * np.sin(turns[:-1]) + after * np.sin(turns[-1] - turns[:-1])
            ranges[gap] = before * after * math.sin(turns[-1]) / shares.clip(min=1e-9)
    return ranges


def _least_within(values: Array, beams: int, wraps: bool) -> Array:
    """NaN only where all are."""
    padded = np.pad(values, beams, "wrap" if wraps else "edge")
    return np.asarray(np.fmin.reduce(np.lib.stride_tricks.sliding_window_view(padded, 2 * beams + 1), 1))
