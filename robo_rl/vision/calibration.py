"""Finds where a camera stands, and its lens, from pictures of the marked box in the arm's grip."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.quaternions import Array
from robo_rl.vision.markers import fitted
from robo_rl.vision.pinhole import Pinhole, rotation_of

LEAST_VIEWS, LEAST_SPREAD, LEAST_TURN = 8, 0.015, 0.15  # m along every direction; rad about a second axis
MOST_ERROR = 0.006  # m, as seen from the camera
# The numbers that are fitted, each as a change from a rough guess.
CAMERA_SHIFT, CAMERA_TURN, BOX_SHIFT, BOX_TURN = (slice(start, start + 3) for start in (0, 3, 6, 9))
ZOOM, DISTORTION = range(12, 14)


class View(NamedTuple):
    hand_pos: Array  # the hand's link, in the base frame
    hand_axes: Array
    points: Array  # (corner, 3) in the box's frame
    pixels: Array


def _hand_poses(views: Sequence[View]) -> tuple[Array, Array]:
    return np.array([view.hand_pos for view in views]), np.array([view.hand_axes for view in views])


def lacking(views: Sequence[View]) -> str | None:
    """Why these views would not settle the camera, and the fix."""
    if len(views) < LEAST_VIEWS:
        return f"the markers were seen in {len(views)} poses, and {LEAST_VIEWS} are needed. Show more"
    places, turns = _hand_poses(views)
    if np.linalg.svd(places - places.mean(0))[1][-1] < LEAST_SPREAD * len(views) ** 0.5:
        return "the poses lie nearly in one plane. Move the hand further: sideways, in and out, and up"
    if np.linalg.svd(turns.mean(0))[1][0] > np.cos(LEAST_TURN):
        return "the hand kept nearly one direction. Tilt and turn it between poses"
    return None


def fit_camera(views: Sequence[View], width: int, height: int) -> tuple[Pinhole, float]:
    """The camera, and the corners' typical error in metres. How the box sits in the hand is found along with it."""
    if lack := lacking(views):
        raise InputError(lack)
    places, turns = _hand_poses(views)
    owners = np.concatenate([np.full(len(view.points), index) for index, view in enumerate(views)])
    points, pixels = (np.vstack([getattr(view, name) for view in views]) for name in ("points", "pixels"))
    tries = []
    for focal in (0.6 * width, 0.9 * width, 1.4 * width):
        start, held_at, held_axes = _rough(views, Pinhole(width, height, focal, 0.0, np.zeros(3), np.eye(3)))

        def camera(x: Array, start: Pinhole = start) -> Pinhole:
            lens = start.focal * np.exp(x[ZOOM]), x[DISTORTION]
            return Pinhole(width, height, *lens, start.pos + x[CAMERA_SHIFT], rotation_of(x[CAMERA_TURN]) @ start.axes)

        def misses(x: Array, at: Array = held_at, axes: Array = held_axes) -> Array:
            in_hand = points @ (rotation_of(x[BOX_TURN]) @ axes).T + at + x[BOX_SHIFT]
            return camera(x).pixels(np.einsum("nij,nj->ni", turns[owners], in_hand) + places[owners]) - pixels

        numbers, miss = fitted(misses, np.zeros(DISTORTION + 1), 80)
        tries.append((miss, camera(numbers)))
    miss, best = min(tries, key=lambda found: found[0])
    error = miss / best.focal * float(np.linalg.norm(places - best.pos, axis=1).mean())
    if not error < MOST_ERROR:
        raise InputError(
            f"no camera explains the pictures to within {1e3 * MOST_ERROR:g} mm (at best, {1e3 * error:.0f} mm). "
            "Check that the box cannot slip, the camera stands still, and the arm is calibrated"
        )
    return best, error


def _rough(views: Sequence[View], lens: Pinhole) -> tuple[Pinhole, Array, Array]:
    """A first camera, and the box's place and axes in the hand. Distances come from the markers' size."""
    import cv2

    matrix = np.array([[lens.focal, 0, (lens.width - 1) / 2], [0, lens.focal, (lens.height - 1) / 2], [0, 0, 1]])
    poses = [cv2.solvePnP(v.points, v.pixels, matrix, np.zeros(4), flags=cv2.SOLVEPNP_SQPNP)[1:] for v in views]
    seen_at = np.array([np.ravel(shift) for _, shift in poses])
    places, turns = _hand_poses(views)
    held_at = np.zeros(3)
    for _ in range(200):  # the camera from the box's places, and those from the camera, in turn
        at = places + turns @ held_at
        axes = _nearest_rotation((at - at.mean(0)).T @ (seen_at - seen_at.mean(0)))
        pos = at.mean(0) - axes @ seen_at.mean(0)
        held_at = np.einsum("nji,nj->i", turns, seen_at @ axes.T + pos - places) / len(views)
    held = sum(hand.T @ axes @ rotation_of(np.ravel(turn)) for hand, (turn, _) in zip(turns, poses, strict=True))
    return Pinhole(lens.width, lens.height, lens.focal, 0.0, pos, axes), held_at, _nearest_rotation(np.asarray(held))


def _nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
