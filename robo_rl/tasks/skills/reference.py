"""All that a tracker looks up about its clips, with a row for each tick."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.motions.dynamics import FORCE_BLUR, effort_of, velocities
from robo_rl.motions.landmarks import heights_of, key_points, pads_of, paths_of
from robo_rl.robots.description import Array, Robot

HOLD_SECONDS = 1.0  # of a clip's last frame, as practised
MOST_PADS = 24
BEARS = 0.1  # of the robot's weight, at some time. A pad off the feet that never takes as much is not relied on


class Reference:
    """The clips follow one another, each with its last frame held. Vectors are in a clip's own world frame."""

    def __init__(self, robot: Robot, clips: Sequence[Clip]) -> None:
        """The clips are at the control rate."""
        self.fps = clips[0].fps
        hold = round(HOLD_SECONDS * self.fps)
        held = [replace(clip, qpos=np.vstack([clip.qpos, *[clip.qpos[-1]] * hold])) for clip in clips]
        lengths = [len(clip.qpos) for clip in held]
        self.firsts = np.cumsum([0, *lengths[:-1]])  # of each clip
        self.clip = np.repeat(np.arange(len(clips)), lengths)
        self.last = (self.firsts + lengths - 1)[self.clip]
        self.rows = np.arange(len(self.clip))
        self.is_held = self.rows >= self.last - hold
        self.qpos = np.vstack([clip.qpos for clip in held])
        self.qvel = np.vstack([velocities(clip) for clip in held])
        self.turns = Rotation.from_quat(self.qpos[:, 3:7], scalar_first=True)

        pads = pads_of(robot)
        efforts = [effort_of(robot, clip, pads) for clip in held]
        self.torque, load = (self.blurred(np.vstack(parts), FORCE_BLUR / 2) for parts in zip(*efforts, strict=True))
        self.lowest = heights_of(robot, self.qpos, pads).min(1)
        soles = [pad.link in {foot.link for foot in robot.feet} for pad in pads]
        need = np.where(load.max(0) > np.where(soles, 0, BEARS), load.sum(0) + 1e9 * np.array(soles), 0)
        if not need.any():
            raise InputError("the robot never stands on the floor in the motion. Check its units and its robot")
        kept = sorted(index for index in np.argsort(-need)[:MOST_PADS] if need[index])
        self.pads = [pads[index] for index in kept]
        self.load = load[:, kept]
        self.key_points = paths_of(robot, self.qpos, key_points(robot))[0]

    def ahead(self, seconds: float) -> NDArray[np.intp]:
        """The row that is so much later, within its clip."""
        return np.asarray(np.minimum(self.rows + round(seconds * self.fps), self.last))

    def blurred(self, values: Array, seconds: float) -> Array:
        """(row, any): each clip on its own."""
        parts = np.split(values, self.firsts[1:])
        return np.vstack([gaussian_filter1d(part, seconds * self.fps, axis=0, mode="nearest") for part in parts])

    def in_base(self, vectors: Array) -> Array:
        """(row, axis): from the world's axes to those of the clip's base."""
        return np.asarray(self.turns.inv().apply(vectors))
