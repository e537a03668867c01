"""Leads a policy that avoids obstacles to its goal: along a route if there is a map, and not for ever."""

import cmath
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robo_rl.control.navigation.routing import Router
from robo_rl.drivers.driver import Array
from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.maps.outline import Outline
from robo_rl.maps.planner import Route

NO_GOAL = "it has no goal yet"
PROGRESS = 0.1  # m nearer to the goal, that count as getting on


@dataclass
class _Leg:
    """Places are x + iy."""

    goal: complex  # in the odometry frame; or, with a route, in the map's
    route: Route | None
    nearest: float = math.inf
    idle: float = 0.0  # s since it got on
    ended: bool = False


class Mission:
    """`aim` may be called from any thread. `news` says how it stands."""

    def __init__(self, outline: Outline, crouch: float, patience: float, map: PathLike | None) -> None:
        self.outline = outline
        self.patience = patience
        self.router = None if map is None else Router(Path(map), outline, crouch)
        self.news = NO_GOAL
        self._map_in_odometry = 0j, 1 + 0j  # a shift and a turn
        self._leg: _Leg | None = None
        self._asked: complex | None = None
        self._rest: complex | None = None

    def place_map(self, x: float, y: float, yaw: float) -> None:
        """The map's origin in the odometry frame, as localization finds it. Until then the two are one."""
        self._map_in_odometry = complex(x, y), cmath.rect(1, yaw)

    def _on_map(self, place: complex) -> Array:
        shift, turn = self._map_in_odometry
        return np.array([(place := (place - shift) / turn).real, place.imag])

    def aim(self, position: Array, x: float, y: float) -> None:
        """In the odometry frame. The same goal again changes nothing. If it is refused, the robot stops."""
        if (goal := complex(x, y)) == self._asked:
            return
        self._asked = goal
        self._leg = None
        if not self.router:
            self._leg = _Leg(goal, None)
            self.news = f"on the way to {_shown(goal)}"
            return
        try:
            route = self.router.route(self._on_map(complex(*position[:2])), end := self._on_map(goal))
        except InputError as error:
            self._asked = None
            self.news = str(error)
            raise
        if self._asked == goal:  # or it was cancelled during the search
            self._leg = _Leg(complex(*end), route)
            self.news = f"on the way to {_shown(complex(*end))} of the map"

    def correct(self, x: float, y: float) -> None:
        """Moves a goal that has no route, as the odometry drifts. Its patience goes on running."""
        if (leg := self._leg) and not leg.route:
            leg.goal = complex(x, y)

    def cancel(self, news: str) -> None:
        self._asked = None
        self._leg = None
        self.news = news

    def renew(self) -> None:
        """So that a goal that was reached or given up, if it is given again, is tried again."""
        if not self.is_under_way:
            self._asked = None

    @property
    def is_under_way(self) -> bool:
        return (leg := self._leg) is not None and not leg.ended

    def command(self, position: Array, seconds: float) -> dict[str, float]:
        """For a robot that has run for `seconds` since the last call. Without a goal, it stays where it is."""
        leg = self._leg
        place = complex(*position[:2])
        on_map = self._on_map(place)
        height = {"height": self.router.planner.ducking(on_map)} if self.router else {}
        if leg and not leg.ended and cmath.isfinite(place):
            self._rest = None
            aim = leg.goal
            left = abs(leg.goal - place)
            if leg.route:
                shift, turn = self._map_in_odometry
                waypoint = leg.route.command(on_map)
                aim = complex(waypoint["x"], waypoint["y"]) * turn + shift
                left = max(leg.route.remaining, abs(leg.goal - complex(*on_map)))
            self._take_stock(leg, left, seconds)
            return {"x": aim.real, "y": aim.imag} | height
        if self._rest is None or not seconds or abs(self._rest - place) > self.outline.tolerance / 2:
            self._rest = place
        return {"x": self._rest.real, "y": self._rest.imag} | height

    def _take_stock(self, leg: _Leg, left: float, seconds: float) -> None:
        leg.nearest, leg.idle = (left, 0.0) if left < leg.nearest - PROGRESS else (leg.nearest, leg.idle + seconds)
        if left < 0.8 * self.outline.tolerance:
            leg.ended = True
            self.news = f"it has reached {_shown(leg.goal)}"
        elif leg.idle > self.patience:
            leg.ended = True
            self.news = (
                f"it has stopped, as it came no nearer to {_shown(leg.goal)} in {self.patience:g} s. "
                f"Clear the way, or give another goal{'' if leg.route else ' or a map'}"
            )

    def close(self) -> None:
        if self.router:
            self.router.close()


def _shown(place: complex) -> str:
    return f"({place.real:.2f}, {place.imag:.2f})"
