"""Soft real time: deadlines that don't drift, a high priority where it is permitted, and no collector pauses."""

import gc
import os
import time
from collections.abc import Callable
from contextlib import suppress

WATCHDOG_PRIORITY, POLICY_PRIORITY = 46, 45  # under the 50 of the interrupt threads that deliver the sensors' data
COLLECT_EVERY = 1.0  # s


class Rate:
    """Tick n is due n periods after the start. Ticks that are a whole period late are skipped, never bunched."""

    def __init__(self, period: float) -> None:
        self.period = period
        self.tick = 0
        self.restart()

    def restart(self) -> None:
        self._start = time.monotonic() - self.tick * self.period
        self.deadline = self._start + self.tick * self.period

    def wait(self) -> int:
        """Sleeps until the next tick. Returns how many were skipped."""
        if (left := self._start + (self.tick + 1) * self.period - time.monotonic()) > 0:
            time.sleep(left)
        skipped = max(int((time.monotonic() - self._start) / self.period) - self.tick - 1, 0)
        self.tick += 1 + skipped
        self.deadline = self._start + self.tick * self.period
        return skipped


def raise_priority(priority: int, cpu: int | None, core: Callable[[set[int]], int] = max) -> bool:
    """For the calling thread. Returns whether real-time priority was granted.

    The policy and the watchdog take turns, so they share a core, by default the last, and its warm caches. At normal
    priority they are pinned only if asked: they would have to wait for whatever else runs there.
    """
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
        granted = True
    except OSError:
        granted = False
    if granted or cpu is not None:
        with suppress(OSError):
            os.sched_setaffinity(0, {core(os.sched_getaffinity(0)) if cpu is None else cpu})
    return granted


class ManualGC:
    """Garbage is collected only in `tidy`, which a loop calls once a tick's work is done.

    What existed before is frozen, so a collection has few objects to visit.
    """

    def __init__(self) -> None:
        self._was_on = gc.isenabled()
        self._last = time.monotonic()
        gc.disable()
        gc.freeze()

    def tidy(self, now: float) -> None:
        if now - self._last > COLLECT_EVERY:
            self._last = now
            gc.collect(1)

    def close(self) -> None:
        gc.unfreeze()
        if self._was_on:
            gc.enable()
