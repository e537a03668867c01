"""A folder of episodes. Its files are the index, and each appears only once it is whole and on disk."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from robo_rl.datasets.episode import Episode, Outcome
from robo_rl.datasets.episode_files import MAX_EPISODE_MEGABYTES, read_episode, write_episode
from robo_rl.datasets.footage import Stills, as_jpeg
from robo_rl.datasets.layout import Layout, read_layout
from robo_rl.errors import InputError, refusing
from robo_rl.files import MEGABYTE, PathLike, read_text, write_atomically

DESCRIPTION = "dataset.json"


@dataclass
class Notes:
    """What people have said of episodes since. The episodes' own files never change."""

    discarded: set[int] = field(default_factory=set)
    marks: dict[tuple[int, int], bool] = field(default_factory=dict)  # whether (episode, row) shows success


class Dataset:
    def __init__(self, path: PathLike) -> None:
        """Opens a dataset's folder, or that of a teaching run."""
        self.path = Path(path) / "dataset" if Path(path, "dataset", DESCRIPTION).is_file() else Path(path)
        if not (self.path / DESCRIPTION).is_file():
            raise InputError(f"{path} holds no {DESCRIPTION}. Give a dataset's folder, or a teaching run's")
        self.layout = read_layout(self.path / DESCRIPTION)

    @staticmethod
    def create(path: PathLike, layout: Layout) -> "Dataset":
        path = Path(path)
        try:
            if path.exists() and any(path.iterdir()):
                raise InputError(f"{path} is not empty. Choose a new folder")
            (path / "episodes").mkdir(parents=True)
            write_atomically(path / DESCRIPTION, layout.as_json())
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}. Choose another folder") from None
        return Dataset(path)

    def numbers(self) -> list[int]:
        """Of the finished episodes, discarded ones included."""
        names = (path.stem for path in (self.path / "episodes").glob("*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def kept(self) -> list[int]:
        discarded = self.notes().discarded
        return [number for number in self.numbers() if number not in discarded]

    def __iter__(self) -> Iterator[Episode]:
        return map(self.episode, self.kept())

    def episode(self, number: int) -> Episode:
        """Reads its numbers. Its `footage` is read when a frame is asked for."""
        return read_episode(self._file(number), self.layout)

    def add(self, episode: Episode) -> int:
        """Returns its number. One writer at a time may add."""
        return self.extend([episode])

    def extend(self, episodes: Iterable[Episode]) -> int:
        """Like `add` for each, but the folder is listed only once. Returns the last number."""
        number = max([-1, *self.numbers(), *self.notes().discarded])  # a discarded one may have been deleted
        for episode in episodes:
            episode.require_fit(self.layout)
            write_episode(self._file(number := number + 1), episode, self.layout)
        return number

    def notes(self) -> Notes:
        if not (path := self.path / "notes.json").exists():
            return Notes()
        text = read_text(path, "dataset's notes", 100)
        with refusing(f"{path} is damaged", "Restore it, or move it away"):
            content = json.loads(text)
            marks = {(int(number), int(row)): bool(shows) for number, row, shows in content["marks"]}
            return Notes({int(number) for number in content["discarded"]}, marks)

    def save_notes(self, notes: Notes) -> None:
        marks = [[*place, shows] for place, shows in sorted(notes.marks.items())]
        write_atomically(self.path / "notes.json", json.dumps({"discarded": sorted(notes.discarded), "marks": marks}))

    @contextmanager
    def recording(self) -> Iterator["Journal"]:
        """Keeps other recorders out."""
        try:
            lock = FileLock(self.path / ".lock", timeout=0).acquire()
        except Timeout:
            raise InputError(f"another program is recording to {self.path}. Stop it first") from None
        with lock:
            for leftover in (self.path / "episodes").glob(".*.partial.*"):
                leftover.unlink()
            journal = Journal(self)
            try:
                yield journal
            finally:
                with suppress(OSError):  # on a full disk it stays, for the next start to set aside
                    journal.finish("cut")

    def _file(self, number: int) -> Path:
        return self.path / "episodes" / f"{number:06}.safetensors"


class Journal:
    """The episode under way. Each row goes to a file as it comes, so that a kill loses none."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._path = dataset.path / "under_way.journal"
        self._rows: list[Episode] = []  # with each camera's JPEG file as a column
        self._size = 0  # of those, in bytes
        self.unwritten: list[tuple[Episode, Callable[[int], object]]] = []  # finished while the disk was full
        self.set_aside = self._recover()  # the file that now holds an episode which a crash cut short

    def append(self, row: Mapping[str, Any]) -> None:
        """`row` has a value for each column, and a frame for each `image_NAME`. This compresses them, so call it
        off the control thread."""
        cameras = {camera.key: camera for camera in self.dataset.layout.cameras}
        if missing := cameras.keys() - row.keys():
            raise InputError(f"a row has no '{min(missing)}'. Give a frame of every camera")
        if self._size > MAX_EPISODE_MEGABYTES * MEGABYTE:
            raise InputError(f"the episode under way is over the limit of {MAX_EPISODE_MEGABYTES} MB. End it")
        entry = Episode.of({name: [value] for name, value in row.items() if name not in cameras}, "cut")
        for key, camera in cameras.items():
            camera.require_fit(row[key])
            entry.columns[key] = np.frombuffer(as_jpeg(row[key]), np.uint8)
        self._rows.append(entry)
        content = entry.to_bytes()
        self._size += len(content)
        with self._path.open("ab") as file:
            file.write(len(content).to_bytes(8, "little") + content)

    def finish(self, outcome: Outcome, on_added: Callable[[int], object] = int) -> int | None:
        """The episode's number; None if it had no rows. One that can't be written now is tried again with the next.

        `on_added` gets the number, whenever that is.
        """
        rows = self._rows
        self._rows, self._size = [], 0
        number = None
        if rows:
            (episode := self._joined(rows, outcome)).require_fit(self.dataset.layout)
            self.unwritten.append((episode, on_added))
        while self.unwritten:
            number = self.dataset.add(self.unwritten[0][0])
            self.unwritten.pop(0)[1](number)
        self.drop()
        return number

    def drop(self) -> None:
        self._rows, self._size = [], 0
        self._path.unlink(missing_ok=True)

    def _recover(self) -> Path | None:
        content = self._path.read_bytes() if self._path.exists() else b""
        rows = []
        start = 0
        with suppress(InputError):  # the last row may be torn
            while start < len(content):
                end = start + 8 + int.from_bytes(content[start : start + 8], "little")
                rows.append(Episode.from_bytes(content[start + 8 : end]))
                start = end
        path = None
        if rows and not self._was_finished(episode := self._joined(rows, "cut")):
            folder = self.dataset.path / "set_aside"
            path = next(p for n in range(1 << 30) if not os.path.lexists(p := folder / f"{n:06}.safetensors"))
            write_episode(path, episode, self.dataset.layout)
        self.drop()
        return path

    def _was_finished(self, episode: Episode) -> bool:
        """A kill may come between writing an episode and removing its journal."""
        last = [self.dataset.episode(number).columns["joint_pos"] for number in self.dataset.numbers()[-1:]]
        return any(np.array_equal(values, episode.columns["joint_pos"]) for values in last)

    def _joined(self, rows: list[Episode], outcome: Outcome) -> Episode:
        keys = [camera.key for camera in self.dataset.layout.cameras]
        columns = {
            name: np.concatenate([r.columns[name] for r in rows]) for name in rows[0].columns if name not in keys
        }
        return Episode(columns, outcome, {key: Stills([row.columns[key].tobytes() for row in rows]) for key in keys})
