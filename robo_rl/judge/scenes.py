"""Where the trials among obstacles take place. No training has seen these layouts: it draws from another stream."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.maps.airspace import CORRIDOR_LEVELS, Corridor, corridor, crossing, pillars
from robo_rl.maps.outline import Lidar
from robo_rl.maps.planner import Planner
from robo_rl.maps.rooms import TRIES, Builder
from robo_rl.maps.ros_map import Map, read_map
from robo_rl.maps.solids import NOTHING, Array, distances, fields, stacked
from robo_rl.physics.rooms import outline_of
from robo_rl.policy.runtime import Policy
from robo_rl.robots.analysis.wheels import require_wheels
from robo_rl.robots.description import Robot

CROWD, DENSITY = 8, 0.2
MOST_MOVING, MOST_CROWD, MOST_SOLIDS = 20, 128, 5000
STREAM = 5


@dataclass(frozen=True)
class Surroundings:
    """What the user asks for."""

    map: Map | None = None
    moving: int = 0
    crowd: int = CROWD

    @staticmethod
    def asked(task: str, map: PathLike | None, moving: int | None, crowd: int | None) -> "Surroundings":
        for flag, value, owner in (("map", map, "navigate"), ("moving", moving, "navigate"), ("crowd", crowd, "swarm")):
            if value is not None and task != owner:
                raise InputError(f"--{flag} is for a '{owner}' policy, and this one is for '{task}'. Leave it out")
        for flag, count, least, most in (("moving", moving, 0, MOST_MOVING), ("crowd", crowd, 1, MOST_CROWD)):
            if count is not None and not least <= count <= most:
                raise InputError(f"--{flag} is {count}. Give from {least} to {most}")
        if map is not None and moving:
            raise InputError("obstacles move only in generated rooms. Give --map or --moving, not both")
        return Surroundings(None if map is None else read_map(map), moving or 0, crowd or CROWD)


@dataclass(frozen=True)
class Scene:
    """From `layout` to `lengths`, each has a row for each trial. Places are x and y, and for a multirotor z."""

    solids: Array  # (layout, solid, field)
    layout: NDArray[np.intp]
    starts: Array
    yaws: Array
    goals: Array
    lengths: Array  # m, about, of the best way
    planners: tuple[Planner, ...] = ()  # for each layout, if a route leads to the goal
    corridors: tuple[Corridor, ...] = ()  # likewise
    crowd: int = 1  # consecutive trials that fly together

    def solids_of(self, trial: int) -> Array:
        solids = self.solids[self.layout[trial]]
        return np.asarray(solids[fields(solids).low != NOTHING.low])


def lidar_of(policy: Policy, robot: Robot) -> Lidar:
    """As the file states it. One that has none gets a single beam, so that the outline has a place."""
    if "scan" not in policy.inputs:
        return Lidar((0.0, 0.0, 0.0), (0.0,), 1.0, outline_of(robot))
    return Lidar.stated(policy.metadata.sensors.get("scan"), math.prod(policy.inputs["scan"]))


def top_speed(policy: Policy, robot: Robot) -> float:
    stated = [field.max for field in policy.metadata.command_out if field.name == "vx"] or [
        policy.metadata.training.settings.get("max_speed")
    ]
    return float(stated[0]) if isinstance(stated[0], float) and stated[0] > 0 else require_wheels(robot).top_speed


def scene_for(policy: Policy, robot: Robot, count: int, seed: int, around: Surroundings) -> Scene:
    rng, task = np.random.default_rng([seed, STREAM]), policy.metadata.task
    if (task == "navigate") == bool(robot.rotors):
        raise InputError(f"robot '{robot.name}' does not fit the task '{task}'. Give --robot another")
    if task != "navigate":
        return _field(rng, count, around.crowd) if task == "swarm" else _corridors(rng, count)
    builder = Builder(outline_of(robot), top_speed(policy, robot))
    if around.map:
        return _on_map(rng, count, builder, Planner(around.map, builder.outline, policy.metadata.crouch))
    if robot.feet and not around.moving:
        return _courses(rng, count, builder, policy.metadata.crouch)
    return generated_rooms(rng, count, builder, around.moving)


def generated_rooms(rng: np.random.Generator, count: int, builder: Builder, moving: int) -> Scene:
    rooms = [builder.room(rng, 2, moving) for _ in range(count)]
    starts, goals = np.stack([room.stops for room in rooms], 1)
    lengths = np.array([room.ways[1].flat[room.floor.index(room.stops[0])] for room in rooms])
    solids, yaws = stacked([room.solids for room in rooms]), rng.uniform(-math.pi, math.pi, count)
    return Scene(solids, np.arange(count), starts, yaws, goals, lengths)


def _courses(rng: np.random.Generator, count: int, builder: Builder, crouch: float) -> Scene:
    courses = [builder.course(rng, ducks=crouch > 0) for _ in range(count)]
    planners = tuple(Planner(course.chart, builder.outline, crouch) for course in courses)
    starts, goals = np.stack([(course.start, course.goal) for course in courses], 1)
    lengths = np.array([planner.route(*ends).remaining for planner, *ends in zip(planners, starts, goals, strict=True)])
    solids, yaws = stacked([course.solids for course in courses]), rng.uniform(-math.pi, math.pi, count)
    return Scene(solids, np.arange(count), starts, yaws, goals, lengths, planners)


def _on_map(rng: np.random.Generator, count: int, builder: Builder, planner: Planner) -> Scene:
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
    return Scene(solids[None], np.zeros(count, int), starts, yaws, goals, lengths, (planner,))


def _field(rng: np.random.Generator, count: int, crowd: int) -> Scene:
    layouts = [pillars(rng, DENSITY) for _ in range(math.ceil(count / crowd))]
    starts, goals = np.concatenate([crossing(rng, solids, crowd) for solids in layouts], 1)[:, :count]
    lengths = np.linalg.norm(goals - starts, axis=1)
    return Scene(stacked(layouts), np.arange(count) // crowd, starts, np.zeros(count), goals, lengths, crowd=crowd)


def _corridors(rng: np.random.Generator, count: int) -> Scene:
    corridors, levels = tuple(corridor(rng) for _ in range(count)), rng.uniform(*CORRIDOR_LEVELS, count)
    starts, goals = np.c_[np.zeros((count, 2)), levels], np.c_[[each.goal for each in corridors], levels]
    solids, yaws = stacked([each.solids for each in corridors]), rng.uniform(-0.3, 0.3, count)
    return Scene(solids, np.arange(count), starts, yaws, goals, goals[:, 0], corridors=corridors)
