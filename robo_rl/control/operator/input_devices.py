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
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

from robo_rl.control.frame import BUTTONS, REMOTE_NEWS, Frame
from robo_rl.drivers.driver import ARM, HOLD, PICKS, RISE, RUN
from robo_rl.errors import InputError

DEAD_ZONE = 0.08  # of a stick's travel
FADE = 1 / 3  # the last share of the sticks' time-out, in which they go to zero
FROZEN = "the sticks have not changed for {:g} s, so they count as zero. Move one a little, or press a shoulder button"
WAYS = ("Up", "Right", "Down", "Left")  # of a direction pad


@dataclass
class OperatorInput:
    sticks: list[float] | None = None  # forward, left, anticlockwise; from -1 to 1. None if they are not in use
    # arm, start, next (whichever of those is due), hold, supported, end, yes, no, rise
    steps: list[str] = field(default_factory=list)
    pick: int | None = None  # the place of a skill that is asked for, among the device's `picks`
    stop: str = ""  # the cause of an emergency stop
    lost: str = ""  # why this input is gone, and its stop with it
    warning: str = ""


def in_terminal() -> bool:
    """A job in the background would be stopped if it touched the terminal."""
    with suppress(OSError, ValueError, AttributeError):
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def _beyond_dead_zone(stick: float) -> float:
    if not abs(stick) > DEAD_ZONE:
        return 0.0
    return math.copysign(min((abs(stick) - DEAD_ZONE) / (1 - DEAD_ZONE), 1.0), stick)


class Heartbeat:
    """A radio that is out of range or flat may go on giving its last state. So sticks count only while it changes."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._changed_at = -math.inf

    def beat(self) -> None:
        self._changed_at = time.monotonic()

    def steer(self, polled: OperatorInput, sticks: list[float]) -> OperatorInput:
        share = min(max((self._changed_at + self.timeout - time.monotonic()) / (FADE * self.timeout), 0.0), 1.0)
        sticks = [_beyond_dead_zone(stick) for stick in sticks]
        polled.sticks = [stick * share for stick in sticks]
        polled.warning = FROZEN.format(self.timeout) if any(sticks) and not share else ""
        return polled


class InputDevice:
    help = ""
    support = ""  # how to say that a robot that balances is supported
    picks: Sequence[str] = ()  # how to ask for each skill
    rise = ""  # and for the one that gets up
    is_open = True

    def poll(self) -> OperatorInput:
        return OperatorInput()

    def close(self) -> None:
        pass


class Keyboard(InputDevice):
    """A terminal tells of no key's release. So a key acts for a moment, and holding it down repeats that."""

    help = "Enter arms, then starts. Space STOPS. Hold w s a d q e to move, at the speed 1 to 9; h holds, x ends."
    support = "press p"
    picks = "jkluiobm"
    rise = "r"
    LASTS = 0.7  # s; longer than the pause before a held key repeats
    MOVES: ClassVar = {"w": (0, 1), "s": (0, -1), "a": (1, 1), "d": (1, -1), "q": (2, 1), "e": (2, -1)}
    ARROWS: ClassVar = {"A": "w", "B": "s", "D": "q", "C": "e"}
    STEPS: ClassVar = {"\n": "next", "h": "hold", "p": "supported", "x": "end", "y": "yes", "n": "no", rise: "rise"}

    def __init__(self, needed: bool) -> None:
        """If it is `needed`, the end of piped input counts as its loss, as a terminal's always does."""
        self.file = sys.stdin.fileno()
        self.speed = 4 / 9
        self._held = [(0, -math.inf)] * 3  # each axis's direction, and until when
        self._terminal = termios.tcgetattr(self.file) if os.isatty(self.file) else None
        self.needed = needed or bool(self._terminal)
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

    def poll(self) -> OperatorInput:
        polled = OperatorInput()
        now = time.monotonic()
        typed = self._typed() if self.is_open else ""
        if typed is None:
            self.is_open = False
            polled.lost = "the keyboard's input was closed" * self.needed
        keys = re.sub(r"\x1b(?:\[[\d;]*|O)(.)", lambda found: self.ARROWS.get(found[1], ""), typed or "")
        for key in keys.lower():
            if key == " ":
                polled.stop = "emergency stop from the keyboard"
            elif key in self.MOVES:
                axis, direction = self.MOVES[key]
                self._held[axis] = (direction, now + self.LASTS)
            elif key in "123456789":
                self.speed = int(key) / 9
            elif key in self.picks:
                polled.pick = self.picks.index(key)
            elif key in self.STEPS and self.STEPS[key] not in polled.steps:
                polled.steps.append(self.STEPS[key])
        polled.sticks = [direction * self.speed * (now < until) for direction, until in self._held]
        return polled

    def close(self) -> None:
        if self._terminal:
            with suppress(termios.error):
                termios.tcsetattr(self.file, termios.TCSAFLUSH, self._terminal)


class Gamepad(InputDevice):
    """Linux's joystick interface, with the layout of an Xbox pad."""

    help = "Gamepad: Start arms, A starts, X holds, Back ends, B STOPS. The left stick moves, the right one turns."
    support = "press LB+Y on the gamepad"
    picks = tuple(f"{shoulder}+{way}" for shoulder in ("RB", "LB") for way in WAYS)
    rise = "RB+Y"
    EVENT = struct.Struct("=IhBB")  # milliseconds, value, kind, number
    AXIS, FIRST_STATE = 0x02, 0x80  # bits of an event's kind
    AXES = (1, 0, 3)
    STOP_BUTTON = 1
    STEPS: ClassVar = {7: "arm", 0: "start", 2: "hold", 6: "end"}
    RB, LB, Y = 5, 4, 3
    PAD: ClassVar = {(7, False): 0, (6, True): 1, (7, True): 2, (6, False): 3}  # axis and sign, to a place in `WAYS`

    def __init__(self, device: str, timeout: float) -> None:
        try:
            self.file = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise InputError(f"cannot open gamepad {device}: {error.strerror}. Plug it in, or see --gamepad") from None
        self._axes: dict[int, float] = {}
        self._heartbeat = Heartbeat(timeout)
        self._shoulders = {self.RB: False, self.LB: False}  # whether each is down

    def poll(self) -> OperatorInput:
        polled = OperatorInput()
        try:
            events = os.read(self.file, 64 * self.EVENT.size) if self.is_open else b""
        except BlockingIOError:
            events = None
        except OSError:
            events = b""
        if events is not None and (not events or len(events) % self.EVENT.size):
            self.is_open = False
            return OperatorInput([0.0] * 3, lost="the gamepad was disconnected")
        for _, value, kind, number in self.EVENT.iter_unpack(events or b""):
            if is_news := not kind & self.FIRST_STATE:
                self._heartbeat.beat()
            if kind & self.AXIS:
                self._axes[number] = -value / 32767
                if value and is_news and (number, value > 0) in self.PAD and any(self._shoulders.values()):
                    polled.pick = self.PAD[number, value > 0] + len(WAYS) * (not self._shoulders[self.RB])
            elif number in self._shoulders:
                self._shoulders[number] = bool(value)
            elif value and number == self.STOP_BUTTON:
                polled.stop = "emergency stop from the gamepad"
            elif value and is_news and number == self.Y and any(self._shoulders.values()):
                polled.steps.append("supported" if self._shoulders[self.LB] else "rise")
            elif value and is_news and number in self.STEPS:
                polled.steps.append(self.STEPS[number])
        return self._heartbeat.steer(polled, [self._axes.get(axis, 0.0) for axis in self.AXES])

    def close(self) -> None:
        os.close(self.file)


class Remote(InputDevice):
    """The robot's own. Its stop and its word of support need no device: the supervisor always obeys them."""

    help = "Remote: Start arms, A starts, X holds, Select or L2+B STOPS. The left stick moves, the right one turns."
    support = "press L2+Y on the remote"
    picks = tuple(f"{shoulder}+{way}" for shoulder in ("R1", "L1") for way in WAYS)
    rise = "R1+Y"
    STEPS: ClassVar = {ARM: "arm", RUN: "start", HOLD: "hold", RISE: "rise"}

    def __init__(self, snapshot: Callable[[], Frame], timeout: float) -> None:
        self.snapshot = snapshot
        self._down = ~0  # a button that is down from the start is no press
        self._heartbeat = Heartbeat(timeout)
        self._state: list[float] = []

    def poll(self) -> OperatorInput:
        frame = self.snapshot()
        if not frame.reading.heard.all():
            return OperatorInput()
        down = int(frame.head[BUTTONS])
        sticks = frame.reading.sticks.tolist()
        before = self._state
        self._state = [*sticks, down, frame.head[REMOTE_NEWS]]
        if before and before != self._state:
            self._heartbeat.beat()
        pressed = down & ~self._down
        self._down = down
        steps = [step for bit, step in self.STEPS.items() if pressed & bit]
        pick = next((place for place, bit in enumerate(PICKS) if pressed & bit), None)
        return self._heartbeat.steer(OperatorInput(steps=steps, pick=pick), sticks)
