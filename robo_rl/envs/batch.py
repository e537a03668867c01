"""A task that resets its environments as they end, and writes a foreign network as a policy file."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robo_rl.errors import InputError, first_line
from robo_rl.files import PathLike, claim_output
from robo_rl.learn.device_selection import build_on_device
from robo_rl.learn.export import export_policy
from robo_rl.learn.networks.actor_critic import NormalizedActor
from robo_rl.learn.resolving import resolve
from robo_rl.learn.session import provenance_of
from robo_rl.learn.workers import ALONE
from robo_rl.settings import flattened
from robo_rl.tasks import find_task
from robo_rl.tasks.failure import Earnings
from robo_rl.tasks.task import Reward, Task

OF_OUR_LEARNER = ("ppo.", "teacher", "imitation", "residual", "camera")
DISCOUNT = 0.99  # the usual one of other learners


class Outcome(NamedTuple):
    """One row per environment. Observations hold the actor's part, and then the privileged one."""

    observation: Tensor  # of the state that the step reached
    reward: Tensor
    terminated: Tensor
    truncated: Tensor  # by the time limit, or as the physics diverged


class Batch:
    def __init__(
        self,
        task: PathLike | type[Task],
        robot: PathLike | None = None,
        level: float = 1.0,
        rewards: Sequence[Reward] = (),
        **settings: Any,
    ) -> None:
        """`settings` are those of `train`. The curriculum is uniform unless they say otherwise."""
        kind = find_task(task)
        changes = {"curriculum": "uniform"} | flattened(settings)
        if idle := [name for name in changes if name.startswith(OF_OUR_LEARNER)]:
            raise InputError(f"'{idle[0]}' is a setting of robo-rl's own learner, and would do nothing. Leave it out")
        config, model = resolve(kind, None, changes | ({} if robot is None else {"robot": str(robot)}), resume=False)
        may_grow = "num_envs" not in changes
        self.task_config, self.task = build_on_device(kind, config, model, rewards, ALONE, may_grow)
        self.level = level
        total = self._restart(None).shape[1]
        self.observation_size = total - sum(part.shape[1] for part in self.task.privileged())

    @property
    def level(self) -> float:
        """The difficulty of pushes and throws, from 0 to 1. Our own learner raises it over the first 40% of a run."""
        return self.task.level

    @level.setter
    def level(self, level: float) -> None:
        if not 0 <= level <= 1:
            raise InputError(f"the level must be from 0 to 1, not {level}")
        self.task.level = float(level)
        self.task.publish_level()

    @torch.no_grad()
    def hints(self) -> Tensor:
        """(N, k): what the last k actions should be for the latest observations. Most tasks have none."""
        return self.task.hints()

    @torch.no_grad()
    def _restart(self, seed: int | None) -> Tensor:
        world = self.task.world
        if seed is not None:
            world.generator.manual_seed(seed)
        world.tick = int(self.task.num_envs == 1)  # at tick 0, first episodes are cut short at random
        self.task.running.zero_()
        self._earnings = Earnings(self.task.num_envs, self.task.device)
        return self.task.reset_ended()

    @torch.no_grad()
    def _advance(self, actions: Tensor) -> Outcome:
        if actions.shape != self.task.action.shape:
            raise InputError(f"the actions have the shape {tuple(actions.shape)}. Give {tuple(self.task.action.shape)}")
        step = self.task.step(actions)
        self._earnings.add(step.reward[None], (step.valid & ~step.failed)[None])
        # Other learners take a failure to be worth nothing, so what it is worth goes into its reward.
        reward = step.reward + self._earnings.failure_value(DISCOUNT) * step.failed
        self._earnings.forget(~self.task.running)
        return Outcome(step.observation, reward, step.failed, ~self.task.running & ~step.failed)

    @torch.no_grad()
    def _renewed(self, outcome: Outcome) -> Tensor:
        """The next observations, after starting new episodes where they ended."""
        return outcome.observation if self.task.running.all() else self.task.reset_ended()

    def export(self, network: nn.Module, path: PathLike, overwrite: bool = False) -> Path:
        """Writes a policy file. `network` maps a batch of observations, as the environment gives them, to actions."""
        if not overwrite and Path(path).exists():
            raise InputError(f"{path} exists. Choose another name, or pass overwrite=True")
        network = deepcopy(network).cpu().eval()
        wanted = (2, self.task.controller.action_size)
        try:
            found = getattr(network(torch.zeros(2, self.observation_size)), "shape", None)
        except (RuntimeError, TypeError) as error:
            found = first_line(error)
        if found != wanted:
            raise InputError(
                f"the network must map (N, {self.observation_size}) observations to one tensor of (N, {wanted[1]}) "
                f"actions, with no privileged input. For N = 2 it gave: {found}"
            )
        provenance: dict[str, Any] = provenance_of(self.task, self.task_config) | {"learner": "external"}
        del provenance["config"]["ppo"]
        path = claim_output(path, overwrite=overwrite)
        export_policy(self.task, NormalizedActor(nn.Identity(), network), path, provenance)
        return path
