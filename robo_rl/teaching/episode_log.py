"""Writes episodes on a thread of its own, so that a slow disk never holds up the robot, and sums each one up."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.datasets.dataset import Dataset, Journal
from robo_rl.datasets.episode import Episode, Outcome
from robo_rl.errors import InputError, first_line

UNSURE_ROWS = 2  # before a marked success, which are marked neither way


def by_policy(episode: Episode) -> NDArray[np.bool_]:
    """The rows that the policy drove. In a demonstration nobody drives those that the operator doesn't."""
    return np.isfinite(episode.columns["policy_action"]).all(1) & ~episode.columns["intervention"]


def summary(number: int, episode: Episode) -> dict[str, Any]:
    return {
        "number": number,
        "outcome": episode.outcome,
        "rows": len(episode),
        "operated": int(episode.columns["intervention"].sum()),
        "by_policy": int(by_policy(episode).sum()),
        "is_trial": "trial" in episode.columns,
    }


class EpisodeLog:
    def __init__(self, dataset: Dataset, journal: Journal, on_failure: Callable[[str], None]) -> None:
        self.dataset = dataset
        self.journal = journal
        self.on_failure = on_failure
        self.notes = dataset.notes()
        self._notes_lock = threading.Lock()
        self._summaries = [summary(number, dataset.episode(number)) for number in dataset.numbers()]
        self.version = 0  # of the history
        self._writer = ThreadPoolExecutor(1, "log")

    def append(self, row: Mapping[str, Any]) -> None:
        self._later(lambda: self.journal.append(row))

    def finish(self, outcome: Outcome, discarded: bool = False) -> None:
        def added(number: int) -> None:
            self._summaries.append(summary(number, self.dataset.episode(number)))
            self.version += 1
            if discarded:
                self.keep(number, False)

        self._later(lambda: self.journal.finish(outcome, added))

    def _later(self, write: Callable[[], object]) -> None:
        def guarded() -> None:
            try:
                write()
            except (OSError, InputError) as error:
                self.on_failure(f"cannot record to {self.dataset.path}: {first_line(error)}. Make room, and go on")

        self._writer.submit(guarded)

    def wait(self) -> None:
        self._writer.submit(int).result()

    def history(self) -> list[dict[str, Any]]:
        with self._notes_lock:
            starts: dict[int, int | None] = {}  # of the marked success; None if it is marked as having none
            for (number, row), shows in sorted(self.notes.marks.items(), reverse=True):
                starts[number] = row if shows else starts.get(number)
            return [
                entry
                | {
                    "kept": entry["number"] not in self.notes.discarded,
                    "marked": entry["number"] in starts,
                    "success_from": starts.get(entry["number"]),
                }
                for entry in self._summaries
            ]

    def rows_of(self, number: int) -> int:
        for entry in self._summaries:
            if entry["number"] == number:
                return int(entry["rows"])
        raise InputError(f"there is no episode {number}")

    def keep(self, number: int, kept: bool) -> None:
        self.rows_of(number)
        with self._notes_lock:
            (self.notes.discarded.discard if kept else self.notes.discarded.add)(number)
            self._save_notes()

    def label(self, number: int, first: int | None) -> None:
        """Marks the frames from `first` on as success, and those before as not; with None, all as not."""
        rows = self.rows_of(number)
        if first is not None and first >= rows:
            raise InputError(f"episode {number} has {rows} rows")
        with self._notes_lock:
            marks = {place: shows for place, shows in self.notes.marks.items() if place[0] != number}
            marks |= {(number, row): False for row in range(rows if first is None else first - UNSURE_ROWS)}
            self.notes.marks = marks | {(number, row): True for row in range(rows if first is None else first, rows)}
            self._save_notes()

    def _save_notes(self) -> None:
        self.dataset.save_notes(self.notes)
        self.version += 1

    def close(self) -> None:
        self._writer.shutdown()
