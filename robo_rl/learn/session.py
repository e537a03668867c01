"""Sets a training up: builds task and learner, and restores an earlier run."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from robo_rl import migrations
from robo_rl.config import Config
from robo_rl.errors import InputError
from robo_rl.learn.config_file import PATH_SETTINGS, config_as_dict, with_each_path
from robo_rl.learn.device_selection import Training, build_on_device
from robo_rl.learn.onpolicy.distillation import Teacher, WarmStart
from robo_rl.learn.onpolicy.parts import Part
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.onpolicy.residual import BasePolicy
from robo_rl.learn.resolving import digest
from robo_rl.learn.run_folder import STANCE, Checkpoint, Metrics
from robo_rl.learn.workers import Workers
from robo_rl.robots.description import Robot
from robo_rl.settings import flattened
from robo_rl.tasks.task import Reward, Task
from robo_rl.version import __version__

SHARED_STATE = ("networks.", "optimizer.", "iteration", "steps", "task.level", "task.episodes.sampler.")


def shareable(task: str, config: Config) -> dict[str, Any]:
    """Without paths: a policy file is for sharing, and holds the model itself."""
    stated = config_as_dict(task, replace(config, package_path=None))
    return stated | {
        key: with_each_path(stated[key], lambda path: Path(path).name) for key in PATH_SETTINGS if stated.get(key)
    }


def provenance_of(task: Task, config: Config) -> dict[str, Any]:
    stated = shareable(task.name, config)
    world = task.world
    ranges = {name: bounds for name, bounds in flattened(stated["randomize"]).items() if name not in world.left_out}
    return {
        "version": __version__,
        "seed": config.seed,
        "engine": task.engine.name,
        "device": task.device.type,
        "config": stated,
        "reward_terms": task.reward_weights,
        "randomization": ranges,
        "drawn_ranges": world.drawn_ranges(),
    }


def thread_count(config: Config, neighbours: int = 1) -> int:
    """For one of `neighbours` workers on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return config.threads or max(cores // neighbours, 1)


def _parts_for(kind: type[Task], config: Config) -> list[Callable[[Any], Part]]:
    """What makes each of the learner's parts from the task."""
    if config.teacher and config.residual:
        raise InputError("--teacher learns a new policy and --residual corrects one. Give one of them")
    if not kind.vision(config):
        if config.teacher or config.residual:
            return [Teacher if config.teacher else BasePolicy]
        return [WarmStart] if config.ppo.warm_start else []
    from robo_rl.learn.visual import object_policy, range_policy  # late: they import their tasks

    if kind.vision(config) == "scan":
        if config.teacher or config.residual:
            raise InputError(f"the task '{kind.name}' learns from scratch. Leave --teacher and --residual out")
        return [range_policy.RangeVision]
    if not config.teacher:
        raise InputError("a camera policy learns from one that is told the object's pose. Give that as --teacher")
    return [Teacher, object_policy.ObjectVision]


def _own(rank: int, key: str) -> str:
    """The leader's entries have the names that they would have alone."""
    return f"worker{rank}/{key}" if rank else key


def _was_on_gpu(checkpoint: Checkpoint) -> bool:
    """A GPU's random generator has a state of another size."""
    on_cpu = torch.Generator().get_state()
    return checkpoint.state.get("generator", on_cpu).shape != on_cpu.shape


class Session:
    """One worker's task and learner, and the run's metrics so far."""

    def __init__(
        self,
        kind: type[Task],
        config: Config,
        robot: Robot,
        rewards: Sequence[Reward],
        workers: Workers,
        may_grow: bool,
        resumed: Checkpoint | None = None,
    ) -> None:
        """With `may_grow`, nothing has set `num_envs`, and it is raised to suit a GPU."""
        self.workers = workers
        self._robot_digest = digest(robot)
        parts = _parts_for(kind, config)
        if workers.size > 1 and kind.vision(config):
            raise InputError("a camera policy trains in one process only. Leave torchrun out")
        plans = workers.facts([shareable(kind.name, replace(config, threads=0)), self._robot_digest])
        if any(plan != plans[0] for plan in plans):
            raise InputError("the workers have different settings or robots. Give all the same command and files")

        def learner_for(task: Task) -> PPO:
            return PPO(task, config.ppo, task.config.seed, [make(task) for make in parts])

        identity = shareable(kind.name, replace(config, seed=0)), self._robot_digest
        training = Training(learner_for, identity, _was_on_gpu(resumed) if resumed else None)
        self.config, self.task = build_on_device(kind, config, robot, rewards, workers, may_grow, training)
        self.learner = learner_for(self.task)
        self.learner.join(workers)
        self.history: list[Metrics] = []
        self._map_digest = self.task.map_digest()

    def checkpoint(self) -> Checkpoint:
        """All workers must ask for it together."""
        state = self.learner.state_dict()
        robot = self.task.robot
        if self.workers.size > 1:
            for rank, content in enumerate(self.workers.contents(safetensors.torch.save(state))):
                state |= {_own(rank, key): value for key, value in safetensors.torch.load(content).items()}
        return Checkpoint(
            state,
            config_as_dict(self.task.name, self.config),
            self._robot_digest,
            robot.driven_names,
            self.task.reward_weights,
            self.history,
            {name: values for name, values in robot.actuation().items() if name in STANCE},
            self._map_digest,
        )

    def resume(self, earlier: Checkpoint) -> None:
        if earlier.robot not in (None, self._robot_digest) or earlier.joints != self.task.robot.driven_names:
            raise InputError(f"robot {self.config.robot} is not as it was in this run. Restore it, or use --from")
        if earlier.height_map not in (None, self._map_digest):
            if hasattr(self.config, "motion"):
                raise InputError("the motion is not as it was in this run. Give that one as --motion, or use --from")
            if not hasattr(self.config, "map") and not hasattr(self.config, "terrain"):
                raise InputError("the scene's objects are not as they were in this run. Restore them, or use --from")
            kind, flag = ("map", "--map") if hasattr(self.config, "map") else ("height map", "--terrain")
            raise InputError(f"the {kind} is not as it was in this run. Give that map as {flag}, or use --from")
        if earlier.reward_terms != self.task.reward_weights:
            raise InputError("this run had other reward terms. Resume it from the script that began it, or use --from")
        if self.config.ppo.last_iteration < len(earlier.history):
            raise InputError(f"this run has done {len(earlier.history)} iterations. Give ppo.iterations at least that")
        try:
            self.learner.load_state_dict(self._share_of(earlier.state))
        except ValueError as error:
            raise InputError(f"the checkpoint does not fit this task: {error}. Use --from, or train anew") from None
        self.history = earlier.history

    def _share_of(self, state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """With another number of workers than before, episodes start afresh and only what was learned goes on."""
        own = self.learner.state_dict()
        count = sum(key.rpartition("/")[2] == "iteration" for key in state)
        if count in (0, self.workers.size):
            afresh = {key: value for key, value in own.items() if migrations.is_added_state(key)}
            return afresh | {key: state[name] for key in own if (name := _own(self.workers.rank, key)) in state}
        kept = (key for key in state if key.startswith(SHARED_STATE) and not key.endswith("generator"))
        return own | {key: state[key] for key in kept}

    def fine_tune(self, earlier: Checkpoint) -> None:
        """Takes the networks, their normaliser and the curriculum's level; all else starts afresh."""
        if earlier.joints != self.task.robot.driven_names:
            raise InputError("the earlier run's robot has other joints, or another order of them. Train without --from")
        networks = self.learner.networks
        try:
            networks.load_state_dict({key.removeprefix("networks."): value for key, value in earlier.state.items()})
        except ValueError:
            raise InputError(
                "the earlier run's networks have other sizes. Keep ppo.actor, ppo.critic, ppo.memory, "
                "the feet or rotors, a tracker's motion, and whether there is terrain or a height scan"
            ) from None
        networks.weights.copy_(networks.tied(networks.weights))
        self.task.level = float(earlier.state["task.level"])

    def provenance(self) -> dict[str, Any]:
        done = {"workers": self.workers.size, "steps": self.learner.steps, "iterations": self.learner.iteration}
        return provenance_of(self.task, self.config) | done
