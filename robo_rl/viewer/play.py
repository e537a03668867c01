"""The `play` verb."""

from collections.abc import Callable
from pathlib import Path

from robo_rl.errors import InputError
from robo_rl.files import PathLike, output_file
from robo_rl.viewer.player import Player
from robo_rl.viewer.video import SUFFIXES, record

VIDEO_SECONDS, MAX_VIDEO_SECONDS = 10.0, 600.0


def play(
    policy: PathLike,
    robot: PathLike | None = None,
    *,
    engine: str = "mujoco",
    video: PathLike | None = None,
    seconds: float | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serves a live view, whose address goes to `on_ready`; or, with `video`, records a scripted tour."""
    if seconds is not None and not (seconds > 0 and (video is None or seconds <= MAX_VIDEO_SECONDS)):
        raise InputError(f"--seconds must be above zero, and at most {MAX_VIDEO_SECONDS:g} for a video")
    if video is not None and Path(video).suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot tell what kind of video {video} should be. End its name in {', '.join(SUFFIXES)}")
    player = Player(policy, robot, engine)
    if video is not None:
        record(player, output_file(video), seconds or VIDEO_SECONDS)
    else:
        from robo_rl.viewer.browser import serve  # late: viser is slow to import

        serve(player, host, port, seconds, on_ready)
