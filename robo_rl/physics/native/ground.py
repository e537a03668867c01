"""The ground's shape, as traced values."""

import numpy as np
from numpy.typing import NDArray

from robo_rl.physics.native.spatial import Matrix, array, constant
from robo_rl.physics.native.trace import Scalar, clip, lookup, nearest, sqrt
from robo_rl.physics.terrain import Terrain
from robo_rl.robots.description import Robot

WIDEST_PADDING = 4  # cells


def as_feet_meet_it(terrain: Terrain, robot: Robot) -> NDArray[np.float32]:
    """The heights, with all that is steeper than 45 degrees moved out by the feet's radius.

    Contacts look under a ball's centre only. Without this a foot could swing that far into a riser, and a policy
    would learn to cut edges that trip it in the real world.
    """
    heights, radius = np.array(terrain.heights, order="C"), max((foot.radius for foot in robot.feet), default=0.0)
    for _ in range(min(round(radius / terrain.cell), WIDEST_PADDING)):
        for view in (heights, heights.T):
            lowered = view - terrain.cell
            np.maximum(view[1:], lowered[:-1], out=view[1:])
            np.maximum(view[:-1], lowered[1:], out=view[:-1])
    return heights


def _grid_place(terrain: Terrain, pos: Matrix) -> list[Scalar]:
    """In cells from the origin, and short of the last row and column."""
    limits = [count - 1.01 for count in terrain.heights.shape]
    return [clip((pos[axis] - terrain.origin[axis]) / terrain.cell, 0.01, limits[axis]) for axis in range(2)]


def rough_height(terrain: Terrain | None, pos: Matrix) -> Scalar:
    """Of the grid point nearest to `pos`, which is in the world frame. It costs a quarter of `surface`."""
    if terrain is None:
        return 0.0
    row, column = map(nearest, _grid_place(terrain, pos))
    return lookup(row * terrain.heights.shape[1] + column)


def surface(terrain: Terrain | None, pos: Matrix) -> tuple[Scalar, Matrix]:
    """The ground's height under `pos`, and its unit normal there; all in the world frame."""
    if terrain is None:
        return 0.0, constant([0, 0, 1])
    (x, y), columns = _grid_place(terrain, pos), terrain.heights.shape[1]
    row, column = nearest(x - 0.5), nearest(y - 0.5)
    x, y, first = x - row, y - column, row * columns + column
    corner, left, ahead, across = (lookup(first + offset) for offset in (0, 1, columns, columns + 1))
    twist = across - ahead - (left - corner)
    rise_x, rise_y = ahead - corner + twist * y, left - corner + twist * x
    normal = array([-rise_x, -rise_y, terrain.cell])
    return corner + (left - corner) * y + rise_x * x, normal * (1.0 / sqrt(normal @ normal))
