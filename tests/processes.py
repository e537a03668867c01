"""Runs the program as a user would, and waits for what it does."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

PROGRAM = [sys.executable, "-m", "robo_rl"]
# A shared machine can stall for a moment. Time-outs are tested on a clock of the tests' own, in test_supervisor.py.
PATIENT = {"input_timeout": 0.6, "policy_timeout": 0.6, "late_share": 1, "dwell": 0.2}
QUICK = PATIENT | {"ramp_time": 0.2, "blend_time": 0.05}


def safety_flags(safety):
    return [word for name, value in safety.items() for word in (f"--safety.{name.replace('_', '-')}", str(value))]


def eventually(condition, seconds=20):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return found


@contextmanager
def started(*words, program=PROGRAM, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*program, *map(str, words)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"it ended before '{text}':\n{seen}"
        seen += line
    return seen


class Emulated:
    def __init__(self, process):
        self.process, self.greeting = process, process.stdout.readline()
        assert self.greeting, process.stderr.read()

    def order(self, *lines):
        """Returns the robot's state once the orders are carried out."""
        print(*lines, "status", sep="\n", file=self.process.stdin)
        return json.loads(self.process.stdout.readline())

    status = order


@contextmanager
def emulated(*words):
    with started("emulate", *words) as process:
        yield Emulated(process)
