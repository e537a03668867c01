"""A grid planner, whose waypoints feed a `navigate` policy."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robo_rl.errors import InputError
from robo_rl.maps.floor import Floor, Sampled
from robo_rl.maps.outline import Outline
from robo_rl.maps.passages import Passages
from robo_rl.maps.ros_map import Map
from robo_rl.maps.solids import Array, distances, fields

LOOK_AHEAD = 0.7  # m along the route, for a robot of scale 1
LEAST_AHEAD = 0.5  # of that, where a wall hides the rest
SIGHT_WIDTH = 0.6  # of the narrowest passage's: a line of sight is this wide
MOST_SIGHT_SAMPLES = 400
SPARE_WIDTH = 1.15  # a passage must be this much wider than the robot
SPARE_HEIGHT, BOB = 0.02, 0.05  # m over its back: the least, and what it ducks for if it can
DUCKS_WITHIN = 0.7  # m between the robot and an overhang
MAX_POINTS = 250_000  # of a grid that is searched whole


class Planner:
    def __init__(self, chart: Map, outline: Outline, crouch: float = 0.0) -> None:
        """The robot can lower itself by `crouch`."""
        self.chart = chart
        self.outline = outline
        self.crouch = crouch
        self.height = outline.base_height + outline.top
        self.radius = SPARE_WIDTH * outline.side
        self.look_ahead = LOOK_AHEAD * outline.scale
        floor = chart.floor(self.height - crouch + SPARE_HEIGHT)
        rows, columns = (np.flatnonzero((floor.clearance > 0).any(axis)) for axis in (1, 0))
        if not len(rows):
            raise InputError("all of the map is under overhangs that are too low for the robot. Check their clearance")
        free = floor.clearance[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        self.fine = Floor(free, floor.cell, floor.origin + np.array([rows[0], columns[0]]) * floor.cell)
        self.floor = Sampled.of(self.fine, math.ceil(math.sqrt(free.size / MAX_POINTS)))  # to choose places on
        self._passages = Passages(self.fine.clearance > self.radius)

    def route(self, start: ArrayLike, goal: ArrayLike) -> "Route":
        """Both are an x and a y in the map's frame. Raises InputError if there is no way."""
        first, last = self._near(start, "robot", 2 * self.outline.reach), self._near(goal, "goal", 0.0)
        if (along := self._passages.between(first, last)) is None:
            raise InputError(
                f"the map has no way to the goal at {_shown(goal)} that is {2 * self.radius:.2g} m wide and "
                f"{self.height - self.crouch + SPARE_HEIGHT:.2g} m high. Choose another goal"
            )
        if self.fine.clearance.size <= MAX_POINTS:
            along = np.flatnonzero(self.fine.clearance > self.radius)
        steps = self.fine.path_among(along, first, last, self.radius, 2 * self.outline.reach)
        return Route(self, np.vstack([self.fine.point(steps[:-1] or steps), np.asarray(goal, float)]))

    def _near(self, point: ArrayLike, name: str, slack: float) -> int:
        """The nearest grid point at which the robot fits."""
        around = self.fine.around(point, slack + self.fine.cell)
        fits = around[self.fine.clearance.flat[around] > self.radius]
        gaps = np.linalg.norm(self.fine.point(fits) - np.asarray(point), axis=1)
        if not gaps.min(initial=math.inf) <= slack + self.fine.cell:
            where = "off the map's free space" if self.fine.index(point) is None else "in or against an obstacle"
            fix = "Choose another goal" if name == "goal" else "Check the map, and the robot's localization"
            raise InputError(f"the {name} at {_shown(point)} is {where}. {fix}")
        return int(fits[gaps.argmin()])

    def in_sight(self, position: Array, points: Array) -> NDArray[np.bool_]:
        """For each point, whether the straight line to it keeps off all that the map shows."""
        floor = self.fine
        clear = SIGHT_WIDTH * self.radius
        longest = np.linalg.norm(points - position, axis=1).max()
        lines = np.linspace(position, points, math.ceil(min(longest / clear, MOST_SIGHT_SAMPLES)) + 1)
        cells = np.rint((lines - floor.origin) / floor.cell).clip(0, np.subtract(floor.clearance.shape, 1)).astype(int)
        return (floor.clearance[cells[..., 0], cells[..., 1]] > clear).all(0)

    def ducking(self, position: Array) -> float:
        """The `height` command there."""
        overhangs = self.chart.overhangs
        near = distances(overhangs, position[None])[:, 0] < self.outline.reach + DUCKS_WITHIN
        return max(min(fields(overhangs).low[near].min(initial=math.inf) - BOB - self.height, 0.0), -self.crouch)


class Route:
    def __init__(self, planner: Planner, points: Array) -> None:
        self.planner = planner
        self.points = points
        self.along = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
        self._passed = 0

    @property
    def remaining(self) -> float:
        return float(self.along[-1] - self.along[self._passed])

    def command(self, position: Array) -> dict[str, float]:
        """For a robot at this x and y. What it has passed of the route stays passed."""
        look_ahead, first = self.planner.look_ahead, self._passed
        window = self.points[first : self.along.searchsorted(self.along[first] + look_ahead) + 1]
        # A robot that strays along a wall is near the route beyond it, but must be led back to the door.
        seen = np.flatnonzero(self.planner.in_sight(position, window))
        if len(seen):
            self._passed += int(seen[np.linalg.norm(window[seen] - position, axis=1).argmin()])
        visible = self.along[first + seen.max(initial=0)] - self.along[self._passed]
        ahead = max(visible, LEAST_AHEAD * look_ahead)
        x, y = (np.interp(self.along[self._passed] + ahead, self.along, axis) for axis in self.points.T)
        return {"x": float(x), "y": float(y), "height": self.planner.ducking(position)}


def _shown(point: ArrayLike) -> str:
    return "({:.4g}, {:.4g})".format(*np.asarray(point, float))
