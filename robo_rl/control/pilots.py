"""Where a person's commands come from: the keyboard, a gamepad, or the robot's remote."""

import math
import os
import re
import select
import struct
import sys
import termios
import time
import tty
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

from robo_rl.control.frame import BUTTONS, Frame
from robo_rl.drivers.driver import ARM, HOLD, RUN
from robo_rl.errors import InputError

DEAD_ZONE = 0.08  # of a stick's travel


@dataclass
class Wishes:
    sticks: list[float] | None = None  # forward, left, anticlockwise; from -1 to 1. None if they are not in use
    steps: list[str] = field(default_factory=list)  # arm, start, next (whichever of those is due), hold, end, yes, no
    stop: str = ""  # the cause of an emergency stop


def _beyond_dead_zone(stick: float) -> float:
    if not abs(stick) > DEAD_ZONE:
        return 0.0
    return math.copysign(min((abs(stick) - DEAD_ZONE) / (1 - DEAD_ZONE), 1.0), stick)


class Pilot:
    help = ""

    def poll(self) -> Wishes:
        return Wishes()

    def close(self) -> None:
        pass


class Keyboard(Pilot):
    """A terminal tells of no key's release. So a key acts for a moment, and holding it down repeats that."""

    help = "Enter arms, then starts. Space STOPS. Hold w s a d q e to move, at the speed 1 to 9; h holds, x ends."
    LASTS = 0.7  # s; longer than the pause before a held key repeats
    MOVES: ClassVar = {"w": (0, 1), "s": (0, -1), "a": (1, 1), "d": (1, -1), "q": (2, 1), "e": (2, -1)}
    ARROWS: ClassVar = {"A": "w", "B": "s", "D": "q", "C": "e"}
    STEPS: ClassVar = {"\n": "next", "h": "hold", "x": "end", "y": "yes", "n": "no"}

    def __init__(self, needed: bool) -> None:
        """If it is `needed`, the end of piped input trips, as a terminal's always does."""
        self.file, self.speed = sys.stdin.fileno(), 4 / 9
        self._held = [(0, -math.inf)] * 3  # each axis's direction, and until when
        self._terminal = termios.tcgetattr(self.file) if os.isatty(self.file) else None
        self._open, self._needed = True, needed or bool(self._terminal)
        if self._terminal:
            tty.setcbreak(self.file)
            mode = termios.tcgetattr(self.file)
            mode[0] &= ~termios.IXON  # Ctrl-S is next to a driving key, and would freeze the output
            termios.tcsetattr(self.file, termios.TCSANOW, mode)

    def _typed(self) -> str | None:
        """None once the input has closed."""
        if not select.select([self.file], [], [], 0)[0]:
            return ""
        try:
            return os.read(self.file, 1024 if self._terminal else 1).decode(errors="ignore") or None
        except OSError:
            return None

    def poll(self) -> Wishes:
        wishes, now = Wishes(), time.monotonic()
        typed = self._typed() if self._open else ""
        if typed is None:
            self._open, wishes.stop = False, "the keyboard's input was closed" * self._needed
        keys = re.sub(r"\x1b(?:\[[\d;]*|O)(.)", lambda found: self.ARROWS.get(found[1], ""), typed or "")
        for key in keys.lower():
            if key == " ":
                wishes.stop = "emergency stop from the keyboard"
            elif key in self.MOVES:
                axis, direction = self.MOVES[key]
                self._held[axis] = (direction, now + self.LASTS)
            elif key in "123456789":
                self.speed = int(key) / 9
            elif key in self.STEPS and self.STEPS[key] not in wishes.steps:
                wishes.steps.append(self.STEPS[key])
        wishes.sticks = [direction * self.speed * (now < until) for direction, until in self._held]
        return wishes

    def close(self) -> None:
        if self._terminal:
            with suppress(termios.error):
                termios.tcsetattr(self.file, termios.TCSAFLUSH, self._terminal)


class Gamepad(Pilot):
    """Linux's joystick interface, with the layout of an Xbox pad."""

    help = "Gamepad: Start arms, A starts, X holds, B STOPS. The left stick moves, the right one turns."
    EVENT = struct.Struct("=IhBB")  # milliseconds, value, kind, number
    BUTTON, AXIS, FIRST_STATE = 0x01, 0x02, 0x80
    AXES, STOP_BUTTON = (1, 0, 3), 1
    STEPS: ClassVar = {7: "arm", 0: "start", 2: "hold"}

    def __init__(self, device: str) -> None:
        try:
            self.file = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise InputError(f"cannot open gamepad {device}: {error.strerror}. Plug it in, or see --gamepad") from None
        self._axes: dict[int, float] = {}

    def poll(self) -> Wishes:
        wishes = Wishes()
        try:
            events = os.read(self.file, 64 * self.EVENT.size)
        except BlockingIOError:
            events = None
        except OSError:
            events = b""
        if events is not None and (not events or len(events) % self.EVENT.size):
            return Wishes([0.0] * 3, stop="the gamepad was disconnected")  # and its stop button with it
        for _, value, kind, number in self.EVENT.iter_unpack(events or b""):
            if kind & self.AXIS:
                self._axes[number] = -value / 32767
            elif value and number == self.STOP_BUTTON:
                wishes.stop = "emergency stop from the gamepad"
            elif value and number in self.STEPS and not kind & self.FIRST_STATE:
                wishes.steps.append(self.STEPS[number])
        wishes.sticks = [_beyond_dead_zone(self._axes.get(axis, 0.0)) for axis in self.AXES]
        return wishes

    def close(self) -> None:
        os.close(self.file)


class Remote(Pilot):
    """The robot's own. Its stop needs no pilot: the supervisor always obeys it."""

    help = "Remote: Start arms, A starts, X holds, Select or L2+B STOPS. The left stick moves, the right one turns."

    def __init__(self, snapshot: Callable[[], Frame]) -> None:
        self.snapshot, self._down = snapshot, ARM | RUN | HOLD  # a button that is down from the start is no press

    def poll(self) -> Wishes:
        frame = self.snapshot()
        if not frame.reading.heard.all():
            return Wishes()
        down = int(frame.head[BUTTONS])
        pressed, self._down = down & ~self._down, down
        steps = [step for bit, step in ((ARM, "arm"), (RUN, "start"), (HOLD, "hold")) if pressed & bit]
        return Wishes([_beyond_dead_zone(stick) for stick in frame.reading.sticks.tolist()], steps)
