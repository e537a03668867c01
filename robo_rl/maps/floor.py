"""Free space on a grid, and the shortest ways through it."""

import math
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robo_rl.maps.solids import Array, distances, standing

NEIGHBOURS = ((0, 1), (1, -1), (1, 0), (1, 1))  # and their opposites
SQUEEZE, BLOCKED = 1.5, 30.0  # the extra cost of a metre with no room to spare, and of one that does not fit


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

    def ways_to(self, goals: ArrayLike, radius: float, roomy: float) -> tuple[Array, Array]:
        """Each (goal, point), flattened: the cost of the best way to each goal's index, and the next point on it.

        A metre costs 1 where the clearance is `roomy`, and more down to `radius`.
        """
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        cost = _cost_per_metre(self.clearance.ravel(), radius, roomy)
        first, second, lengths = _edges(self.clearance.shape)
        weights = (cost[first] + cost[second]) * lengths * (self.cell / 2)
        graph = csr_array((weights, (first, second)), shape=(len(cost),) * 2)
        costs, onward = dijkstra(graph, False, np.atleast_1d(goals), return_predecessors=True)
        return costs, onward

    def way_among(self, points: NDArray[np.intp], start: int, goal: int, radius: float, roomy: float) -> list[int]:
        """The best way that keeps to `points`, which rise and must hold one. It costs as in `ways_to`."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        cost = _cost_per_metre(self.clearance.flat[points], radius, roomy)
        width = self.clearance.shape[1]
        edges = []
        for x, y in NEIGHBOURS:
            found = points.searchsorted(wanted := points + x * width + y).clip(max=len(points) - 1)
            first = np.flatnonzero((points[found] == wanted) & (wanted // width == points // width + x))
            edges.append(((cost[first] + cost[found[first]]) * math.hypot(x, y), first, found[first]))
        weights, first, second = map(np.concatenate, zip(*edges, strict=True))
        graph = csr_array((weights * (self.cell / 2), (first, second)), shape=(len(points),) * 2)
        steps = [points.searchsorted(start)]
        last = points.searchsorted(goal)
        onward = dijkstra(graph, False, last, return_predecessors=True)[1]
        while steps[-1] != last:
            steps.append(onward[steps[-1]])
        return list(points[steps].tolist())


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


def _cost_per_metre(clearance: Array, radius: float, roomy: float) -> Array:
    tightness = ((roomy - clearance) / (roomy - radius)).clip(min=0)
    return 1 + np.where(tightness < 1, SQUEEZE * tightness**2, BLOCKED)


@cache
def _edges(shape: tuple[int, int]) -> tuple[NDArray[np.int32], NDArray[np.int32], Array]:
    ids = np.pad(np.arange(math.prod(shape), dtype=np.int32).reshape(shape), 1, constant_values=-1)
    first = ids[1:-1, 1:-1].reshape(-1, 1).repeat(len(NEIGHBOURS), 1)
    second = np.stack([ids[1 + x :, 1 + y :][: shape[0], : shape[1]].ravel() for x, y in NEIGHBOURS], 1)
    lengths = np.broadcast_to(np.hypot(*np.transpose(NEIGHBOURS)), first.shape)
    return first[second >= 0], second[second >= 0], lengths[second >= 0]
