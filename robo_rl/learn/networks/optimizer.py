"""PPO's optimizer, as calls for each layer: Adam, or SOAP (Vyas et al. 2024, arXiv:2409.11321).

A robot's observations, and so a layer's inputs, move together. Adam scales each weight alone, and so crawls along
every direction but the few in which they vary most. SOAP is Adam along the main axes of each layer's gradient.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from robo_rl.compiler import calls, trace
from robo_rl.compiler.calls import TILE, Call, Matrix, Operand
from robo_rl.compiler.trace import Scalar
from robo_rl.compiler.vectors import Blend, Vector, add_rows, elementwise
from robo_rl.learn.networks.actor_critic import ActorCritic
from robo_rl.learn.networks.layers import Group, groups_of
from robo_rl.simulation.stateful import Stateful

MAX_GRADIENT_NORM = 1.0
WIDEST = 512  # a wider layer keeps its own axes, as finding others would take longer than it saves
EARLY_FITS = (1, 4, 12)  # the first steps at which SOAP finds its axes anew
FIT_EVERY = 32  # steps between the later ones
NOTE_EVERY = 2  # steps between the gradients that it finds them from
FADING = {"adam": 0.001, "soap": 0.01}  # of the means of squares, per step
LARGEST_CHANGE = {"adam": math.inf, "soap": 1.0}  # in learning rates. A new axis may have an old spread


class Turn(NamedTuple):
    """What one step does besides moving the weights."""

    notes: bool
    fits: bool


class Numbers(NamedTuple):
    """Of one step."""

    rate: Scalar
    first_scale: Scalar  # they make up for means that began at zero
    second_scale: Scalar
    fading: Scalar
    largest_change: Scalar


class Side(NamedTuple):
    """A layer's outputs, or its inputs and bias."""

    products: Matrix  # the fading sum of the gradient times its transpose
    axes: Matrix  # the eigenvectors of that, as columns


class Optimizer(Stateful):
    """`first` and `second` are Adam's means. SOAP has those of the layers that it turns first, and along their axes."""

    def __init__(self, networks: ActorCritic, kind: str, most_steps: int) -> None:
        """Up to `most_steps` are planned at once."""
        weights = networks.weights
        self.kind = kind
        self.first = torch.zeros_like(weights)
        self.second = torch.zeros_like(weights)
        self.steps = 0
        self.groups = groups = groups_of(networks)
        turned = [kind == "soap" and group.places.ndim == 2 and max(group.places.shape) <= WIDEST for group in groups]
        self.gradient = Operand(torch.zeros_like(weights))  # tied, and in the order of the weights
        self._numbers = Operand(weights.new_zeros(most_steps, len(Numbers._fields)))
        squares = Operand(weights.new_zeros(len(groups), TILE))
        room = sum(size**2 for group, turns in zip(groups, turned, strict=True) if turns for size in group.places.shape)
        if kind == "soap":
            self.sides = weights.new_zeros(2, room)

        self.layers: list[LayerOptimizer] = [None] * len(groups)  # type: ignore[list-item]
        start = side_start = 0
        for index in sorted(range(len(groups)), key=lambda index: not turned[index]):
            sides = []
            for size in groups[index].places.shape if turned[index] else ():
                sides.append(Side(*(Matrix.at(Operand(each, side_start), size, size) for each in self.sides)))
                side_start += size**2
            means = Operand(self.first, start), Operand(self.second, start)
            self.layers[index] = LayerOptimizer(
                groups[index], Operand(weights), self.gradient, means, sides, squares, index
            )
            start += groups[index].places.size

    def forget(self) -> None:
        self.steps = 0
        for values in (self.first, self.second, *getattr(self, "sides", ())):
            values.zero_()

    def plan(self, count: int, rate: float) -> tuple[Turn, ...]:
        """For the next steps, which must then be taken."""
        fading = FADING[self.kind]
        steps = range(self.steps + 1, self.steps + count + 1)
        self.steps += count
        scales = ((1 / (1 - 0.9**step), 1 / (1 - (1 - fading) ** step)) for step in steps)
        numbers = [Numbers(rate, *pair, fading, LARGEST_CHANGE[self.kind]) for pair in scales]
        self._numbers.tensor[:count].copy_(torch.tensor(numbers), non_blocking=True)
        if self.kind != "soap":
            return (Turn(False, False),) * count
        return tuple(Turn(n % NOTE_EVERY == 0 or n < FIT_EVERY, n in EARLY_FITS or n % FIT_EVERY == 0) for n in steps)

    def numbers(self, step: int) -> Operand:
        """`step` counts those of the plan."""
        return self._numbers.beyond(step * len(Numbers._fields))


class LayerOptimizer:
    def __init__(
        self,
        group: Group,
        weights: Operand,
        gradient: Operand,
        means: tuple[Operand, Operand],
        sides: list[Side],
        squares: Operand,
        index: int,
    ) -> None:
        """Row `index` of `squares` is for its gradient's."""
        device = weights.tensor.device
        self.size = size = group.places.size
        self._weights, self._gradient = weights.beyond(group.start), gradient.beyond(group.start)
        self._means = means
        self._sides = sides
        self._all_squares = Matrix.at(squares, squares.tensor.numel(), 1)
        self._own_squares = squares.beyond(index * TILE)
        widest = max([0, *(side.axes.rows for side in sides)])
        sizes = size, size + TILE, size, max(size, 2 * widest**2), 2 * widest**2, 1
        self._change, self._squared, self._half, self._room, self._other_room, self._total = (
            Operand(torch.zeros(n, device=device)) for n in sizes
        )

        own = group.flat_order if sides else np.arange(size)  # where each flat weight is among its `means`
        self._order = Operand(torch.from_numpy(own.argsort().astype(np.int32)).to(device))
        twins, signs = (table.ravel()[group.flat_order] for table in (group.twins, group.signs))
        self._tying = Blend([own, own[twins - group.start]], [np.full(size, 0.5), signs / 2], device)
        self._measuring = [
            elementwise(_square, size, self._squared, self._gradient),
            add_rows(self._own_squares, Matrix.at(self._squared, size // TILE + 1, TILE)),
        ]
        self._adding = add_rows(self._total, self._all_squares)

    def measuring(self) -> list[Call]:
        """All layers must have done this before any steps."""
        return self._measuring

    def preparing(self, turn: Turn) -> list[Call]:
        made = [self._adding, elementwise(_clipped, self.size, self._change, self._gradient, self._order, self._total)]
        made += self._noting() if self._sides and turn.notes else []
        return made + (self._turning_back(self._means[0]) if self._sides and turn.fits else [])

    def fitting(self) -> list[Call]:
        """These may run side by side. Axes come sorted by eigenvalue, so the second mean still roughly fits."""
        with_rooms = zip(self._sides, (self._room, self._other_room), strict=False)
        return [calls.eigenvectors(side.axes, side.products, room) for side, room in with_rooms]

    def stepping(self, turn: Turn, numbers: Operand) -> list[Call]:
        """After `preparing`, and any `fitting`."""
        change = self._change
        made = [elementwise(_adam, self.size, change, *self._means, numbers)]
        if self._sides:
            refitted = self._turning(self._means[0]) if turn.fits else []
            made = [*refitted, *self._turning(change), *made, *self._turning_back(change)]
        return [*made, self._tying.off(self._weights, change, numbers)]

    def _matrix(self, memory: Operand) -> Matrix:
        return Matrix.at(memory, *(side.axes.rows for side in self._sides))

    def _noting(self) -> list[Call]:
        outputs, inputs = self._sides
        gradient = self._matrix(self._change)
        turned = Matrix.at(self._room, gradient.columns, gradient.rows)
        keep = 1 - FADING["soap"] * NOTE_EVERY
        return [
            calls.transpose(turned, gradient),
            calls.product(outputs.products, gradient, turned, keep),
            calls.product(inputs.products, turned, gradient, keep),
        ]

    def _turning(self, memory: Operand) -> list[Call]:
        outputs, inputs = self._sides
        matrix, half = self._matrix(memory), self._matrix(self._half)
        return [calls.product(half, outputs.axes.T, matrix), calls.product(matrix, half, inputs.axes)]

    def _turning_back(self, memory: Operand) -> list[Call]:
        outputs, inputs = self._sides
        matrix, half = self._matrix(memory), self._matrix(self._half)
        back = inputs.axes._replace(memory=self._room)
        return [
            calls.transpose(back, inputs.axes),
            calls.product(half, outputs.axes, matrix),
            calls.product(matrix, half, back),
        ]


def _square(result: Vector, values: Vector) -> dict[Vector, Scalar]:
    return {result: values.value * values.value}


def _clipped(result: Vector, gradient: Vector, order: Vector, squared_norm: Vector) -> dict[Vector, Scalar]:
    return {result: gradient.at(order) * trace.minimum(1.0, MAX_GRADIENT_NORM / trace.sqrt(*squared_norm.first(1)))}


def _adam(gradient: Vector, first: Vector, second: Vector, table: Vector) -> dict[Vector, Scalar]:
    """The change takes the gradient's place."""
    numbers = Numbers(*table.first(len(Numbers._fields)))
    mean = first.value + (gradient.value - first.value) * 0.1
    square = second.value + (gradient.value * gradient.value - second.value) * numbers.fading
    change = mean * numbers.first_scale / (trace.sqrt(square * numbers.second_scale) + 1e-8)
    bound = numbers.largest_change
    return {first: mean, second: square, gradient: trace.minimum(bound, trace.maximum(-bound, change))}
