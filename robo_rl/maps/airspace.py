"""Layouts for multirotors: a field of pillars for a swarm, and corridors. In metres."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.floor import Floor
from robo_rl.maps.outline import Outline
from robo_rl.maps.solids import Array, Solid, distances, wall

FIELD_CELLS = 8  # of 1 m, along each side
PILLAR_RADIUS, PILLAR_HEIGHT = 0.3, 6.0
PILLAR_GAP = 1 - 2 * PILLAR_RADIUS
FLIGHT_LEVELS = (1.5, 2.5)
APART = 0.45  # between any two starts, and any two goals

CORRIDOR_LENGTH = 20.0
SECTION = 4.0
WIDTHS = (2.2, 3.4)
CEILINGS = (2.4, 3.2)
CORRIDOR_LEVELS = (0.9, 1.5)  # at which a robot flies
WALLS, MOST_SOLIDS = 16, 28  # of a corridor; its walls come first
STEEPEST_BEND = 0.5  # rad between a section and the x axis
SPACING = (1.8, 3.0)  # between obstacles along the corridor
PASSAGE = 0.9  # the least width of a path past them
CORRIDOR_CELL, CORRIDOR_GRID, CORRIDOR_ORIGIN = 0.125, (208, 80), (-2.0, -5.0)


def require_room(name: str, rotors: int, outline: Outline, gap: float) -> None:
    """The layouts are of one size, and have gaps this narrow."""
    if not rotors:
        raise InputError(f"robot '{name}' has no rotors. Give --robot a multirotor, or try the task 'navigate'")
    if 2 * outline.reach > 0.6 * gap:
        raise InputError(
            f"robot '{name}' is {2 * outline.reach:.2g} m across, and this task's gaps are {gap:.2g} m. "
            f"Give --robot a multirotor of at most {0.6 * gap:.2g} m"
        )


def pillars(rng: np.random.Generator, density: float) -> Array:
    """A pillar in the middle of this share of the cells, rounded up."""
    cells = rng.permutation(FIELD_CELLS**2)[: math.ceil(density * FIELD_CELLS**2)]
    places = np.stack(np.divmod(cells, FIELD_CELLS), 1) - (FIELD_CELLS - 1) / 2
    solids = [Solid(x, y, PILLAR_RADIUS, PILLAR_RADIUS, is_round=1.0, high=PILLAR_HEIGHT) for x, y in places]
    return np.array(solids).reshape(-1, len(Solid._fields))


def crossing(rng: np.random.Generator, solids: Array, count: int) -> tuple[Array, Array]:
    """Starts and goals, each (robot, axis).

    Half of the time the robots swap sides of a ring around the field, and so all meet in its middle. Else each goes
    from one random place in it to another.
    """
    if rng.random() < 0.5:
        angles = rng.uniform(0, math.tau) + np.arange(count) * math.tau / count
        ring = np.c_[np.cos(angles), np.sin(angles)]
        ring *= max(FIELD_CELLS / 2 + 0.5, count * APART / math.tau) / np.abs(ring).max(1, keepdims=True)
        level = np.full((count, 1), rng.uniform(*FLIGHT_LEVELS))
        return np.hstack([ring, level]), np.hstack([-ring, level])
    return _scattered(rng, solids, count), _scattered(rng, solids, count)


def _scattered(rng: np.random.Generator, solids: Array, count: int) -> Array:
    half = FIELD_CELLS / 2
    chosen = np.zeros((0, 3))
    while len(chosen) < count:
        places = rng.uniform([-half, -half, FLIGHT_LEVELS[0]], [half, half, FLIGHT_LEVELS[1]], (2 * count, 3))
        for place in places[distances(solids, places[:, :2]).min(0, initial=math.inf) > 0.35]:
            if np.linalg.norm((chosen - place)[:, :2], axis=1).min(initial=math.inf) > APART:
                chosen = np.vstack([chosen, place])
    return chosen[:count]


class Corridor(NamedTuple):
    """It runs from the origin along x, and is closed a little beyond both ends."""

    solids: Array  # all from the floor to the ceiling
    ceiling: float
    floor: Floor
    centre: Array  # (bend, x or y)

    @property
    def goal(self) -> Array:
        """Past the finish, which is at x = CORRIDOR_LENGTH."""
        return np.array([CORRIDOR_LENGTH + 2, self.centre[-1, 1]])


def corridor(rng: np.random.Generator) -> Corridor:
    """With bends, pillars, cupboards, and screens that jut out from a wall."""
    while True:
        ceiling = rng.uniform(*CEILINGS)
        xs = np.r_[-1.5, np.arange(0, CORRIDOR_LENGTH + 1, SECTION), 23.5]
        rises = SECTION * np.tan(rng.uniform(-STEEPEST_BEND, STEEPEST_BEND, len(xs) - 3))
        ys = np.r_[0, 0, rises.cumsum(), rises.sum()]
        halves = rng.uniform(*WIDTHS, len(xs)) / 2
        if np.abs(ys).max() > 3:
            continue
        left, right = (np.c_[xs, ys + side * halves] for side in (1, -1))
        corners = np.vstack([left, right[::-1], left[:1]])
        solids = [wall(start, end, 0.1) for start, end in pairwise(corners)]
        solids = [solid._replace(half_x=solid.half_x + 0.05) for solid in solids]  # no chinks at the bends
        places = 1.0 + rng.uniform(*SPACING, 12).cumsum()
        for x in places[places < CORRIDOR_LENGTH - 0.5]:
            solids.append(_obstacle(rng, x, np.interp(x, xs, ys), np.interp(x, xs, halves)))
        table = np.array([solid._replace(high=ceiling) for solid in solids])
        floor = Floor.among(table, CORRIDOR_ORIGIN, CORRIDOR_CELL, CORRIDOR_GRID)
        found = Corridor(table, ceiling, floor, np.c_[xs, ys])
        regions = floor.regions(PASSAGE / 2)
        if regions[floor.index((0, 0))] == regions[floor.index(found.goal)]:
            return found


def _obstacle(rng: np.random.Generator, x: float, middle: float, half: float) -> Solid:
    kind = rng.integers(3)
    y = middle + rng.uniform(-0.7, 0.7) * half
    if kind == 0:
        return Solid(x, y, radius := rng.uniform(0.12, 0.35), radius, is_round=1.0)
    if kind == 1:
        return Solid(x, y, rng.uniform(0.15, 0.4), rng.uniform(0.15, 0.4), rng.uniform(0, math.pi))
    length = rng.uniform(0.6, 1.1) * half
    return Solid(x, middle + rng.choice([-1, 1]) * (half - length / 2), 0.05, length / 2)
