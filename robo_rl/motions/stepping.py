"""Puts a sketched motion on its feet: each stays where it is or takes a step, with the weight over the rest."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from robo_rl.motions.footing import centres_of_mass, foot_turns, pressure_centres, soles_of, turns_of, undersides
from robo_rl.motions.ik import Aim, attitude, loose_legs, solved
from robo_rl.motions.landmarks import Point
from robo_rl.robots.description import GRAVITY, Array, Robot

LIFT = 0.07  # of a foot in a step, in leg lengths
SHIFT = 0.35  # s, in which the weight leaves the sketch's path before a step, and returns after it
MOST_OFF, BLUR = 0.1, 0.02  # leg lengths and s
SOLES, HEIGHT, ATTITUDE, LEGS, OTHER_JOINTS = 60.0, 5.0, 1.5, 0.2, 2.0  # weights


class Step(NamedTuple):
    foot: int
    start: int  # frames
    end: int
    goal: Array  # a row of qpos, in which the foot is where it ends
    is_lifted: bool = True  # otherwise it only rocks, as onto its toes


def eased(share: Array) -> Array:
    """From 0 to 1, with no speed or acceleration at either end."""
    share = share.clip(0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)


def hump(share: Array) -> Array:
    """From 0 up to 1 and back, likewise."""
    share = share.clip(0, 1)
    return (4 * share * (1 - share)) ** 3


def in_turn(robot: Robot, start: Array, goal: Array, feet: Iterable[int]) -> list[int]:
    """The order in which these feet step between two rows of qpos: next is the one that lands furthest from others."""
    now, then = ([undersides(robot, row[None], sole)[0] for sole in soles_of(robot)] for row in (start, goal))

    def room(foot: int) -> float:
        others = np.vstack(now[:foot] + now[foot + 1 :])
        return float(np.linalg.norm(then[foot][:, None] - others, axis=2).min())

    left, order = list(feet), []
    while left:
        left.remove(foot := max(left, key=room))
        now[foot] = then[foot]
        order.append(foot)
    return order


def sole_paths(robot: Robot, start: Array, steps: Sequence[Step], count: int) -> list[Array]:
    """For each foot, its `undersides` in `count` frames, from a row of qpos. Steps are in the order of time."""
    paths = []
    for foot, sole in enumerate(soles_of(robot)):
        own = [step for step in steps if step.foot == foot]
        rows = np.array([start, *(step.goal for step in own)])
        bottoms, turns = undersides(robot, rows, sole), foot_turns(robot, rows, sole)
        path = np.tile(bottoms[0], (count, 1, 1))
        for index, step in enumerate(own):
            share = (np.arange(step.start, count) - step.start)[:, None] / (step.end - step.start)
            # The foot is clear of the floor before it sets off, and has stopped before it is down.
            way = eased((share - 0.1) / 0.8 if step.is_lifted else share)
            before, after = bottoms[index : index + 2]
            pivot = after[:, 2].argmin()
            turning = Rotation.from_rotvec(way * (turns[index + 1] * turns[index].inv()).as_rotvec()).as_matrix()
            moved = before[pivot] + way * (after - before)[pivot]
            moved[:, 2:] += step.is_lifted * LIFT * robot.leg_length * hump(share)
            path[step.start :] = moved[:, None] + (before - before[pivot]) @ turning.swapaxes(1, 2)
        paths.append(path)
    return paths


def stepped(
    robot: Robot,
    sketch: Array,
    fps: float,
    steps: Sequence[Step],
    paths: Sequence[Array],
    height: float = HEIGHT,
    calm: float = 0.0,
) -> Array:
    """Rows of qpos with the soles on their `paths`, and otherwise like `sketch`.

    The centre of mass keeps the sketch's place and speed at both ends. `height` is the weight of the base's, and `calm`
    is as for `solved`.
    """
    aims = [Aim(Point(0, np.zeros(3)), sketch[:, :3], np.array([0, 0, height]))]
    aims += attitude(robot, 0, turns_of(sketch[:, 3:7]), ATTITUDE)
    for sole, path in zip(soles_of(robot), paths, strict=True):
        aims += [Aim(point, path[:, index] + [0, 0, point.radius], SOLES) for index, point in enumerate(sole)]
    stiffness = loose_legs(robot, LEGS, OTHER_JOINTS)
    sketched = centres_of_mass(robot, sketch)
    pressure = _pressure(sketched[:, :2], fps, steps, np.stack([path.mean(1)[:, :2] for path in paths], 1))
    draft = solved(robot, sketch, fps, aims, stiffness, _balanced(pressure, sketched, fps), calm)
    # A pendulum knows nothing of swinging limbs, so the second try aims off by what they did in the first.
    centres = centres_of_mass(robot, draft)
    of_limbs = pressure_centres(robot, draft, fps)[1:-1] - _pendulum(centres, fps) @ centres[:, :2]
    pressure[1:-1] -= gaussian_filter1d(of_limbs.clip(-(most := MOST_OFF * robot.leg_length), most), BLUR * fps, axis=0)
    sketched[:, 2] = centres[:, 2]
    return solved(robot, sketch, fps, aims, stiffness, _balanced(pressure, sketched, fps), calm)


def _pressure(sketched: Array, fps: float, steps: Sequence[Step], feet: Array) -> Array:
    """(frame, x or y): where the floor should push. During a step, that is amid the other feet."""
    frames = np.arange(len(sketched))
    pressure, is_set = sketched.copy(), np.ones(len(sketched), bool)
    is_down = np.ones(feet.shape[:2], bool)
    for step in filter(lambda step: step.is_lifted, steps):
        is_set &= (frames < step.start - SHIFT * fps) | (frames > step.end + SHIFT * fps)
        is_down[step.start : step.end + 1, step.foot] = False
    stepping = ~is_down.all(1)
    pressure[stepping] = (feet * is_down[..., None]).sum(1)[stepping] / is_down[stepping].sum(1, keepdims=True)
    is_set[[0, -1]] = True
    is_set |= stepping
    return np.stack([np.interp(frames, frames[is_set], column) for column in pressure[is_set].T], 1)


def _pendulum(centres: Array, fps: float) -> sparse.csc_array:
    """The matrix from the x or y of a mass at these heights to those of its foot, in all frames but the two ends."""
    lean = centres[1:-1, 2] / GRAVITY * fps**2
    return sparse.diags_array([-lean, 1 + 2 * lean, -lean], offsets=[0, 1, 2], shape=(len(lean), len(centres))).tocsc()


def _balanced(pressure: Array, sketched: Array, fps: float) -> Array:
    """(frame, x or y): the path of an inverted pendulum whose foot is nearest to `pressure`, by least squares."""
    foot, centres = _pendulum(sketched, fps), sketched[:, :2].copy()
    centres[2:-2] = 0
    free = foot[:, 2:-2]
    centres[2:-2] = spsolve((free.T @ free).tocsc(), free.T @ (pressure[1:-1] - foot @ centres))
    return centres
