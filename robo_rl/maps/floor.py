"""Free space on a grid, and the shortest paths through it."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robo_rl.maps.solids import Array, distances, standing

NEIGHBOURS = ((0, 1), (1, -1), (1, 0), (1, 1))  # and their opposites
SQUEEZE, BLOCKED = 1.5, 30.0  # the extra cost of a metre with no room to spare, and of one that does not fit
Edges = tuple[NDArray[np.int32], NDArray[np.int32], Array]  # their two ends, and their lengths in cells


def grid_points(origin: ArrayLike, cell: float, shape: tuple[int, ...]) -> Array:
    """(point, x or y), with y changing fastest."""
    return np.asarray(np.indices(shape).reshape(2, -1).T * cell + np.asarray(origin))


@dataclass(frozen=True)
class Floor:
    clearance: Array  # (x, y): m from each grid point to the nearest obstacle
    cell: float
    origin: Array  # of clearance[0, 0]

    @staticmethod
    def among(solids: Array, origin: ArrayLike, cell: float, shape: tuple[int, int]) -> "Floor":
        gaps = distances(standing(solids), grid_points(origin, cell, shape)).min(0, initial=1e3)
        return Floor(gaps.reshape(shape).astype(float), cell, np.asarray(origin, float))

    @property
    def error(self) -> float:
        """By how much a clearance may be off, m."""
        return self.cell

    def index(self, point: ArrayLike) -> int | None:
        """Of the nearest grid point, in a flattened grid; None off the grid."""
        place = ((np.asarray(point) - self.origin) / self.cell).round()
        inside = ((place >= 0) & (place < self.clearance.shape)).all()
        return int(place[0] * self.clearance.shape[1] + place[1]) if inside else None

    def point(self, index: ArrayLike) -> Array:
        return np.asarray(np.stack(np.divmod(index, self.clearance.shape[1]), -1) * self.cell + self.origin)

    def around(self, point: ArrayLike, reach: float) -> NDArray[np.intp]:
        """The indices of a square of grid points that holds all within `reach`."""
        ends = np.nan_to_num((np.asarray(point) - self.origin) / self.cell) + np.c_[[-1, 1]] * (reach / self.cell + 1)
        rows, columns = (np.arange(*span) for span in ends.clip(0, self.clearance.shape).astype(int).T)
        return np.asarray(np.add.outer(rows * self.clearance.shape[1], columns).ravel())

    def regions(self, radius: float) -> NDArray[np.intp]:
        """A number for each set of points between which a disc can move; 0 where it does not fit. Flattened."""
        from scipy.ndimage import label  # late: it is slow to import

        return np.asarray(label(self.clearance > radius, np.ones((3, 3)))[0].ravel())

    def path_costs(self, goals: ArrayLike, radius: float, roomy: float) -> Array:
        """(goal, point), flattened: the cost of the best path to each goal's index.

        A metre costs 1 where the clearance is `roomy`, and more down to `radius`.
        """
        edges = _all_edges(self.clearance.shape)
        return self._search(self.clearance.ravel(), edges, np.atleast_1d(goals), radius, roomy)[0]

    def path_among(self, points: NDArray[np.intp], start: int, goal: int, radius: float, roomy: float) -> list[int]:
        """The best path that keeps to `points`, which rise and must hold one. It costs as in `path_costs`."""
        steps = [points.searchsorted(start)]
        last = points.searchsorted(goal)
        edges = _edges(points, self.clearance.shape[1])
        _, onward = self._search(self.clearance.flat[points], edges, last, radius, roomy)
        while steps[-1] != last:
            steps.append(onward[steps[-1]])
        return list(points[steps].tolist())

    def _search(self, clearance: Array, edges: Edges, goals: ArrayLike, radius: float, roomy: float) -> Any:
        """Each point's cost, and the next point on its path."""
        from scipy.sparse import csgraph, csr_array

        tightness = ((roomy - clearance) / (roomy - radius)).clip(min=0)
        cost = 1 + np.where(tightness < 1, SQUEEZE * tightness**2, BLOCKED)
        first, second, lengths = edges
        weights = (cost[first] + cost[second]) * lengths * (self.cell / 2)
        graph = csr_array((weights, (first, second)), shape=(len(cost),) * 2)
        return csgraph.dijkstra(graph, False, goals, return_predecessors=True)


@dataclass(frozen=True)
class Sampled(Floor):
    """Every few points of a large floor. Its regions are that floor's, so no thin wall is missed between them."""

    whole: Floor
    skip: int
    _regions: dict[float, NDArray[np.intp]] = field(default_factory=dict)

    @staticmethod
    def of(whole: Floor, skip: int) -> "Sampled":
        return Sampled(whole.clearance[::skip, ::skip].copy(), skip * whole.cell, whole.origin, whole, skip)

    @property
    def error(self) -> float:
        return self.whole.error

    def regions(self, radius: float) -> NDArray[np.intp]:
        if radius not in self._regions:
            numbers = self.whole.regions(radius).reshape(self.whole.clearance.shape)
            self._regions[radius] = numbers[:: self.skip, :: self.skip].flatten()
        return self._regions[radius]


def _edges(points: NDArray[np.intp], width: int) -> Edges:
    """Between those of `points` that are neighbours, on a grid with rows of `width`."""
    beside = points[:, None] + np.array(NEIGHBOURS) @ [width, 1]
    found = points.searchsorted(beside).clip(max=len(points) - 1)
    in_row = beside // width == points[:, None] // width + np.array(NEIGHBOURS)[:, 0]
    first, side = np.nonzero((points[found] == beside) & in_row)
    return first.astype(np.int32), found[first, side].astype(np.int32), np.hypot(*np.transpose(NEIGHBOURS))[side]


@cache
def _all_edges(shape: tuple[int, int]) -> Edges:
    return _edges(np.arange(math.prod(shape)), shape[1])
