"""Left-right symmetry, found from geometry. A learner that knows it gets each lesson for both sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Array, Robot

FLIP = np.array([1.0, -1.0, 1.0])


@dataclass(frozen=True)
class Mirror:
    """What a vector becomes in the mirror: element i is `signs[i] * vector[sources[i]]`."""

    sources: tuple[int, ...]
    signs: tuple[int, ...]

    @staticmethod
    def of_signs(*signs: int) -> "Mirror":
        return Mirror(tuple(range(len(signs))), signs)

    @staticmethod
    def reversing(size: int) -> "Mirror":
        return Mirror(tuple(reversed(range(size))), (1,) * size)

    def part(self, kept: Sequence[int]) -> "Mirror | None":
        """The mirror of the vector that holds only the elements `kept`; None if their images are not among them."""
        if any(self.sources[index] not in kept for index in kept):
            return None
        return Mirror(tuple(kept.index(self.sources[i]) for i in kept), tuple(self.signs[i] for i in kept))

    def __add__(self, other: "Mirror") -> "Mirror":
        """The mirror of two vectors joined end to end."""
        shifted = tuple(len(self.sources) + source for source in other.sources)
        return Mirror(self.sources + shifted, self.signs + other.signs)


SCALAR = Mirror.of_signs(1)
VECTOR = Mirror.of_signs(1, -1, 1)
ROTATION = Mirror.of_signs(-1, 1, -1)  # angular velocities


@dataclass(frozen=True)
class Symmetry:
    joints: Mirror  # driven joints, as offsets from the default pose
    feet: Mirror
    rotors: Mirror


def find_symmetry(robot: Robot) -> Symmetry | None:
    """None if the robot, in its default pose, is not its own image in the base's x-z plane."""
    model = robot.model
    data = posed(model, robot.default_pos)
    tolerance = 0.02 * robot.size
    if not robot.may_mirror or abs(data.subtree_com[1, 1]) > tolerance:
        return None
    ids = [index + robot.floating for index in robot.driven]
    slides = np.array([robot.joints[index].slides for index in robot.driven]).reshape(-1, 1)
    axes = data.xaxis[ids]
    bodies = model.jnt_bodyid[ids]
    alignment = (np.where(slides, 1, -1) * axes * FLIP) @ axes.T
    masses = model.body_subtreemass[bodies]
    alike = (np.abs(alignment) > 0.99) & np.isclose(masses[:, None], masses, rtol=0.05)
    torques = np.array([robot.joints[index].torque_range for index in robot.driven]).reshape(-1, 2).clip(-1e9, 1e9)
    leaning = torques.sum(1) / np.ptp(torques, axis=1).clip(min=1e-9)  # toward the stronger way
    alike &= np.abs(leaning[:, None] - np.sign(alignment) * leaning) < 0.05
    spins = np.array([rotor.spin for rotor in robot.rotors])
    rotor_axes = np.array([rotor.axis for rotor in robot.rotors]).reshape(-1, 3)
    opposed = (spins[:, None] != spins) & ((rotor_axes * FLIP) @ rotor_axes.T > 0.99)

    joints = _partners(data.xanchor[ids], alike, tolerance)
    feet = _partners(np.array([foot.stance for foot in robot.feet]), True, tolerance)
    rotors = _partners(np.array([rotor.pos for rotor in robot.rotors]), opposed, tolerance)
    if joints is None or feet is None or rotors is None:
        return None
    signs = tuple(int(np.sign(alignment[index, partner])) for index, partner in enumerate(joints))
    return Symmetry(Mirror(joints, signs), Mirror(feet, (1,) * len(feet)), Mirror(rotors, (1,) * len(rotors)))


def _partners(points: Array, allowed: np.ndarray | bool, tolerance: float) -> tuple[int, ...] | None:
    if len(points) == 0:
        return ()
    distance = np.where(allowed, np.linalg.norm((points * FLIP)[:, None] - points, axis=2), np.inf)
    nearest = distance.argmin(1)
    paired = (distance.min(1) < tolerance).all() and (nearest[nearest] == np.arange(len(points))).all()
    return tuple(nearest.tolist()) if paired else None
