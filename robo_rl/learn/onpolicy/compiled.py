"""PPO's networks and gradient as machine code. At their size, torch spends half of its time between products."""

import ctypes
from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from robo_rl.compiler.cpu import MachineCode, Target
from robo_rl.compiler.mlp_ir import PARTS, Job, Layout, Loss, MlpWriter
from robo_rl.compiler.trace import Scalar, clip, exp, minimum, where
from robo_rl.config import PPOConfig
from robo_rl.learn.networks.actor_critic import ActorCritic

WIDEST = 512  # beyond it a layer's weights leave the cache, and torch's products are as good
METRICS = ("value_loss", "kl", "clip_fraction")
MOST_LOG_RATIO = 10.0


class Kernel:
    """Networks whose parameters are views of the flat `weights`."""

    def __init__(
        self,
        networks: Sequence[nn.Sequential],
        weights: Tensor,
        width: int,
        loss: tuple[Loss, int, int] | tuple[()] = (),
        lanes: int | None = None,
    ) -> None:
        """`loss` comes with its numbers of labels and of shared values."""
        linears = [[part for part in network if isinstance(part, nn.Linear)] for network in networks]
        sizes = [[layers[0].in_features, *(layer.out_features for layer in layers)] for layers in linears]
        self.layout = layout = Layout(sizes, width, lanes or Target.host().lanes)
        writer = MlpWriter(layout, *loss)
        self.code = MachineCode(text := writer.text(), lambda target: target.assemble(text))
        self.weights, self.outputs = weights, sizes[0][-1]
        self.sums = slice(layout.sums, layout.sums + len(writer.sums))
        self.scratch, self.totals = torch.zeros(PARTS, layout.scratch), torch.zeros(PARTS, writer.results)
        self.sources = torch.zeros(layout.weights, dtype=torch.int32)  # among `weights`; padding is never used
        self.places = torch.zeros(len(weights), dtype=torch.int32)  # of each weight's gradient among the totals
        for layers, parts in zip(layout.networks, linears, strict=True):
            for layer, part in zip(layers, parts, strict=True):
                matrix, bias = (_numbered(int(p.storage_offset()), *p.shape) for p in (part.weight, part.bias))
                sources = torch.vstack([matrix.T, bias])
                places = _numbered(layer.forward, len(sources), layout.padded(layer.outputs))[:, : layer.outputs]
                self.sources[places], self.places[sources] = sources, places
                if layer is not layers[0]:
                    back = _numbered(layer.backward, layer.outputs, layout.padded(layer.inputs))
                    self.sources[back[:, : layer.inputs]] = matrix
        self.packed = torch.empty(layout.weights)

    def refresh(self) -> None:
        """Takes over the weights as they are now."""
        torch.index_select(self.weights, 0, self.sources, out=self.packed)

    def __call__(self, inputs: Tensor) -> Tensor:
        """The first network's outputs, for any leading axes."""
        outputs = torch.empty(*inputs.shape[:-1], self.outputs)
        self._run(outputs.numel() // self.outputs, inputs, inputs, inputs, inputs, outputs)
        return outputs

    def gradient(self, rows: Tensor, inputs: Tensor, labels: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        """Of the loss summed over these `rows`, in the order of `weights`; and the loss's own sums."""
        self._run(len(rows), rows, inputs, labels, shared, self.totals)
        total = self.totals.sum(0)
        return total.index_select(0, self.places), total[self.sums]

    def _run(
        self, samples: int, order: Tensor, inputs: Tensor, labels: Tensor, shared: Tensor, results: Tensor
    ) -> None:
        if inputs.shape[-1] != self.layout.width or inputs.dtype != torch.float32:
            raise ValueError(
                f"the networks take rows of {self.layout.width} float32, not {inputs.shape} {inputs.dtype}"
            )
        given = [tensor.contiguous() for tensor in (order, inputs, labels, shared, self.packed, self.scratch, results)]
        job = Job(0, 0, samples, *(tensor.data_ptr() for tensor in given))
        self.code.run((ctypes.c_int64 * len(job))(*job), PARTS)


def _numbered(start: int, *shape: int) -> Tensor:
    return torch.arange(start, start + torch.Size(shape).numel(), dtype=torch.int32).reshape(shape)


def _ppo_loss(
    bound: float, outputs: list[list[Scalar]], labels: list[Scalar], shared: list[Scalar]
) -> tuple[list[list[Scalar]], list[Scalar]]:
    """`PPO._actor_loss` and the value loss for one sample, with their derivatives written out."""
    (means, (value,)), (*aims, old_log_prob, gain, target, counts), (*precisions, log_volume) = outputs, labels, shared
    scores = [(aim - mean) * precision for aim, mean, precision in zip(aims, means, precisions, strict=True)]
    log_ratio = -0.5 * sum(score * score for score in scores) - log_volume - old_log_prob
    ratio = exp(minimum(MOST_LOG_RATIO, log_ratio))
    is_clipped = clip(ratio, 1 - bound, 1 + bound) * gain < ratio * gain
    slope = where(is_clipped, 0.0, where(log_ratio > MOST_LOG_RATIO, 0.0, -gain * ratio))
    error = value - target
    of_means = [slope * score * precision for score, precision in zip(scores, precisions, strict=True)]
    of_log_stds = [slope * (score * score - 1) for score in scores]
    metrics = [error * error * counts, (ratio - 1 - log_ratio) * counts, where(abs(ratio - 1) > bound, counts, 0.0)]
    return [of_means, [2 * error * counts]], [*of_log_stds, *metrics]


class CompiledNetworks:
    @staticmethod
    def suits(networks: ActorCritic) -> bool:
        parts = [*networks.actor, *networks.critic]
        return networks.cell is None and all(
            isinstance(part, nn.ReLU) or (isinstance(part, nn.Linear) and max(part.weight.shape) <= WIDEST)
            for part in parts
        )

    def __init__(self, networks: ActorCritic, config: PPOConfig, lanes: int | None = None) -> None:
        self.log_std, self.entropy, actions = networks.log_std.detach(), config.entropy, len(networks.log_std)
        kernel = partial(Kernel, weights=networks.weights, width=len(networks.normalizer.mean), lanes=lanes)
        self.actor, self.critic = kernel([networks.actor]), kernel([networks.critic])
        loss = partial(_ppo_loss, config.clip), actions + 4, actions + 1
        self._build_both = partial(kernel, [networks.actor, networks.critic], loss=loss)

    @cached_property
    def both(self) -> Kernel:
        """A learner with a loss of its own never needs it."""
        return self._build_both()

    def refresh(self) -> None:
        """Before `actor` or `critic` are called with new weights."""
        self.actor.refresh()
        self.critic.refresh()

    def gradient(self, rows: Tensor, observations: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Of the mean loss over `rows`, and the `METRICS`.

        A row of `labels` is the aim, then the old log-probability, the advantage, the value's target and the weight.
        """
        log_std, start = self.log_std, self.log_std.storage_offset()
        self.both.refresh()
        shared = torch.cat([log_std.neg().exp_(), log_std.sum(0, keepdim=True)])
        gradient, sums = self.both.gradient(rows, observations, labels, shared)
        gradient[start : start + len(log_std)] = sums[: len(log_std)] - self.entropy * len(rows)
        return gradient.div_(len(rows)), sums[len(log_std) :] / len(rows)
