"""Proximal policy optimization: roll out, estimate advantages, update."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.config import PPOConfig
from robo_rl.errors import InputError
from robo_rl.learn.graphs import Graph
from robo_rl.learn.networks.actor_critic import ActorCritic, act
from robo_rl.learn.networks.optimizers import Soap, optimizer_for
from robo_rl.learn.onpolicy.compiled import METRICS, MOST_LOG_RATIO, CompiledNetworks
from robo_rl.learn.workers import ALONE, Workers
from robo_rl.tasks.compilation import compile_step
from robo_rl.tasks.failure import Earnings
from robo_rl.tasks.stateful import Stateful
from robo_rl.tasks.task import Task

MAX_GRADIENT_NORM = 1.0
REWARD_SIZES = (0.3, 12.0)  # root mean squares that the critic can follow. Others are scaled to the nearer one
BLEAK_SHARE = 0.02  # only this share of the states is worth less than failing
MAX_ROLLOUT_GIGABYTES = 16
COMPILED_FROM = 128  # environments. Fewer would not repay the compiling


class Rollout(NamedTuple):
    """Axes: step, environment. `observations` are normalised, and include those after the last step."""

    observations: Tensor
    memory: Tensor  # the actor's, before the first step; it has no step axis
    aims: Tensor  # the actions that the update is about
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


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8  # older ones only emulate it
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


class PPO(Stateful):
    workers = ALONE

    def __init__(self, task: Task, config: PPOConfig, seed: int) -> None:
        self.task, self.config, self.iteration, self.steps = task, config, 0, 0
        self.generator = torch.Generator(task.device).manual_seed((seed + 2**31) % 2**32)  # not the world's stream
        total = task.reset_ended().shape[1]
        observed = total - sum(part.shape[1] for part in task.privileged())
        if (gigabytes := 12e-9 * total * config.horizon * task.num_envs) > MAX_ROLLOUT_GIGABYTES:
            raise InputError(f"a rollout would take {gigabytes:.0f} GB. Lower num_envs or ppo.horizon")
        mirrors = task.own_mirrors() if config.symmetry else None
        if mirrors and len(mirrors.observation.sources) != total:
            raise InputError(
                "the task's mirrors() does not cover its observation. Extend it, or set ppo.symmetry false"
            )
        actions, members = task.controller.action_size, task.controller.members
        self.networks = ActorCritic(observed, total, actions, config, self.generator, mirrors, members)
        self.optimizer = optimizer_for(self.networks, config.optimizer)
        self.earnings = Earnings(task.num_envs, task.device)
        size = self.networks.memory_size
        self.memory = torch.zeros(task.num_envs, size, device=task.device) if size else None
        compiles = task.device.type == "cpu" and task.num_envs >= COMPILED_FROM and config.precision != "bf16"
        suits = compiles and CompiledNetworks.suits(self.networks)
        self.compiled = CompiledNetworks(self.networks, config) if suits else None
        self.compiled_task = (
            compile_step(task) if compiles and type(self) is PPO else None
        )  # other learners read the task as it steps

    def join(self, workers: Workers) -> None:
        """From here on the workers keep the same networks, normaliser and curriculum."""
        self.workers = workers
        workers.follow(self.networks.weights)
        if workers.size > 1 and self.task.episodes:
            self.task.episodes.held = []

    @property
    def learning_rate(self) -> float:
        return self.config.learning_rate * min(1.0, 2 * (1 - self.iteration / self.config.iterations))

    def iterate(self) -> dict[str, float]:
        """One rollout and one update. Returns their metrics."""
        task, faults, rate = self.task, int(self.task.faults), self.learning_rate
        if self.networks.normalizer.count == 0:
            self._calibrate(self.roll_out()[1])
            task.take_reward_sums()
        rollout, raw = self.roll_out()
        metrics = self._update(rollout, rate)
        self._calibrate(raw)  # only now, so that the update sees the policy that acted
        self.iteration += 1
        self.steps += rollout.valid.numel() * self.workers.size

        valid = max(int(rollout.valid.sum()), 1)
        metrics |= {
            "reward": float(rollout.rewards.sum()) / valid,
            "failures_per_minute": float(rollout.failed.sum()) * 60 / (valid * task.dt),
            "faults": int(task.faults) - faults,
            "level": task.level,
            "learning_rate": rate,
            "action_noise": float(self.networks.log_std.detach().exp().mean()),
            **{f"rewards/{name}": total / valid for name, total in task.take_reward_sums().items()},
        }
        if self.workers.size > 1:
            metrics = self.workers.averaged(metrics)
            metrics["faults"] = round(metrics["faults"] * self.workers.size)
            self._pool_episodes()
        task.curriculum(self.iteration / self.config.iterations, metrics)
        return metrics

    def _pool_episodes(self) -> None:
        """All workers record all episodes. A fit has random seeds, so they take the leader's."""
        if (episodes := self.task.episodes) and episodes.held is not None:
            sampler, nothing = episodes.sampler, episodes.conditions.new_zeros(0, len(episodes.names) + 1)
            if len(ended := torch.cat(self.workers.rows(torch.cat([nothing, *episodes.held])))):
                sampler.record(ended[:, :-1], ended[:, -1])
            episodes.held.clear()
            for fitted in (sampler.interest, sampler.means, sampler.spreads):
                self.workers.follow(fitted)

    def _calibrate(self, raw: list[tuple[Tensor, Tensor]]) -> None:
        values, valid = (torch.cat(parts) for parts in zip(*raw, strict=True))
        self.networks.normalizer.update(values, valid, self.workers)

    def _precision(self) -> torch.autocast:
        device = self.task.device
        return torch.autocast(device.type, torch.bfloat16, uses_bf16(self.config.precision, device))

    def _value(self, observation: Tensor) -> Tensor:
        with self._precision():
            return self.networks.critic(observation)[..., 0].float()

    def _act(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        networks = self.networks
        with self._precision():
            mean, memory = act(networks.actor, networks.cell, observation[..., : networks.observed], memory)
        return mean.float(), memory.float()

    def _forget(self, ended: Tensor) -> None:
        self.earnings.forget(ended)
        if self.memory is not None:
            self.memory.masked_fill_(ended[:, None], 0.0)

    def _aims(self, actions: Tensor) -> Tensor:
        """What to keep for the update, given the actions about to be taken."""
        return actions

    def _applied(self, action: Tensor, aim: Tensor) -> tuple[Tensor, Tensor | None]:
        """The arguments of the task's step."""
        return action, None

    def fronts(self) -> list[Graph]:
        """What runs before the actor in the policy file."""
        return []

    def sensors(self) -> dict[str, object]:
        """What the metadata says of their inputs."""
        return {}

    def close(self) -> None:
        pass

    @torch.no_grad()
    def roll_out(self) -> tuple[Rollout, list[tuple[Tensor, Tensor]]]:
        self._forget(~self.task.running)
        return self.steps_from(self.task.reset_ended())

    @torch.no_grad()
    def steps_from(self, first: Tensor) -> tuple[Rollout, list[tuple[Tensor, Tensor]]]:
        """A rollout, and some raw observations with their validity for the normaliser. It never waits for a GPU."""
        task, networks, horizon = self.task, self.networks, self.config.horizon
        memory = first_memory = first[:, :0] if self.memory is None else self.memory.clone()
        observations = first.new_empty(horizon + 1, *first.shape)
        observations[0] = networks.normalizer(first)
        noise = first.new_empty(horizon, task.num_envs, len(networks.log_std)).normal_(generator=self.generator)
        log_probs = -0.5 * noise.square().sum(2) - networks.log_std.sum()
        actions, outcomes, raw = noise * networks.log_std.exp(), [], []
        if compiled := self.compiled:
            compiled.refresh()
        with (
            self.compiled_task.stepping()
            if self.compiled_task and self.compiled_task.is_current
            else nullcontext() as compiled_step
        ):
            for index in range(horizon):
                observation = observations[index]
                mean, memory = (compiled.actor(observation), memory) if compiled else self._act(observation, memory)
                action = actions[index] + mean
                actions[index] = self._aims(action)
                step = compiled_step(action) if compiled_step else task.step(*self._applied(action, actions[index]))
                observations[index + 1] = networks.normalizer(step.observation)
                outcomes.append(step[1:])
                if (horizon - 1 - index) % 8 == 0:
                    raw.append((step.observation, step.valid))
        if self.memory is not None:
            self.memory.copy_(memory)
        return Rollout(
            observations, first_memory, actions, log_probs, *map(torch.stack, zip(*outcomes, strict=True))
        ), raw

    def _update(self, rollout: Rollout, rate: float) -> dict[str, float]:
        """Returns the last minibatch's metrics."""
        config, compiled, seen = self.config, self.compiled, rollout.observations
        with torch.no_grad():
            values = compiled.critic(seen)[..., 0] if compiled else torch.stack([*map(self._value, seen)])
            self.earnings.add(rollout.rewards, rollout.valid & ~rollout.failed)
            rewards = self._scaled_rewards(rollout, values[:-1])
            advantage = advantages(rewards, values, rollout.failed, rollout.valid, config.discount, config.gae_lambda)
            weight = rollout.valid / rollout.valid.float().mean().clamp(min=1e-6)
            centred = advantage - (advantage * weight).mean()
            scaled = centred * weight / ((centred.square() * weight).mean().sqrt() + 1e-8)
            scalars = torch.stack([rollout.log_probs, scaled, advantage + values[:-1], weight], 2)

        if compiled and type(self)._actor_loss is PPO._actor_loss:
            labels = torch.cat([rollout.aims, scalars], 2)
            for chosen in self._batches(weight.numel()):
                gradient, means = compiled.gradient(chosen, seen, labels)
                self._apply(gradient, rate)
            return dict(zip(METRICS, means.tolist(), strict=True))

        for observation, aim, rest, memory in self._minibatches(rollout, scalars):
            old_log_prob, gain, target, counts = rest.flatten(0, -2).T.contiguous()
            mean = self._act(observation, memory)[0].flatten(0, -2)
            actor_loss, metrics = self._actor_loss(mean, aim.flatten(0, -2), old_log_prob, gain, counts)
            value_loss = ((self._value(observation).flatten() - target).square() * counts).mean()
            self._descend(value_loss + actor_loss, rate)
        return {name: float(value.detach()) for name, value in {"value_loss": value_loss, **metrics}.items()}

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

    def _minibatches(self, rollout: Rollout, scalars: Tensor) -> Iterator[list[Tensor]]:
        """Single steps; or, for an actor with memory, whole sequences with the memory that they began from."""
        samples, axis = [rollout.observations[:-1], rollout.aims, scalars], int(self.memory is not None)
        samples = samples if axis else [tensor.flatten(0, 1) for tensor in samples]
        for chosen in self._batches(samples[0].shape[axis]):
            memory = rollout.memory[chosen] if axis else rollout.memory
            yield [*(tensor.index_select(axis, chosen) for tensor in samples), memory]

    def _batches(self, count: int) -> Iterator[Tensor]:
        for _ in range(self.config.epochs):
            order = torch.randperm(count, generator=self.generator, device=self.task.device)
            yield from order.chunk(self.config.minibatches)

    def _actor_loss(
        self, mean: Tensor, aim: Tensor, old_log_prob: Tensor, gain: Tensor, counts: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The clipped surrogate, and metrics."""
        config, log_std = self.config, self.networks.log_std
        log_ratio = -0.5 * ((aim - mean) * (-log_std).exp()).square().sum(1) - log_std.sum() - old_log_prob
        ratio = log_ratio.clamp(max=MOST_LOG_RATIO).exp()
        surrogate = torch.minimum(ratio * gain, ratio.clamp(1 - config.clip, 1 + config.clip) * gain).mean()
        with torch.no_grad():
            metrics = {
                "kl": ((ratio - 1 - log_ratio) * counts).mean(),
                "clip_fraction": (((ratio - 1).abs() > config.clip) * counts).mean(),
            }
        return -surrogate - config.entropy * log_std.sum(), metrics

    def _descend(self, loss: Tensor, rate: float) -> None:
        self._apply(torch.cat([part.flatten() for part in torch.autograd.grad(loss, self.networks.parameters)]), rate)

    def _apply(self, own: Tensor, rate: float) -> None:
        networks = self.networks
        gradient = networks.tied(self.workers.mean(own))
        gradient *= (MAX_GRADIENT_NORM / gradient.norm()).clamp(max=1.0)
        self.optimizer.step(networks.weights, gradient, rate)
        if isinstance(self.optimizer, Soap):  # on two kinds of CPU, the same gradients may give other eigenvectors
            self.workers.follow(networks.weights)
