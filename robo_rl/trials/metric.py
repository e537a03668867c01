"""A figure that trials measure, and its limit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Bound = Literal["max", "min"]
ByTrial = Mapping[str, Any]
Statistic = Callable[[Any], Any]


@dataclass(frozen=True)
class Metric:
    value: float  # NaN if nothing was left to measure, which fails
    bound: Bound
    limit: float
    unit: str
    meaning: str
    # By scenario: each trial's own value, or whether it counts. The report's worst trial is chosen by these.
    by_trial: ByTrial = field(default_factory=dict, repr=False, compare=False)

    @staticmethod
    def of(statistic: Statistic, by_trial: ByTrial, bound: Bound, limit: float, unit: str, meaning: str) -> "Metric":
        """A statistic of one scenario's trials."""
        return Metric(float(statistic(*by_trial.values())), bound, limit, unit, meaning, by_trial)

    @property
    def passed(self) -> bool:
        return bool(self.value <= self.limit if self.bound == "max" else self.value >= self.limit)

    def as_dict(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "by_trial"}
        return plain | {"value": self.value if math.isfinite(self.value) else None, "passed": self.passed}
