"""Teaching tasks that are Python files of a user's, with a scripted operator."""

import math
import shutil
import sys
from functools import partial

import numpy as np
import pytest

import robo_rl
from consoles import SMALL, client_of, finished, teaching
from processes import QUICK, safety_flags, started
from robo_rl.control.safety.settings import Safety
from robo_rl.drivers import driver_class
from robo_rl.errors import InputError
from robo_rl.tasks import find_task
from robo_rl.teaching.driver_environment import DriverEnvironment
from robo_rl.teaching.learner import Learner
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.task_state import Snapshot, TaskCopy
from support import ROOT
from test_actor import bench

sys.path.insert(0, str(ROOT / "sim"))
from scripted_operator import Operator

pytestmark = pytest.mark.slow

CART_POLE = ROOT / "examples" / "cart_pole.py"
CUBE_IN_BOWL = ROOT / "examples" / "cube_in_bowl.py"
WHEELS = """
import torch
from cart_pole import CartPole, Force
from robo_rl.tasks import Axis, CommandField, Teaching

class Drive(Force):
    output = OUTPUT
    command = (CommandField("x", -1, 1),)

    def act(self, action, memory):
        return action / 3, action

    def action_for(self, output, memory):
        return 3 * output

class Reversed(Teaching):
    axes = (Axis("Left", "Right"),)

    def action_of(self, motion, memory):
        return -motion

class Park(CartPole):
    name = "park_by_" + OUTPUT
    teaching = Reversed

    def make_controller(self):
        return Drive()

    def start(self, ids):
        self.engine.put_at_rest(ids)
        self.command[ids] = self.world.uniform((0.3, 0.5), len(ids), 1)

    def has_succeeded(self):
        return self.engine.joint_pos[:, 0] > self.command[:, 0]

    def has_failed(self):
        return self.engine.joint_pos[:, 0] < -0.3
"""


def swing_up(rng, state):
    """It pumps the pole's energy up to that of standing, and catches it there. Its hand shakes."""
    x, speed, angle, spin = (
        state["readings"][f"{kind}_{of}"][0] for kind in ("joint", "passive") for of in ("pos", "vel")
    )
    lean = math.remainder(angle - math.pi, math.tau)
    if abs(lean) < 0.5:
        force = 45 * lean + 8 * spin + 3 * x + 5 * speed
    else:
        energy = 0.021 * spin**2 + math.cos(lean) - 1.05
        force = np.clip(8 * energy * spin * math.cos(lean), -9, 9) - 5 * x - 3 * speed
    return [float(np.clip(math.atanh(np.clip(force / 20, -0.99, 0.99)) / 1.5 + rng.normal(0, 0.15), -1, 1))]


def demonstrate(client, motion_for, episodes):
    """Answers each tick, until there are so many episodes."""
    client.send("demonstrate")
    tick = -1
    while len(client.history) < episodes:
        state = client.until(lambda state, tick=tick: state["tick"] > tick)
        tick = state["tick"]
        client.send("drive", motion=motion_for(state))
    client.send("release")
    client.send("pause")


def test_a_cart_pole_learns_from_its_operator(tmp_path):
    out = tmp_path / "run"
    words = ["--lockstep", "--learner.method", "bc", "--learner.updates-per-step", 0.7, "--trials", 2]
    words += ["--learner.chunk", 1, "--learner.batch", 128, "--episode-seconds", 6]
    with teaching(out, *words, task=CART_POLE) as process, client_of(process) as client:
        assert client.about["axes"] == [["slider +", "slider -"]]
        client.send("drive", motion=[0] * 5)
        client.hears("of which there are 1")
        demonstrate(client, partial(swing_up, np.random.default_rng(0)), 20)
        assert f"--task {CART_POLE}" in finished(process)
    dataset = robo_rl.Dataset(out)
    episodes = list(dataset)
    assert dataset.layout.output == "joint_torque" and [each.outcome for each in episodes].count("success") >= 15
    rows = episodes[1].columns
    assert {"passive_pos", "passive_vel", "joint_vel"} <= rows.keys()
    assert rows["executed_action"] == pytest.approx(rows["operator_action"], abs=1e-4)
    assert rows["controller_state"][1:] == pytest.approx(3 * rows["controller_action"][:-1], abs=1e-5)

    TeachingRun.open(out, find_task(CART_POLE), 16).export(None, {}, idle := tmp_path / "idle.onnx")
    rates = [robo_rl.check(file, task=CART_POLE, trials=40).rates["randomized"].value for file in (idle, out)]
    assert rates[1] > rates[0] + 0.25  # ten trials more, which luck does not give

    # A new process has not met the task, and a stored run never leads it to the file.
    with started("imitate", out, "--out", tmp_path / "cloned") as process:
        assert "Give its Python file as --task" in process.communicate(timeout=90)[1]
    with started("imitate", out, "--out", tmp_path / "cloned", "--task", CART_POLE, "--updates", 5) as process:
        assert f"teach {CART_POLE} --out" in process.communicate(timeout=120)[0]


class Placer(Operator):
    """It lifts the cube as for `lift`, and then lets it go over the bowl."""

    def new_episode(self):
        super().new_episode()
        self.lets_go = False

    def steer(self, state):
        if not state["rows"]:
            self.new_episode()
        self.look(state)
        to_go = np.subtract(state["readings"]["target_pos"], state["object"][:3])[:2]
        self.lets_go |= bool(self.holds and np.linalg.norm(to_go) < 0.008)
        if self.lets_go:
            return [0, 0, 0.3, 0, 1]
        motion = self.motion()
        if self.holds and self.height > 2:
            motion[:3] = [*(0.4 * to_go / self.stride).clip(-0.7, 0.7).tolist(), 0]
        return motion


def test_an_arm_is_shown_how_to_put_a_cube_into_a_bowl(tmp_path):
    out = tmp_path / "run"
    words = ["--lockstep", *SMALL, "--learner.updates-per-step", 0.1]
    with teaching(out, *words, task=CUBE_IN_BOWL) as process, client_of(process) as client:
        assert client.about["axes"][4] == ["Open", "Shut"]
        demonstrate(client, Placer(client.about["cube"], client.about["stride"], 0).steer, 2)
        assert "of 2 trials" in finished(process)
    last = next(episode for episode in robo_rl.Dataset(out) if episode.outcome == "success").columns
    assert last["object_pos"][-1, :2] == pytest.approx(last["target_pos"][-1, :2], abs=0.025)
    policy = robo_rl.load_policy(out)
    assert policy.metadata.provenance["updates"] > 0 and "target_pos" in policy.inputs


def test_a_scene_that_moves_by_itself_waits_for_a_driver_and_then_leaves_no_gap(tmp_path):
    with bench(tmp_path / "run", task=CART_POLE) as it:
        before = it.actor.snapshot.pose
        it.tick(10, "demonstrate")
        assert np.array_equal(it.actor.snapshot.pose, before) and not it.actor.rows
        it.tick(20, motion=[0.2])
        it.tick(5)
        it.tick(2, "failure")
        rows = it.dataset.episode(0).columns
    assert rows["intervention"].tolist() == [True] * 20 + [False] * 6
    assert rows["executed_action"][19:21, 0] == pytest.approx([20 * math.tanh(0.3), 0], abs=1e-4)


def test_the_supervisor_limits_an_operators_torque(tmp_path):
    with bench(tmp_path / "run", task=CART_POLE, safety=Safety(torque_share=0.1)) as it:
        it.tick(20, "demonstrate", motion=[1.0])
        it.tick(2, "failure")
        rows = it.dataset.episode(0).columns
    assert rows["operator_action"][19] > 18 and rows["executed_action"][19] == pytest.approx(3.0)


@pytest.mark.parametrize("output", ["joint_target", "joint_vel_target"])
def test_a_tasks_own_axes_goal_success_and_failure_serve_each_kind_of_output(tmp_path, output):
    for name in ("cart_pole.py", "cart_pole.xml"):
        shutil.copy(CART_POLE.with_name(name), tmp_path)
    (file := tmp_path / "park.py").write_text(WHEELS.replace("OUTPUT", repr(output)))
    with bench(tmp_path / "run", task=file) as it:
        for episodes, motion in enumerate(([-0.8], [0.8]), 1):
            it.tick(1, "demonstrate")
            assert any(it.tick(motion=motion) and len(it.dataset.numbers()) == episodes for _ in range(300))
        first, second = it.dataset
        learner = Learner(it.run, it.dataset)
        learner.read_episodes()
        learner.method.update(learner.replay)
        learner.export()
    assert (first.outcome, second.outcome) == ("success", "failure")
    assert first.columns["command"][0] != second.columns["command"][0]
    assert learner.replay.episodes[0].action.unique().tolist() == pytest.approx([0.8])

    base = robo_rl.load_policy(it.run.policy_file)
    TeachingRun.begin(
        tmp_path / "more", find_task(file), {"robot": str(tmp_path / "cart_pole.xml")}, base.path, None, 16
    ).export(None, {}, corrected := tmp_path / "corrected.onnx")
    inputs, outputs = base.metadata.examples[0].values()
    policy = robo_rl.load_policy(corrected)
    given = policy.step({name: [values] for name, values in inputs.items()} | policy.initial_state(1))
    assert given[output][0] == pytest.approx(0.95 * np.array(outputs[output]), abs=1e-5)


def test_on_a_driver_the_task_judges_what_is_sensed(tmp_path):
    words = ["--driver", "sim", *SMALL, *safety_flags(QUICK)]
    with teaching(tmp_path / "run", *words, task=CART_POLE) as process, client_of(process) as client:
        client.until(lambda state: state["safety"] == "run" and "readings" in state)
        client.send("demonstrate")
        client.until(lambda state: state["rows"] > 10, [0.1])
        client.send("failure")
        client.until(lambda state: client.history and state["stage"] == "waiting")
        finished(process)
    rows = robo_rl.Dataset(tmp_path / "run").episode(0).columns
    assert rows["executed_action"].max() == pytest.approx(20 * math.tanh(0.15), abs=1e-3)
    assert np.ptp(rows["passive_pos"]) > 0.01

    copy = TaskCopy(TeachingRun.open(tmp_path / "run", find_task(CART_POLE), 1).task)
    assert copy.unmeasured({"joint_pos"}) == ["the passive joints"] and not copy.unmeasured({"passive_pos"})
    for angle, stands in ((0.0, False), (3.1, True)):
        copy.write({"joint_pos": np.array([0.2]), "passive_pos": np.array([angle])})
        assert bool(copy.task.has_succeeded()) is stands
        assert Snapshot.of(copy.task).pose == pytest.approx([0.2, angle])


def test_a_real_robot_is_not_left_limp(tmp_path, monkeypatch):
    monkeypatch.setattr(driver_class("sim"), "real", True)
    with pytest.raises(InputError, match="would go limp at every pause"):
        DriverEnvironment(TeachingRun.begin(tmp_path / "run", find_task(CART_POLE), {}, None, None, 1), "sim", {}, 0)


def test_a_policy_is_corrected_only_by_a_controller_that_can_read_its_actions(tmp_path):
    kind = find_task(CART_POLE)
    TeachingRun.begin(tmp_path / "run", kind, {}, None, None, 16).export(None, {}, file := tmp_path / "policy.onnx")
    with pytest.raises(InputError, match="Give it the method action_for"):
        TeachingRun.begin(tmp_path / "run", kind, {}, file, None, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fly"], "gives 'rotor_thrust'"),
        (["swarm"], "gives 'rotor_thrust'"),
        (["navigate"], "gives 'base_twist'"),
        (["walk"], "has no method has_succeeded"),
        (["missing.py"], "there is no task file"),
        ([CART_POLE, "--leader", "nowhere"], "cannot follow a leader arm"),
        ([CART_POLE, "--reset", "scripted"], "has no script"),
    ],
)
def test_what_cannot_be_taught_is_refused_by_name(cli, tmp_path, words, message):
    code, _, error = cli("teach", *words, "--out", tmp_path / "run", "--console-port", 0)
    assert code == 2 and message in error and not (tmp_path / "run").exists()
