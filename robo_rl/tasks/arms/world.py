"""An arm's world as a controller meets it: with play in the gears, and a camera's errors on the object."""

from collections.abc import Callable

import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.physics import table_engine_class
from robo_rl.physics.table import DENSITY
from robo_rl.physics.table_fields import TableFields
from robo_rl.quaternions import from_rotation_vector, product
from robo_rl.tasks.arms.config import TableRandomization
from robo_rl.tasks.arms.workcell import CUBE, Workcell
from robo_rl.tasks.tensors import between
from robo_rl.tasks.world import SENSORS, DelayLine, World


class TableWorld(World):
    engine: TableFields
    ranges: TableRandomization
    sensors = (*SENSORS, "applied_target", "object_pos", "object_quat")
    # In place of the readings of the object: its pose as some eyes see it, given the episodes that have just begun.
    perceive: Callable[[Tensor | None], Tensor] | None = None

    def __init__(
        self,
        cell: Workcell,
        ranges: TableRandomization,
        num_envs: int,
        control_dt: float,
        seed: int,
        physics_dt: float | None = None,
        engine: str = "auto",
        device: str = "cpu",
    ) -> None:
        kind = table_engine_class("mujoco" if engine == "auto" else engine)
        if len(ranges.object_offset) != 3:
            raise InputError("setting 'randomize.object_offset' must be three numbers: x, y and z")
        super().__init__(kind(cell.robot, cell.table, num_envs, control_dt, physics_dt, device), ranges, seed)
        self.cell, self.length = cell, cell.cube / CUBE
        self.applied, self.engaged, self.backlash = (self.engine.control.clone() for _ in range(3))
        self.sightings = DelayLine(self._object_pose(), ranges.sensor_delay[1] / self.dt)
        self.seen, self.object_bias = self._object_pose(), self.sensed.new_zeros(num_envs, 6)
        self.dropout = self.sensed.new_zeros(num_envs, 1)
        self._per_radian = self.sensed.new_tensor(
            [0.01 if cell.robot.joints[i].slides else 1 for i in cell.robot.driven]
        )

    def _object_pose(self) -> Tensor:
        return torch.cat([self.engine.object_pos, self.engine.object_quat], 1)

    def place(self, ids: Tensor, joints: Tensor, places: Tensor, yaw: Tensor) -> None:
        """Puts the arm at rest in `joints`, which are on the CPU, and the object at x and y. `reset` then sizes it."""
        engine = self.engine
        chain, targets = list(self.cell.arm.joints), joints.clone()
        targets[:, chain] += self.cell.hand(joints[:, chain]).sag
        joints, targets = joints.to(engine.device), targets.to(engine.device)
        engine.joint_pos[ids], engine.joint_vel[ids], engine.control[ids] = joints, 0.0, targets[:, self.driven]
        engine.object_pos[ids, :2], engine.object_vel[ids] = places, 0.0
        engine.object_quat[ids] = from_rotation_vector(yaw[:, None] * yaw.new_tensor([0, 0, 1]))

    def _draw_body(self, ids: Tensor) -> None:
        super()._draw_body(ids)
        engine, ranges, draw, n, table = self.engine, self.ranges, self.uniform, len(ids), self.cell.table
        engine.grip_torque[ids] = draw(ranges.grip_torque, n)
        engine.finger_friction[ids] = draw(ranges.finger_friction, n)
        engine.finger_shift[ids] = draw(ranges.finger_shift, n, 2, 3) * self.length
        fixed = [1.0 if table.arm.hand in links else 0.5 for links in table.finger_links()]
        engine.finger_lean[ids] = draw(ranges.finger_lean, n, 2) * self.sensed.new_tensor(fixed)
        if table.object_size:
            scales = draw(ranges.object_size, n, 1) * draw(ranges.object_sides, n, 3)
            engine.object_size[ids] = scales * scales.new_tensor(table.object_size)
            engine.object_density[ids] = draw(ranges.object_density, n) * DENSITY
            engine.object_pos[ids, 2] = engine.object_size[ids, 2] / 2

    def draw_signals(self, ids: Tensor) -> None:
        super().draw_signals(ids)
        engine, ranges, draw, n = self.engine, self.ranges, self.uniform, len(ids)
        if not (self._per_radian == 1).all():  # a slider's errors are given as if in radians
            self.bias[ids[:, None], engine.rows["joint_pos"].start + ids.new_tensor(self.robot.driven)] *= (
                self._per_radian
            )
        offsets = self.bias[:, engine.rows["joint_pos"]][:, self.driven]
        self.applied[ids] = self.engaged[ids] = engine.control[ids] + offsets[ids]
        self.backlash[ids] = draw(ranges.backlash, n, len(self.robot.driven)) * self._per_radian
        shift = draw(ranges.object_bias, n, 3) * self.length + offsets.new_tensor(ranges.object_offset)
        self.object_bias[ids] = torch.cat([shift, draw(ranges.object_turn_bias, n, 3)], 1)
        self.dropout[ids] = draw(ranges.object_dropout, n, 1)
        self.sightings.reset(ids, self._object_pose()[ids], draw(ranges.sensor_delay, n) / self.dt)
        self.seen[ids] = self._sighted()[ids]

    def reset(self, ids: Tensor) -> None:
        super().reset(ids)
        if self.perceive:
            self.seen[ids] = self.perceive(ids)[ids]

    def as_filmed(self) -> Tensor:
        """The joints, then the object's position and quaternion, when the image that arrives now was taken."""
        joints = torch.lerp(*self.readings.around(), self.readings.fraction)[:, self.engine.rows["joint_pos"]]
        return torch.cat([joints, torch.lerp(*self.sightings.around(), self.readings.fraction)], 1)

    def _sighted(self) -> Tensor:
        truth, n = torch.lerp(*self.sightings.around(), self.sightings.fraction), self.engine.num_envs
        turn = self.object_bias[:, 3:] + self.uniform(self.ranges.object_turn_noise, n, 3)
        quat = product(from_rotation_vector(turn), truth[:, 3:])
        pos = truth[:, :3] + self.object_bias[:, :3] + self.uniform(self.ranges.object_noise, n, 3) * self.length
        return torch.cat([pos, quat / quat.norm(dim=1, keepdim=True)], 1)

    def step(self, control: Tensor) -> None:
        self.applied.copy_(control)
        self.engaged.copy_(between(self.engaged, control - self.backlash, control + self.backlash))
        super().step(self.engaged)
        self.sightings.push(self._object_pose())
        missed = self.uniform((0, 1), self.engine.num_envs, 1) < self.dropout
        self.seen.copy_(torch.where(missed, self.seen, self.perceive(None) if self.perceive else self._sighted()))

    def sense(self, noisy: bool = True) -> dict[str, Tensor]:
        pose = self.seen if noisy else self._object_pose()
        readings = super().sense(noisy)
        return readings | {"applied_target": self.applied, "object_pos": pose[:, :3], "object_quat": pose[:, 3:]}
