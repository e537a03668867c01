"""Improves any policy file: PPO learns a correction to what the file does."""

import torch
from torch import Tensor

from robo_rl.config import PPOConfig
from robo_rl.learn.graphs import Graph
from robo_rl.learn.onpolicy.other_policy import output_of, require_fit
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.policy.runtime import load_policy
from robo_rl.tasks.task import Task


class Residual(PPO):
    def __init__(self, task: Task, config: PPOConfig, seed: int) -> None:
        super().__init__(task, config, seed)
        self.base = load_policy(task.config.residual)
        require_fit(self.base, task, "residual")
        self.base_state = torch.zeros(task.num_envs, *self.base.inputs.get("state", (0,)), device=task.device)

    def _forget(self, ended: Tensor) -> None:
        super()._forget(ended)
        self.base_state[ended] = 0.0

    def _applied(self, action: Tensor, aim: Tensor) -> tuple[Tensor, Tensor | None]:
        return action * self.task.config.residual_scale, output_of(self.base, self.task, self.base_state, noisy=True)

    def fronts(self) -> list[Graph]:
        return [Graph.of(self.base).as_base(self.task.controller.output)]

    def sensors(self) -> dict[str, object]:
        return self.base.metadata.sensors
