"""Trials on terrain. The courses are built from boxes and the check's seed, and share nothing with training's tiles."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy
from robo_rl.quaternions import heading
from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.terrain import Block, Terrain
from robo_rl.settings import updated
from robo_rl.simulation.runner import Simulation
from robo_rl.tasks.locomotion.config import DEFAULTS
from robo_rl.tasks.locomotion.grounds import CELLS_PER_LEG
from robo_rl.tasks.locomotion.height_map import GENERATED, read_height_map
from robo_rl.tasks.locomotion.presets import climbable_slope, climbable_step
from robo_rl.trials.metric import Metric
from robo_rl.trials.recording import OF_LEGS, Recording, Scenario

# Lengths are in leg lengths: 0.43 m on the Go2.
LANES = 3
LANE_WIDTH = 6.0
RUN_UP = 2.0
LANDING = 2.2
RUN_OUT = 1.5
STAIRS = 6  # risers each way
TREADS = (0.62, 0.7, 0.78)  # one for each lane
RAMP = 4.5
FIELD = 8.0
SMALLEST_MAP = 4.0  # a side. On less, the scatter of the starts is much of the course
PACE = 0.5  # a share of the top speed
PATIENCE = 2.0  # a multiple of the time that it would take at that
REQUIRED_SHARE = 0.9
Span = tuple[float, float]


@dataclass(frozen=True)
class Course:
    name: str
    meaning: str
    terrain: Terrain
    starts: Array  # (place, world x, y and the direction to go)
    length: float  # m


def courses_for(policy: Policy, robot: Robot, asked: Mapping[str, Any], rng: np.random.Generator) -> list[Course]:
    """`asked` holds settings of `train walk` that describe the ground. Without them it is the kind trained on."""
    if not robot.feet:
        raise InputError(
            f"robot '{robot.name}' has no feet on the ground in the policy's default pose. Check its shapes"
        )
    trained = trained_ground(policy)
    usual = trained | {"terrain": trained["terrain"] if trained["terrain"] in GENERATED else "flat"}
    usual |= {"step_height": climbable_step(robot, "height_scan" in policy.inputs), "max_slope": climbable_slope(robot)}
    ground = updated(DEFAULTS, usual | dict(asked))
    if ground.terrain == "flat":
        if asked.keys() - {"terrain"}:
            raise InputError("the ground is flat, and has no steps, slopes or map. Say which ground with --terrain")
        return []
    if ground.terrain not in GENERATED:
        return [_map_course(read_height_map(ground.terrain, ground.map_cell, ground.map_height), robot, rng)]
    leg = robot.leg_length
    step = ground.step_height
    rise = math.tan(math.radians(ground.max_slope))
    kinds: dict[str, tuple[str, Callable[[int, Span], list[Block]]]] = {
        "stairs": (f"{STAIRS} stairs of {100 * step:.3g} cm, up and down", lambda lane, y: _stairs(y, leg, step, lane)),
        "slopes": (f"{ground.max_slope:g} degrees, up and down", lambda lane, y: _ramps(y, leg, rise)),
        "steps": (f"slabs up to {100 * step:.3g} cm", lambda lane, y: _field(y, leg, step, (1.0, 1.8), rng)),
        "rubble": (f"blocks up to {50 * step:.3g} cm", lambda lane, y: _field(y, leg, step / 2, (0.25, 0.5), rng)),
    }
    names = ("stairs", "slopes", "rubble") if ground.terrain == "rough" else (ground.terrain,)
    return [_lanes(name, *kinds[name], leg) for name in names]


def trained_ground(policy: Policy) -> dict[str, Any]:
    """What the file says of the ground that it trained on. Of a height map it has the name only."""
    config = policy.metadata.training.settings
    return {key: config.get(key, getattr(DEFAULTS, key)) for key in ("terrain", "map_cell", "map_height")}


def _stairs(y: Span, leg: float, step: float, lane: int) -> list[Block]:
    treads = [TREADS[lane]] * (STAIRS - 1)
    edges = np.cumsum([RUN_UP, *treads, LANDING, *treads]) * leg
    tops = step * np.r_[1 : STAIRS + 1, STAIRS - 1 : 0 : -1]
    return [Block((near, far), y, (top, top)) for near, far, top in zip(edges, edges[1:], tops, strict=False)]


def _ramps(y: Span, leg: float, rise: float) -> list[Block]:
    edges = np.cumsum([RUN_UP, RAMP, LANDING, RAMP]) * leg
    top = RAMP * leg * rise
    tops = [(0.0, top), (top, top), (top, 0.0)]
    return [Block((near, far), y, ends) for near, far, ends in zip(edges, edges[1:], tops, strict=False)]


def _field(y: Span, leg: float, height: float, sides: Span, rng: np.random.Generator) -> list[Block]:
    """Rows of blocks, each with a height of its own."""

    def cut(start: float, end: float) -> list[Span]:
        edges = start + np.r_[0, rng.uniform(*sides, math.ceil((end - start) / leg / sides[0])).cumsum()] * leg
        return [(near, min(far, end)) for near, far in pairwise(edges) if near < end - 0.02 * leg]

    places = [(x, across) for x in cut(RUN_UP * leg, (RUN_UP + FIELD) * leg) for across in cut(*y)]
    return [Block(*place, (top, top)) for place, top in zip(places, rng.uniform(0, height, len(places)), strict=True)]


def _lanes(name: str, meaning: str, build: Callable[[int, Span], list[Block]], leg: float) -> Course:
    middles = np.arange(LANES) * LANE_WIDTH * leg
    half = LANE_WIDTH * leg / 2
    blocks = [block for lane, y in enumerate(middles) for block in build(lane, (y - half, y + half))]
    length = max(block.x[1] for block in blocks) + RUN_OUT * leg
    starts = np.c_[0 * middles, middles, 0 * middles]
    return Course(name, meaning, Terrain.of_blocks(blocks, leg / CELLS_PER_LEG / 2), starts, length)


def _map_course(terrain: Terrain, robot: Robot, rng: np.random.Generator) -> Course:
    """From anywhere in the map's inner part, toward its middle."""
    extent = (np.array(terrain.heights.shape) - 1) * terrain.cell
    if extent.min() < SMALLEST_MAP * robot.leg_length:
        raise InputError(
            f"the height map is {extent[0]:.3g} by {extent[1]:.3g} m, too small for this robot to cross. "
            f"Give one of at least {SMALLEST_MAP * robot.leg_length:.3g} m a side, or a larger --map-cell"
        )
    places = rng.uniform(-0.35, 0.35, (1000, 2)) * extent
    length = min(FIELD * robot.leg_length, 0.5 * extent.min())
    starts = np.c_[places, np.arctan2(-places[:, 1], -places[:, 0])]
    return Course("map", f"{length:.2g} m from random places on the height map", terrain, starts, float(length))


class Crossing:
    """A scripted operator, who walks each robot along its lane with the forward and turn commands alone."""

    def __init__(self, simulation: Simulation, course: Course) -> None:
        self.simulation = simulation
        self.course = course
        self.starts = course.starts[np.arange(simulation.count) % len(course.starts)]
        tops = {field.name: field.max or 0.0 for field in simulation.policy.metadata.command}
        self.speed = PACE * tops.get("vx", 0.0)
        self.top_turn = tops.get("yaw_rate", 0.0)

    def line_up(self, rng: np.random.Generator | None = None) -> None:
        """With `rng`, each robot starts a little off the line, so that no two meet an edge alike."""
        spread = [0.5 * self.simulation.robot.leg_length] * 2 + [0.3]
        starts = torch.tensor(self.starts + (rng.uniform(-1, 1, self.starts.shape) * spread if rng else 0)).float()
        self.simulation.world.set_down(torch.arange(self.simulation.count), starts[:, :2], starts[:, 2])
        self.simulation.start()

    def steer(self) -> tuple[Array, Array]:
        """Sets the commands. Returns how far each robot is along its lane, and to the left of it, in m."""
        engine = self.simulation.engine
        x, y, direction = self.starts.T
        gone = (engine.base_pos[:, 0].numpy() - x + 1j * (engine.base_pos[:, 1].numpy() - y)) * np.exp(-1j * direction)
        cos, sin = (part.numpy() for part in heading(engine.base_quat))
        toward = (3 * self.simulation.robot.leg_length - 1j * gone.imag) * np.exp(1j * direction)
        turn = np.nan_to_num(1.5 * np.angle(toward * (cos - 1j * sin)))
        self.simulation.set_command(vx=self.speed, vy=0.0, yaw_rate=turn.clip(-self.top_turn, self.top_turn))
        return gone.real, gone.imag

    def run(self, rng: np.random.Generator, on_progress: Callable[[float], None]) -> tuple[Metric, Scenario]:
        simulation, course = self.simulation, self.course
        engine, robot = simulation.engine, simulation.robot
        self.line_up(rng)
        crossed, lost = np.zeros((2, simulation.count), bool)
        ticks = simulation.ticks(PATIENCE * course.length / max(self.speed, 0.05))
        recording = Recording(simulation, OF_LEGS)
        lean = np.full(simulation.count, -1.0)
        for tick in range(ticks):
            along, aside = self.steer()
            upright = ((engine.body_up[:, 2] > 0.5) & ~engine.link_force[:, robot.trunk].any(1)).numpy()
            lost |= ~crossed & ~(upright & (np.abs(aside) < 0.4 * LANE_WIDTH * robot.leg_length))
            crossed |= ~lost & (along > course.length)
            lean = np.where(crossed, lean, np.maximum(lean, -engine.body_up[:, 2].numpy()))
            if tick and (crossed | lost).all():
                break
            recording.run(simulation.dt)
            on_progress(tick / ticks)
        meaning = f"{course.meaning}; {lost.sum()} fell or strayed, {(~crossed & ~lost).sum()} got stuck"
        metric = Metric.of(np.mean, {course.name: crossed}, "min", REQUIRED_SHARE, "of trials", meaning)
        scenario = recording.scenario(f"crossed {course.meaning}", crossed, lean + 2 * lost)
        setup = f"A scripted operator walks the robot over the course at {self.speed:.2g} m/s: {course.meaning}."
        return metric, replace(scenario, setup=setup)
