"""When a legged robot's policy may take over, and what it does from there."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import refusing
from robo_rl.quaternions import inverse, rotated

CLIP = "clip"  # the command field that chooses among a tracker's clips
LONGEST = 3600.0  # s
OPTIONAL = ("start_pos_error", "start_up_error")


@dataclass(frozen=True)
class Skill:
    """The metadata's `skill`. A file without one starts from standing still in `default_pos`, and never ends."""

    start_pos: list[float] | None  # of the driven joints, in the pose that it was trained to start in; None for any
    start_up: list[float] | None  # the world's z axis in the base's frame, likewise
    start_moves: bool = False  # its motion is already under way at its first tick
    most_tilt: float | None = None  # rad from upright that its motion takes the base; None for any
    seconds: list[float] = field(default_factory=list)  # until it is done, for each value of the command `clip`
    ends_standing: bool = True  # still, in `default_pos`
    start_pos_error: float | None = None  # rad by which any joint may be off `start_pos`; None if it does not say
    start_up_error: float | None = None  # and the base off `start_up`

    @staticmethod
    def read(entry: Mapping[str, Any], joints: int, clips: int) -> "Skill":
        """`clips` is how many values the command can choose among. Raises ValueError or KeyError if it is malformed."""
        if not isinstance(entry, dict):
            raise ValueError("'skill' is not an object")
        stated: dict[str, Any] = dict.fromkeys(OPTIONAL) | entry
        skill = Skill(**{key.name: stated[key.name] for key in fields(Skill)})
        up = skill.start_up
        sound = {
            "start_pos": skill.start_pos is None or _within(skill.start_pos, -1e3, 1e3, joints),
            "start_up": up is None or (_within(up, -1.01, 1.01, 3) and abs(math.hypot(*up) - 1) < 0.01),
            "start_moves": isinstance(skill.start_moves, bool),
            "most_tilt": skill.most_tilt is None or _within([skill.most_tilt], 0, 3.15, 1),
            "seconds": skill.seconds == [] or _within(skill.seconds, 1e-3, LONGEST, clips),
            "ends_standing": isinstance(skill.ends_standing, bool),
        }
        sound |= {name: stated[name] is None or _within([stated[name]], 1e-3, 3.15, 1) for name in OPTIONAL}
        for name, holds in sound.items():
            if not holds:
                raise ValueError(f"the '{name}' of its 'skill' has the wrong type, length or values")
        if (skill.start_pos is None) != (up is None):
            raise ValueError("its 'skill' needs both 'start_pos' and 'start_up', or neither")
        if skill.rises and (len(skill.seconds) != 1 or skill.start_moves or not skill.ends_standing):
            raise ValueError("a 'skill' that starts in any pose must start at rest, and stand within its 'seconds'")
        return skill

    @property
    def rises(self) -> bool:
        """Whether it starts from lying at rest, in any pose."""
        return self.start_pos is None


def _within(values: Any, low: float, high: float, count: int) -> bool:
    is_list = isinstance(values, list) and len(values) == count
    return is_list and all(type(value) in (int, float) and low <= value <= high for value in values)


class Outline(NamedTuple):
    """Of a clip: as much as a supervisor needs, without the robot's model."""

    first_pos: dict[str, float]  # by joint
    ups: NDArray[np.float64]  # (tick, axis): the world's z axis in the base's frame


def outline_of(motions: Sequence[Any], clip: int, hz: float, seconds: float) -> Outline:
    """Of one of the metadata's `motions`."""
    with refusing(
        "its 'motions' are malformed", "Export it again", (LookupError, TypeError, ValueError, OverflowError)
    ):
        entry = motions[clip]
        frames = np.frombuffer(base64.b64decode(entry["qpos"]), "<f4").reshape(-1, 7 + len(entry["joints"]))
        quats = frames[:, 3:7].astype(float)
        fps = float(entry["fps"])
        if not (np.isfinite(frames).all() and (np.abs(np.linalg.norm(quats, axis=1) - 1) < 0.01).all()):
            raise ValueError("a frame is no pose")
        if not (fps > 0 and abs((len(quats) - 1) / fps - seconds) < 0.1):
            raise ValueError("a clip is not as long as its 'skill' says")
        rows = (np.arange(round(seconds * hz) + 1) * fps / hz).round().astype(int).clip(max=len(quats) - 1)
        first_pos = dict(zip(entry["joints"], frames[0, 7:].tolist(), strict=True))
        return Outline(first_pos, rotated(inverse(quats[rows]), np.eye(3)[2]))
