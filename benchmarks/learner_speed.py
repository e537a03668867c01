"""How near PPO's update comes to this CPU's rate on one large matrix product, compiled and in torch.

python benchmarks/learner_speed.py
"""

import statistics
import time

import torch

from robo_rl.learn.onpolicy.backends import TorchBackend
from robo_rl.learn.onpolicy.parts import Plan
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.resolving import resolve
from robo_rl.tasks import task_class

SIDE, TURNS = 2048, 15


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def operations(learner, samples):
    """Of the products in one update: the critic's values, then each epoch's way forward and back."""
    actor, critic = (
        [layer.weight.numel() for layer in part[::2]] for part in (learner.networks.actor, learner.networks.critic)
    )
    per_epoch = 6 * sum(actor + critic) - 2 * (actor[0] + critic[0])  # no gradient goes on to the inputs
    return samples * (2 * sum(critic) + learner.config.epochs * per_epoch)


def main():
    square = torch.randn(SIDE, SIDE)
    for name, robot in (("walk", "go2"), ("fly", "crazyflie"), ("walk", "g1")):
        kind = task_class(name)
        task = kind(*resolve(kind, None, {"robot": robot, "device": "cpu", "ppo.precision": "fp32"}, False))
        learner = PPO(task, task.config.ppo, 0)
        learner.iterate()
        rollout = learner.roll_out()
        backends = learner.backend, TorchBackend(learner.networks, "fp32")
        rates = []
        work = operations(learner, rollout.valid.numel())
        for _ in range(TURNS):
            rates.append([2 * SIDE**3 / seconds(torch.mm, square, square)])
            for learner.backend in backends:
                rates[-1].append(work / seconds(learner.update, rollout, Plan(learner.loss, 0.0)))
        peak, ours, plain = (statistics.median(column) for column in zip(*rates, strict=True))
        print(f"{robot}: of {peak / 1e9:.0f} GFLOP/s, compiled {ours / peak:.0%}, in torch {plain / peak:.0%}")


if __name__ == "__main__":
    main()
