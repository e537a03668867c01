"""Runs the GPU's tests and then its benchmarks, unattended, and writes one report. It installs nothing.

python benchmarks/gpu_report.py [REPORT]

Each part is a process with a time limit, so one that fails or hangs costs only its own figures.
This file needs only Python's own library, so that it can name what else is missing.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
FIGURES = "figures: "  # starts a line of a part's output that is JSON
UNMEASURED = "unmeasured"
ROBOTS = ("go2", "g1", "crazyflie")
TARGET_RATIO = 20  # of steps a second, to MuJoCo Warp's
TARGET_SECONDS = {"go2": 3, "g1": 10}
NEEDED = ("torch", "numpy", "mujoco", "llvmlite", "onnx", "onnxruntime", "safetensors", "yaml", "filelock", "PIL")
NEEDED += ("pytest", "cv2", "mujoco_warp", "warp")
SHOWN_LINES = 60  # of a failed part's output
# What is tested side by side: pytest's arguments. Warp's tests are left out, as it takes minutes to compile for them.
TESTS = {
    "calls": ["tests/test_calls.py"],
    "native engine": ["tests/test_engine_contract.py", "-k", "not warp"],
    "terrain": ["tests/test_terrain.py", "-k", "not warp"],
    **{
        f"iteration, {run}": ["tests/test_gpu.py", "-k", f"test_an_iteration and {run}"]
        for run in (*ROBOTS, "terrain", "teacher", "reward")
    },
    "trainings": ["tests/test_gpu.py", "-k", "not (test_an_iteration or a_short_training or passes_its_check)"],
    "lift": ["tests/test_gpu.py", "-k", "a_short_training and lift and native"],
}


@dataclass
class Part:
    name: str
    command: Sequence[str]
    log: Path
    ending: str = "not run"
    seconds: float = 0.0

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    @property
    def figures(self) -> dict[str, Any]:
        """All that it has printed, also if it did not come to its end."""
        found: dict[str, Any] = {}
        for line in re.findall(rf"^{FIGURES}(.*)$", self.output, re.MULTILINE):
            with suppress(ValueError):
                found |= json.loads(line)
        return found

    @property
    def tests(self) -> list[tuple[str, str]]:
        return re.findall(r"^(\S+::.+?) (PASSED|FAILED|ERROR|SKIPPED)", self.output, re.MULTILINE)


class Stage(NamedTuple):
    parts: list[Part]  # side by side
    until: float  # seconds from the start of all. So it has what earlier stages left, and takes nothing from later ones


def plan(folder: Path) -> list[Stage]:
    """Compiling is done beside the tests. What is timed has the GPU to itself, and comes by falling value."""

    def part(name: str, *arguments: str) -> Part:
        return Part(name, [sys.executable, *arguments], folder / f"{name}.log")

    def own(job: str, robot: str) -> Part:
        return part(f"{job} {robot}", "benchmarks/gpu_parts.py", job, robot, str(folder / robot))

    def tests(name: str) -> Part:
        flags = "-m", "gpu", "-v", "--tb=short", "--color=no", "-p", "no:cacheprovider"
        return part(f"tests: {name}", "-m", "pytest", *flags, f"--basetemp={folder / f'tests {name}'}", *TESTS[name])

    compiling = [own("compile", robot) for robot in ROBOTS] + [own("compile-warp", robot) for robot in TARGET_SECONDS]
    return [
        Stage([own("describe", "machine"), *compiling, *map(tests, TESTS)], 210),
        Stage([own("train", "go2")], 255),
        Stage([own("train", "g1")], 315),
        Stage([own("step", "go2")], 350),
        Stage([own("step", "g1")], 385),
        Stage([own("train", "crazyflie"), own("check", "go2"), own("check", "g1")], 440),
        Stage([own("check", "crazyflie")], 465),
    ]


def run(stages: Sequence[Stage], after_each: Callable[[], object]) -> None:
    started = time.monotonic()
    for stage in stages:
        _run_together(stage.parts, started + stage.until, after_each)


def _run_together(parts: Sequence[Part], deadline: float, after_each: Callable[[], object]) -> None:
    started = time.monotonic()
    running: list[tuple[Part, subprocess.Popen[bytes]]] = []
    try:
        for part in parts:
            running.append((part, _start(part)))
        while running:
            time.sleep(0.05)
            is_late = time.monotonic() > deadline
            ended = [(part, process) for part, process in running if is_late or process.poll() is not None]
            for part, process in ended:
                code = process.poll()
                part.ending = "out of time" if code is None else f"failed with code {code}" if code else "done"
                part.seconds = time.monotonic() - started
                _kill(process)
                running.remove((part, process))
            if ended:
                after_each()
    finally:
        for _, process in running:
            _kill(process)


def _start(part: Part) -> "subprocess.Popen[bytes]":
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    with part.log.open("wb") as log:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen(part.command, cwd=ROOT, env=environment, process_group=0, **streams)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """With its children. It is not waited for, as one that is stuck in the driver may never end."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def report(parts: Sequence[Part]) -> str:
    figures = {part.name: part.figures for part in parts}

    def of(job: str, robot: str) -> dict[str, Any]:
        return figures.get(f"{job} {robot}", {})

    missing = [name for name in NEEDED if not find_spec(name)]
    machine = of("describe", "machine") | {"missing packages": ", ".join(missing) or "none"}
    sections = {
        "Machine": _table(["what", "is"], machine.items()),
        "Physics steps a second": _steps({robot: of("step", robot) for robot in TARGET_SECONDS}),
        "Training": _trainings({robot: of("train", robot) | of("check", robot) for robot in ROBOTS}),
        "An iteration, in milliseconds": _iteration({robot: of("train", robot).get("pieces", {}) for robot in ROBOTS}),
        "Parts": _table(["part", "ending", "seconds", "tests"], map(_outcome, parts)),
        "Failures": "\n\n".join(_failure(part) for part in parts if part.ending not in ("done", "not run")) or "None.",
    }
    return "# robo-rl on a GPU\n" + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _steps(robots: dict[str, dict[str, float]]) -> str:
    """The target is judged with each engine at its own best number of robots."""
    rows = []
    for robot, rates in robots.items():
        by_engine = [{key: rate for key, rate in rates.items() if key.startswith(name)} for name in ("native", "warp")]
        for count in (key.split()[1] for key in by_engine[0]):
            rows.append([robot, count, *_compared(rates[f"native {count}"], rates.get(f"warp {count}")), ""])
        native, warp = (max(each.values(), default=None) for each in by_engine)
        is_whole = native and warp and len(by_engine[0]) == len(by_engine[1])
        verdict = _met(native >= TARGET_RATIO * warp) if native and warp and is_whole else UNMEASURED
        rows.append([robot, "best", *_compared(native, warp), f"{TARGET_RATIO} times: {verdict}"])
    return _table(["robot", "robots", "native", "MuJoCo Warp", "ratio", "target"], rows)


def _compared(native: float | None, warp: float | None) -> list[str]:
    return [_shown(native, ",.0f"), _shown(warp, ",.0f"), _shown(native / warp if native and warp else None, ".1f")]


def _trainings(robots: dict[str, dict[str, Any]]) -> str:
    rows = []
    for robot, found in robots.items():
        seconds, passed, target = found.get("seconds"), found.get("passed"), "none"
        if limit := TARGET_SECONDS.get(robot):
            is_missed = passed is False or (seconds or 0) > limit
            verdict = _met(not is_missed) if is_missed or (seconds and passed) else UNMEASURED
            target = f"passing in {limit} s: {verdict}"
        times = _shown(seconds, ".2f"), *(_shown(found.get(name), ".1f") for name in ("start-up", "the rest"))
        rows.append([robot, _shown(found.get("steps"), ","), *times, found.get("verdict", UNMEASURED), target])
    heads = ["robot", "steps", "training, s", "start-up, s", "judging and writing, s", "check", "target"]
    return _table(heads, rows)


def _iteration(robots: dict[str, dict[str, float]]) -> str:
    names = dict.fromkeys(name for pieces in robots.values() for name in pieces)
    rows = [[name, *(_shown(pieces.get(name), ".3f") for pieces in robots.values())] for name in names]
    return _table(["piece", *robots], rows) if rows else "Unmeasured."


def _outcome(part: Part) -> list[str]:
    counts = Counter(outcome.lower() for _, outcome in part.tests)
    return [part.name, part.ending, f"{part.seconds:.0f}", ", ".join(f"{n} {name}" for name, n in counts.items())]


def _failure(part: Part) -> str:
    failed = [f"{outcome} {name}" for name, outcome in part.tests if outcome in ("FAILED", "ERROR")]
    lines = [*failed, *part.output.splitlines()[-SHOWN_LINES:]]
    return f"### {part.name}: {part.ending}\n\n" + "\n".join(f"    {line[:300]}" for line in lines)


def _met(is_met: bool) -> str:
    return "met" if is_met else "missed"


def _shown(value: float | None, form: str) -> str:
    return UNMEASURED if value is None else format(value, form)


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [heads, ["---"] * len(heads), *rows])


def write_report(path: Path, stages: Sequence[Stage]) -> bool:
    """Writes it anew after each part. Says whether all were done."""
    parts = [part for stage in stages for part in stage.parts]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(report(parts))
    run(stages, lambda: path.write_text(report(parts)))
    return all(part.ending == "done" for part in parts)


def main() -> int:
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/gpu-report.md")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the parts are ended too
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        is_whole = write_report(path, plan(Path(folder)))
    print(f"{path.read_text().partition('## Failures')[0]}The whole report is {path}")
    return int(not is_whole)


if __name__ == "__main__":
    sys.exit(main())
