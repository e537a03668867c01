"""`make bench-gpu` without a GPU: its runner on made-up parts, and its real parts on the pretended GPU."""

import importlib
import json
import sys
import time
from functools import partial

import pytest
import torch

import robo_rl
from gpu_trainings import SMALL
from robo_rl import benchmark
from robo_rl.compiler import cuda
from support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu_report")


def saying(runner, figures):
    return f"print({runner.FIGURES + json.dumps(figures)!r})"


def test_it_goes_on_past_a_failure_and_a_hang_and_keeps_their_figures(runner, monkeypatch, tmp_path):
    def part(name, *lines):
        return runner.Part(name, [sys.executable, "-c", "\n".join(lines)], tmp_path / f"{name}.log")

    path = tmp_path / "report.md"
    monkeypatch.setattr(runner, "NEEDED", ("json", "not_installed"))
    rates = {"native 8": 50, "native 64": 420, "warp 8": 20, "warp 64": 10}
    failing = part("tests", "print('a.py::one PASSED\\na.py::two[x y] FAILED')", "raise OSError('no driver')")
    hanging = part("step go2", saying(runner, rates), "import time", "time.sleep(60)")
    reading = part("train go2", f"assert 'no driver' in open({str(path)!r}).read()", saying(runner, {"seconds": 2.5}))
    checks = [part(f"check {robot}", saying(runner, {"passed": robot == "go2"})) for robot in ("go2", "g1")]
    started = time.monotonic()
    assert not runner.write_report(path, [runner.Stage([failing, hanging], 3), runner.Stage([reading, *checks], 30)])
    assert time.monotonic() - started < 30
    assert [each.ending for each in (failing, hanging, reading)] == ["failed with code 1", "out of time", "done"]
    for text in (
        *("| missing packages | not_installed |", "1 passed, 1 failed", "FAILED a.py::two[x y]"),
        *("| go2 | best | 420 | 20 | 21.0 | 20 times: met |", "20 times: unmeasured"),
        *("passing in 3 s: met", "passing in 10 s: missed"),
    ):
        assert text in path.read_text()


def test_the_plan_ends_within_eight_minutes(runner, tmp_path):
    limits = [stage.until for stage in runner.plan(tmp_path)]
    assert limits == sorted(limits) and limits[-1] < 8 * 60 - 10


@pytest.mark.long
def test_each_part_runs_on_the_pretended_gpu(runner, gpu, monkeypatch, tmp_path, capsys):
    parts, stepper = importlib.import_module("gpu_parts"), benchmark.warp_stepper
    small = {name: value for name, value in SMALL.items() if name != "task"}
    monkeypatch.setattr(cuda, "BLOCKS", (32,))
    monkeypatch.setattr(robo_rl, "train", partial(robo_rl.train, **small))
    monkeypatch.setattr(robo_rl, "check", partial(robo_rl.check, trials=4))
    monkeypatch.setattr(benchmark, "GPU_SIZES", (2, 4))
    monkeypatch.setattr(benchmark, "warp_stepper", lambda model, count, _: stepper(model, count, torch.device("cpu")))
    monkeypatch.setattr(parts, "TIMED_ITERATIONS", 2)
    monkeypatch.setattr(parts, "SECONDS_PER_RATE", 0.01)
    planned = [part for stage in runner.plan(tmp_path) for part in stage.parts if not part.name.startswith("tests")]
    for job in dict.fromkeys(part.command[2] for part in planned):  # the Crazyflie stands in for every robot
        parts.JOBS[job]("crazyflie", tmp_path / "run")
        output = capsys.readouterr().out
        for part in (part for part in planned if part.command[2] == job):
            part.log.write_text(output)
    report = runner.report(planned)
    assert "nmeasured" not in report and "| update |" in report and "a pretence" in report
