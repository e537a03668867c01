"""The images that a vision encoder learns from."""

import torch
from torch import Tensor

from robo_rl.vision.images import IMAGE_SIZE


def as_images(pixels: Tensor) -> Tensor:
    """Bytes (N, row, column, colour) as a policy's `image`."""
    return pixels.permute(0, 3, 1, 2) / 255.0


def jittered(images: Tensor, generator: torch.Generator) -> Tensor:
    """Other colours, exposure and sensor noise."""
    gains = torch.empty(len(images), 3, 1, 1).uniform_(0.85, 1.15, generator=generator)
    gains *= torch.empty(len(images), 1, 1, 1).uniform_(0.75, 1.25, generator=generator)
    noise = torch.empty_like(images[:1]).normal_(0, 0.015, generator=generator)
    return torch.addcmul(noise, images, gains).clamp_(0, 1)


class FrameBuffer:
    """The latest frames, each with its context and label. A checkpoint holds none, so a resumed run gathers anew."""

    def __init__(self, capacity: int, context_size: int, label_size: int) -> None:
        self.pixels = torch.empty(capacity, IMAGE_SIZE, IMAGE_SIZE, 3, dtype=torch.uint8)
        self.context = torch.zeros(capacity, context_size)
        self.label = torch.zeros(capacity, label_size)
        self.added = 0

    def add(self, pixels: Tensor, context: Tensor, label: Tensor) -> None:
        rows = (self.added + torch.arange(len(pixels))) % len(self.pixels)
        self.pixels[rows] = pixels
        self.context[rows] = context
        self.label[rows] = label
        self.added += len(rows)

    def sample(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Images, contexts and labels."""
        rows = torch.randint(min(self.added, len(self.pixels)), (count,), generator=generator)
        return as_images(self.pixels[rows]), self.context[rows], self.label[rows]
