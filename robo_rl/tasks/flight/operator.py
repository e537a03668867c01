"""`fly` in `play`: a goal that a person moves."""

import math

import numpy as np

from robo_rl.robots.description import Array
from robo_rl.scenes.objects import GREEN, Marker
from robo_rl.scenes.shapes import sphere
from robo_rl.simulation.runner import HOVER_HEIGHT
from robo_rl.trials.operator import Control, Hints, Operator

LAP_SECONDS = 5.5
FEED_FORWARD = ("vx", "vy", "vz", "ax", "ay", "az")  # they describe how the goal moves, which a slider doesn't


def figure_eight(time: float, direction: Array) -> Array:
    """Position about the centre, velocity and acceleration: (3, trial, axis). The long axis is along `direction`."""
    sides = np.stack([direction, 0.5 * np.cross([0, 0, 1], direction)])
    rates = 2 * math.pi / LAP_SECONDS * np.array([1, 2])
    waves = [rates**order * np.sin(rates * time + order * math.pi / 2) for order in range(3)]
    return np.tensordot(waves, sides, 1)


class FlyOperator(Operator):
    cycle_seconds = 5.0
    hints = Hints("makes the multirotor hover where it is.", click="Click in the view to move the goal there.")

    def make_controls(self) -> list[Control]:
        return [control for control in super().make_controls() if control.name not in FEED_FORWARD]

    def reset(self) -> None:
        super().reset()
        self.steer({"z": HOVER_HEIGHT})

    def stop(self) -> None:
        self.steer(dict(zip("xyz", self.engine.base_pos[0].tolist(), strict=True)))

    def follow_tour(self) -> None:
        position, velocity, acceleration = figure_eight(self.time, np.array([[1.0, 0.0, 0.0]]))
        self.simulation.set_setpoint(position + np.array([0, 0, HOVER_HEIGHT]), velocity, acceleration)

    @property
    def goals(self) -> Array:
        return np.array([[self.command[axis] for axis in "xyz"]])

    def markers(self) -> list[Marker]:
        return [Marker(sphere(0.15 * self.robot.size), self.goals, colour=GREEN)]

    def status(self) -> str:
        return f"{np.linalg.norm(self.goals - self.engine.base_pos.numpy()):.2f} m from the goal"
