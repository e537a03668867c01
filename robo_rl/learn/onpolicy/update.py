"""One update of the networks, as a schedule: for each minibatch its gradient, and a step of the optimizer."""

from collections.abc import Sequence
from functools import cache

import torch

from robo_rl.compiler.calls import Call, Phase, Work, tiles_for
from robo_rl.compiler.schedule import Schedule, Stage
from robo_rl.compiler.threads import threads
from robo_rl.config import PPOConfig
from robo_rl.learn.networks.layers import Layer
from robo_rl.learn.networks.optimizer import Optimizer, Turn
from robo_rl.learn.onpolicy.gradients import MOST_METRICS, Gradient, Samples, TracedGradients, by_autograd
from robo_rl.learn.onpolicy.losses import Labels, Loss
from robo_rl.learn.onpolicy.parts import Plan
from robo_rl.learn.onpolicy.rollouts import Evaluator, Rollout, TorchNetworks
from robo_rl.learn.workers import ALONE

LEAST_PARTS = 8  # of a minibatch, with a sum each. So up to as many threads give the same bits
GPU_PARTS = 256


class Update:
    def __init__(
        self,
        evaluator: Evaluator,
        optimizer: Optimizer,
        rollout: Rollout,
        labels: Labels,
        config: PPOConfig,
        generator: torch.Generator,
    ) -> None:
        networks = evaluator.networks
        self.optimizer = optimizer
        self.workers = ALONE
        self.device = networks.weights.device
        self.metrics = networks.weights.new_zeros(MOST_METRICS)  # of the last minibatch
        self._weights = networks.weights
        samples = Samples(rollout, labels, optimizer.gradient, self.metrics)
        horizon, num_envs = rollout.valid.shape
        tiles = tiles_for(num_envs) * (1 if networks.cell else horizon) // config.minibatches
        parts = max(min(tiles, GPU_PARTS if self.device.type == "cuda" else max(LEAST_PARTS, threads())), 1)

        groups = optimizer.groups
        dense = [] if isinstance(evaluator, TorchNetworks) else [group for group in groups if group.places.ndim == 2]
        self.layers = {self._weights[group.start :].data_ptr(): Layer(group, networks, parts) for group in dense}
        self._packing = [[layer.packing for layer in self.layers.values() if layer.group is group] for group in groups]
        self.take_weights = Schedule([self._by_layer(self._packing)], self.device).run
        self.is_compiled = bool(dense and tiles)

        def gradient(loss: Loss) -> Gradient:
            if self.is_compiled:
                traced = TracedGradients(evaluator, groups, self.layers, samples, parts)
                return traced.of(loss, config.epochs, config.minibatches)
            return by_autograd(loss, evaluator, samples, config.epochs, config.minibatches, generator)

        self._gradient = cache(gradient)
        self._schedule = cache(self._scheduled)

    def planned(self, plan: Plan) -> Schedule:
        """It must be run next."""
        steps = len(self._gradient(plan.loss).stages)
        return self._schedule(plan.loss, self.optimizer.plan(steps, plan.learning_rate))

    def metric_names(self, loss: Loss) -> list[str]:
        """Once it has run."""
        return self._gradient(loss).metrics

    def _scheduled(self, loss: Loss, turns: tuple[Turn, ...]) -> Schedule:
        gradient = self._gradient(loss)
        layers = self.optimizer.layers
        measuring = [layer.measuring() for layer in layers]
        finishing = gradient.finishing or [[] for _ in layers]
        adding = [Work([call]) for layer in self.layers.values() if self.is_compiled for call in layer.adding()]
        stages: list[Stage] = []
        for step, (stage, turn) in enumerate(zip(gradient.stages, turns, strict=True)):
            stages += stage, adding
            if self.workers.size == 1:
                stages += self._by_layer(finishing, measuring), *self._stepping(step, turn, self._packing)
            else:
                stages += self._by_layer(finishing), self._average, self._by_layer(measuring)
                stages += *self._stepping(step, turn), self._follow, self._by_layer(self._packing)
        return Schedule(stages, self.device)

    def _stepping(self, step: int, turn: Turn, *after: Sequence[Sequence[Call]]) -> list[Phase]:
        layers = self.optimizer.layers
        preparing = [layer.preparing(turn) for layer in layers]
        stepping = [layer.stepping(turn, self.optimizer.numbers(step)) for layer in layers]
        if not turn.fits:
            return [self._by_layer(preparing, stepping, *after)]
        fitting = sorted((call for layer in layers for call in layer.fitting()), key=lambda call: -call.numbers[0])
        return [self._by_layer(preparing), [Work([call]) for call in fitting], self._by_layer(stepping, *after)]

    def _by_layer(self, *lists: Sequence[Sequence[Call]]) -> Phase:
        """The largest come first, so that threads finish together."""
        order = sorted(range(len(lists[0])), key=lambda index: -self.optimizer.layers[index].size)
        return [Work(calls) for index in order if (calls := [call for each in lists for call in each[index]])]

    def _average(self) -> None:
        gradient = self.optimizer.gradient.tensor
        gradient.copy_(self.workers.mean(gradient))

    def _follow(self) -> None:
        """On two kinds of CPU, the same gradient may give other last bits, and other eigenvectors."""
        self.workers.follow(self._weights)
