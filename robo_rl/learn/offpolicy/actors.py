"""The off-policy learners' actors, and the policy that one makes with its task's controller."""

import torch
from torch import Tensor, nn

from robo_rl.learn.export import WholePolicy
from robo_rl.learn.graphs import BASE_OUTPUT
from robo_rl.learn.offpolicy.config import OffPolicyConfig
from robo_rl.tasks.teaching import Teaching

SURE = 0.95  # a base policy's full action counts as this, which leaves room to move away from it
LEAST_LOG_STD, MOST_LOG_STD = -3.0, 0.0


def mlp(inputs: int, width: int, outputs: int, last_gain: float = 1.0) -> nn.Sequential:
    last = nn.Linear(width, outputs)
    last.gain = last_gain  # type: ignore[assignment]
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last)


class GaussianActor(nn.Module):
    """A squashed Gaussian about the base policy's action, which is the features' last columns, or zeros.

    With a base it also learns how far to trust that: cancelling a wrong action by a shift alone is slow to learn.
    """

    memory_size = 0

    def __init__(self, features: int, actions: int, config: OffPolicyConfig, has_base: bool = False) -> None:
        super().__init__()
        self.actions = actions
        self.has_base = has_base
        self.layers = mlp(features, config.width, (2 + has_base) * actions, last_gain=0.01)

    def distribution(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log of the deviation, before the squash."""
        mean, spread, *doubts = self.layers(features).split(self.actions, 1)
        for doubt in doubts:
            base = features[:, -self.actions :] * SURE
            mean = mean + ((1 + base) / (1 - base)).log() * (-4 * doubt).sigmoid()
        return mean, LEAST_LOG_STD + (MOST_LOG_STD - LEAST_LOG_STD) * (spread + 0.5).sigmoid()

    def sample(self, features: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """An action, its log probability, and the mean before the squash."""
        mean, log_std = self.distribution(features)
        noise = torch.empty_like(mean).normal_(generator=generator)
        action = (mean + noise * log_std.exp()).tanh()
        return action, (-0.5 * noise.square() - log_std - 0.919 - (1.000001 - action.square()).log()).sum(1), mean

    def departure(self, features: Tensor) -> Tensor:
        """(N, action): how far it acts from the base policy."""
        return self.distribution(features)[0].tanh() - SURE * features[:, -self.actions :]

    def forward(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.distribution(features)[0].tanh(), memory


class ChunkActor(nn.Module):
    """Predicts the next few actions, and acts on the mean of all that it has predicted for this tick.

    Its memory is the sums of the predictions for the ticks to come, each with their count.
    """

    def __init__(self, features: int, actions: int, config: OffPolicyConfig) -> None:
        super().__init__()
        self.actions = actions
        self.chunk = config.chunk
        self.memory_size = (config.chunk - 1) * (actions + 1)
        self.layers = mlp(features, config.width, config.chunk * actions, last_gain=0.01)

    def predicted(self, features: Tensor) -> Tensor:
        return self.layers(features).reshape(-1, self.chunk, self.actions) + features[:, None, -self.actions :]

    def departure(self, features: Tensor) -> Tensor:
        """(N, chunk * action): how far it predicts from the base policy."""
        return self.layers(features)

    def forward(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        chunk = self.predicted(features)
        size = self.actions + 1
        counted = torch.cat([chunk, chunk[:, :, :1] * 0 + 1], 2).flatten(1)
        sums = counted + torch.cat([memory, counted[:, :size] * 0], 1)
        return sums[:, : self.actions] / sums[:, self.actions : size], sums[:, size:]


def make_actor(features: int, actions: int, config: OffPolicyConfig, has_base: bool) -> GaussianActor | ChunkActor:
    if config.method == "bc":
        return ChunkActor(features, actions, config)
    return GaussianActor(features, actions, config, has_base)


def features_of(teaching: Teaching, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The actor's input, which ends in the base policy's action or else zeros; and the controller's memory."""
    features, memory = teaching.features(inputs, BASE_OUTPUT in inputs)
    if BASE_OUTPUT in inputs:
        base = teaching.action_for(inputs[BASE_OUTPUT], memory)
    else:
        base = features[:, :1] * features.new_zeros(teaching.controller.action_size)
    return torch.cat([features, base], 1), memory


class TaughtPolicy(WholePolicy):
    def __init__(self, teaching: Teaching, network: nn.Module, names: list[str]) -> None:
        super().__init__(teaching.controller, network, names)
        self.teaching = teaching

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        named = dict(zip(self.names, inputs, strict=True))
        size = self.controller.state_size
        features, carried = features_of(self.teaching, named | {"state": named["state"][:, :size]})
        action, memory = self.network(features, named["state"][:, size:])
        control, state = self.teaching.act(action, carried)
        if self.target_limits is not None:
            control = torch.minimum(torch.maximum(control, self.target_limits[0]), self.target_limits[1])
        return control, torch.cat([state, memory], 1)
