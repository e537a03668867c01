"""The parts of gpu_report.py. Each prints its figures as soon as it has them, as it may be ended at any time.

python benchmarks/gpu_parts.py JOB ROBOT FOLDER
"""

import json
import os
import platform
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

import torch
from gpu_report import FIGURES

import robo_rl
from robo_rl import benchmark
from robo_rl.compiler import capture
from robo_rl.compiler.nvrtc import nvrtc
from robo_rl.compiler.schedule import Schedule
from robo_rl.compiler.threads import threads, using_threads
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.physics.devices import usable_device

SECONDS_PER_RATE = 0.5
TIMED_ITERATIONS = 16  # which hold whole periods of SOAP's fits


def say(figures: Mapping[str, Any]) -> None:
    print(f"\n{FIGURES}{json.dumps(figures)}", flush=True)


def describe(*_: object) -> None:
    say({"Python": platform.python_version(), "torch": torch.__version__, "cores": os.cpu_count(), "GPU": "none"})
    say({"GPU": torch.cuda.get_device_name(usable_device("cuda")), "NVRTC": nvrtc().version})


def _train(robot: str, folder: Path, **more: Any) -> Any:
    return robo_rl.train("fly" if robot == "crazyflie" else "walk", robot, folder, device="cuda", **more)


def compile_kernels(robot: str, folder: Path) -> None:
    _train(robot, folder.with_suffix(".first"), stop_after=1)
    benchmark.gpu_stepper("native", benchmark.standing(robot), 32, usable_device("cuda"))()


def compile_warp(robot: str, _: Path) -> None:
    benchmark.gpu_stepper("warp", benchmark.standing(robot), benchmark.GPU_SIZES[0], usable_device("cuda"))()


def step(robot: str, _: Path) -> None:
    model, device = benchmark.standing(robot), usable_device("cuda")
    for engine in ("native", "warp"):
        for count in benchmark.GPU_SIZES:
            stepper = benchmark.gpu_stepper(engine, model, count, device)
            say(benchmark.median_rates({f"{engine} {count}": stepper}, SECONDS_PER_RATE, rounds=3))


def train(robot: str, folder: Path) -> None:
    """All rounds count. The first iteration traces: it counts as start-up, and a usual one is put in its place."""
    started = time.monotonic()
    ticks: list[float] = []
    with patch.object(PPO, "join", autospec=True, side_effect=PPO.join) as join:
        result = _train(robot, folder, on_iteration=lambda *_: ticks.append(time.monotonic()))
    times = [row["seconds"] for row in result.history]  # without the pauses between rounds
    usual = median(after - before for before, after in pairwise(times))
    seconds = times[-1] - times[0] + usual
    start_up = ticks[0] - started - usual
    rest = result.seconds - start_up - seconds
    say({"steps": result.history[-1]["steps"], "seconds": seconds, "start-up": start_up, "the rest": rest})
    with using_threads(threads()):
        say({"pieces": {"a usual one in training, captured": 1e3 * usual} | pieces_of(join.call_args.args[0])})


def pieces_of(learner: PPO) -> dict[str, float]:
    """Mean milliseconds of an uncaptured iteration's pieces. Each is waited for, which adds some microseconds."""
    spans: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timing(name: str, owner: object, method: str, only: Callable[..., bool] = lambda *_: True) -> Iterator[None]:
        function = getattr(owner, method)

        def timed(*arguments: Any) -> Any:
            if not only(*arguments):
                return function(*arguments)
            torch.cuda.synchronize()
            started = time.perf_counter()
            result = function(*arguments)
            torch.cuda.synchronize()
            spans[name].append(time.perf_counter() - started)
            return result

        with patch.object(owner, method, timed):
            yield

    def iterate() -> None:
        for _ in range(TIMED_ITERATIONS):
            learner.iteration = learner.config.iterations - 1
            learner.iterate()

    pieces = [("preparing, on the host", learner, "_prepared"), ("rollout", learner.playing, "run")]
    pieces += [("advantages", learner.labelling, "run"), ("normaliser", learner, "_calibrate")]
    pieces += [("gathering metrics", learner.outcome, "gather"), ("reading them", learner.outcome, "read")]
    pieces += [("curriculum, on the host", learner.task.episodes, "record")] * bool(learner.task.episodes)
    learner._iterations.clear()
    with patch.object(capture, "PLAIN_RUNS", -1):
        with ExitStack() as stack:
            for piece in pieces:
                stack.enter_context(timing(*piece))
            iterate()
        with timing("update", Schedule, "run", lambda schedule: schedule in learner._iterations):
            iterate()
    return {name: 1e3 * fmean(seconds) for name, seconds in spans.items()}


def check(_: str, folder: Path) -> None:
    report = robo_rl.check(folder)
    say({"passed": report.passed, "verdict": report.verdict})


JOBS: dict[str, Callable[[str, Path], None]] = {
    **{"describe": describe, "compile": compile_kernels, "compile-warp": compile_warp},
    **{"train": train, "step": step, "check": check},
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
