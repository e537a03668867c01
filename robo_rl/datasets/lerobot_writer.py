"""Writes LeRobot's format v3.0, with a table and a video of each camera for every episode."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robo_rl.datasets.episode import Columns, Episode
from robo_rl.datasets.footage import Footage, Stills, Video, as_jpeg
from robo_rl.datasets.layout import Layout, RecordedCamera
from robo_rl.datasets.lerobot import ACTION, FILES_PER_CHUNK, IMAGE, IMAGES, INFO, NAMES, STATE, VERSION
from robo_rl.errors import InputError

DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEOS = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
QUANTILES = (1, 10, 50, 90, 99)
AXES = ["height", "width", "channels"]
ON_TIME = 2e-5  # s. LeRobot refuses a frame that is 1e-4 s from its row's time
SAMPLED_FRAMES = 5  # of each video, for its statistics


def write(layout: Layout, episodes: Iterable[Episode], folder: Path) -> None:
    """The column `image` is PNG, since video would change it."""
    index: list[dict[str, Any]] = []
    samples = []
    tasks: dict[str, int] = {}
    filmed: dict[str, Any] = {}  # the cameras' features
    total = 0
    for number, episode in enumerate(episodes):
        task = episode.task or layout.task
        columns = _frames(episode, layout, number, total, tasks.setdefault(task, len(tasks)))
        chunk, file = divmod(number, FILES_PER_CHUNK)
        _write_table(folder / DATA.format(chunk_index=chunk, file_index=file), _as_arrow(columns))
        samples.append({name: _sample(values) for name, values in columns.items()})
        entry = {"episode_index": number, "tasks": [task], "length": len(episode)}
        for camera in layout.cameras:
            if (key := IMAGES + camera.name) in columns:
                raise InputError(f"both 'image' and '{camera.key}' would be {key}. Export to Minari, or keep one")
            path = folder / VIDEOS.format(video_key=key, chunk_index=chunk, file_index=file)
            video = _write_video(path, episode.footage[camera.key], layout.control_hz)
            start = float(video.times[0])
            place = {"chunk_index": chunk, "file_index": file, "from_timestamp": start}
            place["to_timestamp"] = start + len(video) / layout.control_hz
            entry |= {f"videos/{key}/{name}": value for name, value in place.items()}
            rows = np.linspace(0, len(video) - 1, SAMPLED_FRAMES, dtype=int)
            samples[-1][key] = _sample(np.stack([video[row] for row in rows]))
            filmed[key] = _video_feature(camera, video, layout)
        entry |= {"data/chunk_index": chunk, "data/file_index": file}
        entry |= {"dataset_from_index": total, "dataset_to_index": (total := total + len(episode))}
        for name, sample in samples[-1].items():
            entry |= {f"stats/{name}/{kind}": value for kind, value in _statistics(sample, len(episode)).items()}
        index.append(entry | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
    _write_table(folder / "meta/episodes/chunk-000/file-000.parquet", {k: [e[k] for e in index] for k in index[0]})
    _write_tasks(folder / "meta/tasks.parquet", [*tasks])
    statistics = {name: _statistics(np.concatenate([s[name] for s in samples]), total) for name in samples[0]}
    (folder / "meta/stats.json").write_text(json.dumps(statistics))
    info = {
        "codebase_version": VERSION,
        "robot_type": layout.robot,
        "fps": _fps(layout),
        "total_episodes": len(index),
        "total_frames": total,
        "total_tasks": len(tasks),
        "chunks_size": FILES_PER_CHUNK,
        "splits": {"train": f"0:{len(index)}"},
        "data_path": DATA,
        "video_path": VIDEOS if filmed else None,
        "features": {name: _feature(name, values, layout) for name, values in columns.items()} | filmed,
    }
    (folder / INFO).write_text(json.dumps(info, indent=2))


def _frames(episode: Episode, layout: Layout, number: int, start: int, task: int) -> Columns:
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
        "task_index": np.full_like(rows, task),
    }


def _feature(name: str, values: NDArray[Any], layout: Layout) -> dict[str, Any]:
    # LeRobot sends values to an arm only by names with `.pos`, so only those in its own scales get it.
    joints = [f"{joint}.pos" if layout.units in ("degrees", "normalised") else joint for joint in layout.joints]
    names = {STATE: joints, ACTION: joints, IMAGE: AXES}.get(name)
    return {"dtype": "image" if name == IMAGE else values.dtype.name, "shape": values.shape[1:] or [1], "names": names}


def _fps(layout: Layout) -> float:
    return layout.control_hz if layout.control_hz % 1 else int(layout.control_hz)


def _video_feature(camera: RecordedCamera, video: Video, layout: Layout) -> dict[str, Any]:
    info = {"video.height": camera.height, "video.width": camera.width, "video.channels": 3, "has_audio": False}
    return {
        "dtype": "video",
        "shape": camera.shape,
        "names": AXES,
        "info": info | {"video.codec": video.codec(), "video.fps": _fps(layout), "video.is_depth_map": False},
    }


def _write_video(path: Path, footage: Footage, hz: float) -> Video:
    """LeRobot finds a row's frame by its time. So frames that are not evenly spaced at `hz` are encoded anew."""
    path.parent.mkdir(parents=True, exist_ok=True)
    video = footage.save(path, hz)
    if np.ptp(video.times - np.arange(len(video)) / hz) > ON_TIME:
        return Stills([*map(as_jpeg, footage)]).save(path, hz)
    return video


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


def _write_tasks(path: Path, tasks: list[str]) -> None:
    """LeRobot reads this table with pandas, and takes the task from its index."""
    column = {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    as_pandas = {"index_columns": ["task"], "column_indexes": [], "columns": [column]}
    _write_table(path, {"task_index": [*range(len(tasks))], "task": tasks}, {"pandas": json.dumps(as_pandas)})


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
