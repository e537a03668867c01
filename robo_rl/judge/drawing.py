"""Robots and their ground as plain numbers, which scene.js draws. Metres; a pose is x, y, z and then w, x, y, z."""

from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from robo_rl.judge.scenes import Scene
from robo_rl.maps.solids import fields
from robo_rl.physics.mujoco_ground import as_box
from robo_rl.physics.terrain import Terrain
from robo_rl.robots.description import Array, Robot, rotation_quat
from robo_rl.robots.formats.mjcf_writer import PRIMITIVES, primitive

SCRIPT = Path(__file__).with_name("scene.js")
Shape = dict[str, Any]
GOAL, PATH, OBJECT, CRAFT = (0.1, 0.62, 0.3), (0.88, 0.5, 0.1), (0.85, 0.2, 0.15), (0.1, 0.3, 0.9)
EARTH = (0.82, 0.74, 0.6)
UPRIGHT = (1.0, 0.0, 0.0, 0.0)
TILES = (0.05, 0.1, 0.25, 0.5, 1.0)
MAP_POINTS = 300  # along each side of a height map, at most: a browser is slow to draw more
FAR = 1e4  # where a diverged robot is drawn


class Camera(NamedTuple):
    """As it starts."""

    distance: float
    rise: float  # rad over the level
    turn: float = -1.0  # rad from the x axis to where it stands
    centre: list[float] | None = None  # to look at from afar, in place of the robot


def camera_for(robot: Robot, terrain: Terrain | None) -> Camera:
    if robot.rotors:
        return Camera(max(12 * robot.size, 1.3), 0.6)
    distance = max(3.5 * robot.size, 4 * robot.stand_height if robot.feet else 0.0)
    return Camera(1.5 * distance, 0.4, -2.0) if terrain else Camera(distance, 0.35)


def listed(values: ArrayLike) -> Any:
    return np.nan_to_num(np.asarray(values, float)).clip(-FAR, FAR).round(4).tolist()


def shape(
    body: int, kind: str, size: ArrayLike, colour: ArrayLike, pos: ArrayLike = (0, 0, 0), quat: ArrayLike = UPRIGHT
) -> Shape:
    """`kind` and `size` are a MuJoCo geom's, and `colour` is RGB or RGBA from 0 to 1. Body 0 is the world."""
    numbers = {"size": np.resize(size, 3), "colour": np.r_[colour, 1][:4], "pose": np.r_[pos, quat]}
    return {"body": body, "kind": kind} | {name: listed(values) for name, values in numbers.items()}


def shapes_of(model: mujoco.MjModel, size: float) -> list[Shape]:
    """Meshes are drawn as the primitives fitted to them, and a link without shapes as sticks to its children."""
    shapes = []
    for geom in range(model.ngeom):
        body, kind = int(model.geom_bodyid[geom]), mujoco.mjtGeom(model.geom_type[geom])
        colour = model.geom_rgba[geom] if model.geom_matid[geom] < 0 else model.mat_rgba[model.geom_matid[geom]]
        if not colour[3] or kind == mujoco.mjtGeom.mjGEOM_PLANE:
            continue
        if kind == mujoco.mjtGeom.mjGEOM_ELLIPSOID:
            place = model.geom_pos[geom], model.geom_quat[geom]
            shapes.append(shape(body, "ellipsoid", model.geom_size[geom], colour, *place))
        elif kind in PRIMITIVES or model.geom_contype[geom] or model.geom_conaffinity[geom]:
            fit = primitive(model, geom)
            shapes.append(shape(body, fit.kind, fit.size, colour, fit.pos, rotation_quat(fit.rotation)))
    drawn = {0, *(each["body"] for each in shapes)}
    for child, parent in enumerate(model.body_parentid.tolist()):
        if parent not in drawn:
            end, quat = model.body_pos[child], np.zeros(4)
            mujoco.mju_quatZ2Vec(quat, end)
            shapes.append(shape(parent, "capsule", [0.02 * size, np.linalg.norm(end) / 2], [0.6] * 3, end / 2, quat))
    return shapes


def poses_of(data: mujoco.MjData) -> Array:
    """Of each body."""
    return np.c_[data.xpos, data.xquat]


def scene(robot: Robot, shapes: list[Shape], terrain: Terrain | None, camera: Camera) -> dict[str, Any]:
    """All that a frame does not change."""
    tile = min(TILES, key=lambda tile: abs(tile - camera.distance / 8))
    return {
        "shapes": shapes + (ground_shapes(terrain) if terrain else []),
        "floor": {"level": float(terrain.heights.min()) if terrain else 0.0, "tile": tile},
        "size": robot.size,
        "camera": camera._asdict(),
        "colours": {"goal": GOAL, "path": PATH, "craft": CRAFT},
    }


def opened(layouts: Scene, trial: int) -> Array:
    """A trial's solids. Around craft they end just over the highest goal, so that one can look in."""
    solids = layouts.solids_of(trial).copy()
    if layouts.goals.shape[1] > 2:
        top = layouts.goals[layouts.layout == layouts.layout[trial], 2].max() + 0.1
        np.minimum(fields(solids).high, top, out=fields(solids).high)
    return solids


def ground_shapes(terrain: Terrain) -> list[Shape]:
    if terrain.blocks:  # in three shades, as one light makes all level tops look alike
        return [
            shape(0, "box", colour=np.multiply(EARTH, 1 - 0.09 * (index % 3)), **as_box(block))
            for index, block in enumerate(terrain.blocks)
        ]
    kept = [np.linspace(0, count - 1, min(count, MAP_POINTS)).round().astype(int) for count in terrain.heights.shape]
    xs, ys = (listed(start + indices * terrain.cell) for start, indices in zip(terrain.origin, kept, strict=True))
    return [shape(0, "heights", 0, EARTH) | {"xs": xs, "ys": ys, "heights": listed(terrain.heights[np.ix_(*kept)])}]
