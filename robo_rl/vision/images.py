"""The one way from a camera's frame to a network's image, for recording, importing and deploying alike."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

IMAGE_SIZE = 64  # pixels along a side, unless a policy file says otherwise


def scaled(rgb: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """The whole of `rgb` (row, column, colour), averaged down to this size. It is what an `image_NAME` holds."""
    if rgb.shape[:2] == (height, width):
        return rgb
    return np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BOX))


def prepared(rgb: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
    """The centre square of `rgb` (row, column, colour), scaled to `size` pixels a side. It is what `image` holds."""
    height, width = rgb.shape[:2]
    side = min(height, width)
    top = (height - side) // 2
    left = (width - side) // 2
    return scaled(rgb[top : top + side, left : left + side], size, size)


def as_input(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Scaled images, with any axes before, as a policy file takes them: colour, row, column, from 0 to 1."""
    return np.moveaxis(images, -1, -3) * np.float32(1 / 255)
