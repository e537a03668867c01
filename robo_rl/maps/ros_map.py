"""An occupancy grid, as ROS's map server stores it: a YAML file, and the image that it names."""

import difflib
import io
import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError, about, first_line, unknown
from robo_rl.files import PathLike, read_bytes
from robo_rl.maps.floor import Floor, grid_points
from robo_rl.maps.solids import Array, Solid, distances, enclosure, standing
from robo_rl.yaml_files import SWITCHES, read_yaml

MAX_MEGABYTES, MAX_CELLS, MAX_OVERHANGS = 80, 4096 * 4096, 1000
MODES = ("trinary", "scale", "raw")
KEYS = ("image", "resolution", "origin", "negate", "occupied_thresh", "free_thresh", "mode", "overhangs")
OVERHANG_KEYS = ("x", "y", "clearance")
EXAMPLE = "[{x: [1, 2], y: [0, 3], clearance: 0.33}]"
UNEXPLORED = 205  # the grey that map savers write. Some write a free_thresh that would make it free
SLAB = 0.1  # m: the thickness of an overhang


@dataclass(frozen=True)
class Map:
    blocked: NDArray[np.bool_]  # (x, y): occupied, or unknown
    cell: float
    origin: Array  # the middle of blocked[0, 0]
    overhangs: Array  # (solid, field)

    @staticmethod
    def drawn(solids: Array, size: Array, cell: float, overhangs: Array) -> "Map":
        """The map of a rectangle around the world's origin."""
        shape = tuple(np.ceil(size / cell).astype(int))
        origin = (cell - size) / 2
        inside = distances(standing(solids), grid_points(origin, cell, shape)).min(0) <= 0
        return Map(inside.reshape(shape), cell, origin, overhangs)

    def floor(self, headroom: float = 0.0) -> Floor:
        """For a robot that needs this much `headroom`. What lies beyond the map is blocked."""
        from scipy.ndimage import distance_transform_edt  # late: it is slow to import

        blocked = self.blocked.copy()
        for solid in (Solid(*row) for row in self.overhangs if Solid(*row).low < headroom):
            corners = (np.add([solid.x, solid.y], np.outer([-1, 1], [solid.half_x, solid.half_y])) - self.origin).T
            rows, columns = (corners / self.cell + [0.5, 1.5]).clip(0, MAX_CELLS).astype(int)
            blocked[slice(*rows), slice(*columns)] = True
        nearest = distance_transform_edt(~np.pad(blocked, 1, constant_values=True), None, False, True)[:, 1:-1, 1:-1]
        gaps = np.empty(blocked.shape)
        columns = np.arange(1, blocked.shape[1] + 1)
        for row, (x, y) in enumerate(nearest.swapaxes(0, 1)):  # the library's own distances take thrice the memory
            gaps[row] = (np.sqrt((x - row - 1.0) ** 2 + (y - columns) ** 2) - 0.5) * self.cell
        return Floor(gaps, self.cell, self.origin)

    def solids(self, height: float) -> Array:
        """Boxes that cover exactly the blocked cells, walls around the map, and the overhangs."""
        x, y = np.nonzero(np.diff(self.blocked, axis=1, prepend=False, append=False))
        runs = np.c_[x[::2], y[::2], y[1::2]]  # of cells along y: their x, the first y, and the y past them
        runs = runs[np.lexsort(runs.T)]
        goes_on = (np.diff(runs, axis=0) == [1, 0, 0]).all(1)  # the next run is the same, at the next x
        since = runs[np.r_[True, ~goes_on][: len(runs)], 0]
        last, first, past = runs[np.r_[~goes_on, True][: len(runs)]].T
        boxes = np.tile(np.array(Solid(0, 0, 0, 0, high=height), float), (len(since), 1))
        boxes[:, :2] = self.origin + np.c_[since + last, first + past - 1] * (self.cell / 2)
        boxes[:, 2:4] = np.c_[last + 1 - since, past - first] * (self.cell / 2)
        low = self.origin - self.cell / 2
        walls = enclosure(low, low + np.multiply(self.blocked.shape, self.cell), 2 * self.cell, high=height)
        return np.vstack([boxes[np.lexsort([first, last])], walls, self.overhangs])


def read_map(source: PathLike) -> Map:
    path = Path(source)
    if path.suffix.lower() in (".pgm", ".png", ".bmp"):
        raise InputError(f"map {path} is an image, which has no scale. Give the YAML file that names it")
    content = read_yaml(path, "map", "lines such as 'image: map.pgm'")
    with about(f"map {path}"):
        return _parsed(content, path.parent)


def _numbers(content: Any, key: str, example: Any, low: float = -1e7, high: float = 1e7) -> Array:
    """As many as `example` has."""
    if not isinstance(content, dict) or content.get(key) is None:
        raise InputError(f"'{key}' is missing. Write it like '{key}: {example}'")
    try:
        values = np.array(content[key], float)
    except (TypeError, ValueError, OverflowError):
        values = np.array(math.nan)
    if values.shape != np.shape(example) or not ((values >= low) & (values <= high)).all():
        raise InputError(f"'{key}' is {content[key]!r:.60}. Write it like '{key}: {example}', from {low:g} to {high:g}")
    return values


def _require_known_keys(content: dict[str, Any]) -> None:
    """ROS ignores keys that it does not know, and other tools add some. But none may be a slip for one of these."""
    for key, value in content.items():
        if key in KEYS:
            continue
        if key in OVERHANG_KEYS or _has_overhang(value):
            raise InputError(f"unknown key '{key}'. Did you mean 'overhangs'? Write it like 'overhangs: {EXAMPLE}'")
        if close := difflib.get_close_matches(key.lower(), KEYS, n=1, cutoff=0.75):
            raise InputError(f"unknown key '{key}'. Did you mean '{close[0]}'? Correct or remove it")


def _has_overhang(value: Any) -> bool:
    if isinstance(value, dict) and ("clearance" in value or all(isinstance(value.get(axis), list) for axis in "xy")):
        return True
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(map(_has_overhang, inside))


def _parsed(content: dict[str, Any], folder: Path) -> Map:
    _require_known_keys(content)
    if not isinstance(name := content.get("image"), str) or not name.strip() or "\0" in name:
        raise InputError("'image' names no file. Write it like 'image: map.pgm'")
    cell = float(_numbers(content, "resolution", 0.05, 1e-3, 10))
    *corner, yaw = _numbers(content, "origin", [-10.0, -10.0, 0.0])
    if abs(yaw) > 1e-3:
        raise InputError(f"its origin is turned by {yaw:g} rad, which ROS's own planners ignore. Save it unturned")
    content = {"negate": 0, "free_thresh": 0.196, "occupied_thresh": 0.65, "mode": "trinary"} | content
    free, occupied = (_numbers(content, key, 0.25, 0, 1) for key in ("free_thresh", "occupied_thresh"))
    if free > occupied:
        raise InputError("'free_thresh' is above 'occupied_thresh'. Swap them")
    if (mode := str(content["mode"]).lower()) not in MODES:
        raise unknown("mode", mode, MODES)
    # Savers write the path that the image had on their own machine.
    paths = [folder / name, folder / name.replace("\\", "/"), folder / PureWindowsPath(name).name]
    grey, clear = _pixels(next(filter(os.path.isfile, paths), paths[0]))
    switch = str(content["negate"])
    negated = SWITCHES[switch] if switch in SWITCHES else _numbers(content, "negate", 0, 0, 1) > 0
    occupancy = grey / 100 if mode == "raw" else grey / 255 if negated else 1 - grey / 255
    blocked = clear | (occupancy > free) | ((grey == UNEXPLORED) & (mode == "trinary"))
    if blocked.all():
        raise InputError("it has no free cell. Check 'negate' and 'free_thresh'")
    return Map(blocked[::-1].T.copy(), cell, np.add(corner, cell / 2), _overhangs(content.get("overhangs") or []))


def _pixels(path: Path) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Top row first: the grey from 0 to 255, and where the image is see-through."""
    from PIL import Image

    content = io.BytesIO(read_bytes(path, "its image", MAX_MEGABYTES))
    too_large = False
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(content, formats=("PPM", "PNG", "BMP")) as image:
            if not (too_large := image.width * image.height > MAX_CELLS):
                pixels = np.asarray(image if image.mode.startswith("I") else image.convert("RGBA"))
    except Image.DecompressionBombError:
        too_large = True
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is no whole PGM, PNG or BMP image. Save it again ({first_line(error)})") from None
    if too_large:
        raise InputError(f"its image has over {MAX_CELLS:,} pixels. Crop it, or make it coarser")
    if pixels.ndim == 2:
        return (pixels / 257).astype(np.float32).round(), np.zeros(pixels.shape, bool)
    return pixels[..., :3].mean(2, dtype=np.float32), pixels[..., 3] < 255


def _overhangs(entries: Any) -> Array:
    if not isinstance(entries, list) or len(entries) > MAX_OVERHANGS:
        raise InputError(f"'overhangs' must list at most {MAX_OVERHANGS}. Write it like 'overhangs: {EXAMPLE}'")
    solids = []
    for number, entry in enumerate(entries, 1):
        with about(f"overhang {number}"):
            if isinstance(entry, dict) and (odd := [key for key in entry if key not in OVERHANG_KEYS]):
                raise unknown("key", odd[0], OVERHANG_KEYS)
            x, y = (_numbers(entry, axis, [1.0, 2.0]) for axis in "xy")
            low = float(_numbers(entry, "clearance", 0.33, 1e-3, 100))
        halves = (max(np.ptp(ends) / 2, 0.005) for ends in (x, y))
        solids.append(Solid(x.mean(), y.mean(), next(halves), next(halves), low=low, high=low + SLAB))
    return np.array(solids).reshape(-1, len(Solid._fields))
