"""The three ways to learn from a replay. Each has an `actor`, and an `update`."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from robo_rl.learn.networks.trainable import Trainable
from robo_rl.learn.offpolicy.actors import ChunkActor, GaussianActor, make_actor
from robo_rl.learn.offpolicy.config import OffPolicyConfig
from robo_rl.learn.offpolicy.critics import Critics, value_network
from robo_rl.learn.offpolicy.replay import Replay
from robo_rl.simulation.stateful import Stateful

CRITIC_HEAD_START = 500  # updates before the critics' advice is taken
ACTOR_EVERY = 2
# A correction sees where the hand is, and would learn its few episodes by heart but for noise and weight decay.
BLUR, DECAY = 0.1, 0.2
AVERAGING = 0.001  # the policy that is exported follows the actor at this rate, and so is steadier
LOOSENING = 1200  # steps of experience in which the hold on the actor shrinks by a factor of `trust`


class Method(Stateful, ABC):
    HOLD: ClassVar[float]  # the cost of leaving a base policy that always succeeds, on the scale of the actor's loss

    def __init__(self, features: int, actions: int, config: OffPolicyConfig, seed: int, has_base: bool = False) -> None:
        self.config = config
        self.updates = 0
        self.generator = torch.Generator().manual_seed(seed)
        self.actor = Trainable(make_actor(features, actions, config, has_base), self.generator)
        self.offline = 0  # updates made from a stored dataset alone, which leave those owed to new steps as they are
        self.averaged = self.actor.weights.clone()

    def can_learn(self, replay: Replay) -> bool:
        return len(replay) > 0

    def update(self, replay: Replay, trust: float = 0.0) -> None:
        """`trust` is how often the base policy succeeds by itself. The more often, the nearer the actor keeps to it."""
        self.updates += 1
        experience = min(self.updates, len(replay))
        self._learn(replay, self.HOLD * trust ** (experience / LOOSENING))
        self.averaged.lerp_(self.actor.weights, max(AVERAGING, 10 / (self.updates + 9)))

    @abstractmethod
    def _learn(self, replay: Replay, hold: float) -> None: ...

    def _improve(self, loss: Tensor, hold: float, features: Tensor) -> None:
        """One step of the actor, which pays `hold` for each unit by which it departs from the base policy.

        Left free, it follows the errors of young critics, and copies a few takeovers into every other state. The cost
        is linear, so an advantage that is smaller than it moves the actor hardly at all.
        """
        if hold:
            departure = self.actor.module.departure(features)  # type: ignore[operator]
            cost = functional.smooth_l1_loss(departure, torch.zeros_like(departure), beta=0.05)
            loss = loss + hold * cost
        self.actor.descend(loss, self.config.learning_rate)


class Rlpd(Method):
    """Soft actor-critic, with no entropy in the backup."""

    HOLD = 0.2

    def __init__(self, features: int, actions: int, config: OffPolicyConfig, seed: int, has_base: bool = False) -> None:
        super().__init__(features, actions, config, seed, has_base)
        self.critics = Critics(features, actions, config, self.generator)
        self.log_temperature = math.log(1e-3)

    def _learn(self, replay: Replay, hold: float) -> None:
        steps = replay.mixed(self.config.batch, self.generator)
        config = self.config
        actor = self.actor.module
        assert isinstance(actor, GaussianActor)
        if actor.has_base:
            seen = steps.features[:, : -actor.actions]
            seen += torch.empty_like(seen).normal_(0, BLUR * replay.blur, generator=self.generator)
            for network in (self.actor, self.critics.online):
                network.weights.mul_(1 - DECAY * config.learning_rate)
        with torch.no_grad():
            later = self.critics.cautious(steps.later, actor.sample(steps.later, self.generator)[0])
        self.critics.learn(steps.features, steps.action, steps.gain + steps.discount * later)
        if self.updates % ACTOR_EVERY:
            return
        action, log_prob, mean = actor.sample(steps.features, self.generator)
        loss = config.imitation * ((mean.tanh() - steps.action).square().sum(1) * steps.worth_copying).mean()
        loss = loss + 1e-4 * mean.square().mean()  # a saturated action learns no more
        if self.updates > CRITIC_HEAD_START:
            value = self.critics.value(steps.features, action, self.updates // ACTOR_EVERY % 2)
            loss = loss + (math.exp(self.log_temperature) * log_prob - value).mean()
            lack = float(log_prob.detach().mean()) - 0.5 * actor.actions  # of entropy, against its target
            self.log_temperature = min(max(self.log_temperature + 0.002 * math.tanh(lack), -12.0), -3.0)
        self._improve(loss, hold, steps.features)


class Iql(Method):
    """Implicit Q-learning: it never asks the value of an action that was not taken, so it can learn offline."""

    HOLD = 20.0

    def __init__(self, features: int, actions: int, config: OffPolicyConfig, seed: int, has_base: bool = False) -> None:
        super().__init__(features, actions, config, seed, has_base)
        self.critics = Critics(features, actions, config, self.generator)
        self.value = Trainable(value_network(features, config.width, 1), self.generator)

    def _learn(self, replay: Replay, hold: float) -> None:
        steps = replay.mixed(self.config.batch, self.generator)
        config = self.config
        actor = self.actor.module
        assert isinstance(actor, GaussianActor)
        advantage = self.critics.cautious(steps.features, steps.action) - self.value.module(steps.features)[:, 0]
        leaning = torch.where(advantage > 0, config.expectile, 1 - config.expectile)
        self.value.descend((leaning * advantage.square()).mean(), config.learning_rate)
        with torch.no_grad():
            later = self.value.module(steps.later)[:, 0].clamp(0, 1)
        self.critics.learn(steps.features, steps.action, steps.gain + steps.discount * later)
        weight = (config.sharpness * advantage.detach()).exp().clamp(max=20)
        error = (actor.distribution(steps.features)[0].tanh() - steps.action).square().sum(1)
        self._improve((weight * error).mean(), hold, steps.features)


class Cloning(Method):
    """Behaviour cloning of the operator's good episodes."""

    HOLD = 3.0

    def can_learn(self, replay: Replay) -> bool:
        return replay.has_examples

    def _learn(self, replay: Replay, hold: float) -> None:
        steps = replay.examples(self.config.batch, self.generator)
        actor = self.actor.module
        assert isinstance(actor, ChunkActor)
        noise = torch.empty_like(steps.features).normal_(0, 0.05 * replay.blur, generator=self.generator)
        blurred = steps.features + noise
        loss = functional.smooth_l1_loss(actor.predicted(blurred), steps.chunk, beta=0.3)
        self._improve(loss, hold, replay.mixed(self.config.batch, self.generator).features if hold else blurred)


METHODS: dict[str, type[Rlpd | Iql | Cloning]] = {"rlpd": Rlpd, "iql": Iql, "bc": Cloning}
