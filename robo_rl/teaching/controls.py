"""What the operator wants, as the console's threads leave it for the next control tick."""

import queue
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.robots.description import Array

SILENCE = 0.4  # s without a word from the operator, which ends a takeover
MOST_REQUESTS = 32


class Takeover(NamedTuple):
    heard: float
    motion: Array | None  # along each of the task's axes, from -1 to 1; None to follow the leader arm


class Controls:
    def __init__(self) -> None:
        self.takeover: Takeover | None = None
        self.halted = False  # until the tick has seen it, which pauses
        self._must_let_go = False
        self._lock = threading.Lock()
        self.answered = threading.Event()  # for lockstep
        self.notes: deque[tuple[int, str]] = deque([(0, "")], maxlen=20)
        self._requests: queue.Queue[str] = queue.Queue(MOST_REQUESTS)

    def drive(self, motion: list[float] | None) -> None:
        with self._lock:
            if not self._must_let_go:
                self.takeover = Takeover(time.monotonic(), None if motion is None else np.array(motion))
        self.answered.set()

    def release(self) -> None:
        with self._lock:
            self.takeover = None
            self._must_let_go = False
        self.answered.set()

    def halt(self, why: str | None) -> None:
        """Stops the robot where it is. The policy does not get it back, and an operator must first let go."""
        with self._lock:
            self._must_let_go |= self.takeover is not None
            self.halted = True
            self.takeover = None
        if why:
            self.say(f"Paused: {why}")

    def abandon(self, why: str) -> None:
        """The operator can no longer say what is held."""
        if self.takeover:
            self.halt(why)
        self.release()

    def say(self, note: str) -> None:
        self.notes.append((self.notes[-1][0] + 1, note))

    def request(self, step: str) -> None:
        try:
            self._requests.put_nowait(step)
        except queue.Full:
            raise InputError("too many requests are waiting") from None

    def requests(self) -> list[str]:
        found = []
        with suppress(queue.Empty):
            while True:
                found.append(self._requests.get_nowait())
        return found
