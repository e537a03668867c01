"""Logs as CSV, in the forms in which programs and spreadsheets save it."""

import csv
import io
import math
import re
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from robo_rl.errors import InputError
from robo_rl.files import MEGABYTE, decoded
from robo_rl.identification.table import Table, words_of

TIME_NAMES = ("time", "t", "timestamp", "stamp", "seconds")
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "sec": 1.0, "seconds": 1.0}
SEPARATORS = ("\t", ";", ",", "|", " ")
MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
TITLE_LINES = 100
MOST_COLUMNS = 2000
LONGEST_STEP = 0.25
BLOCK_BYTES, BLOCK_CELLS = MEGABYTE // 4, 50_000  # read at a time: as text, a cell takes ten times its number's memory
LINE_END, NUMBER_START = re.compile(rb"\r\n?|\n"), re.compile(r"[-+.,]?\d")
Row = tuple[int, list[str]]  # the line's number, and its cells
WITH_UNIT = re.compile(r"(.*?) ?(?:\[([^\]]*)\]|\(([^)]*)\))")


def _name_and_unit(heading: str) -> tuple[str, str]:
    heading = " ".join(heading.split()).lstrip("#% ")[:200]
    if match := WITH_UNIT.fullmatch(heading):
        return match[1], (match[2] or match[3] or "").strip()
    name, _, unit = heading.rpartition("_")
    return (name, unit) if name.lower() in TIME_NAMES and unit.lower() in TIME_UNITS else (heading, "")


def read_csv(path: Path, content: bytes) -> Table:
    lines = _lines(path, content)
    start, separator, headings = _header(path, top := [*islice(lines, TITLE_LINES)])
    names, units = zip(*map(_name_and_unit, headings), strict=True)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"log {path} has two columns '{twice[0]}'. Rename or remove one")
    body = _Body(path, separator, headings, ends_in_zeros=content.endswith(b"\0\0"))
    for line in [*top[:start][-1:], *top[start + 1 : start + 2]]:  # a row of units above, or one in a comment
        cells = [cell.strip("[]()") for cell in _cells(line.lstrip("#% "), separator)]
        if len(cells) == len(names) and cells[names.index(min(names, key=_clock_rank))].lower() in TIME_UNITS:
            units = tuple(unit or cell for unit, cell in zip(units, cells, strict=True))
    rows = body.rows(enumerate(chain(top[start + 1 :], lines), start + 2))
    if (first := [*islice(rows, 1)]) and not any(map(NUMBER_START.match, first[0][1])):  # a row of units
        units = tuple(unit or cell.strip("[]()") for unit, cell in zip(units, first.pop()[1], strict=True))
    columns = _columns(path, names, chain(first, rows), len(content))
    warnings = [
        f"log {path} may have been cut off within its last line. The lines before it are used"
    ] * body.is_cut_off
    stated = {name: unit for name, unit in zip(names, units, strict=True) if unit not in ("", "-")}
    clock = min(columns, key=_clock_rank)
    time = Table(path, "CSV", columns[clock], columns, stated).converted(clock, TIME_UNITS, "s")
    if (known := time[np.isfinite(time)]).size < 2:
        raise InputError(f"log {path} has no rows with a number under '{clock}'. Give the time in seconds")
    if (step := np.median(np.diff(known))) > LONGEST_STEP:
        raise InputError(
            f"log {path} has a row every {step:g} s, which is too seldom. If that is not in seconds, name the "
            f"column '{clock} [ms]' or '{clock} [us]'"
        )
    del columns[clock]
    return Table(path, "CSV", time, columns, stated, tuple(warnings))


def _lines(path: Path, content: bytes) -> Iterator[str]:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        content = decoded(content, f"log {path}").encode()
    start = 0
    content = content.rstrip(b"\0")  # a power loss can leave a file's end filled with zeros
    while start < len(content):
        found = LINE_END.search(content, start + BLOCK_BYTES)
        if (end := found.end() if found else len(content)) - start > BLOCK_BYTES + MEGABYTE:
            raise InputError(f"log {path} has a line of over 1 MB, and is no CSV. Check that it is the right file")
        lines = decoded(content[start:end], f"log {path}").split("\n")
        start = end
        yield from lines[:-1] if end < len(content) else lines


class _Body:
    """The lines under the headings."""

    def __init__(self, path: Path, separator: str, headings: list[str], ends_in_zeros: bool) -> None:
        self.path = path
        self.separator = separator
        self.headings = headings
        self.ends_in_zeros = ends_in_zeros
        self.is_cut_off = False  # known once all rows are read

    def rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[Row]:
        """Each as wide as the headings. The latest are held back, as they may turn out to be a footer."""
        held = deque[Row]()
        latest = deque([""], maxlen=21)
        for number, line in lines:
            latest.append(line)
            cells = [] if line.lstrip().startswith("#") else _cells(line, self.separator)
            if any(cells) and cells[: len(self.headings)] != self.headings:
                held.append((number, cells))
                if len(held) > TITLE_LINES:
                    yield self._fitted(*held.popleft())
        is_torn = self.ends_in_zeros and bool(latest[-1].strip())
        self.is_cut_off = is_torn or _is_cut_off([*latest], self.separator, len(self.headings))
        if self.is_cut_off and held and held[-1][0] == number:
            held.pop()
        while held and sum(bool(NUMBER_START.match(cell)) for cell in held[-1][1]) < 2:
            held.pop()
        yield from (self._fitted(*row) for row in held)

    def _fitted(self, number: int, cells: list[str]) -> Row:
        if len(cells) == (width := len(self.headings)):
            return number, cells
        if any(cells[width:]):
            raise InputError(
                f"log {self.path}, line {number}: it has more values than there are headings. With decimal commas, "
                "separate the values with semicolons"
            )
        return number, [*cells, *[""] * (width - len(cells))][:width]


def _clock_rank(name: str) -> float:
    """How surely it names the time: 0 is the surest, and infinite means that it does not."""
    if name.lower() in TIME_NAMES:
        return TIME_NAMES.index(name.lower())
    return len(TIME_NAMES) if "time" in (words := words_of(name)) and len(words) == 2 else math.inf


def _is_cut_off(lines: list[str], separator: str, width: int) -> bool:
    """Without its line end, a last line has lost values if it has fewer, or its last is shorter than those above."""
    *above, last = (_cells(line, separator) for line in lines[-21:])
    if not lines[-1].strip() or not re.match(r'[ "]*[-+.,]?\d', lines[-1]):
        return False
    return len(last) < width or len(last[-1]) < min(
        (len(cells[-1]) for cells in above if len(cells) >= width), default=0
    )


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    try:
        return [
            cell.strip() for cell in next(csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return [line]


def _header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The line that names a time and at least two more columns. Among several, the one that names the most."""
    found = []
    for start, line in enumerate(lines[:TITLE_LINES]):
        for separator in SEPARATORS[: -1 if sum(map(line.count, SEPARATORS[:-1])) > 1 else None]:
            cells = _cells(line.lstrip("#% ") if separator == " " else line, separator)
            if 2 < len(cells) <= MOST_COLUMNS and any(
                _clock_rank(_name_and_unit(cell)[0]) < math.inf for cell in cells
            ):
                found.append((start, separator, cells))
                break
    if not found:
        raise InputError(
            f"log {path} is no SD-card log or recording, and has no heading 'time' in its first {TITLE_LINES} lines. "
            f"Give CSV with a row of up to {MOST_COLUMNS} headings"
        )
    return max(found, key=lambda header: (header[1] != " ", sum(map(bool, header[2]))))


def _columns(path: Path, names: Sequence[str], rows: Iterator[Row], size: int) -> dict[str, np.ndarray]:
    """`size` is the file's, in bytes."""
    columns = {index: _Column() for index, name in enumerate(names) if name}
    count = 0
    while block := [*islice(rows, BLOCK_CELLS // len(names))]:
        if (count := count + len(block) * len(names)) > size + BLOCK_CELLS:  # a whole row has a byte a cell or more
            raise InputError(f"log {path} has far more headings than its rows have values. Check its separator")
        numbers, cells = zip(*block, strict=True)
        for index, of_column in enumerate(zip(*cells, strict=True)):
            if index in columns:
                columns[index].extend(numbers, of_column)
    return {names[index]: column.numbers(path, names[index]) for index, column in columns.items()}


class _Column:
    def __init__(self) -> None:
        self.values = array("d")
        self.faults = 0
        self.first_fault = (0, "")

    def extend(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        with suppress(ValueError):
            return self.values.fromlist([*map(float, cells)])
        for line, cell in zip(lines, cells, strict=True):
            try:
                self.values.append(float(cell.replace(",", ".").replace("\u2212", "-")) if cell else math.nan)
            except ValueError:
                self.values.append(math.nan)
                if cell.lower() not in MISSING:
                    self.first_fault = self.first_fault if self.faults else (line, cell)
                    self.faults += 1

    def numbers(self, path: Path, name: str) -> np.ndarray:
        """A column that is mostly text, such as a mode, is all missing. Among numbers, other text is a fault."""
        line, cell = self.first_fault
        if self.faults and (self.faults < len(self.values) / 2 or re.fullmatch(r"[-\d.,' \xa0\u202f]+", cell)):
            raise InputError(
                f"log {path}, line {line}: '{cell[:40]}' under '{name}' is no plain number. Write it like 1234.5 or "
                "1234,5"
            )
        return np.frombuffer(self.values)
