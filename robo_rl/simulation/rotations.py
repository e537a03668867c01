"""Rotations for a task's controller, in few enough operations to be cheap in training and in the exported graph.

A heading is the cosine and sine of a yaw, (N, 2).
"""

import torch
from torch import Tensor, nn

from robo_rl.quaternions import MATRIX_FORMS
from robo_rl.simulation.tensors import linear


class RotationMatrix(nn.Module):
    """Unit quaternions (N, 4) to matrices (N, 3, 3). Each entry is a quadratic form, so q and -q agree."""

    forms: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("forms", torch.tensor(MATRIX_FORMS, dtype=torch.float32))

    def forward(self, quat: Tensor) -> Tensor:
        return linear((quat[:, :, None] * quat[:, None, :]).reshape(-1, 16), self.forms).reshape(-1, 3, 3)


def facing(rotation: Tensor) -> Tensor:
    """The heading of rotation matrices."""
    ahead = rotation[:, :2, 0]
    return ahead / ((ahead * ahead).sum(1, keepdim=True) + 1e-9).sqrt()


def to_heading(vector: Tensor, heading: Tensor) -> Tensor:
    """The x and y of a vector in the world's axes, in those that turn with `heading`."""
    x, y = vector[:, :1], vector[:, 1:2]
    cos, sin = heading[:, :1], heading[:, 1:2]
    return torch.cat([x * cos + y * sin, y * cos - x * sin], 1)


def to_world(vector: Tensor, heading: Tensor) -> Tensor:
    """The inverse of `to_heading`. If `vector` is a heading too, this adds their angles."""
    x, y = vector[:, :1], vector[:, 1:2]
    cos, sin = heading[:, :1], heading[:, 1:2]
    return torch.cat([x * cos - y * sin, y * cos + x * sin], 1)
