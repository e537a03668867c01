"""The compiled networks, gradient and task step, each against torch's."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

import robo_rl
from robo_rl.compiler.mlp_ir import MlpWriter
from robo_rl.learn.onpolicy.backends import CompiledBackend
from robo_rl.learn.onpolicy.parts import Plan
from robo_rl.learn.onpolicy.ppo import COMPILED_FROM, PPO
from robo_rl.learn.train import torch_threads
from robo_rl.tasks.compilation import CompiledStep, Stepper
from robo_rl.tasks.flight.fly import Fly
from support import TINY, make_task

pytestmark = pytest.mark.slow


def gradients_of(learner, rollout):
    found = []
    learner._descend = lambda gradient, rate: found.append(gradient)
    learner.generator.manual_seed(0)
    return learner.update(rollout, Plan(learner.loss, 0.0)), torch.stack(found)


@pytest.mark.parametrize(
    ("name", "actor", "critic", "lanes"),
    [("walk", [96, 96], [64, 64], 8), ("fly", [22], [6, 70, 2], 16), ("fly", [18, 10], [34], 4)],
)
def test_the_gradient_is_autograds_on_any_number_of_threads(name, actor, critic, lanes):
    shape = {"ppo.actor": actor, "ppo.critic": critic, "ppo.precision": "fp32", "ppo.horizon": 10}
    task = make_task(name, num_envs=101, episode_seconds=0.3, **shape)
    learner = PPO(task, task.config.ppo, 0)
    learner.iterate()
    rollout, networks = learner.roll_out(), learner.networks
    networks.weights.add_(0.02 * torch.randn(len(networks.weights), generator=learner.generator))
    metrics, wanted = gradients_of(learner, rollout)
    assert 0.02 < metrics["clip_fraction"] < 0.9 and not rollout.valid.all()

    learner.backend = CompiledBackend(networks, "fp32", lanes)
    learner.backend.refresh()
    means = networks.actor(rollout.observations[..., : networks.observed])
    assert torch.allclose(learner.backend.act(rollout.observations, rollout.memory)[0], means, atol=1e-5)
    with torch_threads(1):
        own_metrics, found = gradients_of(learner, rollout)
    assert own_metrics == pytest.approx(metrics, rel=1e-3)
    assert torch.allclose(found, wanted, atol=1e-5 * float(wanted.abs().max()), rtol=1e-4)
    with torch_threads(3):
        assert torch.equal(gradients_of(learner, rollout)[1], found)


NOISES = ("position", "velocity", "tilt", "gyro", "joint_pos", "joint_vel", "scan")
QUIET = {f"randomize.{name}_noise": (0, 0) for name in NOISES}
QUIET |= {"randomize.push": (0, 0), "episode_seconds": 0.4, "num_envs": 37}


def stepped_and_undone(compiled, action):
    """The step, and the state that it led to."""
    task = compiled.task
    before, memory = task.state_dict(), task._scratch["memory"].clone()
    with compiled.stepping() as step:
        found = step(action)
    after = task.state_dict()
    task.load_state_dict(before)
    task._scratch["memory"].copy_(memory)
    return found, after


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("walk", {"command_interval": 1e9, "max_crouch": 0.05}),
        ("fly", {}),
        pytest.param("walk", {"command_interval": 1e9, "robot": "g1"}, marks=pytest.mark.long),
    ],
)
def test_a_compiled_step_is_the_tasks_own(name, settings):
    task, generator = make_task(name, **QUIET, **settings), torch.Generator().manual_seed(0)
    task.reset_ended()
    compiled = CompiledStep(task)
    for tick in range(40):
        task.level = tick / 40
        if tick % 8 == 0:
            task.reset_ended()
        if tick == 20:
            task.engine.base_ang_vel[:4] = torch.nan
        action = 2 * torch.randn(task.action.shape, generator=generator)
        found, after = stepped_and_undone(compiled, action)
        wanted = task.step(action)
        assert compiled.changed_attribute() is None
        for own, theirs in zip(found, wanted, strict=True):
            torch.testing.assert_close(own, theirs, atol=2e-3, rtol=1e-3)
        for key, value in task.state_dict().items():
            if key == "world.engine_data":  # without its padding
                value, after[key] = value[:, : task.num_envs], after[key][:, : task.num_envs]
            if not key.endswith("generator") and not 20 <= tick < 24:
                torch.testing.assert_close(after[key], value, atol=0.05, rtol=1e-3, msg=key)
    assert 0 < task.faults <= 4


@pytest.mark.parametrize("height_scan", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_compiled_step_reads_the_terrain_as_the_task_does(height_scan):
    task = make_task("walk", **QUIET, command_interval=1e9, terrain="rough", height_scan=height_scan)
    task.reset_ended()
    compiled, generator, alike = CompiledStep(task), torch.Generator().manual_seed(0), []
    for _ in range(20):
        task.reset_ended()
        action = torch.randn(task.action.shape, generator=generator)
        found, _ = stepped_and_undone(compiled, action)
        wanted = task.step(action)
        alike.append(torch.isclose(torch.column_stack(found), torch.column_stack(wanted), 1e-3, 2e-3).all(1))
    assert task.engine.ground_height(*task.engine.base_pos[:, :2].T).std() > 0.02
    assert torch.cat(alike).float().mean() > 0.99  # a point midway between two of the grid's may round either way


def test_a_compiled_step_draws_noise_pushes_and_commands_as_the_task_does():
    spreads = []
    for compiled in (False, True):
        task = make_task(
            "walk", num_envs=2048, max_crouch=0.05, command_interval=0.3, **{"randomize.push_interval": 0.3}
        )
        task.level, task.world.steps_alike = 1.0, True
        task.reset_ended()
        first = task.command.clone()
        with CompiledStep(task).stepping() if compiled else nullcontext(task.step) as step:
            seen = [step(torch.zeros_like(task.action)).observation for _ in range(5)]
        spreads.append(torch.cat([seen[-1].std(0), (task.command != first).any(1).float().mean()[None]]))
    torch.testing.assert_close(*spreads, atol=0.01, rtol=0.15)


def steps_in_torch(stepper):
    with stepper.stepping() as step:
        return step == stepper.task.step


def test_a_task_that_is_changed_steps_in_torch_and_says_so_once(caplog):
    task = make_task("fly")
    task.reset_ended()
    stepper = Stepper(task)
    assert not steps_in_torch(stepper) and not caplog.messages
    task.controller.limits *= 2
    assert steps_in_torch(stepper) and steps_in_torch(stepper)
    (note,) = caplog.messages
    assert "'controller.limits' was changed" in note
    task.controller.limits /= 2
    assert not steps_in_torch(stepper)
    task.config = replace(task.config, max_speed=1.0)
    assert steps_in_torch(stepper) and "'config'" in stepper.obstacle


def subclass_of_fly():
    task = make_task("fly")
    return type("Own", (Fly,), {})(task.config, task.robot)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: make_task("fly", **{"randomize.sensor_delay": (0, 0.05)}), r"'index' .*\(delay.py, line \d+\)"),
        (lambda: make_task("fly", [robo_rl.Reward("own", lambda task: task.steps_left, 1.0)]), "reward term 'own'"),
        (lambda: make_task("fly", engine="mujoco"), "on the mujoco engine"),
        (subclass_of_fly, "its class Own"),
    ],
)
def test_what_cannot_be_compiled_is_named_once(make, cause, caplog):
    task = make()
    task.reset_ended()
    stepper = Stepper(task)
    assert steps_in_torch(stepper) and steps_in_torch(stepper)
    (note,) = caplog.messages
    assert re.search(f"task 'fly' steps in torch.*{cause}", note)


def test_a_teachers_run_builds_only_the_kernels_that_it_uses(tmp_path, monkeypatch, caplog):
    losses, text = [], MlpWriter.text
    monkeypatch.setattr(MlpWriter, "text", lambda writer: losses.append(writer.loss) or text(writer))
    monkeypatch.setattr(CompiledStep, "__init__", lambda *_: pytest.fail("the task's step was compiled"))
    robo_rl.train("walk", out=tmp_path, teacher="walk-go2", **TINY | {"num_envs": COMPILED_FROM})
    assert losses == [None, None]  # the actor's and the critic's outputs
    assert sum("the teacher reads it" in note for note in caplog.messages) == 1


def test_another_process_finds_every_kernel_in_the_cache(tmp_path):
    settings = TINY | {"num_envs": COMPILED_FROM, "ppo.iterations": 1}
    robo_rl.train("fly", out=tmp_path / "first", **settings)
    program = (
        "import robo_rl, robo_rl.compiler.cpu as cpu, robo_rl.physics.native.engine as native\n"
        "del cpu.Target.assemble, native.trace_robot\n"
        f"robo_rl.train('fly', out={str(tmp_path / 'second')!r}, **{settings!r})"
    )
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert (tmp_path / "first" / "policy.onnx").read_bytes() == (tmp_path / "second" / "policy.onnx").read_bytes()


def test_a_compiled_run_resumes_exactly(tmp_path):
    settings = TINY | {"num_envs": COMPILED_FROM, "ppo.iterations": 6, "episode_seconds": 0.2}
    robo_rl.train("fly", out=tmp_path / "whole", **settings)
    robo_rl.train("fly", out=tmp_path / "split", stop_after=3, **settings)
    robo_rl.train("fly", out=tmp_path / "split", resume=True)
    assert (tmp_path / "whole" / "policy.onnx").read_bytes() == (tmp_path / "split" / "policy.onnx").read_bytes()
