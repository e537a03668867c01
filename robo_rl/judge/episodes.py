"""A simulation whose starts and commands are those of a user's own task."""

from dataclasses import replace

import torch

from robo_rl.config import Config, Randomization
from robo_rl.errors import InputError
from robo_rl.judge.simulation import Simulation
from robo_rl.physics.terrain import Terrain
from robo_rl.policy.runtime import Policy
from robo_rl.settings import updated, values_of
from robo_rl.tasks import task_class
from robo_rl.tasks.task import Task
from robo_rl.tasks.world import World


def trained_config(policy: Policy) -> Config:
    """The task's defaults, with those settings of the policy's training that the task still has."""
    defaults = task_class(policy.metadata.task).defaults
    known = values_of(defaults)
    kept = {name: value for name, value in policy.metadata.training.settings.items() if name in known}
    return updated(defaults, kept | {"control_hz": policy.metadata.control_hz})


class EpisodeSimulation(Simulation):
    def _make_world(self, engine: str, conditions: Randomization, seed: int, terrain: Terrain | None) -> World:
        kind = task_class(self.policy.metadata.task)
        if kind.has_succeeded is Task.has_succeeded:
            raise InputError(f"the task '{kind.name}' does not say what a success is. Give it the method has_succeeded")
        config = replace(trained_config(self.policy), engine=engine, physics_dt=None, device="cpu", seed=seed)
        self.task = kind(replace(config, num_envs=self.count, randomize=conditions, curriculum="uniform"), self.robot)
        self.task.level = 1.0
        self.task.publish_level()
        return self.task.world

    def start(self) -> None:
        self.task.start(torch.arange(self.count))
        super().start()
        self.task.measure()
        self._is_new = True

    def next_command(self) -> None:
        """Before each step."""
        if not self._is_new:
            self.task.advance()
        self._is_new, names = False, [field.name for field in self.task.controller.command]
        self.set_command(**dict(zip(names, self.task.command.T.numpy(), strict=True)))

    def step(self) -> None:
        super().step()
        self.task.measure()
        self.task.reward_terms()  # a task may keep count of something there
