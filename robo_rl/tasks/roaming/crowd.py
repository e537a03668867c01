"""A world whose multirotors fly in crowds: they sense, hit, and blow down on the others of their own crowd.

An engine steps each craft alone. What passes between them is worked out here, the same for every engine.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.config import Randomization
from robo_rl.physics.rooms import RoomEngine
from robo_rl.quaternions import heading
from robo_rl.tasks.roaming.world import RoomWorld

NOBODY = (10.0, 10.0, 10.0, 0.0, 0.0, 0.0)  # pads `neighbors`
BOUNCE = 0.3  # of the closing speed
# The wake is a cone under a craft. Lengths are in its own radii.
WAKE_LOSS, WAKE_DEPTH, WAKE_WIDTH, WAKE_SPREAD = 0.35, 10.0, 0.8, 0.1  # share of thrust; to 1/e; sigma; its slope
MOST_LOSS = 0.6


class Crowd(NamedTuple):
    size: int
    neighbors: int  # that each craft senses
    pad: tuple[float, ...] = NOBODY


class CrowdWorld(RoomWorld):
    """Consecutive environments make up a crowd. The last one may be smaller."""

    sensors = (*RoomWorld.sensors, "neighbors")

    def __init__(self, engine: RoomEngine, ranges: Randomization, seed: int, crowd: Crowd) -> None:
        super().__init__(engine, ranges, seed)
        self.crowd, self.radius = crowd, self.lidar.outline.reach
        own = torch.arange(engine.num_envs, device=engine.device)
        turns = torch.arange(1, max(crowd.size, crowd.neighbors + 1), device=engine.device)[:, None]
        mates = own - own % crowd.size + (own + turns) % crowd.size
        self.absent = (mates >= engine.num_envs) | (turns >= crowd.size)  # (mate, N), as is `mates`
        self.mates = torch.where(self.absent, own, mates)
        self.pad = self.sensed.new_tensor(crowd.pad)[:, None, None]
        self.arms = self.sensed.new_tensor([rotor.pos[:2].tolist() for rotor in engine.robot.rotors])
        self._around: dict[int, tuple[Tensor, Tensor]] = {}  # by tick

    def _relative(self, pos: Tensor, velocity: Tensor) -> Tensor:
        """(position and velocity along x, y and z; mate; N)."""
        motion = torch.cat([pos.T, velocity.T]).nan_to_num_(1e3, 1e3, 1e3)  # a diverged craft must not spoil others
        others = motion.index_select(1, self.mates.flatten()).unflatten(1, self.mates.shape)
        return torch.where(self.absent, self.pad, others - motion[:, None])

    def around(self) -> tuple[Tensor, Tensor]:
        """The truth about each mate, as `_relative` gives it; and its distance (mate, N)."""
        if self.tick not in self._around:
            relative = self._relative(self.engine.base_pos, self.engine.base_lin_vel)
            self._around[self.tick] = relative, relative[:3].square().sum(0).sqrt_().clamp_(min=1e-6)
        return self._around[self.tick]

    def draw_signals(self, ids: Tensor) -> None:
        super().draw_signals(ids)
        self._around.clear()

    def wake(self) -> Tensor:
        """(N, rotor): the share of thrust lost. It differs across a craft, and so also tips it."""
        x, y, above = self.around()[0][:3] / self.radius
        variance = (WAKE_WIDTH + WAKE_SPREAD * above).square_().clamp_(min=WAKE_WIDTH**2)
        fading = ((x * x + y * y) / (2 * variance) + above.abs() / WAKE_DEPTH).clamp_(max=30)
        loss = fading.neg_().exp_() * (above > 0) * WAKE_LOSS
        east, north = ((loss * along / variance).sum(0) / self.radius for along in (x, y))
        cos, sin = heading(self.engine.base_quat)
        slopes = torch.stack([east * cos + north * sin, north * cos - east * sin])
        return (loss.sum(0) + self.arms @ slopes).clamp_(0, MOST_LOSS).T

    def step(self, control: Tensor) -> None:
        engine = self.engine
        strength = engine.rotor_strength.clone()
        engine.rotor_strength *= 1 - self.wake()
        super().step(control)
        engine.rotor_strength.copy_(strength)
        self._around.clear()
        relative, distance = self.around()
        hit, normal = distance < 2 * self.radius, relative[:3] / distance
        closing = (relative[3:] * normal).sum(0).clamp_(max=0) * hit
        engine.base_lin_vel += (normal * closing).sum(1).T * ((1 + BOUNCE) / 2)
        torch.maximum(engine.touched, hit.any(0).float(), out=engine.touched)

    def sense(self, noisy: bool = True) -> dict[str, Tensor]:
        """The craft tell each other what they measure of themselves."""
        readings = super().sense(noisy)
        relative = self._relative(readings["base_pos"], readings["base_lin_vel"])
        distance = relative[:3].square().sum(0).masked_fill_(self.absent, torch.inf)
        nearest = distance.topk(self.crowd.neighbors, 0, largest=False).indices
        return readings | {"neighbors": relative.gather(1, nearest.expand(6, -1, -1)).permute(2, 1, 0)}
