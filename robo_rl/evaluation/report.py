"""What a check found."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from robo_rl.errors import unknown
from robo_rl.trials.confidence import THRESHOLD, Rate
from robo_rl.trials.metric import Metric


@dataclass(frozen=True)
class Margin:
    unit: str
    takes: float  # the hardest level up to which enough trials succeed
    fails_at: float | None  # the next one; None if it took them all
    trained: float | None  # the hardest level in training, if the file says
    curve: list[tuple[float, Rate]]  # from the nominal level on

    @property
    def fails_within_training(self) -> bool:
        if self.fails_at is None or self.trained is None:
            return False
        return (self.trained - self.fails_at) * (self.fails_at - self.curve[0][0]) >= 0

    def as_dict(self) -> dict[str, Any]:
        curve = [{"level": level, "successes": rate.successes, "trials": rate.trials} for level, rate in self.curve]
        return vars(self) | {"fails_within_training": self.fails_within_training, "curve": curve}


@dataclass(frozen=True)
class Combination:
    levels: dict[str, float]  # by factor
    rate: Rate
    randomize: dict[str, list[float]]  # the ranges that training must widen to hold it


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


def _text(number: float | None, digits: int = 3) -> str:
    return "-" if number is None else f"{number:.0f}" if 1000 <= number < 1e9 else f"{number:.{digits}g}"


def _rows(metrics: Mapping[str, Metric]) -> list[tuple[str, ...]]:
    signs = {"max": "<=", "min": ">="}
    results = {True: "pass", False: "FAIL"}
    return [
        (name, _text(m.value), f"{signs[m.bound]} {_text(m.limit, 6)}", m.unit, results[m.passed], m.meaning)
        for name, m in metrics.items()
    ]


@dataclass(frozen=True)
class Report:
    """`metrics` alone decide the verdict. `stress` repeats those of them that are loads on the hardware."""

    COLUMNS: ClassVar = ("metric", "value", "limit", "unit", "result", "meaning")

    task: str
    robot: str
    engine: str
    seed: int
    trials: int  # in each scenario
    metrics: dict[str, Metric]
    notes: tuple[str, ...] = ()
    threshold: float = THRESHOLD
    rates: dict[str, Rate] = field(default_factory=dict)  # by scenario
    stress: dict[str, Metric] = field(default_factory=dict)
    margins: dict[str, Margin] = field(default_factory=dict)
    worst_combination: Combination | None = None
    worst_trial: Any = field(default=None, repr=False, compare=False)  # for the page
    setups: dict[str, str] = field(default_factory=dict, repr=False)  # by scenario: what is done to the robot
    policy: str = ""  # the file's name
    digest: str = ""  # its SHA-256
    date: str = field(default="", compare=False)  # ISO 8601, in UTC

    @property
    def passed(self) -> bool:
        return not self.failed

    @property
    def failed(self) -> tuple[str, ...]:
        return tuple(name for name, metric in self.metrics.items() if not metric.passed)

    @property
    def heading(self) -> str:
        return f"{self.task} on {self.robot}, in {self.engine}: {self.trials} trials per scenario, seed {self.seed}"

    @property
    def verdict(self) -> str:
        return "PASS" if self.passed else f"FAIL: {', '.join(self.failed)}"

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def waived(self, name: str) -> Self:
        """With a note in place of this limit. An unknown one is only noted, or the trials would be lost."""
        if (metric := self.metrics.get(name)) is None:
            return self.with_notes(f"nothing was waived for an {unknown('limit', name, self.metrics)}")
        metrics, stress = ({key: part[key] for key in part if key != name} for part in (self.metrics, self.stress))
        note = f"'{name}' was waived. It is {metric.value:.3g}, and its limit is {metric.limit:g} {metric.unit}"
        return replace(self, metrics=metrics, stress=stress).with_notes(note)

    def rows(self) -> list[tuple[str, ...]]:
        return _rows(self.metrics)

    def tables(self) -> Iterator[Table]:
        rates: list[tuple[str, ...]] = [
            (name, str(rate), f"{rate.low:.3f} to {rate.high:.3f}", rate.meaning) for name, rate in self.rates.items()
        ]
        yield Table("Success", ("scenario", "succeeded", "95% interval", "a success"), rates)
        limits = {name: metric for name, metric in self.metrics.items() if name not in self.stress}
        yield Table("Limits", self.COLUMNS, _rows(limits))
        if self.stress:
            yield Table("Hardware stress", self.COLUMNS, _rows(self.stress))
        if worst := self.worst_combination:
            rows: list[tuple[str, ...]] = [
                (name, m.unit, *map(_text, (m.curve[0][0], m.trained, m.takes, m.fails_at, worst.levels[name])))
                for name, m in self.margins.items()
            ]
            yield Table(
                f"Margins. In the worst combination, {worst.rate} trials succeed",
                ("factor", "unit", "nominal", "trained to", "takes alone", "fails at", "worst combination"),
                rows,
            )

    def as_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2, allow_nan=False)

    def as_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        facts = ("passed", "policy", "digest", "task", "robot", "engine", "seed", "trials")
        plain = {name: getattr(self, name) for name in facts}
        parts = {
            part: {name: entry.as_dict() for name, entry in getattr(self, part).items()}
            for part in ("metrics", "rates", "stress", "margins")
        }
        worst = self.worst_combination
        combination = worst and vars(worst) | {"rate": worst.rate.as_dict()}
        return plain | {"threshold": self.threshold, **parts, "worst_combination": combination, "notes": [*self.notes]}
