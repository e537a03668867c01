"""Memory and time to import, read and record two 640 x 480 cameras: `dataset_memory.py NEW_FOLDER`. It writes 2 GB.

The source is LeRobot v3.0, encoded as LeRobot does by default. To be quick to make, its videos repeat one short clip.
"""

import json
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from robo_rl import Dataset, import_dataset
from robo_rl.datasets.episode import REQUIRED

EPISODES, ROWS, FPS, EPISODES_A_FILE, CLIP = 200, 600, 30, 25, 30
CAMERAS = ("observation.images.front", "observation.images.wrist")
VIDEOS = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
DATA = "data/chunk-000/file-000.parquet"
READS = 4000


def new(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def make_video(path: Path) -> None:
    """A pan across coloured blotches."""
    blotches = np.random.default_rng(0).integers(256, size=(24, 36, 3), dtype=np.uint8)
    scene = np.array(Image.fromarray(blotches).resize((720, 480), Image.Resampling.BICUBIC))
    with av.open(path, "w") as out:
        stream = out.add_stream("libsvtav1", FPS, {"g": "2", "crf": "30", "preset": "12"}, width=640, height=480)
        frames = [av.VideoFrame.from_ndarray(scene[:, 2 * row : 2 * row + 640].copy()) for row in range(CLIP)]
        clip = [packet for frame in [*frames, None] for packet in stream.encode(frame)]
        for row in range(EPISODES_A_FILE * ROWS):
            packet = av.Packet(bytes(original := clip[row % CLIP]))
            packet.stream, packet.time_base, packet.is_keyframe = stream, original.time_base, original.is_keyframe
            packet.pts, packet.dts, packet.duration = row, row, 1
            out.mux(packet)


def make_source(folder: Path) -> str:
    make_video(video := new(folder / "source/video.mp4"))
    numbers, rows = np.arange(EPISODES), np.tile(np.arange(ROWS), EPISODES)
    index = {"episode_index": numbers, "length": [ROWS] * EPISODES, "tasks": [["Press the button"]] * EPISODES}
    index |= dict.fromkeys(("data/chunk_index", "data/file_index"), 0 * numbers)
    files, places = np.divmod(numbers, EPISODES_A_FILE)
    for camera in CAMERAS:
        where = {"chunk_index": 0 * files, "file_index": files, "from_timestamp": places * ROWS / FPS}
        index |= {f"videos/{camera}/{key}": values for key, values in where.items()}
        for file in set(files):
            new(video.parent / VIDEOS.format(video_key=camera, chunk_index=0, file_index=file)).hardlink_to(video)
    pq.write_table(pa.table(index), new(video.parent / "meta/episodes/chunk-000/file-000.parquet"))
    joints = {key: [*np.random.default_rng(0).random((len(rows), 6), "f4")] for key in ("action", "observation.state")}
    counts = {"episode_index": numbers.repeat(ROWS), "frame_index": rows, "timestamp": np.float32(rows / FPS)}
    pq.write_table(pa.table(joints | counts), new(video.parent / DATA))
    features = {key: {"dtype": "float32", "shape": [6], "names": [*"abcdef"]} for key in joints}
    features |= {key: {"dtype": "video", "shape": [480, 640, 3]} for key in CAMERAS}
    info = {"codebase_version": "v3.0", "fps": FPS, "total_episodes": EPISODES, "features": features}
    (video.parent / "meta/info.json").write_text(json.dumps(info | {"data_path": DATA, "video_path": VIDEOS}))
    return f"{megabytes(video.parent / 'videos'):.0f} MB of video"


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*.*") if path.is_file()) / 1e6


def import_it(folder: Path) -> str:
    return f"{megabytes(import_dataset(folder / 'source', folder / 'imported').path):.0f} MB"


def read_at_random(folder: Path) -> str:
    films = [footage for episode in Dataset(folder / "imported") for footage in episode.footage.values()]
    start = time.process_time()
    for film, row in np.random.default_rng(0).integers([len(films), ROWS], size=(READS, 2)):
        films[film][row]
    return f"{(time.process_time() - start) / READS * 1e3:.1f} ms a frame"


def stream(folder: Path) -> str:
    footage = Dataset(folder / "imported").episode(0).footage["image_front"]
    start = time.process_time()
    count = sum(1 for _ in footage)
    return f"{(time.process_time() - start) / count * 1e3:.1f} ms a frame"


def record(folder: Path) -> str:
    episode = (imported := Dataset(folder / "imported")).episode(0)
    row = {name: episode.columns[name][0] for name in REQUIRED} | {k: film[0] for k, film in episode.footage.items()}
    with Dataset.create(folder / "recorded", imported.layout).recording() as journal:
        start = time.process_time()
        for _ in range(ROWS):
            journal.append(row)
        each = (time.process_time() - start) / ROWS
    return f"{each * 1e3:.1f} ms a row, {megabytes(folder / 'recorded'):.0f} MB"


def measured(step, folder: Path) -> str:
    start, cpu = time.monotonic(), time.process_time()
    result = step(folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    seconds = f"{time.monotonic() - start:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
    return f"{step.__name__}: {result}; {seconds}; peak memory {peak:.0f} MB"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for each in (make_source, import_it, read_at_random, stream, record):
            print(pool.submit(measured, each, Path(sys.argv[1])).result(), flush=True)
