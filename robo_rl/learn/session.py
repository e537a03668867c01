"""Sets a training up: resolves its config, builds task and learner, and restores an earlier run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robo_rl.config import Config
from robo_rl.errors import InputError
from robo_rl.learn.ppo import PPO
from robo_rl.learn.run_folder import Checkpoint, Metrics, config_as_dict, settings_in
from robo_rl.robots.load import builtin_robots, load_robot
from robo_rl.robots.mjcf import self_contained
from robo_rl.settings import flattened, settings, updated
from robo_rl.tasks.task import Reward, Task
from robo_rl.version import __version__

MAY_CHANGE_ON_RESUME = ("ppo.iterations", "ppo.precision", "threads", "device", "robot")
MAX_THREADS = 8  # the networks are too small to keep more busy


def resolve_config(kind: type[Task], earlier: Checkpoint | None, changes: Mapping[str, Any], resume: bool) -> Config:
    """The task's defaults, then an earlier run's settings, then `changes`."""
    stored = kind.defaults
    if earlier:
        stored = updated(stored, settings_in(earlier.config, kind.name, "the earlier run"))
    config = updated(stored, changes)
    if resume:
        for old, new in zip(settings(stored), settings(config), strict=True):
            if old.value != new.value and old.name not in MAY_CHANGE_ON_RESUME:
                raise InputError(
                    f"--resume cannot change '{old.name}' from {old.value} to {new.value}. "
                    "Leave it out, or fine-tune with --from and a new --out"
                )
    return config


def thread_count(config: Config) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return config.threads or min(cores, MAX_THREADS)


class Session:
    def __init__(self, kind: type[Task], config: Config, rewards: Sequence[Reward]) -> None:
        robot = load_robot(config.robot)
        if config.robot not in builtin_robots():  # so that a resume finds it from any folder
            config = replace(config, robot=str(Path(config.robot).resolve()))
        self.config, self.task = config, kind(config, robot, rewards)
        self.learner = PPO(self.task, config.ppo, config.seed)
        self.history: list[Metrics] = []
        self._robot_digest = hashlib.sha256(self_contained(robot.spec).encode()).hexdigest()

    def checkpoint(self) -> Checkpoint:
        task, config = self.task, config_as_dict(self.task.name, self.config)
        state = self.learner.state_dict()
        return Checkpoint(state, config, self._robot_digest, task.robot.driven_names, task.reward_weights, self.history)

    def resume(self, earlier: Checkpoint) -> None:
        if earlier.robot != self._robot_digest:
            raise InputError(f"robot {self.config.robot} is not as it was in this run. Restore it, or use --from")
        if earlier.reward_terms != self.task.reward_weights:
            raise InputError("this run had other reward terms. Resume it from the script that began it, or use --from")
        if self.config.ppo.iterations < len(earlier.history):
            raise InputError(f"this run has done {len(earlier.history)} iterations. Give ppo.iterations at least that")
        try:
            self.learner.load_state_dict(earlier.state)
        except ValueError as error:
            raise InputError(f"the checkpoint does not fit this task: {error}. Use --from, or train anew") from None
        self.history = earlier.history

    def fine_tune(self, earlier: Checkpoint) -> None:
        """Takes the networks, their normaliser and the curriculum's level; all else starts afresh."""
        if earlier.joints != self.task.robot.driven_names:
            raise InputError("the earlier run's robot has other joints, or another order of them. Train without --from")
        prefix = "networks."
        try:
            self.learner.networks.load_state_dict(
                {key.removeprefix(prefix): value for key, value in earlier.state.items()}
            )
        except ValueError:
            raise InputError(
                "the earlier run's networks have other sizes. Keep ppo.actor, ppo.critic and the feet or rotors"
            ) from None
        self.learner.networks.weights.copy_(self.learner.networks.tied(self.learner.networks.weights))
        self.task.level = float(earlier.state["task.level"])

    def provenance(self) -> dict[str, Any]:
        # The robot's path is left out: the file is for sharing, and holds the model itself.
        config = config_as_dict(self.task.name, replace(self.config, robot=Path(self.config.robot).name))
        return {
            "version": __version__,
            "seed": self.config.seed,
            "engine": self.task.engine.name,
            "steps": self.learner.steps,
            "iterations": self.learner.iteration,
            "config": config,
            "reward_terms": self.task.reward_weights,
            "randomization": flattened(config["randomize"]),
            "drawn_ranges": self.task.world.drawn_ranges(),
        }
