"""Reads LeRobot's dataset format: Parquet tables of frames, with images inside them or in MP4 files beside them."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.datasets.episode import Episode, Outcome
from robo_rl.datasets.footage import Footage, Stills, Video
from robo_rl.datasets.layout import Layout
from robo_rl.datasets.source import (
    Shapes,
    Source,
    Take,
    as_array,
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
STATE = "observation.state"
ACTION = "action"
IMAGES = "observation.images."
IMAGE = f"{IMAGES}camera"
# Our other columns keep their names, which LeRobot's policies take for neither input nor output.
NAMES = {"joint_pos": STATE, "executed_action": ACTION, "image": IMAGE}
# Anything else in a path's template could make `format` do more than fill in a number or a name.
TEMPLATE = re.compile(r"([^{}]|\{(video_key|((chunk|file|episode)_index|episode_chunk)(:0?\dd)?)\})*")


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


def _is_colour(feature: dict[str, Any]) -> bool:
    if feature["dtype"] not in ("image", "video"):
        return False
    info = feature.get("info") or feature.get("video_info") or {}
    return 3 in feature["shape"] and not (info.get("is_depth_map") or info.get("video.is_depth_map"))


def _task(entry: dict[str, Any]) -> str | None:
    """An episode may list several."""
    return "; ".join(map(str.strip, _flat_names(entry.get("tasks")))) or None


class LeRobotSource(Source):
    records_task = True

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
        self.state = self._feature(STATE, "state")  # the second names are those of datasets made for openpi
        self.action = self._feature(ACTION, "actions")
        self.fps = float(self.info["fps"])
        self.robot = str(self.info.get("robot_type") or "") or None
        self.joints = self._names(self.action)
        self.states = [self.state]
        self.cameras = [name for name, feature in self.features.items() if _is_colour(feature)]
        self._videos: dict[str, Video] = {}  # each camera's latest file, which the next episode may share

    def _feature(self, name: str, other: str) -> str:
        if name not in self.features and other not in self.features:
            raise InputError(f"{self.folder} has no '{name}'. Give a recording of joint positions and targets")
        return name if name in self.features else other

    def name_joints(self, joints: list[str]) -> None:
        plain = [name.removesuffix(".pos") for name in joints]
        in_state = self._names(self.state)
        if not self.joints and {*plain} <= {*(in_state or ())}:
            self.joints = plain  # by which they are then found in the state
        listed = self._listed(self.state)
        if not (self.joints and in_state) and (moved := misplaced(self.joints or plain, listed)):
            raise InputError(
                f"'{moved}' has another place in {self.state}, whose names {','.join(listed)} do not all fit the "
                f"action's. Spell them alike with --joints, or correct {INFO}"
            )

    def exported(self, shapes: Shapes, layout: Layout) -> Iterator[Episode]:
        stored = {name: NAMES.get(name, name) for name in shapes}
        cameras = {camera.key: IMAGES + camera.name for camera in layout.cameras}
        for entry, rows in self._episodes([*stored.values(), "next.done", "next.success"], [*cameras.values()]):
            columns = {name: as_array(rows[key]) for name, key in stored.items() if key != IMAGE}
            if "image" in shapes:
                frame = np.dtype((np.uint8, shapes["image"]))
                require_size(len(rows) * frame.itemsize, f"episode {entry['episode_index']}")
                columns["image"] = np.fromiter(self._footage(entry, rows, IMAGE), frame, len(rows))
            done, success = (as_array(rows[name])[-1] for name in ("next.done", "next.success"))
            outcome: Outcome = "success" if success else "failure" if done else "cut"
            footage = {key: self._footage(entry, rows, name) for key, name in cameras.items()}
            yield Episode(columns, outcome, footage, _task(entry))

    def takes(self, state: str, cameras: list[str]) -> Iterator[Take]:
        flags = [name for name in ("next.success", "next.done", "intervention") if name in self.features]
        order = self._order(state)
        for entry, rows in self._episodes([state, self.action, *flags], cameras):
            flag = {name: as_array(rows[name]).astype(bool).reshape(len(rows)) for name in flags}
            if (success := flag.get("next.success")) is not None:
                # No row follows the last action, so its success goes to its own.
                success = np.append(False, success[:-1]) | (np.arange(len(rows)) == len(rows) - 1) & success[-1]
            yield Take(
                state=as_array(rows[state]).reshape(len(rows), -1)[:, order],
                action=as_array(rows[self.action]).reshape(len(rows), -1),
                footage={camera: self._footage(entry, rows, camera) for camera in cameras},
                success=success,
                terminated="next.done" in flag and bool(flag["next.done"][-1]),
                intervention=flag.get("intervention"),  # of LeRobot's own teaching
                task=_task(entry),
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

    def _index(self, cameras: list[str]) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = []
        tables = sorted(self.folder.glob("meta/episodes/*/*.parquet"))
        if not tables and self.info["codebase_version"] < VERSION:
            for line in filter(str.strip, read_text(inside(self.folder, EPISODE_LINES), "index", 200).split("\n")):
                require_counts(episodes=len(entries) + 1)
                entries.append(entry := json.loads(line))
                entry["episode_chunk"] = entry["episode_index"] // self.info.get("chunks_size", FILES_PER_CHUNK)
        keys = ["episode_index", "length", "tasks", "data/chunk_index", "data/file_index"]
        keys += [f"videos/{name}/{key}" for name in cameras for key in ("chunk_index", "file_index", "from_timestamp")]
        for path in tables:
            table = read_table(inside(self.folder, path.relative_to(self.folder)), keys)
            require_counts(episodes=len(entries) + len(table))
            entries += table.to_pylist()
        return entries

    def _episodes(self, columns: list[str], cameras: list[str]) -> Iterator[tuple[dict[str, Any], Any]]:
        """Each episode's entry in the index, and its rows."""
        entries = self._index(cameras)
        if len({entry["episode_index"] for entry in entries}) != self.info["total_episodes"]:
            raise ValueError(f"its index lists {len(entries)} of {self.info['total_episodes']} episodes")
        loaded = None
        for entry in entries:
            require_counts(rows=entry["length"])
            if (path := self._file("data_path", entry, "data")) != loaded:
                table = read_table(path, [*columns, *cameras, "episode_index", "frame_index", "timestamp"])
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

    def _footage(self, entry: dict[str, Any], rows: Any, camera: str) -> Footage:
        if self.features[camera]["dtype"] != "video":
            return Stills([picture["bytes"].as_py() or b"" for picture in rows[camera]])
        path = self._file("video_path", entry, f"videos/{camera}", camera)
        if camera not in self._videos or self._videos[camera].path != path:
            self._videos[camera] = Video.whole(path)
        video = self._videos[camera]
        # As in LeRobot, a row has the frame nearest to its time. From v3.0 episodes share a file.
        start = 0 if "episode_chunk" in entry else entry[f"videos/{camera}/from_timestamp"]
        wanted = video.times[0] + start + as_array(rows["timestamp"]).ravel().astype(float)
        nearest = np.searchsorted((video.times[1:] + video.times[:-1]) / 2, wanted)
        if not np.abs(video.times[nearest] - wanted).max() < 0.75 / self.info["fps"] or (np.diff(nearest) < 0).any():
            raise InputError(
                f"video {path} lacks frames at the timestamps of episode {entry['episode_index']}. "
                "Copy or download it again, or import with --camera none"
            )
        return video.at(nearest)
