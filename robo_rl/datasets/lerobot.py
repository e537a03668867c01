"""LeRobot's dataset format: Parquet tables of frames, with images inside them or in MP4 files beside them."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robo_rl.datasets import video
from robo_rl.datasets.episode import Columns, Episode, Layout, Outcome
from robo_rl.datasets.source import (
    Shapes,
    Source,
    Take,
    as_array,
    decoded,
    inside,
    misplaced,
    read_json,
    read_table,
    require_counts,
    require_size,
)
from robo_rl.errors import InputError
from robo_rl.files import read_text

VERSION = "v3.0"
INFO = "meta/info.json"
FILES_PER_CHUNK = 1000
READ = ("v2.0", "v2.1", VERSION)
EPISODE_LINES = "meta/episodes.jsonl"  # before v3.0, each episode has its own files
DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
STATE = "observation.state"
ACTION = "action"
IMAGE = "observation.images.camera"
# Our other columns keep their names, which LeRobot's policies take for neither input nor output.
NAMES = {"joint_pos": STATE, "executed_action": ACTION, "image": IMAGE}
QUANTILES = (1, 10, 50, 90, 99)
# Anything else in a path's template could make `format` do more than fill in a number or a name.
TEMPLATE = re.compile(r"([^{}]|\{(video_key|((chunk|file|episode)_index|episode_chunk)(:0?\dd)?)\})*")


def write(layout: Layout, episodes: Iterable[Episode], folder: Path) -> None:
    """Images are PNG, since video would change them."""
    index: list[dict[str, Any]] = []
    samples = []
    total = 0
    for number, episode in enumerate(episodes):
        columns = _frames(episode, layout, number, total)
        chunk, file = divmod(number, FILES_PER_CHUNK)
        _write_table(folder / DATA.format(chunk_index=chunk, file_index=file), _as_arrow(columns))
        samples.append({name: _sample(values) for name, values in columns.items()})
        entry = {"episode_index": number, "tasks": [layout.task], "length": len(episode)}
        entry |= {"data/chunk_index": chunk, "data/file_index": file}
        entry |= {"dataset_from_index": total, "dataset_to_index": (total := total + len(episode))}
        for name, sample in samples[-1].items():
            entry |= {f"stats/{name}/{kind}": value for kind, value in _statistics(sample, len(episode)).items()}
        index.append(entry | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
    _write_table(folder / "meta/episodes/chunk-000/file-000.parquet", {k: [e[k] for e in index] for k in index[0]})
    _write_task(folder / "meta/tasks.parquet", layout.task)
    statistics = {name: _statistics(np.concatenate([s[name] for s in samples]), total) for name in columns}
    (folder / "meta/stats.json").write_text(json.dumps(statistics))
    info = {
        "codebase_version": VERSION,
        "robot_type": layout.robot,
        "fps": layout.control_hz if layout.control_hz % 1 else int(layout.control_hz),
        "total_episodes": len(index),
        "total_frames": total,
        "total_tasks": 1,
        "chunks_size": FILES_PER_CHUNK,
        "splits": {"train": f"0:{len(index)}"},
        "data_path": DATA,
        "video_path": None,
        "features": {name: _feature(name, values, layout) for name, values in columns.items()},
    }
    (folder / INFO).write_text(json.dumps(info, indent=2))


def _frames(episode: Episode, layout: Layout, number: int, start: int) -> Columns:
    rows = np.arange(len(episode))
    reward = episode.columns["reward"]
    last = rows == rows[-1]
    return {
        **{NAMES.get(name, name): values for name, values in episode.columns.items()},
        "next.reward": np.append(reward[1:], reward[-1:]),  # no reading follows the last action, so the last one holds
        "next.done": last & (episode.outcome != "cut"),
        "next.success": last & (episode.outcome == "success"),
        "timestamp": (rows / layout.control_hz).astype(np.float32),
        "frame_index": rows,
        "episode_index": np.full_like(rows, number),
        "index": start + rows,
        "task_index": np.zeros_like(rows),
    }


def _feature(name: str, values: NDArray[Any], layout: Layout) -> dict[str, Any]:
    # Without `.pos`, LeRobot will not send these radians to an arm that takes degrees.
    names = {STATE: layout.joints, ACTION: layout.joints, IMAGE: ["height", "width", "channels"]}.get(name)
    return {"dtype": "image" if name == IMAGE else values.dtype.name, "shape": values.shape[1:] or [1], "names": names}


def _as_arrow(columns: Columns) -> dict[str, Any]:
    import pyarrow as pa

    def converted(values: NDArray[Any]) -> Any:
        if values.ndim == 4:
            picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
            return pa.array([{"bytes": _png(frame)} for frame in values], picture)
        flat = pa.array(values.ravel())
        width = values[0].size
        return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)

    return {name: converted(values) for name, values in columns.items()}


def _png(frame: NDArray[np.uint8]) -> bytes:
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _write_table(path: Path, columns: dict[str, Any], metadata: dict[str, str] | None = None) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(pa.table(columns, metadata=metadata), file)


def _write_task(path: Path, task: str) -> None:
    """LeRobot reads this table with pandas, and takes the task from its index."""
    column = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    as_pandas = {"index_columns": ["task"], "column_indexes": [], "columns": [column]}
    _write_table(path, {"task_index": [0], "task": [task]}, {"pandas": json.dumps(as_pandas)})


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    """The rows to take statistics of. LeRobot wants images' by colour, in 0 to 1."""
    if values.ndim < 4:
        return values.reshape(len(values), -1)
    pixels = values.reshape(-1, 3, 1, 1)
    return pixels[np.random.default_rng(0).integers(len(pixels), size=2000)] / np.float32(255)


def _statistics(sample: NDArray[Any], count: int) -> dict[str, Any]:
    values = np.where(np.isnan(sample).all(0), 0, sample).astype(np.float64)  # an action that nobody gave
    kinds: dict[str, Any] = {"min": np.nanmin, "max": np.nanmax, "mean": np.nanmean, "std": np.nanstd}
    found = {kind: function(values, 0) for kind, function in kinds.items()}
    found |= zip((f"q{percent:02}" for percent in QUANTILES), np.nanpercentile(values, QUANTILES, 0), strict=True)
    return {kind: value.tolist() for kind, value in found.items()} | {"count": [count]}


def _flat_names(names: Any) -> list[str]:
    """Of a list, of lists in a list, of a mapping between names and places, or of one from groups to any of these."""
    if isinstance(names, dict) and all(type(place) in (int, float) for place in names.values()):
        if sorted(names.values()) != [*range(len(names))]:
            raise InputError(f"the names {str(names)[:80]} do not count from 0 without a gap. Correct {INFO}")
        return sorted(names, key=names.__getitem__)
    if isinstance(names, dict) and all(map(str.isdecimal, names)):
        return _flat_names([names[place] for place in sorted(names, key=int)])
    if isinstance(names, dict):
        groups = {group: _flat_names(inner) for group, inner in names.items()}
        plain = [name for inner in groups.values() for name in inner]
        is_clear = len({*plain}) == len(plain)  # two arms may have the same names
        return plain if is_clear else [f"{group}_{name}" for group, inner in groups.items() for name in inner]
    if isinstance(names, list):
        return [name for inner in names for name in _flat_names(inner)]
    return [names] if isinstance(names, str) else []


class LeRobotSource(Source):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info = read_json(folder, INFO)
        if (version := self.info["codebase_version"]) not in READ:
            fix = "Convert it with LeRobot" if version < VERSION else "Upgrade robo-rl"
            raise InputError(f"{folder} has LeRobot's format {version}, and {', '.join(READ)} are read. {fix}")
        if (storage := self.info.get("storage_format")) not in (None, "lerobot"):
            raise InputError(f"{folder} is stored as '{storage}'. Give a copy in LeRobot's default storage")
        require_counts(episodes=self.info["total_episodes"])
        self.features = self.info["features"]
        if missing := [name for name in (STATE, ACTION) if name not in self.features]:
            raise InputError(f"{folder} has no '{missing[0]}'. Give a recording of joint positions and targets")
        self.fps = float(self.info["fps"])
        self.joints = self._names(ACTION)
        self.states = [STATE]
        pictures = [name for name, feature in self.features.items() if feature["dtype"] in ("image", "video")]
        self.cameras = [name for name in pictures if 1 not in self.features[name]["shape"]]  # not those of depth
        self.records_success = "next.success" in self.features

    def name_joints(self, joints: list[str]) -> None:
        plain = [name.removesuffix(".pos") for name in joints]
        in_state = self._names(STATE)
        if not self.joints and {*plain} <= {*(in_state or ())}:
            self.joints = plain  # by which they are then found in the state
        listed = self._listed(STATE)
        if not (self.joints and in_state) and (moved := misplaced(self.joints or plain, listed)):
            raise InputError(
                f"'{moved}' has another place in {STATE}, whose names {','.join(listed)} do not all fit the action's. "
                f"Spell them alike with --joints, or correct {INFO}"
            )

    def exported(self, shapes: Shapes) -> Iterator[tuple[Columns, Outcome]]:
        stored = {name: NAMES.get(name, name) for name in shapes}
        for entry, rows in self._episodes([*stored.values(), "next.done", "next.success"], IMAGE):
            columns = {name: as_array(rows[key]) for name, key in stored.items() if key != IMAGE}
            if "image" in shapes:
                frame = np.dtype((np.uint8, shapes["image"]))
                require_size(len(rows) * frame.itemsize, f"episode {entry['episode_index']}")
                columns["image"] = np.fromiter(self._frames(entry, rows, IMAGE), frame, len(rows))
            done, success = (as_array(rows[name])[-1] for name in ("next.done", "next.success"))
            yield columns, "success" if success else "failure" if done else "cut"

    def takes(self, state: str, camera: str | None) -> Iterator[Take]:
        flags = [name for name in ("next.success", "next.done", "intervention") if name in self.features]
        order = self._order(state)
        for entry, rows in self._episodes([state, ACTION, *flags, *filter(None, [camera])], camera):
            flag = {name: as_array(rows[name]).astype(bool).reshape(len(rows)) for name in flags}
            if (success := flag.get("next.success")) is not None:
                # No row follows the last action, so its success goes to its own.
                success = np.append(False, success[:-1]) | (np.arange(len(rows)) == len(rows) - 1) & success[-1]
            yield Take(
                state=as_array(rows[state]).reshape(len(rows), -1)[:, order],
                action=as_array(rows[ACTION]).reshape(len(rows), -1),
                frames=self._frames(entry, rows, camera) if camera else None,
                success=success,
                terminated="next.done" in flag and bool(flag["next.done"][-1]),
                intervention=flag.get("intervention"),  # of LeRobot's own teaching
            )

    def _listed(self, feature: str) -> list[str]:
        return [name.removesuffix(".pos") for name in _flat_names(self.features[feature].get("names"))]

    def _names(self, feature: str) -> list[str] | None:
        """None unless each value has one: some datasets name the axis instead."""
        names = self._listed(feature)
        is_whole = names and len(names) == math.prod(self.features[feature].get("shape") or [len(names)])
        return names if is_whole else None

    def _order(self, state: str) -> list[int] | slice:
        """Where the action's joints are in the state, which may hold more."""
        if not (self.joints and (names := self._names(state))) or names == self.joints:
            return slice(None)
        if odd := [joint for joint in self.joints if joint not in names]:
            raise InputError(f"the action's '{odd[0]}' is not in {state}. Give a recording of joint position targets")
        if twice := [joint for joint in self.joints if names.count(joint) > 1 or self.joints.count(joint) > 1]:
            raise InputError(f"two values are named '{twice[0]}', so they cannot be matched. Rename one in {INFO}")
        return [names.index(joint) for joint in self.joints]

    def _index(self, camera: str | None) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = []
        tables = sorted(self.folder.glob("meta/episodes/*/*.parquet"))
        if not tables and self.info["codebase_version"] < VERSION:
            for line in filter(str.strip, read_text(inside(self.folder, EPISODE_LINES), "index", 200).split("\n")):
                require_counts(episodes=len(entries) + 1)
                entries.append(entry := json.loads(line))
                entry["episode_chunk"] = entry["episode_index"] // self.info.get("chunks_size", FILES_PER_CHUNK)
        keys = ["episode_index", "length", "data/chunk_index", "data/file_index"]
        keys += [f"videos/{camera}/{key}" for key in ("chunk_index", "file_index", "from_timestamp")]
        for path in tables:
            table = read_table(inside(self.folder, path.relative_to(self.folder)), keys)
            require_counts(episodes=len(entries) + len(table))
            entries += table.to_pylist()
        return entries

    def _episodes(self, columns: list[str], camera: str | None = None) -> Iterator[tuple[dict[str, Any], Any]]:
        """Each episode's entry in the index, and its rows."""
        entries = self._index(camera)
        if len({entry["episode_index"] for entry in entries}) != self.info["total_episodes"]:
            raise ValueError(f"its index lists {len(entries)} of {self.info['total_episodes']} episodes")
        loaded = None
        for entry in entries:
            require_counts(rows=entry["length"])
            if (path := self._file("data_path", entry, "data")) != loaded:
                table = read_table(path, [*columns, "episode_index", "frame_index"])
                loaded = path
                order = np.argsort(owners := table["episode_index"].to_numpy(), kind="stable")
                owners = owners[order]
            own = order[slice(*owners.searchsorted([entry["episode_index"], entry["episode_index"] + 1]))]
            rows = table.slice(own[0], own[-1] - own[0] + 1).take(own - own[0]) if len(own) else table[:0]
            if not np.array_equal(rows["frame_index"].to_numpy(), np.arange(entry["length"])):
                raise ValueError(f"frames of episode {entry['episode_index']} are missing or out of order")
            yield entry, rows

    def _file(self, template: str, entry: dict[str, Any], group: str, camera: str = "") -> Path:
        if not TEMPLATE.fullmatch(self.info[template]):
            raise ValueError(f"its {template} is not a path")
        if "episode_chunk" in entry:
            place = {key: int(entry[key]) for key in ("episode_chunk", "episode_index")}
        else:
            place = {key: int(entry[f"{group}/{key}"]) for key in ("chunk_index", "file_index")}
        return inside(self.folder, self.info[template].format(video_key=camera, **place))

    def _frames(self, entry: dict[str, Any], rows: Any, camera: str) -> Iterator[NDArray[np.uint8]]:
        if self.features[camera]["dtype"] == "video":
            # From v3.0 episodes share a file. Half a frame early is safe from the rounding of times.
            start = 0 if "episode_chunk" in entry else entry[f"videos/{camera}/from_timestamp"] - 0.5 / self.info["fps"]
            return video.frames(self._file("video_path", entry, f"videos/{camera}", camera), start, len(rows))
        return (decoded(picture["bytes"].as_py() or b"") for picture in rows[camera])
