"""Engines: each steps many copies of one robot on a plane or a terrain, behind the interface in `engine`."""

import shutil
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from robo_rl.errors import InputError, unknown

if TYPE_CHECKING:
    from robo_rl.physics.engine import Engine
    from robo_rl.physics.rooms import RoomEngine
    from robo_rl.physics.table_fields import TableFields


class Entry(NamedTuple):
    """An engine is imported only when it is asked for."""

    home: str | None  # module and class
    summary: str
    table: str | None = None  # likewise, of its form for an arm at a table
    rooms: str | None = None  # and of its form among obstacles
    package: str | None = None  # that it needs beyond ours
    program: str | None = None  # likewise, on the PATH
    install: str = ""
    is_mujoco: bool = False  # in its solver and contact model

    @property
    def is_installed(self) -> bool:
        has_program = self.program is None or shutil.which(self.program) is not None
        return has_program and (self.package is None or find_spec(self.package) is not None)


ENGINES = {
    "native": Entry(
        "native.engine:NativeEngine",
        "dynamics compiled for the robot, one per SIMD lane or GPU thread",
        rooms="native.rooms:NativeRooms",
    ),
    "mujoco": Entry(
        "mujoco_engine:MujocoEngine",
        "MuJoCo's batch API: slower, with self-collision and constraints",
        "mujoco_table:TableEngine",
        "mujoco_rooms:MujocoRooms",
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
    "gazebo": Entry(
        None,
        "Gazebo, with its own lidar and drive: a judge of 'navigate' on wheels",
        rooms="gazebo.engine:GazeboRooms",
        program="gz",
        install="make gazebo, in a clone of robo-rl, and then put 'micromamba run -p ./.gazebo' before the command",
    ),
}


LACKS = {"home": "only judges 'navigate' on wheels", "table": "has no loose objects", "rooms": "has no obstacles"}


def _load(name: str, form: str) -> Any:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
    entry = ENGINES[name]
    if (home := getattr(entry, form)) is None:
        others = " or ".join(other for other in ENGINES if getattr(ENGINES[other], form))
        raise InputError(f"the {name} engine {LACKS[form]}. Give --engine {others}")
    if not entry.is_installed:
        raise InputError(f"the {name} engine is not installed. Run: {entry.install}")
    module, class_name = home.split(":")
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def engine_class(name: str) -> "type[Engine]":
    return _load(name, "home")


def table_engine_class(name: str) -> "type[TableFields]":
    return _load(name, "table")


def room_engine_class(name: str) -> "type[RoomEngine]":
    return _load(name, "rooms")
