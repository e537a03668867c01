"""Proximal policy optimization: roll out, estimate advantages, update."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.config import PPOConfig
from robo_rl.errors import InputError
from robo_rl.learn.networks.actor_critic import ActorCritic
from robo_rl.learn.networks.optimizers import Soap, optimizer_for
from robo_rl.learn.onpolicy.backends import CompiledBackend, Samples, TorchBackend
from robo_rl.learn.onpolicy.losses import ClippedSurrogate, Labels
from robo_rl.learn.onpolicy.parts import Decision, Part, Plan
from robo_rl.learn.workers import ALONE, Workers
from robo_rl.simulation.stateful import Stateful
from robo_rl.tasks.compilation import Stepper
from robo_rl.tasks.failure import Earnings
from robo_rl.tasks.task import Task

MAX_GRADIENT_NORM = 1.0
REWARD_SIZES = (0.3, 12.0)  # root mean squares that the critic can follow. Others are scaled to the nearer one
BLEAK_SHARE = 0.02  # only this share of the states is worth less than failing
MAX_ROLLOUT_GIGABYTES = 16
COMPILED_FROM = 128  # environments. Fewer would not repay the compiling
CALIBRATION_EVERY = 8  # steps between the observations that the normaliser learns from


class Rollout(NamedTuple):
    """Axes: step, environment."""

    observations: Tensor  # normalised, and with those after the last step
    memory: Tensor  # the actor's, before the first step; it has no step axis
    raw: list[tuple[Tensor, Tensor]]  # a few steps' observations as they came, and where they are valid
    targets: Tensor  # the actions that the loss is about
    log_probs: Tensor
    rewards: Tensor
    failed: Tensor
    timed_out: Tensor
    valid: Tensor


def advantages(rewards: Tensor, values: Tensor, failed: Tensor, valid: Tensor, discount: float, lam: float) -> Tensor:
    """Generalized advantage estimates. `values` has one step more than the others.

    Nothing resets within a rollout. So after a time-out the next value is the final state's, as it should be,
    and the steps that follow any ending are invalid, which cuts the trace.
    """
    td_errors = torch.where(valid, rewards + discount * values[1:] * ~failed - values[:-1], 0.0)
    for step in reversed(range(len(rewards) - 1)):
        td_errors[step] += discount * lam * td_errors[step + 1] * valid[step]
    return td_errors


def _networks_for(task: Task, config: PPOConfig, generator: torch.Generator) -> ActorCritic:
    total = task.reset_ended().shape[1]
    observed = total - sum(part.shape[1] for part in task.privileged())
    if (gigabytes := 12e-9 * total * config.horizon * task.num_envs) > MAX_ROLLOUT_GIGABYTES:
        raise InputError(f"a rollout would take {gigabytes:.0f} GB. Lower num_envs or ppo.horizon")
    mirrors = task.own_mirrors() if config.symmetry else None
    if mirrors and len(mirrors.observation.sources) != total:
        raise InputError("the task's mirrors() does not cover its observation. Extend it, or set ppo.symmetry false")
    controller = task.controller
    return ActorCritic(observed, total, controller.action_size, config, generator, mirrors, controller.members)


class PPO(Stateful):
    """Its variants are not subclasses: a teacher, a base policy or a vision encoder is one of its `parts`."""

    def __init__(self, task: Task, config: PPOConfig, seed: int, parts: Sequence[Part] = ()) -> None:
        self.task = task
        self.config = config
        self.parts = parts
        self.workers = ALONE
        self.iteration = self.steps = 0
        self.generator = torch.Generator(task.device).manual_seed((seed + 2**31) % 2**32)  # not the world's stream
        self.networks = _networks_for(task, config, self.generator)
        self.optimizer = optimizer_for(self.networks, config.optimizer)
        self.loss = ClippedSurrogate(config.clip, config.entropy)
        self.earnings = Earnings(task.num_envs, task.device)
        size = self.networks.memory_size
        self.memory = torch.zeros(task.num_envs, size, device=task.device) if size else None
        for part in parts:
            part.prepare(self)

        compiles = task.device.type == "cpu" and task.num_envs >= COMPILED_FROM and config.precision != "bf16"
        backend = CompiledBackend if compiles and CompiledBackend.suits(self.networks) else TorchBackend
        self.backend = backend(self.networks, config.precision)
        self.stepper = Stepper(task, compiles, [part.reads_task_as for part in parts if part.reads_task_as])

    def _entries(self, prefix: str = "") -> Iterator[tuple[str, Stateful, str]]:
        yield from super()._entries(prefix)
        for part in self.parts:
            yield from part._entries(prefix)

    def join(self, workers: Workers) -> None:
        """From here on the workers keep the same networks, normaliser and curriculum."""
        self.workers = workers
        workers.follow(self.networks.weights)
        if workers.size > 1 and self.task.episodes:
            self.task.episodes.held = []

    def iterate(self) -> dict[str, float]:
        """One rollout and one update. Returns their metrics."""
        task = self.task
        faults = int(task.faults)
        plan = Plan(self.loss, self.config.learning_rate * min(1.0, 2 * (1 - self.progress)))
        for part in self.parts:
            plan = part.plan(self, plan)
        if self.networks.normalizer.count == 0:
            self._calibrate(self.roll_out())
            task.take_reward_sums()
        rollout = self.roll_out()
        metrics = self.update(rollout, plan)
        self._calibrate(rollout)  # only now, so that the update sees the policy that acted
        self.iteration += 1
        self.steps += rollout.valid.numel() * self.workers.size

        valid = max(int(rollout.valid.sum()), 1)
        metrics |= {
            "reward": float(rollout.rewards.sum()) / valid,
            "failures_per_minute": float(rollout.failed.sum()) * 60 / (valid * task.dt),
            "faults": int(task.faults) - faults,
            "level": task.level,
            "learning_rate": plan.learning_rate,
            "action_noise": float(self.networks.log_std.detach().exp().mean()),
            **{f"rewards/{name}": total / valid for name, total in task.take_reward_sums().items()},
        }
        if self.workers.size > 1:
            metrics = self.workers.averaged(metrics)
            metrics["faults"] = round(metrics["faults"] * self.workers.size)
            self._pool_episodes()
        task.curriculum(self.progress, metrics)
        for part in self.parts:
            metrics |= part.learn(self)
        return metrics

    @property
    def progress(self) -> float:
        """The share of the iterations that is done."""
        return self.iteration / self.config.iterations

    def _pool_episodes(self) -> None:
        """All workers record all episodes. A fit has random seeds, so they take the leader's."""
        if (episodes := self.task.episodes) and episodes.held is not None:
            sampler = episodes.sampler
            nothing = episodes.conditions.new_zeros(0, len(episodes.names) + 1)
            if len(ended := torch.cat(self.workers.rows(torch.cat([nothing, *episodes.held])))):
                sampler.record(ended[:, :-1], ended[:, -1])
            episodes.held.clear()
            for fitted in (sampler.interest, sampler.means, sampler.spreads):
                self.workers.follow(fitted)

    def _calibrate(self, rollout: Rollout) -> None:
        values, valid = (torch.cat(parts) for parts in zip(*rollout.raw, strict=True))
        self.networks.normalizer.update(values, valid, self.workers)

    @torch.no_grad()
    def roll_out(self) -> Rollout:
        """Starts new episodes where they have ended, and steps all environments to the horizon."""
        ended = ~self.task.running
        self.earnings.forget(ended)
        if self.memory is not None:
            self.memory.masked_fill_(ended[:, None], 0.0)
        for part in self.parts:
            part.forget(ended)
        return self.steps_from(self.task.reset_ended())

    @torch.no_grad()
    def steps_from(self, first: Tensor) -> Rollout:
        """`first` is the raw observation now. It never waits for a GPU."""
        networks = self.networks
        horizon = self.config.horizon
        memory = first_memory = first[:, :0] if self.memory is None else self.memory.clone()
        observations = first.new_empty(horizon + 1, *first.shape)
        observations[0] = networks.normalizer(first)
        noise = first.new_empty(horizon, len(first), len(networks.log_std)).normal_(generator=self.generator)
        log_probs = -0.5 * noise.square().sum(2) - networks.log_std.sum()
        targets = noise * networks.log_std.exp()
        outcomes = []
        raw = []
        self.backend.refresh()
        with self.stepper.stepping(warns=self.workers.leads) as take_step:
            for index in range(horizon):
                mean, memory = self.backend.act(observations[index], memory)
                action = targets[index] + mean
                decision = Decision(action, target=action)
                for part in self.parts:
                    decision = part.decide(self, decision)
                targets[index] = decision.target
                step = take_step(decision.action, decision.base_output)
                observations[index + 1] = networks.normalizer(step.observation)
                outcomes.append((step.reward, step.failed, step.timed_out, step.valid))
                if (horizon - 1 - index) % CALIBRATION_EVERY == 0:
                    raw.append((step.observation, step.valid))
        if self.memory is not None:
            self.memory.copy_(memory)
        stacked = map(torch.stack, zip(*outcomes, strict=True))
        return Rollout(observations, first_memory, raw, targets, log_probs, *stacked)

    def update(self, rollout: Rollout, plan: Plan) -> dict[str, float]:
        """Returns the last minibatch's metrics."""
        samples = self._samples(rollout)
        count = rollout.valid.numel() if self.memory is None else self.task.num_envs
        for _ in range(self.config.epochs):
            order = torch.randperm(count, generator=self.generator, device=self.task.device)
            for chosen in order.chunk(self.config.minibatches):
                gradient, metrics = self.backend.gradient(plan.loss, samples, chosen)
                self._descend(gradient, plan.learning_rate)
        return {name: float(value.detach()) for name, value in metrics.items()}

    @torch.no_grad()
    def _samples(self, rollout: Rollout) -> Samples:
        config = self.config
        values = self.backend.values(rollout.observations)
        self.earnings.add(rollout.rewards, rollout.valid & ~rollout.failed)
        rewards = self._scaled_rewards(rollout, values[:-1])
        advantage = advantages(rewards, values, rollout.failed, rollout.valid, config.discount, config.gae_lambda)
        weight = rollout.valid / rollout.valid.float().mean().clamp(min=1e-6)
        centred = advantage - (advantage * weight).mean()
        scaled = centred * weight / ((centred.square() * weight).mean().sqrt() + 1e-8)
        labels = torch.stack(Labels(rollout.log_probs, scaled, advantage + values[:-1], weight), 2)
        return Samples(rollout.observations[:-1], torch.cat([rollout.targets, labels], 2), rollout.memory)

    def _scaled_rewards(self, rollout: Rollout, values: Tensor) -> Tensor:
        """With what follows each failure, and in units that keep values of one size for any reward and discount."""
        discount = self.config.discount
        size = (rollout.rewards.square().sum() / rollout.valid.sum().clamp(min=1)).sqrt()
        # Only the critic knows of a lasting penalty that an episode has just run into.
        ranked = torch.where(rollout.valid, values, 0.0).flatten()
        bleak = ranked.kthvalue(math.ceil(BLEAK_SHARE * len(ranked))).values
        size, bleak = self.workers.mean(torch.stack([size, bleak]))
        scale = torch.where(size > 0, size.clamp(*REWARD_SIZES) / size, 1.0) * (3 * (1 - discount))
        after_failure = torch.minimum(self.earnings.failure_value(discount) * scale, bleak)
        return rollout.rewards * scale + discount * after_failure * rollout.failed

    def _descend(self, own_gradient: Tensor, rate: float) -> None:
        gradient = self.networks.tied(self.workers.mean(own_gradient))
        gradient *= (MAX_GRADIENT_NORM / gradient.norm()).clamp(max=1.0)
        self.optimizer.step(self.networks.weights, gradient, rate)
        if isinstance(self.optimizer, Soap):  # on two kinds of CPU, the same gradients may give other eigenvectors
            self.workers.follow(self.networks.weights)
