"""Tasks: one a file, on the machinery of `task` and `world`."""

from importlib import import_module
from typing import TYPE_CHECKING

from robo_rl.errors import unknown

if TYPE_CHECKING:
    from robo_rl.tasks.task import Task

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


def task_class(name: str) -> "type[Task]":
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return getattr(import_module(f"{__name__}.{name}"), name.capitalize())
