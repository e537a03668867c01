"""What a check found."""

import html
import json
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal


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


def _text(number: float, digits: int) -> str:
    return f"{number:.0f}" if 1000 <= number < 1e9 else f"{number:.{digits}g}"


@dataclass(frozen=True)
class Report:
    COLUMNS: ClassVar = ("metric", "value", "limit", "unit", "result", "meaning")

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

    @property
    def heading(self) -> str:
        return f"{self.task} on {self.robot}, in {self.engine}: {self.trials} trials per scenario, seed {self.seed}"

    @property
    def verdict(self) -> str:
        return "PASS" if self.passed else f"FAIL: {', '.join(name for name, m in self.metrics.items() if not m.passed)}"

    def rows(self) -> list[tuple[str, ...]]:
        signs = {"max": "<=", "min": ">="}
        results = {True: "pass", False: "FAIL"}
        return [
            (name, _text(m.value, 3), f"{signs[m.bound]} {_text(m.limit, 6)}", m.unit, results[m.passed], m.meaning)
            for name, m in self.metrics.items()
        ]

    def as_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2, allow_nan=False)

    def as_html(self) -> str:
        def tagged(tag: str, *texts: str) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = [tagged("th", *self.COLUMNS), *(tagged("td", *row) for row in self.rows())]
        style = "body{font-family:sans-serif;margin:2em}td,th{padding:.3em 1em .3em 0;text-align:left}"
        return (
            f'<!doctype html><meta charset="utf-8">{tagged("title", self.heading)}<style>{style}</style>'
            f"{tagged('h1', self.verdict)}{tagged('p', self.heading, *self.notes)}"
            f"<table><tr>{'<tr>'.join(rows)}</table>"
        )

    def as_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        metrics = {
            name: vars(metric)
            | {"value": metric.value if math.isfinite(metric.value) else None, "passed": metric.passed}
            for name, metric in self.metrics.items()
        }
        return {"passed": self.passed, **vars(self), "metrics": metrics, "notes": list(self.notes)}
