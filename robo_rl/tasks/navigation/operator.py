"""One robot, or one crowd, among obstacles in `play`."""

import math

import numpy as np

from robo_rl.robots.description import Array
from robo_rl.scenes.objects import Marker
from robo_rl.scenes.shapes import cylinder
from robo_rl.simulation.runner import Simulation
from robo_rl.tasks.navigation.goals import GoalChecker
from robo_rl.tasks.navigation.missions import Mission
from robo_rl.trials.drawing import Viewpoint
from robo_rl.trials.operator import Control, Hints, Operator, Shot

HOVERS_WITHIN = 0.2  # m of its goal
RESTS_FOR = 1.5  # s at the goal, or after a mishap
BRAKES_FOR = 1.0  # s after Stop, in which the goal moves with the robot
WHOLE_VIEW = 4.0  # the largest layout that is shown whole, in `overview`s


class MissionOperator(Operator):
    def __init__(self, simulation: Simulation) -> None:
        self.mission: Mission = simulation.script
        layouts = self.mission.layouts
        outline = self.mission.outline
        flies = bool(simulation.robot.rotors)
        self.is_crowd = layouts.crowd > 1
        self.cutaway = layouts.cutaway
        self.tour_seconds = 12.0 if self.is_crowd else 25.0
        self.overview = 11.0 if self.is_crowd else 4.5 if flies else 3 * outline.scale  # m from which to look down
        self._near = max(outline.tolerance, HOVERS_WITHIN * flies)
        super().__init__(simulation)
        self._checker = GoalChecker(layouts, self.stage.solids, outline, flies)
        places = np.vstack([self.stage.solids[:, :2], layouts.starts[:, :2], layouts.goals[:, :2]])
        self._low, self._high = places.min(0), places.max(0)
        ends = zip("xy", self._low.tolist(), self._high.tolist(), strict=True)
        self.controls = [] if self.is_crowd else [Control.named(*each) for each in ends]

    @property
    def hints(self) -> Hints:
        if self.is_crowd:
            click = "Click in the view to gather the swarm there."
            return Hints("makes each robot hover where it is.", "Shove one robot at 0.5 m/s", click)
        return Hints("moves the goal to where the robot is.", click="Click in the view to send the robot there.")

    @property
    def viewpoint(self) -> Viewpoint:
        """As a map is drawn: x to the right, and y up the page."""
        if (extent := float((self._high - self._low).max())) > WHOLE_VIEW * self.overview:
            return Viewpoint(1.6 * self.overview, 1.1, -math.pi / 2)
        centre = [*(self._low + self._high) / 2, float(self.goals[:, 2].mean())]
        return Viewpoint(1.8 * extent, 1.1, -math.pi / 2, centre)

    @property
    def shot(self) -> Shot:
        return Shot(25, -58, self.overview)

    def focus(self, base: Array) -> Array:
        return np.array([-0.8, -0.4, 1.5]) if self.is_crowd else base

    @property
    def goals(self) -> Array:
        return np.c_[self.mission.goals, np.zeros(len(self.mission.goals))][:, :3]

    def markers(self) -> list[Marker]:
        return [Marker(cylinder(self._near, self._near / 15), goal) for goal in self.goals]

    def reset(self) -> None:
        self.simulation.place()
        self.simulation.start()
        self._rested = self._braking = 0.0
        self._is_steered = False

    def steer(self, values: dict[str, float]) -> None:
        goal = np.array([(self.command | values)[axis] for axis in "xyz"[: self.mission.goals.shape[1]]])
        self._checker.require_reachable(self.mission.places[0, :2], goal[:2])
        self.mission.aim(0, goal)
        self._take_over()

    def _take_over(self, braking: float = 0.0) -> None:
        self._braking = braking
        self._is_steered = True

    def point_at(self, point: Array, eye: Array) -> str:
        self._checker.require_in_sight(eye, point)
        if self.is_crowd:
            self.mission.goals[:, :2] = self._checker.places_around(point[:2], self.mission.places[:, :2])
            self._take_over()
        else:
            self.steer(dict(zip("xy", point.tolist(), strict=False)))
        return ""

    def stop(self) -> None:
        self.mission.routes.clear()
        self.mission.goals[:] = self.mission.places
        self._take_over(BRAKES_FOR)

    def carry_on(self) -> None:
        if self.is_crowd and not self._is_steered:
            self.follow_tour()

    def step(self) -> None:
        if self._braking > 0:  # or it would overshoot, and turn round
            self._braking -= self.dt
            self.mission.goals[:, :2] = self.mission.places[:, :2]
        super().step()

    def follow_tour(self) -> None:
        """It starts again once all are there."""
        over = (self.mission.distances < self._near) | self.mission.mishaps
        self._rested = (self._rested + self.dt) * bool(over.all())
        if self._rested > RESTS_FOR:
            self.reset()

    @property
    def command(self) -> dict[str, float]:
        return dict(zip("xyz", self.mission.goals[0].tolist(), strict=False))

    def status(self) -> str:
        mishaps = self.mission.mishaps
        touched = f"; {mishaps.sum()} touched something" if mishaps.any() else ""
        return f"{self.mission.distances.max():.2f} m to go{touched}"
