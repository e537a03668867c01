"""Tasks in files of their own: the examples, and small ones on a camera, a lidar and a speed output."""

import ast
import re
import shutil
import subprocess

import numpy as np
import pytest

import robo_rl
from processes import QUICK, safety_flags
from robo_rl import scenes, tasks
from robo_rl.control.recording.reader import read_log
from support import PROGRAM, ROOT, TINY

EXAMPLES = ROOT / "examples"
DEPLOYED = {"cart_pole": [], "cube_in_bowl": [], "push_ball": ["--inner", "walk-go2", "--command", "x=2.5,y=0.5"]}
ROVER = """
from dataclasses import dataclass, field
import torch
from robo_rl.scenes import Camera, Fixture, Scene, box, mounted_lidar
from robo_rl.tasks import Config, Controller, Limit, Task

@dataclass(frozen=True)
class Rewards:
    near: float = -1.0

@dataclass(frozen=True)
class Settings(Config):
    rewards: Rewards = field(default_factory=Rewards)

class Looks(Controller):
    sensors, output, action_size, state_size = ("scan", "image", "joint_vel"), "joint_vel_target", 2, 2
    def observe(self, inputs):
        return torch.cat([inputs["scan"], inputs["image"].mean((2, 3)), inputs["joint_vel"]], 1), inputs["state"]
    def act(self, action, memory):
        return action + 2, action

class Rover(Task):
    name = "rover"
    defaults = Settings(robot="turtlebot3", control_hz=10.0, episode_seconds=1.0)
    limits = (Limit("travel", lambda task: task.body(task.robot.links[0].name).pos[:, 0], 0.01, "m"),)
    def make_controller(self):
        return Looks()
    def make_scene(self):
        camera = Camera.looking_at("world", (0, -1, 1), (0, 0, 0), size=8)
        wall = Fixture("wall", box(0.1, 2, 1), (1, 0, 0.5))
        return Scene(self.robot, [wall], cameras={"over": camera}, lidar=mounted_lidar(self.robot, 5, 90, 3.0))
    def reward_terms(self):
        return {"near": (self.body("wall").pos - self.engine.base_pos).norm(dim=1)}
    def has_succeeded(self):
        return self.engine.base_pos[:, 0] > 0.02
"""


@pytest.fixture(autouse=True)
def forgotten(monkeypatch):
    """So that no test finds a task that another one's file defined."""
    before = dict(tasks.DEFINED)
    monkeypatch.setattr(tasks, "_FILES", {})
    yield
    forget(before)


def forget(kept=tasks.TASKS):
    tasks._FILES.clear()
    for name in tasks.DEFINED.keys() - kept.keys():
        del tasks.DEFINED[name]


def deployed(cli, run, name, seconds):
    words = ["--seconds", seconds, "--input", "none", "--record", run / "r.mcap", *safety_flags(QUICK)]
    code, output, errors = cli("deploy", run, "--driver", "sim", *DEPLOYED[name], *words)
    assert code == 0, output + errors
    return read_log(run / "r.mcap").ticks


@pytest.mark.parametrize(("name", "most_lines"), [("cart_pole", 59), ("cube_in_bowl", 199), ("push_ball", 199)])
def test_an_example_is_short_and_imports_public_names_alone(name, most_lines):
    source = (EXAMPLES / f"{name}.py").read_text()
    public = {"robo_rl.tasks": tasks.__all__, "robo_rl.scenes": scenes.__all__}
    nodes = list(ast.walk(ast.parse(source)))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("robo_rl")]
    assert imports and all(alias.name in public[node.module] for node in imports for alias in node.names)
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)]
    assert len(source.splitlines()) <= most_lines


@pytest.mark.slow
def test_the_cart_pole_learns_to_swing_up_by_torque_and_does_so_when_deployed(cli, tmp_path):
    file, run = EXAMPLES / "cart_pole.py", tmp_path / "run"
    code, output, _ = cli("train", file, "--out", run, "--threads", 1)
    assert code == 0 and f"--task {file}" in output
    policy = robo_rl.load_policy(run)
    assert "joint_torque" in policy.outputs and min(policy.metadata.kp + policy.metadata.kd) > 0  # for a safe hold
    forget()
    assert "--task" in cli("check", run)[2]
    assert "cart_pole" not in tasks.DEFINED  # nothing that a run names is ever executed
    report = robo_rl.check(run, task=file, trials=40)
    assert report.rates["randomized"].value >= 0.95 and report.stress["limit_hits"].passed
    assert np.cos(deployed(cli, run, "cart_pole", 6)["passive_pos"]).min() < -0.99


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sensed"), [("cube_in_bowl", "target_pos"), ("push_ball", "ball_pos")])
def test_an_example_with_objects_goes_through_every_verb_and_plays_without_its_code(cli, tmp_path, name, sensed):
    folder = shutil.copytree(EXAMPLES, tmp_path / "my tasks")
    file, run = folder / f"{name}.py", tmp_path / "run"
    robo_rl.train(file, out=run, stop_after=2, episode_seconds=2.0, **TINY)
    assert len(robo_rl.train(file, out=run, resume=True).history) == 3
    report = robo_rl.check(run, task=file, trials=2, report=tmp_path / "page.html")
    assert [rate.successes for rate in report.rates.values()] in ([0], [0, 0])  # it is untrained
    assert ("knock" in report.metrics) == (name == "cube_in_bowl")
    robo_rl.play(run, task=file, video=tmp_path / "with.png", seconds=0.3)
    forget()
    shutil.rmtree(folder)
    robo_rl.play(run, video=tmp_path / "without.png", seconds=0.3)
    place = robo_rl.load_policy(run).metadata.sensors[sensed]["place"]
    assert deployed(cli, run, name, 0.3)[sensed][0, :2] == pytest.approx(place[:2], abs=0.02)
    assert name not in tasks.DEFINED


@pytest.mark.slow
def test_a_task_reads_a_camera_and_a_lidar_gives_speeds_and_has_a_limit_of_its_own(tmp_path):
    (file := tmp_path / "rover.py").write_text(ROVER)
    policy = robo_rl.load_policy(robo_rl.train(file, out=tmp_path / "run", **TINY).policy)
    assert (policy.inputs["image"], policy.inputs["scan"], next(iter(policy.outputs))) == (
        (3, 8, 8),
        (5,),
        "joint_vel_target",
    )
    assert policy.metadata.examples[0]["inputs"]["scan"][2] == pytest.approx(0.97, abs=0.06)
    report = robo_rl.check(tmp_path / "run", task=file, trials=3)
    assert report.rates["nominal"].value == 1  # its wheels turn at about 2 rad/s
    assert report.metrics["travel"].value == pytest.approx(2 * 0.033, rel=0.4) and "travel" in report.failed
    forget()
    robo_rl.play(tmp_path / "run", video=tmp_path / "rover.png", seconds=0.3)
    file.write_text(ROVER.replace("box(0.1, 2, 1)", "box(0.2, 2, 1)"))
    with pytest.raises(robo_rl.InputError, match="objects are not as they were"):
        robo_rl.train(file, out=tmp_path / "run", resume=True, **{"ppo.iterations": 4})


def test_a_file_must_say_which_task_and_be_the_policys_own(cli, tmp_path):
    (file := tmp_path / "two.py").write_text(f'{ROVER}\nclass Other(Rover):\n    name = "other"\n')
    assert "two.py:NAME, with one of: rover, other" in cli("train", file)[2]
    assert tasks.find_task(f"{file}:other").name == "other"
    assert "for the task 'walk', not 'other'" in cli("check", "walk-go2", "--task", f"{file}:other")[2]
    (tmp_path / "same.py").write_text(f"{ROVER}\nclass Harder(Rover):\n    limits = ()\n")
    assert "have the same name" in cli("train", tmp_path / "same.py")[2]
    (tmp_path / "none.py").write_text("x = 1")
    assert "defines no such task" in cli("train", tmp_path / "none.py")[2]
    assert "no task file" in cli("train", tmp_path / "absent.py")[2]
    with pytest.raises(robo_rl.InputError, match="unknown task"):
        tasks.task_class(str(file))  # which is how a stored name is looked up


@pytest.mark.long
@pytest.mark.parametrize("name", DEPLOYED)
def test_an_example_passes_its_check(name, tmp_path):
    file = EXAMPLES / f"{name}.py"
    subprocess.run([*PROGRAM, "train", file, "--threads", "1", "--out", tmp_path], check=True)
    subprocess.run([*PROGRAM, "check", tmp_path, "--task", file, "--seed", "1"], check=True)
