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

from robo_rl.datasets.episode import Episode, Layout, Outcome
from robo_rl.errors import InputError, refusing
from robo_rl.files import PathLike, read_bytes, read_text, stored_json, write_atomically

FORMAT = 1
MAX_EPISODE_MEGABYTES, MAX_JOINTS = 2000, 200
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
            write_atomically(path / DESCRIPTION, layout.as_json(FORMAT))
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
        content = read_bytes(path := self._file(number), "episode", MAX_EPISODE_MEGABYTES)
        try:
            episode = Episode.from_bytes(content)
            episode.require_fit(self.layout)
        except InputError as error:
            raise InputError(f"episode {path} is damaged: {error}. Restore it, or move it away") from None
        return episode

    def add(self, episode: Episode) -> int:
        """Returns its number. One writer at a time may add."""
        return self.extend([episode])

    def extend(self, episodes: Iterable[Episode]) -> int:
        """Like `add` for each, but the folder is listed only once. Returns the last number."""
        number = max([-1, *self.numbers(), *self.notes().discarded])  # a discarded one may have been deleted
        for episode in episodes:
            episode.require_fit(self.layout)
            self._file(number := number + 1).parent.mkdir(exist_ok=True)
            write_atomically(self._file(number), episode.to_bytes())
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
            for leftover in (self.path / "episodes").glob(".*.partial.safetensors"):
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
        self._rows: list[Episode] = []
        self.unwritten: list[tuple[Episode, Callable[[int], object]]] = []  # finished while the disk was full
        self.set_aside = self._recover()  # the file that now holds an episode which a crash cut short

    def append(self, row: Mapping[str, Any]) -> None:
        self._rows.append(Episode.of({name: [value] for name, value in row.items()}, "cut"))
        content = self._rows[-1].to_bytes()
        with self._path.open("ab") as file:
            file.write(len(content).to_bytes(8, "little") + content)

    def finish(self, outcome: Outcome, on_added: Callable[[int], object] = int) -> int | None:
        """The episode's number; None if it had no rows. One that can't be written now is tried again with the next.

        `on_added` gets the number, whenever that is.
        """
        rows = self._rows
        self._rows = []
        number = None
        if rows:
            (episode := _joined(rows, outcome)).require_fit(self.dataset.layout)
            self.unwritten.append((episode, on_added))
        while self.unwritten:
            number = self.dataset.add(self.unwritten[0][0])
            self.unwritten.pop(0)[1](number)
        self.drop()
        return number

    def drop(self) -> None:
        self._rows = []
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
        if rows and not self._was_finished(episode := _joined(rows, "cut")):
            (folder := self.dataset.path / "set_aside").mkdir(exist_ok=True)
            path = next(p for n in range(1 << 30) if not os.path.lexists(p := folder / f"{n:06}.safetensors"))
            write_atomically(path, episode.to_bytes())
        self.drop()
        return path

    def _was_finished(self, episode: Episode) -> bool:
        """A kill may come between writing an episode and removing its journal."""
        last = [self.dataset.episode(number).columns["joint_pos"] for number in self.dataset.numbers()[-1:]]
        return any(np.array_equal(values, episode.columns["joint_pos"]) for values in last)


def _joined(rows: list[Episode], outcome: Outcome) -> Episode:
    return Episode({name: np.concatenate([row.columns[name] for row in rows]) for name in rows[0].columns}, outcome)


def read_layout(path: Path) -> Layout:
    with stored_json(path, "dataset description", FORMAT, "Restore it") as content:
        task, robot, joints, command = (content[key] for key in ("task", "robot", "joints", "command"))
        output = content.get("output", Layout.output)
        if {type(joints), type(command)} != {list} or {*map(type, [task, robot, output, *joints, *command])} != {str}:
            raise ValueError("its task, robot, output, joints and command must be names")
        layout = Layout(task, robot, float(content["control_hz"]), joints, command, output)
        if not (1 <= layout.control_hz <= 10_000 and 0 < len(set(joints)) == len(joints) <= MAX_JOINTS):
            raise ValueError("its rate or joints are out of range")
        return layout
