"""A training goes on in rounds until its policy is good, and says so if it never is."""

import pytest
import torch

import robo_rl
from robo_rl.cli.main import main
from robo_rl.learn import train as training
from robo_rl.learn.quality import Quality
from robo_rl.learn.resolving import resolve
from robo_rl.learn.run_folder import RunFolder
from robo_rl.tasks import task_class
from robo_rl.tasks.locomotion.advice import FOR_WALKING
from robo_rl.tasks.locomotion.trials import WalkTrials
from robo_rl.trials.metric import Metric
from support import ROOT, TINY

pytestmark = pytest.mark.slow

ROUNDS = TINY | {"ppo.iterations": 2, "ppo.most_iterations": 5}


def judging(monkeypatch, good_from, best=None):
    """Gives the iterations of the policy files that were judged."""
    judged = []

    def quality_of(policy, task):
        judged.append(policy.metadata.training.iterations)
        strain = 0.5 if judged[-1] >= good_from else 0.95 if judged[-1] == best else 0.99
        return Quality(judged[-1], {}, strain, True, None)

    monkeypatch.setattr(training, "quality_of", quality_of)
    return judged


@pytest.mark.parametrize(("good_from", "ends"), [(0, [2]), (3, [2, 4]), (99, [2, 4, 5])])
def test_it_ends_at_the_first_good_round_or_the_last(tmp_path, monkeypatch, good_from, ends):
    judged = judging(monkeypatch, good_from)
    result = robo_rl.train("walk", out=tmp_path, **ROUNDS)
    assert (judged, len(result.history), result.ending) == (ends, ends[-1], "finished")
    assert not robo_rl.load_policy(tmp_path).metadata.training.was_stopped


@pytest.mark.parametrize("stop", [2, 3])
def test_a_run_that_is_stopped_between_or_within_rounds_resumes_exactly(tmp_path, monkeypatch, stop):
    judging(monkeypatch, 99)
    robo_rl.train("walk", out=tmp_path / "whole", **ROUNDS)
    assert robo_rl.train("walk", out=tmp_path / "cut", stop_after=stop, **ROUNDS).ending == "stopped"
    assert robo_rl.load_policy(tmp_path / "cut").metadata.training.iterations == 2
    robo_rl.train("walk", out=tmp_path / "cut", resume=True)
    assert torch.equal(*(RunFolder(tmp_path / name).load().state["networks.weights"] for name in ("whole", "cut")))


@pytest.mark.parametrize(("best", "stop"), [(2, None), (4, None), (2, 3)])
def test_the_best_round_gives_the_policy(tmp_path, monkeypatch, best, stop):
    judging(monkeypatch, 99, best)
    result = robo_rl.train("walk", out=tmp_path, stop_after=stop, **ROUNDS)
    result = robo_rl.train("walk", out=tmp_path, resume=True) if stop else result
    assert len(result.history) == 5
    assert result.quality.iteration == robo_rl.load_policy(tmp_path).metadata.training.iterations == best
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["policy.onnx"]


@pytest.mark.parametrize(("stated", "last"), [({}, 840), ({"ppo.iterations": 50}, 50), ({"ppo.most_iterations": 9}, 9)])
def test_a_stated_number_of_iterations_is_kept(stated, last):
    assert resolve(task_class("walk"), None, stated, resume=False)[0].ppo.last_iteration == last


@pytest.mark.parametrize("task", ["walk", str(ROOT / "examples" / "cart_pole.py")])
def test_a_run_that_ends_badly_says_so_and_keeps_its_files(tmp_path, capsys, task):
    flags = ["--num-envs", "8", "--threads", "1", "--ppo.iterations", "1", "--ppo.most-iterations", "2"]
    limp = ["--guided-stride", "0", "--guided-lift", "0"] * (task == "walk")
    assert main(["train", task, "--out", str(tmp_path), *flags, *limp]) == 1
    said = " ".join(capsys.readouterr().err.split())
    assert "goes on to iteration 2" in said and "ended badly" in said and "Likely cause" in said
    assert robo_rl.load_policy(tmp_path).metadata.training.iterations in (1, 2)


def test_a_failed_check_names_a_cause_and_a_remedy(tmp_path):
    policy = robo_rl.train(
        "walk", out=tmp_path, guided_lift=0, guided_load=0, max_forward=3, stop_after=2, **TINY
    ).policy
    assert "stopped early, at iteration 2" in " ".join(robo_rl.check(policy, engine="native").notes)
    report = robo_rl.check(robo_rl.train("walk", out=tmp_path, resume=True).policy, engine="native")
    first = next(name for name in FOR_WALKING if name in report.failed)
    assert str(FOR_WALKING[first]) in report.notes


def test_of_two_rounds_that_miss_one_limit_that_with_fewer_falls_is_better():
    def falling(count, strain):
        return Quality(1, {"stress_falls": Metric(count, "max", 0, "trials", "fell")}, strain, True, None)

    assert falling(1, 0.9).rank > falling(4, 0.7).rank


def test_rounds_are_judged_on_ground_midway_in_the_trainings_range(tmp_path, monkeypatch):
    found, run = [], WalkTrials.run

    def noting(trials, *arguments):
        with trials.simulation() as simulation:
            simulation.start()
            found.append(float(simulation.engine.contact_stiffness.mean()))
        return run(trials, *arguments)

    monkeypatch.setattr(WalkTrials, "run", noting)
    monkeypatch.setattr("robo_rl.trials.trials.Trials.count_between_rounds", property(lambda trials: trials.count))
    robo_rl.train("walk", out=tmp_path, **ROUNDS | {"ppo.most_iterations": 2, "randomize.contact_stiffness": [1, 5]})
    assert found == [3.0]
