"""An arm in `play`, with its object and its goal."""

import numpy as np
import torch

from robo_rl.robots.description import Array
from robo_rl.simulation.runner import Simulation
from robo_rl.trials.drawing import Viewpoint
from robo_rl.trials.episodes import EpisodeOperator
from robo_rl.trials.operator import PUSH_SPEED, Hints, Shot

HOLD_SECONDS = 1.0  # for which a goal must hold


class ArmOperator(EpisodeOperator):
    """A click moves the goal; or in a task without a command, the object."""

    def __init__(self, simulation: Simulation, seconds: float) -> None:
        """A try is given up after `seconds`."""
        self.cell = simulation.script.task.cell
        self.patience = seconds
        super().__init__(simulation)

    @property
    def hints(self) -> Hints:
        push = "Shove the object, in a random direction" * bool(self.engine.scene.loose)
        lays = "Click on the table to lay the object there. After each success, a new try begins." * bool(self.cell.box)
        return Hints("holds the arm where it is.", push, "Click to move the goal there." if self.controls else lays)

    @property
    def viewpoint(self) -> Viewpoint:
        return Viewpoint(1.8 * self.cell.kinematics.length, 0.6)

    @property
    def shot(self) -> Shot:
        return Shot(130, -28, 1.7 * self.robot.size)

    def focus(self, base: Array) -> Array:
        x, y = (sum(area) / 2 for area in (self.cell.area_x, self.cell.area_y))
        return np.array([0.7 * x, y, 0.15 * self.cell.kinematics.length])

    @property
    def goals(self) -> Array:
        command = self.command
        return np.array([[command.get(axis, 0.0) for axis in "xyz"]]) if "x" in command else super().goals

    def begin(self) -> None:
        super().begin()
        self._succeeded_for = 0.0

    def steer(self, values: dict[str, float]) -> None:
        super().steer(values)
        self.resume()

    def point_at(self, point: Array, eye: Array) -> str:
        if self.controls:
            return super().point_at(point, eye)
        place = point[:2].clip(*np.transpose([self.cell.area_x, self.cell.area_y]))
        self.simulation.place()
        self.task.lay("object", torch.arange(1), torch.tensor(place[None], dtype=torch.float32))
        self.begin()
        return "That is outside the arm's area, so the object lies at its edge" * bool((place != point[:2]).any())

    def stop(self) -> None:
        self.held = True

    def push(self) -> None:
        for index in self.engine.scene.loose[:1]:
            self.engine.object_vel[0, index, :2] += 1.5 * PUSH_SPEED * self.any_direction()

    def tick(self) -> None:
        world = self.simulation.world
        if self.held and world.gears:  # on its last targets, which keep a grip too
            world.step(world.gears.applied.clone())
        else:
            super().tick()

    def carry_on(self) -> None:
        if not self.controls and not self.held:
            self.follow_tour(2 * HOLD_SECONDS)

    def follow_tour(self, rest: float = HOLD_SECONDS) -> None:
        """A new try `rest` seconds after each success, or once the time is up."""
        self._succeeded_for = (self._succeeded_for + self.dt) * bool(self.task.has_succeeded())
        if self._succeeded_for > rest or self.time - self.began > self.patience:
            self.reset()
