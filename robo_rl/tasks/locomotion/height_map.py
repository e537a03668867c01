"""Reads a user's height map: an image, a NumPy array, or a table of numbers."""

import re
import warnings
from pathlib import Path
from tokenize import TokenError

import numpy as np

from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import read_bytes, read_text
from robo_rl.robots.description import Array
from robo_rl.scenes.terrain import MAX_POINTS, Terrain
from robo_rl.tasks.locomotion.grounds import KINDS

MAX_MEGABYTES, MAX_SPAN = 140, 1000.0
IMAGES = (".png", ".pgm", ".ppm", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
TABLES = (".csv", ".tsv", ".txt")
COMMENT = re.compile(r"^(?:#(?![A-Z/0]+[!?]|N/A)|sep=).*", re.MULTILINE)  # but not a spreadsheet's #DIV/0!
FILLED_LINE = re.compile(r"^[ \t,;]*+[^\s,;].*", re.MULTILINE)
QUOTED_COMMA = re.compile(r'"[-+]?\d*,\d+(?:[eE][-+]?\d+)?"')
GENERATED = ("rough", *KINDS)


def read_height_map(name: str, cell: float, white: float | None) -> Terrain:
    """As seen from above: x runs to the right and y up the page, from the map's middle. The lowest point is z = 0."""
    path = Path(name)
    if not path.suffix:
        raise unknown("terrain", name, ["flat", *GENERATED, "or the path of a height map"])
    if path.suffix.lower() not in (".npy", *IMAGES, *TABLES):
        raise InputError(f"cannot tell what kind of height map {path} is. Give a PNG image, or metres in .npy or .csv")
    if path.suffix.lower() in IMAGES:
        heights, may_be_levels = _image(path, white)
    else:
        heights = _table(path) if path.suffix.lower() in TABLES else _array(path)
        may_be_levels = np.array_equal(heights, heights.round()) or np.array_equal(heights, heights.clip(0, 1))
    if heights.ndim != 2 or min(heights.shape) < 2:
        raise InputError(f"height map {path} has shape {heights.shape}. Give at least 2 rows of 2 heights")
    if not np.isfinite(heights).all():
        row, column = np.argwhere(~np.isfinite(heights))[0] + 1
        raise InputError(f"height map {path} has no number in row {row}, column {column}. Fill its holes")
    if may_be_levels and white is not None and np.ptp(heights) > 1.001 * white:
        raise InputError(
            f"height map {path} holds metres, and spans {np.ptp(heights):g}, which is over its --map-height of "
            f"{white:g}. If they are metres, raise that or leave it out. If they are levels of grey, save it as a PNG"
        )
    if np.ptp(heights) > MAX_SPAN:
        raise InputError(f"height map {path} spans {np.ptp(heights):g} m. Give heights in metres, and fill its holes")
    grid = np.ascontiguousarray((heights - heights.min())[::-1].T, np.float32)
    return Terrain(grid, cell, (-(grid.shape[0] - 1) * cell / 2, -(grid.shape[1] - 1) * cell / 2))


def _require_small(path: Path, points: int) -> None:
    if points > MAX_POINTS:
        raise _too_large(path)


def _too_large(path: Path) -> InputError:
    return InputError(f"height map {path} has over {MAX_POINTS:,} points. Crop it, or make it coarser")


def _image(path: Path, white: float | None) -> tuple[Array, bool]:
    """In metres; and whether it held those, so that `white` did not scale it."""
    from PIL import Image  # late: few runs need it

    from robo_rl.tasks.locomotion.height_images import read_levels

    content = read_bytes(path, "height map", MAX_MEGABYTES)
    try:
        with warnings.catch_warnings(action="ignore"):
            levels, full = read_levels(content, f"height map {path}", lambda points: _require_small(path, points))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"height map {path} is not an image that opens. Save it again ({first_line(error)})") from None
    if full is None:
        return levels, True
    if white is None:
        raise InputError(f"height map {path} is an image, which has no scale. Say how high white is with --map-height")
    return levels / full * white, False


def _array(path: Path) -> Array:
    read_bytes(path, "height map", MAX_MEGABYTES)
    try:  # mapped, so that a false header can't claim the memory
        mapped = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, TokenError) as error:
        raise InputError(f"height map {path} is no array of numbers. Save it again ({first_line(error)})") from None
    if mapped.dtype.kind not in "biuf":
        raise InputError(f"height map {path} is no array of numbers. Save it as floats, not {mapped.dtype}")
    _require_small(path, mapped.size)
    return np.array(mapped, float).squeeze()


def _table(path: Path) -> Array:
    """Separated by commas, semicolons, tabs or spaces. With semicolons, tabs or quotes, a comma is a decimal mark."""
    text = read_text(path, "height map", MAX_MEGABYTES).replace("\N{MINUS SIGN}", "-")
    text = COMMENT.sub("", QUOTED_COMMA.sub(lambda cell: cell[0].replace(",", "."), text).replace('"', ""))
    separator = next((mark for mark in ";\t," if mark in text), None)
    rows: list[Array] = []
    for line in FILLED_LINE.finditer(text):
        cells = line[0].strip(" ").rstrip(",; \t").split(separator, MAX_POINTS)
        if not rows:
            _require_small(path, len(cells) * (text.count("\n", line.start(), len(text.rstrip())) + 1))
        try:
            rows.append(np.array([cell.replace(",", ".") for cell in cells], float))
            fault = "" if len(cells) == len(rows[0]) else f"give {len(rows[0])} heights, as in the first row"
        except ValueError as error:
            fault = f"{first_line(error)}. Give numbers only, with no headings or empty cells"
        if fault:
            number = text.count("\n", 0, line.start()) + 1
            raise InputError(f"height map {path}, line {number}: {fault}")
    if rows and len(rows[0]) == 3 < len(rows):
        raise InputError(f"height map {path} looks like a list of x, y, z. Give a grid of heights alone")
    heights = np.array(rows)
    if _is_numbered(heights):
        raise InputError(f"height map {path} begins with the columns' numbers. Save it without a header")
    if _is_numbered(heights.T):
        raise InputError(f"height map {path} has the rows' numbers in its first column. Save it without an index")
    return heights


def _is_numbered(rows: Array) -> bool:
    """Whether the first row counts from 0 or 1. On a ramp, the second rises with it."""
    if len(rows) < 2 or rows.shape[1] <= 3:
        return False
    first, second = (np.diff(rows[:2]) == 1).all(1)
    return bool(rows[0, 0] in (0, 1) and first and not second)
