"""Ground that is not flat: heights on a square grid, joined by straight lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_POINTS = 2**24  # up to here a float32 holds an index exactly


@dataclass(frozen=True)
class Block:
    """A slab with upright sides, between two x and two y. Its top may rise along x."""

    x: tuple[float, float]
    y: tuple[float, float]
    top: tuple[float, float]  # at each x


@dataclass(frozen=True)
class Terrain:
    """In metres, in the world frame. Past the grid's edge, the edge's height goes on."""

    heights: NDArray[np.float32]  # (x, y), each at least 2
    cell: float
    origin: tuple[float, float]  # of heights[0, 0]
    blocks: tuple[Block, ...] = ()  # the same ground with exactly upright sides, for engines that can take it so

    @staticmethod
    def of_blocks(blocks: Sequence[Block], cell: float) -> "Terrain":
        """Blocks on the plane z = 0, with a level border that is wider than any engine pads them."""
        corners = np.array([[block.x, block.y] for block in blocks])
        low, high = corners[..., 0].min(0) - 6.5 * cell, corners[..., 1].max(0) + 7.5 * cell
        xs, ys = (np.arange(start, end, cell) for start, end in zip(low, high, strict=True))
        heights = np.zeros((len(xs), len(ys)), np.float32)
        for block in blocks:
            along, across = slice(*xs.searchsorted(block.x)), slice(*ys.searchsorted(block.y))
            top = np.interp(xs[along], block.x, block.top)[:, None]
            heights[along, across] = np.maximum(heights[along, across], top)
        return Terrain(heights, cell, (float(low[0]), float(low[1])), tuple(blocks))

    def height_at(self, x: Tensor, y: Tensor) -> Tensor:
        """Of the nearest grid point. Any place is safe to ask for, NaN too."""
        if x.device not in self._copies:
            self._copies[x.device] = torch.from_numpy(self.heights).view(-1).to(x.device)
        rows, columns = self.heights.shape
        row, column = (
            ((values - (start - self.cell / 2)) / self.cell).nan_to_num_(0.0).clamp_(0, count - 1).int()
            for values, start, count in ((x, self.origin[0], rows), (y, self.origin[1], columns))
        )
        index = column.add_(row, alpha=columns)
        return self._copies[x.device].index_select(0, index.flatten()).view(index.shape)

    @cached_property
    def _copies(self) -> dict[torch.device, Tensor]:
        return {}
