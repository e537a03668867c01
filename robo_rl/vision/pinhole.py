"""A camera that stands still beside the arm: its model, and its calibration file."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robo_rl.files import stored_json
from robo_rl.quaternions import Array, from_rotation_vector, to_matrix

FORMAT = 1


def rotation_of(turn: Array) -> Array:
    """The matrix of a rotation vector."""
    return to_matrix(from_rotation_vector(turn))


@dataclass(frozen=True)
class Pinhole:
    """It looks along its own z, with x to the right of the image and y down. The image's middle is on its axis."""

    width: int
    height: int
    focal: float  # pixels
    distortion: float  # radial, of the second order
    pos: Array  # in the base frame
    axes: Array  # by column, in the base frame

    def pixels(self, points: Array) -> Array:
        """Of points (..., 3) in the base frame: column, then row."""
        local = (points - self.pos) @ self.axes
        flat = local[..., :2] / local[..., 2:].clip(min=1e-3)
        bent = flat * (1 + self.distortion * (flat**2).sum(-1, keepdims=True))
        return self.focal * bent + [(self.width - 1) / 2, (self.height - 1) / 2]

    def ray(self, pixel: Array) -> Array:
        """A direction in the base frame, leaving distortion aside."""
        return self.axes @ [*(pixel - [(self.width - 1) / 2, (self.height - 1) / 2]) / self.focal, 1.0]

    def as_json(self) -> str:
        content = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        return json.dumps({"format": FORMAT, **content}, indent=2) + "\n"

    @staticmethod
    def read(path: Path) -> "Pinhole":
        with stored_json(path, "camera calibration", FORMAT, "Make one with 'robo-rl calibrate-camera'") as content:
            pos = np.array(content["pos"], float).reshape(3)
            axes = np.array(content["axes"], float).reshape(3, 3)
            width, height = int(content["width"]), int(content["height"])
            focal, distortion = float(content["focal"]), float(content["distortion"])
            is_rotation = np.allclose(axes.T @ axes, np.eye(3), atol=1e-3) and np.linalg.det(axes) > 0
            if not (is_rotation and min(width, height, focal) > 0 and np.isfinite([*pos, focal, distortion]).all()):
                raise ValueError("a number in it is out of range")
        return Pinhole(width, height, focal, distortion, pos, axes)
