"""Small networks and rollouts that need no task, and an optimizer that is handed its gradients."""

from functools import cache

import torch

from robo_rl.compiler.calls import Work
from robo_rl.compiler.schedule import Schedule
from robo_rl.config import PPOConfig
from robo_rl.learn.networks.actor_critic import ActorCritic
from robo_rl.learn.onpolicy.rollouts import Rollout, series
from robo_rl.robots.analysis.symmetry import Mirror
from robo_rl.tasks.task import Members, Mirrors

CPU = torch.device("cpu")
OBSERVED, TOTAL, ACTIONS = 9, 11, 4
MEMBERS = Members(start=5, number=2, width=2)
# There are twins of either sign, and elements of either sign that are their own twins.
MIRRORS = Mirrors(
    Mirror((1, 0, 3, 2, 4), (-1, -1, 1, 1, -1)) + Mirror.of_signs(1, -1, 1, -1) + Mirror.reversing(2),
    Mirror((2, 1, 0, 3), (-1, -1, -1, 1)),
)


def made_up_networks(tied=False, members=None, **ppo):
    """Their weights are all of a size, unlike those at a training's start."""
    generator = torch.Generator().manual_seed(0)
    config = PPOConfig(**{"actor": (6,), "critic": (6,), "memory_width": 3} | ppo)
    networks = ActorCritic(OBSERVED, TOTAL, ACTIONS, config, generator, MIRRORS if tied else None, members)
    networks.weights += networks.tied(0.2 * torch.randn(len(networks.weights), generator=generator))
    return networks


def made_up_rollout(horizon, num_envs, memory_size=0):
    """About a third of the episodes end in it, half of those by failing."""
    generator = torch.Generator().manual_seed(1)

    def noise(steps, *width):
        values = series(steps, num_envs, *width, CPU) if width else torch.zeros(steps, num_envs)
        return values.normal_(generator=generator)

    steps, last = torch.arange(horizon)[:, None], torch.randint(3 * horizon, (num_envs,), generator=generator)
    fails = torch.arange(num_envs) % 2 == 0
    valid = steps <= last
    return Rollout(
        observations=noise(horizon, TOTAL),
        targets=noise(horizon, ACTIONS),
        log_probs=noise(horizon),
        rewards=noise(horizon) * valid,
        failed=(steps == last) & fails,
        timed_out=(steps == last) & ~fails,
        valid=valid,
        values=noise(horizon + 1),
        memories=noise(horizon + 1, memory_size),
    )


def stepper(optimizer):
    """A function of a flat gradient and a learning rate, which takes one step."""

    @cache
    def schedule(turn):
        measuring = [Work(layer.measuring()) for layer in optimizer.layers]
        stepping = [
            Work(layer.preparing(turn) + layer.fitting() * turn.fits + layer.stepping(turn, optimizer.numbers(0)))
            for layer in optimizer.layers
        ]
        return Schedule([measuring, stepping], CPU)

    def step(gradient, rate):
        optimizer.gradient.tensor.copy_(gradient)
        schedule(*optimizer.plan(1, rate)).run()

    return step
