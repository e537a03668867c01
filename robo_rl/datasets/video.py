"""Frames out of an MP4 file."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robo_rl.datasets.source import MAX_PIXELS
from robo_rl.errors import InputError


def frames(path: Path, start: float, count: int) -> Iterator[NDArray[np.uint8]]:
    """The first `count` RGB frames after `start` seconds."""
    import imageio_ffmpeg

    # With the format named, a playlist in disguise cannot make ffmpeg open anything else.
    reading = ["-f", "mp4", "-protocol_whitelist", "file", "-max_pixels", str(MAX_PIXELS)]
    reading += ["-ss", f"{start:.6f}"] if start > 0 else []
    writing = ["-frames:v", str(count), "-fps_mode", "passthrough", "-f", "image2pipe", "-c:v", "ppm"]
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-xerror",
        *reading,
        "-i",
        str(path),
        *writing,
        "-pix_fmt",
        "rgb24",
        "-",
    ]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as ffmpeg:
        assert ffmpeg.stdout is not None
        try:
            for _ in range(count):
                header = b"".join(ffmpeg.stdout.readline() for _ in range(3)).split()  # P6, width, height, 255
                if len(header) != 4:
                    raise InputError(
                        f"video {path} is damaged, too short, or over the limit of {MAX_PIXELS:,} pixels. "
                        "Copy or download it again, or import with --camera none"
                    )
                width, height = int(header[1]), int(header[2])
                yield np.frombuffer(ffmpeg.stdout.read(3 * width * height), np.uint8).reshape(height, width, 3)
        finally:
            ffmpeg.kill()
