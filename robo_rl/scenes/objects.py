"""The things in a scene besides the robot."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from robo_rl.errors import InputError, about, first_line
from robo_rl.scenes.shapes import ORIGIN, UPRIGHT, Numbers, Shape, Shapes, finite, unit_quat

DENSITY = 900.0  # kg/m^3, of an object that states no mass
FRICTION = 0.6
RED = (0.85, 0.2, 0.15)
GREY = (0.45, 0.55, 0.7)
GREEN = (0.1, 0.62, 0.3)
RESERVED = ("base", "joint", "passive", "robot", "ground")  # NAME_pos, or a contact's side, would mean something else
MOST_SHAPES = 256


@dataclass(frozen=True)
class Object:
    """A loose rigid body. A policy senses it as `NAME_pos` and `NAME_quat`."""

    name: str
    shapes: Shapes
    pos: Numbers = ORIGIN  # where it begins, in the world frame
    quat: Numbers = UPRIGHT
    mass: float | None = None  # None for that of 900 kg/m^3
    friction: float = FRICTION
    rolling_friction: float = 0.0  # m: the torque that resists rolling, per newton of load
    colour: Numbers = RED  # red, green and blue from 0 to 1
    fixed: bool = False
    inertia: Numbers = ()  # of an uneven mass: its centre, and then xx, yy, zz, xy, xz and yz about that, in m^2

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[A-Za-z]\w{0,39}", self.name, re.ASCII):
            raise InputError(f"an object is named {self.name!r:.60}. Use a letter, then up to 39 letters, digits or _")
        with about(f"object '{self.name}'"):
            if self.name in RESERVED:
                raise InputError("that name has another meaning. Choose another")
            if not isinstance(self.shapes, tuple | list) or not all(isinstance(each, Shape) for each in self.shapes):
                raise InputError("its shapes must come from box, sphere, cylinder, capsule or mesh. Join them with +")
            if not 0 < len(self.shapes) <= MOST_SHAPES:
                raise InputError(f"it has {len(self.shapes)} shapes. Give from 1 to {MOST_SHAPES}")
            if min(finite("its friction", [self.friction, self.rolling_friction], 2)) < 0:
                raise InputError("its friction is negative. Give zero or more")
            if self.mass is not None and not 0 < self.mass < math.inf:
                raise InputError(f"its mass is {self.mass}. Give one above zero")
            vars(self).update(
                shapes=tuple(self.shapes),
                pos=finite("its pos", self.pos, 3),
                quat=unit_quat("its quat", self.quat),
                colour=finite("its colour", self.colour, 3),
                inertia=finite("its inertia", self.inertia, 9) if len(self.inertia) else (),
            )

    @cached_property
    def _model(self) -> mujoco.MjModel:
        """Of the object alone, at the usual density."""
        spec = mujoco.MjSpec()
        body = spec.worldbody.add_body()
        for shape in self.shapes:
            shape.add_to(spec, body, density=DENSITY)
        try:
            return spec.compile()
        except ValueError as error:
            raise InputError(f"object '{self.name}' has no volume ({first_line(error)}). Give it one") from None

    @property
    def density(self) -> float:
        """kg/m^3."""
        return DENSITY if self.mass is None else DENSITY * self.mass / float(self._model.body_mass[1])

    @property
    def inertial(self) -> dict[str, Any]:
        """Under the names of a MuJoCo body's attributes."""
        body = self._model.body(1)
        share = self.density / DENSITY
        mass = body.mass[0] * share
        if self.inertia:
            return {"mass": mass, "ipos": self.inertia[:3], "fullinertia": mass * np.array(self.inertia[3:])}
        return {"mass": mass, "inertia": body.inertia * share, "ipos": body.ipos, "iquat": body.iquat}

    @property
    def is_box(self) -> bool:
        """Whether it is one even box about its origin. Only then can its size be randomized."""
        shapes = [(shape.kind, shape.pos, shape.quat) for shape in self.shapes]
        return shapes == [("box", ORIGIN, UPRIGHT)] and not self.inertia

    @cached_property
    def size(self) -> Numbers:
        """The whole sides of a box along its axes that holds it."""
        if self.is_box:
            return tuple(2 * half for half in self.shapes[0].size)
        return tuple(np.ptp(np.vstack([shape.outline() for shape in self.shapes]), axis=0).round(6).tolist())


@dataclass(frozen=True)
class Fixture(Object):
    """An object that no contact moves, such as a wall or a heavy bowl. A task may still set its pose."""

    colour: Numbers = GREY
    fixed: bool = True


@dataclass(frozen=True)
class Marker:
    """Something that `play` draws and nothing touches, such as a goal. It is in the world frame."""

    shapes: Shapes
    pos: Any  # x, y and z; or a row of those for each environment
    quat: Any = UPRIGHT  # likewise
    colour: Numbers = (*GREEN, 0.6)  # with its opacity last
