"""Statistics for a handful of seeds. The estimates are those of the rliable library."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from robo_rl.robots.description import Array

RESAMPLES = 10_000
SIGNIFICANCE = 0.05
POWER = 0.8
FEWEST_SEEDS, MOST_SEEDS = 5, 100


@dataclass(frozen=True)
class Interval:
    """A 95% percentile bootstrap interval. From few seeds it is too narrow."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: Array) -> Array:
    """Over the last axis."""
    return np.asarray(stats.trim_mean(scores, 0.25, axis=-1))


def probability_of_improvement(scores: Array, others: Array) -> Array:
    """That one of `scores` is above one of `others`, with a tie as a half. Over the last axis."""
    ranks = stats.rankdata(np.concatenate([scores, others], -1), axis=-1)[..., : (count := scores.shape[-1])]
    return np.asarray((ranks.sum(-1) - count * (count + 1) / 2) / (count * others.shape[-1]))


def bootstrapped(statistic: Callable[..., Array], *samples: Array) -> Interval:
    rng = np.random.default_rng(0)
    values = statistic(*(rng.choice(sample, (RESAMPLES, len(sample))) for sample in samples))
    low, high = np.percentile(values, [2.5, 97.5], method="nearest")
    return Interval(float(statistic(*samples)), float(low), float(high))


def p_value(scores: Array, others: Array) -> float:
    """Of the two-sided Mann-Whitney test, which unlike the bootstrap stays honest with few seeds."""
    both = np.r_[scores, others]
    # With ties SciPy takes the normal approximation, which calls three seeds against three significant.
    permutes = len({*both}) < len(both) <= 40 and min(len(scores), len(others)) > 1
    method = stats.PermutationMethod(rng=0) if permutes else "auto"
    found = float(stats.mannwhitneyu(scores, others, method=method).pvalue)
    return found if math.isfinite(found) else 1.0


def seeds_needed(probability: float, seeds: int, significance: float) -> int | None:
    """In each group, to show a difference like the one that was seen, by Noether's formula. None if over MOST_SEEDS."""
    lead = abs(probability - 0.5) * seeds / (seeds + 1)  # few seeds overstate it
    spread = float(stats.norm.isf(significance / 2) + stats.norm.ppf(POWER)) ** 2 / 6
    return max(math.ceil(spread / lead**2), seeds + 1, FEWEST_SEEDS) if spread < MOST_SEEDS * lead**2 else None
