"""What an update minimises: the critic's squared error, plus a loss for the actor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from robo_rl.compiler.trace import Scalar, clip, exp, minimum, where

MOST_LOG_RATIO = 10.0
Metrics = dict[str, Tensor]


class Labels(NamedTuple):
    """What a loss knows of a sample besides its action. Each is a tensor over samples, or one traced scalar."""

    log_prob: Any  # of the action, when it was taken
    advantage: Any
    value_target: Any
    weight: Any  # zero for an invalid step


class Loss(ABC):
    @abstractmethod
    def actor_loss(self, mean: Tensor, log_std: Tensor, action: Tensor, labels: Labels) -> tuple[Tensor, Metrics]:
        """`mean` and `log_std` are of the actor's Gaussian now."""

    def __call__(
        self, mean: Tensor, log_std: Tensor, value: Tensor, action: Tensor, labels: Labels
    ) -> tuple[Tensor, Metrics]:
        actor_loss, metrics = self.actor_loss(mean, log_std, action, labels)
        value_loss = ((value - labels.value_target).square() * labels.weight).mean()
        return value_loss + actor_loss, {"value_loss": value_loss, **metrics}


class SampleGradient(NamedTuple):
    """The derivatives of one sample's loss, and its metrics."""

    of_means: list[Scalar]
    of_log_stds: list[Scalar]
    of_value: Scalar
    metrics: dict[str, Scalar]


class CompilableLoss(Loss):
    """A loss that also gives its gradient on traced scalars, from which a kernel is built. It must be hashable."""

    entropy: float  # the weight of the entropy bonus, which is the same for all samples and so is added apart

    @abstractmethod
    def traced(
        self,
        means: list[Scalar],
        inverse_stds: list[Scalar],
        log_std_sum: Scalar,
        value: Scalar,
        action: list[Scalar],
        labels: Labels,
    ) -> SampleGradient: ...


@dataclass(frozen=True)
class ClippedSurrogate(CompilableLoss):
    """PPO's loss. A change to one of its two forms must be made in the other; a test holds them equal."""

    bound: float  # on the change of an action's probability, as a share
    entropy: float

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

    def traced(
        self,
        means: list[Scalar],
        inverse_stds: list[Scalar],
        log_std_sum: Scalar,
        value: Scalar,
        action: list[Scalar],
        labels: Labels,
    ) -> SampleGradient:
        log_prob, advantage, value_target, weight = labels
        scores = [(taken - mean) * scale for taken, mean, scale in zip(action, means, inverse_stds, strict=True)]
        log_ratio = -0.5 * sum(score * score for score in scores) - log_std_sum - log_prob
        ratio = exp(minimum(MOST_LOG_RATIO, log_ratio))
        is_clipped = clip(ratio, 1 - self.bound, 1 + self.bound) * advantage < ratio * advantage
        slope = where(is_clipped, 0.0, where(log_ratio > MOST_LOG_RATIO, 0.0, -advantage * ratio))
        error = value - value_target
        return SampleGradient(
            of_means=[slope * score * scale for score, scale in zip(scores, inverse_stds, strict=True)],
            of_log_stds=[slope * (score * score - 1) for score in scores],
            metrics={
                "value_loss": error * error * weight,
                "kl": (ratio - 1 - log_ratio) * weight,
                "clip_fraction": where(abs(ratio - 1) > self.bound, weight, 0.0),
            },
            of_value=2 * error * weight,
        )
