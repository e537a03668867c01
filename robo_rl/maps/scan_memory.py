"""What a lidar saw a moment ago tells its blank beams from open space."""

import cmath
import math
from collections import deque
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.scans import RANGE_NOISE, USUAL_LEAST_RANGE, Beams, Sweep

SCANS_KEPT = 5
SURE_SHARE = 0.7  # of the range: a surface that is further off may fade
# A loss as wide and as long as this is not a person or a box that was taken away.
LOST_ANGLE, LOST_LENGTH = math.radians(45), 1.2  # rad, m


class ScanMemory:
    """Points are x + iy, in the odometry's frame."""

    def __init__(self, max_range: float, upside_down: bool) -> None:
        self.max_range = max_range
        self._direction = -1 if upside_down else 1
        self._seen = deque[Any](maxlen=SCANS_KEPT)
        self._too_near = np.zeros(0, complex)

    def recall(self, sweep: Sweep, place: complex, heading: float) -> Sweep:
        """Puts back what has come too near to be measured. Raises InputError if a part of the lidar has gone blind.

        `place` and `heading` are the lidar's own.
        """
        if not cmath.isfinite(place + heading):
            return sweep
        earlier = [*self._seen]
        returns = (sweep.ranges > 0) & (sweep.ranges < self.max_range)
        self._seen.append(
            place + sweep.ranges[returns] * np.exp(1j * (heading + self._direction * sweep.angles[returns]))
        )
        blind = max(sweep.range_min, USUAL_LEAST_RANGE) + RANGE_NOISE

        def unseen(points: Any, nearest: float, furthest: float) -> tuple[Any, Beams]:
            """Those on blank beams, and their beams."""
            beams = sweep.beams_at(self._direction * (np.angle(points - place) - heading))
            reach = np.abs(points - place)
            beams = beams.clip(max=len(sweep.ranges) - sweep.wraps)
            kept = np.append(np.isnan(sweep.ranges), False)[beams] & (reach >= nearest) & (reach < furthest)
            return points[kept], beams[kept]

        for points in earlier:
            _require_sight(sweep, *unseen(points, blind, SURE_SHARE * self.max_range))
        points, beams = unseen(np.concatenate([self._too_near, *earlier[-1:]]), 0.0, blind)
        order = np.abs(points - place).argsort()
        beams, nearest = np.unique(beams[order], return_index=True)
        self._too_near = points[order][nearest]
        ranges = sweep.ranges.copy()
        ranges[beams] = np.abs(self._too_near - place)
        return sweep._replace(ranges=ranges)


def _require_sight(sweep: Sweep, points: Any, beams: Beams) -> None:
    """`points` were seen, and are now on these blank `beams`."""
    step = abs(sweep.angle_increment)
    for gap in sweep.gaps() if len(beams) * step >= LOST_ANGLE else ():
        angle = np.isin(gap, beams).sum() * step
        lost = points[np.isin(beams, gap)]
        if angle >= LOST_ANGLE and np.abs(lost - lost[np.abs(lost - lost[0]).argmax()]).max() > LOST_LENGTH:
            raise InputError(
                f"It has lost {math.degrees(angle):.0f}° of what it just saw. Check that nothing covers it"
            )
