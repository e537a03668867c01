"""The trials and limits for the tasks among obstacles."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.maps.airspace import CORRIDOR_LENGTH
from robo_rl.maps.outline import Lidar
from robo_rl.maps.planner import Planner
from robo_rl.maps.rooms import Builder
from robo_rl.maps.ros_map import read_map
from robo_rl.physics import engine_class
from robo_rl.robots.analysis.wheels import require_wheels
from robo_rl.robots.description import Array
from robo_rl.scenes.lidar import outline_of
from robo_rl.scenes.scene import Crowd, Scene
from robo_rl.scenes.stored import stated_pad
from robo_rl.simulation import perturbations
from robo_rl.simulation.runner import Simulation
from robo_rl.tasks.navigation import layouts as make
from robo_rl.tasks.navigation.layouts import Layouts
from robo_rl.tasks.navigation.missions import FilmedMission, Mission
from robo_rl.tasks.navigation.operator import HOVERS_WITHIN, MissionOperator
from robo_rl.trials.metric import Metric
from robo_rl.trials.recording import Recording, Scenario, mean_or_nan
from robo_rl.trials.signals import OF_BASE, Signal, length
from robo_rl.trials.trials import NOMINAL, Findings, Progress, Trials

SCENARIO = "goals"
PATIENCE = 3.0  # a trial may take this many times as long as its best path at top speed,
SPARE_SECONDS = 15.0  # and this much more
SWARM_SECONDS = 25.0
SETTLED = 0.1  # m/s
MOST_MOVING = 20
MOST_CROWD = 128
STREAM = 5  # of random numbers, which no training draws from
PLAYED_SEED = 2
SENSED = Randomization(scan_noise=(-0.01, 0.01), position_noise=(-0.005, 0.005))


class MissionTrials(Trials):
    """Each robot makes its way to a goal, and must touch nothing."""

    needs_free_base = True
    flies: ClassVar[bool] = True
    least_reached: ClassVar[float] = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        engine_class(self.engine, ["obstacles"])  # refuses before the layouts, which take seconds
        if self.flies != bool(self.robot.rotors):
            task = self.policy.metadata.task
            raise InputError(f"robot '{self.robot.name}' does not fit the task '{task}'. Give --robot another")
        for flag, least, most in (("moving", 0, MOST_MOVING), ("crowd", 1, MOST_CROWD)):
            if not least <= (count := self.options.given.get(flag, least)) <= most:
                raise InputError(f"--{flag} is {count}. Give from {least} to {most}")

    def make_layouts(self, rng: np.random.Generator) -> Layouts:
        raise NotImplementedError

    @property
    def setup(self) -> str:
        raise NotImplementedError

    @cached_property
    def layouts(self) -> Layouts:
        return self.make_layouts(np.random.default_rng([self.seed, STREAM]))

    @property
    def scenarios(self) -> list[str]:
        return [SCENARIO]

    @property
    def signals(self) -> dict[str, Signal]:
        return {
            "distance": Signal("m", lambda scenario: scenario.run["distance"]),
            "clearance": Signal("m", lambda scenario: scenario.run["clearance"]),
        } | OF_BASE

    @property
    def top_speed(self) -> float:
        metadata = self.policy.metadata
        commanded = (field.max for field in metadata.command_out if field.name == "vx")
        speed = next(commanded, metadata.training.settings.get("max_speed"))
        return speed if isinstance(speed, float) and speed > 0 else require_wheels(self.robot).top_speed

    @property
    def shares(self) -> tuple[float, float]:
        """The least that must reach their goal, and the most that may collide."""
        return self.least_reached, round(1 - self.least_reached, 2)

    def scene(self) -> Scene:
        """A policy without a lidar gets a single beam, so that the outline has a place."""
        lidar = Lidar((0.0, 0.0, 0.0), (0.0,), 1.0)
        if "scan" in self.policy.inputs:
            lidar = Lidar.stated(self.policy.metadata.sensors.get("scan"), math.prod(self.policy.inputs["scan"]))
        return Scene(self.robot, obstacles=self.layouts.solids, lidar=replace(lidar, outline=outline_of(self.robot)))

    def make_simulation(self, conditions: Randomization = NOMINAL) -> Simulation:
        if "image" in self.policy.inputs and self.layouts.corridors:
            return self.simulation_of(self.scene(), conditions, partial(FilmedMission, self.layouts, self.seed))
        return self.simulation_of(self.scene(), conditions, partial(Mission, self.layouts))

    def operator(self) -> MissionOperator:
        return MissionOperator(replace(self, asked=1, seed=PLAYED_SEED).make_simulation())

    def perturbed(self, simulation: Simulation, rng: np.random.Generator) -> Scenario:
        """If pushes are a factor, one comes at the start."""
        simulation.start()
        if simulation.perturbation and "push" in simulation.perturbation.values:
            simulation.shove(0.0, rng)
        return self.travel(simulation)[0]

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        with self.simulation(SENSED) as simulation:
            scenario, collided, seconds = self.travel(simulation, on_progress)
            reached = scenario.succeeded
            pace = self.layouts.lengths / seconds / self.top_speed
        least, most = self.shares
        timed = f"mean, in the trials that succeeded; they took {mean_or_nan(seconds[reached]):.1f} s on average"
        metrics = {
            "reached": Metric.of(np.mean, {SCENARIO: reached}, "min", least, "share", scenario.meaning),
            "collisions": Metric.of(np.mean, {SCENARIO: collided}, "max", most, "share", "touched anything, or fell"),
            "pace": Metric(mean_or_nan(pace[reached]), "min", 0.4, "of the top speed", timed, {SCENARIO: pace}),
        }
        return Findings(metrics, {SCENARIO: replace(scenario, setup=self.setup)})

    def has_arrived(self, mission: Mission) -> tuple[NDArray[np.bool_], str]:
        """And what that means."""
        near = HOVERS_WITHIN if self.flies else mission.outline.tolerance
        return mission.distances < near, f"came within {near:g} m of the goal"

    def travel(self, simulation: Simulation, on_progress: Progress = lambda _: None) -> tuple[Scenario, Array, Array]:
        """Also gives where a robot collided, and the seconds until it first came to its goal.

        Its trial ends there. Those in a crowd fly on, until all of them have come to rest.
        """
        engine = simulation.engine
        mission = simulation.script
        layouts = simulation.script.layouts
        together = engine.scene.crowd is not None
        limits = SWARM_SECONDS if together else PATIENCE * layouts.lengths / self.top_speed + SPARE_SECONDS
        recording = Recording(simulation, [])
        seconds = np.full(simulation.count, np.inf)
        arrived, collided, ended = np.zeros((3, simulation.count), bool)
        for tick in range(1, simulation.ticks(np.max(limits)) + 1):
            recording.run(simulation.dt)
            recording.add(distance=mission.distances, clearance=engine.clearance().clamp(max=2.0).numpy())
            is_there, meaning = self.has_arrived(mission)
            now = tick * simulation.dt
            arrived, collided = np.where(ended, [arrived, collided], [is_there, mission.mishaps])
            seconds = np.where(arrived, np.minimum(seconds, now), seconds)
            resting = length(engine.base_lin_vel.numpy()) < SETTLED if together else True
            over = (arrived & resting) | collided | (now >= limits)
            if not together:
                engine.paused[:] = torch.tensor(ended := over)
                recording.add(over=over)
            on_progress(max(over.mean(), now / np.max(limits)))
            if over.all():
                break
        reached = arrived & ~collided
        badness = np.where(collided, 1e3, -recording.arrays()["clearance"].min(0))
        scenario = recording.scenario(f"{meaning} in time, and touched nothing", reached, badness)
        return replace(scenario, goals=layouts.goals, cutaway=layouts.cutaway), collided, seconds


class NavigateTrials(MissionTrials):
    takes = ("map", "moving")
    flies = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.options.map is not None and self.options.moving:
            raise InputError("obstacles move only in generated rooms. Give --map or --moving, not both")

    @property
    def usual_count(self) -> int:
        return 100 if self.robot.feet or self.engine == "gazebo" else 500

    @property
    def shares(self) -> tuple[float, float]:
        return super().shares if self.robot.feet else (0.95, 0.01)

    def factors(self) -> list[perturbations.Factor]:
        if self.inner:
            return super().factors()
        return [
            perturbations.delay(0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8),
            perturbations.mass(1.2, 1.5, 2.0, 3.0, 4.0, 6.0),
            perturbations.noise(position_noise=0.01, tilt_noise=0.02, scan_noise=0.02),
        ]

    def make_layouts(self, rng: np.random.Generator) -> Layouts:
        builder = Builder(outline_of(self.robot), self.top_speed)
        crouch = self.policy.metadata.crouch
        if self.options.map is not None:
            return make.on_map(rng, self.count, builder, Planner(read_map(self.options.map), builder.outline, crouch))
        if self.robot.feet and not self.options.moving:
            return make.furnished_courses(rng, self.count, builder, crouch)
        return make.generated_rooms(rng, self.count, builder, self.options.moving or 0)

    @property
    def setup(self) -> str:
        if self.options.map is not None:
            return "The robot goes from one random place of the given map to another, along a planner's route."
        if self.robot.feet and not self.options.moving:
            return "The robot crosses three cluttered rooms, new for each trial. Its planner knows half of the clutter."
        moving = f" Up to {self.options.moving} obstacles pace to and fro in it." * bool(self.options.moving)
        return f"The robot crosses a cluttered room to a random goal, without a map. Each trial has a new room.{moving}"


class SwarmTrials(MissionTrials):
    takes = ("crowd",)
    usual_count = 512
    top_speed = 1.0

    @property
    def crowd(self) -> int:
        return self.options.crowd or 8

    def make_layouts(self, rng: np.random.Generator) -> Layouts:
        return make.pillar_fields(rng, self.count, self.crowd)

    def scene(self) -> Scene:
        shape = self.policy.inputs.get("neighbors", (0, 0))
        return replace(super().scene(), crowd=Crowd(self.crowd, shape[0], stated_pad(self.policy.metadata.sensors)))

    def operator(self) -> MissionOperator:
        return MissionOperator(replace(self, asked=self.crowd, seed=PLAYED_SEED).make_simulation())

    @property
    def setup(self) -> str:
        return f"Crowds of {self.crowd} cross a field of pillars, each robot to its own goal. Each robot is a trial."


class DodgeTrials(MissionTrials):
    usual_count = 200
    least_reached = 0.8
    setup = f"The robot flies {CORRIDOR_LENGTH:g} m down a bending corridor with obstacles, new for each trial."

    def make_layouts(self, rng: np.random.Generator) -> Layouts:
        return make.bending_corridors(rng, self.count)

    def has_arrived(self, mission: Mission) -> tuple[NDArray[np.bool_], str]:
        return mission.places[:, 0] > CORRIDOR_LENGTH, f"flew {CORRIDOR_LENGTH:g} m"
