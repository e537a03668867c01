"""The stop-distance guard. Whatever the policy asks, it slows a twist until the robot could stop short of the scan."""

from typing import Any

import numpy as np

from robo_rl.control.fit import PolicySpec
from robo_rl.control.safety.settings import Safety
from robo_rl.drivers.driver import Array
from robo_rl.maps.outline import Lidar

# Shares of the speed and of the yaw rate, in the order in which they are tried.
EASED = ((1.0, 1.0), (0.7, 1.0), (0.45, 1.0), (0.25, 1.0), (0.0, 1.0), (0.45, 0.0), (0.2, 0.0), (0.0, 0.4))
ALONG = np.array([[0.25], [0.5], [0.75], [1.0]])  # shares of the way to a stop, at which it looks
SLACK = 1e-3  # m by which a return that is too near already may come nearer


def avoids_obstacles(sensors: Any) -> bool:
    """Whether a policy file's `sensors` state the robot's outline around its lidar."""
    return isinstance(sensors.get("scan"), dict) and "outline" in sensors["scan"]


class Guard:
    def __init__(self, lidar: Lidar, safety: Safety) -> None:
        self.lidar = lidar
        self.safety = safety
        box = lidar.outline
        self._beams = np.exp(1j * np.array(lidar.angles))
        self._own = lidar.own_ranges()
        self._middle = (box.front - box.back) / 2
        self._halves = ((box.front + box.back) / 2, box.side)

    @staticmethod
    def of(spec: PolicySpec, safety: Safety) -> "Guard | None":
        if "scan" not in spec.inputs or not avoids_obstacles(spec.sensors):
            return None
        return Guard(Lidar.stated(spec.sensors["scan"], spec.inputs["scan"]), safety)

    def _gaps(self, points: Any) -> Array:
        """From the outline, to points x + iy in the base's frame. Negative inside."""
        along, across = np.abs(points.real - self._middle) - self._halves[0], np.abs(points.imag) - self._halves[1]
        return np.asarray(np.hypot(along.clip(min=0), across.clip(min=0)) + np.maximum(along, across).clip(max=0))

    def allowed(self, scan: Array, vx: float, vy: float, yaw_rate: float) -> tuple[float, float, float]:
        """A beam without a range counts as something that touches the robot."""
        safety = self.safety
        seen = ~(scan >= self.lidar.max_range)
        points = (complex(*self.lidar.pos[:2]) + np.fmax(scan, self._own) * self._beams)[seen]
        least = np.minimum(self._gaps(points) - SLACK, safety.stop_distance)
        for speed, turn in EASED:
            velocity = complex(vx, vy) * speed
            times = ALONG * (safety.reaction_time + abs(velocity) / (2 * safety.braking))
            half_turn = np.exp(0.5j * yaw_rate * turn * times)
            if (self._gaps((points - velocity * times * half_turn) / half_turn**2) >= least).all():
                return velocity.real, velocity.imag, yaw_rate * turn
        return 0.0, 0.0, 0.0
