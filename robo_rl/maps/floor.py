"""Free space on a grid, and the shortest ways through it."""

import math
from dataclasses import dataclass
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

    def index(self, point: ArrayLike) -> int | None:
        """Of the nearest grid point, in a flattened grid; None off the grid."""
        place = ((np.asarray(point) - self.origin) / self.cell).round()
        inside = ((place >= 0) & (place < self.clearance.shape)).all()
        return int(place[0] * self.clearance.shape[1] + place[1]) if inside else None

    def point(self, index: ArrayLike) -> Array:
        return np.asarray(np.stack(np.divmod(index, self.clearance.shape[1]), -1) * self.cell + self.origin)

    def regions(self, radius: float) -> NDArray[np.intp]:
        """A number for each set of points between which a disc can move; 0 where it does not fit. Flattened."""
        from scipy.ndimage import label  # late: it is slow to import

        return np.asarray(label(self.clearance > radius, np.ones((3, 3)))[0].ravel())

    def ways_to(self, goals: ArrayLike, radius: float, roomy: float, blocked: float = BLOCKED) -> tuple[Array, Array]:
        """Each (goal, point), flattened: the cost of the best way to each goal's index, and the next point on it.

        A metre costs 1 where the clearance is `roomy`, and more down to `radius`.
        """
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        tightness = ((roomy - self.clearance.ravel()) / (roomy - radius)).clip(min=0)
        cost = 1 + np.where(tightness < 1, SQUEEZE * tightness**2, blocked)
        first, second, lengths = _edges(self.clearance.shape)
        weights = (cost[first] + cost[second]) * lengths * (self.cell / 2)
        kept = weights < math.inf
        graph = csr_array((weights[kept], (first[kept], second[kept])), shape=(len(cost),) * 2)
        costs, onward = dijkstra(graph, False, np.atleast_1d(goals), return_predecessors=True)
        return costs, onward


@cache
def _edges(shape: tuple[int, int]) -> tuple[NDArray[np.int32], NDArray[np.int32], Array]:
    ids = np.pad(np.arange(math.prod(shape), dtype=np.int32).reshape(shape), 1, constant_values=-1)
    first = ids[1:-1, 1:-1].reshape(-1, 1).repeat(len(NEIGHBOURS), 1)
    second = np.stack([ids[1 + x :, 1 + y :][: shape[0], : shape[1]].ravel() for x, y in NEIGHBOURS], 1)
    lengths = np.broadcast_to(np.hypot(*np.transpose(NEIGHBOURS)), first.shape)
    return first[second >= 0], second[second >= 0], lengths[second >= 0]
