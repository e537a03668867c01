"""Takes values out of another stack's config, and says where and what is wrong with one that does not fit."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import regex

from robo_rl.errors import InputError
from robo_rl.robots.description import Array
from robo_rl.yaml_files import FOREIGN, read_yaml

LARGEST = 1e9
MOST_ITEMS = 10_000
MATCH_SECONDS = 0.2
LONGEST_PATTERN = 500
UNBOUNDED = (-math.inf, math.inf)


class Entry:
    """A missing key gives an entry that is false, and refuses to be read."""

    def __init__(self, value: Any, file: object, place: str = "") -> None:
        self.value = value
        self.file = file
        self.place = place

    @staticmethod
    def read(path: Path) -> "Entry":
        return Entry(read_yaml(path, "config file", "it anew with the stack that trained the policy", FOREIGN), path)

    def __bool__(self) -> bool:
        return self.value not in (None, {}, [])

    def __getitem__(self, path: str) -> "Entry":
        value = self.value
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return Entry(value, self.file, f"{self.place}.{path}".lstrip("."))

    def refusal(self, expected: str) -> InputError:
        found = "missing" if self.value is None else repr(self.value)[:60]
        return InputError(f"{self.file}: '{self.place}' is {found}, but must be {expected}. Correct the file")

    def items(self) -> list[tuple[str, "Entry"]]:
        """Of a mapping or a list, in the file's order."""
        if not isinstance(self.value, dict | list) or len(self.value) > MOST_ITEMS:
            raise self.refusal(f"a mapping or a list, of up to {MOST_ITEMS:,} entries")
        pairs = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
        return [(str(key), Entry(value, self.file, f"{self.place}.{key}")) for key, value in pairs]

    def entries(self) -> list["Entry"]:
        return [entry for _, entry in self.items()]

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.refusal("text")
        return self.value

    def texts(self) -> list[str]:
        return [self.value] if isinstance(self.value, str) else [entry.text() for entry in self.entries()]

    def number(self, low: float = -LARGEST, high: float = LARGEST, absent: float | None = None) -> float:
        if self.value is None and absent is not None:
            return absent
        with suppress(TypeError, ValueError, OverflowError):
            if not isinstance(self.value, bool) and low <= (number := float(self.value)) <= high:
                return number
        raise self.refusal("a number" + f" from {low:g} to {high:g}" * (low > -LARGEST))

    def whole(self, low: int, high: int, absent: int | None = None) -> int:
        if (number := self.number(low, high, absent)) % 1:
            raise self.refusal("a whole number")
        return int(number)

    def numbers(self, count: int | None = None, absent: float | None = None, low: float = -LARGEST) -> Array:
        """With `count`, one number stands for that many."""
        if not isinstance(self.value, list):
            return np.full(count or 1, self.number(low, absent=absent))
        if count not in (None, len(self.value)) or not self.value:
            raise self.refusal(f"{count or 'some'} numbers, not {len(self.value)}")
        return np.array([entry.number(low) for entry in self.entries()])

    def by_name(self, names: Sequence[str], low: float = -LARGEST) -> dict[str, float]:
        """This entry lists a number for each of `names`, or is one for all."""
        return dict(zip(names, self.numbers(len(names), low=low).tolist(), strict=True))

    def indices(self, count: int) -> list[int]:
        indices = [entry.whole(0, count - 1) for entry in self.entries()]
        if not 0 < len(indices) == len({*indices}):
            raise self.refusal("a list of indices with none twice")
        return indices

    def bounds(self, finite: bool = False) -> tuple[float, float]:
        if not self and not finite:
            return UNBOUNDED
        ends = [entry.number() if finite else entry.number(*UNBOUNDED) for entry in self.entries()]
        if len(ends) != 2 or ends[0] > ends[1] or ends[0] > LARGEST or ends[1] < -LARGEST:
            raise self.refusal("two numbers, low then high")
        return ends[0], ends[1]

    def matching(self, names: Sequence[str], keep_order: bool = False) -> list[str]:
        """This entry holds patterns. The names keep their own order, or with `keep_order` that of the patterns."""
        found = [name for pattern in self.texts() for name in self._matches(pattern, names)]
        if not found:
            raise self.refusal(f"patterns for some of the joints {', '.join(names[:3])} and so on; or check --robot")
        return [*dict.fromkeys(found)] if keep_order else [name for name in names if name in found]

    def by_joint(self, names: Sequence[str], by_prefix: bool = False) -> dict[str, "Entry"]:
        """This entry is one value for all, or maps patterns to values. Names that none matches are left out.

        With `by_prefix` a pattern need only begin a name, and the first to do so wins.
        """
        if not isinstance(self.value, dict):
            return dict.fromkeys(names, self) if self else {}
        found: dict[str, Entry] = {}
        for pattern, entry in self.items():
            for name in self._matches(f"(?:{pattern}).*" if by_prefix else pattern, names):
                if found.setdefault(name, entry).value != entry.value and not by_prefix:
                    raise self.refusal(f"patterns of which only one matches '{name}'")
        return found

    def _matches(self, pattern: str, names: Sequence[str]) -> list[str]:
        # Counted repeats are unrolled, so large or many ones would take all memory.
        repeats_much = pattern.count("{") >= 3 or regex.search(r"\{[^}]{6}|\d{3}\}|\d{3},", pattern)
        if len(pattern) <= LONGEST_PATTERN and not repeats_much:
            with suppress(regex.error, TimeoutError, RecursionError, MemoryError):
                return [name for name in names if regex.fullmatch(pattern, name, timeout=MATCH_SECONDS)]
        raise self.refusal(f"made of plain regular expressions, which {pattern[:60]!r} is not")
