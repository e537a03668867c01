"""The `play` verb."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from robo_rl.errors import InputError
from robo_rl.evaluation.setup import task_of, trials_of
from robo_rl.files import PathLike, claim_output
from robo_rl.policy.runtime import load_policy
from robo_rl.tasks.task import Task
from robo_rl.trials.trials import Options
from robo_rl.viewer.browser import serve
from robo_rl.viewer.video import SUFFIXES, VIDEO, record

MAX_VIDEO_SECONDS = 600.0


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
    terrain: PathLike | None = None,
    step_height: float | None = None,
    max_slope: float | None = None,
    map_cell: float | None = None,
    map_height: float | None = None,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
    inner: PathLike | None = None,
    map: PathLike | None = None,
    moving: int | None = None,
    crowd: int | None = None,
    task: PathLike | type[Task] | None = None,
) -> None:
    """Serves a live view, whose address goes to `on_ready`; or, with `video`, records a scripted tour.

    The arguments from `terrain` on are those of `check`. A walking policy plays on the first of its courses.
    Without its `task`, a policy of your own plays in the scene that its file holds.
    """
    if seconds is not None and not (seconds > 0 and (video is None or seconds <= MAX_VIDEO_SECONDS)):
        raise InputError(f"--seconds must be above zero, and at most {MAX_VIDEO_SECONDS:g} for a video")
    if video is not None and Path(video).suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot tell what kind of video {video} should be. End its name in {', '.join(SUFFIXES)}")
    if video is not None:
        claim_output(video, VIDEO)
    loaded = load_policy(policy)
    options = Options(terrain, step_height, max_slope, map_cell, map_height, map, moving, crowd)
    trials = trials_of(loaded, task_of(loaded, task), robot, engine, inner, options, (repair, package_path, xacro_args))
    with closing(trials.operator()) as operator:
        if video is None:
            serve(operator, host, port, seconds, on_ready)
        else:
            record(operator, Path(video), seconds or min(operator.tour_seconds, MAX_VIDEO_SECONDS))
