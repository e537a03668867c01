"""What the readers of other libraries' datasets have in common: their interface, and careful reading of files."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.datasets.episode import MAX_ROWS, Episode
from robo_rl.datasets.episode_files import MAX_EPISODE_MEGABYTES
from robo_rl.datasets.footage import Footage
from robo_rl.datasets.layout import Layout
from robo_rl.errors import InputError
from robo_rl.files import MEGABYTE, read_text

MAX_EPISODES = 10_000
LFS_POINTER = b"version https://git-lfs"
Shapes = dict[str, tuple[int, ...]]  # of one row of each of our columns


@dataclass(frozen=True)
class Take:
    """An episode that another program recorded, in its units, with one row a tick."""

    state: NDArray[Any]
    action: NDArray[Any]
    footage: Mapping[str, Footage]  # by the source's names
    success: NDArray[np.bool_] | None  # whether the goal holds in each row's readings
    terminated: bool
    intervention: NDArray[np.bool_] | None = None
    task: str | None = None


class Source(ABC):
    """A dataset's folder. Damage may raise any library's error, which `exchange` puts into words."""

    fps: float | None = None
    robot: str | None = None
    records_task = False
    joints: list[str] | None = None
    states: list[str]  # the observations that could be joint positions
    cameras: list[str]

    def name_joints(self, joints: list[str]) -> None:  # noqa: B027 (most sources have no use for them)
        """Takes what the user calls the action's values."""

    @abstractmethod
    def exported(self, shapes: Shapes, layout: Layout) -> Iterator[Episode]:
        """The episodes, if we wrote them. Their columns may have other shapes and types."""

    @abstractmethod
    def takes(self, state: str, cameras: list[str]) -> Iterator[Take]:
        """The episodes, whoever wrote them."""


def misplaced(names: Sequence[str], others: Sequence[str]) -> str | None:
    """The first name that `others` has too, in any case, but at another place."""
    folded = [other.casefold() for other in others]
    for place, name in enumerate(names):
        if (plain := name.removesuffix(".pos").casefold()) in folded and folded[place : place + 1] != [plain]:
            return name
    return None


def inside(folder: Path, name: str | Path) -> Path:
    """One of a dataset's files. In Hugging Face's cache, a snapshot's files are links to the blobs beside it."""
    root = folder.resolve()
    path = (folder / name).resolve()
    cached = root.parent.name == "snapshots" and path.parent == root.parent.parent / "blobs"
    if not (path.is_relative_to(root) or cached):
        raise InputError(f"'{name}' leads outside the dataset {folder}. Put the file itself inside that folder")
    if not path.is_file():
        raise InputError(f"the dataset {folder} lacks its file {name}. Copy or download it again, whole")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{folder / name} is only a pointer to its content. Run 'git lfs pull' in the dataset")
    return path


def read_json(folder: Path, name: str) -> Any:
    # Minari lists an image's bounds pixel by pixel.
    return json.loads(read_text(inside(folder, name), "dataset description", 200))


def require_counts(episodes: int = 1, rows: int = 1) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"the dataset has {episodes:,} episodes. Give one with 1 to {MAX_EPISODES:,}")
    if not 1 <= rows <= MAX_ROWS:
        raise InputError(f"an episode has {rows:,} rows. Give a dataset whose episodes have 1 to {MAX_ROWS:,}")


def require_size(size: int, what: object) -> None:
    if size > MAX_EPISODE_MEGABYTES * MEGABYTE:
        raise InputError(f"{what} unpacks to over the limit of {MAX_EPISODE_MEGABYTES} MB. Save it in smaller parts")


def read_table(path: Path, columns: list[str] | None = None) -> Any:
    """A Parquet or Arrow file, a little at a time, as a small one can unpack to any size."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches = []
    size = 0
    try:
        with path.open("rb") as file:
            if path.suffix == ".arrow":
                reader = pa.ipc.open_file(file)
                parts = map(reader.get_batch, range(reader.num_record_batches))
            else:
                parts = pq.ParquetFile(file).iter_batches(batch_size=256, columns=columns, use_threads=False)
            for batch in parts:
                batch.validate(full=True)
                require_size(size := size + batch.nbytes, path)
                batches.append(batch)
        return pa.Table.from_batches(batches)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} in {path.parent.name}: {error}") from None


def as_array(column: Any) -> NDArray[Any]:
    """An Arrow column of numbers, or of equally long lists of them."""
    return np.stack(column.to_numpy(zero_copy_only=False))
