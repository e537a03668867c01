"""Steps a simulation and keeps what the trials are judged on."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.robots.description import Array, Robot
from robo_rl.scenes.objects import Marker
from robo_rl.scenes.scene import Scene
from robo_rl.simulation.runner import Simulation
from robo_rl.trials.confidence import Rate

ALWAYS = ("base_pos", "base_quat", "base_lin_vel", "base_ang_vel", "joint_pos", "joint_vel", "control")
OF_OBJECTS = ("object_pos", "object_quat", "object_size")
OF_LEGS = ("body_up", "body_lin_vel", "joint_torque", "foot_pos", "foot_vel", "foot_force", "link_force")
Tick = Callable[[float], None]  # is told each step's length, for a progress bar


@dataclass(frozen=True)
class Scenario:
    """Trials of one kind."""

    meaning: str  # of a success
    succeeded: NDArray[np.bool_]
    badness: Array  # of each trial, on one scale for all of a task's scenarios
    run: dict[str, Array]  # axes: step, trial, then the field's own. Commands are under "command:" and their name
    scene: Scene
    dt: float
    markers: Sequence[Marker] = ()  # whose poses are under "marker:" and their index
    goals: Array | None = None  # (trial, axis), if the command is only a waypoint on the way to them
    cutaway: float = math.inf  # the height above which obstacles are not drawn
    setup: str = ""  # what is done to the robot, in a sentence or two

    @property
    def robot(self) -> Robot:
        return self.scene.robot

    @property
    def rate(self) -> Rate:
        return Rate(int(self.succeeded.sum()), len(self.succeeded), self.meaning)

    def worst(self, *first_by: Array) -> int:
        """A failed trial comes before any that succeeded."""
        return int(np.lexsort([np.nan_to_num(self.badness, nan=math.inf), ~self.succeeded, *first_by])[-1])

    def command(self, *names: str) -> Array:
        return np.stack([self.run[f"command:{name}"] for name in names], 2)


class Recording:
    def __init__(self, simulation: Simulation, fields: Sequence[str], tick: Tick = lambda seconds: None) -> None:
        """`fields` are the engine's, beyond those that are always kept."""
        scene = simulation.engine.scene
        self.simulation = simulation
        self.fields = [*ALWAYS, *fields, *OF_OBJECTS * bool(scene.objects)]
        self.fields += ["layout", "clock"] * (scene.obstacles is not None)
        self.tick = tick
        self._steps: dict[str, list[Array]] = defaultdict(list)

    def run(self, seconds: float) -> None:
        simulation = self.simulation
        engine = self.simulation.engine
        for _ in range(simulation.ticks(seconds)):
            simulation.step()
            self.add(**{name: getattr(engine, name).numpy() for name in self.fields})
            commands = zip(simulation.policy.metadata.command, simulation.command.T, strict=True)
            self.add(**{f"command:{field.name}": values for field, values in commands})
            for index, marker in enumerate(simulation.script.markers()):
                pose = (
                    np.broadcast_to(marker.pos, (simulation.count, 3)),
                    np.broadcast_to(marker.quat, (simulation.count, 4)),
                )
                self.add(**{f"marker:{index}": np.hstack(pose)})
            if (contacts := engine.self_contacts()) is not None:
                self.add(self_contacts=contacts.numpy())
            self.tick(simulation.dt)

    def add(self, **values: NDArray[Any]) -> None:
        for name, value in values.items():
            self._steps[name].append(np.array(value))

    def arrays(self, *names: str) -> dict[str, Array]:
        """Of these fields, or else of all. Axes: step, trial, then the field's own."""
        return {name: np.stack(self._steps[name]) for name in names or self._steps}

    def scenario(self, meaning: str, succeeded: NDArray[np.bool_], badness: Array) -> Scenario:
        simulation = self.simulation
        markers = simulation.script.markers()
        return Scenario(meaning, succeeded, badness, self.arrays(), simulation.engine.scene, simulation.dt, markers)


def ticker(seconds: float, on_progress: Callable[[float], None]) -> Tick:
    """For trials that last `seconds` in all."""
    elapsed = 0.0

    def tick(step: float) -> None:
        nonlocal elapsed
        elapsed += step
        on_progress(elapsed / seconds)

    return tick


def trial_means(values: Array, counted: NDArray[np.bool_], otherwise: float) -> Array:
    """Of each trial's counted values. The trial is the second axis."""
    others = tuple(axis for axis in range(values.ndim) if axis != 1)
    counts = counted.sum(others)
    return np.where(counts, np.where(counted, values, 0).sum(others) / counts.clip(min=1), otherwise)


def described(scenarios: Sequence[Scenario], setups: Mapping[str, str]) -> dict[str, Scenario]:
    """By name."""
    return {name: replace(each, setup=setup) for each, (name, setup) in zip(scenarios, setups.items(), strict=True)}


def mean_or_nan(values: Array) -> float:
    return float(values.mean(dtype=float)) if values.size else math.nan
