"""A pair of critics with LayerNorm, and their slowly following copy. Values are from 0 to 1."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from robo_rl.learn.networks.trainable import Trainable
from robo_rl.learn.offpolicy.config import OffPolicyConfig
from robo_rl.simulation.stateful import Stateful

CENTRES = torch.linspace(-0.06, 1.06, 41)  # of a categorical critic's bins
BLUR = 0.75  # bins, by which a target is spread over its neighbours
FOLLOWING = 0.01


def value_network(inputs: int, width: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(width, outputs)
    last.gain = 0.1  # type: ignore[assignment]
    hidden = [(nn.Linear(size, width), nn.LayerNorm(width), nn.ReLU(inplace=True)) for size in (inputs, width)]
    return nn.Sequential(*(layer for layers in hidden for layer in layers), last)


class Critics(Stateful):
    def __init__(self, features: int, actions: int, config: OffPolicyConfig, generator: torch.Generator) -> None:
        self.config = config
        outputs = len(CENTRES) if config.critic == "categorical" else 1
        self._pair = nn.ModuleList(value_network(features + actions, config.width, outputs) for _ in range(2))
        self.online = Trainable(self._pair, generator)
        self._slow_pair = copy.deepcopy(self._pair).requires_grad_(False)
        self.slow = self.online.weights.clone()
        nn.utils.vector_to_parameters(self.slow, self._slow_pair.parameters())

    def _values(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0] if self.config.critic == "scalar" else outputs.softmax(-1) @ CENTRES

    def value(self, features: Tensor, action: Tensor, which: int) -> Tensor:
        return self._values(self._pair[which](torch.cat([features, action], 1)))

    @torch.no_grad()
    def cautious(self, features: Tensor, action: Tensor) -> Tensor:
        """The lower of the slow copies' values."""
        inputs = torch.cat([features, action], 1)
        return self._values(torch.stack([critic(inputs) for critic in self._slow_pair])).amin(0).clamp(0, 1)

    def learn(self, features: Tensor, action: Tensor, target: Tensor) -> None:
        inputs = torch.cat([features, action], 1)
        outputs = torch.stack([critic(inputs) for critic in self._pair])
        if self.config.critic == "scalar":
            loss = functional.mse_loss(outputs[..., 0], target.expand(2, -1))
        else:
            distances = (target[:, None] - CENTRES) / (BLUR * (CENTRES[1] - CENTRES[0]))
            wanted = (-0.5 * distances.square()).clamp(min=-30).softmax(1)
            loss = -(outputs.log_softmax(-1) * wanted).sum(2).mean()
        self.online.descend(loss, self.config.learning_rate)
        self.slow.lerp_(self.online.weights, FOLLOWING)
