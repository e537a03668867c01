"""Tensors of shape (N, k), stored column by column like the engine's fields.

With a few columns and many rows, torch is several times faster on that layout, and slow when layouts mix.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor


def columns(num_envs: int, width: int, device: torch.device) -> Tensor:
    """Zeros."""
    return torch.zeros(width, num_envs, device=device).T


def chosen(indices: Sequence[int] | slice, values: Tensor) -> Any:
    """An index into `values`. A list would be sent to a GPU anew at each use, which makes the host wait."""
    on_host = isinstance(indices, slice) or values.device.type == "cpu"
    return indices if on_host else _index_on(tuple(indices), values.device)  # type: ignore[arg-type]


@cache
def _index_on(indices: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(indices, device=device)


def join(parts: Sequence[Tensor]) -> Tensor:
    """Side by side. An exported graph gets a plain concatenation."""
    return torch.cat(list(parts), 1) if torch.jit.is_tracing() else torch.cat([part.T for part in parts]).T


def linear(values: Tensor, matrix: Tensor) -> Tensor:
    """`values @ matrix`."""
    return values @ matrix if torch.jit.is_tracing() else (matrix.T @ values.T).T


def between(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(values, low), high)


def at_most(vectors: Tensor, length: float) -> Tensor:
    """Rows that are longer are shortened to `length`."""
    return vectors * (length / (vectors * vectors).sum(1, keepdim=True).sqrt().clamp(min=length))


def squares(values: Tensor) -> Tensor:
    """The sum of squares of each row."""
    return (values * values).sum(1)


def nan_to_zero(values: Tensor) -> Tensor:
    """In a policy file. Training has no NaN to spend time on."""
    return torch.where(values == values, values, 0.0) if torch.jit.is_tracing() else values
