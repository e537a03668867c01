"""A small network that finds the object in the wrist camera's image."""

import torch
from torch import Tensor, nn

from robo_rl.tasks.manipulation.controller import ArmController
from robo_rl.tasks.manipulation.kinematics import Pose, quarter_turns

FEATURES = 128


class ImageEncoder(nn.Module):
    """Images (N, 3, 64, 64) from 0 to 1, and a few more numbers, to `FEATURES` numbers."""

    grid: Tensor

    def __init__(self, extra: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
            *(nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU()),
        )
        self.deep = nn.Sequential(
            nn.Conv2d(32, 48, 3, 2, 1), nn.ReLU(), nn.Conv2d(48, 48, 3, 2, 1), nn.ReLU(), nn.Flatten()
        )
        self.spots = nn.Conv2d(32, 4, 1)
        self.mix = nn.Sequential(
            nn.Linear(48 * 16 + 4 * 34 + extra, 256), nn.ReLU(), nn.Linear(256, FEATURES), nn.ReLU()
        )
        self.register_buffer("grid", torch.cartesian_prod(*[torch.linspace(-2, 2, 16)] * 2))

    def heat_and_features(self, image: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
        """Each of four heat maps (N, 4, 256) picks a spot, whose place and look are then read."""
        maps = self.coarse(4 * (image - image.mean((2, 3), keepdim=True)))
        heat = self.spots(maps).flatten(2).float()
        weights = heat.softmax(2)
        spots = [(weights[..., None] * self.grid).sum(2), weights @ maps.flatten(2).transpose(1, 2)]
        parts = [self.deep(maps), *(part.flatten(1) for part in spots), extra]
        return heat, self.mix(torch.cat([part.float() for part in parts], 1))

    def forward(self, image: Tensor, extra: Tensor) -> Tensor:
        return self.heat_and_features(image, extra)[1]


class ObjectEncoder(nn.Module):
    """From `image` and `joint_pos` to `object_pos`, and an upright `object_quat` that is right but for quarter turns.

    An object that is out of sight is put where it most likely is.
    """

    def __init__(self, controller: ArmController) -> None:
        super().__init__()
        self.kinematics = controller.kinematics
        self.chain = controller.chain
        self.cube = controller.cube
        self.openness = controller.openness
        self.middle = (controller.low + controller.high) / 2
        self.layers = nn.ModuleList([ImageEncoder(extra=8), nn.Linear(FEATURES, 5)])

    def pose(self, joint_pos: Tensor) -> Pose:
        return self.kinematics(joint_pos @ self.chain)

    def context(self, joint_pos: Tensor) -> Tensor:
        """In the hand's axes, up and the area's middle; the height; and the opening."""
        pose = self.pose(joint_pos)
        middle = ((self.middle - pose.pos)[:, None] @ pose.axes)[:, 0] / (3 * self.cube)
        up = pose.axes[:, 2]
        height = pose.pos[:, 2:] / self.cube - 2
        return torch.cat([3 * up[:, :2], up[:, 2:], middle, height, self.openness(joint_pos)], 1)

    def coded(self, joint_pos: Tensor, object_pos: Tensor, object_quat: Tensor) -> Tensor:
        """What the layers should give: the object's offset, finest when near, and its yaw; both from the hand."""
        pose = self.pose(joint_pos)
        offset = ((object_pos - pose.pos)[:, None] @ pose.axes)[:, 0] / self.cube
        return torch.cat([offset.asinh(), quarter_turns(object_quat, pose.heading)], 1)

    def decoded(self, code: Tensor, joint_pos: Tensor) -> tuple[Tensor, Tensor]:
        pose = self.pose(joint_pos)
        grown = code[:, :3].clamp(-4, 4).exp()
        offset = (grown - 1 / grown) * (self.cube / 2)
        heading = pose.heading
        half = (torch.atan2(code[:, 4:], code[:, 3:4]) / 4 + torch.atan2(heading[:, 1:], heading[:, :1])) / 2
        quat = torch.cat([half.cos(), half * 0, half * 0, half.sin()], 1)
        return pose.pos + (pose.axes @ offset[:, :, None])[:, :, 0], quat

    def forward(self, image: Tensor, joint_pos: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoded(self.layers[1](self.layers[0](image, self.context(joint_pos))), joint_pos)
