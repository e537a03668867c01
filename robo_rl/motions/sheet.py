"""The numbers of a motion's file, before their order, units and rate are settled."""

import re
from dataclasses import dataclass

from robo_rl.errors import InputError
from robo_rl.files import OutputKind
from robo_rl.robots.description import Array

FORMAT = 1  # of the files that `retarget` writes
WRITTEN = OutputKind("motion")
MOST_MEGABYTES = 200
LARGEST = 1e7  # no position is as large, in any unit


@dataclass(frozen=True)
class Sheet:
    """None stands for what the file does not say."""

    base_pos: Array  # (frame, axis)
    base_quat: Array  # (frame, 4)
    joint_pos: Array  # (frame, column)
    quat_order: str | None = None  # wxyz or xyzw
    joints: tuple[str, ...] | None = None
    fps: float | None = None
    robot: str | None = None
    bodies: Array | None = None  # (frame, body, axis): links' origins in the world, in any order
    notes: tuple[str, ...] = ()


def plain_name(name: str) -> str:
    """A joint's name, without what headers add to it or spell in their own way."""
    words = re.findall(r"[^\W_]+", re.sub(r"[\[(].*", "", name).lower())
    return re.sub("joint$", "", "".join(word for word in words if word not in ("joint", "dof", "pos", "q"))) or name


def require_known(stated: float) -> None:
    if stated != FORMAT:
        raise InputError(f"it has format {stated:g}, and this version reads {FORMAT}. Upgrade robo-rl")
