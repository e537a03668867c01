"""Batched rotations, in few enough operations to be cheap in training and in the exported graph."""

import torch
from torch import Tensor, nn

from robo_rl.physics.quats import quat_product
from robo_rl.tasks.tensors import linear


def quat_from_turn(turn: Tensor) -> Tensor:
    """From rotation vectors: the axis times the angle."""
    angle = turn.norm(dim=-1, keepdim=True)
    return torch.cat([(angle / 2).cos(), turn * 0.5 * torch.sinc(angle / (2 * torch.pi))], -1)


class RotationMatrix(nn.Module):
    """Unit quaternions (N, 4) to matrices (N, 3, 3). Each entry is a quadratic form, so q and -q agree."""

    forms: Tensor

    def __init__(self) -> None:
        super().__init__()
        basis = torch.eye(4)
        left, axis, right = torch.broadcast_tensors(
            basis[:, None, None], basis[None, None, 1:], (basis * torch.tensor([1, -1, -1, -1]))[None, :, None]
        )
        turned_axes = quat_product(quat_product(left, axis), right)[..., 1:]
        self.register_buffer("forms", turned_axes.transpose(2, 3).reshape(16, 9))

    def forward(self, quat: Tensor) -> Tensor:
        return linear((quat[:, :, None] * quat[:, None, :]).reshape(-1, 16), self.forms).reshape(-1, 3, 3)
