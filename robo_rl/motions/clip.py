"""A motion of one robot, frame by frame."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from robo_rl.robots.description import Array


@dataclass(frozen=True)
class Clip:
    name: str
    fps: float
    qpos: Array  # (frame, 7 + joint): the base's position and w, x, y, z in the world, then all of the robot's joints
    lead: int = 0  # frames at each end that lead in from standing, and back out
    notes: tuple[str, ...] = ()  # every guess and repair

    @property
    def base_pos(self) -> Array:
        return self.qpos[:, :3]

    @property
    def base_quat(self) -> Array:
        return self.qpos[:, 3:7]

    @property
    def joint_pos(self) -> Array:
        return self.qpos[:, 7:]

    @property
    def seconds(self) -> float:
        return (len(self.qpos) - 1) / self.fps

    def resampled(self, fps: float) -> Self:
        """From the same first frame."""
        given = np.arange(len(self.qpos)) / self.fps
        times = (np.arange(int(self.seconds * fps + 1e-6) + 1) / fps).clip(max=given[-1])
        qpos = np.stack([np.interp(times, given, column) for column in self.qpos.T], 1)
        turns = Slerp(given, Rotation.from_quat(self.base_quat, scalar_first=True))
        qpos[:, 3:7] = turns(times).as_quat(scalar_first=True)
        return replace(self, fps=fps, qpos=qpos, lead=round(self.lead * fps / self.fps))
