"""Single rotations in numpy, for the code that runs without torch or MuJoCo. The order is w, x, y, z."""

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def product(first: Array, second: Array) -> Array:
    (a, b, c, d), (w, x, y, z) = first.tolist(), second.tolist()
    return np.array([[a, -b, -c, -d], [b, a, -d, c], [c, d, a, -b], [d, -c, b, a]]) @ [w, x, y, z]


def inverse(quat: Array) -> Array:
    return quat * [1, -1, -1, -1]


def rotated(quat: Array, vector: Array) -> Array:
    return product(product(quat, np.array([0.0, *vector])), inverse(quat))[1:]


def about(axis: Array, angle: float) -> Array:
    """`axis` is a unit vector."""
    return np.array([math.cos(angle / 2), *(axis * math.sin(angle / 2))])


def turning_z_to(direction: Array) -> Array:
    x, y, z = direction / np.linalg.norm(direction)
    quat = np.array([1 + z, -y, x, 0]) if z > -1 + 1e-9 else np.eye(4)[1]
    return quat / np.linalg.norm(quat)


def from_euler(roll: float, pitch: float, yaw: float) -> Array:
    """About the fixed axes x, y and z in turn, as in URDF."""
    x, y, z = np.eye(3)
    return product(about(z, yaw), product(about(y, pitch), about(x, roll)))


def to_euler(quat: Array) -> tuple[float, float, float]:
    """The inverse of `from_euler`, in a form that holds at a pitch of 90 degrees too."""
    w, x, y, z = quat.tolist()
    both, apart = math.atan2(z + x, w - y), math.atan2(z - x, w + y)
    pitch = 2 * math.atan2(math.hypot(w + y, z - x), math.hypot(w - y, z + x)) - math.pi / 2
    return math.remainder(both - apart, math.tau), pitch, math.remainder(both + apart, math.tau)


def tilt(quat: Array) -> float:
    """The angle of the body's z from upright. `quat` need not have unit length."""
    w, x, y, z = quat.tolist()
    return 2 * math.atan2(math.hypot(x, y), math.hypot(w, z))
