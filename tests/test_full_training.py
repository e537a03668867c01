"""Default trainings, judged in MuJoCo. One seed of `walk` and `reach` always runs, the rest under `make test-long`.

The number of threads changes the rounding, and so the policy. They use one, to be the same on any number of cores.
"""

import runpy
import sys
from functools import partial

import pytest

import robo_rl
from support import ROOT, TINY

pytestmark = pytest.mark.slow

RUNS = [
    pytest.param(task, file, seed, marks=[pytest.mark.long] * ((task, seed) != ("walk", 0)))
    for task, file in (("walk", "go2/go2.xml"), ("fly", None))
    for seed in range(3)
]
# What the exported file must reach. Stated here, so that easing a limit of `check` can't hide a worse learner.
AT_MOST = {
    "walk": {"falls": 0, "stress_falls": 0, "speed_error": 0.07, "turn_error": 0.08, "standing_speed": 0.02},
    "fly": {"hover_error": 0.04, "figure_eight_rmse": 0.12, "steady_offset": 0.02},
}
AT_LEAST = {"walk": {"foot_lift": 0.038}, "fly": {"recovered": 0.99}}


@pytest.mark.parametrize(("task", "file", "seed"), RUNS)
def test_default_training_passes_its_check(vendor, tmp_path, task, file, seed):
    robot = file and vendor(file)
    result = robo_rl.train(task, robot, tmp_path, seed=seed, threads=1)
    assert not any(row["faults"] for row in result.history)
    report = robo_rl.check(result.policy, robot)
    assert report.engine == "mujoco" and report.trials >= 50
    for name, most in AT_MOST[task].items():
        assert report.metrics[name].value <= most, name
    for name, least in AT_LEAST[task].items():
        assert report.metrics[name].value >= least, name
    assert report.passed, report.rows()


@pytest.mark.long
@pytest.mark.parametrize(
    ("robot", "judged_on", "settings"),
    [
        ("go2/go2.urdf", "go2/go2.xml", {}),
        (ROOT / "tests" / "robots" / "hexapod.urdf.xacro", None, {}),
        ("g1", "g1/g1_29dof.xml", {}),
        ("go2", None, {"terrain": "rough"}),
        ("go2", None, {"terrain": "rough", "height_scan": True}),
    ],
)
def test_other_robots_and_terrain_need_no_tuning(vendor, tmp_path, robot, judged_on, settings):
    policy = robo_rl.train("walk", vendor(robot) if robot == "go2/go2.urdf" else robot, tmp_path, seed=1, **settings)
    metrics = robo_rl.check(policy.policy, judged_on and vendor(judged_on)).metrics
    assert all(metric.passed for name, metric in metrics.items() if not name.startswith(("standing", "stress"))), (
        metrics
    )


@pytest.mark.parametrize("task", ["reach", *(pytest.param(task, marks=pytest.mark.long) for task in ("lift", "push"))])
def test_an_arm_learns_its_task(tmp_path, task):
    policy = robo_rl.train(task, out=tmp_path, seed=1, threads=1, **{"num_envs": 96} if task == "reach" else {}).policy
    metrics = robo_rl.check(policy, trials=40).metrics
    assert metrics["success"].value >= 0.9
    assert metrics["tool_speed"].value <= 0.3


def test_example_script_adds_its_reward_term(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train_quiet_walk.py", str(tmp_path)])
    monkeypatch.setattr(robo_rl, "train", partial(robo_rl.train, **TINY))
    monkeypatch.setattr(robo_rl, "check", partial(robo_rl.check, trials=2, engine="native"))
    runpy.run_path(str(ROOT / "sim" / "train_quiet_walk.py"), run_name="__main__")
    assert robo_rl.inspect(tmp_path)["provenance"]["reward_terms"]["hard_landing"] < 0
    assert "rewards/hard_landing" in (tmp_path / "metrics.csv").read_text()
