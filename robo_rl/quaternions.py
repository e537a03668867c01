"""Quaternions: w, x, y, z along the last axis, of unit length, from the body's frame to the world's.

Functions of a `Batch` take NumPy arrays or torch tensors, with any leading axes. Those of an `Array` are for one
rotation in NumPy. Torch is never imported here, as a robot's computer may not have it.
"""

import math
import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Batch = Any  # a NumPy array or a torch tensor
_NEXT, _LAST = np.array([[1, 2, 0], [2, 0, 1]])


def _library(values: Batch) -> ModuleType:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def cross(a: Batch, b: Batch) -> Batch:
    """Of vectors along the last axis."""
    if isinstance(a, np.ndarray):  # on few rows, np.cross takes five times as long
        return a.take(_NEXT, -1) * b.take(_LAST, -1) - a.take(_LAST, -1) * b.take(_NEXT, -1)
    torch = _library(a)
    return torch.linalg.cross(*torch.broadcast_tensors(a, b))


def product(a: Batch, b: Batch) -> Batch:
    """The rotation `b`, and then `a`."""
    a_real, a_vector = a[..., :1], a[..., 1:]
    b_real, b_vector = b[..., :1], b[..., 1:]
    real = a_real * b_real - (a_vector * b_vector).sum(-1)[..., None]
    vector = a_real * b_vector + b_real * a_vector + cross(a_vector, b_vector)
    return _library(a).concatenate([real, vector], -1)


def inverse(quat: Batch) -> Batch:
    return _library(quat).concatenate([quat[..., :1], -quat[..., 1:]], -1)


def rotated(quat: Batch, vector: Batch) -> Batch:
    """A vector of the body's frame, in the world's."""
    real, axis = quat[..., :1], quat[..., 1:]
    twice = 2 * cross(axis, vector)
    return vector + real * twice + cross(axis, twice)


def from_rotation_vector(turn: Batch) -> Batch:
    """`turn` is the axis times the angle."""
    xp = _library(turn)
    angle = xp.linalg.norm(turn, None, -1, True)
    return xp.concatenate([xp.cos(angle / 2), turn * 0.5 * xp.sinc(angle / math.tau)], -1)


def heading(quat: Batch) -> tuple[Batch, Batch]:
    """The cosine and sine of the yaw."""
    w, x, y, z = _library(quat).moveaxis(quat, -1, 0)
    along = 0.5 - y * y - z * z
    across = x * y + w * z
    scale = (along * along + across * across + 1e-12) ** -0.5
    return along * scale, across * scale


def tilt(quat: Batch) -> Batch:
    """The angle of the body's z from upright. `quat` need not have unit length."""
    xp = _library(quat)
    w, x, y, z = (quat[..., part] for part in range(4))
    return 2 * xp.arctan2(xp.hypot(x, y), xp.hypot(w, z))


def to_matrix(quat: Array) -> Array:
    """Its columns are the body's axes."""
    return rotated(quat, np.eye(3)).T


def _matrix_forms() -> Array:
    units = np.eye(4)
    turned_axes = product(product(units[:, None, None], units[1:]), inverse(units)[:, None])[..., 1:]
    return turned_axes.swapaxes(2, 3).reshape(16, 9)


# For exported graphs: the 16 products of a quaternion's parts, times this, are its matrix row by row.
MATRIX_FORMS = _matrix_forms()


def about(axis: Array, angle: float) -> Array:
    """`axis` is a unit vector."""
    return np.array([math.cos(angle / 2), *(axis * math.sin(angle / 2))])


def turning_z_to(direction: Array) -> Array:
    """The shortest rotation that takes the z axis to `direction`."""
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
