"""A task and a limit of our own for mink, and one step of its solver."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING

import mink
import mujoco
import numpy as np
import qpsolvers

from robo_rl.motions.landmarks import Point, pads_of
from robo_rl.robots.analysis.feet import is_wheel, posed
from robo_rl.robots.description import Array, Robot

if TYPE_CHECKING:
    from robo_rl.motions.ik import Aim

GAP, NEAR, PUSH = 0.015, 0.06, 0.01  # leg lengths: kept between links; within which they are watched; undone in a step


def watching(robot: Robot) -> mujoco.MjModel:
    """A copy of its model, in which shapes are in contact when they are near."""
    model, within = copy(robot.model), NEAR * robot.leg_length
    model.geom_margin[:], model.pair_margin[:], model.body_margin[:] = within / 2, within, within / 2
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE | mujoco.mjtDisableBit.mjDSBL_MULTICCD
    return model


def next_step(
    state: mink.Configuration, tasks: Sequence[mink.Task], stops: mink.Limit, apart: "Apart", damping: float
) -> Array:
    try:
        return mink.solve_ik(state, tasks, 1.0, "daqp", damping=damping, limits=[stops, apart])
    except mink.NoSolutionFound:  # a limb is wedged, and can't get out at once. It may only go no deeper
        problem = mink.build_ik(state, tasks, 1.0, damping=1 + damping, limits=[stops, apart])
        step = qpsolvers.solve_qp(problem.P, problem.q, problem.G, np.maximum(problem.h, 1e-6), solver="daqp")
        return np.zeros(state.nv) if step is None else step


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


class Reaching(mink.Task):
    """All the aims as one task. mink's own are for whole frames of the model, and take far longer."""

    def __init__(self, aims: Sequence["Aim"], length: float) -> None:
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


class Apart(mink.Limit):
    """Links from the floor and each other. mink's own limit ignores excluded pairs, and never undoes an overlap."""

    def __init__(self, robot: Robot, model: mujoco.MjModel) -> None:
        self._length = robot.leg_length
        mujoco.mj_collision(model, rest := posed(model, robot.default_pos))
        # A wheel counts as a ball, as the corners of its pads would bump.
        wheels = {foot.link: foot for foot in robot.feet if is_wheel(model, rest, robot.shapes, foot)}
        pads = [pad for pad in pads_of(robot) if pad.link not in wheels]
        pads += [Point(foot.link, foot.centre, foot.radius) for foot in wheels.values()]
        self._pads, self._radii = _Points(pads), np.array([pad.radius for pad in pads])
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
