"""The native engine among obstacles. It finds where the robot's outline touches one, and does not push back."""

import torch
from torch import Tensor

from robo_rl.physics.native.engine import NativeEngine
from robo_rl.physics.rooms import RoomEngine


class NativeRooms(RoomEngine, NativeEngine):
    def step(self) -> None:
        super().step()
        self.clock += self.physics_dt * self.substeps
        torch.maximum(self.touched, (self.clearance() <= 0).float(), out=self.touched)

    def scan(self, pos: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return self.caster.ranges(self.layout, self.clock, pos, cos, sin)
