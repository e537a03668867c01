"""Clips as a policy file's metadata holds them, for `check` and `play`. The graph has its own copy."""

import base64
import binascii
from collections.abc import Sequence
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.motions.clip import Clip
from robo_rl.robots.description import Robot


def as_stored(clips: Sequence[Clip], robot: Robot) -> list[dict[str, Any]]:
    """`qpos` is base64 of little-endian float32, frame after frame."""
    joints = [joint.name for joint in robot.joints]
    return [
        {
            "name": clip.name,
            "fps": clip.fps,
            "lead": clip.lead,
            "joints": joints,
            "qpos": base64.b64encode(clip.qpos.astype("<f4").tobytes()).decode(),
        }
        for clip in clips
    ]


def stored_clips(entries: Sequence[Any], robot: Robot) -> list[Clip]:
    """In this robot's order of joints. One that a clip lacks keeps its default position."""
    if not entries:
        raise InputError("the policy file holds no motion. Export it again")
    try:
        return [_clip(entry, robot) for entry in entries]
    except (KeyError, TypeError, ValueError, OverflowError, binascii.Error):
        raise InputError("the 'motions' in the policy file are malformed. Export it again") from None


def _clip(entry: Any, robot: Robot) -> Clip:
    names = list(entry["joints"])
    rows = np.frombuffer(base64.b64decode(entry["qpos"]), "<f4").reshape(-1, 7 + len(names))
    fps, lead = float(entry["fps"]), int(entry["lead"])
    if not (np.isfinite(rows).all() and 1 <= fps <= 10_000 and 0 <= 2 * lead < len(rows) - 1):
        raise ValueError
    qpos = np.hstack([rows[:, :7], np.tile(robot.default_pos, (len(rows), 1))])
    for index, joint in enumerate(robot.joints):
        if joint.name in names:
            qpos[:, 7 + index] = rows[:, 7 + names.index(joint.name)]
    return Clip(str(entry["name"]), fps, qpos, lead)
