"""Optimizers on one flat vector of weights. Importing torch.optim's would add over a second to every run."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from robo_rl.learn.networks.actor_critic import ActorCritic
from robo_rl.simulation.stateful import Stateful

WIDEST = 512  # a wider layer keeps its own axes, as finding others would take longer than it saves
EARLY_FITS = (1, 4, 12)  # the first steps at which `Soap` finds its axes anew
FIT_EVERY = 32  # steps between the later ones
NOTE_EVERY = 2  # steps between the gradients that it finds them from
FADING = 0.01  # of its means of squares, per step


class Adam(Stateful):
    def __init__(self, weights: Tensor) -> None:
        self.first = torch.zeros_like(weights)
        self.second = torch.zeros_like(weights)
        self.steps = 0

    def step(self, weights: Tensor, gradient: Tensor, rate: float) -> None:
        self.steps += 1
        self.first.lerp_(gradient, 0.1)
        self.second.lerp_(gradient.square(), 0.001)
        spread = (self.second / (1 - 0.999**self.steps)).sqrt_().add_(1e-8)
        weights.addcdiv_(self.first, spread, value=-rate / (1 - 0.9**self.steps))


class Side(NamedTuple):
    """A layer's outputs, or its inputs and bias."""

    products: Tensor  # the fading sum of the gradient times its transpose
    axes: Tensor  # the eigenvectors of that, as columns


class Soap(Adam):
    """Adam along the main axes of each layer's gradient (Vyas et al. 2024, arXiv:2409.11321).

    A robot's observations, and so a layer's inputs, move together. Adam scales each weight alone, and so crawls along
    every direction but the few in which they vary most. `first` and `second` are along the axes.
    """

    def __init__(self, networks: ActorCritic) -> None:
        super().__init__(weights := networks.weights)
        tables = [table for table in _layers(networks) if max(table.shape) <= WIDEST]
        turned = torch.cat([torch.zeros(0, dtype=torch.long), *(table.flatten() for table in tables)])
        others = torch.ones(len(weights), dtype=torch.bool).index_fill_(0, turned, False).nonzero()[:, 0]
        order = torch.cat([turned, others]).to(weights.device)
        self._orders = (order, order.argsort())
        self._tied = networks.tied

        widths = [width for table in tables for width in table.shape]
        self.sides = weights.new_zeros(2, sum(width**2 for width in widths))  # in one tensor, for the checkpoint
        parts = self.sides.split([width**2 for width in widths], 1) if widths else ()
        self._sides = [Side(*part.view(2, width, width)) for part, width in zip(parts, widths, strict=True)]

    def step(self, weights: Tensor, gradient: Tensor, rate: float) -> None:
        self.steps += 1
        order, back = self._orders
        gradient = gradient.index_select(0, order)
        fits = self.steps in EARLY_FITS or self.steps % FIT_EVERY == 0
        if self.steps % NOTE_EVERY == 0 or self.steps < FIT_EVERY:
            for matrix, outputs, inputs in self._matrices(gradient):
                outputs.products.addmm_(matrix, matrix.T, beta=1 - FADING * NOTE_EVERY)
                inputs.products.addmm_(matrix.T, matrix, beta=1 - FADING * NOTE_EVERY)
        if fits:
            self._turn_back(self.first)
            for side in self._sides:  # axes come sorted by eigenvalue, so `second` still roughly fits
                side.axes.copy_(torch.linalg.eigh(side.products.cpu().double().nan_to_num(0.0, 0.0, 0.0))[1])
            self._turn(self.first)
        self._turn(gradient)
        self.first.lerp_(gradient, 0.1)
        self.second.lerp_(gradient.square(), FADING)
        spread = (self.second / (1 - (1 - FADING) ** self.steps)).sqrt_().add_(1e-8)
        change = (self.first / (1 - 0.9**self.steps)).div_(spread).clamp_(-1, 1)  # a new axis may have an old spread
        self._turn_back(change)
        weights.sub_(self._tied(change.index_select(0, back)), alpha=rate)

    def _matrices(self, vector: Tensor) -> Iterator[tuple[Tensor, Side, Side]]:
        start = 0
        for outputs, inputs in zip(self._sides[::2], self._sides[1::2], strict=True):
            rows, columns = outputs.axes.shape[0], inputs.axes.shape[0]
            yield vector[start : (start := start + rows * columns)].view(rows, columns), outputs, inputs

    def _turn(self, vector: Tensor) -> None:
        for matrix, outputs, inputs in self._matrices(vector):
            torch.mm(outputs.axes.T @ matrix, inputs.axes, out=matrix)

    def _turn_back(self, vector: Tensor) -> None:
        for matrix, outputs, inputs in self._matrices(vector):
            torch.mm(outputs.axes @ matrix, inputs.axes.T, out=matrix)


def _layers(networks: ActorCritic) -> Iterator[Tensor]:
    """For each layer, the places among the flat weights of its matrix, with its bias as a last column."""
    places = [torch.arange(p.numel()).view(len(p), -1) + int(p.storage_offset()) for p in networks.parameters]
    for index, parameter in enumerate(networks.parameters):
        if parameter.dim() == 2:
            yield torch.cat(places[index : index + 2], 1)


def optimizer_for(networks: ActorCritic, kind: str) -> Adam:
    return Soap(networks) if kind == "soap" else Adam(networks.weights)
