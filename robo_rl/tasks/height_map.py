"""Reads a user's height map: an image, a NumPy array, or a table of numbers."""

import io
import re
import warnings
from pathlib import Path

import numpy as np

from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import read_bytes, read_text
from robo_rl.physics.terrain import MAX_POINTS, Terrain
from robo_rl.robots.description import Array
from robo_rl.tasks.grounds import KINDS

MAX_MEGABYTES, MAX_SPAN = 140, 1000.0
IMAGES = (".png", ".pgm", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
TABLES = (".csv", ".tsv", ".txt")
GENERATED = ("rough", *KINDS)


def read_height_map(name: str, cell: float, white: float | None) -> Terrain:
    """As seen from above: x runs to the right and y up the page, from the map's middle. The lowest point is z = 0."""
    path = Path(name)
    if not path.suffix:
        raise unknown("terrain", name, ["flat", *GENERATED, "or the path of a height map"])
    if path.suffix.lower() not in (".npy", *IMAGES, *TABLES):
        raise InputError(f"cannot tell what kind of height map {path} is. Give a PNG image, or metres in .npy or .csv")
    if path.suffix.lower() in IMAGES:
        heights = _image(path, white)
    else:
        heights = _table(path) if path.suffix.lower() in TABLES else _array(path)
    if heights.ndim != 2 or min(heights.shape) < 2:
        raise InputError(f"height map {path} has shape {heights.shape}. Give at least 2 rows of 2 heights")
    _require_small(path, heights.size)
    if not np.isfinite(heights).all():
        row, column = np.argwhere(~np.isfinite(heights))[0] + 1
        raise InputError(f"height map {path} has no number in row {row}, column {column}. Fill its holes")
    if np.ptp(heights) > MAX_SPAN:
        raise InputError(f"height map {path} spans {np.ptp(heights):g} m. Give heights in metres, and fill its holes")
    grid = np.ascontiguousarray((heights - heights.min())[::-1].T, np.float32)
    return Terrain(grid, cell, (-(grid.shape[0] - 1) * cell / 2, -(grid.shape[1] - 1) * cell / 2))


def _require_small(path: Path, points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"height map {path} has over {MAX_POINTS:,} points. Crop it, or make it coarser")


def _image(path: Path, white: float | None) -> Array:
    from PIL import Image  # late: few runs need it

    content = read_bytes(path, "height map", MAX_MEGABYTES)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content)) as image:
            _require_small(path, image.width * image.height)
            if image.mode == "F":  # elevation models hold metres
                return np.asarray(image, float)
            shares = np.asarray(image) / 65535 if image.mode.startswith("I") else np.asarray(image.convert("L")) / 255
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"height map {path} is not an image that opens. Save it again ({first_line(error)})") from None
    if white is None:
        raise InputError(f"height map {path} is an image, which has no scale. Say how high white is with --map-height")
    return shares * white


def _array(path: Path) -> Array:
    read_bytes(path, "height map", MAX_MEGABYTES)
    try:  # mapped, so that a false header can't claim the memory
        return np.load(path, mmap_mode="r", allow_pickle=False).astype(float, casting="same_kind").view(np.ndarray)
    except (ValueError, TypeError, EOFError, AttributeError) as error:
        raise InputError(f"height map {path} is no array of numbers. Save it again ({first_line(error)})") from None


def _table(path: Path) -> Array:
    """Separated by commas, semicolons, tabs or spaces. With semicolons or tabs, a comma is a decimal mark."""
    text = read_text(path, "height map", MAX_MEGABYTES).replace('"', "")
    separator = next((mark for mark in ";\t," if mark in text), None)
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith(("#", "sep=")) or not re.search(r"[^\s,;]", line):
            continue
        cells = line.strip().rstrip(",; \t").split(separator)
        try:
            rows.append(np.array([cell.replace(",", ".") for cell in cells], float))
        except ValueError as error:
            raise InputError(f"height map {path}, line {number}: {first_line(error)}. Give numbers only") from None
        if len(rows[-1]) != len(rows[0]):
            raise InputError(f"height map {path}, line {number}: give {len(rows[0])} heights, as in the first row")
    return np.array(rows)
