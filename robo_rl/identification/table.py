"""A log of any format as columns over time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from robo_rl.errors import InputError
from robo_rl.quaternions import Array

LARGEST = 1e12


def words_of(name: str) -> list[str]:
    """So that `joint_pos.Elbow`, `elbow_joint_pos` and `joint/pos/elbow` are one name."""
    return sorted(re.findall(r"[^\W_]+", name.lower()))


@dataclass(frozen=True)
class Table:
    path: Path
    format: str
    time: Array  # s
    columns: dict[str, Array]  # NaN where a value is missing
    units: dict[str, str] = field(default_factory=dict)  # of the columns that state one
    warnings: tuple[str, ...] = ()
    drive: str | None = None  # pd or servo, if the log says
    gains: dict[str, tuple[float, float]] = field(default_factory=dict)  # kp and kd that each joint was sent

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that the log has, in any case and punctuation."""
        for words in map(words_of, names):
            if len(found := [column for column in self.columns if words_of(column) == words]) > 1:
                raise InputError(f"log {self.path} has both '{found[0]}' and '{found[1]}'. Rename or remove one")
            if found:
                return found[0]
        return None

    def converted(self, column: str, factors: Mapping[str, float], unstated: str | None) -> Array:
        """In SI units. `unstated` is the unit of a column that names none, if that can be told."""
        unit = self.units.get(column, unstated)
        if unit is None or unit.lower() not in factors:
            found = "has no unit" if unit is None else f"is in '{unit}'"
            choices = " or ".join(f"'{column} [{choice}]'" for choice in [*factors][:3])
            raise InputError(
                f"log {self.path}: the column '{column}' {found}. Name it {choices}, and save its numbers without "
                "thousands separators"
            )
        with np.errstate(all="ignore"):  # a damaged log holds any number
            return self.columns[column] * factors[unit.lower()]


def unbroken(time: Array, values: Array, shortest: float) -> Iterator[tuple[Array, Array]]:
    """Stretches of at least `shortest` seconds, in which no value is missing and the time rises without a gap."""
    sound = (np.abs(time) < LARGEST) & (np.abs(values) < LARGEST).all(1)
    time = time[sound]
    values = values[sound]
    fresh = np.diff(time, prepend=-np.inf) != 0
    time = time[fresh]
    values = values[fresh]
    if len(time) > 2:
        steps = np.diff(time)
        ends = np.flatnonzero((steps < 0) | (steps > max(3.5 * np.median(steps), 0.02))) + 1
        for start, end in zip([0, *ends], [*ends, len(time)], strict=True):
            if end - start > 10 and time[end - 1] - time[start] >= shortest:
                yield time[start:end], values[start:end]


def resampled(grid: Array, time: Array, values: Array) -> Array:
    return np.column_stack([np.interp(grid, time, column) for column in values.T])


def require_columns(table: Table, wanted: Mapping[str, Sequence[str]]) -> list[str]:
    """`wanted` maps each column's usual name to its others."""
    found = [table.find(name, *others) for name, others in wanted.items()]
    if missing := [name for name, column in zip(wanted, found, strict=True) if column is None]:
        raise InputError(
            f"log {table.path} lacks the columns {', '.join(missing[:12])}. It has: {', '.join([*table.columns][:24])}"
        )
    columns = [column for column in found if column]
    if table.format == "CSV" and (empty := [name for name in columns if np.isnan(table.columns[name]).all()]):
        raise InputError(f"log {table.path} has no number under '{empty[0]}'. Log it, or export it again")
    return columns
