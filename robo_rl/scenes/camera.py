"""A camera, as a scene holds it and a policy file's `sensors` states it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.description import rotation_quat
from robo_rl.scenes.shapes import Numbers, finite, unit_quat
from robo_rl.vision.images import IMAGE_SIZE

MOST_PIXELS = 1024  # along a side


@dataclass(frozen=True)
class Camera:
    """On a link of the robot, or on `world`. It looks along its own -z, with y up in its square image."""

    link: str
    pos: Numbers  # in the link's frame
    quat: Numbers
    fov: float = 90.0  # degrees
    size: int = IMAGE_SIZE  # pixels along each side

    def __post_init__(self) -> None:
        unit_quat("a camera's quat", self.quat)
        vars(self).update(pos=finite("a camera's pos", self.pos, 3), quat=finite("a camera's quat", self.quat, 4))
        if not (1 < self.fov < 179 and 0 < self.size <= MOST_PIXELS):
            raise InputError(f"a camera's fov must be from 1 to 179 degrees, and its size up to {MOST_PIXELS} pixels")

    @staticmethod
    def looking_at(
        link: str, pos: Sequence[float], target: Sequence[float], fov: float = 90.0, size: int = IMAGE_SIZE
    ) -> "Camera":
        """From `pos` to `target`, both in the link's frame, with the link's z up in the image; or else its x."""
        back = np.subtract(finite("a camera's pos", pos, 3), finite("a camera's target", target, 3))
        if not back.any():
            raise InputError("a camera's target is its own position. Give another")
        right = np.cross([0, 0, 1] if back[:2].any() else [1, 0, 0], back)
        axes = np.column_stack([right, np.cross(back, right), back])
        return Camera(link, tuple(pos), tuple(rotation_quat(axes / np.linalg.norm(axes, axis=0))), fov, size)

    @staticmethod
    def stated(sensor: Any, shape: Sequence[int] = (3, IMAGE_SIZE, IMAGE_SIZE)) -> "Camera":
        """From a policy file's `sensors`, for an `image` of this shape."""
        if tuple(shape) != (3, shape[-1], shape[-1]):
            raise InputError("the policy's image is not a square in RGB. Export it again")
        try:
            return Camera(str(sensor["link"]), sensor["pos"], sensor["quat"], float(sensor["fov"]), shape[-1])
        except (InputError, ValueError, KeyError, TypeError):
            raise InputError(
                "the policy does not say where its camera is, and its field of view. Export it again"
            ) from None

    def as_sensor(self) -> dict[str, Any]:
        pose = {"pos": np.round(self.pos, 5).tolist(), "quat": np.round(self.quat, 5).tolist()}
        return {"link": self.link, **pose, "fov": self.fov}
