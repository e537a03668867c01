"""`track` in `play`: the robot, and its clip as a ghost."""

from collections.abc import Sequence

import numpy as np

from robo_rl.motions.clip import Clip
from robo_rl.motions.landmarks import Point, paths_of
from robo_rl.robots.description import Robot, rotation_quat
from robo_rl.scenes.objects import Marker
from robo_rl.scenes.shapes import SIZES, Shape, Shapes
from robo_rl.simulation.runner import Simulation
from robo_rl.trials.operator import Control, Hints, Operator

GHOST = (0.25, 0.6, 1.0, 0.3)
PAUSE = 1.0  # s after a clip's end


class TrackOperator(Operator):
    """It plays each clip in turn, over and over. The slider `clip` starts that one."""

    def __init__(self, simulation: Simulation, clips: Sequence[Clip]) -> None:
        self.clips = clips
        self.tour_seconds = sum(clip.seconds + self._pause(clip) for clip in clips)
        self.ghost = _shapes_by_link(simulation.robot)
        super().__init__(simulation)

    @staticmethod
    def _pause(clip: Clip) -> float:
        return PAUSE * bool(clip.lead)

    @property
    def clip(self) -> Clip:
        return self.clips[int(self.simulation.script.chosen[0])]

    @property
    def hints(self) -> Hints:
        return Hints(stop="")

    def make_controls(self) -> list[Control]:
        names = ", ".join(f"{index} {clip.name}" for index, clip in enumerate(self.clips))
        return [Control("clip", 0, len(self.clips) - 1, "", names)] * (len(self.clips) > 1)

    def reset(self) -> None:
        self.simulation.place()
        self.simulation.start()
        self.began = self.time

    def steer(self, values: dict[str, float]) -> None:
        if (chosen := round(values.get("clip", 0))) != self.simulation.script.chosen[0]:
            self.simulation.script.chosen[0] = chosen
            self.reset()

    def carry_on(self) -> None:
        if self.time - self.began > self.clip.seconds + self._pause(self.clip):
            self.simulation.script.chosen[0] = (self.simulation.script.chosen[0] + 1) % len(self.clips)
            self.reset()

    def follow_tour(self) -> None:
        self.carry_on()

    def markers(self) -> list[Marker]:
        frame = min(round((self.time - self.began) * self.clip.fps), len(self.clip.qpos) - 1)
        origins = [Point(link, np.zeros(3)) for link in self.ghost]
        places, quats = paths_of(self.robot, self.clip.qpos[frame : frame + 1], origins)
        return [Marker(*each, GHOST) for each in zip(self.ghost.values(), places[0], quats[0], strict=True)]

    def status(self) -> str:
        return f"{self.clip.name}: {min(self.time - self.began, self.clip.seconds):.1f} of {self.clip.seconds:.1f} s"


def _shapes_by_link(robot: Robot) -> dict[int, Shapes]:
    found: dict[int, Shapes] = {}
    for each in robot.shapes:
        shape = Shape(
            each.kind, tuple(each.size[: SIZES[each.kind]]), tuple(each.pos), tuple(rotation_quat(each.rotation))
        )
        found[each.link] = (*found.get(each.link, ()), shape)
    return found
