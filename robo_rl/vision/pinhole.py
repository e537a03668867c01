"""A camera that stands still beside the arm: its model, its calibration file, and a least-squares fit."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robo_rl.errors import InputError, first_line
from robo_rl.files import read_text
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
        text = read_text(path, "camera calibration", 1)
        try:
            content = json.loads(text)
            if content["format"] != FORMAT:
                raise ValueError(f"it has format {content['format']!r}, and this version reads {FORMAT}")
            pos, axes = np.array(content["pos"], float).reshape(3), np.array(content["axes"], float).reshape(3, 3)
            size = [int(content[key]) for key in ("width", "height")]
            lens = [float(content[key]) for key in ("focal", "distortion")]
            is_rotation = np.allclose(axes.T @ axes, np.eye(3), atol=1e-3) and np.linalg.det(axes) > 0
            if not (is_rotation and min(*size, lens[0]) > 0 and np.isfinite([*pos, *lens]).all()):
                raise ValueError("a number in it is out of range")
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
            raise InputError(
                f"camera calibration {path} is not usable: {cause}. Make one with 'robo-rl calibrate-camera'"
            ) from None
        return Pinhole(size[0], size[1], lens[0], lens[1], pos, axes)


def fitted(misses: Callable[[Array], Array], guess: Array, steps: int = 12) -> tuple[Array, float]:
    """Levenberg-Marquardt: the numbers that make `misses` least, and its root mean square then."""
    best, damping = misses(guess).ravel(), 1e-3
    for _ in range(steps):
        slopes = np.array([(misses(guess + 1e-6 * way).ravel() - best) / 1e-6 for way in np.eye(len(guess))])
        normal = slopes @ slopes.T
        step = np.linalg.solve(normal + np.diag(damping * normal.diagonal() + 1e-9), -slopes @ best)
        if (tried := misses(guess + step).ravel()) @ tried < best @ best:
            guess, best, damping = guess + step, tried, damping / 5
        else:
            damping *= 10
        if np.abs(step).max() < 1e-5:
            break
    return guess, float(np.sqrt(np.mean(best**2)))
