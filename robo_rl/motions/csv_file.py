"""Motions as CSV: a row for each frame, of the base's position, its quaternion, and the joints."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robo_rl.errors import InputError, refusing
from robo_rl.motions.clip import Clip
from robo_rl.motions.sheet import FORMAT, LARGEST, WRITTEN, Sheet, require_known
from robo_rl.robots.description import Array, Robot

SEPARATORS = ("\t", ";", "|", ",", " ")
LEAST_COLUMNS = 8
LAYOUT = "Each row needs the base's x, y, z, its quaternion, and then the joints"
NUMBER = re.compile(r"[-+\u2212]?([.,]?\d|nan$|inf$)", re.IGNORECASE)
COMMENT = re.compile(r"\s*(%|#(?![A-Z/0]+[!?]|N/A))")  # but not a spreadsheet's error, such as #DIV/0!
CLOCK = re.compile(r"(t|time|timestamp|seconds)( ?[\[(_]? ?(?P<unit>m?s)[\])]?)?|(?P<count>frame|index|unnamed: 0|)")
BASE = re.compile(r"(base|root|pelvis)?(?P<kind>|p|pos|position|trans|translate|q|quat|rot|rotation|ori|orientation)")


def as_csv(clip: Clip, robot: Robot) -> bytes:
    """In the layout of Unitree's LAFAN1, with w last. Its readers pass over the lines that say so."""
    text = io.StringIO()
    text.write(f"# {WRITTEN.mark}\n# format: {FORMAT}\n# robot: {robot.name}\n# fps: {clip.fps:.10g}\n# ")
    csv.writer(text, lineterminator="\n").writerow([*"xyz", "qx", "qy", "qz", "qw", *(j.name for j in robot.joints)])
    np.savetxt(text, np.hstack([clip.base_pos, np.roll(clip.base_quat, -1, 1), clip.joint_pos]), "%.6f", ",")
    return text.getvalue().encode()


def read_csv(text: str) -> Sheet:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip('\t;|, "')]
    start, separator = _first_row([line for _, line in lines[:100]])
    above = [_cells(line.lstrip("#% "), separator) for _, line in lines[:start]]
    rows = [(number, _cells(line, separator)) for number, line in lines[start:] if not COMMENT.match(line)]
    values = _numbers([(number, cells) for number, cells in rows if cells not in above])
    header = next((cells for cells in above if len(cells) == values.shape[1]), None)
    if not header and (wide := [cells for cells in above if len(cells) >= LEAST_COLUMNS and separator != " "]):
        raise InputError(f"it has {len(wide[0])} headings, but {values.shape[1]} values in a row. Make them agree")
    sheet = _by_header(values, header) if header else _by_place(values)
    stated = dict(re.findall(r'(?m)^"?# *(format|robot|fps): *([^\t;|,"\n]+)', "\n".join(x for _, x in lines[:start])))
    with refusing("its '# format' or '# fps' line has no number", "Correct it"):
        require_known(float(stated.get("format", FORMAT)))
        fps = float(stated["fps"]) if "fps" in stated else sheet.fps
    return replace(sheet, fps=fps, robot=stated.get("robot", "").strip() or None)


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line.rstrip(f"{separator} ")
    with refusing("it is no CSV file", "Check that it is the right one", (csv.Error,)):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _first_row(lines: Sequence[str]) -> tuple[int, str]:
    """The index of the first line of numbers, and its separator."""
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            cells = _cells(line, separator)
            is_count = cells[-3:] == [str(len(cells) - back) for back in (3, 2, 1)]  # pandas' own headings
            is_count |= cells[-3:] == [str(len(cells) - back) for back in (4, 3, 2)]
            if len(cells) >= LEAST_COLUMNS and 2 * sum(bool(NUMBER.match(cell)) for cell in cells) > len(cells):
                if not is_count and not COMMENT.match(line):
                    return index, separator
                break
    raise InputError(f"it has no row of {LEAST_COLUMNS} numbers or more near its top. {LAYOUT}")


def _numbers(rows: Sequence[tuple[int, list[str]]]) -> Array:
    """From each line's number and cells."""
    width = len(rows[0][1])
    values = []
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(f"line {number} has {len(cells)} values, and line {rows[0][0]} has {width}. Correct it")
        values.append([*map(_number, cells)])
    table = np.array(values)
    if len(bad := np.argwhere(~(np.abs(table) < LARGEST))):
        number, cells = rows[bad[0, 0]]
        raise InputError(
            f"line {number}, column {bad[0, 1] + 1}: '{cells[bad[0, 1]][:40]}' is no usable number. Correct it, or "
            "cut the file there"
        )
    return table


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return np.nan


def _by_place(values: Array) -> Sheet:
    """A first column of times or of counts shows by where the quaternion is."""

    def is_quat(first: int) -> bool:
        return bool(np.abs(np.linalg.norm(values[:, first : first + 4], axis=1) - 1).max() < 0.01)

    if len(values) > 1 and (np.diff(values[:, 0]) > 0).all() and is_quat(4) and not is_quat(3):
        fps = _rate(values[:, 0], 1.0) if values[1, 0] - values[0, 0] < 0.5 else None
        note = f"its first column is taken for {'the time' if fps else 'a count of frames'}"
        return Sheet(values[:, 1:4], values[:, 4:8], values[:, 8:], fps=fps, notes=(note,))
    return Sheet(values[:, :3], values[:, 3:7], values[:, 7:])


def _by_header(values: Array, header: Sequence[str]) -> Sheet:
    fps, base, joints = None, {}, []
    for column, heading in enumerate(" ".join(heading.lower().split()) for heading in header):
        letters = re.sub(r"[\[(].*|[^a-z0-9]", "", heading)
        if clock := CLOCK.fullmatch(heading):
            is_count = clock["count"] is not None
            fps = fps if is_count else _rate(values[:, column], 1e-3 if clock["unit"] == "ms" else 1.0)
        elif letters.endswith(tuple("xyzw")) and (part := BASE.fullmatch(letters[:-1])):
            base["q" * part["kind"].startswith(("q", "r", "o")) + letters[-1]] = column
        else:
            joints.append(column)
    if len(base) == 7 and "w" not in base:
        pos, quat = (values[:, [base[part] for part in parts]] for parts in ("xyz", ("qw", "qx", "qy", "qz")))
        return Sheet(pos, quat, values[:, joints], "wxyz", tuple(header[column] for column in joints), fps)
    rest = sorted([*base.values(), *joints])
    sheet = _by_place(values[:, rest])
    names = tuple(header[column] for column in rest[len(rest) - sheet.joint_pos.shape[1] :])
    return replace(sheet, joints=names, fps=fps or sheet.fps)


def _rate(times: Array, unit: float) -> float | None:
    if len(times) < 2:
        return None
    step = (times[-1] - times[0]) / (len(times) - 1)
    if not step > 0 or np.abs(np.diff(times) - step).max() > 0.5 * step:
        raise InputError("its times are not evenly spaced. Resample it, or remove that column and give --motion-fps")
    fps = 1 / float(step * unit)
    return float(round(fps)) if abs(fps - round(fps)) < 1e-3 * fps else fps
