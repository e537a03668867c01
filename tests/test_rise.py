"""`rise`: its starts, its gentleness, and its trials."""

import numpy as np
import pytest
import torch

import robo_rl
from made_up_walkers import walker
from robo_rl.errors import InputError
from robo_rl.quaternions import tilt
from support import ROOT, TINY, make_task, make_trials


@pytest.mark.parametrize("robot", ["go2", "g1"])
def test_whatever_the_network_asks_the_targets_start_at_the_joints_and_move_slowly(robot):
    task = make_task("rise", robot=robot)
    task.level = 1.0
    task.reset_ended()
    controller, inputs = task.controller, task.inputs()
    inputs["joint_pos"] = inputs["joint_pos"].clamp(*controller.roomy)
    targets = [inputs["joint_pos"]]
    for _ in range(60):
        target, inputs["state"] = controller.act(task.action + 100, controller.observe(inputs)[1])
        targets.append(target)
    assert torch.stack(targets).diff(dim=0).abs().max() <= 2.001 * task.config.target_speed * task.dt
    pulls = (targets[-1] - targets[0]).abs().numpy() * task.robot.kp / [j.torque_limit for j in task.robot.joints]
    assert 0.5 < pulls.max() < 0.7


@pytest.mark.slow
def test_trials_start_at_rest_on_any_side_and_the_shipped_policy_gets_up():
    trials = make_trials("rise-go2", count=12)
    with trials.simulation() as simulation:
        tilts = tilt(simulation.engine.base_quat.numpy())
        assert tilts.max() > 2.5 and tilts.min() < 1.5
        assert simulation.engine.base_pos[:, 2].max() < 0.2 and simulation.engine.base_lin_vel.abs().max() < 0.1
        assert trials.perturbed(simulation, np.random.default_rng(0)).succeeded.all()


@pytest.mark.slow
def test_an_untrained_policy_fails(tmp_path):
    report = robo_rl.check(
        robo_rl.train("rise", "g1", tmp_path, rise_seconds=2, **TINY).policy, engine="native", trials=4
    )
    assert report.rates["nominal"].value == 0 and not report.metrics["rise_time"].passed


def test_the_file_of_an_unfinished_training_is_as_slow_as_any():
    task = make_task("rise")
    task.reset_ended()
    assert task.controller.haste > 2 and task.exported_controller().haste == 1


@pytest.mark.parametrize("task", ["rise", "track"])
def test_wheels_and_teachers_are_refused(task, tmp_path):
    with pytest.raises(InputError, match="has wheels"):
        make_task(task, robot=str(walker(tmp_path, end="wheels")))
    with pytest.raises(InputError, match="Leave --teacher and --residual out"):
        make_task(task, residual="walk-go2")


def test_a_robot_whose_trunk_would_fall_through_the_floor_is_refused(tmp_path):
    hollow = tmp_path / "hollow.yaml"
    hollow.write_text(f"file: {ROOT / 'sim/robots/g1.xml'}\nlinks:\n  torso_link: {{shapes: []}}\n")
    with pytest.raises(InputError, match="no collision shape on 'torso_link'"):
        robo_rl.train("rise", hollow, tmp_path / "run")
    with pytest.raises(InputError, match="no collision shape on 'torso_link'"):
        robo_rl.check("rise-g1", hollow)
