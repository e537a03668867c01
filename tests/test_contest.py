"""Which policy a teaching run exports, and by what scores."""

import shutil

import numpy as np
import pytest
import torch

import robo_rl
from robo_rl.errors import InputError
from robo_rl.policy.verdicts import Verdict, record, verdicts_of
from robo_rl.teaching.actor import Trial
from robo_rl.teaching.learner import Learner
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.scoreboard import Entrant, Scoreboard, chance_better
from robo_rl.teaching.tensor_files import read_tensors, write_tensors
from support import ROOT
from test_actor import UP, bench

SAMPLE = ROOT / "tests" / "samples" / "teaching-scores-format-1.safetensors"


def board_of(start, *learned):
    entrants = [Entrant(n, 100 * n, torch.full((3,), float(n)), *score) for n, score in enumerate(learned, 1)]
    return Scoreboard({"world": 1}, start and Entrant(0, 0, None, *start), entrants)


def quiet(share):
    pass


@pytest.mark.parametrize("scores", [(0, 0, 0, 0), (10, 10, 7, 10), (3, 5, 0, 5), (70, 80, 78, 80), (0, 0, 1, 5)])
def test_the_chance_of_being_better_is_that_of_drawn_rates(scores):
    one, other = Entrant(1, 1, None, *scores[:2]), Entrant(0, 0, None, *scores[2:])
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
    board = board_of(start, *learned)
    assert board.best.number == best
    assert board.with_entrant(999, torch.zeros(3)).best.number in (best, 3 if start is None else best)


def test_in_another_world_the_winner_stands_until_it_does_worse():
    board = board_of((0, 5), (9, 10), (1, 6)).under({"world": 2})
    assert [(entrant.number, entrant.trials) for entrant in board.entrants] == [(0, 0), (1, 0)]
    assert board.best.number == 1
    board.start.successes = board.start.trials = 3
    assert board.best is board.start


def test_stored_scores_open_and_damaged_ones_are_named(tmp_path):
    board = Scoreboard.load(SAMPLE, 3)
    assert board == board_of((0, 5), (9, 10), (1, 6)) and board.best.weights.tolist() == [1, 1, 1]
    weights, header = read_tensors(SAMPLE)
    for change in ({"successes": 11}, {"trials": "many"}, {"number": 7}, {"updates": None}):
        write_tensors(tmp_path / "scores", weights, header | {"entrants": [header["entrants"][1] | change]})
        with pytest.raises(InputError, match="scores does not fit"):
            Scoreboard.load(tmp_path / "scores", 3)
    with pytest.raises(InputError, match="another network's"):
        Scoreboard.load(SAMPLE, 4)
    board.save(file := tmp_path / "scores")
    assert Scoreboard.load(file, 3) == board
    file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    with pytest.raises(InputError, match="damaged"):
        Scoreboard.load(file, 3)


@pytest.mark.slow
def test_a_spoiled_policy_is_not_exported_but_a_better_one_is(tmp_path):
    with bench(tmp_path / "run", "lift-so101", trials=5) as it:
        learner = Learner(Lesson.open(it.lesson.path, 16), it.dataset)
    contest, method = learner.contest, learner.method
    method.averaged[-15:-10], method.updates = 9.0, 1  # the biases of the mean: it flies off with open fingers
    spoiled, board = method.averaged.clone(), contest.export({}, quiet)
    assert board.start.successes >= 4 and board.learned[0].successes == 0 and contest.trust > 0.8
    assert it.lesson.policy_file.read_bytes() == robo_rl.load_policy("lift-so101").content
    assert robo_rl.load_policy(it.lesson.latest_file).metadata.provenance["updates"] == 1
    assert f"starting one: {board.start.successes} of 5 trials" in board.summary()

    contest.board.start = Entrant(0, 0, spoiled, 0, 5)
    method.averaged[:], method.updates = 0.0, 2
    contest.export({}, quiet)
    told = robo_rl.load_policy(it.lesson.policy_file).metadata.provenance
    assert told["updates"] == 2 and told["evaluation"]["best"]["successes"] >= 4
    assert "The starting policy: 0 of 5 trials" in told["evaluation"]["summary"]
    assert Learner(it.lesson, it.dataset).contest.board == contest.board
    shifted = Lesson.open(it.lesson.path, 1, changes={"randomize.object_offset": [0.02, 0, 0]})
    assert [entrant.trials for entrant in Learner(shifted, it.dataset).contest.board.entrants] == [0, 0]


@pytest.mark.slow
def test_on_a_rig_episodes_of_practice_are_the_trials(tmp_path):
    with bench(tmp_path / "run", "lift-so101", reward="operator") as it:
        learner = Learner(it.lesson, it.dataset, first_trial=0)
        contest = learner.contest

        def episode(mark, motion=None):
            """Returns the entrant whose trial it was."""
            number = contest.on_trial
            weights = next((entrant.weights for entrant in contest.board.entrants if entrant.number == number), None)
            it.actor.wanted_trial = None if number is None else Trial(number, it.lesson.new_actor(weights))
            trial = it.tick(1, "practise")["trial"]
            it.tick(motion=motion)
            it.tick(2, mark)
            learner.read_episodes()
            learner.method.update(learner.replay)
            contest.advance([*learner.replay.episodes], quiet)
            return trial

        assert contest.trust == 1
        ends = [("failure",), ("reset",), ("discard",), ("success", UP), ("failure",), ("failure",)]
        assert [episode(*end) for end in ends] == [0] * 6
        assert contest.board.start.score == "0 of 5 trials" and contest.trust < 0.2
        assert contest.export({}, quiet).best is contest.board.start  # nothing else has been tried

        newest = contest.board.learned[-1]
        assert newest.updates > 3 and [episode("success") for _ in range(6)] == [None, newest.number] * 3
        assert contest.export({}, quiet).best is newest and newest.score == "3 of 3 trials"
        assert robo_rl.load_policy(it.lesson.policy_file).metadata.provenance["updates"] == newest.updates
        rows = it.dataset.episode(0).columns
    first = {name: values[:1] for name, values in rows.items()} | robo_rl.load_policy("lift-so101").initial_state(1)
    unexplored = robo_rl.load_policy("lift-so101").step(first)["joint_target"][0]
    assert rows["policy_action"][0] == pytest.approx(unexplored, abs=0.015)
    later = Learner(it.lesson, it.dataset, first_trial=12)  # the arm may have changed since
    later.read_episodes()
    later.contest.advance([*later.replay.episodes], quiet)
    assert later.contest.on_trial == 0 and later.contest.board.best.number == newest.number


@pytest.mark.slow
def test_an_unchanged_policy_keeps_its_verdicts(tmp_path):
    (file := tmp_path / "mine.onnx").write_bytes(robo_rl.load_policy("lift-so101").content)
    record(robo_rl.load_policy(file), Verdict(seed=77))
    Lesson.begin(tmp_path / "run", "lift", {}, file, None, 1).save(exists=False)
    (lesson := Lesson.open(tmp_path / "run", 1)).export(None, {})
    record(robo_rl.load_policy(lesson.policy_file), Verdict(("success",), seed=78))
    lesson.export(None, {})
    assert [verdict.seed for verdict in verdicts_of(robo_rl.load_policy(lesson.policy_file))][-2:] == [77, 78]


@pytest.mark.slow
def test_a_run_that_has_no_scores_starts_from_what_it_had_learned(tmp_path):
    out = shutil.copytree(ROOT / "tests" / "samples" / "teaching-format-1", tmp_path / "run")
    learner = Learner(Lesson.open(out, 1), robo_rl.Dataset(out))
    assert torch.equal(learner.contest.board.best.weights, learner.method.averaged) and learner.contest.trust == 0
