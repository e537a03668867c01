"""Obstacles in the MuJoCo engine: the robot's own shapes collide with them, and MuJoCo casts the lidar's rays."""

from typing import Any

import mujoco
import numpy as np

from robo_rl.maps.outline import Lidar
from robo_rl.maps.solids import Array, centres, fields
from robo_rl.physics.mujoco.solids import SEEN_GROUP, geom_fields, is_varied


class Obstacles:
    """Keeps the last geoms of each of a batch's models as its layout has them."""

    def __init__(self, batch: Any, solids: Array, num_envs: int) -> None:
        self.batch = batch
        self.solids = solids
        self._geoms = slice(-solids.shape[1], None)
        self._moves = bool(fields(solids).rate.any())
        self._varies = is_varied(solids)
        self._layouts = np.full(num_envs, -1)

    def lay_out(self, layouts: Array, clock: Array) -> None:
        if not self._varies or not (changed := (layouts != self._layouts) | self._moves).any():
            return
        self._layouts = layouts.astype(int)
        solids = self.solids[self._layouts[changed]]
        solid = fields(solids)
        halves = np.stack([solid.half_x, solid.half_y, (solid.high - solid.low) / 2], 2)
        values = geom_fields(solids, clock[changed, None])
        values |= {"rbound": np.linalg.norm(halves, axis=2), "aabb": np.concatenate([0 * halves, halves], 2)}
        for name in values.keys() - {"rgba"}:
            self.batch.expand(f"geom_{name}")[changed, self._geoms] = values[name]
        self._present = self.solids[self._layouts]

    def swing(self, clock: Array) -> None:
        if self._moves:
            self.batch.expand("geom_pos")[:, self._geoms] = centres(self._present, clock[:, None])

    def ranges(self, lidar: Lidar, ids: np.ndarray, pos: Array, turn: Array) -> Array:
        """(environment of `ids`, beam), for bases at `pos`. `turn` is each heading, as a complex number."""
        mount = turn[:, None] * complex(*lidar.pos[:2])
        beams = turn[:, None] * np.exp(1j * np.array(lidar.angles))
        origins = pos[:, None] + np.stack([mount.real, mount.imag, 0 * mount.real + lidar.pos[2]], 2)
        directions = np.stack([beams.real, beams.imag, 0 * beams.real], 2)
        found, _ = self.batch.ray(origins, directions, np.arange(mujoco.mjNGROUP) == SEEN_GROUP, ids=ids)
        return np.where(found < 0, lidar.max_range, found.clip(max=lidar.max_range))
