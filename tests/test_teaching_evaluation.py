"""Which policy a teaching run exports, and by what scores."""

import shutil

import numpy as np
import pytest
import torch

import robo_rl
from robo_rl.errors import InputError
from robo_rl.learn.tensor_files import read_tensors, write_tensors
from robo_rl.policy.verdicts import Verdict, record, verdicts_of
from robo_rl.teaching.actor import Trial
from robo_rl.teaching.learner import Learner
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.scores import Candidate, Scores, chance_better
from support import ROOT
from test_actor import LIFT, UP, bench

SAMPLE = ROOT / "tests" / "samples" / "teaching-scores-format-1.safetensors"


def scores_of(start, *learned):
    candidates = [Candidate(n, 100 * n, torch.full((3,), float(n)), *score) for n, score in enumerate(learned, 1)]
    return Scores({"world": 1}, start and Candidate(0, 0, None, *start), candidates)


def quiet(share):
    pass


@pytest.mark.parametrize("scores", [(0, 0, 0, 0), (10, 10, 7, 10), (3, 5, 0, 5), (70, 80, 78, 80), (0, 0, 1, 5)])
def test_the_chance_of_being_better_is_that_of_drawn_rates(scores):
    one, other = Candidate(1, 1, None, *scores[:2]), Candidate(0, 0, None, *scores[2:])
    rng = np.random.default_rng(0)
    rates = [rng.beta(each.successes + 1, each.trials - each.successes + 1, 100_000) for each in (one, other)]
    assert chance_better(one, other) == pytest.approx((rates[0] > rates[1]).mean(), abs=0.005)


@pytest.mark.parametrize(
    ("start", "learned", "best"),
    [
        ((78, 80), [(60, 80)], 0),
        ((78, 80), [(80, 80)], 0),  # luck would do that
        ((60, 80), [(78, 80), (72, 80)], 1),
        ((0, 5), [(10, 10), (10, 10)], 2),
        ((0, 5), [(5, 10), (0, 0)], 1),
        ((0, 5), [(0, 0)], 0),
        (None, [(0, 5), (0, 0)], 2),
        (None, [(9, 10), (1, 1)], 1),
    ],
)
def test_the_best_has_the_highest_score_and_has_beaten_the_start_beyond_luck(start, learned, best):
    scores = scores_of(start, *learned)
    assert scores.best.number == best
    assert scores.with_candidate(999, torch.zeros(3)).best.number in (best, 3 if start is None else best)


def test_in_another_world_the_winner_stands_until_it_does_worse():
    scores = scores_of((0, 5), (9, 10), (1, 6)).under({"world": 2})
    assert [(candidate.number, candidate.trials) for candidate in scores.candidates] == [(0, 0), (1, 0)]
    assert scores.best.number == 1
    scores.start.successes = scores.start.trials = 3
    assert scores.best is scores.start


def test_stored_scores_open_and_damaged_ones_are_named(tmp_path):
    scores = Scores.load(SAMPLE, 3)
    assert scores == scores_of((0, 5), (9, 10), (1, 6)) and scores.best.weights.tolist() == [1, 1, 1]
    weights, header = read_tensors(SAMPLE)
    for change in ({"successes": 11}, {"trials": "many"}, {"number": 7}, {"updates": None}):
        write_tensors(tmp_path / "scores", weights, header | {"entrants": [header["entrants"][1] | change]})
        with pytest.raises(InputError, match="scores does not fit"):
            Scores.load(tmp_path / "scores", 3)
    with pytest.raises(InputError, match="another network's"):
        Scores.load(SAMPLE, 4)
    scores.save(file := tmp_path / "scores")
    assert Scores.load(file, 3) == scores
    file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match="damaged"):
        Scores.load(file, 3)


@pytest.mark.slow
def test_a_spoiled_policy_is_not_exported_but_a_better_one_is(tmp_path):
    with bench(tmp_path / "run", "lift-so101", trials=5) as it:
        learner = Learner(TeachingRun.open(it.run.path, LIFT, 16), it.dataset)
    evaluation, method = learner.evaluation, learner.method
    method.averaged[-15:-10], method.updates = 9.0, 1  # the biases of the mean: it flies off with open fingers
    spoiled, scores = method.averaged.clone(), evaluation.export({}, quiet)
    assert scores.start.successes >= 4 and scores.learned[0].successes == 0 and evaluation.trust > 0.8
    assert it.run.policy_file.read_bytes() == robo_rl.load_policy("lift-so101").content
    assert robo_rl.load_policy(it.run.latest_file).metadata.provenance["updates"] == 1
    assert f"starting one: {scores.start.successes} of 5 trials" in scores.summary()

    evaluation.scores.start = Candidate(0, 0, spoiled, 0, 5)
    method.averaged[:], method.updates = 0.0, 2
    evaluation.export({}, quiet)
    told = robo_rl.load_policy(it.run.policy_file).metadata.provenance
    assert told["updates"] == 2 and told["evaluation"]["best"]["successes"] >= 4
    assert "The starting policy: 0 of 5 trials" in told["evaluation"]["summary"]
    assert Learner(it.run, it.dataset).evaluation.scores == evaluation.scores
    shifted = TeachingRun.open(it.run.path, LIFT, 1, changes={"randomize.object_offset": [0.02, 0, 0]})
    assert [candidate.trials for candidate in Learner(shifted, it.dataset).evaluation.scores.candidates] == [0, 0]


@pytest.mark.slow
def test_on_a_robot_episodes_of_practice_are_the_trials(tmp_path):
    with bench(tmp_path / "run", "lift-so101", reward="operator") as it:
        learner = Learner(it.run, it.dataset, first_trial=0)
        evaluation = learner.evaluation

        def episode(mark, motion=None):
            """Returns the candidate whose trial it was."""
            number = evaluation.on_trial
            weights = next(
                (candidate.weights for candidate in evaluation.scores.candidates if candidate.number == number), None
            )
            it.actor.wanted_trial = None if number is None else Trial(number, it.run.new_actor(weights))
            trial = it.tick(1, "practise")["trial"]
            it.tick(motion=motion)
            it.tick(2, mark)
            learner.read_episodes()
            learner.method.update(learner.replay)
            evaluation.advance([*learner.replay.episodes], quiet)
            return trial

        assert evaluation.trust == 1
        ends = [("failure",), ("reset",), ("discard",), ("success", UP), ("failure",), ("failure",)]
        assert [episode(*end) for end in ends] == [0] * 6
        assert evaluation.scores.start.score == "0 of 5 trials" and evaluation.trust < 0.2
        assert evaluation.export({}, quiet).best is evaluation.scores.start  # nothing else has been tried

        newest = evaluation.scores.learned[-1]
        assert newest.updates > 3 and [episode("success") for _ in range(6)] == [None, newest.number] * 3
        assert evaluation.export({}, quiet).best is newest and newest.score == "3 of 3 trials"
        assert robo_rl.load_policy(it.run.policy_file).metadata.provenance["updates"] == newest.updates
        rows = it.dataset.episode(0).columns
    first = {name: values[:1] for name, values in rows.items()} | robo_rl.load_policy("lift-so101").initial_state(1)
    unexplored = robo_rl.load_policy("lift-so101").step(first)["joint_target"][0]
    assert rows["policy_action"][0] == pytest.approx(unexplored, abs=0.015)
    later = Learner(it.run, it.dataset, first_trial=12)  # the arm may have changed since
    later.read_episodes()
    later.evaluation.advance([*later.replay.episodes], quiet)
    assert later.evaluation.on_trial == 0 and later.evaluation.scores.best.number == newest.number


@pytest.mark.slow
def test_an_unchanged_policy_keeps_its_verdicts(tmp_path):
    (file := tmp_path / "mine.onnx").write_bytes(robo_rl.load_policy("lift-so101").content)
    record(robo_rl.load_policy(file), Verdict(seed=77))
    TeachingRun.begin(tmp_path / "run", LIFT, {}, file, None, 1).save(exists=False)
    (run := TeachingRun.open(tmp_path / "run", LIFT, 1)).export(None, {})
    record(robo_rl.load_policy(run.policy_file), Verdict(("success",), seed=78))
    run.export(None, {})
    assert [verdict.seed for verdict in verdicts_of(robo_rl.load_policy(run.policy_file))][-2:] == [77, 78]


@pytest.mark.slow
def test_a_run_that_has_no_scores_starts_from_what_it_had_learned(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "samples" / "teaching-format-1", tmp_path / "run")
    learner = Learner(TeachingRun.open(out, LIFT, 1), robo_rl.Dataset(out))
    assert (
        torch.equal(learner.evaluation.scores.best.weights, learner.method.averaged) and learner.evaluation.trust == 0
    )
