"""Recurrent memory for an actor. Whatever a cell remembers is one vector, which goes into a policy file's `state`."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn


class Cell(nn.Module, ABC):
    """In plain operations, so that an exported graph needs no recurrent operator. Gates are in torch's order."""

    gates: ClassVar[int]
    vectors: ClassVar[int]  # in the state; the first is the output

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.state_size = self.vectors * width
        self.from_input = nn.Linear(inputs, self.gates * width)
        self.from_state = nn.Linear(width, self.gates * width)

    @abstractmethod
    def update(self, driven: Tensor, state: Tensor) -> Tensor:
        """The next state. `driven` is the input's share of the gates."""

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs and the last state, for inputs (N, k) of one step or (step, N, k) of several."""
        if inputs.dim() == 2:
            state = self.update(self.from_input(inputs), state)
            return state[:, : self.width], state
        states = []
        for driven in self.from_input(inputs):
            states.append(state := self.update(driven, state))
        return torch.stack(states)[..., : self.width], state


class Gru(Cell):
    gates, vectors = 3, 1

    def update(self, driven: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * self.width, self.width]
        gating, fresh = driven.split(sizes, 1)
        held_gating, held = self.from_state(state).split(sizes, 1)
        reset, keep = (gating + held_gating).sigmoid().split(self.width, 1)
        candidate = (fresh + reset * held).tanh()
        return candidate + keep * (state - candidate)


class Lstm(Cell):
    gates, vectors = 4, 2

    def update(self, driven: Tensor, state: Tensor) -> Tensor:
        output, cell = state.split(self.width, 1)
        admit, keep, candidate, show = (driven + self.from_state(output)).split(self.width, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return torch.cat([show.sigmoid() * cell.tanh(), cell], 1)


CELLS: dict[str, type[Gru | Lstm]] = {"gru": Gru, "lstm": Lstm}
