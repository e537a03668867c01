"""Reduces a cloud of points to a small convex hull, and a hull to the primitive that is most like it.

Shapes are compared by their support function: how far they reach in each direction. That is all that the ground
ever feels of them.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from robo_rl.robots.description import Array, ShapeKind, rotation_matrix

MIN_HALF_SIZE = 1e-4  # metres; MuJoCo needs a volume
KEEP_ALIGNED = 0.7  # a tilted or more complex shape must cut the error to this share


def _directions() -> Array:
    """A grid on each face of a cube. Mirroring maps the set onto itself, so mirrored meshes get mirrored fits."""
    grid = np.tan(np.pi / 4 * np.arange(-7, 8, 2) / 8)
    face = np.array(list(product([-1.0, 1.0], grid, grid)))
    cube = np.concatenate([np.roll(face, shift, axis=1) for shift in range(3)])
    return cube / np.linalg.norm(cube, axis=1, keepdims=True)


DIRECTIONS = _directions()


@dataclass(frozen=True)
class Primitive:
    kind: ShapeKind
    size: Array  # as in Shape
    pos: Array
    rotation: Array

    def reach(self, directions: Array) -> Array:
        terms = _terms(self.kind, directions @ self.rotation)
        return directions @ self.pos + terms @ self.size[: terms.shape[-1]]


def _terms(kind: ShapeKind, local: Array) -> Array:
    """A primitive's reach is linear in its sizes. These are the factors, for directions in its own axes."""
    along = np.abs(local[..., 2])
    if kind == "box":
        return np.abs(local)
    if kind == "sphere":
        return np.ones_like(along)[..., None]
    return np.stack([np.ones_like(along) if kind == "capsule" else np.hypot(local[..., 0], local[..., 1]), along], -1)


def _outermost(points: Array) -> Array:
    """For each direction, the point that lies furthest along it."""
    batches = np.array_split(DIRECTIONS, 1 if len(points) < 4000 else 48)  # to bound the memory
    return points[np.concatenate([(batch @ points.T).argmax(1) for batch in batches])]


def hull_points(points: Array) -> Array:
    """At most one corner of the convex hull per direction. A flat cloud is given some thickness."""
    corners = np.unique(_outermost(points), axis=0)
    centred = corners - corners.mean(0)
    thickness = max(MIN_HALF_SIZE, 1e-4 * np.abs(centred).max())
    for axis in np.linalg.eigh(centred.T @ centred)[1].T:
        if np.ptp(centred @ axis) < thickness:
            corners = np.concatenate([corners - thickness * axis, corners + thickness * axis])
    return corners


def best_primitive(points: Array, frames: list[Array]) -> Primitive:
    """`frames` are rotations along which the shape probably lies. The first has z up."""
    outermost = _outermost(points)
    reach = (outermost * DIRECTIONS).sum(1)
    centre = np.linalg.lstsq(DIRECTIONS, reach)[0]
    width = reach - DIRECTIONS @ centre
    turns = [np.roll(frame, shift, axis=1) for frame in frames for shift in range(3)]

    def error(shape: Primitive) -> float:
        return float(np.sqrt(np.mean((shape.reach(DIRECTIONS) - reach) ** 2)) + 1e-3 * width.mean())

    def placed(kind: ShapeKind, rotation: Array) -> Primitive:
        radius = max(float(_least_squares(kind, rotation[None], width)[0][0, 0]), MIN_HALF_SIZE)
        if kind == "capsule":
            return _capsule(outermost, rotation, radius)
        low, high = (points @ rotation).min(0), (points @ rotation).max(0)
        half = np.maximum((high - low) / 2, MIN_HALF_SIZE)
        middle = (high + low) / 2
        if kind == "box":
            return Primitive(kind, half, rotation @ middle, rotation)
        pos = rotation @ np.r_[(centre @ rotation)[:2], middle[2]]
        return Primitive(kind, np.array([radius, half[2], 0]), pos, rotation)

    def best(kind: ShapeKind) -> Primitive:
        aligned = min((placed(kind, rotation) for rotation in turns), key=error)
        spread = outermost - outermost.mean(0)
        principal = np.linalg.eigh(spread.T @ spread)[1]
        principal *= np.linalg.det(principal)
        starts = np.array([aligned.rotation, *(np.roll(principal, shift, axis=1) for shift in range(3))])
        tilted = placed(kind, _refined(kind, starts, width))
        return tilted if error(tilted) < KEEP_ALIGNED * error(aligned) else aligned

    if _stands_flat(points @ frames[0]):
        upright = [rotation for rotation in turns if abs(rotation[:, 2] @ frames[0][:, 2]) > 0.9999]
        flat, disc = (min((placed(kind, turn) for turn in upright), key=error) for kind in ("box", "cylinder"))
        flat = disc if error(disc) < KEEP_ALIGNED**2 * error(flat) else flat
        turned = best("box")
        return turned if error(turned) < KEEP_ALIGNED**3 * error(flat) else flat
    ball = Primitive("sphere", np.array([max(width.mean(), MIN_HALF_SIZE), 0, 0]), centre, np.eye(3))
    other = min((best(kind) for kind in ("capsule", "cylinder", "box")), key=error)
    stubby = other.kind == "capsule" and other.size[1] < 0.25 * other.size[0]
    return ball if stubby or error(ball) < max(0.03 * width.mean(), error(other)) else other


def _stands_flat(points: Array) -> bool:
    """A sole has to stay flat and level, even if the ankle above it makes another shape fit better."""
    extent = np.ptp(points, axis=0)
    bottom = points[points[:, 2] < points[:, 2].min() + 0.02 * extent.max(), :2]
    return bool(extent[2] < extent[:2].max() and (np.ptp(bottom, axis=0) > 0.7 * extent[:2]).all())


def _least_squares(kind: ShapeKind, rotations: Array, width: Array) -> tuple[Array, Array]:
    """For each rotation, the sizes that fit best, and their squared error."""
    terms = _terms(kind, DIRECTIONS @ rotations)
    transposed = terms.transpose(0, 2, 1)
    sizes = np.linalg.solve(transposed @ terms, transposed @ width[:, None]).clip(0)
    return sizes[..., 0], (((terms @ sizes)[..., 0] - width) ** 2).sum(1)


def _nudges(angle: float) -> Array:
    axes = [np.zeros(3), *np.eye(3), *-np.eye(3)]
    quats = [np.r_[1, np.tan(angle / 2) * axis] for axis in axes]
    return np.array([rotation_matrix(quat / np.linalg.norm(quat)) for quat in quats])


_NUDGES = [_nudges(0.4 / 2**level) for level in range(8)]


def _refined(kind: ShapeKind, starts: Array, width: Array) -> Array:
    """Turns the best of the starting rotations, in ever smaller steps, while the fit improves."""
    rotation = starts[_least_squares(kind, starts, width)[1].argmin()]
    for nudges in _NUDGES:
        for _ in range(8):
            errors = _least_squares(kind, rotation @ nudges, width)[1]
            if errors.min() > errors[0] * (1 - 1e-4):
                break
            rotation = rotation @ nudges[errors.argmin()]
    return rotation


def _capsule(outermost: Array, rotation: Array, radius: float) -> Primitive:
    """Each cap goes where that end of the hull is: a leg stands on its tip, however its middle is shaped."""
    ends = []
    radius = max(min(radius, np.ptp(outermost @ rotation[:, 2]) / 2 - MIN_HALF_SIZE), MIN_HALF_SIZE)
    for outward in (-rotation[:, 2], rotation[:, 2]):
        end = np.average(outermost - radius * DIRECTIONS, axis=0, weights=(DIRECTIONS @ outward).clip(0) ** 4)
        ends.append(end + outward * ((outermost @ outward).max() - radius - end @ outward))
    length = float(np.linalg.norm(ends[1] - ends[0]))
    if length > MIN_HALF_SIZE:
        z = (ends[1] - ends[0]) / length
        x = np.cross(np.eye(3)[np.abs(z).argmin()], z)
        x /= np.linalg.norm(x)
        rotation = np.column_stack([x, np.cross(z, x), z])
    size = np.array([radius, max(length / 2, MIN_HALF_SIZE), 0])
    return Primitive("capsule", size, np.mean(ends, axis=0), rotation)
