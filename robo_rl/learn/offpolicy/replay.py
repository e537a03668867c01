"""Stored steps, drawn half from the operator's and half from all."""

from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.datasets.episode import Outcome
from robo_rl.learn.offpolicy.config import OffPolicyConfig


class Steps(NamedTuple):
    """One row a step. Values are from 0 to 1: a reward counts 1 - discount, and success is worth 1 for ever."""

    features: Tensor
    action: Tensor
    gain: Tensor  # the discounted rewards up to `later`
    later: Tensor  # the features `lookahead` steps on, or sooner at an end or a change of driver
    discount: Tensor  # of the value at `later`; zero if nothing follows
    by_operator: Tensor
    worth_copying: Tensor  # the operator's, in an episode that didn't fail
    chunk: Tensor  # (step, chunk, action): this action and the same driver's next ones, of which the last repeats


def steps_of(
    features: Tensor, actions: Tensor, rewards: Tensor, by_operator: Tensor, outcome: Outcome, config: OffPolicyConfig
) -> Steps:
    """From an episode's rows. A row's reward is for its readings, and so for the action before."""
    last = len(rewards) - 1
    gamma = config.discount
    now = torch.arange(last)
    stint = torch.cat([now.new_zeros(1), (by_operator[1:] != by_operator[:-1]).cumsum(0)])
    stint_end = torch.searchsorted(stint, stint, right=True)[:-1]
    later = torch.minimum(now + config.lookahead, stint_end).clamp(max=last)
    ahead = now[:, None] + 1 + torch.arange(config.lookahead)
    counted = (ahead <= later[:, None]) * gamma ** torch.arange(config.lookahead)
    gain = (1 - gamma) * (rewards[ahead.clamp(max=last)] * counted).sum(1)
    discount = gamma ** (later - now)
    ends = (later == last) & (outcome != "cut")
    gain = gain + ends * discount * (outcome == "success")
    chunk = actions[torch.minimum(now[:, None] + torch.arange(config.chunk), stint_end[:, None] - 1)]
    operated = by_operator[:-1]
    copied = operated & (outcome != "failure")
    return Steps(features[:-1], actions[:-1], gain, features[later], discount * ~ends, operated, copied, chunk)


class Replay:
    """The replay buffer: whole episodes, by their number."""

    def __init__(self, blur: float = 1.0) -> None:
        self.blur = blur  # scales the noise that a method adds to the features
        self.episodes: dict[int, Steps] = {}
        self._joined: tuple[list[int], Steps, Tensor, Tensor] | None = None

    def __len__(self) -> int:
        return sum(len(steps.gain) for steps in self.episodes.values())

    def _all(self) -> tuple[Steps, Tensor, Tensor]:
        if self._joined is None or self._joined[0] != [*self.episodes]:
            steps = Steps(*map(torch.cat, zip(*self.episodes.values(), strict=True)))
            operated, copied = (mask.nonzero()[:, 0] for mask in (steps.by_operator, steps.worth_copying))
            self._joined = [*self.episodes], steps, operated, copied
        return self._joined[1:]

    @property
    def has_examples(self) -> bool:
        return bool(len(self) and len(self._all()[2]))

    def mixed(self, count: int, generator: torch.Generator) -> Steps:
        steps, operated, _ = self._all()
        rows = torch.randint(len(steps.gain), (count,), generator=generator)
        if len(operated):
            rows[: count // 2] = operated[torch.randint(len(operated), (count // 2,), generator=generator)]
        return Steps(*(column.index_select(0, rows) for column in steps))

    def examples(self, count: int, generator: torch.Generator) -> Steps:
        steps, _, copied = self._all()
        rows = copied[torch.randint(len(copied), (count,), generator=generator)]
        return Steps(*(column.index_select(0, rows) for column in steps))
