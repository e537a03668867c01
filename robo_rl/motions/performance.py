"""A motion in terms that any body has: a trunk, and limbs of three points each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.motions.clip import Clip
from robo_rl.motions.footing import foot_turns, link_turns, slips, soles_of, turns_of, undersides
from robo_rl.motions.landmarks import Limb, Point, arms_of, limbs_of, paths_of, placed, torso_of
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Array, Robot


@dataclass(frozen=True)
class Performance:
    """In a world whose z is up, and in any unit of length. Turns are from standing level, facing along x."""

    fps: float
    pelvis: Rotation  # (frame,)
    torso: Rotation
    legs: Array  # (frame, leg, hip or knee or ankle, axis): the left side's from the front, and then the right's
    arms: Array  # likewise; none, or the left and the right
    feet: list[Rotation]  # for each leg
    clearance: Array  # (frame, leg): of the foot's lowest part, over the floor
    slips: Array  # (frame - 1, leg): how far the part of the foot that would bear the load moves
    notes: tuple[str, ...] = ()

    @property
    def leg_length(self) -> float:
        return float(np.median(np.linalg.norm(np.diff(self.legs, axis=2), axis=3).sum(2)))

    def during(self, frames: slice) -> Self:
        cut = {name: getattr(self, name)[frames] for name in ("pelvis", "torso", "legs", "arms", "clearance")}
        return replace(
            self, **cut, feet=[foot[frames] for foot in self.feet], slips=self.slips[frames.start : frames.stop - 1]
        )


def legs_of(robot: Robot) -> dict[int, Limb]:
    """By their feet, in a performance's order. A hip is a point of the base, as far out as the knee stands."""
    rest, legs = posed(robot.model, robot.default_pos), {}
    for foot in sorted(range(len(robot.feet)), key=lambda foot: _place_in_line(robot.feet[foot].stance)):
        leg = limbs_of(robot)[foot]
        root, middle = placed(rest, [leg.root, leg.middle])
        legs[foot] = leg._replace(root=Point(0, np.array([root[0], middle[1], root[2]])))
    return legs


def _place_in_line(stance: Array) -> tuple[bool, float]:
    return stance[1] < 0, -stance[0]


def performance_of(clip: Clip, robot: Robot) -> Performance:
    def paths(limbs: list[Limb]) -> Array:
        points = [point for limb in limbs for point in (limb.root, limb.middle, limb.end)]
        places = paths_of(robot, clip.qpos, points)[0] if points else np.zeros(0)
        return places.reshape(len(clip.qpos), len(limbs), 3, 3)

    legs = legs_of(robot)
    soles = [soles_of(robot)[foot] for foot in legs]
    bottoms = [undersides(robot, clip.qpos, sole) for sole in soles]
    return Performance(
        fps=clip.fps,
        pelvis=turns_of(clip.base_quat),
        torso=link_turns(robot, clip.qpos, torso_of(robot)),
        legs=paths([*legs.values()]),
        arms=paths(arms_of(robot)),
        feet=[foot_turns(robot, clip.qpos, sole) for sole in soles],
        clearance=np.stack([each[..., 2].min(1) for each in bottoms], 1),
        slips=np.stack([np.linalg.norm(slips(each, robot.leg_length), axis=1) for each in bottoms], 1),
        notes=(*clip.notes, f"it is retargeted from '{robot.name}'"),
    )
