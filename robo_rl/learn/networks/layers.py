"""The networks' dense layers as kernels compute them.

A layer whose weights are tied to their mirror image takes sums of twin inputs to sums of twin outputs, and differences
to differences. So it is computed as two blocks, each a quarter of its size, at half of the cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from robo_rl.compiler.calls import Call, Matrix, Operand
from robo_rl.compiler.routine import Routine
from robo_rl.compiler.trace import Scalar
from robo_rl.compiler.vectors import Blend, add_rows
from robo_rl.learn.networks.actor_critic import ActorCritic

PADDING = 8  # a row of a gradient is whole vectors
STRIP = 512  # of a gradient, that is added up as one piece of work


class Group(NamedTuple):
    """A layer's matrix with its bias as a last column, or else `log_std`; and each weight's mirror image."""

    places: np.ndarray  # among the flat weights, of which they are a whole stretch
    twins: np.ndarray
    signs: np.ndarray

    @property
    def start(self) -> int:
        return int(self.places.flat[0])

    @property
    def flat_order(self) -> np.ndarray:
        """Which of its own entries each of those flat weights is."""
        return self.places.argsort(None)


def groups_of(networks: ActorCritic) -> list[Group]:
    count = len(networks.weights)
    twins, signs = (
        (each.cpu().numpy() for each in networks.ties) if networks.ties else (np.arange(count), np.ones(count))
    )
    found: list[np.ndarray] = []
    for before, parameter in zip([networks.log_std, *networks.parameters], networks.parameters, strict=False):
        places = np.arange(parameter.numel()).reshape(*parameter.shape) + int(parameter.storage_offset())
        found.append(np.column_stack([found.pop(), places]) if before.ndim == 2 else places)
    return [Group(places, twins[places], signs[places]) for places in found]


class Basis(NamedTuple):
    """The sums, or the differences, of twins. One that is its own twin is in one of the two, as it is."""

    firsts: np.ndarray  # of each vector, whose factor is 1
    twins: np.ndarray
    signs: np.ndarray  # the twins' factors
    vectors: np.ndarray  # of each element
    factors: np.ndarray  # its factor in that; or 0

    @staticmethod
    def of(twins: np.ndarray, signs: np.ndarray) -> "Basis":
        own = np.arange(len(twins))
        firsts = own[(own < twins) | ((own == twins) & (signs > 0))]
        vectors, factors = np.zeros(len(own), int), np.zeros(len(own))
        vectors[twins[firsts]] = vectors[firsts] = np.arange(len(firsts))
        factors[twins[firsts]] = signs[firsts]
        factors[firsts] = 1
        return Basis(firsts, twins[firsts], signs[firsts], vectors, factors)

    @property
    def shares(self) -> np.ndarray:
        """Each element's factor, over the number of elements in its vector."""
        is_alone = np.isin(np.arange(len(self.factors)), self.firsts[self.firsts == self.twins])
        return self.factors / np.where(is_alone, 1, 2)


class Block(NamedTuple):
    outputs: Basis
    inputs: Basis
    weights: Matrix
    totals: Matrix  # its gradient, transposed, for each part of the work


def _bases(group: Group, parity: int) -> tuple[Basis, Basis]:
    """Of a layer's outputs and inputs: the sums for 1, and the differences for -1."""
    rows, columns = np.divmod(group.flat_order[group.twins - group.start], group.places.shape[1])
    output_signs = group.signs[:, -1]  # the bias's own input is its own twin
    input_signs = group.signs[0] * output_signs[0]
    return Basis.of(rows[:, -1], output_signs * parity), Basis.of(columns[0], input_signs * parity)


def _padded(size: int) -> int:
    return -(-size // PADDING) * PADDING


class Layer:
    def __init__(self, group: Group, networks: ActorCritic, parts: int) -> None:
        """`parts` sum up its gradient apart."""
        zeros = networks.weights.new_zeros
        self.group = group
        bases = [_bases(group, parity) for parity in (1, -1)]
        shapes = [(len(outputs.firsts), len(inputs.firsts)) for outputs, inputs in bases]
        size = sum(_padded(rows) * columns for rows, columns in shapes)
        self.totals = Operand(zeros(parts * size), per_part=size)
        self._all_totals = Matrix.at(Operand(self.totals.tensor), parts, size)
        self._sum = Operand(zeros(size))

        packed = Operand(zeros(sum(rows * columns for rows, columns in shapes)))
        weights, totals = packed, self.totals
        self.blocks = []
        for (outputs, inputs), (rows, columns) in zip(bases, shapes, strict=True):
            block = Block(outputs, inputs, Matrix.at(weights, rows, columns), Matrix.at(totals, columns, _padded(rows)))
            self.blocks.append(block)
            weights = weights.beyond(rows * columns)
            totals = totals.beyond(columns * _padded(rows))
        self.packing = self._packing(networks.weights.device).into(packed, Operand(networks.weights))

    def _packing(self, device: torch.device) -> Blend:
        """From the flat weights to the blocks'."""
        own, twins, signs = [], [], []
        for outputs, inputs, *_ in self.blocks:
            own.append(self.group.places[np.ix_(outputs.firsts, inputs.firsts)].ravel())
            twins.append(self.group.places[np.ix_(outputs.firsts, inputs.twins)].ravel())
            signs.append(np.tile(inputs.signs, len(outputs.firsts)))
        halves = np.concatenate(signs) / 2
        return Blend([np.concatenate(own), np.concatenate(twins)], [np.abs(halves), halves], device)

    def __call__(self, routine: Routine, inputs: Sequence[Scalar]) -> list[Scalar]:
        inputs = [*inputs, 1.0]
        blocks = [block for block in self.blocks if block.weights.rows and block.weights.columns]
        combined: list[list[Scalar]] = [[0.0] * block.weights.columns for block in blocks]
        for index, value in enumerate(inputs):  # a sum and its difference are made together, and so are compiled so
            for block, values in zip(blocks, combined, strict=True):
                values[block.inputs.vectors[index]] += value * float(block.inputs.factors[index])
        outputs: list[Scalar] = [0.0] * len(self.group.places)
        for block, values in zip(blocks, combined, strict=True):
            results = routine.dense(block.weights, values, block.totals)
            for index, (vector, factor) in enumerate(zip(block.outputs.vectors, block.outputs.factors, strict=True)):
                outputs[index] += results[vector] * float(factor)
        return outputs

    def adding(self) -> list[Call]:
        """Adds up all parts' `totals`. These may run side by side."""
        totals = self._all_totals
        strips = {first: min(STRIP, totals.columns - first) for first in range(0, totals.columns, STRIP)}
        return [
            add_rows(self._sum.beyond(first), totals._replace(memory=totals.memory.beyond(first), columns=width))
            for first, width in strips.items()
        ]

    def unpacking(self, gradient: Operand, scale: float) -> list[Call]:
        """After `adding`, it puts the tied gradient in its place among the flat one's."""
        order = self.group.flat_order
        places, factors = [], []
        for out, into, _, totals in self.blocks:
            places.append((totals.memory.start + out.vectors[:, None] + into.vectors * totals.down).ravel()[order])
            factors.append(np.outer(out.shares, into.shares).ravel()[order] * scale)
        blend = Blend(places, factors, gradient.tensor.device)
        return [blend.into(gradient.beyond(self.group.start), self._sum)]
