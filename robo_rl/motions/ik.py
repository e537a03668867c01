"""Whole-body inverse kinematics by mink, within the joints' limits, above the floor, and with the links apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.motions.landmarks import Point
from robo_rl.robots.analysis.feet import is_wheel, posed
from robo_rl.robots.description import Array, Robot

STOP_MARGIN = 0.04  # of a joint's range
TOP_SPEED, SPEED_SHARE = 15.0, 0.8  # rad/s, and of a motor's own
FIRST_STEPS, MOST_STEPS, SETTLED = 60, 10, 0.02  # the last is a step in rad, after which little error is left
LONGEST_STEP, DAMPING = 0.3, 0.01  # the first in rad
BALANCE, LOOPS, SPRINGS = 10.0, 50.0, 10.0  # weights


class Aim(NamedTuple):
    """Where a point should be in the world's axes, seen from `origin` or else from the world's."""

    point: Point
    places: Array  # (frame, axis), m
    weight: float | Array  # per leg length of error, as a joint's is per rad. It may differ by frame and axis
    origin: Point | None = None


def attitude(robot: Robot, link: int, turns: Rotation, weight: float) -> list[Aim]:
    """Aims that turn a link, for each frame, from its attitude in the default pose."""
    rest = posed(robot.model, robot.default_pos).xmat[link + 1].reshape(3, 3)
    origin = Point(link, np.zeros(3))
    return [Aim(Point(link, axis @ rest), turns.apply(axis), weight, origin) for axis in np.eye(3) * robot.leg_length]


def loose_legs(robot: Robot, legs: float, others: float) -> Array:
    """A `stiffness` for `solved`. Passive joints go with the legs, and wheels do not."""
    rest = posed(robot.model, robot.default_pos)
    stiffness = np.full(len(robot.joints), others)
    stiffness[robot.passive] = legs
    for foot in robot.feet:
        stiffness[[*foot.joints[: -1 if is_wheel(robot.model, rest, robot.shapes, foot) else None]]] = legs
    return stiffness


def solved(
    robot: Robot,
    sketch: Array,
    fps: float,
    aims: Sequence[Aim],
    stiffness: Array,
    centres: Array | None = None,
    calm: float = 0.0,
) -> Array:
    """Rows of a `Clip`'s qpos that meet the aims as well as they can, each found from the one before.

    The search starts at `sketch[0]`. Each joint is drawn to the sketch with the weight `stiffness`.
    `centres` (frame, x or y) are for the centre of mass. `calm` is the weight of a joint's speed, per rad/s.
    """
    import mink  # late: only a clip that is made or led to needs it

    from robo_rl.motions.ik_terms import Apart, Reaching, next_step, watching

    model = watching(robot)
    state = mink.Configuration(model, sketch[0])
    is_sprung = np.array([not joint.driven and joint.stiffness > 0 for joint in robot.joints])
    posture = mink.PostureTask(model, np.r_[np.zeros(6), np.where(is_sprung, SPRINGS, stiffness)])
    balance = mink.ComTask(np.array([1, 1, 0]) * BALANCE / robot.leg_length)
    reaching = Reaching(aims, robot.leg_length)
    staying = mink.PostureTask(model, calm * fps)
    tasks: list[mink.Task] = [reaching, posture, staying, *[balance] * (centres is not None)]
    if held := np.flatnonzero(model.eq_active0).tolist():
        tasks.append(mink.EqualityConstraintTask(model, LOOPS / robot.leg_length, held))
    stops, apart = mink.ConfigurationLimit(model, gain=1.0), Apart(robot, model)
    low, high = _travel(robot, sketch[:, 7:])
    stride = np.array([min(TOP_SPEED, SPEED_SHARE * joint.velocity_limit) for joint in robot.joints]) / fps
    rows = np.zeros_like(sketch)
    for frame, row in enumerate(sketch):
        reaching.frame = frame
        posture.set_target(row)
        if centres is not None:
            balance.set_target([*centres[frame], 0])
        reach = stride if frame else np.inf
        stops.lower[7:], stops.upper[7:] = np.maximum(low, state.q[7:] - reach), np.minimum(high, state.q[7:] + reach)
        for count in range(MOST_STEPS if frame else FIRST_STEPS):
            if frame == 0 or count == 0:
                staying.set_target(state.q)
            # A search that goes on is swinging to and fro, as between crossed legs.
            step = next_step(state, tasks, stops, apart, DAMPING * 6.0 ** (max(count - 2, 0) if frame else 0))
            longest = max(np.abs(step[3:]).max(), np.abs(step[:3]).max() / robot.leg_length)
            state.integrate_inplace(step, LONGEST_STEP / max(longest, LONGEST_STEP))
            if count and longest < (SETTLED if frame else 1e-5):
                break
        rows[frame] = state.q
    return rows


def _travel(robot: Robot, sketched: Array) -> tuple[Array, Array]:
    """Short of the stops, unless the sketch itself goes further."""
    low, high = robot.finite_limits(range(len(robot.joints)))
    margin = STOP_MARGIN * np.minimum(high - low, np.pi / 2)
    return np.minimum(low + margin, sketched.min(0)), np.maximum(high - margin, sketched.max(0))
