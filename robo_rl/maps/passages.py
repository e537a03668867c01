"""A coarse graph of a large grid's free space, which tells the planner where to search."""

import numpy as np
from numpy.typing import NDArray

from robo_rl.maps.floor import NEIGHBOURS

BLOCK = 16  # grid points along each side


class Passages:
    """Each node is a connected piece of one block. So no door is lost to the coarseness, and no wall is crossed."""

    def __init__(self, fits: NDArray[np.bool_]) -> None:
        """`fits` is (x, y): where the robot may be."""
        from scipy.ndimage import label  # late: it is slow to import
        from scipy.sparse import csr_array

        # An empty line after each block keeps the blocks apart.
        spread = np.ix_(*(np.arange(size) + np.arange(size) // BLOCK for size in fits.shape))
        apart = np.zeros([int(places.max()) + 1 for places in spread], bool)
        apart[spread] = fits
        numbers, count = label(apart, np.ones((3, 3)))
        self.pieces: NDArray[np.int32] = numbers[spread]  # 0 where the robot does not fit

        padded = np.pad(self.pieces, 1)
        edges = []
        for x, y in NEIGHBOURS:
            beside = padded[1 + x :, 1 + y :][: fits.shape[0], : fits.shape[1]]
            rows, columns = np.nonzero((self.pieces != beside) & fits & (beside > 0))
            lengths = np.hypot((rows + x) // BLOCK - rows // BLOCK, (columns + y) // BLOCK - columns // BLOCK)
            edges.append((self.pieces[rows, columns].astype(np.int64) * (count + 1) + beside[rows, columns], lengths))
        pairs, lengths = map(np.concatenate, zip(*edges, strict=True))
        pairs, once = np.unique(pairs, return_index=True)
        graph = csr_array((lengths[once], np.divmod(pairs, count + 1)), shape=(count + 1,) * 2)
        self.graph = graph.maximum(graph.T)

    def between(self, start: int, goal: int) -> NDArray[np.intp] | None:
        """The flattened indices of a band around the shortest path; None if there is no way."""
        from scipy.sparse.csgraph import dijkstra

        piece = self.pieces.flat[start]
        last = self.pieces.flat[goal]
        costs, onward = dijkstra(self.graph, indices=last, return_predecessors=True)
        if costs[piece] == np.inf:
            return None
        band = np.zeros(len(costs))
        band[last] = 1
        while piece != last:
            band[piece] = 1
            piece = onward[piece]
        for _ in range(2):  # room to keep away from walls, and to cut corners
            band += self.graph @ band
        return np.flatnonzero((band > 0)[self.pieces])
