"""Teacher to student: the student drives, and learns to do what a policy file would do in its place."""

import math

import numpy as np
import torch
from torch import Tensor

from robo_rl.config import PPOConfig
from robo_rl.errors import InputError
from robo_rl.learn.networks.optimizers import optimizer_for
from robo_rl.learn.onpolicy.other_policy import output_of, require_fit
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.policy.runtime import load_policy
from robo_rl.tasks.task import Controller, Task

STUDENT_NOISE = 0.4  # of its actions; enough to meet mistakes, and to go on exploring afterwards
WARM_UP = 20  # iterations over which the learning rate comes back, once PPO takes over


class Distillation(PPO):
    """Imitates for the first `imitation` share of the iterations, while the critic learns. Then it is plain PPO."""

    def __init__(self, task: Task, config: PPOConfig, seed: int) -> None:
        if type(task.controller).action_for is Controller.action_for:
            raise InputError(f"the task '{task.name}' cannot learn from a teacher. Leave --teacher out")
        super().__init__(task, config, seed)
        self.teacher = load_policy(task.config.teacher)
        require_fit(self.teacher, task, "teacher")
        self.teacher_state = torch.zeros(task.num_envs, *self.teacher.inputs.get("state", (0,)), device=task.device)
        with torch.no_grad():
            self.networks.log_std.clamp_(max=np.log(STUDENT_NOISE))

    @property
    def _since_imitation(self) -> int:
        return self.iteration - math.ceil(self.task.config.imitation * self.config.iterations)

    @property
    def imitating(self) -> bool:
        return self._since_imitation < 0

    @property
    def learning_rate(self) -> float:
        return super().learning_rate * (1.0 if self.imitating else min((self._since_imitation + 1) / WARM_UP, 1.0))

    def iterate(self) -> dict[str, float]:
        # Imitation's gradients are far smaller than PPO's. Scaled by them, PPO's first steps would wreck the student.
        if self._since_imitation == 0:
            self.optimizer = optimizer_for(self.networks, self.config.optimizer)
        return super().iterate()

    def _forget(self, ended: Tensor) -> None:
        super()._forget(ended)
        self.teacher_state[ended] = 0.0

    def _aims(self, actions: Tensor) -> Tensor:
        if not self.imitating:
            return actions
        return self.task.action_for(output_of(self.teacher, self.task, self.teacher_state, noisy=False)).nan_to_num()

    def _actor_loss(
        self, mean: Tensor, aim: Tensor, old_log_prob: Tensor, gain: Tensor, counts: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss, metrics = super()._actor_loss(mean, aim, old_log_prob, gain, counts)
        if not self.imitating:
            return loss, metrics | {"imitation_error": loss.new_zeros(())}
        errors = torch.nn.functional.smooth_l1_loss(mean, aim, reduction="none").mean(1)
        loss = (errors * counts).mean()
        return loss + 0 * self.networks.log_std.sum(), dict.fromkeys(metrics, loss.new_zeros(())) | {
            "imitation_error": loss
        }
