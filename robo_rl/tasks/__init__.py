"""Tasks: one a file, on the machinery of `task` and `world`. The names in `__all__` are what a user's own needs."""

import re
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robo_rl.config import Config, PPOConfig, Randomization
from robo_rl.errors import InputError, unknown
from robo_rl.files import PathLike
from robo_rl.lazy import on_first_use
from robo_rl.plugins import installed, load_class
from robo_rl.policy.metadata import CommandField
from robo_rl.settings import Doc

if TYPE_CHECKING:
    from robo_rl.simulation.kinematics import Body
    from robo_rl.simulation.objects import ObjectRandomization
    from robo_rl.simulation.rotations import RotationMatrix
    from robo_rl.tasks.manipulation.config import ArmConfig
    from robo_rl.tasks.manipulation.controller import ArmController
    from robo_rl.tasks.manipulation.grasping import GraspController
    from robo_rl.tasks.manipulation.task import ArmTask
    from robo_rl.tasks.manipulation.teaching import ArmTeaching
    from robo_rl.tasks.manipulation.trials import ArmTrials
    from robo_rl.tasks.task import Controller, Task
    from robo_rl.tasks.teaching import Axis, Teaching, View
    from robo_rl.trials.episodes import Limit

__all__ = [
    "ArmConfig",
    "ArmController",
    "ArmTask",
    "ArmTeaching",
    "ArmTrials",
    "Axis",
    "Body",
    "CommandField",
    "Config",
    "Controller",
    "Doc",
    "GraspController",
    "Limit",
    "ObjectRandomization",
    "PPOConfig",
    "Randomization",
    "RotationMatrix",
    "Task",
    "Teaching",
    "View",
]
_HOMES = {
    "ArmConfig": "tasks.manipulation.config",
    "ArmController": "tasks.manipulation.controller",
    "ArmTask": "tasks.manipulation.task",
    "ArmTeaching": "tasks.manipulation.teaching",
    "ArmTrials": "tasks.manipulation.trials",
    "Axis": "tasks.teaching",
    "Body": "simulation.kinematics",
    "Controller": "tasks.task",
    "GraspController": "tasks.manipulation.grasping",
    "Limit": "trials.episodes",
    "ObjectRandomization": "simulation.objects",
    "RotationMatrix": "simulation.rotations",
    "Task": "tasks.task",
    "Teaching": "tasks.teaching",
    "View": "tasks.teaching",
}
__getattr__ = on_first_use(__name__, _HOMES)


class BuiltIn(NamedTuple):
    """Task `name` is class `Name` in module `name` of its family, imported only when it is asked for."""

    family: str
    summary: str


TASKS = {
    "walk": BuiltIn("locomotion", "a legged robot follows velocity commands"),
    "track": BuiltIn("skills", "a legged robot plays a motion clip"),
    "rise": BuiltIn("skills", "a legged robot gets up after a fall"),
    "fly": BuiltIn("flight", "a multirotor follows position setpoints, commanding each rotor"),
    "reach": BuiltIn("manipulation", "an arm brings its tool to a point"),
    "lift": BuiltIn("manipulation", "an arm grasps a cube and holds it up"),
    "push": BuiltIn("manipulation", "an arm pushes a block to a place and a yaw"),
    "place": BuiltIn("manipulation", "an arm puts a cube into a bowl, or onto a mark"),
    "stack": BuiltIn("manipulation", "an arm sets a cube on another"),
    "insert": BuiltIn("manipulation", "an arm puts a peg into a hole with 1 mm of play"),
    "reorient": BuiltIn("manipulation", "a hand turns a cube in its fingers to one orientation after another"),
    "navigate": BuiltIn("navigation", "a wheeled or walking robot reaches a goal among obstacles, by lidar"),
    "swarm": BuiltIn("navigation", "multirotors that share one policy reach their goals among pillars and each other"),
    "dodge": BuiltIn("navigation", "a multirotor flies along corridors by one camera, steering a fly policy"),
}
SUMMARIES = {name: task.summary for name, task in TASKS.items()}
DEFINED: "dict[str, type[Task]]" = {}  # every task class that this process has met, by the name that it gave itself
_FILES: "dict[Path, list[type[Task]]]" = {}  # the tasks of each Python file that has been run


def all_tasks() -> dict[str, str]:
    """Name to summary: ours, then those of installed packages, and of this program."""
    homes = {name: f"{kind.__module__}:{kind.__name__}" for name, kind in DEFINED.items()} | installed("task")
    return SUMMARIES | {name: f"from {home}" for name, home in homes.items() if name not in TASKS}


def task_class(name: str) -> "type[Task]":
    """By its name alone, which may come from a stored file. So this never runs a Python file."""
    if name in TASKS:
        return getattr(import_module(f"{__name__}.{TASKS[name].family}.{name}"), name.capitalize())
    if name in DEFINED:
        return DEFINED[name]
    if name not in (homes := installed("task")):
        raise unknown("task", name, all_tasks())
    kind: type[Task] = load_class("task", name, homes[name], __getattr__("Task"))
    if getattr(kind, "name", None) != name:
        raise InputError(f"the entry point '{name}' leads to a task class of another name. Make the two the same")
    return kind


def is_task_file(source: object) -> bool:
    """Whether it is written as FILE.py, or as FILE.py:NAME for one task of several."""
    return re.search(r"\.py(:[^:/\\]+)?$", str(source)) is not None


def find_task(source: "PathLike | type[Task]") -> "type[Task]":
    """From what a user gives: a class, a task's name, or a Python file, which this runs."""
    if isinstance(source, type):
        return source
    if not is_task_file(source):
        return task_class(str(source))
    stem, _, name = str(source).rpartition(".py")
    tasks = _tasks_in(Path(f"{stem}.py"))
    chosen = [kind for kind in tasks if kind.name == name[1:] or not name]
    if len(chosen) != 1:
        if len(chosen) > len({kind.name for kind in chosen}):
            raise InputError(f"two task classes in {stem}.py have the same name. Give each a 'name' of its own")
        names = ", ".join(kind.name for kind in tasks)
        fix = f"Give it as {stem}.py:NAME, with one of: {names}" if tasks else "Give a subclass of Task a 'name'"
        raise InputError(f"{stem}.py defines {len(chosen) or 'no such'} task{'s' * bool(chosen)}. {fix}")
    return chosen[0]


def source_of(kind: "type[Task]") -> str:
    """What another process gives `find_task`, to get this class."""
    if kind.name in TASKS or (kind.name in installed("task") and kind.__module__ in installed("task")[kind.name]):
        return kind.name
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not file or kind.__module__ == "__main__":  # which that process would run all over again
        raise InputError(f"another process must load the task '{kind.name}'. Move its class to a file of its own")
    return f"{Path(file).resolve()}:{kind.name}"


def _tasks_in(file: Path) -> "list[type[Task]]":
    """As with `python FILE`, it may import the files beside it. A fault in it shows with its traceback."""
    if not (path := file.resolve()).is_file():
        raise InputError(f"there is no task file {file}. Check the path")
    if path not in _FILES:
        name = f"robo_rl_task_{len(_FILES)}_{path.stem}"
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = module_from_spec(spec)  # where its settings' annotations are looked up
        sys.path.append(str(path.parent))
        spec.loader.exec_module(module)
        own = [kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == name]
        tasks = [kind for kind in dict.fromkeys(own) if issubclass(kind, __getattr__("Task")) and hasattr(kind, "name")]
        _FILES[path] = [kind for kind in tasks if kind.name not in TASKS or "name" in vars(kind)]
    return _FILES[path]
