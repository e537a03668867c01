"""The policies of a teaching run that are compared, their scores, and which of them is the best."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from robo_rl.errors import InputError, first_line
from robo_rl.learn.tensor_files import read_tensors, write_tensors

START = 0  # the starting policy's number
CONFIDENCE = 0.95  # that a policy succeeds more often than the starting one, before it takes its place


@dataclass
class Candidate:
    number: int
    updates: int
    weights: Tensor | None = field(default=None, compare=False)  # None adds nothing to the base policy
    successes: int = 0
    trials: int = 0
    has_won: bool = False  # under other conditions, so it stays the best until it does worse than the starting policy

    @property
    def rank(self) -> tuple[float, int]:
        """The success rate to expect after its trials. Of two equals, the later has learned from more."""
        return (self.successes + 1) / (self.trials + 2), self.updates

    @property
    def score(self) -> str:
        return f"{self.successes} of {self.trials} trials" if self.trials else "not tried yet"

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "weights"}


def chance_better(one: Candidate, other: Candidate) -> float:
    """That `one` has the higher success rate, if any rate was as likely as another before the trials."""
    draws = one.trials + 1
    total = one.trials + other.trials + 2
    successes = one.successes + other.successes + 1
    ways = sum(math.comb(successes, k) * math.comb(total - successes, draws - k) for k in range(one.successes + 1))
    return ways / math.comb(total, draws)


@dataclass
class Scores:
    conditions: dict[str, Any]  # under which the scores hold
    start: Candidate | None  # None in a run from nothing
    learned: list[Candidate]  # the newest is last

    @property
    def candidates(self) -> list[Candidate]:
        return [self.start, *self.learned] if self.start else self.learned

    @property
    def best(self) -> Candidate | None:
        return max(filter(self._beats_start, self.learned), key=lambda candidate: candidate.rank, default=self.start)

    def _beats_start(self, candidate: Candidate) -> bool:
        return not self.start or chance_better(candidate, self.start) >= (0.5 if candidate.has_won else CONFIDENCE)

    def with_candidate(self, updates: int, weights: Tensor) -> "Scores":
        """Of those learned before, only the strongest stays. Weights that are entered already are not again."""
        if self.candidates and self.candidates[-1].updates == updates:
            return self
        known = [candidate for candidate in self.learned if candidate.trials or candidate.has_won]
        known.sort(key=lambda candidate: (self._beats_start(candidate), candidate.rank))
        number = max((candidate.number for candidate in self.learned), default=START) + 1
        return replace(self, learned=[*known[-1:], Candidate(number, updates, weights.clone())])

    def under(self, conditions: dict[str, Any]) -> "Scores":
        """Scores say nothing of another world, so they begin anew there."""
        if conditions == self.conditions:
            return self
        start = self.start and replace(self.start, successes=0, trials=0)
        best = self.best
        winners = [replace(best, successes=0, trials=0, has_won=True)] if best and best is not self.start else []
        return Scores(conditions, start, winners)

    def summary(self) -> str:
        best = self.best
        start = self.start
        if not best:
            return "Nothing has been learned yet"
        if best is not start:
            beside = f"The starting policy: {start.score}" if start else "The run began from nothing"
            return f"The best policy is that after {best.updates:,} updates: {best.score}. {beside}"
        text = f"The best policy is still the starting one: {best.score}"
        if not self.learned:
            return text
        rival = max(self.learned, key=lambda candidate: (candidate.trials > 0, candidate.rank))
        return f"{text}. That after {rival.updates:,} updates has not shown itself better: {rival.score}"

    def save(self, path: Path) -> None:
        weights = {
            str(candidate.number): candidate.weights for candidate in self.candidates if candidate.weights is not None
        }
        candidates = [candidate.as_dict() for candidate in self.candidates]
        write_tensors(path, weights, {"conditions": self.conditions, "entrants": candidates})

    @staticmethod
    def load(path: Path, size: int) -> "Scores":
        """`size` is the number of an actor's weights."""
        weights, header = read_tensors(path)
        try:
            conditions = dict(header["conditions"])
            candidates = [_candidate(each, weights) for each in header["entrants"]]
            if any(values.shape != (size,) or not values.isfinite().all() for values in weights.values()):
                raise ValueError("its weights are another network's")
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise InputError(f"{path} does not fit ({first_line(error)}). Restore it, or move it away") from None
        start = next((candidate for candidate in candidates if candidate.number == START), None)
        return Scores(conditions, start, [candidate for candidate in candidates if candidate is not start])


def _candidate(entry: dict[str, Any], weights: dict[str, Tensor]) -> Candidate:
    number, updates, successes, trials = (int(entry[key]) for key in ("number", "updates", "successes", "trials"))
    if not 0 <= successes <= trials <= 10**4:
        raise ValueError("a score is out of range")
    return Candidate(
        number, updates, weights[str(number)] if updates else None, successes, trials, bool(entry["has_won"])
    )
