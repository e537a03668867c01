"""Which goals among obstacles a person may set. Places are x and y in the world frame."""

import math

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.airspace import APART, FIELD_CELLS
from robo_rl.maps.floor import Floor, grid_points
from robo_rl.maps.outline import Outline
from robo_rl.maps.solids import distances, fields, standing
from robo_rl.robots.description import Array
from robo_rl.tasks.navigation.layouts import Layouts

GRID = 200  # points along a layout's longer side
SIGHT_POINTS = 200
HOVER_CLEARANCE = 0.25  # m. A hovering robot wanders


class GoalChecker:
    def __init__(self, layouts: Layouts, solids: Array, outline: Outline, flies: bool) -> None:
        self.solids = standing(solids)
        self.clearance = max(outline.reach, HOVER_CLEARANCE * flies)
        self._floor = None
        if layouts.corridors or not (flies or layouts.planners):  # a planner finds the way itself, and a field is open
            margin = self.solids[:, 2:4].max()
            low, high = self.solids[:, :2].min(0) - margin, self.solids[:, :2].max(0) + margin
            rows, columns = np.ceil((high - low) / (cell := float((high - low).max()) / GRID)).astype(int) + 1
            self._floor = Floor.among(self.solids, low, cell, (rows, columns))
            self._regions = self._floor.regions(max(outline.side, cell))  # or a step could cross a thin wall

    def require_reachable(self, start: Array, goal: Array) -> None:
        where = "the goal at ({:.3g}, {:.3g})".format(*goal)
        if distances(self.solids, goal[None]).min(initial=math.inf) < self.clearance:
            raise InputError(f"{where} is in or against an obstacle. Choose a free place")
        if self._floor:
            free = np.flatnonzero(self._regions)  # the robot may be pressed against a wall
            nearest = free[np.linalg.norm(self._floor.point(free) - start, axis=1).argmin()]
            if (index := self._floor.index(goal)) is None or self._regions[index] != self._regions[nearest]:
                raise InputError(f"no way leads to {where}. Choose a place that the robot can get to")

    def require_in_sight(self, eye: Array, point: Array) -> None:
        """Both have a z too. A click on a wall is not meant for the floor behind it."""
        tops = fields(self.solids).high
        share = min((tops.max(initial=0) - point[2]) / max(eye[2] - point[2], 1e-6), 1.0)
        line = np.linspace(point, point + max(share, 0.0) * (eye - point), SIGHT_POINTS)
        if ((distances(self.solids, line[:, :2]) < 0) & (line[:, 2] < tops[:, None])).any():
            raise InputError("that is an obstacle. Click on a free place")

    def places_around(self, point: Array, robots: Array) -> Array:
        """A free one for each robot, so that together they have the shortest paths."""
        from scipy.optimize import linear_sum_assignment  # late: it is slow to import

        if np.abs(point).max() > 2 * FIELD_CELLS:
            raise InputError("that is far outside the field. Click nearer to it")
        side = 2 * math.ceil(math.sqrt(len(robots))) + 1
        gap = 1.5 * APART
        places = grid_points(point - gap * (side // 2), gap, (side, side))
        places = places[distances(self.solids, places).min(0, initial=math.inf) > self.clearance]
        places = places[np.linalg.norm(places - point, axis=1).argsort()[: len(robots)]]
        return places[linear_sum_assignment(np.square(robots[:, None] - places).sum(2))[1]]
