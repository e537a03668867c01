"""The host's side of the frames that hardware/firmware/core/link.h defines."""

import struct
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

VERSION = 1
END = b"\xc0"
ESCAPE = b"\xdb"
MODES = ("disarmed", "flying", "descending", "cut")
REASONS = (
    *("", "selftest failed", "no setpoint", "bad setpoint", "bad estimate", "bad result"),
    *("not level", "tumbled", "landed", "no link"),
)
STATUS = struct.Struct("<cBBBII")


class Status(NamedTuple):
    mode: str
    reason: str
    tick: int
    dropped: int
    thrust: np.ndarray  # N, in the firmware's order of motors


def framed(content: bytes) -> bytes:
    checked = content + struct.pack("<I", zlib.crc32(content))
    return END + checked.replace(ESCAPE, ESCAPE + b"\xdd").replace(END, ESCAPE + b"\xdc") + END


def setpoint_frame(setpoint: ArrayLike) -> bytes:
    """Position, velocity and acceleration in the world frame, and yaw."""
    return framed(b"S" + _floats(setpoint))


def arm_frame(estimate: ArrayLike) -> bytes:
    return framed(b"A" + _floats(estimate))


def step_frame(tick: int, estimate: ArrayLike) -> bytes:
    """`estimate` is base_pos, base_quat, base_lin_vel and base_ang_vel, as a policy file takes them."""
    return framed(b"E" + struct.pack("<I", tick) + _floats(estimate))


def status_in(packed: bytes) -> Status | None:
    """From the bytes between two ENDs. None if they are no sound status."""
    checked = packed.replace(ESCAPE + b"\xdc", END).replace(ESCAPE + b"\xdd", ESCAPE)
    content = checked[:-4]
    crc = checked[-4:]
    if len(content) < STATUS.size or len(content) % 4 or struct.pack("<I", zlib.crc32(content)) != crc:
        return None
    letter, version, mode, reason, tick, dropped = STATUS.unpack_from(content)
    if (letter, version) != (b"T", VERSION) or mode >= len(MODES) or reason >= len(REASONS):
        return None
    return Status(MODES[mode], REASONS[reason], tick, dropped, np.frombuffer(content, "<f4", offset=STATUS.size))


def _floats(values: ArrayLike) -> bytes:
    return np.asarray(values, "<f4").tobytes()
