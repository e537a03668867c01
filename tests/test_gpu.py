"""What only a real GPU can show. `make test-gpu` also runs the engines' contract on it."""

import subprocess
import sys

import pytest
import torch

import robo_rl
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.run_folder import RunFolder
from support import TINY, flags, make_task

pytestmark = pytest.mark.gpu
ON_GPU = TINY | {"device": "cuda", "num_envs": 64}


@pytest.mark.parametrize("task", ["walk", "fly"])
def test_the_default_training_takes_the_gpu_and_passes_its_check(task, tmp_path):
    policy = robo_rl.train(task, out=tmp_path).policy
    assert robo_rl.load_policy(policy).metadata.provenance["device"] == "cuda"
    assert (report := robo_rl.check(policy)).passed, report.rows()


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("walk", {"robot": "g1"}),
        ("walk", {"terrain": "rough"}),
        ("walk", {"engine": "warp"}),
        ("lift", {}),
        ("push", {}),
    ],
)
def test_a_short_training_runs_and_resumes_on_the_cpu(task, settings, tmp_path):
    assert not any(
        row["faults"] for row in robo_rl.train(task, out=tmp_path, stop_after=2, **ON_GPU | settings).history
    )
    assert robo_rl.train(task, out=tmp_path, resume=True, device="cpu").ending == "finished"


@pytest.mark.parametrize("name", ["walk", "fly"])
def test_a_rollout_never_waits_and_fits_into_a_cuda_graph(name):
    task = make_task(name, **ON_GPU, **{"ppo.precision": "fp32"})
    learner = PPO(task, task.config.ppo, 0)
    learner.iterate()
    before = learner.state_dict()

    def rewards():
        task.measure()
        return learner.steps_from(task._observe()).rewards

    torch.cuda.set_sync_debug_mode("error")
    try:
        plain = rewards()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    for generator in (learner.generator, task.world.generator):
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        replayed = rewards()
    learner.load_state_dict(before)
    graph.replay()
    assert plain.any() and torch.allclose(plain, replayed, atol=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it takes two GPUs")
def test_two_gpus_keep_the_same_weights(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", "robo_rl"]
    subprocess.run([*launch, "train", "walk", "--out", tmp_path, *flags(ON_GPU)], check=True)
    state = RunFolder(tmp_path).load().state
    assert torch.equal(state["networks.weights"], state["worker1/networks.weights"])
