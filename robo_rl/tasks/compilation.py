"""Steps a task with two compiled kernels, one on each side of the native engine's.

They are traced from a copy of the task that has one environment. So a tensor with another shape in this tracing copy
has a column for each environment; those, and single numbers, become rows of one matrix.
All else is compiled in.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.compiler.cpu import CpuKernel
from robo_rl.compiler.torch_trace import Tracer, UntraceableError
from robo_rl.compiler.trace import Graph, Program, Scalar, Symbol, needed
from robo_rl.physics.native.engine import NativeEngine
from robo_rl.physics.native.ground import rough_height
from robo_rl.tasks.stateful import Stateful
from robo_rl.tasks.task import Step, Task

# Attributes that change between rollouts, and that no kernel reads.
UNREAD = ("level", "tick", "chosen", "sampler", "held", "footing", "faults", "_term_sums")


class CompiledStep:
    def __init__(self, task: Task) -> None:
        """Raises UntraceableError if the step does what a kernel can't."""
        assert isinstance(task.engine, NativeEngine)
        self.task, self.engine = task, task.engine
        traced = type(task)(replace(task.config, num_envs=1), task.robot)
        traced.reset_ended()
        traced.world.steps_alike = True
        self.size, own = len(task.engine.data), _tensors(task)
        self._bound = [(traced.engine.data[:, 0], np.arange(self.size))]
        self.carried: list[tuple[Tensor, slice]] = []
        for name, tensor in _tensors(traced).items():
            differing = [axis for axis, size in enumerate(tensor.shape) if size != own[name].shape[axis]]
            if (differing or not tensor.ndim) and not _aliases(tensor, traced.engine.data) and name != "faults":
                last = own[name].movedim(differing[0], -1) if differing else own[name][None]
                self.carried.append((last, self._bind(tensor)))
        self.action = self._bind(action := torch.zeros_like(traced.action))
        self.heights = torch.from_numpy(terrain.heights) if (terrain := task.engine.terrain) else torch.zeros(1)
        self.programs: list[dict[int, Scalar]] = []
        self._trace(traced, action)
        self.kernels = [_kernel(outputs) for outputs in self.programs]
        self.data = task.engine.data.new_zeros(self.size, task.engine.data.shape[1])
        self._attributes, changing = [*_attributes(task)], [task.engine.data, *(tensor for tensor, _ in self.carried)]
        self._constants = [
            (value, value.clone())
            for value in self._attributes
            if isinstance(value, Tensor) and not any(_aliases(value, other) for other in changing)
        ]

    def _rows(self, number: int) -> slice:
        self.size += number
        return slice(self.size - number, self.size)

    def _bind(self, tensor: Tensor) -> slice:
        rows = self._rows(tensor.numel())
        self._bound.append((tensor, np.arange(rows.start, rows.stop).reshape(tensor.shape)))
        return rows

    def _trace(self, traced: Task, action: Tensor) -> None:
        graph, self.totals = Graph(), self._rows(len(traced.reward_weights) + 1)
        draws = count(self.size)
        tracer = Tracer(lambda: graph.node("load", next(draws)))

        def begin_kernel() -> None:
            for _, memory in tracer.memories.values():
                memory[:] = None  # what the last kernel did not store is lost
            for tensor, rows in self._bound:
                tracer.elements(tensor)[...] = np.frompyfunc(lambda row: graph.node("load", row), 1, 1)(rows)

        def end_kernel() -> None:
            pairs = (zip(rows.flat, tracer.elements(tensor).flat, strict=True) for tensor, rows in self._bound)
            ends = {int(row): value for each in pairs for row, value in each}
            self.programs.append({row: value for row, value in ends.items() if value is not graph.node("load", row)})

        def between_kernels() -> None:
            end_kernel()
            begin_kernel()

        def ground_height(x: Tensor, y: Tensor) -> Tensor:
            places = zip(tracer.elements(x).flat, tracer.elements(y).flat, strict=True)
            heights = torch.zeros_like(x)
            tracer.elements(heights).flat[:] = [rough_height(self.engine.terrain, np.array(place)) for place in places]
            return heights

        traced.engine.step = between_kernels  # type: ignore[method-assign]
        traced.engine.ground_height = ground_height  # type: ignore[method-assign]
        begin_kernel()
        with tracer:
            step, terms, faulty = traced.step_each(action)
        end_kernel()
        self.random = self._rows(next(draws) - self.size)
        last, self.results = self.programs[-1], []
        for row, value in enumerate([*tracer.elements(terms).flat, *tracer.elements(faulty).flat], self.totals.start):
            last[row] = graph.node("load", row) + value
        for tensor in step:
            self.results.append(rows := self._rows(tensor.numel()))
            last.update(enumerate(tracer.elements(tensor).flat, rows.start))
        self.written = {row for outputs in self.programs for row in outputs}

    @property
    def is_current(self) -> bool:
        """False while a user's code has changed the task in a way that the kernels can't see."""
        now = [*_attributes(self.task)]
        return (
            len(now) == len(self._attributes)
            and all(map(_is_same, now, self._attributes))
            and all(torch.equal(tensor, copy) for tensor, copy in self._constants)
        )

    @contextmanager
    def stepping(self) -> Iterator[Callable[[Tensor], Step]]:
        """Gives what stands in for the task's `step`. The task's own tensors are out of date until it ends."""
        task, engine, data = self.task, self.engine, self.data[:, : self.task.num_envs]
        self.data[: len(engine.data)] = engine.data
        pairs = [(tensor, rows, data[rows].view(*tensor.shape[:-1], -1)) for tensor, rows in self.carried]
        for tensor, _, copy in pairs:
            copy.copy_(tensor)
        data[self.totals] = 0.0
        action, random, (before, after) = data[self.action].T, self.data[self.random], self.kernels
        observation, outcome = data[self.results[0]].T, data[self.results[1].start : self.results[-1].stop]

        def step(given: Tensor) -> Step:
            action.copy_(given)
            random.uniform_(generator=task.world.generator)
            before.run(self.data, task.num_envs, 0, self.heights)
            engine.step_on(self.data)
            after.run(self.data, task.num_envs, 0, self.heights)
            task.world.tick += 1
            return Step(observation.clone(), outcome[0].clone(), *(outcome[1:] > 0.5))

        yield step
        engine.data[:, : task.num_envs] = data[: len(engine.data)]
        for tensor, rows, copy in pairs:
            if not self.written.isdisjoint(range(rows.start, rows.stop)):
                tensor.copy_(copy[..., : tensor.shape[-1]])
        totals = data[self.totals].sum(1)
        task.account(totals[:-1], totals[-1].long())


def compile_step(task: Task) -> CompiledStep | None:
    """None unless the task's own class says that it is `compiled`, and it is on the CPU's native engine."""
    promised = vars(type(task)).get("compiled") and not task.extra_rewards
    if not promised or type(task.engine) is not NativeEngine or task.device.type != "cpu" or task.num_envs < 2:
        return None
    try:
        return CompiledStep(task)
    except UntraceableError:
        return None


def _tensors(task: Task) -> dict[str, Tensor]:
    found = {key: getattr(owner, name) for key, owner, name in task._entries()} | task._scratch
    return {key: value for key, value in found.items() if isinstance(value, Tensor)}


def _attributes(owner: Any) -> Iterator[object]:
    for name, value in (owner if isinstance(owner, dict) else vars(owner)).items():
        if name not in UNREAD:
            yield from _attributes(value) if isinstance(value, Stateful | nn.Module | dict) else [value]


def _is_same(new: object, old: object) -> bool:
    return new is old or (isinstance(new, int | float) and new == old)


def _aliases(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def _kernel(outputs: dict[int, Scalar]) -> CpuKernel:
    def named(value: Scalar) -> object:
        return [value.index] if isinstance(value, Symbol) else value

    steps = [(symbol.index, symbol.op, *map(named, symbol.args)) for symbol in needed([*outputs.values()])]
    identity = repr([steps, [(row, named(value)) for row, value in outputs.items()]])
    return CpuKernel(identity, lambda: Program({}, outputs))
