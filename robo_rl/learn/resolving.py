"""Works out a training's config and robot, from defaults, an earlier run, the robot's file and the user's changes."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from robo_rl.config import Config
from robo_rl.errors import InputError, about
from robo_rl.learn.config_file import PATH_SETTINGS, settings_in
from robo_rl.learn.run_folder import Checkpoint
from robo_rl.policy.runtime import shipped_policies
from robo_rl.robots.analysis.base_frame import BASE
from robo_rl.robots.derive import with_stance
from robo_rl.robots.description import Robot
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import builtin_robots, load_robot, read_options
from robo_rl.settings import flattened, settings, updated
from robo_rl.tasks.height_map import GENERATED
from robo_rl.tasks.task import Task

MAY_CHANGE_ON_RESUME = ("ppo.iterations", "ppo.precision", "threads", "device", "robot", "package_path")
GROUND_SETTINGS = ("step_height", "max_slope", "map_cell", "map_height")
FOR_SOAP = ("ppo.epochs", "ppo.minibatches")  # where these are suited to it, they are too few for Adam


def resolve(
    kind: type[Task], earlier: Checkpoint | None, changes: Mapping[str, Any], resume: bool
) -> tuple[Config, Robot]:
    """The task's defaults, then an earlier run's settings or else those that suit the robot, then `changes`."""
    stored = kind.defaults
    if earlier:
        stored = updated(updated(stored, kind.unstated), settings_in(earlier.config, kind.name, "the earlier run"))
    if not resume:  # a teacher is for one run only
        stored = replace(stored, teacher=None)
    config = _with_full_paths(updated(stored, changes))
    if resume:
        for old, new in zip(settings(stored), settings(config), strict=True):
            moved = _is_file(old.name, old.value) and _is_file(new.name, new.value)
            if old.value != new.value and old.name not in MAY_CHANGE_ON_RESUME and not moved:
                raise InputError(
                    f"--resume cannot change '{old.name}' from {old.value} to {new.value}. "
                    "Leave it out, or fine-tune with --from and a new --out"
                )
    robot = _robot_of(config, earlier)
    if earlier is None:
        own = flattened(robot.task_settings.get(kind.name, {}))
        with about(f"robot file {config.robot}, under '{kind.name}'"):
            asked = updated(updated(stored, own), changes)
        suited = kind.suited_settings(robot, asked)
        if "ppo.optimizer" in suited and "ppo.optimizer" in own | dict(changes) and asked.ppo.optimizer == "adam":
            suited = {name: value for name, value in suited.items() if name not in FOR_SOAP}
        config = _with_full_paths(updated(stored, suited | own | dict(changes)))
    elif earlier.stance and earlier.joints == robot.driven_names:
        same = earlier.robot == digest(robot) if earlier.robot else resume or config.robot == stored.robot
        if same:  # the rules that work a stance out may have changed since
            robot = with_stance(robot, earlier.joints, **earlier.stance)
    return config, robot


def require_ground(config: Config, stated: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    """Refuses settings that flat ground would ignore. A file that names its terrain, as a run's does, may hold them."""
    given = {**({} if "terrain" in stated else stated), **flags}
    idle = [name for name in GROUND_SETTINGS if given.get(name) is not None]
    if idle and getattr(config, "terrain", None) == "flat":
        raise InputError(f"the ground is flat, so '{idle[0]}' would do nothing. Say which ground with --terrain")


def _is_file(setting: str, value: Any) -> bool:
    return value is not None and (
        setting in ("teacher", "residual", "inner", "map")
        or (setting == "terrain" and value not in ("flat", *GENERATED))
    )


def _robot_of(config: Config, earlier: Checkpoint | None) -> Robot:
    """A run keeps its robot as it was read then: with a URDF's own root as the base, or with other drives."""
    options = read_options(config.repair, config.package_path, config.xacro_args)
    if earlier:
        for keep_base, as_stored in product((False, True), repeat=2):
            with suppress(InputError):
                robot = load_robot(config.robot, replace(options, keep_base=keep_base, as_stored=as_stored))
                fits = robot.links[0].name != BASE and robot.driven_names == earlier.joints  # for lack of a digest
                if earlier.robot == digest(robot) if earlier.robot else fits:
                    return robot
    return load_robot(config.robot, options)


def _with_full_paths(config: Config) -> Config:
    """So that a resume finds its files from any folder."""
    names = {
        "robot": builtin_robots(),
        "terrain": ("flat", *GENERATED),
        "map": (),
        **dict.fromkeys(("teacher", "residual", "inner"), shipped_policies()),
    }
    given = {key: getattr(config, key, None) for key in PATH_SETTINGS}
    files = {key: value for key, value in given.items() if value and value not in names[key] and os.path.exists(value)}  # noqa: PTH110
    packages = config.package_path and tuple(str(Path(folder).resolve()) for folder in config.package_path)
    return updated(config, {key: Path(value).resolve() for key, value in files.items()} | {"package_path": packages})


def digest(robot: Robot) -> str:
    return hashlib.sha256((self_contained(robot.spec) + robot.overrides).encode()).hexdigest()
