"""Runs PPO's networks and finds their gradient: in torch, or as machine code."""

from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.compiler.mlp import MlpKernel
from robo_rl.learn.networks.actor_critic import ActorCritic, act
from robo_rl.learn.onpolicy.losses import Labels, Loss, Metrics

LABELS = len(Labels._fields)


class Samples(NamedTuple):
    """What an update learns from. Axes: step, environment."""

    observations: Tensor
    labels: Tensor  # the target action, and then the fields of `Labels`
    memory: Tensor  # the actor's, before the first step; it has no step axis


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """The context in which networks run in torch."""
    if precision != "auto":
        bf16 = precision == "bf16"
    elif device.type == "cuda":
        bf16 = torch.cuda.get_device_capability(device)[0] >= 8  # older ones only emulate it
    else:
        bf16 = bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
    return torch.autocast(device.type, torch.bfloat16, bf16)


class TorchBackend:
    """For any network and loss, on any device."""

    def __init__(self, networks: ActorCritic, precision: str) -> None:
        self.networks = networks
        self.precision = precision

    def refresh(self) -> None:
        """To be called before `act` or `values`, whenever the weights have changed."""

    def act(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The mean action and the next memory."""
        networks = self.networks
        with autocast(self.precision, observation.device):
            mean, memory = act(networks.actor, networks.cell, observation[..., : networks.observed], memory)
        return mean.float(), memory.float()

    def values(self, observations: Tensor) -> Tensor:
        """(step, environment)."""
        return torch.stack([self._value(observation) for observation in observations])

    def gradient(self, loss: Loss, samples: Samples, chosen: Tensor) -> tuple[Tensor, Metrics]:
        """Of the mean loss, in the order of the flat weights.

        `chosen` numbers single steps; or, for an actor with memory, environments with all of their steps.
        """
        observations, rows, memory = samples
        if self.networks.cell is None:
            observations, rows = (each.flatten(0, 1).index_select(0, chosen) for each in (observations, rows))
        else:
            observations, rows = (each.index_select(1, chosen) for each in (observations, rows))
            memory = memory[chosen]
        rows = rows.flatten(0, -2)
        labels = Labels(*rows[:, -LABELS:].T.contiguous())
        mean = TorchBackend.act(self, observations, memory)[0].flatten(0, -2)  # a kernel has no autograd
        value = self._value(observations).flatten()
        total, metrics = loss(mean, self.networks.log_std, value, rows[:, :-LABELS], labels)
        parts = torch.autograd.grad(total, self.networks.parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]), metrics

    def _value(self, observation: Tensor) -> Tensor:
        with autocast(self.precision, observation.device):
            return self.networks.critic(observation)[..., 0].float()


class CompiledBackend(TorchBackend):
    """For plain MLPs on the CPU. At their size, torch spends half of its time between products.

    A loss's kernel is built when the loss is first used. One that has no traced form is left to torch.
    """

    @staticmethod
    def suits(networks: ActorCritic) -> bool:
        return networks.cell is None and MlpKernel.suits(networks.actor) and MlpKernel.suits(networks.critic)

    def __init__(self, networks: ActorCritic, precision: str, lanes: int | None = None) -> None:
        super().__init__(networks, precision)
        self._kernel = partial(MlpKernel, weights=networks.weights, width=len(networks.normalizer.mean), lanes=lanes)
        self._actor = self._kernel([networks.actor])
        self._critic = self._kernel([networks.critic])
        self._gradient_kernel = cache(self._compile)

    def refresh(self) -> None:
        self._actor.refresh()
        self._critic.refresh()

    def act(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self._actor(observation), memory

    def values(self, observations: Tensor) -> Tensor:
        return self._critic(observations)[..., 0]

    def gradient(self, loss: Loss, samples: Samples, chosen: Tensor) -> tuple[Tensor, Metrics]:
        if (kernel := self._gradient_kernel(loss)) is None:
            return super().gradient(loss, samples, chosen)
        kernel.refresh()
        log_std = self.networks.log_std.detach()
        shared = torch.cat([log_std.neg().exp_(), log_std.sum(0, keepdim=True)])
        gradient, sums = kernel.gradient(chosen, samples.observations, samples.labels, shared)
        of_log_std, metrics = sums.split([len(log_std), len(loss.traced_metrics)])
        gradient.narrow(0, log_std.storage_offset(), len(log_std)).copy_(of_log_std - loss.entropy * len(chosen))
        return gradient.div_(len(chosen)), dict(zip(loss.traced_metrics, metrics / len(chosen), strict=True))

    def _compile(self, loss: Loss) -> MlpKernel | None:
        traced = loss.traced(len(self.networks.log_std))
        return self._kernel([self.networks.actor, self.networks.critic], loss=traced) if traced else None
