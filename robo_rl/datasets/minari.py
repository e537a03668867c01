"""Minari's dataset format. An episode has one observation more than it has actions, so our last row ends no step.

The files are read directly: Minari's loader may import and run the environment that a dataset names.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_rl.datasets.episode import Episode
from robo_rl.datasets.footage import Stills
from robo_rl.datasets.layout import ACTIONS, UNITS, Layout
from robo_rl.datasets.source import (
    Shapes,
    Source,
    Take,
    as_array,
    inside,
    read_json,
    read_table,
    require_counts,
    require_size,
)
from robo_rl.errors import InputError

VERSION = "0.5.4"  # the first that can keep images as they are, not as JPEG
METADATA = "data/metadata.json"
MAIN = "data/main_data.hdf5"
INFOS = (*ACTIONS, "network_action", "intervention", "reward")  # whole, with their last rows. The rest are observations
SUCCESS = ("infos/success", "infos/is_success")  # by custom


def write(layout: Layout, episodes: Iterable[Episode], folder: Path) -> None:
    import h5py

    (folder / "data").mkdir()
    total = 0
    with h5py.File(folder / MAIN, "w", track_order=True) as file:
        for number, episode in enumerate(episodes):
            columns = episode.columns
            steps = len(episode) - 1
            group = file.create_group(f"episode_{number}")
            last = np.arange(steps) == steps - 1
            group.attrs.update(id=number, total_steps=steps, outcome=episode.outcome, task=episode.task or "")
            for name, values in columns.items():
                group.create_dataset(_key(name), data=values, compression="gzip" if name == "image" else None)
            for camera in layout.cameras:
                shape, chunks = (len(episode), *camera.shape), (1, *camera.shape)
                frames = group.create_dataset(_key(camera.key), shape, np.uint8, chunks=chunks, compression="gzip")
                for row, frame in enumerate(episode.footage[camera.key]):
                    frames[row] = frame
            group["actions"] = columns["executed_action"][:-1]
            group["rewards"] = columns["reward"][1:]
            group["terminations"] = last & (episode.outcome != "cut")
            group["truncations"] = last & (episode.outcome == "cut")
            total += steps
    sensors = {name: _box(values) for name, values in columns.items() if name not in INFOS}
    sensors |= {camera.key: _box(np.empty((0, *camera.shape), np.uint8)) for camera in layout.cameras}
    name = re.sub(r"[^-\w]", "_", folder.name)
    metadata = {
        "dataset_id": name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0",
        "minari_version": VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": number + 1,
        "total_steps": total,
        "dataset_size": round((folder / MAIN).stat().st_size / 1e6, 1),
        "description": f"{layout.task} on {layout.robot} at {layout.control_hz:g} Hz, in {UNITS[layout.units]}.",
        "observation_space": json.dumps({"type": "Dict", "subspaces": sensors}),
        "action_space": json.dumps(_box(columns["executed_action"])),
    }
    (folder / METADATA).write_text(json.dumps(metadata))


def _key(column: str) -> str:
    return f"{'infos' if column in INFOS else 'observations'}/{column}"


def _box(values: NDArray[Any]) -> dict[str, Any]:
    shape = values.shape[1:]
    bounds = (0, 255) if values.dtype == np.uint8 else (-math.inf, math.inf)
    low, high = (np.full(shape, bound).tolist() for bound in bounds)
    return {"type": "Box", "dtype": values.dtype.name, "shape": shape, "low": low, "high": high}


def _boxes(space: dict[str, Any], key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if space["type"] == "Box":
        yield key, space
    elif space["type"] == "Dict":
        for name, subspace in space["subspaces"].items():
            yield from _boxes(subspace, f"{key}/{name}")


class MinariSource(Source):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        metadata = read_json(folder, METADATA)
        self.storage = metadata["data_format"]
        self.count = metadata["total_episodes"]
        require_counts(episodes=self.count)
        if self.storage not in ("hdf5", "arrow", "parquet"):
            raise InputError(f"{folder} is stored as '{self.storage}'. Give a copy in hdf5, arrow or parquet")
        if "action_space" not in metadata or "observation_space" not in metadata:
            raise InputError(f"{folder} leaves its spaces to its environment, which is never run. Save it anew")
        action = json.loads(metadata["action_space"])
        boxes = dict(_boxes(json.loads(metadata["observation_space"]), "observations"))
        self.shapes = {key: box["shape"] for key, box in boxes.items()}
        self.states = [key for key, shape in self.shapes.items() if len(shape) == 1 and shape == action.get("shape")]
        if action["type"] != "Box" or not self.states:
            raise InputError(
                f"{folder} has no observation of its action's size. Give a dataset of joint positions and targets"
            )
        self.cameras = [key for key, box in boxes.items() if box["dtype"] == "uint8" and box["shape"][2:] == [3]]

    def exported(self, shapes: Shapes, layout: Layout) -> Iterator[Episode]:
        keys = [camera.key for camera in layout.cameras]
        for found in self._episodes([_key(name) for name in (*shapes, *keys)]):
            footage = {key: Stills(found[_key(key)]) for key in keys}
            yield Episode(
                {name: found[_key(name)] for name in shapes}, found["outcome"], footage, found["task"] or None
            )

    def takes(self, state: str, cameras: list[str]) -> Iterator[Take]:
        for found in self._episodes([state, "actions", "terminations", *SUCCESS, *cameras]):
            steps = len(found[state]) - 1
            require_counts(rows=steps)
            actions = found["actions"][:steps]  # Arrow pads them
            success = next((found[key].astype(bool).ravel() for key in SUCCESS if key in found), None)
            if success is not None and len(success) == steps:  # a reset need not give infos
                success = np.append(False, success)
            yield Take(
                state=found[state],
                action=np.concatenate([actions, actions[-1:]]),  # at the last observation, the target stays
                footage={camera: self._stills(found[camera], self.shapes[camera]) for camera in cameras},
                success=success,
                terminated=bool(found["terminations"][steps - 1]),
            )

    @staticmethod
    def _stills(stored: NDArray[Any], shape: list[int]) -> Stills:
        size = math.prod(shape)
        return Stills([x.reshape(shape) if isinstance(x, np.ndarray) and x.size == size else bytes(x) for x in stored])

    def _episodes(self, keys: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Those of `keys` that each episode has."""
        if self.storage != "hdf5":
            for number in range(self.count):
                table = read_table(inside(self.folder, f"data/{number}/part-0.{self.storage}"))
                yield {key: _arrow_values(column) for key in keys if (column := _field(table, key)) is not None}
            return
        import h5py

        with h5py.File(inside(self.folder, MAIN), "r", locking=False) as file:
            for number in range(self.count):
                if (group := _member(file, f"episode_{number}")) is None:
                    raise ValueError(f"episode {number} is missing")
                members = {key: member for key in keys if (member := _member(group, key)) is not None}
                require_size(sum(member.nbytes for member in members.values()), f"episode {number}")
                said = {key: group.attrs.get(key) for key in ("outcome", "task")}
                yield said | {key: member[()] for key, member in members.items()}


def _member(node: Any, key: str) -> Any:
    """HDF5 has three ways to take content from other files."""
    import h5py

    for name in key.split("/"):
        if (link := node.get(name, getlink=True)) is None:
            return None
        node = node[name] if isinstance(link, h5py.HardLink) else None
        if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
            raise InputError(f"'{key}' is a link, which may lead outside the dataset. Save it anew with Minari")
    return node


def _field(table: Any, key: str) -> Any:
    for _ in range(key.count("/")):
        table = table.flatten()
    name = key.replace("/", ".")
    return table[name] if name in table.column_names else None


def _arrow_values(column: Any) -> NDArray[Any]:
    return column.to_numpy(zero_copy_only=False) if column.type == "binary" else as_array(column)
