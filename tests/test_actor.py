"""The teaching loop tick by tick, on the simulator and its supervisor, with no clock."""

import io
import json
import random
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import robo_rl
from robo_rl.control.safety.settings import Safety
from robo_rl.errors import InputError
from robo_rl.learn.tensor_files import write_tensors
from robo_rl.tasks import find_task
from robo_rl.teaching import protocol
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.classifier import Classifier, load_classifier, train_classifier
from robo_rl.teaching.controls import SILENCE, Controls
from robo_rl.teaching.episode_log import EpisodeLog
from robo_rl.teaching.learner import Learner
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.sim_environment import SimEnvironment
from robo_rl.teaching.task_state import HIDDEN
from robo_rl.teaching.views import Views

pytestmark = pytest.mark.slow

LIFT = find_task("lift")
UP = [0, 0, 1, 0, 0]


@contextmanager
def bench(out, policy=None, task="lift", safety=None, **settings):
    run, controls = (
        TeachingRun.begin(out, find_task(task), {"learner.width": 16, **settings}, policy, None, 1),
        Controls(),
    )
    dataset = run.save(exists=False)
    with (
        closing(SimEnvironment(run, safety or Safety(), lambda ended: None, 0)) as environment,
        dataset.recording() as journal,
        closing(EpisodeLog(dataset, journal, controls.halt)) as log,
    ):
        actor = Actor(run, run.task, controls, log, None)
        environment.begin(actor, lambda: None)

        def tick(count=1, *steps, motion=None):
            for step in steps:
                controls.request(step)
            for _ in range(count):
                controls.drive(motion) if motion else controls.release()
                environment.tick()
            log.wait()
            return actor.state

        tick(5)
        yield SimpleNamespace(
            run=run, controls=controls, dataset=dataset, environment=environment, actor=actor, tick=tick, log=log
        )


def test_a_row_holds_the_policys_the_operators_and_the_executed_action(tmp_path):
    """With a limit between them, each differs from the others."""
    with bench(tmp_path / "run", safety=Safety(torque_share=0.3)) as it:
        it.run.teaching.act = lambda action, memory: (memory[:, 6:12] + 0.01, action)
        it.run.teaching.steer = lambda motion, readings, memory: memory[:, 6:12] + 0.09
        it.tick(1, "practise")
        it.tick(motion=UP)
        it.tick()
        it.tick(2, "reset")
        rows = it.dataset.episode(0).columns
    policy, operator, executed = (
        (rows[f"{name}_action"] - rows["joint_pos"])[:, 0] for name in ("policy", "operator", "executed")
    )
    assert rows["intervention"].tolist() == [False, True, False, False]
    assert (policy[1], operator[1], executed[1]) == pytest.approx((0.01, 0.09, 0.3 * 2.94 / 17.8), abs=1e-5)
    assert executed[2] == pytest.approx(0.01, abs=1e-5) and np.isnan(operator[2])


def test_learning_uses_what_was_executed(tmp_path):
    with bench(tmp_path / "run") as it:
        it.tick(3, "practise")
        it.tick(4, motion=[0, 0, -0.6, 0, 0])
        it.tick(2, "failure")
        learner = Learner(it.run, it.dataset)
        learner.read_episodes()
        steps, rows = learner.replay.episodes[0], it.dataset.episode(0).columns
    assert steps.by_operator.tolist() == [False] * 3 + [True] * 4
    assert torch.equal(steps.action[:3], torch.tensor(rows["network_action"][:3]))
    assert steps.action[3:, :3].numpy() == pytest.approx(np.array([[0, 0, -0.6]] * 4), abs=0.15)


def test_a_takeover_and_its_end_each_take_effect_on_the_next_tick(tmp_path):
    with bench(tmp_path / "run") as it:
        assert [it.tick(1, "practise")["driver"], it.tick(motion=UP)["driver"], it.tick()["driver"]] == [
            "policy",
            "operator",
            "policy",
        ]


def test_silence_in_a_takeover_holds_the_arm_and_does_not_hand_back(tmp_path):
    with bench(tmp_path / "run") as it:
        it.tick(2, "practise", motion=[1, 0, 0, 0, 0])
        target = it.environment.supervisor.frame.command.joint_target.copy()
        it.controls.takeover = it.controls.takeover._replace(heard=it.controls.takeover.heard - 1.1 * SILENCE)
        it.environment.tick()
        assert (it.tick(10)["mode"], it.actor.driver) == ("pause", "nobody")
        assert it.environment.supervisor.frame.command.joint_target == pytest.approx(target, abs=1e-6)


def test_after_a_pause_the_operator_must_let_go_first(tmp_path):
    with bench(tmp_path / "run") as it:
        it.tick(3, "practise", motion=UP)
        it.controls.halt(None)
        assert it.tick(3, motion=UP)["driver"] == "nobody"
        it.tick()
        assert it.tick(3, motion=UP)["driver"] == "operator"
        it.tick(2, "practise")
        it.tick(2, "failure")
        assert [(len(episode), episode.outcome) for episode in it.dataset] == [(3, "cut"), (3, "failure")]  # no gap


def test_the_arm_follows_a_leaders_changes_and_not_its_pose(tmp_path):
    with bench(tmp_path / "run") as it:
        joints, start = it.run.task.robot.default_pos + np.array([0.5, 0, 0, 0, 0, 0]), np.array(it.tick(20)["tool"])
        it.actor.leader, ends = SimpleNamespace(joints=lambda: joints), []
        for turn in (0.0, 0.1 * np.sign(start[1])):
            joints[0] += turn
            for _ in range(12):
                it.controls.drive(None)
                it.environment.tick()
            ends.append(np.linalg.norm(it.actor.state["tool"] - start))
    assert ends[0] < 0.008 and 0.012 < ends[1] < 0.03


def test_a_script_never_takes_the_arm_from_an_operator(tmp_path):
    with bench(tmp_path / "run", reset="scripted", episode_seconds=1) as it:
        assert it.tick(20, "demonstrate", motion=UP)["rows"] == 20
        it.tick(15, motion=UP)
        assert (it.tick(3)["stage"], it.actor.driver) == ("waiting", "nobody")


def test_an_emergency_stop_latches_and_keeps_the_episode(tmp_path):
    with bench(tmp_path / "run") as it:
        it.tick(4, "practise")
        it.environment.stop("a test")
        before = it.tick(5, motion=UP)["tick"]
        assert it.environment.status() == ("safe", "a test") and it.tick(3, motion=UP)["tick"] == before
        it.environment.arm()
        assert it.tick(2)["mode"] == "pause" and it.environment.status()[0] == "run"
        assert [(len(episode), episode.outcome) for episode in it.dataset] == [(3, "cut")]


def test_a_takeover_with_no_direction_holds_the_arm_even_outside_the_box(tmp_path):
    with bench(tmp_path / "run") as it:
        it.run.controller.high[2] = it.actor.state["tool"][2] - 0.02
        target = it.environment.supervisor.frame.command.joint_target.copy()
        assert it.tick(5, "practise", motion=[0.03, 0, 0, 0, 0])["driver"] == "operator"
        assert it.environment.supervisor.frame.command.joint_target == pytest.approx(target, abs=1e-6)


@pytest.mark.parametrize("cause", ["pause", "camera", "stop"])
def test_a_reset_that_is_interrupted_waits_for_the_operator(tmp_path, cause):
    with bench(tmp_path / "run", reset="scripted") as it:
        it.tick(3, "practise")
        assert it.tick(3, "reset")["driver"] == "script"
        sensed = it.environment._sensed
        if cause == "camera":
            it.environment._sensed = lambda: replace(sensed(), blind="a camera is silent")
        elif cause == "stop":
            it.environment.stop("a test"), it.environment.arm()
        else:
            it.controls.halt(None)
        assert it.tick()["mode"] == "pause"
        it.environment._sensed = sensed
        assert (it.tick(3, "practise")["stage"], it.actor.driver) == ("waiting", "nobody")


def test_a_mark_that_comes_just_too_late_is_not_the_next_episodes(tmp_path):
    with bench(tmp_path / "run", episode_seconds=2) as it:
        it.tick(24, "practise")
        it.tick(10, "success")
        assert "had already ended" in it.controls.notes[-1][1]
        it.tick(2, "failure")
        assert [episode.outcome for episode in it.dataset] == ["cut", "failure"]


@pytest.mark.parametrize(("first", "second"), [("success", "success"), ("failure", "discard"), ("reset", "reset")])
def test_a_double_press_ends_one_episode(tmp_path, first, second):
    with bench(tmp_path / "run") as it:
        it.tick(3, "practise")
        it.tick(5, first)
        assert it.tick(3, second)["rows"] > 4 and "had already ended" in it.controls.notes[-1][1]
        assert [entry["kept"] for entry in it.log.history()] == [True]


def test_a_demonstration_succeeds_with_the_controls_let_go(tmp_path):
    with bench(tmp_path / "run") as it:
        it.actor.detector.goal_holds = lambda *_: True
        it.tick(2, "demonstrate", motion=UP)
        it.tick(12)
        assert [(len(episode), episode.outcome) for episode in it.dataset] == [(11, "success")]


@pytest.mark.parametrize("task", ["reach", "push"])
def test_the_other_tasks_are_taught_too(tmp_path, task):
    with bench(tmp_path / "run", f"{task}-so101", task, episode_seconds=20) as it:
        it.tick(3, "practise", motion=[0, 0.5, 0, 0, 0])
        assert any(it.tick(10) and "success" in [episode.outcome for episode in it.dataset] for _ in range(80))
        learner = Learner(it.run, it.dataset)
        learner.read_episodes()
        learner.method.update(learner.replay)
        learner.export()
    assert robo_rl.load_policy(tmp_path / "run").metadata.provenance["updates"] == 1


def test_a_run_that_takes_episodes_over_keeps_their_object_and_speed_limit(tmp_path):
    with bench(tmp_path / "run", object_size=0.02, tool_speed=0.05) as it:
        it.tick(4, "demonstrate", motion=UP)
        it.tick(2, "success", motion=UP)
    robo_rl.imitate(tmp_path / "run", tmp_path / "cloned", updates=1)
    config = TeachingRun.open(tmp_path / "cloned", LIFT, 1).task.config
    assert (config.object_size, config.tool_speed) == (0.02, 0.05)


def test_a_discarded_episode_is_not_learned_from_and_can_be_restored(tmp_path):
    with bench(tmp_path / "run") as it:
        it.tick(3, "practise")
        it.tick(2, "discard")
        learner = Learner(it.run, it.dataset)
        learner.read_episodes()
        assert not len(learner.replay)
        it.log.keep(0, True)
        learner.read_episodes()
        assert len(learner.replay) == 3


def test_a_full_disk_pauses_and_says_so(tmp_path):
    with bench(tmp_path / "run") as it:
        (tmp_path / "run" / "dataset" / "under_way.journal").symlink_to("/dev/full")
        it.tick(3, "practise")
        assert it.tick()["mode"] == "pause" and "No space left" in it.controls.notes[-1][1]


def test_an_episode_that_could_not_be_written_is_kept_apart_from_the_next(tmp_path, monkeypatch):
    with bench(tmp_path / "run") as it:
        it.tick(3, "practise")
        with monkeypatch.context() as patch:
            patch.setattr(it.dataset, "add", lambda episode: Path("/dev/full").write_text("x"))
            it.tick(3, "discard")
        it.controls.halted = False
        it.tick(2, "practise")
        it.tick(2, "success")
        first, *_, last = it.log.history()
        assert (first["rows"], first["kept"], last["outcome"], last["kept"]) == (4, False, "success", True)


def test_scripted_resets_let_a_trained_policy_practise_unattended(tmp_path):
    with bench(tmp_path / "run", "lift-so101", reset="scripted") as it:
        it.environment._teleport = None  # only the arm may move the cube
        it.tick(330, "practise")
        episodes = list(it.dataset)
    starts = np.array([episode.columns["object_pos"][0] for episode in episodes])
    assert [episode.outcome for episode in episodes].count("success") >= 3
    assert starts[:, 2].max() < 0.025 and np.ptp(starts[:, :2], axis=0).max() > 0.04


@pytest.fixture(scope="module")
def practised(tmp_path_factory):
    """A run with eight episodes of a trained policy, whose successes a script has marked by their rewards."""
    with bench(tmp_path_factory.mktemp("practised") / "run", "lift-so101") as it:
        while len(it.dataset.numbers()) < 8:
            it.tick(10, "practise")
        for number, episode in enumerate(it.dataset):
            it.log.label(number, len(episode) - 11 if episode.outcome == "success" else None)
    return it


def test_the_classifier_learns_from_marks_and_can_be_the_reward(practised, tmp_path):
    report = train_classifier(
        practised.dataset, practised.run.teaching, tmp_path / "classifier.safetensors", updates=150
    )
    assert report["precision"] > 0.8 and report["recall"] > 0.8 and 0 < report["held_out"] < report["frames"]
    with bench(tmp_path / "run", "lift-so101", reward="operator", seed=1) as it:
        states = [it.tick(1, "practise") for _ in range(100)]
        assert not any(state["streak"] for state in states) and max(state["object"][2] for state in states) > 0.06
        it.actor.detector.classifier = load_classifier(tmp_path / "classifier.safetensors", it.run.teaching)[0]
        it.actor.detector.source = "classifier"
        it.tick(250)
        heights = [episode.columns["object_pos"][-1, 2] for episode in it.dataset if episode.outcome == "success"]
        assert heights and max(heights) > 0.06
        with pytest.raises(InputError, match="Mark it in 4 or more"):
            train_classifier(it.dataset, it.run.teaching, tmp_path / "other.safetensors")


def test_a_classifier_from_before_it_felt_the_squeeze_opens_and_ignores_that(practised, tmp_path):
    teaching, path = practised.run.teaching, tmp_path / "classifier.safetensors"
    old = Classifier(teaching)
    old.head[0] = torch.nn.Linear(2, 64)
    write_tensors(path, old.state_dict(), {})
    new = load_classifier(path, teaching)[0]
    hands = torch.randn(8, 3)
    assert torch.allclose(new.head(hands), old.head(hands[:, :2]), atol=1e-6)


def test_iql_learns_from_a_stored_dataset_and_goes_on_from_there(practised, tmp_path, cli):
    words = ["imitate", practised.run.path, "--out", tmp_path / "run", "--updates", 30]
    assert "no demonstration or correction" in cli(*words)[2]
    assert "is at 10 Hz" in cli(*words, "--control-hz", 20, "--learner.method", "iql")[2]
    assert cli(*words, "--learner.method", "iql")[0] == 0
    assert "is not empty" in cli(*words, "--learner.method", "iql")[2]
    assert robo_rl.load_policy(tmp_path / "run").metadata.provenance["updates"] == 30
    learner = Learner(TeachingRun.open(tmp_path / "run", LIFT, 1), robo_rl.Dataset(tmp_path / "run"))
    assert learner.method.updates == 30
    with pytest.raises(InputError, match=r"cannot change 'learner\.width'"):
        TeachingRun.open(tmp_path / "run", LIFT, 1, {"learner.width": 8})


@pytest.mark.parametrize("name", ["lift-so101", "lift-so101-camera", "push-so101"])
def test_an_untaught_correction_is_one_file_that_acts_as_its_policy(tmp_path, name):
    base = robo_rl.load_policy(name)
    run = TeachingRun.begin(tmp_path / "run", find_task(base.metadata.task), {}, name, None, 16)
    run.export(None, {}, tmp_path / "policy.onnx")
    policy = robo_rl.load_policy(tmp_path / "policy.onnx")
    inputs = {key: [values] for key, values in base.metadata.examples[0]["inputs"].items()} | policy.initial_state(1)
    assert policy.inputs.keys() == base.inputs.keys()
    assert policy.step(inputs)["joint_target"][0] == pytest.approx(
        base.metadata.examples[0]["outputs"]["joint_target"], abs=0.03
    )


def test_the_cube_shows_through_the_arm(tmp_path):
    """Wherever it lies, and even inside the arm, the picture differs from one without it."""
    with bench(tmp_path / "run") as it, closing(Views(it.run.teaching, it.dataset)) as views:
        state = it.tick()
        snapshot = it.actor.snapshot

        def picture(place, angle):
            packet = views.live(snapshot._replace(pose=np.r_[snapshot.pose[:-7], place, 1, 0, 0, 0]), {}, angle)[0]
            return np.asarray(Image.open(io.BytesIO(packet[1:])), float)

        for angle in (views.usual_angle, (0, -20)):
            empty = picture(HIDDEN, angle)
            for place in ([0.0, 0.0, 0.03], [0.13, -0.04, 0.015], [0.17, 0.0, 0.015], state["tool"]):
                assert (np.abs(picture(place, angle) - empty).max(2) > 40).sum() > 500


def test_any_message_is_either_sound_or_refused():
    rng, accepted = random.Random(0), 0
    values = [
        None,
        True,
        0,
        -1,
        10**30,
        0.5,
        float("nan"),
        "",
        "object",
        [],
        {},
        [0] * 5,
        [0] * 4,
        [2] * 5,
        [True] * 5,
        [float("nan")] * 5,
    ]
    for _ in range(5000):
        names = rng.sample(
            ["motion", "source", "episode", "row", "kept", "views", "azimuth", "elevation"], rng.randrange(3)
        )
        message = {"type": rng.choice([*protocol.FIELDS, *values])} | {name: rng.choice(values) for name in names}
        try:
            parsed = protocol.parsed(json.dumps(message), 5)
        except InputError:
            continue
        accepted += 1
        assert parsed.get("motion", [0] * 5) == [0] * 5 and parsed.get("episode", 0) == 0
        assert parsed.keys() - {"type"} == protocol.FIELDS[parsed["type"]].keys()
    assert accepted > 100
