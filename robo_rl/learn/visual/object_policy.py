"""A camera policy from a state policy. The student acts on what its eyes see, while they learn from the truth."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from robo_rl.config import PPOConfig
from robo_rl.learn.graphs import Graph
from robo_rl.learn.networks.trainable import Trainable
from robo_rl.learn.onpolicy.distillation import Distillation
from robo_rl.learn.visual.object_encoder import ObjectEncoder
from robo_rl.physics.table_views import Mount
from robo_rl.policy.metadata import OBJECT_POSE
from robo_rl.robots.description import rotation_matrix
from robo_rl.tasks.arms.cameras import WristCameras
from robo_rl.tasks.arms.task import ArmTask
from robo_rl.vision.images import IMAGE_SIZE

KEPT_FRAMES = 60_000  # 0.7 GB
BATCH, REUSE, RATE = 64, 4, 2e-3  # each frame is learned from about REUSE times
GUIDED = 0.3  # share of the training in which the teacher gradually lets go


def as_images(pixels: Tensor) -> Tensor:
    """Bytes (N, row, column, colour) as a policy's `image`."""
    return pixels.permute(0, 3, 1, 2) / 255.0


def jittered(images: Tensor, generator: torch.Generator) -> Tensor:
    """Other colours, exposure and sensor noise."""
    gains = torch.empty(len(images), 3, 1, 1).uniform_(0.85, 1.15, generator=generator)
    gains *= torch.empty(len(images), 1, 1, 1).uniform_(0.75, 1.25, generator=generator)
    noise = torch.empty_like(images[:1]).normal_(0, 0.015, generator=generator)
    return torch.addcmul(noise, images, gains).clamp_(0, 1)


class CameraDistillation(Distillation):
    """A checkpoint holds no frames, so a resumed run gathers them anew."""

    task: ArmTask

    def __init__(self, task: ArmTask, config: PPOConfig, seed: int) -> None:
        self.mount, self._encoder = Mount.on_wrist(task.robot, task.cell.table), ObjectEncoder(task.controller)
        self.eyes = Trainable(self._encoder.layers, torch.Generator().manual_seed(seed), largest_gradient=2.0)
        self._cameras = WristCameras(task.world, self.mount, seed, unseen=False)
        kept = min(KEPT_FRAMES, (config.iterations + 2) * (config.horizon + 1) * task.num_envs) + task.num_envs
        pixels = torch.empty(kept, IMAGE_SIZE, IMAGE_SIZE, 3, dtype=torch.uint8)
        self._frames = [pixels, torch.zeros(kept, 8), torch.zeros(kept, 5)]
        self._written = [0, 0]  # the next, and how many
        self.config, self.task = config, task
        task.world.perceive = self._perceive
        super().__init__(task, config, seed)

    @torch.no_grad()
    def _perceive(self, started: Tensor | None) -> Tensor:
        world, eyes = self.task.world, self._encoder
        self._cameras.redress([] if started is None else started.tolist())
        pixels, truth = torch.from_numpy(self._cameras.images()), world.as_filmed()
        joints = world.sense()["joint_pos"].nan_to_num()
        context = eyes.context(joints)
        label = eyes.coded(truth[:, :-7][:, world.driven], truth[:, -7:-4], truth[:, -4:])
        rows = (self._written[0] + torch.arange(len(pixels))) % len(self._frames[0])
        for store, values in zip(self._frames, (pixels, context, label.nan_to_num()), strict=True):
            store[rows] = values
        self._written = [int(rows[-1]) + 1, min(self._written[1] + len(rows), len(self._frames[0]))]
        with self._precision():
            code = eyes.layers[1](eyes.layers[0](as_images(pixels), context))
        return torch.cat(eyes.decoded(code.float(), joints), 1)

    def _applied(self, action: Tensor, aim: Tensor) -> tuple[Tensor, Tensor | None]:
        guided = torch.arange(len(action)) < (1 - self.iteration / (GUIDED * self.config.iterations)) * len(action)
        noise = torch.empty_like(aim).normal_(0, 0.4, generator=self.generator)
        return torch.where(guided[:, None] & self.imitating, aim + noise, action), None

    def iterate(self) -> dict[str, float]:
        metrics, (trunk, head) = super().iterate(), self._encoder.layers
        rate = RATE * min(1.0, self.iteration / 3, 1.6 * (1 - self.iteration / self.config.iterations) + 0.02)
        for _ in range(math.ceil(REUSE * self.config.horizon * self.task.num_envs / BATCH)):
            rows = torch.randint(self._written[1], (BATCH,), generator=self.generator)
            pixels, context, label = (store[rows] for store in self._frames)
            with self._precision():
                heat, features = trunk.heat_and_features(jittered(as_images(pixels), self.generator), context)  # type: ignore[operator]
                code = head(features).float()
            spot, in_sight = self._spot(label)
            errors = functional.smooth_l1_loss(code, label, reduction="none", beta=0.1)
            pointing = (functional.cross_entropy(heat[:, 0], spot, reduction="none") * in_sight).mean()
            self.eyes.descend(errors[:, :3].sum(1).mean() + 1.5 * errors[:, 3:].mean() + 0.2 * pointing, rate)
        near = label[:, :3].norm(dim=1) < 1.2
        miss = (code[near, :3].detach().sinh() - label[near, :3].sinh()).norm(dim=1) * self._encoder.cube
        return metrics | {"sight_error": float(miss.median()) if near.any() else math.nan}

    def _spot(self, label: Tensor) -> tuple[Tensor, Tensor]:
        """Where on the heat map the object's middle is, and whether it is in the picture."""
        table, grid = self.task.cell.table, self._encoder.layers[0].grid
        in_link = label[:, :3].sinh() * self._encoder.cube @ label.new_tensor(table.arm.axes.T)
        x, y, z = (
            (in_link + label.new_tensor(table.tool - self.mount.pos))
            @ label.new_tensor(rotation_matrix(self.mount.quat))
        ).T
        place = torch.stack([-y, x], 1) / (-z[:, None]).clamp(min=1e-3) / math.tan(math.radians(self.mount.fov) / 2)
        nearness = -(place[:, None] * (32 / 15) - grid).square().sum(2) / 0.06
        return nearness.softmax(1), (place.abs() < 1.05).all(1)

    def fronts(self) -> list[Graph]:
        inputs = {
            "image": torch.zeros(2, 3, IMAGE_SIZE, IMAGE_SIZE),
            "joint_pos": self.task.world.applied[:1].repeat(2, 1),
        }
        return [Graph.traced(self._encoder, inputs, OBJECT_POSE)]

    def sensors(self) -> dict[str, object]:
        return {"image": self.mount.as_sensor()}

    def close(self) -> None:
        self._cameras.close()
