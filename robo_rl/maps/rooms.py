"""Layouts for a robot on the floor: generated rooms, parts of a map, and a course. Lengths grow with the robot."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.floor import Floor
from robo_rl.maps.outline import Outline
from robo_rl.maps.ros_map import SLAB, Map
from robo_rl.maps.solids import Array, Solid, centres, distances, enclosure, fields, wall

# For a robot of scale 1, in metres.
SIDES = (3.5, 5.5)
THICKNESS = 0.08
CLUTTER_HALF = (0.05, 0.3)
GRID, CELL = 72, 0.08  # points along each side of a room's floor, and between them
CLUTTER = (0.3, 0.7)  # pieces on each square metre
NEAREST_GOAL = 1.5
MOVER_RADIUS, MOVER_SPEED = (0.1, 0.2), (0.4, 1.2)  # the second is a share of the robot's top speed
MOST_IN_WINDOW = 600
TRIES = 200
COURSE = (4.4, 2.2)  # its sides
GAP = 1.8  # robot widths
OVERHANG_UNDER = 0.04  # below the robot's back


class Room(NamedTuple):
    solids: Array
    floor: Floor
    stops: Array  # (stop, x or y): the robot can turn at each, and there is a way between any two
    costs: Array  # (stop, x, y): of the best path to each


class Course(NamedTuple):
    solids: Array
    chart: Map  # it lacks half of the clutter
    start: Array
    goal: Array


@dataclass(frozen=True)
class Builder:
    outline: Outline
    speed: float  # the robot's top speed
    narrowest_door: float = 2.2  # in robot widths

    @property
    def wall_height(self) -> float:
        return 2 * (self.outline.base_height + self.outline.top)

    @property
    def passable(self) -> float:
        """The clearance that a way must have."""
        return (0.5 + 0.35 * self.narrowest_door) * self.outline.side

    def room(self, rng: np.random.Generator, stops: int, moving: int = 0, source: Array | None = None) -> Room:
        """`source` is a map's solids, of which a random part is taken. Without it a room is generated."""
        cell = CELL * self.outline.scale
        for _ in range(TRIES):
            solids, half = self._generated(rng) if source is None else self._window(rng, source)
            floor = Floor.among(solids, [-cell * (GRID - 1) / 2] * 2, cell, (GRID, GRID))
            inside = (np.abs(floor.point(np.arange(GRID**2))) < half).all(1)
            if (chosen := self.stops(rng, floor, stops, inside)) is not None:
                costs = floor.path_costs(chosen, self.passable, 2 * self.outline.reach).reshape(stops, GRID, GRID)
                places = floor.point(chosen)
                return Room(np.vstack([solids, *self.movers(rng, floor, places, moving, inside)]), floor, places, costs)
        raise self.cramped()

    def cramped(self) -> InputError:
        return InputError(
            f"the map has no two places {NEAREST_GOAL * self.outline.scale:.2g} m apart with a way of "
            f"{2 * self.passable:.2g} m width between them. Check its 'resolution', or give a larger map"
        )

    def stops(self, rng: np.random.Generator, floor: Floor, count: int, inside: Any = True) -> Array | None:
        """Indices into the floor."""
        regions = floor.regions(self.passable)
        roomy = floor.clearance.ravel() > 1.3 * self.outline.reach + floor.error
        options = np.flatnonzero(roomy & inside)
        chosen: list[int] = []
        while len(options) and len(chosen) < count:
            chosen.append(stop := rng.choice(options))
            far = np.linalg.norm(floor.point(options) - floor.point(stop), axis=1) > NEAREST_GOAL * self.outline.scale
            options = options[far & (regions[options] == regions[stop])]
        return np.array(chosen) if len(chosen) == count else None

    def movers(self, rng: np.random.Generator, floor: Floor, stops: Array, count: int, inside: Any) -> list[Solid]:
        """Cylinders that pace a straight line, and give way to nobody. None comes near a stop."""
        scale = self.outline.scale
        found = []
        options = np.flatnonzero((floor.clearance.ravel() > MOVER_RADIUS[1] * scale) & inside)
        for _ in range(TRIES * count * bool(len(options))):
            x, y = floor.point(rng.choice(options))
            angle = rng.uniform(0, math.pi)
            radius = rng.uniform(*MOVER_RADIUS) * scale
            swing = rng.uniform(0.4, 1.2) * scale
            motion = swing * math.cos(angle), swing * math.sin(angle), rng.uniform(*MOVER_SPEED) * self.speed / swing
            mover = Solid(x, y, radius, radius, 0.0, 1.0, 0.0, self.wall_height, *motion, rng.uniform(0, math.tau))
            path = np.array([x, y]) + np.outer(np.linspace(-1, 1, 25), motion[:2])
            is_clear = all(at is not None and floor.clearance.flat[at] > radius for at in map(floor.index, path))
            if is_clear and np.linalg.norm(path[:, None] - stops, axis=2).min() > radius + 2 * self.outline.reach:
                found.append(mover)
            if len(found) == count:
                break
        return found

    def _generated(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Most rooms are split by a wall with a door or two. Also returns half of the room's sides."""
        scale = self.outline.scale
        width = 2 * self.outline.side
        half = rng.uniform(*SIDES, 2) * scale / 2
        solids = enclosure(-half, half, THICKNESS * scale, high=self.wall_height)
        if rng.random() < 0.7:
            least = self.narrowest_door  # a robot that must pass tight ones needs to meet them often
            doors = rng.uniform(least, min(2 * least + 0.5, 3.7 * least - 3.2), rng.integers(1, 3)) * width
            solids += self._partition(rng, rng.uniform(-0.4, 0.4) * half[0], half[1], doors)[0]
        count = round(rng.uniform(*CLUTTER) * 4 * half.prod() / scale**2)
        return np.array(solids + [self._clutter(rng, half) for _ in range(count)]), half

    def _partition(self, rng: np.random.Generator, x: float, half: float, doors: Array) -> tuple[list[Solid], Array]:
        """A wall along y, and the y of each door's middle."""
        between = rng.dirichlet(np.full(len(doors) + 1, 2.0)) * (2 * half - doors.sum())
        edges = -half + np.r_[0, np.c_[between, np.r_[doors, 0]].ravel().cumsum()[:-1]]
        thickness = THICKNESS * self.outline.scale
        spans = edges.reshape(-1, 2)
        walls = [wall((x, start), (x, end + 1e-3), thickness, high=self.wall_height) for start, end in spans]
        return walls, spans[:-1, 1] + doors / 2

    def _clutter(self, rng: np.random.Generator, half: Array) -> Solid:
        x, y = rng.uniform(-half, half)
        long, short = rng.uniform(*CLUTTER_HALF, 2) * self.outline.scale
        if rng.random() < 0.45:
            return Solid(x, y, 0.8 * long, 0.8 * long, is_round=1.0, high=self.wall_height)
        return Solid(x, y, 1.3 * long, 0.7 * short, rng.uniform(0, math.pi), high=self.wall_height)

    def _window(self, rng: np.random.Generator, solids: Array) -> tuple[Array, Array]:
        """A walled square around a free place of a map, moved to the origin."""
        half = np.full(2, SIDES[1] * self.outline.scale / 2)
        middles = centres(solids, 0.0)[:, :2]
        places = rng.uniform(middles.min(0), middles.max(0), (64, 2))
        middle = places[(distances(solids, places).min(0) > self.outline.reach).argmax()]
        sizes = np.c_[fields(solids).half_x, fields(solids).half_y]
        kept = solids[(np.abs(middles - middle) < half + sizes).all(1) & (fields(solids).low == 0)]
        if len(kept) > MOST_IN_WINDOW:
            raise InputError(f"a part of the map takes over {MOST_IN_WINDOW} boxes. Clean its speckles, or coarsen it")
        kept[:, :2] -= middle
        return np.vstack([kept, enclosure(-half, half, THICKNESS * self.outline.scale, high=self.wall_height)]), half

    def course(self, rng: np.random.Generator, ducks: bool) -> Course:
        """Three cluttered rooms in a row. One door is a narrow gap; the other, if it `ducks`, is under an overhang."""
        outline = self.outline
        size = np.multiply(COURSE, self.outline.scale)
        half = size / 2
        width = 2 * outline.side
        xs = rng.permutation([-1, 1]) * size[0] / 6
        narrow, (gap,) = self._partition(rng, xs[0], half[1], np.array([GAP * width]))
        wide, (door,) = self._partition(rng, xs[1], half[1], np.array([3 * width]))
        under = outline.base_height + outline.top - OVERHANG_UNDER
        slabs = [Solid(xs[1], door, 0.1 * outline.scale, 1.5 * width, low=under, high=under + SLAB)] * ducks
        walls = [*enclosure(-half, half, THICKNESS * outline.scale, high=self.wall_height), *narrow, *wide]
        reach = half[0] - 2 * outline.reach
        start, goal = (np.array([x, rng.uniform(-0.6, 0.6) * half[1]]) for x in (-reach, reach))
        kept_clear = np.array([start, goal, (xs[0], gap), (xs[1], door)])
        cell = 0.02 * outline.scale
        while True:
            clutter = np.array([self._clutter(rng, half) for _ in range(12)])
            clutter = clutter[distances(clutter, kept_clear).min(1) > 2 * outline.reach][:6]
            solids = np.vstack([walls, *clutter, *slabs])
            floor = Floor.among(solids, -half, 2 * cell, tuple(np.ceil(half / cell).astype(int)))
            regions = floor.regions(0.7 * GAP * outline.side)
            if len(clutter) == 6 and regions[floor.index(start)] == regions[floor.index(goal)]:
                overhangs = np.array(slabs).reshape(-1, solids.shape[1])
                return Course(solids, Map.drawn(np.vstack([walls, *clutter[:3]]), size, cell, overhangs), start, goal)
