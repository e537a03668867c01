"""The newest transform of each frame, as ROS's /tf gives them. A goal needs no history, and so no tf2_ros."""

import math

import numpy as np

from robo_rl.control.model.body import Pose
from robo_rl.errors import InputError
from robo_rl.quaternions import inverse, rotated

STALE_AFTER = 2.0  # s without a word on a transform that is not static
MOST_FRAMES = 10_000


class FrameTree:
    def __init__(self) -> None:
        self._links: dict[str, tuple[str, Pose, float]] = {}  # each frame's parent, its pose there, and when that came

    def put(self, parent: str, child: str, pose: Pose, now: float = math.inf) -> None:
        """Without `now`, it is static."""
        if child.lstrip("/") in self._links or len(self._links) < MOST_FRAMES:
            self._links[child.lstrip("/")] = parent.lstrip("/"), pose, now

    def _lineage(self, frame: str) -> list[str]:
        frames = [frame.lstrip("/")]
        while (link := self._links.get(frames[-1])) and link[0] not in frames:
            frames.append(link[0])
        return frames

    def connects(self, frame: str, other: str) -> bool:
        return bool({*self._lineage(frame)} & {*self._lineage(other)})

    def pose(self, frame: str, within: str, now: float) -> Pose:
        """Raises InputError, with the reason, unless sound and recent transforms lead from one to the other."""
        ups, downs = self._lineage(frame), self._lineage(within)
        if (common := next((name for name in ups if name in downs), None)) is None:
            raise InputError(f"no transform leads from '{frame}' to '{within}'")
        there, here = (self._chained(frames[: frames.index(common)], now) for frames in (ups, downs))
        return Pose(-rotated(inverse(here.quat), here.pos), inverse(here.quat)).then(there)

    def _chained(self, frames: list[str], now: float) -> Pose:
        chained = Pose()
        for frame in frames:
            parent, pose, heard = self._links[frame]
            if now - heard > STALE_AFTER:
                raise InputError(f"the transform from '{parent}' to '{frame}' is {now - heard:.1f} s old")
            if not (np.isfinite(pose.pos).all() and abs((size := np.linalg.norm(pose.quat)) - 1) < 0.01):
                raise InputError(f"the transform from '{parent}' to '{frame}' is no pose")
            chained = Pose(pose.pos, pose.quat / size).then(chained)
        return chained
