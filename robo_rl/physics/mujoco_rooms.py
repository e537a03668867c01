"""MuJoCo among obstacles: the robot's own shapes collide with them, and MuJoCo casts the rays."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from robo_rl.maps.solids import centres, fields
from robo_rl.physics.mujoco_engine import MujocoEngine
from robo_rl.physics.mujoco_scene import FOUND, contact_sensor
from robo_rl.physics.mujoco_solids import BODY, GROUP, add_solids, geom_fields
from robo_rl.physics.rooms import RoomEngine


class MujocoRooms(RoomEngine, MujocoEngine):
    def _scene(self) -> mujoco.MjSpec:
        spec, solids, kinds = super()._scene(), self.rooms.solids, mujoco.mjtObj
        self._moves, self._geoms = bool(fields(solids).rate.any()), slice(-solids.shape[1], None)
        self._varies, self._furnished = self._moves or len(solids) > 1, np.full(self.num_envs, -1)
        add_solids(spec, solids[0], mocap=self._varies)
        if self._varies:  # the tree of bounding boxes would be that of the first layout
            spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
        contact_sensor(spec, (kinds.mjOBJ_BODY, BODY), (kinds.mjOBJ_XBODY, self.robot.links[0].name), FOUND, 0)
        return spec

    def self_contacts(self) -> Tensor:
        return torch.tensor(self.batch.sensordata[:, -2])

    def step(self) -> None:
        paused = self.paused.numpy() > 0
        kept = self._group("state")[:, paused]
        super().step()
        self._group("state")[:, paused] = kept

    def _load(self) -> np.ndarray:
        self._furnish()
        return super()._load() & (self.paused.numpy() == 0)

    def _substepped(self, stepped: np.ndarray) -> None:
        self.touched.numpy()[stepped & (self.batch.sensordata[:, -1] > 0)] = 1.0
        self.clock.numpy()[stepped] += self.physics_dt
        if self._moves:
            self.batch.expand("geom_pos")[:, self._geoms] = centres(self._solids, self.clock.numpy()[:, None])

    def _furnish(self) -> None:
        layouts = self.layout.numpy().astype(int)
        if not self._varies or not (changed := (layouts != self._furnished) | self._moves).any():
            return
        self._furnished, self._solids = layouts, self.rooms.solids[layouts]
        values, solid = (
            geom_fields(self._solids[changed], self.clock.numpy()[changed, None]),
            fields(self._solids[changed]),
        )
        halves = np.stack([solid.half_x, solid.half_y, (solid.high - solid.low) / 2], 2)
        values |= {"rbound": np.linalg.norm(halves, axis=2), "aabb": np.concatenate([0 * halves, halves], 2)}
        for name in values.keys() - {"rgba"}:
            self.batch.expand(f"geom_{name}")[changed, self._geoms] = values[name]

    def scan(self, pos: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        lidar, ids = self.rooms.lidar, np.flatnonzero((self.paused == 0) & (pos.sum(1) + cos).isfinite())
        ranges, turn = np.full((self.num_envs, len(lidar.angles)), lidar.max_range), (cos + 1j * sin).numpy()[ids, None]
        if len(ids):
            self._furnish()
            mount, beams = turn * complex(*lidar.pos[:2]), turn * np.exp(1j * np.array(lidar.angles))
            origins = pos.numpy()[ids, None] + np.stack([mount.real, mount.imag, 0 * mount.real + lidar.pos[2]], 2)
            directions = np.stack([beams.real, beams.imag, 0 * beams.real], 2)
            found, _ = self.batch.ray(origins, directions, np.arange(mujoco.mjNGROUP) == GROUP, ids=ids)
            ranges[ids] = np.where(found < 0, lidar.max_range, found.clip(max=lidar.max_range))
        return torch.tensor(ranges, dtype=torch.float32)
