"""Logs as CSV, in the forms in which programs and spreadsheets save it."""

import csv
import io
import math
import re
from pathlib import Path

import numpy as np

from robo_rl.errors import InputError
from robo_rl.files import decoded
from robo_rl.identification.table import Table, words_of

TIME_NAMES = ("time", "t", "timestamp", "stamp", "seconds")
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "sec": 1.0, "seconds": 1.0}
SEPARATORS = ("\t", ";", ",", "|", " ")
MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
TITLE_LINES, MOST_COLUMNS, LONGEST_STEP = 100, 2000, 0.25
WITH_UNIT = re.compile(r"(.*?) ?(?:\[([^\]]*)\]|\(([^)]*)\))")


def _name_and_unit(heading: str) -> tuple[str, str]:
    heading = " ".join(heading.split()).lstrip("#% ")[:200]
    if match := WITH_UNIT.fullmatch(heading):
        return match[1], (match[2] or match[3] or "").strip()
    name, _, unit = heading.rpartition("_")
    return (name, unit) if name.lower() in TIME_NAMES and unit.lower() in TIME_UNITS else (heading, "")


def read_csv(path: Path, content: bytes) -> Table:
    # A power loss can leave a file's end filled with zeros.
    text = decoded(content if content.startswith((b"\xff\xfe", b"\xfe\xff")) else content.rstrip(b"\0"), f"log {path}")
    lines = text.split("\n")
    start, separator, headings = _header(path, lines)
    names, units = zip(*map(_name_and_unit, headings), strict=True)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"log {path} has two columns '{twice[0]}'. Rename or remove one")
    warnings = []
    if _is_cut_off(lines[start + 1 :] or [""], separator, len(names)) or (
        content.endswith(b"\0\0") and lines[-1].strip()
    ):
        warnings.append(f"log {path} may have been cut off within its last line. The lines before it are used")
        lines.pop()
    rows = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = [] if line.lstrip().startswith("#") else _cells(line, separator)
        if any(cells[len(names) :]):
            raise InputError(
                f"log {path}, line {number}: it has more values than there are headings. With decimal commas, "
                "separate the values with semicolons"
            )
        if any(cells) and cells[: len(names)] != headings:
            rows.append((number, [*cells, *[""] * len(names)][: len(names)]))
    if rows and not any(re.match(r"[-+.,]?\d", cell) for cell in rows[0][1]):  # a row of units
        units = tuple(unit or cell.strip("[]()") for unit, cell in zip(units, rows.pop(0)[1], strict=True))
    while rows and sum(bool(re.match(r"[-+.,]?\d", cell)) for cell in rows[-1][1]) < 2:  # a footer
        rows.pop()
    columns = {name: _numbers(path, name, [(n, cells[i]) for n, cells in rows]) for i, name in enumerate(names) if name}
    stated = {name: unit for name, unit in zip(names, units, strict=True) if unit}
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


def _numbers(path: Path, name: str, cells: list[tuple[int, str]]) -> np.ndarray:
    """A column that is mostly text, such as a mode, is all missing. Among numbers, other text is a fault."""
    values, faults = np.full(len(cells), math.nan), []
    for index, (number, cell) in enumerate(cells):
        try:
            values[index] = float(cell.replace(",", ".").replace("\u2212", "-"))
        except ValueError:
            faults += [(number, cell)] * (cell.lower() not in MISSING)
    if faults and (len(faults) < len(cells) / 2 or re.fullmatch(r"[-\d.,' \xa0\u202f]+", faults[0][1])):
        raise InputError(
            f"log {path}, line {faults[0][0]}: '{faults[0][1][:40]}' under '{name}' is no plain number. Write it "
            "like 1234.5 or 1234,5"
        )
    return values
