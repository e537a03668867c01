"""PPO for a task that `has_eyes`. The actor learns on true ranges, while eyes learn to find them in pictures."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robo_rl.config import PPOConfig
from robo_rl.learn.graphs import Graph
from robo_rl.learn.networks.trainable import Trainable
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.visual.object_policy import as_images, jittered
from robo_rl.physics.corridor_views import LOOKS_AHEAD, CorridorView, random_decor
from robo_rl.physics.looks import TRAINED
from robo_rl.physics.table_views import Mount
from robo_rl.quaternions import from_rotation_vector, heading, product
from robo_rl.tasks.dodge import MAX_RANGE, Dodge
from robo_rl.tasks.rotations import RotationMatrix
from robo_rl.vision.images import IMAGE_SIZE

KEPT_FRAMES = 80_000  # 1 GB
BATCH, REUSE, RATE = 64, 6, 3e-3  # each frame is learned from about REUSE times
NEAREST = 0.15  # m: nearer things read as this
BLANK = 0.004  # an image whose pixels differ by less, on average, shows nothing


class RangeEncoder(nn.Module):
    """From `image`, and the tilt and the height over the floor, to a `scan`: a range for every fourth column.

    A blank image gives zeros.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rotation = RotationMatrix()
        self.edges = nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU())
        self.rows = nn.Sequential(
            nn.Conv2d(32, 32, 3, (2, 1), 1), nn.ReLU(), nn.Conv2d(32, 32, 3, (2, 1), 1), nn.ReLU()
        )
        self.column, self.posed = nn.Conv2d(32, 96, (4, 1)), nn.Linear(4, 96)
        self.across = nn.Sequential(
            *(nn.ReLU(), nn.Conv2d(96, 64, (1, 3), padding=(0, 1)), nn.ReLU()),
            *(nn.Conv2d(64, 64, (1, 3), padding=(0, 2), dilation=2), nn.ReLU(), nn.Conv2d(64, 1, 1)),
        )
        self.register_buffer("sides", torch.linspace(1, -1, IMAGE_SIZE // 4))

    def context(self, base_pos: Tensor, base_quat: Tensor) -> Tensor:
        """Up along the body's x and y, and the height."""
        return torch.cat([self.rotation(base_quat)[:, 2, :2] * 5, (base_pos[:, 2:] - 1.2) * 3], 1).clamp(-4, 4)

    def log_ranges(self, image: Tensor, context: Tensor) -> Tensor:
        centred = image - image.mean((2, 3), keepdim=True)
        centred = centred / (centred.abs().mean((1, 2, 3), keepdim=True) + 0.03)
        sides = self.sides + context[:, :1] * 0  # type: ignore[operator]
        pitch, roll, height = context.split(1, 1)
        # Where the horizon lies in a column says what the floor's edge there means.
        pose = torch.stack([pitch + sides * 0, roll * sides, height + sides * 0, sides.abs()], 2)
        columns = self.column(self.rows(self.edges(centred))) + self.posed(pose).transpose(1, 2)[:, :, None]
        return self.across(columns).flatten(1).float() + 0.5

    def forward(self, image: Tensor, base_pos: Tensor, base_quat: Tensor) -> tuple[Tensor]:
        ranges = self.log_ranges(image, self.context(base_pos, base_quat)).exp().clamp(NEAREST, MAX_RANGE)
        contrast = (image - image.mean((2, 3), keepdim=True)).abs().flatten(1).mean(1, keepdim=True)
        return (torch.where(contrast > BLANK, ranges, 0.0),)


class RangePolicy(PPO):
    """A checkpoint holds no frames, so a resumed run gathers them anew."""

    task: Dodge

    def __init__(self, task: Dodge, config: PPOConfig, seed: int) -> None:
        super().__init__(task, config, seed)
        self.mount = Mount(task.robot.links[0].name, np.zeros(3), LOOKS_AHEAD, task.config.field_of_view)
        self._encoder, self.seed = RangeEncoder(), seed
        self.eyes = Trainable(self._encoder, torch.Generator().manual_seed(seed), largest_gradient=2.0)
        self.sight = torch.Generator().manual_seed(seed + 1)
        self._view = CorridorView(self.mount, IMAGE_SIZE, TRAINED, np.random.default_rng([seed, 3]))
        kept = min(KEPT_FRAMES, config.iterations * task.num_envs) + task.num_envs
        pixels = torch.empty(kept, IMAGE_SIZE, IMAGE_SIZE, 3, dtype=torch.uint8)
        self._frames = [pixels, torch.zeros(kept, 3), torch.zeros(kept, len(task.lidar.angles))]
        self._written = [0, 0]  # the next, and how many

    def _film(self) -> None:
        """One frame from where each craft is, turned a little further, and in a decor of its own."""
        engine, rng = self.task.engine, np.random.default_rng([self.seed, 4, self.iteration])
        turns = torch.tensor(rng.normal(0, [0.04, 0.04, 0.3], (engine.num_envs, 3)), dtype=torch.float32)
        pos, quat = engine.base_pos, product(engine.base_quat, from_rotation_vector(turns))
        ranges = engine.scan(pos, *heading(quat))
        fit = ((engine.touched == 0) & (engine.body_up[:, 2] > 0.5) & (pos[:, 2] > 0.2)).nonzero()[:, 0]
        rows = (self._written[0] + torch.arange(len(fit))) % len(self._frames[0])
        pixels, context, label = self._frames
        for row, index in zip(rows.tolist(), fit.tolist(), strict=True):
            corridor, pose = self.task.corridors[int(engine.layout[index])], (pos[index], quat[index])
            pixels.numpy()[row] = self._view.draw(corridor, random_decor(rng), *(p.double().numpy() for p in pose))
        context[rows], label[rows] = self._encoder.context(pos[fit], quat[fit]), ranges[fit].clamp(min=NEAREST).log()
        self._written = [(self._written[0] + len(fit)) % len(pixels), min(self._written[1] + len(fit), len(pixels))]

    def _spoiled(self, images: Tensor) -> Tensor:
        """Colours swapped, and at times blurred, as well as `jittered`."""
        images = images[:, torch.randperm(3, generator=self.sight)].contiguous(memory_format=torch.channels_last)
        if torch.rand((), generator=self.sight) < 0.3:
            images = images.lerp(functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False), 0.7)
        return jittered(images, self.sight)

    def iterate(self) -> dict[str, float]:
        metrics, miss = super().iterate(), math.nan
        self._film()
        rate = RATE * min(1.0, self.iteration / 5, 1.6 * (1 - self.iteration / self.config.iterations) + 0.02)
        for _ in range(math.ceil(REUSE * self.task.num_envs / BATCH) * bool(self._written[1])):
            rows = torch.randint(self._written[1], (BATCH,), generator=self.sight)
            pixels, context, label = (store[rows] for store in self._frames)
            images = self._spoiled(as_images(pixels))
            for mirrored, axis in ((images, 3), (label, 1)):
                mirrored[::2] = mirrored[::2].flip(axis)
            context[::2, 1] *= -1
            with self._precision():
                found = self._encoder.log_ranges(images, context)
            found = torch.where(label > math.log(MAX_RANGE) - 1e-3, torch.minimum(found, label), found)
            errors = functional.smooth_l1_loss(found, label, reduction="none", beta=0.1)
            self.eyes.descend((errors * (1.5 - 0.5 * label)).mean(), rate)  # near things matter most
            miss = float((found.detach() - label).abs().mean())
        return metrics | {"sight_error": miss}

    def fronts(self) -> list[Graph]:
        inputs = {"image": torch.zeros(2, 3, IMAGE_SIZE, IMAGE_SIZE), "base_pos": torch.zeros(2, 3)}
        return [Graph.traced(self._encoder, inputs | {"base_quat": torch.eye(4)[:2]}, ["scan"])]

    def sensors(self) -> dict[str, object]:
        return {"image": self.mount.as_sensor()}

    def close(self) -> None:
        self._view.close()
