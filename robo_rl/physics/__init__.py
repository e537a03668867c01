"""Engines: each steps many copies of one robot on a plane or a terrain, behind the interface in `engine`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from robo_rl.errors import InputError, unknown

if TYPE_CHECKING:
    from robo_rl.physics.engine import Engine
    from robo_rl.physics.table_fields import TableFields


class Entry(NamedTuple):
    """An engine is imported only when it is asked for."""

    home: str  # module and class
    summary: str
    table: str | None = None  # likewise, of its form for an arm at a table
    package: str | None = None  # that it needs beyond ours
    install: str = ""
    is_mujoco: bool = False  # in its solver and contact model

    @property
    def is_installed(self) -> bool:
        return self.package is None or find_spec(self.package) is not None


ENGINES = {
    "native": Entry("native.engine:NativeEngine", "dynamics compiled for the robot, one per SIMD lane or GPU thread"),
    "mujoco": Entry(
        "mujoco_engine:MujocoEngine",
        "MuJoCo's batch API: slower, with self-collision and constraints",
        "mujoco_table:TableEngine",
        is_mujoco=True,
    ),
    "warp": Entry(
        "warp_engine:WarpEngine",
        "MuJoCo Warp: MuJoCo's physics on a GPU",
        "warp_table:WarpTable",
        package="mujoco_warp",
        install="pip install mujoco-warp",
        is_mujoco=True,
    ),
    "pybullet": Entry(
        "bullet_engine:BulletEngine",
        "PyBullet: a judge that is unrelated to MuJoCo",
        package="pybullet",
        install="pip install pybullet",
    ),
    "isaaclab": Entry(
        "isaac_engine:IsaacEngine",
        "Isaac Lab 3, on its Newton back end",
        package="isaaclab",
        install="make isaaclab, in a clone of robo-rl, and then use .venv-isaaclab/bin/robo-rl",
        is_mujoco=True,
    ),
}


def _load(name: str, table: bool) -> Any:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
    entry = ENGINES[name]
    if (home := entry.table if table else entry.home) is None:
        others = " or ".join(other for other in ENGINES if ENGINES[other].table)
        raise InputError(f"the {name} engine has no loose objects. Give --engine {others}")
    if not entry.is_installed:
        raise InputError(f"the {name} engine is not installed. Run: {entry.install}")
    module, class_name = home.split(":")
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def engine_class(name: str) -> "type[Engine]":
    return _load(name, table=False)


def table_engine_class(name: str) -> "type[TableFields]":
    return _load(name, table=True)
