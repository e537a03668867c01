"""What only a real GPU can show. `make test-gpu` also runs the back end's functions and the engines' contract on it."""

import subprocess
import sys
import warnings
from importlib.util import find_spec
from itertools import pairwise

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import robo_rl
from gpu_trainings import (
    DEFAULTS,
    MOST_LAUNCHES,
    SMALL,
    assert_same_run,
    device_of,
    heavier_after,
    sorted_height,
    without_checkpoints,
    without_graphs,
)
from robo_rl.learn.run_folder import RunFolder
from support import TINY, flags

pytestmark = pytest.mark.gpu
ON_GPU = TINY | {"device": "cuda", "num_envs": 64}
COUNTED = 12  # iterations, in which each default training replays a graph


def waits_in_each_iteration(**settings):
    """But the first, which traces. Torch warns of each wait."""
    totals = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        def note(task, row):
            torch.cuda.set_sync_debug_mode("warn" if row["iteration"] < COUNTED else "default")
            totals.append(sum("called a synchronizing" in str(each.message) for each in caught))

        try:
            result = robo_rl.train(on_iteration=note, **settings)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return result, [after - before for before, after in pairwise(totals)]


@pytest.mark.parametrize("run", DEFAULTS)
def test_an_iteration_waits_once_and_is_the_same_without_graphs(run, monkeypatch, tmp_path, caplog):
    settings = DEFAULTS[run] | {"device": "cuda", "stop_after": COUNTED}
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    without_checkpoints(monkeypatch)
    captured, waits = waits_in_each_iteration(out=tmp_path / "captured", **settings)
    assert "CUDA graph" not in caplog.text and "not compiled" not in caplog.text
    assert replays and not any(row["faults"] for row in captured.history)
    without_graphs(monkeypatch)
    assert robo_rl.train(out=tmp_path / "plain", **settings).policy.read_bytes() == captured.policy.read_bytes()
    assert waits == [1] * (COUNTED - 1)


def test_few_kernels_are_launched_before_the_capture(monkeypatch, tmp_path):
    """One operation of torch may be several."""
    profiler = profile(activities=[ProfilerActivity.CUDA])

    def note(task, row):
        (profiler.start if row["iteration"] == 1 else profiler.stop)()

    without_checkpoints(monkeypatch)
    robo_rl.train("fly", out=tmp_path, device="cuda", stop_after=2, on_iteration=note)
    assert 0 < sum(event.device_type.name == "CUDA" for event in profiler.events()) <= MOST_LAUNCHES


def test_a_resume_is_exact(tmp_path):
    whole = robo_rl.train(out=tmp_path / "whole", device="cuda", **SMALL)
    robo_rl.train(out=tmp_path / "parts", device="cuda", stop_after=3, **SMALL)
    assert_same_run(robo_rl.train("fly", out=tmp_path / "parts", rewards=SMALL["rewards"], resume=True), whole)


def test_a_new_trace_drops_the_old_graph(tmp_path):
    result = robo_rl.train(out=tmp_path, device="cuda", stop_after=5, **SMALL | heavier_after(3))
    assert [row["rewards/bonus"] for row in result.history] == pytest.approx([0, 0, 0, 100, 100])


def test_a_task_with_a_gap_trains(tmp_path, caplog):
    rewards = [robo_rl.Reward("sorted", sorted_height, 1.0)]
    result = robo_rl.train(out=tmp_path, device="cuda", **SMALL | {"rewards": rewards})
    assert result.ending == "finished" and "is not compiled" in caplog.text and "CUDA graph" not in caplog.text


def test_auto_times_both_devices_and_changes_nothing_else(tmp_path, caplog):
    chosen = robo_rl.train(out=tmp_path / "auto", **SMALL)
    assert "as it should take" in caplog.text
    assert_same_run(chosen, robo_rl.train(out=tmp_path / "given", device=device_of(chosen), **SMALL))


@pytest.mark.parametrize("engine", ["native", "warp"])
@pytest.mark.parametrize("task", ["fly", "walk", "lift"])
def test_a_short_training_runs_and_resumes_on_the_cpu(task, engine, tmp_path):
    if engine == "warp" and not find_spec("mujoco_warp"):
        pytest.skip("mujoco_warp is not installed")
    settings = ON_GPU | {"engine": engine, "num_envs": 160}
    assert not any(row["faults"] for row in robo_rl.train(task, out=tmp_path, stop_after=2, **settings).history)
    assert robo_rl.train(task, out=tmp_path, resume=True, device="cpu").ending == "finished"


@pytest.mark.parametrize("run", ["go2", "g1", "crazyflie"])
def test_a_default_training_passes_its_check(run, tmp_path):
    policy = robo_rl.train(out=tmp_path, device="cuda", **DEFAULTS[run]).policy
    assert (report := robo_rl.check(policy)).passed, report.rows()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it takes two GPUs")
def test_two_gpus_keep_the_same_weights(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", "robo_rl"]
    subprocess.run([*launch, "train", "walk", "--out", tmp_path, *flags(ON_GPU)], check=True)
    state = RunFolder(tmp_path).load().state
    assert torch.equal(state["networks.weights"], state["worker1/networks.weights"])
