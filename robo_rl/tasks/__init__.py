"""Tasks: one a file, on the machinery of `task` and `world`. The names in `__all__` are what a user's own needs."""

from importlib import import_module
from typing import TYPE_CHECKING

from robo_rl.config import Config, PPOConfig, Randomization
from robo_rl.errors import InputError, unknown
from robo_rl.lazy import on_first_use
from robo_rl.plugins import installed, load_class
from robo_rl.policy.metadata import CommandField
from robo_rl.settings import Doc

if TYPE_CHECKING:
    from robo_rl.tasks.rotations import RotationMatrix
    from robo_rl.tasks.task import Controller, Task

__all__ = ["CommandField", "Config", "Controller", "Doc", "PPOConfig", "Randomization", "RotationMatrix", "Task"]
_HOMES = {"Controller": "tasks.task", "Task": "tasks.task", "RotationMatrix": "tasks.rotations"}
__getattr__ = on_first_use(__name__, _HOMES)

# Name to summary. Task `name` is class `Name` in module `name`, imported only when it is asked for.
TASKS = {
    "walk": "a legged robot follows velocity commands",
    "fly": "a multirotor follows position setpoints, commanding each rotor",
    "reach": "an arm brings its tool to a point",
    "lift": "an arm grasps a cube and holds it up",
    "push": "an arm pushes a block to a place and a yaw",
    "navigate": "a wheeled or walking robot reaches a goal among obstacles, by lidar",
    "swarm": "multirotors that share one policy reach their goals among pillars and each other",
    "dodge": "a multirotor flies along corridors by one camera, steering a fly policy",
}
ARM_TASKS = ("reach", "lift", "push")
ROOM_TASKS = ("navigate", "swarm", "dodge")
DEFINED: "dict[str, type[Task]]" = {}  # every task class that this process has met, by the name that it gave itself


def all_tasks() -> dict[str, str]:
    """Name to summary: ours, then those of installed packages, and of this program."""
    homes = {name: f"{kind.__module__}:{kind.__name__}" for name, kind in DEFINED.items()} | installed("task")
    return TASKS | {name: f"from {home}" for name, home in homes.items() if name not in TASKS}


def task_class(name: str) -> "type[Task]":
    if name in TASKS:
        return getattr(import_module(f"{__name__}.{name}"), name.capitalize())
    if name in DEFINED:
        return DEFINED[name]
    if name not in (homes := installed("task")):
        raise unknown("task", name, all_tasks())
    kind: type[Task] = load_class("task", name, homes[name], __getattr__("Task"))
    if getattr(kind, "name", None) != name:
        raise InputError(f"the entry point '{name}' leads to a task class of another name. Make the two the same")
    return kind
