"""Keeps a simulated robot and its controller in step: while the host stalls one of them, the other waits.

Otherwise the robot walks on with old targets, or the policy with old readings, and it stumbles.
Python runs this at the start of each process that has this folder on its path. See the fixture `lockstep`.
"""

import mmap
import os
import sys
import time
from pathlib import Path

from robo_rl.control.inference.steering import Steering
from robo_rl.control.realtime import Rate
from robo_rl.control.safety.watchdog_link import WATCHDOG

SIMULATOR, POLICY = range(2)
OVERDUE = {SIMULATOR: 0.01, POLICY: 0.025}  # s of silence: a little over the period of each
GONE = 0.6  # s. The supervisor would trip by then

with Path(os.environ["LOCKSTEP"]).open("r+b") as file:
    last_seen = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
wait, answer = Rate.wait, Steering.answer


def is_stalled(party):
    return OVERDUE[party] < time.monotonic() - last_seen[party] < GONE


def wait_as_simulator(rate):
    last_seen[SIMULATOR] = time.monotonic()
    while is_stalled(POLICY):
        time.sleep(0.001)
        last_seen[SIMULATOR] = time.monotonic()
    return wait(rate)


def wait_as_watchdog(rate):
    while is_stalled(SIMULATOR):
        time.sleep(0.001)
    return wait(rate)


def answer_as_policy(*arguments):
    answer(*arguments)
    last_seen[POLICY] = time.monotonic()


Rate.wait = wait_as_watchdog if WATCHDOG in sys.orig_argv else wait_as_simulator
Steering.answer = answer_as_policy
