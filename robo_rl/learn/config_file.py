"""Config files. A run's own states every value in force, and a setting that a user's leaves out gets its preset."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from robo_rl import migrations
from robo_rl.config import Config
from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.tasks.task import Task
from robo_rl.yaml_files import read_yaml

CONFIG_FORMAT = 2
# Each may name a file, or a list of them.
PATH_SETTINGS = ("robot", "terrain", "teacher", "residual", "inner", "map", "object", "motion", "motion_robot")


def with_each_path(value: Any, change: Callable[[Any], str]) -> Any:
    """The value of one of those, changed."""
    return [*map(change, value)] if isinstance(value, list | tuple) else change(value)


def config_as_dict(task: str, config: Config) -> dict[str, Any]:
    """In plain JSON types, as `settings_in` takes it back."""
    return {"format": CONFIG_FORMAT, "task": task, **json.loads(json.dumps(asdict(config)))}


def read_config(path: PathLike, kind: type[Task]) -> dict[str, Any]:
    """The settings in a config file, with dotted keys: a run's whole `config.yaml`, or any part of one."""
    content = read_yaml(Path(path), "config file")
    if {"file", "rotors"} & content.keys():
        raise InputError(f"{path} describes a robot, and is no config file. Give it as --robot")
    stated = settings_in(migrations.config_file(content), kind.name, f"config file {path}")

    def beside(value: Any) -> Any:
        file = Path(path).parent / str(value)
        return str(file) if os.path.isfile(file) else value  # noqa: PTH113 (it never raises)

    return stated | {name: with_each_path(stated[name], beside) for name in PATH_SETTINGS if name in stated}


def settings_in(content: Mapping[str, Any], task: str, label: str) -> dict[str, Any]:
    """Checks a config's `format` and `task`, and returns the rest. `label` names it in messages."""
    stated = dict(content)
    if str(version := stated.pop("format", CONFIG_FORMAT)) != str(CONFIG_FORMAT):
        raise InputError(f"{label} has format {version!r}, and this version reads {CONFIG_FORMAT}. Upgrade robo-rl")
    if (named := stated.pop("task", task)) != task:
        raise InputError(f"{label} is for the task '{named}', not '{task}'. Give that task, or another file")
    return stated
