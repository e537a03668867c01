"""A scripted operator takes the Unitree emulator through: walk, dance, walk, be knocked over, rise, walk.

It runs `robo-rl deploy` with the default safety settings, and works the robot's remote. make bench-skills
"""

import argparse
import math
import queue
import random
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import robo_rl
from processes import emulated, started
from robo_rl.control.safety.clearance import name_of

TROUBLE = ("fallen:", "refused:", "cannot ", "robo-rl:")
WALK_TIME = 2.5  # s
LEAST_WAY = 0.3  # m that a walk must cover
LYING_TIME = 2.0  # s before the word to get up
PATIENCE = 20.0  # s, beyond a skill's own


class Unplanned(Exception):
    pass


class ScriptedOperator:
    """It knows only what `deploy` prints, and where the robot is."""

    def __init__(self, robot, process, policies, rng):
        self.robot, self.rng = robot, rng
        self.walker, self.dance, self.rise = map(name_of, policies)
        self.longest = max(policy.metadata.skill.seconds[0] for policy in policies[1:])
        self.lines = queue.SimpleQueue()
        threading.Thread(target=lambda: [*map(self.lines.put, process.stderr)], daemon=True).start()

    def hears(self, start, seconds):
        end = time.monotonic() + seconds
        with suppress(queue.Empty):
            while True:
                line = self.lines.get(timeout=max(end - time.monotonic(), 0)).strip()
                if start and line.startswith(start):
                    return True
                if line.startswith(TROUBLE):
                    raise Unplanned(line)
        return False

    def await_line(self, start):
        if not self.hears(start, self.longest + PATIENCE):
            raise Unplanned(f"'{start}' never came")

    def press(self, buttons, answer):
        self.robot.order(f"press {buttons}")
        self.await_line(answer)

    def begin(self, is_held):
        self.await_line("mode: passive")
        self.hears(None, 0.5)
        self.press("Start", "mode: hold")
        self.hears(None, 0.5)
        self.press("A", "mode: run")
        self.robot.order(*["let_go"] * is_held)

    def walk(self):
        """From sticks at rest, as a command counts after a switch only once it has been let go of."""
        first = self.robot.order("sticks 0 0 0")["base_pos"]
        self.hears(None, 0.3)
        for _ in range(5):  # a hand is never quite steady, and sticks that are count as lost
            self.robot.order(f"sticks 0 {self.rng.uniform(0.5, 0.7)} {self.rng.uniform(-0.3, 0.3)}")
            self.hears(None, WALK_TIME / 5)
        if (way := math.dist(first[:2], self.robot.status()["base_pos"][:2])) < LEAST_WAY:
            raise Unplanned(f"it walked only {way:.2f} m")

    def round(self):
        """Each switch is asked for in mid-stride. Returns the seconds from the word to get up until it stood."""
        self.walk()
        self.press("R1+Right", f"skill: {self.dance}")
        self.await_line(f"skill: {self.walker}")
        self.walk()
        self.robot.order(f"knock_over {self.rng.uniform(0, 360)}")
        self.await_line("fallen:")
        self.hears(None, LYING_TIME)
        began = time.monotonic()
        self.press("R1+Y", f"skill: {self.rise}")
        self.await_line(f"skill: {self.walker}")
        rising = time.monotonic() - began
        self.walk()
        return rising


@contextmanager
def session(options, policies, rng, recording):
    is_held = options.model == "g1"
    robot_file = ["--robot", options.robot] if options.robot else []
    words = ["deploy", *options.policies, "--driver", "unitree", "--input", "remote", "--record", recording]
    words += [word for policy in options.policies for word in ("--allow-unchecked", policy)]
    with (
        emulated("unitree", "--model", options.model, *robot_file, *["--gantry"] * is_held) as robot,
        started(*words, *options.flags) as process,
    ):
        try:
            operator = ScriptedOperator(robot, process, policies, rng)
            operator.begin(is_held)
            yield operator
        finally:
            process.terminate()
            process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further flags go to 'robo-rl deploy'.")
    parser.add_argument("out", type=Path, help="a new folder, for the recordings")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--model", choices=["g1", "go2"], default="g1")
    parser.add_argument("--policies", nargs=3, metavar=("WALK", "TRACK", "RISE"), help="default: the shipped ones")
    parser.add_argument("--robot", help="a file to simulate, in place of the built-in description")
    parser.add_argument("--seed", type=int, default=0, help="of the sticks and of the blows' directions")
    options, flags = parser.parse_known_args()
    options.flags = flags
    options.policies = options.policies or [f"{task}-{options.model}" for task in ("walk", "track", "rise")]
    policies = [robo_rl.load_policy(name) for name in options.policies]
    options.out.mkdir(parents=True)
    rng = random.Random(options.seed)
    risings, failures = [], 0
    # After anything unplanned, it goes on with a fresh robot.
    while (number := len(risings) + failures + 1) <= options.rounds:
        recording = options.out / f"from-round-{number}.mcap"
        try:
            with session(options, policies, rng, recording) as operator:
                while (number := len(risings) + failures + 1) <= options.rounds:
                    risings.append(operator.round())
                    print(f"round {number}: as planned, and up {risings[-1]:.1f} s after the word", flush=True)
        except Unplanned as trouble:
            failures += 1
            print(f"round {number}: UNPLANNED, {trouble}. See {recording}", flush=True)
    print(f"Scripted operator: {len(risings)} of {options.rounds} rounds went as planned.", end=" ")
    print(f"Unplanned trips or refusals: {failures}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
