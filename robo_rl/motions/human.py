"""Finds a person in a BVH file's skeleton. Its rest pose is never used, as some files have no sensible one."""

import re
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from robo_rl.errors import InputError
from robo_rl.motions.bvh_file import Capture
from robo_rl.motions.performance import Performance
from robo_rl.robots.description import Array

ALIKE = 0.2  # two limbs differ in length by less than this share
HELPER = re.compile("twist|roll", re.IGNORECASE)  # such a joint is in the middle of a bone
STILL, LOW = 0.3, 0.06  # of a flat foot: leg lengths a second, and leg lengths over its lowest
NO_PERSON = "its skeleton has no two legs and two arms that could be told. Give a person's motion"
UP = np.array([0.0, 0.0, 1.0])


def performance_in(capture: Capture, up: str | None) -> Performance:
    """`up` is the file's axis that points up, if the user says."""
    leg_bones, arm_bones = _limbs(capture)
    legs, arms = (np.array([[capture.posed(b)[0] for b in limb] for limb in pair]) for pair in (leg_bones, arm_bones))
    rising = (arms[:, 0] - legs[:, 2]).mean((0, 1))
    axis = "xyz".index(up) if up else int((np.abs(rising) * [1, 2, 1]).argmax())  # most files have y up
    sign = -1 if rising[axis] < 0 and not up else 1
    world = Rotation.from_matrix(np.roll(np.eye(3), 2 - axis, 0) * [[1], [sign], [sign]])
    legs, arms = (limbs @ world.as_matrix().T for limbs in (legs, arms))  # (side, point, frame, axis)

    def turns(bone: int) -> Rotation:
        return world * capture.posed(bone)[1]

    def trunk(pair: list[list[int]]) -> Rotation:
        shared = set(capture.chain(pair[0][0])) & set(capture.chain(pair[1][0]))
        return turns(max(shared))

    across, spine = legs[0, 0] - legs[1, 0], (arms[:, 0] - legs[:, 0]).mean(0)
    if ((legs[:, 3] - legs[:, 2]) * np.cross(across, spine)).sum() < 0:  # the toes point forward
        legs, leg_bones, across = legs[::-1], leg_bones[::-1], -across
    if ((arms[0, 0] - arms[1, 0]) * across).sum() < 0:
        arms = arms[::-1]
    length = float(np.median(np.linalg.norm(np.diff(legs[:, :3], axis=1), axis=3).sum(1)))
    is_erect = spine[:, 2] >= np.percentile(spine[:, 2], 70)
    feet = [_foot(turns(bones[2]), leg, length, capture.fps) for bones, leg in zip(leg_bones, legs, strict=True)]
    heights = np.stack([bottoms[..., 2].min(1) for _, bottoms in feet], 1)
    note = f"its {'-' * (sign < 0)}{'xyz'[axis]} axis is taken to point up. If not, give --motion-up"
    return Performance(
        fps=capture.fps,
        pelvis=_levelled(trunk(leg_bones), across, spine, is_erect),
        torso=_levelled(trunk(arm_bones), arms[0, 0] - arms[1, 0], spine, is_erect),
        legs=np.moveaxis(legs[:, :3], 2, 0),
        arms=np.moveaxis(arms[:, :3], 2, 0),
        feet=[turn for turn, _ in feet],
        clearance=heights - np.percentile(heights.min(1), 20),
        slips=np.stack([np.linalg.norm(np.diff(bottoms, axis=0), axis=2).min(1) for _, bottoms in feet], 1),
        notes=(*capture.notes, *[note] * (not up), "it is retargeted from a person"),
    )


def _limbs(capture: Capture) -> tuple[list[list[int]], list[list[int]]]:
    """The legs and the arms, in either order of sides: of each, the hip, knee, ankle and toes, or their likes.

    They are the two longest pairs of like branches, and the legs part nearer to the root.
    """
    lengths = [float(np.median(np.linalg.norm(capture.shifts(bone), axis=1))) for bone in range(len(capture.bones))]
    longest = [[bone] for bone in range(len(lengths))]  # the way from each bone to its furthest tip
    children: list[list[int]] = [[] for _ in lengths]

    def reach(bone: int) -> float:
        return sum(lengths[each] for each in longest[bone])

    def unlike(pair: tuple[int, int]) -> float:
        first, second = (np.array([lengths[each] for each in longest[bone]][:5]) for bone in pair)
        return float(np.abs(first - second).sum() / (first.sum() + 1e-12)) if len(first) == len(second) > 3 else np.inf

    pairs = {}
    for bone in reversed(range(len(lengths))):
        longest[bone] += longest[max(children[bone], key=reach)] if children[bone] else []
        children[capture.bones[bone].parent] += [bone] * (bone > 0)
        twins = [pair for pair in combinations(children[bone][:20], 2) if unlike(pair) < ALIKE]
        if twins:
            pairs[bone] = max(twins, key=lambda pair: reach(pair[0]) * (1 - unlike(pair)))
    forks = sorted(pairs, key=lambda fork: -reach(pairs[fork][0]))[:2]
    if len(forks) < 2:
        raise InputError(NO_PERSON)
    forks.sort(key=lambda fork: len(capture.chain(fork)))
    legs, arms = ([_joints(capture, longest[first], lengths) for first in pairs[fork]] for fork in forks)
    return legs, arms


def _joints(capture: Capture, branch: list[int], lengths: list[float]) -> list[int]:
    """Those around a long bone and the one after it, which is about as long; and the next joint."""
    joints = [bone for bone in branch if not HELPER.search(capture.bones[bone].name)]
    along = dict(zip(branch, np.cumsum([lengths[bone] for bone in branch]), strict=True))
    joints = [*{along[bone]: bone for bone in joints}.values()]  # of several in one place, the last turns the bone
    bones = np.diff([along[bone] for bone in joints])
    if len(bones) < 2:
        raise InputError(NO_PERSON)
    first = int((bones[:-1] ** 2 * np.minimum(bones[:-1], bones[1:])).argmax())  # a collarbone can outdo a forearm
    return [*joints, joints[-1]][first : first + 4]


def _levelled(turns: Rotation, left: Array, up: Array, frames: NDArray[np.bool_]) -> Rotation:
    """A bone's turns from standing level. In those `frames`, its left and its up are about as given."""
    own = [turns[frames].inv().apply(vector[frames]).mean(0) for vector in (left, up)]
    if not np.linalg.norm(np.cross(*own)) > 1e-3 * np.prod(np.linalg.norm(own, axis=1)):
        raise InputError(NO_PERSON)
    return turns * Rotation.align_vectors(own, np.eye(3)[1:], [np.inf, 1])[0]


def _foot(turns: Rotation, leg: Array, length: float, fps: float) -> tuple[Rotation, Array]:
    """Its turns from flat, and (frame, heel or ball, axis). It is flat where its ankle is lowest and at rest."""
    ankle, toes = leg[2:]
    speed = np.linalg.norm(np.gradient(gaussian_filter1d(ankle, 0.03 * fps, axis=0), axis=0), axis=1) * fps
    unrest = (ankle[:, 2] + np.abs(toes[:, 2] - toes[:, 2].min())) / LOW + speed / STILL
    unrest += length / LOW * (1 - (leg[1, :, 2] - ankle[:, 2]) / np.linalg.norm(leg[1] - ankle, axis=1))  # not lying
    is_flat = unrest <= np.percentile(unrest, 15)
    ups = np.tile(UP, (len(ankle), 1))
    turns = _levelled(turns, np.cross(UP, toes - ankle), ups, is_flat)
    forward, _, down = turns[is_flat].inv().apply((toes - ankle)[is_flat]).mean(0)
    return turns, np.stack([ankle + turns.apply([x, 0, down]) for x in (-0.3 * forward, forward)], 1)
