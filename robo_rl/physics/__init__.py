"""Engines: each steps many copies of one robot on a plane or a terrain, behind the interface in `engine`."""

from importlib import import_module
from typing import TYPE_CHECKING

from robo_rl.errors import unknown

if TYPE_CHECKING:
    from robo_rl.physics.engine import Engine

# Name to module, class and summary. An engine is imported only when it is asked for.
ENGINES = {
    "native": ("native.engine", "NativeEngine", "dynamics compiled for the robot, one robot per SIMD lane"),
    "mujoco": ("mujoco_engine", "MujocoEngine", "MuJoCo's batch API: slower, with self-collision and constraints"),
}


def engine_class(name: str) -> "type[Engine]":
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
    module, class_name, _ = ENGINES[name]
    return getattr(import_module(f"{__name__}.{module}"), class_name)
