"""Biovision's BVH format: a tree of joints, and then each frame's channels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation

from robo_rl.errors import InputError, refusing
from robo_rl.motions.sheet import LARGEST
from robo_rl.robots.description import Array

MOST_BONES = 1000
CHANNELS = [f"{axis}{kind}" for kind in ("position", "rotation") for axis in "xyz"]
MOTION = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d{1,9})\s+Frame\s+Time\s*:\s*(\S+)", re.IGNORECASE)
FIX = "Export it again as BVH"


@dataclass
class Bone:
    name: str  # empty for an end site
    parent: int  # an earlier one; -1 for the root
    offset: Array = field(default_factory=lambda: np.zeros(3))
    channels: dict[str, int] = field(default_factory=dict)  # their columns, in the file's order


@dataclass(frozen=True)
class Capture:
    bones: list[Bone]
    values: Array  # (frame, channel), in the file's unit and in degrees
    fps: float
    notes: tuple[str, ...] = ()

    def thinned(self, fps: float, every: int) -> Self:
        """One frame in `every`, of a file that has `fps`. A first frame that only shows the rest pose is left out."""
        turned = np.abs((np.diff(self.values[:4], axis=0) + 180) % 360 - 180).mean(1)
        has_rest = len(turned) == 3 and turned[0] > 1 + 5 * turned[1:].max()
        notes = ("its first frame is far from the next, and is left out as a rest pose",) * bool(has_rest)
        return replace(self, values=self.values[int(has_rest) :: every], fps=fps / every, notes=notes)

    def chain(self, bone: int) -> list[int]:
        """From the root to it."""
        chain = [bone]
        while (parent := self.bones[chain[-1]].parent) >= 0:
            chain.append(parent)
        return chain[::-1]

    def shifts(self, bone: int) -> Array:
        """(frame, axis): from its parent, in the parent's axes. Channels of position replace the offset."""
        own = self.bones[bone]
        shifts = np.tile(own.offset, (len(self.values), 1))
        for axis, name in enumerate(CHANNELS[:3]):
            if name in own.channels:
                shifts[:, axis] = self.values[:, own.channels[name]]
        return shifts

    def posed(self, bone: int) -> tuple[Array, Rotation]:
        """In the file's world, for each frame."""
        place, turn = np.zeros((len(self.values), 3)), Rotation.identity(len(self.values))
        for link in self.chain(bone):
            place = place + turn.apply(self.shifts(link))
            angles = {name[0]: column for name, column in self.bones[link].channels.items() if name in CHANNELS[3:]}
            if angles:
                turn = turn * Rotation.from_euler("".join(angles).upper(), self.values[:, [*angles.values()]], True)
        return place, turn


def read_bvh(text: str) -> Capture:
    if not re.match(r"\s*HIERARCHY\b", text, re.IGNORECASE) or not (motion := MOTION.search(text)):
        raise InputError(f"it lacks a HIERARCHY, or a MOTION with its Frames and Frame Time. {FIX}")
    with refusing("its HIERARCHY is damaged", FIX):
        bones = _bones(iter(re.findall(r"[{}]|[^\s{}]+", text[: motion.start()])[1:]))
    width, count = sum(len(bone.channels) for bone in bones), int(motion[1])
    with refusing("its MOTION has something other than numbers", FIX):
        step, values = float(motion[2]), np.array(text[motion.end() :].split(), float)
    if count < 2 or not width:
        raise InputError("it has fewer than two frames. Give a longer one")
    if len(values) != count * width:
        raise InputError(
            f"it promises {count} frames of {width} values, but holds {len(values) / width:.6g}. Copy it whole, or "
            "correct its line 'Frames:'"
        )
    if len(bad := np.flatnonzero(~(np.abs(values) < LARGEST))):
        raise InputError(f"frame {bad[0] // width} has the value {values[bad[0]]}. Correct it, or cut the file there")
    fps = 1 / step if step > 0 else 0.0
    return Capture(bones, values.reshape(count, width), float(np.round(fps)) if _is_whole(fps) else fps)


def _is_whole(fps: float) -> bool:
    """A frame's time is written with few digits."""
    return bool(np.isfinite(fps) and abs(fps - np.round(fps)) < 5e-4 * fps)


def _bones(words: Iterator[str]) -> list[Bone]:
    bones: list[Bone] = []
    inside, columns = [-1], 0
    for word in words:
        if (key := word.upper()) in ("JOINT", "END") or (key == "ROOT" and not bones):
            name = " ".join(iter(lambda: next(words, "{"), "{"))
            bones.append(Bone("" if key == "END" else name, inside[-1]))
            inside.append(len(bones) - 1)
        elif key == "OFFSET":
            bones[inside[-1]].offset = np.array([float(next(words, "")) for _ in range(3)])
        elif key == "CHANNELS":
            names = [next(words, "").lower() for _ in range(min(int(next(words, "")), 7))]
            if bones[inside[-1]].channels or len({*names} & {*CHANNELS}) < len(names):
                raise ValueError(f"the channels {' '.join(names)[:80]}")
            bones[inside[-1]].channels = {name: column for column, name in enumerate(names, columns)}
            columns += len(names)
        elif key == "}" and len(inside) > 1:
            inside.pop()
        else:
            raise ValueError(f"'{word[:40]}' is out of place")
        if len(bones) > MOST_BONES:
            raise ValueError(f"it has over {MOST_BONES} joints")
    if not bones or len(inside) > 1 or any(bone.parent < 0 for bone in bones[1:]):
        raise ValueError("its braces do not match")
    if not all((np.abs(bone.offset) < LARGEST).all() for bone in bones):
        raise ValueError("an offset is no usable number")
    return bones
