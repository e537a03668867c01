"""The ground's shape, as traced values."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from robo_rl.compiler.trace import Scalar, clip, lookup, maximum, minimum, nearest, sqrt, where
from robo_rl.physics.native.spatial import Matrix, array, constant
from robo_rl.robots.description import Robot
from robo_rl.scenes.terrain import Terrain

WIDEST_PADDING = 4  # cells
STEEPEST = 1.2  # rise over run, so 50 degrees. A steeper cell stands for an upright face across its middle


def as_feet_meet_it(terrain: Terrain, robot: Robot) -> NDArray[np.float32]:
    """The heights, with risers moved out to where they stop a foot's centre.

    Contacts look only at the cell under a ball's centre, and so meet a riser at most half a cell away.
    """
    heights = np.array(terrain.heights, order="C")
    radius = max((foot.radius for foot in robot.feet), default=0.0)
    for _ in range(min(int(radius / terrain.cell), WIDEST_PADDING)):
        for view in (heights, heights.T):
            before = view.copy()
            rises = np.diff(view, axis=0)
            np.maximum(view[1:], before[:-1], out=view[1:], where=rises < -STEEPEST * terrain.cell)
            np.maximum(view[:-1], before[1:], out=view[:-1], where=rises > STEEPEST * terrain.cell)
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
    """How far `pos` is above the ground along its unit normal, and that normal; all in the world frame."""
    if terrain is None:
        return pos[2], constant([0, 0, 1])
    x, y = _grid_place(terrain, pos)
    columns = terrain.heights.shape[1]
    row, column = nearest(x - 0.5), nearest(y - 0.5)
    x, y = x - row, y - column
    first = row * columns + column
    corner, left, ahead, across = corners = [lookup(first + offset) for offset in (0, 1, columns, columns + 1)]
    twist = across - ahead - (left - corner)
    rise_x, rise_y = ahead - corner + twist * y, left - corner + twist * x
    height = corner + (left - corner) * y + rise_x * x
    rise_squared = rise_x * rise_x + rise_y * rise_y
    scale = 1.0 / sqrt(rise_squared + terrain.cell**2)

    per_rise = 1.0 / sqrt(rise_squared + 1e-12)
    top = reduce(maximum, corners)
    outward = ((top - height) * per_rise - 0.5) * terrain.cell
    depth, level, up = _in_riser(outward, pos[2] - top, pos[2] - reduce(minimum, corners), terrain.cell / 2)
    steep = rise_squared > (STEEPEST * terrain.cell) ** 2
    downhill = -where(steep, level * per_rise, scale)
    normal = array([rise_x * downhill, rise_y * downhill, where(steep, up, terrain.cell * scale)])
    return where(steep, -depth, (pos[2] - height) * (terrain.cell * scale)), normal


def _in_riser(outward: Scalar, over_top: Scalar, over_foot: Scalar, radius: float) -> tuple[Scalar, Scalar, Scalar]:
    """A ball against an upright face, its top edge and the tread at its foot. The heights are of the ball's bottom.

    Returns how deep it is in them together, and the level and upward parts of the way out. Left as a ramp, a riser
    would lift a foot that catches its edge onto the next tread, where a real one trips it.
    """
    upward = over_top + radius
    inside = minimum(maximum(outward, upward), 0.0) - 1e-4 * radius
    level, up = maximum(outward - inside, 0.0), maximum(upward - inside, 0.0)
    distance = sqrt(level * level + up * up)
    pressed = maximum(radius - inside - distance, 0.0) / distance
    level = level * pressed
    up = up * pressed + maximum(-over_foot, 0.0) + 1e-9
    depth = sqrt(level * level + up * up)
    return depth - 2e-9, level / depth, up / depth
