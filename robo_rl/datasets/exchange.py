"""Datasets to and from LeRobot's and Minari's formats, without those libraries."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.datasets import lerobot, lerobot_writer, minari
from robo_rl.datasets.dataset import Dataset
from robo_rl.datasets.demonstrations import Demonstrations, Stated
from robo_rl.datasets.episode import MAY_BE_NAN, REQUIRED, Columns, Episode
from robo_rl.datasets.layout import Layout, read_layout
from robo_rl.datasets.source import Shapes, Source, inside, read_json, require_counts
from robo_rl.errors import MALFORMED, InputError, refusing, unknown
from robo_rl.files import PathLike

WRITERS = {"lerobot": lerobot_writer.write, "minari": minari.write}
SOURCES = {lerobot.INFO: lerobot.LeRobotSource, minari.METADATA: minari.MinariSource}  # by the file that tells
OURS = "robo_rl.json"  # marks an export, and holds what neither format has a place for
# What libraries raise when a file is not as its format says.
DAMAGE = (*MALFORMED, ArithmeticError, OSError, RuntimeError, SyntaxError, MemoryError)


def export_dataset(dataset: Dataset | PathLike, to: str, out: PathLike) -> Path:
    """Writes the episodes that are not discarded to the new folder `out`, for "lerobot" or "minari"."""
    if to not in WRITERS:
        raise unknown("format", to, WRITERS)
    _require_libraries()
    dataset = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
    numbers = dataset.kept()  # once, as a recorder may be adding more
    require_counts(episodes=len(numbers))
    with _new_folder(out) as folder:
        shapes = _shapes(dataset, numbers)
        stored = {name: shape for name, shape in shapes.items() if all(shape)}
        WRITERS[to](dataset.layout, (_filled(dataset.episode(number), stored) for number in numbers), folder)
        (folder / OURS).write_text(json.dumps(json.loads(dataset.layout.as_json()) | {"columns": shapes}))
    return Path(out)


def import_dataset(
    path: PathLike, out: PathLike, *, task: str | None = None, robot: str | None = None, **options: Any
) -> Dataset:
    """Reads a LeRobot or Minari dataset into the new folder `out`.

    Our own exports come back as they were. Any other becomes demonstrations. `task`, `robot` and `options`, which are
    the fields of `Stated`, say what it does not record itself.
    """
    path = Path(path)
    stated = Stated(**options)
    kind = next((kind for name, kind in SOURCES.items() if os.path.lexists(path / name)), None)
    if kind is None:
        raise InputError(f"{path} holds neither {' nor '.join(SOURCES)}. Give a LeRobot or Minari dataset's folder")
    _require_libraries()
    episodes: Iterable[Episode]
    with _reading(path):
        source = kind(path)
        if not (path / OURS).exists():
            episodes = demonstrations = Demonstrations(source, task, robot, stated)
            layout = demonstrations.layout
        elif stated != Stated():
            raise InputError(f"{path} is robo-rl's own export, and says all itself. Give only --task or --robot")
        else:
            layout = read_layout(inside(path, OURS))
            shapes = {name: tuple(shape) for name, shape in read_json(path, OURS)["columns"].items()}
            episodes = _restored(source, shapes, layout)
            layout = replace(layout, task=task or layout.task, robot=robot or layout.robot)
        episodes = (replace(one, task=None) if task or one.task == layout.task else one for one in episodes)
    with _new_folder(out) as folder:
        Dataset.create(folder, layout).extend(_checked(episodes, layout, path))
    return Dataset(out)


def _require_libraries() -> None:
    if missing := [name for name in ("pyarrow", "h5py") if find_spec(name) is None]:
        raise InputError(f"exchanging datasets needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}")


def _shapes(dataset: Dataset, numbers: list[int]) -> Shapes:
    """Both formats want the same columns in every episode."""
    shapes = Shapes()
    filmed = set()
    for number in numbers:
        columns = dataset.episode(number).columns
        filmed.add("image" in columns)
        for name in [name for name in dataset.layout.shapes(columns) if name in columns]:
            if shapes.setdefault(name, columns[name].shape[1:]) != columns[name].shape[1:] or len(filmed) > 1:
                odd = "image" if len(filmed) > 1 else name
                raise InputError(f"episode {number} differs from those before it in its '{odd}'. Discard one kind")
    return shapes


def _filled(episode: Episode, shapes: Shapes) -> Episode:
    absent = {name: np.full((len(episode), *shapes[name]), np.nan) for name in shapes.keys() - episode.columns}
    columns = episode.columns | absent
    return _with_columns(episode, {name: columns[name] for name in shapes})


def _with_columns(episode: Episode, columns: Columns) -> Episode:
    return replace(episode, columns=Episode.of(columns, episode.outcome).columns)


def _restored(source: Source, shapes: Shapes, layout: Layout) -> Iterator[Episode]:
    """Undoes `_filled`, and brings back columns of no width."""
    for episode in source.exported({name: shape for name, shape in shapes.items() if all(shape)}, layout):
        found = episode.columns
        columns = {}
        for name, shape in shapes.items():
            values = np.reshape(found[name] if all(shape) else [], (len(found["reward"]), *shape))
            if name in (*REQUIRED, *MAY_BE_NAN) or not (values.size and np.isnan(values).all()):
                columns[name] = values
        yield _with_columns(episode, columns)


def _checked(episodes: Iterable[Episode], layout: Layout, path: Path) -> Iterator[Episode]:
    with _reading(path):
        for number, episode in enumerate(episodes):
            try:
                episode.require_fit(layout)
            except InputError as error:
                raise InputError(f"episode {number} of {path} is not usable: {error}. Remove it there") from None
            yield episode


def _reading(path: Path) -> AbstractContextManager[None]:
    return refusing(f"the dataset {path} is damaged", "Copy or download it again, whole", DAMAGE)


@contextmanager
def _new_folder(out: PathLike) -> Iterator[Path]:
    """Yields an empty folder, which becomes `out` once it is whole and on disk."""
    out = Path(out)
    if os.path.lexists(out):
        raise InputError(f"{out} already exists. Choose a new folder")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{out.name}.", out.parent) as beside:
            (folder := Path(beside, out.name)).mkdir()
            yield folder
            for path in filter(Path.is_file, folder.rglob("*")):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            folder.rename(out)  # fails if files have appeared there since
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror or error}. Choose another folder") from None
