"""The one way from a camera's frame to a network's image, for recording, importing and deploying alike."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

IMAGE_SIZE = 64  # pixels along a side, unless a policy file says otherwise


def prepared(rgb: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """The centre square of `rgb` (row, column, colour), averaged down to `size` pixels a side."""
    height, width = rgb.shape[:2]
    if height == width == size:
        return rgb
    side = min(height, width)
    top = (height - side) // 2
    left = (width - side) // 2
    square = Image.fromarray(rgb[top : top + side, left : left + side])
    return np.array(square.resize((size, size), Image.Resampling.BOX))


def as_input(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Prepared images, with any axes before, as a policy file's `image`: colour, row, column, from 0 to 1."""
    return np.moveaxis(images, -1, -3) * np.float32(1 / 255)
