"""Gymnasium's interfaces. An observation is what a robot can sense; `info["privileged"]` has more, for a critic."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from robo_rl.envs.batch import Batch, Outcome
from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.tasks.task import Task

Info = dict[str, Any]


class _InArrays(Batch):
    def __init__(self, task: PathLike | type[Task], num_envs: int, render_mode: str | None, settings: Info) -> None:
        if render_mode is not None:
            raise InputError("these environments draw nothing. Export the policy, and watch it with 'robo-rl play'")
        Batch.__init__(self, task, **{"device": "cpu", **settings}, num_envs=num_envs)
        limit = self.task.controller.action_limit
        self.observation_space: Space[Any] = Box(-np.inf, np.inf, (self.observation_size,))
        self.action_space: Space[Any] = Box(-limit, limit, (self.task.controller.action_size,))

    def _split(self, observation: Tensor) -> tuple[np.ndarray, np.ndarray]:
        values = observation.cpu().numpy()
        return values[:, : self.observation_size].copy(), values[:, self.observation_size :].copy()

    def _act(self, actions: Any) -> Outcome:
        return self._advance(torch.tensor(np.asarray(actions, np.float32)))


class GymEnv(_InArrays, gymnasium.Env):
    def __init__(self, task: PathLike | type[Task], render_mode: str | None = None, **settings: Any) -> None:
        if "num_envs" in settings:
            raise InputError("this is one environment. For several, use gymnasium.make_vec")
        super().__init__(task, 1, render_mode, settings)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        gymnasium.Env.reset(self, seed=seed)
        observation, privileged = self._split(self._restart(seed))
        return observation[0], {"privileged": privileged[0]}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        outcome = self._act(np.asarray(action)[None])
        observation, privileged = self._split(outcome.observation)
        ending = bool(outcome.terminated), bool(outcome.truncated)
        return observation[0], float(outcome.reward), *ending, {"privileged": privileged[0]}


class GymVectorEnv(_InArrays, VectorEnv):
    """An environment resets in the step that ends its episode, whose last observation is in `info["final_obs"]`."""

    def __init__(
        self, task: PathLike | type[Task], num_envs: int = 1, render_mode: str | None = None, **settings: Any
    ) -> None:
        super().__init__(task, num_envs, render_mode, settings)
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = spaces = self.observation_space, self.action_space
        self.observation_space, self.action_space = (batch_space(space, num_envs) for space in spaces)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        if options and "reset_mask" in options:
            raise InputError("environments reset by themselves as they end. Leave reset_mask out")
        VectorEnv.reset(self, seed=seed)
        return self._shown(self._restart(seed))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        outcome = self._act(actions)
        reward, terminated, truncated = (values.cpu().numpy() for values in outcome[1:])
        observation, info = self._shown(self._renewed(outcome))
        if (ended := terminated | truncated).any():
            last, privileged = self._split(outcome.observation)
            final = np.full(self.num_envs, None)
            for index in np.flatnonzero(ended):
                final[index] = last[index]
            info |= {"final_obs": final, "final_info": {"privileged": privileged, "_privileged": ended}}
            info |= {"_final_obs": ended, "_final_info": ended}
        return observation, reward, terminated, truncated, info

    def _shown(self, observation: Tensor) -> tuple[np.ndarray, Info]:
        sensed, privileged = self._split(observation)
        return sensed, {"privileged": privileged, "_privileged": np.ones(self.num_envs, bool)}
