"""Whole-body inverse kinematics by mink, within the joints' limits, above the floor, and with the links apart."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import mink
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.motions.landmarks import Point, pads_of
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Array, Robot

STOP_MARGIN = 0.04  # of a joint's range
GAP, NEAR, PUSH = 0.015, 0.06, 0.01  # leg lengths: kept between links; within which they are watched; undone in a step
TOP_SPEED, SPEED_SHARE = 15.0, 0.8  # rad/s, and of a motor's own
FIRST_STEPS, MOST_STEPS, SETTLED = 60, 6, 0.02  # the last is a step in rad, after which little error is left
LONGEST_STEP = 0.3  # rad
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


def solved(
    robot: Robot, sketch: Array, fps: float, aims: Sequence[Aim], stiffness: Array, centres: Array | None = None
) -> Array:
    """Rows of a `Clip`'s qpos that meet the aims as well as they can, each found from the one before.

    The search starts at `sketch[0]`. Each joint is drawn to the sketch with the weight `stiffness`.
    `centres` (frame, x or y) are for the centre of mass.
    """
    model = watching(robot, NEAR * robot.leg_length)
    state = mink.Configuration(model, sketch[0])
    is_sprung = np.array([not joint.driven and joint.stiffness > 0 for joint in robot.joints])
    posture = mink.PostureTask(model, np.r_[np.zeros(6), np.where(is_sprung, SPRINGS, stiffness)])
    balance = mink.ComTask(np.array([1, 1, 0]) * BALANCE / robot.leg_length)
    reaching = _Reaching(aims, robot.leg_length)
    tasks: list[mink.Task] = [reaching, posture] if centres is None else [reaching, posture, balance]
    if held := np.flatnonzero(model.eq_active0).tolist():
        tasks.append(mink.EqualityConstraintTask(model, LOOPS / robot.leg_length, held))
    stops, apart = mink.ConfigurationLimit(model, gain=1.0), _Apart(robot, model)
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
            step = _step(state, tasks, stops, apart)
            longest = max(np.abs(step[3:]).max(), np.abs(step[:3]).max() / robot.leg_length)
            state.integrate_inplace(step, LONGEST_STEP / max(longest, LONGEST_STEP))
            if count and longest < (SETTLED if frame else 1e-5):
                break
        rows[frame] = state.q
    return rows


def watching(robot: Robot, within: float) -> mujoco.MjModel:
    """A copy of its model, in which shapes are in contact when this near."""
    model = copy(robot.model)
    model.geom_margin[:], model.pair_margin[:], model.body_margin[:] = within / 2, within, within / 2
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE | mujoco.mjtDisableBit.mjDSBL_MULTICCD
    return model


def _travel(robot: Robot, sketched: Array) -> tuple[Array, Array]:
    """Short of the stops, unless the sketch itself goes further."""
    low, high = robot.finite_limits(range(len(robot.joints)))
    margin = STOP_MARGIN * np.minimum(high - low, np.pi / 2)
    return np.minimum(low + margin, sketched.min(0)), np.maximum(high - margin, sketched.max(0))


def _step(state: mink.Configuration, tasks: Sequence[mink.Task], stops: mink.Limit, apart: "_Apart") -> Array:
    try:
        return mink.solve_ik(state, tasks, 1.0, "daqp", damping=1e-2, limits=[stops, apart])
    except mink.NoSolutionFound:  # a limb is wedged, and can't get out within its limits
        return mink.solve_ik(state, tasks, 1.0, "daqp", damping=1.0, limits=[stops])


class _Points:
    def __init__(self, points: Sequence[Point]) -> None:
        self.bodies = np.array([point.link + 1 for point in points])
        self.offsets = np.array([point.pos for point in points])[..., None]

    def places(self, data: mujoco.MjData) -> Array:
        return np.asarray(data.xpos[self.bodies] + (data.xmat[self.bodies].reshape(-1, 3, 3) @ self.offsets)[..., 0])


def _jacobians(state: mink.Configuration, bodies: Array, places: Array) -> Array:
    """(point, axis, degree of freedom)"""
    jacobians = np.zeros((len(places), 3, state.nv))
    for body, place, jacobian in zip(bodies.tolist(), places, jacobians, strict=True):
        mujoco.mj_jac(state.model, state.data, jacobian, None, place, body)
    return jacobians


class _Reaching(mink.Task):
    """All the aims as one task. mink's own are for whole frames of the model, and take far longer."""

    def __init__(self, aims: Sequence[Aim], length: float) -> None:
        super().__init__(cost=np.zeros(3 * len(aims)))
        self.frame = 0
        self._points = _Points([aim.point for aim in aims] + [aim.origin for aim in aims if aim.origin])
        self._spans = np.hstack([np.eye(len(aims)), -np.eye(len(aims))[:, [bool(aim.origin) for aim in aims]]])
        self._places = np.stack([aim.places for aim in aims], 1)
        self._costs = np.hstack([np.broadcast_to(aim.weight, aim.places.shape) for aim in aims]) / length

    def compute_error(self, configuration: mink.Configuration) -> Array:
        self.cost = self._costs[self.frame]
        return np.ravel(self._spans @ self._points.places(configuration.data) - self._places[self.frame])

    def compute_jacobian(self, configuration: mink.Configuration) -> Array:
        jacobians = _jacobians(configuration, self._points.bodies, self._points.places(configuration.data))
        return np.reshape(self._spans @ jacobians.reshape(len(jacobians), -1), (-1, configuration.nv))


class _Apart(mink.Limit):
    """Links from the floor and each other. mink's own limit ignores excluded pairs, and never undoes an overlap."""

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self._length = robot.leg_length
        self._pads = _Points(pads := pads_of(robot))
        self._radii = np.array([pad.radius for pad in pads])
        mujoco.mj_collision(model, rest := posed(model, robot.default_pos))
        self._gaps = np.full((model.ngeom, model.ngeom), GAP * self._length)
        np.minimum.at(self._gaps, tuple(rest.contact.geom.T), rest.contact.dist - 1e-4)  # some are built closer

    def compute_qp_inequalities(self, configuration: mink.Configuration, dt: float) -> mink.Constraint:
        model, data = configuration.model, configuration.data
        places = self._pads.places(data)
        heights = places[:, 2] - self._radii
        low = np.flatnonzero(heights < NEAR * self._length)
        rows, room = [-_jacobians(configuration, self._pads.bodies[low], places[low])[:, 2]], [heights[low]]
        mujoco.mj_collision(model, data)
        if data.ncon:
            contact = data.contact
            first, second = (_jacobians(configuration, side, contact.pos) for side in model.geom_bodyid[contact.geom.T])
            rows.append(np.einsum("ca,cad->cd", contact.frame[:, :3], first - second))
            room.append(np.maximum(contact.dist - self._gaps[tuple(contact.geom.T)], -PUSH * self._length))
        return mink.Constraint(np.vstack(rows), np.concatenate(room))
