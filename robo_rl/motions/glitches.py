"""Repairs the jolt with which a capture or a retargeting often begins."""

from dataclasses import replace

import numpy as np

from robo_rl.motions.clip import Clip
from robo_rl.robots.description import GRAVITY

FIRST_FRAMES = 6
JOLT = 10 * GRAVITY  # of the base, along the floor. No foot has the grip for it


def without_jolt(clip: Clip) -> Clip:
    """The frames up to the jolt repeat the one after it, so that the clip keeps its timing."""
    accelerations = np.diff(clip.base_pos[:FIRST_FRAMES, :2], 2, axis=0) * clip.fps**2
    jolts = np.flatnonzero(np.linalg.norm(accelerations, axis=1) > JOLT)
    if not len(jolts):
        return clip
    sound = int(jolts[-1]) + 2
    note = f"its base jumps in the first {sound} frames, so the next one takes their place"
    return replace(clip, qpos=clip.qpos[np.arange(len(clip.qpos)).clip(min=sound)], notes=(*clip.notes, note))
