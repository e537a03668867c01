"""Scenes: what is in a simulation, as plain data that every engine is given. Metres, kilograms and seconds."""

from typing import TYPE_CHECKING

from robo_rl.lazy import on_first_use
from robo_rl.scenes.camera import Camera
from robo_rl.scenes.lidar import mounted_lidar
from robo_rl.scenes.objects import Fixture, Marker, Object
from robo_rl.scenes.props import read_props
from robo_rl.scenes.scene import Scene
from robo_rl.scenes.shapes import box, capsule, cylinder, mesh, sphere

if TYPE_CHECKING:
    from robo_rl.scenes.terrain import Terrain

__all__ = [
    "Camera",
    "Fixture",
    "Marker",
    "Object",
    "Scene",
    "Terrain",
    "box",
    "capsule",
    "cylinder",
    "mesh",
    "mounted_lidar",
    "read_props",
    "sphere",
]
__getattr__ = on_first_use(__name__, {"Terrain": "scenes.terrain"})  # it needs torch, which the emulators do without
