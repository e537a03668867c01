"""Works out a training's config and robot, from defaults, an earlier run, the robot's file and the user's changes."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from robo_rl import migrations
from robo_rl.config import Config
from robo_rl.errors import InputError, about
from robo_rl.learn.config_file import PATH_SETTINGS, settings_in, with_each_path
from robo_rl.learn.run_folder import Checkpoint
from robo_rl.motions.options import WARM_UP
from robo_rl.policy.runtime import shipped_policies
from robo_rl.robots.analysis.base_frame import BASE
from robo_rl.robots.derive import with_stance
from robo_rl.robots.description import Robot
from robo_rl.robots.formats.mjcf_writer import self_contained
from robo_rl.robots.load import builtin_robots, load_robot, read_options
from robo_rl.robots.profile import AS_DRAWN
from robo_rl.settings import flattened, settings, updated, values_of
from robo_rl.tasks.locomotion.height_map import GENERATED
from robo_rl.tasks.task import Task

MAY_CHANGE_ON_RESUME = (
    "ppo.iterations",
    "ppo.most_iterations",
    "ppo.precision",
    "threads",
    "device",
    "robot",
    "package_path",
)
OF_GAINS = ("drive", "suits_gains")
GROUND_SETTINGS = ("step_height", "max_slope", "map_cell", "map_height")


def resolve(
    kind: type[Task], earlier: Checkpoint | None, changes: Mapping[str, Any], resume: bool
) -> tuple[Config, Robot]:
    """The task's preset for the robot, or else an earlier run's settings; and over those, `changes`."""
    changes = _with_exact_count(changes)
    if earlier:
        return _after_run(kind, earlier, changes, resume)
    config = _with_full_paths(updated(kind.defaults, changes))
    robot = load_robot(config.robot, read_options(config.repair, config.package_path, config.xacro_args))
    own = _with_exact_count(robot.task_settings.get(kind.name, {}))
    with about(f"robot file {config.robot}, under '{kind.name}'"):
        asked = updated(updated(kind.defaults, own), changes)
    defaults = values_of(kind.defaults)
    suited = {name: value for name, value in values_of(kind.preset(robot, asked)).items() if value != defaults[name]}
    return _with_full_paths(updated(kind.defaults, suited | own | changes)), robot


def _with_exact_count(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Who states the number of iterations gets that many, unless they allow more."""
    stated = flattened(stated)
    return ({"ppo.most_iterations": None} if "ppo.iterations" in stated else {}) | stated


def _after_run(kind: type[Task], earlier: Checkpoint, changes: Mapping[str, Any], resume: bool) -> tuple[Config, Robot]:
    stored = updated(kind.defaults, settings_in(migrations.run_config(earlier.config), kind.name, "the earlier run"))
    if not resume:  # a teacher or a script is imitated in one run only
        stored = replace(stored, teacher=None, ppo=replace(stored.ppo, warm_start=0.0))
    config = _with_full_paths(updated(stored, changes))
    if resume:
        _require_unchanged(stored, config)
    robot = _robot_of(config, earlier)
    is_same = earlier.robot == digest(robot) if earlier.robot else resume or config.robot == stored.robot
    is_same &= all(getattr(stored, name, None) == getattr(config, name, None) for name in OF_GAINS)
    if is_same and earlier.stance and earlier.joints == robot.driven_names:
        robot = with_stance(robot, earlier.joints, **earlier.stance)  # the rules for a stance may have changed since
    if is_same and stored.ppo.symmetry and _is_untied(earlier):
        robot = replace(robot, may_mirror=False)  # and so may those for a symmetry
    return config, robot


def _is_untied(earlier: Checkpoint) -> bool:
    """In networks whose left and right are tied, each weight has a twin of the same size."""
    weights = earlier.state.get("networks.weights")
    return weights is not None and len(weights.abs().unique()) > 0.6 * len(weights)


def _require_unchanged(stored: Config, config: Config) -> None:
    for old, new in zip(settings(stored), settings(config), strict=True):
        moved = _is_file(old.name, old.value) and _is_file(new.name, new.value)
        if old.value != new.value and old.name not in MAY_CHANGE_ON_RESUME and not moved:
            raise InputError(
                f"--resume cannot change '{old.name}' from {old.value} to {new.value}. "
                "Leave it out, or fine-tune with --from and a new --out"
            )


def require_ground(config: Config, stated: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
    """Refuses settings that flat ground would ignore. A file that names its terrain, as a run's does, may hold them."""
    given = {**({} if "terrain" in stated else stated), **flags}
    idle = [name for name in GROUND_SETTINGS if given.get(name) is not None]
    if idle and getattr(config, "terrain", None) == "flat":
        raise InputError(f"the ground is flat, so '{idle[0]}' would do nothing. Say which ground with --terrain")


def _is_file(setting: str, value: Any) -> bool:
    is_kind = setting == "terrain" and value in ("flat", *GENERATED)
    return setting in PATH_SETTINGS and value is not None and not is_kind


def _robot_of(config: Config, earlier: Checkpoint) -> Robot:
    """A run keeps its robot as it was read then. A file that has changed is read anew."""
    options = read_options(config.repair, config.package_path, config.xacro_args)
    for reading in migrations.ROBOT_READINGS:
        with suppress(InputError):
            profile = AS_DRAWN if reading.as_drawn else None
            then = replace(options, as_stored=reading.as_stored, any_inertia=reading.any_inertia)
            robot = load_robot(config.robot, replace(then, hinges_collide=reading.hinges_collide), profile=profile)
            fits = robot.links[0].name != BASE and robot.driven_names == earlier.joints  # for lack of a digest
            if earlier.robot == digest(robot) if earlier.robot else fits:
                return robot
    return load_robot(config.robot, options)


def _with_full_paths(config: Config) -> Config:
    """So that a resume finds its files from any folder."""
    names = dict.fromkeys(("robot", "motion_robot"), (*builtin_robots(),))
    names |= {"terrain": ("flat", *GENERATED), "map": (), "motion": (WARM_UP,)}  # the others may name a policy

    def full(key: str, value: str) -> str:
        is_file = value not in names.get(key, shipped_policies()) and os.path.exists(value)  # noqa: PTH110
        return str(Path(value).resolve()) if is_file else value

    given = {key: value for key in PATH_SETTINGS if (value := getattr(config, key, None))}
    files = {key: with_each_path(value, partial(full, key)) for key, value in given.items()}
    packages = config.package_path and tuple(str(Path(folder).resolve()) for folder in config.package_path)
    return updated(config, files | {"package_path": packages})


def digest(robot: Robot) -> str:
    return hashlib.sha256((self_contained(robot.spec) + robot.overrides).encode()).hexdigest()
