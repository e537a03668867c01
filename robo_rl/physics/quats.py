"""Batches of quaternions in torch: w, x, y, z along the last axis."""

import torch
from torch import Tensor


def quat_product(a: Tensor, b: Tensor) -> Tensor:
    real = a[..., :1] * b[..., :1] - (a[..., 1:] * b[..., 1:]).sum(-1, keepdim=True)
    imaginary = a[..., :1] * b[..., 1:] + b[..., :1] * a[..., 1:] + torch.linalg.cross(a[..., 1:], b[..., 1:])
    return torch.cat([real, imaginary], -1)


def inverse(quat: Tensor) -> Tensor:
    return torch.cat([quat[..., :1], -quat[..., 1:]], -1)


def rotated(quat: Tensor, vector: Tensor) -> Tensor:
    axis, vector = torch.broadcast_tensors(quat[..., 1:], vector)
    twice = 2 * torch.linalg.cross(axis, vector)
    return vector + quat[..., :1] * twice + torch.linalg.cross(axis, twice)


def heading(quat: Tensor) -> tuple[Tensor, Tensor]:
    """The cosine and sine of the yaw of quaternions (N, 4)."""
    w, x, y, z = quat.T
    along, across = 0.5 - y * y - z * z, x * y + w * z
    scale = (along * along + across * across + 1e-12).rsqrt()
    return along * scale, across * scale
