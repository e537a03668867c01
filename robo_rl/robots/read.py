"""From a robot file to a MuJoCo spec that holds the robot alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import mujoco

from robo_rl.robots import mjcf


@dataclass(frozen=True)
class ReadOptions:
    repair: bool = False  # replace impossible masses and inertias, in place of refusing them
    package_path: tuple[Path, ...] = ()  # where to look for ROS packages, besides the folders above the file
    xacro_args: Mapping[str, str] = field(default_factory=dict)


def read_spec(text: str, path: Path | None, options: ReadOptions, warnings: list[str]) -> tuple[mujoco.MjSpec, bool]:
    """The spec, and whether the file leaves open if its base moves. With no `path`, it must be self-contained."""
    spec, is_urdf = mjcf.parse(text, path)
    mjcf.keep_robot_only(spec, warnings)
    return spec, is_urdf
