"""rsl_rl's interface. The observation groups are `actor`, which a robot can sense, and `critic`, which has more."""

from typing import Any

import torch
from rsl_rl.env import VecEnv
from tensordict import TensorDict
from torch import Tensor

from robo_rl.envs.batch import Batch
from robo_rl.learn.session import shareable


class RslRlEnv(Batch, VecEnv):
    def __init__(self, task: str, *arguments: Any, reward_scale: float = 0.1, **settings: Any) -> None:
        """A step's reward is about 4, and rsl_rl clips changes of value at 0.2: hence `reward_scale`."""
        super().__init__(task, *arguments, **settings)
        self.num_envs, self.num_actions = self.task.action.shape
        self.device = self.task.device
        self.cfg = shareable(self.task.name, self.task_config)
        self.reward_scale = reward_scale
        self.max_episode_length = max(round(self.task_config.episode_seconds / self.task.dt), 1)
        self._observation = self._restart(self.task_config.seed)

    @property
    def episode_length_buf(self) -> Tensor:
        return (self.max_episode_length - self.task.steps_left).long()

    @episode_length_buf.setter
    def episode_length_buf(self, lengths: Tensor) -> None:
        self.task.steps_left[:] = self.max_episode_length - lengths

    def get_observations(self) -> TensorDict:
        return self._grouped(self._observation)

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        with torch.inference_mode(False):  # or the task would keep tensors that can't be changed outside of it
            outcome = self._advance(actions)
            self._observation = self._renewed(outcome)
        extras = {"time_outs": outcome.truncated, "final_obs": self._grouped(outcome.observation)}
        ended = outcome.terminated | outcome.truncated
        return self.get_observations(), outcome.reward * self.reward_scale, ended, extras

    def _grouped(self, observation: Tensor) -> TensorDict:
        return TensorDict({"actor": observation[:, : self.observation_size], "critic": observation}, [self.num_envs])
