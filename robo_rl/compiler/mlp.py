"""ReLU networks as machine code, on torch's tensors: their outputs, or the gradient of a traced loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from robo_rl.compiler.cpu import MachineCode, Target
from robo_rl.compiler.mlp_ir import PARTS, Job, Layout, MlpWriter, TracedLoss

WIDEST = 512  # beyond it a layer's weights leave the cache, and torch's products are as good


class MlpKernel:
    @staticmethod
    def suits(network: nn.Sequential) -> bool:
        return all(
            isinstance(part, nn.ReLU) or (isinstance(part, nn.Linear) and max(part.weight.shape) <= WIDEST)
            for part in network
        )

    def __init__(
        self,
        networks: Sequence[nn.Sequential],
        weights: Tensor,
        width: int,
        loss: TracedLoss | None = None,
        lanes: int | None = None,
    ) -> None:
        """The networks' parameters are views of the flat `weights`. Each reads the first of `width` inputs."""
        linears = [[part for part in network if isinstance(part, nn.Linear)] for network in networks]
        sizes = [[layers[0].in_features, *(layer.out_features for layer in layers)] for layers in linears]
        self.layout = layout = Layout(sizes, width, lanes or Target.host().lanes)
        writer = MlpWriter(layout, loss)
        text = writer.text()
        self.code = MachineCode(text, lambda target: target.assemble(text))
        self.weights = weights
        self.outputs = sizes[0][-1]
        self.sums = slice(layout.sums, layout.sums + (len(loss.sums) if loss else 0))
        self.scratch = torch.zeros(PARTS, layout.scratch)
        self.totals = torch.zeros(PARTS, writer.results)
        self.packed = torch.empty(layout.weights)
        self.sources = torch.zeros(layout.weights, dtype=torch.int32)  # among `weights`; padding is never used
        self.places = torch.zeros(len(weights), dtype=torch.int32)  # of each weight's gradient among the totals
        for layers, parts in zip(layout.networks, linears, strict=True):
            for layer, part in zip(layers, parts, strict=True):
                matrix, bias = (_numbered(int(p.storage_offset()), *p.shape) for p in (part.weight, part.bias))
                sources = torch.vstack([matrix.T, bias])
                places = _numbered(layer.forward, len(sources), layout.padded(layer.outputs))[:, : layer.outputs]
                self.sources[places] = sources
                self.places[sources] = places
                if layer is not layers[0]:
                    back = _numbered(layer.backward, layer.outputs, layout.padded(layer.inputs))
                    self.sources[back[:, : layer.inputs]] = matrix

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

    def _run(self, count: int, order: Tensor, inputs: Tensor, labels: Tensor, shared: Tensor, results: Tensor) -> None:
        if inputs.shape[-1] != self.layout.width or inputs.dtype != torch.float32:
            raise ValueError(
                f"the networks take rows of {self.layout.width} float32, not {inputs.shape} {inputs.dtype}"
            )
        given = [tensor.contiguous() for tensor in (order, inputs, labels, shared, self.packed, self.scratch, results)]
        self.code.run(Job(0, 0, count, *(tensor.data_ptr() for tensor in given)), PARTS)


def _numbered(start: int, *shape: int) -> Tensor:
    return torch.arange(start, start + torch.Size(shape).numel(), dtype=torch.int32).reshape(shape)
