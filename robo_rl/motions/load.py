"""From a motion's file or name, to a clip of one robot that stands on the floor."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.files import PathLike
from robo_rl.motions.clip import Clip
from robo_rl.motions.landmarks import heights_of, pads_of
from robo_rl.robots.description import Robot
from robo_rl.settings import Doc


@dataclass(frozen=True)
class MotionSettings:
    """How to read a motion's file. They are settings of `train track`, and flags of the commands that take a clip."""

    motion_fps: Annotated[float | None, Doc("frames a second in a CSV file; null for 30", 1, 2000)] = None


def load_clip(source: PathLike, robot: Robot, settings: MotionSettings) -> Clip:
    if source == "warm-up":
        from robo_rl.motions.warm_up import warm_up

        return warm_up(robot)
    qpos = np.loadtxt(source, delimiter=",")
    turns = (Rotation.from_quat(qpos[:, 3:7], scalar_first=first) for first in (False, True))
    qpos[:, 3:7] = max(turns, key=lambda turn: turn.as_matrix()[:, 2, 2].mean()).as_quat(scalar_first=True)
    qpos[:, 2] -= np.percentile(heights_of(robot, qpos, pads_of(robot)).min(1), 20)
    return replace(Clip(Path(source).stem, settings.motion_fps or 30.0, qpos))
