"""Runs PPO's networks and finds their gradient: in torch, or as machine code."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from robo_rl.compiler.mlp import MlpKernel
from robo_rl.compiler.mlp_ir import TracedLoss
from robo_rl.learn.networks.actor_critic import ActorCritic, act
from robo_rl.learn.onpolicy.losses import CompilableLoss, Labels, Loss, Metrics

LABELS = len(Labels._fields)


class Samples(NamedTuple):
    """What an update learns from. Axes: step, environment."""

    observations: Tensor
    labels: Tensor  # the target action, and then the fields of `Labels`
    memory: Tensor  # the actor's, before the first step; it has no step axis


def uses_bf16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8  # older ones only emulate it
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """The context in which networks run."""
    return torch.autocast(device.type, torch.bfloat16, uses_bf16(precision, device))


class TorchBackend:
    """For any network and loss, on any device."""

    def __init__(self, networks: ActorCritic, precision: str) -> None:
        self.networks = networks
        self.precision = precision

    def refresh(self) -> None:
        """To be called before `act` or `values`, whenever the weights have changed."""

    def act(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The mean action and the next memory."""
        return self._act(observation, memory)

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
        mean = self._act(observations, memory)[0].flatten(0, -2)
        value = self._value(observations).flatten()
        total, metrics = loss(mean, self.networks.log_std, value, rows[:, :-LABELS], labels)
        parts = torch.autograd.grad(total, self.networks.parameters, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]), metrics

    def _act(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        networks = self.networks
        with autocast(self.precision, observation.device):
            mean, memory = act(networks.actor, networks.cell, observation[..., : networks.observed], memory)
        return mean.float(), memory.float()

    def _value(self, observation: Tensor) -> Tensor:
        with autocast(self.precision, observation.device):
            return self.networks.critic(observation)[..., 0].float()


class CompiledBackend(TorchBackend):
    """For plain MLPs on the CPU. At their size, torch spends half of its time between products.

    A loss's kernel is built when the loss is first used. One that is not compilable is left to torch.
    """

    @staticmethod
    def suits(networks: ActorCritic) -> bool:
        return networks.cell is None and MlpKernel.suits(networks.actor) and MlpKernel.suits(networks.critic)

    def __init__(self, networks: ActorCritic, precision: str, lanes: int | None = None) -> None:
        super().__init__(networks, precision)
        self._lanes = lanes
        self._actor = self._kernel([networks.actor])
        self._critic = self._kernel([networks.critic])
        self._gradients: dict[Loss, tuple[MlpKernel, list[str]]] = {}

    def refresh(self) -> None:
        self._actor.refresh()
        self._critic.refresh()

    def act(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self._actor(observation), memory

    def values(self, observations: Tensor) -> Tensor:
        return self._critic(observations)[..., 0]

    def gradient(self, loss: Loss, samples: Samples, chosen: Tensor) -> tuple[Tensor, Metrics]:
        if not isinstance(loss, CompilableLoss):
            return super().gradient(loss, samples, chosen)
        if loss not in self._gradients:
            self._gradients[loss] = self._compile(loss)
        kernel, metric_names = self._gradients[loss]
        kernel.refresh()
        log_std = self.networks.log_std.detach()
        shared = torch.cat([log_std.neg().exp_(), log_std.sum(0, keepdim=True)])
        gradient, sums = kernel.gradient(chosen, samples.observations, samples.labels, shared)
        of_log_std, metrics = sums.split([len(log_std), len(metric_names)])
        gradient.narrow(0, log_std.storage_offset(), len(log_std)).copy_(of_log_std - loss.entropy * len(chosen))
        return gradient.div_(len(chosen)), dict(zip(metric_names, metrics / len(chosen), strict=True))

    def _compile(self, loss: CompilableLoss) -> tuple[MlpKernel, list[str]]:
        """Also returns the names of the metrics, whose sums follow those of the gradient of `log_std`."""
        actions = len(self.networks.log_std)
        means, values, labels, shared = TracedLoss.inputs([actions, 1, actions + LABELS, actions + 1])
        *inverse_stds, log_std_sum = shared
        found = loss.traced(means, inverse_stds, log_std_sum, values[0], labels[:-LABELS], Labels(*labels[-LABELS:]))
        gradients = [found.of_means, [found.of_value]]
        traced = TracedLoss([means, values], labels, shared, gradients, [*found.of_log_stds, *found.metrics.values()])
        return self._kernel([self.networks.actor, self.networks.critic], traced), [*found.metrics]

    def _kernel(self, mlps: Sequence[nn.Sequential], loss: TracedLoss | None = None) -> MlpKernel:
        return MlpKernel(mlps, self.networks.weights, len(self.networks.normalizer.mean), loss, self._lanes)
