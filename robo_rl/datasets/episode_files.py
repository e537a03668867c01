"""An episode on disk: a safetensors file of its numbers, and beside it an MP4 file for each camera."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from robo_rl.datasets.episode import Episode
from robo_rl.datasets.footage import Video
from robo_rl.datasets.layout import Layout
from robo_rl.errors import InputError
from robo_rl.files import read_bytes, replacing, write_atomically

MAX_EPISODE_MEGABYTES = 2000


def write_episode(path: Path, episode: Episode, layout: Layout) -> None:
    """The numbers come last: an episode exists once their file does. It holds the time of each row's frames."""
    path.parent.mkdir(exist_ok=True)
    times = {}
    for camera in layout.cameras:
        with replacing(_video_file(path, camera.key)) as partial:
            video = episode.footage[camera.key].save(partial, layout.control_hz)
            for row in (0, -1):  # to decode them all would take minutes
                camera.require_fit(video[row])
        times[camera.key] = video.times
    write_atomically(path, replace(episode, columns=episode.columns | times).to_bytes())


def read_episode(path: Path, layout: Layout) -> Episode:
    """Opens no video."""
    content = read_bytes(path, "episode", MAX_EPISODE_MEGABYTES)
    try:
        episode = Episode.from_bytes(content)
        footage = {}
        for key in [camera.key for camera in layout.cameras if camera.key in episode.columns]:
            times = episode.columns.pop(key)
            if times.ndim != 1 or not np.isfinite(times).all():
                raise InputError(f"its '{key}' is not a list of times")
            footage[key] = Video(_video_file(path, key).absolute(), times)
        (episode := replace(episode, footage=footage)).require_fit(layout)
    except InputError as error:
        raise InputError(f"episode {path} is damaged: {error}. Restore it, or move it away") from None
    return episode


def _video_file(episode: Path, key: str) -> Path:
    return episode.with_suffix(f".{key}.mp4")
