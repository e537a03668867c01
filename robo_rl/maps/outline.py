"""A robot as a map knows it, and its level range sensor. Both travel in a policy file's `sensors`, under `scan`."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.maps.solids import Array

TURTLEBOT_BULK = 0.496  # m: twice its width, and its length


@dataclass(frozen=True)
class Outline:
    """A box around the robot: metres from its base, along the base's axes."""

    front: float = 0.1
    back: float = 0.1
    side: float = 0.1
    top: float = 0.1
    base_height: float = 0.0  # over the floor, as it stands

    @property
    def reach(self) -> float:
        """The radius that it needs to turn on the spot."""
        return math.hypot(max(self.front, self.back), self.side)

    @property
    def scale(self) -> float:
        """Of its rooms, against a TurtleBot's."""
        return (4 * self.side + self.front + self.back) / TURTLEBOT_BULK

    @property
    def tolerance(self) -> float:
        """A goal this near is reached."""
        return round(max(0.15, 1.65 * self.side), 2)

    def discs(self) -> tuple[Array, float]:
        """Centres (disc, x or y) and the one radius of discs that line its sides."""
        radius = min(self.side, (self.front + self.back) / 2) / 2
        spans = ((radius - self.back, self.front - radius), (radius - self.side, self.side - radius))
        xs, ys = (np.linspace(low, high, min(round((high - low) / (1.4 * radius)) + 2, 8)) for low, high in spans)
        return np.array([(x, y) for x in xs for y in ys if x in xs[[0, -1]] or y in ys[[0, -1]]]), radius


@dataclass(frozen=True)
class Lidar:
    """Its beams are level, and turn with the base's yaw. Angles are anticlockwise from the base's x."""

    pos: tuple[float, ...]  # from the base
    angles: tuple[float, ...]
    max_range: float
    outline: Outline = Outline()
    # How the real one is mounted, and so how a driver must turn its scans.
    yaw: float = 0.0
    upside_down: bool = False

    @staticmethod
    def fan(pos: Any, beams: int, field_of_view: float, max_range: float, outline: Outline) -> "Lidar":
        """Beams in the middles of equal sectors, from right to left. The field of view is in degrees."""
        angles = ((np.arange(beams) + 0.5) / beams - 0.5) * math.radians(field_of_view)
        return Lidar(tuple(np.round(pos, 4).tolist()), tuple(angles.round(6).tolist()), max_range, outline)

    @staticmethod
    def stated(sensor: Any, beams: int) -> "Lidar":
        try:
            pos = np.array(sensor.get("pos", (0, 0, 0)), float).reshape(3)
            angles = np.array(sensor["angles"], float)
            box = {name: float(value) for name, value in sensor.get("outline", {}).items() if hasattr(Outline, name)}
            mount = float(sensor.get("yaw", 0.0)), sensor.get("upside_down") is True
            outline = Outline(**box)
            lidar = Lidar(tuple(pos.tolist()), tuple(angles.tolist()), float(sensor["max_range"]), outline, *mount)
            numbers = [*pos, *angles, lidar.max_range, lidar.yaw, *box.values()]
            sizes = lidar.max_range, outline.side, outline.front + outline.back
            if angles.shape == (beams,) and np.isfinite(numbers).all() and min(sizes) > 0:
                return lidar
        except (KeyError, TypeError, ValueError, AttributeError):
            pass
        raise InputError("the policy lists no 'angles' and 'max_range' for its scan. Export it again")

    def as_sensor(self, link: str) -> dict[str, Any]:
        return {"link": link, "quat": [1.0, 0.0, 0.0, 0.0], **asdict(self)}

    @property
    def directions(self) -> Array:
        """(beam, x or y) in the base's frame."""
        return np.c_[np.cos(self.angles), np.sin(self.angles)]

    def own_ranges(self) -> Array:
        """Where each beam leaves the outline."""
        box, directions = self.outline, self.directions
        edges = np.where(directions > 0, [box.front, box.side], [-box.back, -box.side]) - self.pos[:2]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.where(directions == 0, math.inf, edges / directions).min(1).clip(min=0))
