"""`walk` above a robot's walking speed."""

import re

import numpy as np
import pytest
import torch

import robo_rl
from robo_rl.errors import InputError
from robo_rl.tasks.locomotion import running
from support import ROOT, TINY, make_task, make_trials


@pytest.mark.parametrize("robot", ["go2", "g1"])
def test_a_speed_beyond_the_motors_is_refused_with_one_that_is_taken(robot, tmp_path):
    with pytest.raises(InputError, match=r"joint '\w+' is too (slow|weak)") as refusal:
        robo_rl.train("walk", robot, tmp_path, max_forward=9)
    top = float(re.search(r"--max-forward ([\d.]+)", str(refusal.value))[1])
    policy = robo_rl.train("walk", robot, tmp_path, max_forward=top, **TINY).policy
    forward = robo_rl.load_policy(policy).metadata.command[0]
    assert 2 < forward.max == top < 5 and forward.min >= -1
    with pytest.raises(InputError, match="cannot go at"):
        robo_rl.train("walk", robot, tmp_path / "faster", max_forward=top + 0.1)


@pytest.mark.parametrize("given", ["robot", "config"])
def test_a_brisk_walk_in_a_file_is_held_to_the_motors_too(given, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "top_speed", lambda *_: (1.1, "it is too slow"))
    texts = {"robot": f"file: {ROOT / 'sim/robots/go2.xml'}\nwalk: {{max_forward: 1.2}}", "config": "max_forward: 1.2"}
    (file := tmp_path / "mine.yaml").write_text(texts[given])
    with pytest.raises(InputError, match=r"cannot go at 1\.2 m/s.*1\.1 or less"):
        robo_rl.train("walk", out=tmp_path / "run", **{given: file}, **TINY)


def test_it_steps_faster_at_speed_and_slows_to_a_walk_before_it_stops():
    task = make_task("walk", max_forward=3)
    task.reset_ended()
    controller, inputs = task.controller, task.inputs()
    gaits = []
    for speed in [3.0] * 100 + [0.0] * 100:
        inputs["command"] = torch.tensor([[speed, 0, 0]]).expand(task.num_envs, 3)
        inputs["state"] = controller.act(task.action, controller.observe(inputs)[1])[1]
        gait = controller.gait(inputs["state"])
        gaits.append([gait.phase[0, 0], gait.strides_left[0, 0], gait.command[0, 0]])
    phase, strides_left, speed = np.array(gaits).T
    rate = np.diff(phase) % 1 / task.dt
    assert rate[[5, 90]] == pytest.approx([task.config.gait_hz, 3 / task.config.longest_stride], rel=1e-3)
    assert np.abs(np.diff(speed)).max() / task.dt == pytest.approx(task.config.acceleration, rel=1e-3)
    assert (strides_left[speed > 0.01] > 0.5).all() and strides_left.min() < 0


@pytest.mark.slow
def test_the_shipped_runner_flies_at_three_metres_a_second_in_mujoco():
    with make_trials("walk-go2-run", count=1).simulation() as simulation:
        simulation.set_command(vx=3.0)
        ticks = []
        for _ in range(200):
            simulation.step()
            ticks.append([simulation.engine.body_lin_vel[0, 0].item(), not simulation.engine.foot_force.any()])
    speed, flight = np.mean(ticks[100:], 0)
    assert speed == pytest.approx(3, abs=0.15) and flight > 0.2
    assert robo_rl.load_policy("walk-go2-run").metadata.training.stopping_time > 1.3


def test_a_walking_run_is_not_fine_tuned_to_a_runners_speed(tiny_run, tmp_path):
    with pytest.raises(InputError, match="must run"):
        robo_rl.train("walk", out=tmp_path, from_run=tiny_run, max_forward=2.5)
    with pytest.raises(InputError, match="cannot go at 9 m/s"):
        robo_rl.train("walk", out=tmp_path, from_run=tiny_run, max_forward=9)
