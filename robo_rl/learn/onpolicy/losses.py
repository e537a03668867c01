"""What an update minimises: the critic's squared error, plus a loss for the actor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.compiler.mlp_ir import TracedLoss
from robo_rl.compiler.trace import clip, exp, minimum, where

MOST_LOG_RATIO = 10.0
Metrics = dict[str, Tensor]


class Labels(NamedTuple):
    """What a loss knows of a sample besides its action. Each has one number for each sample."""

    log_prob: Tensor  # of the action, when it was taken
    advantage: Tensor
    value_target: Tensor
    weight: Tensor  # zero for an invalid step


class Loss(ABC):
    """It must be hashable, as its kernel is kept by it."""

    entropy = 0.0  # the weight of the entropy bonus, which is the same for all samples and so is not traced
    traced_metrics: tuple[str, ...] = ()

    def traced(self, actions: int) -> TracedLoss | None:
        """One sample's gradient on traced scalars, from which a kernel is built. None leaves it to autograd.

        Its labels are the action and then `Labels`. Shared are exp(-log_std), and then the sum of `log_std`.
        Its sums are the gradient by `log_std`, and then the `traced_metrics`.
        """
        return None

    @abstractmethod
    def actor_loss(self, mean: Tensor, log_std: Tensor, action: Tensor, labels: Labels) -> tuple[Tensor, Metrics]:
        """`mean` and `log_std` are of the actor's Gaussian now."""

    def __call__(
        self, mean: Tensor, log_std: Tensor, value: Tensor, action: Tensor, labels: Labels
    ) -> tuple[Tensor, Metrics]:
        actor_loss, metrics = self.actor_loss(mean, log_std, action, labels)
        value_loss = ((value - labels.value_target).square() * labels.weight).mean()
        return value_loss + actor_loss, {"value_loss": value_loss, **metrics}


@dataclass(frozen=True)
class ClippedSurrogate(Loss):
    """PPO's loss. A change to one of its two forms must be made in the other; a test holds them equal."""

    bound: float  # on the change of an action's probability, as a share
    entropy: float = 0.0
    traced_metrics = ("value_loss", "kl", "clip_fraction")

    def actor_loss(self, mean: Tensor, log_std: Tensor, action: Tensor, labels: Labels) -> tuple[Tensor, Metrics]:
        scores = (action - mean) * (-log_std).exp()
        log_ratio = -0.5 * scores.square().sum(1) - log_std.sum() - labels.log_prob
        ratio = log_ratio.clamp(max=MOST_LOG_RATIO).exp()
        free = ratio * labels.advantage
        clipped = ratio.clamp(1 - self.bound, 1 + self.bound) * labels.advantage
        with torch.no_grad():
            metrics = {
                "kl": ((ratio - 1 - log_ratio) * labels.weight).mean(),
                "clip_fraction": (((ratio - 1).abs() > self.bound) * labels.weight).mean(),
            }
        return -torch.minimum(free, clipped).mean() - self.entropy * log_std.sum(), metrics

    def traced(self, actions: int) -> TracedLoss:
        means, (value,), labels, shared = TracedLoss.inputs([actions, 1, actions + len(Labels._fields), actions + 1])
        *action, log_prob, advantage, value_target, weight = labels
        *inverse_stds, log_std_sum = shared
        scores = [(taken - mean) * scale for taken, mean, scale in zip(action, means, inverse_stds, strict=True)]
        log_ratio = -0.5 * sum(score * score for score in scores) - log_std_sum - log_prob
        ratio = exp(minimum(MOST_LOG_RATIO, log_ratio))
        is_clipped = clip(ratio, 1 - self.bound, 1 + self.bound) * advantage < ratio * advantage
        slope = where(is_clipped, 0.0, where(log_ratio > MOST_LOG_RATIO, 0.0, -advantage * ratio))
        error = value - value_target
        of_means = [slope * score * scale for score, scale in zip(scores, inverse_stds, strict=True)]
        of_log_stds = [slope * (score * score - 1) for score in scores]
        value_loss = error * error * weight
        kl = (ratio - 1 - log_ratio) * weight
        clip_fraction = where(abs(ratio - 1) > self.bound, weight, 0.0)
        gradients = [of_means, [2 * error * weight]]
        return TracedLoss([means, [value]], labels, shared, gradients, [*of_log_stds, value_loss, kl, clip_fraction])
