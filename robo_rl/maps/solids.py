"""Obstacles: upright boxes and cylinders, which may swing to and fro. In metres, in the world frame."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robo_rl.quaternions import Array

WALL_HEIGHT = 1.0


class Solid(NamedTuple):
    """Each field is a number; or, from `fields`, an array of them."""

    x: Any
    y: Any
    half_x: Any  # a cylinder's radius, as is `half_y`
    half_y: Any
    yaw: Any = 0.0
    is_round: Any = 0.0
    low: Any = 0.0  # its underside
    high: Any = WALL_HEIGHT
    swing_x: Any = 0.0  # it is this far from x and y, times sin(rate * time + phase)
    swing_y: Any = 0.0
    rate: Any = 0.0
    phase: Any = 0.0


NOTHING = Solid(1e3, 1e3, 0.01, 0.01, low=-101.0, high=-100.0)  # fills a layout that has fewer solids than others


def fields(solids: Array) -> Solid:
    """Of an array whose last axis is a `Solid`'s fields."""
    return Solid(*np.moveaxis(solids, -1, 0))


def stacked(layouts: Sequence[Array]) -> Array:
    """(layout, solid, field)."""
    table = np.tile(np.array(NOTHING), (len(layouts), max(1, *map(len, layouts)), 1))
    for rows, layout in zip(table, layouts, strict=True):
        rows[: len(layout)] = layout
    return table


def wall(start: Sequence[float], end: Sequence[float], thickness: float, **others: float) -> Solid:
    x, y = end[0] - start[0], end[1] - start[1]
    return Solid(start[0] + x / 2, start[1] + y / 2, math.hypot(x, y) / 2, thickness / 2, math.atan2(y, x), **others)


def enclosure(first: ArrayLike, last: ArrayLike, thickness: float, **others: float) -> list[Solid]:
    """Four walls around the rectangle between two corners."""
    x, y = np.add(first, last) / 2
    half_x, half_y = np.subtract(last, first) / 2
    half = thickness / 2
    sides = [Solid(x + side * (half_x + half), y, half, half_y + thickness, **others) for side in (-1, 1)]
    return sides + [Solid(x, y + side * (half_y + half), half_x, half, **others) for side in (-1, 1)]


def centres(solids: Array, time: Any) -> Array:
    """(..., x or y, or z)."""
    solid = fields(solids)
    swing = np.sin(solid.rate * time + solid.phase)
    x, y = solid.x + solid.swing_x * swing, solid.y + solid.swing_y * swing
    return np.stack([x, y, (solid.low + solid.high) / 2], -1)


def distances(solids: Array, points: Array) -> Array:
    """(..., solid, point), seen from above, to `points` (..., point, x or y). Negative inside. Nothing swings."""
    solid = fields(solids[..., None, :].astype(np.float32))
    places = points[..., None, :, :].astype(np.float32)
    x, y = places[..., 0] - solid.x, places[..., 1] - solid.y
    cos, sin = np.cos(solid.yaw), np.sin(solid.yaw)
    radius = solid.half_x * solid.is_round
    along = np.abs(x * cos + y * sin) - (solid.half_x - radius)
    across = np.abs(y * cos - x * sin) - (solid.half_y - radius)
    outside = np.sqrt(np.square(along.clip(min=0)) + np.square(across.clip(min=0)))
    return np.asarray(outside + np.maximum(along, across).clip(max=0) - radius)


def standing(solids: Array) -> Array:
    """Those that are on the floor and stay where they are."""
    solid = fields(solids)
    return solids[(solid.low == 0) & (solid.rate == 0)]
