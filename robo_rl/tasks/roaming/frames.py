"""Level vectors between the world's axes and those that turn with the base's yaw, in operations that export."""

from torch import Tensor

from robo_rl.tasks.tensors import join


def facing(rotation: Tensor) -> Tensor:
    """(N, 2): the heading's cosine and sine, from rotation matrices."""
    ahead = rotation[:, :2, 0]
    return ahead / ((ahead * ahead).sum(1, keepdim=True) + 1e-9).sqrt()


def to_heading(vector: Tensor, ahead: Tensor) -> Tensor:
    x, y, cos, sin = vector[:, :1], vector[:, 1:2], ahead[:, :1], ahead[:, 1:]
    return join([x * cos + y * sin, y * cos - x * sin])


def to_world(vector: Tensor, ahead: Tensor) -> Tensor:
    x, y, cos, sin = vector[:, :1], vector[:, 1:2], ahead[:, :1], ahead[:, 1:]
    return join([x * cos - y * sin, y * cos + x * sin])
