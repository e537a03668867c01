"""The trials that any task has: its own episodes, with the policy file in the place of its controller."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.scenes.objects import Marker
from robo_rl.settings import updated
from robo_rl.simulation.runner import Script, Simulation
from robo_rl.trials import posture
from robo_rl.trials.metric import Metric
from robo_rl.trials.operator import Operator
from robo_rl.trials.recording import OF_LEGS, Recording, Scenario, Tick, ticker
from robo_rl.trials.signals import Signal
from robo_rl.trials.trials import NOMINAL, Findings, Progress, Trials

SCENARIOS = {
    "nominal": "One episode of the task, from its own starts and with its own commands, on the robot as modelled.",
    "randomized": "The same, with the robot and its sensors varied as in the policy's training.",
}


@dataclass(frozen=True)
class Limit:
    """What no trial of `check` may exceed at any moment. `measure` takes the task, and gives a number for each."""

    name: str
    measure: Callable[[Any], Tensor]
    most: float
    unit: str = ""


class TaskScript(Script):
    """A task's own starts and commands."""

    is_steered = False  # by a person, whose commands then stay

    def __init__(self, task: Any, simulation: Simulation) -> None:
        super().__init__(simulation)
        self.task = task
        self.ids = torch.arange(simulation.count)
        self._fields = [field.name for field in task.controller.command]
        if missing := {*self._fields} - {field.name for field in simulation.policy.metadata.command}:
            raise InputError(f"a {task.name} policy needs the command field '{min(missing)}'. Export it again")

    def place(self) -> None:
        super().place()
        self.task.start(self.ids)

    def after_start(self) -> None:
        self.task.measure()
        self.is_steered = False
        self._has_stepped = False
        self._publish()

    def before_step(self) -> None:
        if self._has_stepped and not self.is_steered:
            self.task.advance()
            self._publish()
        self._has_stepped = True

    def after_step(self) -> None:
        self.task.measure()
        self.task.reward_terms()  # a task may keep count of something there

    def steer(self, values: dict[str, float]) -> None:
        for index, name in enumerate(self._fields):
            self.task.command[:, index] = values.get(name, self.task.command[:, index])
        self.is_steered = True
        self._publish()

    def _publish(self) -> None:
        self.simulation.set_command(**dict(zip(self._fields, self.task.command.T.numpy(), strict=True)))

    def markers(self) -> list[Marker]:
        return [*self.task.markers()]


class EpisodeTrials(Trials):
    takes = ("randomize",)

    @property
    def scenarios(self) -> list[str]:
        return [*SCENARIOS]

    @property
    def signals(self) -> dict[str, Signal]:
        own = {limit.name: Signal(limit.unit, partial(_recorded, limit)) for limit in self.task.limits}
        return super().signals | own

    @cached_property
    def config(self) -> Any:
        config = self.task.trained_config(self.policy, self.robot)
        return replace(config, randomize=updated(config.randomize, self.options.randomize or {}))

    def make_task(self, conditions: Randomization, physics_dt: float | None = None) -> Any:
        config = replace(self.suited(self.config), randomize=conditions, physics_dt=physics_dt, curriculum="uniform")
        task = self.task(replace(config, inner=str(self.inner.path)) if self.inner else config, self.robot, ())
        task.world.generator.manual_seed(self.seed)
        task.level = 1.0
        task.publish_level()
        return task

    def make_simulation(self, conditions: Randomization = NOMINAL) -> Simulation:
        task = self.make_task(conditions)
        return Simulation(self.policy, task.world, partial(TaskScript, task))

    def operator(self) -> Operator:
        return EpisodeOperator(self.anew(1).make_simulation())

    def run(self, rng: np.random.Generator, on_progress: Progress) -> Findings:
        tick = ticker(len(SCENARIOS) * self.config.episode_seconds, on_progress)
        scenarios = {}
        for name, conditions in zip(SCENARIOS, (NOMINAL, self.config.randomize), strict=True):
            with self.anew(self.count, rng).simulation(conditions) as simulation:
                scenarios[name] = replace(self.perturbed(simulation, rng, tick), setup=SCENARIOS[name])
        run = scenarios["nominal"].run
        failed = run["failed"].any(0)
        metrics = {
            "failures": Metric(float(failed.sum()), "max", 0, "trials", "on the nominal robot", {"nominal": failed})
        }
        if self.robot.feet and "self_contacts" in run:
            metrics["self_contacts"] = posture.self_contacts(self.robot, run)
        return Findings(metrics | self.limit_metrics(scenarios), scenarios)

    def perturbed(
        self, simulation: Simulation, rng: np.random.Generator, tick: Tick = lambda seconds: None
    ) -> Scenario:
        """One episode. A perturbation's push comes halfway."""
        task = simulation.script.task
        if not task.defines_success:
            raise InputError(f"the task '{task.name}' does not say what a success is. Give it the method has_succeeded")
        recording = Recording(simulation, OF_LEGS, tick)
        simulation.place()
        simulation.start()
        for step in range(ticks := simulation.ticks(task.config.episode_seconds)):
            if step == ticks // 2 and simulation.perturbation and simulation.robot.floating:
                simulation.shove(0.0, rng)
            recording.run(simulation.dt)
            recording.add(failed=(task.has_failed() | ~simulation.world.sensed.isfinite().all(1)).numpy())
            record_limits(recording)
        failed = recording.arrays()["failed"]
        meaning = f"never has_failed, and has_succeeded after {task.config.episode_seconds:g} s"
        return recording.scenario(meaning, ~failed.any(0) & task.has_succeeded().numpy(), failed.sum(0))

    def limit_metrics(self, scenarios: dict[str, Scenario]) -> dict[str, Metric]:
        metrics = {}
        for limit in self.task.limits:
            peaks = {name: _recorded(limit, scenario).max(0) for name, scenario in scenarios.items()}
            highest = float(np.max([*peaks.values()]))
            metrics[limit.name] = Metric(highest, "max", limit.most, limit.unit, "the highest in any trial", peaks)
        return metrics


def record_limits(recording: Recording) -> None:
    task = recording.simulation.script.task
    recording.add(**{f"limit:{limit.name}": limit.measure(task).float().numpy() for limit in type(task).limits})


def _recorded(limit: Limit, scenario: Scenario) -> Any:
    return scenario.run[f"limit:{limit.name}"]


class EpisodeOperator(Operator):
    """Episodes follow one another, until a person sets a command."""

    def reset(self) -> None:
        self.simulation.place()
        self.begin()

    def begin(self) -> None:
        self.simulation.start()
        self.held = False
        self.began = self.time

    @property
    def task(self) -> Any:
        return self.simulation.script.task

    def steer(self, values: dict[str, float]) -> None:
        self.simulation.script.steer(values)

    def carry_on(self) -> None:
        if not self.simulation.script.is_steered:
            self.follow_tour()

    def follow_tour(self) -> None:
        if self.time - self.began > self.task.config.episode_seconds or self.task.has_failed()[0]:
            self.reset()

    def status(self) -> str:
        is_done = self.task.defines_success and self.task.has_succeeded()[0]
        return (self.task.status() or super().status()) + ": success" * bool(is_done)
