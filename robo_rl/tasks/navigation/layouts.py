"""Where the trials among obstacles take place. No training has seen these layouts: it draws from another stream."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError
from robo_rl.maps.airspace import CORRIDOR_LEVELS, Corridor, corridor, crossing, pillars
from robo_rl.maps.planner import Planner
from robo_rl.maps.rooms import TRIES, Builder
from robo_rl.maps.solids import Array, distances, stacked

DENSITY = 0.2
MOST_SOLIDS = 5000


@dataclass(frozen=True)
class Layouts:
    """From `layout` to `lengths`, each has a row for each trial. Places are x and y, and for a multirotor z."""

    solids: Array  # (layout, solid, field)
    layout: NDArray[np.intp]
    starts: Array
    yaws: Array
    goals: Array
    lengths: Array  # m, about, of the best path
    planners: tuple[Planner, ...] = ()  # for each layout, if a route leads to the goal
    corridors: tuple[Corridor, ...] = ()  # likewise
    crowd: int = 1  # consecutive trials that fly together

    @property
    def cutaway(self) -> float:
        """Around multirotors, obstacles are drawn to just over the highest goal, so that one can look in."""
        return float(self.goals[:, 2].max()) + 0.1 if self.goals.shape[1] > 2 else math.inf


def generated_rooms(rng: np.random.Generator, count: int, builder: Builder, moving: int) -> Layouts:
    rooms = [builder.room(rng, 2, moving) for _ in range(count)]
    starts, goals = np.stack([room.stops for room in rooms], 1)
    lengths = np.array([room.costs[1].flat[room.floor.index(room.stops[0])] for room in rooms])
    solids = stacked([room.solids for room in rooms])
    yaws = rng.uniform(-math.pi, math.pi, count)
    return Layouts(solids, np.arange(count), starts, yaws, goals, lengths)


def furnished_courses(rng: np.random.Generator, count: int, builder: Builder, crouch: float) -> Layouts:
    courses = [builder.course(rng, ducks=crouch > 0) for _ in range(count)]
    planners = tuple(Planner(course.chart, builder.outline, crouch) for course in courses)
    starts, goals = np.stack([(course.start, course.goal) for course in courses], 1)
    lengths = np.array([planner.route(*ends).remaining for planner, *ends in zip(planners, starts, goals, strict=True)])
    solids = stacked([course.solids for course in courses])
    yaws = rng.uniform(-math.pi, math.pi, count)
    return Layouts(solids, np.arange(count), starts, yaws, goals, lengths, planners)


def on_map(rng: np.random.Generator, count: int, builder: Builder, planner: Planner) -> Layouts:
    if len(solids := planner.chart.solids(builder.wall_height)) > MOST_SOLIDS:
        raise InputError(f"the map takes over {MOST_SOLIDS} boxes to simulate. Crop it, or clean its speckles")
    places = planner.floor.point(np.arange(planner.floor.clearance.size))
    upright = np.ones(len(places), bool)  # a robot starts standing
    for overhang in planner.chart.overhangs:
        upright &= distances(overhang[None], places)[0] > builder.outline.reach
    pairs: list[Array] = []
    for misses in range(TRIES + count):
        if (stops := builder.stops(rng, planner.floor, 2, upright)) is not None:
            pairs.append(planner.floor.point(stops))
        if len(pairs) == count or (misses > TRIES / 4 and not pairs):
            break
    if not pairs:
        raise builder.cramped()
    starts, goals = np.stack([pairs[trial % len(pairs)] for trial in range(count)], 1)
    lengths = np.array([planner.route(*ends).remaining for ends in zip(starts, goals, strict=True)])
    yaws = rng.uniform(-math.pi, math.pi, count)
    return Layouts(solids[None], np.zeros(count, int), starts, yaws, goals, lengths, (planner,))


def pillar_fields(rng: np.random.Generator, count: int, crowd: int) -> Layouts:
    layouts = [pillars(rng, DENSITY) for _ in range(math.ceil(count / crowd))]
    starts, goals = np.concatenate([crossing(rng, solids, crowd) for solids in layouts], 1)[:, :count]
    lengths = np.linalg.norm(goals - starts, axis=1)
    return Layouts(stacked(layouts), np.arange(count) // crowd, starts, np.zeros(count), goals, lengths, crowd=crowd)


def bending_corridors(rng: np.random.Generator, count: int) -> Layouts:
    corridors = tuple(corridor(rng) for _ in range(count))
    levels = rng.uniform(*CORRIDOR_LEVELS, count)
    starts = np.c_[np.zeros((count, 2)), levels]
    goals = np.c_[[each.goal for each in corridors], levels]
    solids = stacked([each.solids for each in corridors])
    yaws = rng.uniform(-0.3, 0.3, count)
    return Layouts(solids, np.arange(count), starts, yaws, goals, goals[:, 0], corridors=corridors)
