"""What a check found."""

import math
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Metric:
    value: float  # NaN if nothing was left to measure, which fails
    bound: Literal["max", "min"]
    limit: float
    unit: str
    meaning: str

    @property
    def passed(self) -> bool:
        return bool(self.value <= self.limit if self.bound == "max" else self.value >= self.limit)


@dataclass(frozen=True)
class Report:
    task: str
    robot: str
    engine: str
    seed: int
    trials: int  # in each scenario
    metrics: dict[str, Metric]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(metric.passed for metric in self.metrics.values())

    def as_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        metrics = {
            name: vars(metric)
            | {"value": metric.value if math.isfinite(metric.value) else None, "passed": metric.passed}
            for name, metric in self.metrics.items()
        }
        return {"passed": self.passed, **vars(self), "metrics": metrics, "notes": list(self.notes)}
