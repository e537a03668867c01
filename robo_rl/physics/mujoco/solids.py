"""Solids as MuJoCo geoms, for simulating and for drawing."""

from typing import Any

import mujoco
import numpy as np

from robo_rl.maps.solids import Array, centres, fields
from robo_rl.robots.numerics import ALL_BITS

SEEN_GROUP = 5  # of geoms: rays see these alone
BODY = "robo_rl_solids"
COLOURS = {"standing": (0.82, 0.74, 0.6, 1.0), "moving": (0.85, 0.3, 0.2, 1.0), "overhead": (0.35, 0.5, 0.8, 0.6)}


def is_varied(obstacles: Array) -> bool:
    """Whether the solids move, or differ between environments. `obstacles` is (layout, solid, field)."""
    return len(obstacles) > 1 or bool(fields(obstacles).rate.any())


def geom_fields(solids: Array, time: Any = 0.0) -> dict[str, Array]:
    """Under the names of a geom's attributes, for an array of solids of any shape."""
    solid = fields(solids)
    is_round = solid.is_round > 0
    half_z = (solid.high - solid.low) / 2
    zero = 0 * solid.x
    kinds = np.where(is_round, int(mujoco.mjtGeom.mjGEOM_CYLINDER), int(mujoco.mjtGeom.mjGEOM_BOX))
    return {
        "type": kinds,
        "size": np.stack([solid.half_x, np.where(is_round, half_z, solid.half_y), half_z], -1),
        "pos": centres(solids, time),
        "quat": np.stack([np.cos(solid.yaw / 2), zero, zero, np.sin(solid.yaw / 2)], -1),
        "rgba": np.array([*COLOURS.values()])[np.where(solid.rate != 0, 1, 2 * (solid.low > 0))],
    }


def add_solids(spec: mujoco.MjSpec, solids: Array, mocap: bool = False) -> list[mujoco.MjsGeom]:
    """As the geoms of one new body, which is the model's last."""
    body = spec.worldbody.add_body(name=BODY, mocap=mocap)
    values = geom_fields(solids)
    geoms = [body.add_geom(group=SEEN_GROUP, contype=ALL_BITS, conaffinity=ALL_BITS) for _ in solids]
    for index, geom in enumerate(geoms):
        for name, rows in values.items():
            setattr(geom, name, mujoco.mjtGeom(rows[index]) if name == "type" else rows[index])
    return geoms


def rays(model: mujoco.MjModel, data: mujoco.MjData, origin: Array, directions: Array, max_range: float) -> Array:
    """The range along each of `directions` (beam, axis) to the solids. No return reads as `max_range`."""
    ranges, hit = np.zeros(len(directions)), np.zeros(len(directions), np.int32)
    groups = (np.arange(mujoco.mjNGROUP) == SEEN_GROUP).astype(np.uint8)
    mujoco.mj_multiRay(
        model, data, origin, directions.ravel(), groups, True, -1, hit, ranges, None, len(ranges), max_range
    )
    return np.where(hit < 0, max_range, ranges.clip(max=max_range))
