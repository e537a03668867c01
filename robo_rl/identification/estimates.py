"""What a fit found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robo_rl.robots.description import Array

HELD_OUT_EVERY = 4  # blocks


@dataclass(frozen=True)
class Estimate:
    value: float
    unit: str
    model: float  # what the robot's file says
    interval: tuple[float, float] | None = None  # 95%
    doubt: str | None = None  # why the data does not determine it

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"determined": self.doubt is None}


@dataclass(frozen=True)
class Comparison:
    """One signal on held-out blocks, which NaN separates."""

    unit: str
    dt: float
    measured: Array
    before: Array  # by the robot's file
    after: Array  # by the fit

    def errors(self) -> dict[str, float]:
        """Root mean square."""
        predictions = {"before": self.before, "after": self.after}
        return {name: float(np.sqrt(np.nanmean((x - self.measured) ** 2))) for name, x in predictions.items()}


@dataclass(frozen=True)
class Fit:
    estimates: dict[str, Estimate]
    held_out: dict[str, Comparison]
    stretches: list[dict[str, Any]]  # log, start and end
    summary: dict[str, Any]  # the values under their usual names
    robot_file: dict[str, Any]
    notes: list[str] = field(default_factory=list)


def joined(blocks: Array) -> Array:
    """(block, step) to one row, with NaN between the blocks."""
    return np.pad(blocks, ((0, 0), (0, 1)), constant_values=np.nan).ravel()


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def spread(estimate: Estimate, least: float, undetermined: float) -> list[float]:
    """A range of scales about an estimate: twice its interval, and at least `least` either way."""
    width = undetermined
    if estimate.doubt is None and estimate.interval and estimate.value > 0:
        width = min(max(least, (estimate.interval[1] - estimate.interval[0]) / estimate.value), undetermined)
    return [round(1 - width, 2), round(1 + width, 2)]
