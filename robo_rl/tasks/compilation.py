"""Steps a task with two compiled kernels, one on each side of the native engine's.

They are traced from a copy of the task that has one environment. So a tensor with another shape in this tracing copy
has a column for each environment; those, and single numbers, become rows of one matrix. All else is compiled in.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robo_rl.compiler.cpu import CpuKernel
from robo_rl.compiler.torch_trace import Tracer, UntraceableError
from robo_rl.compiler.trace import Program
from robo_rl.physics.native.engine import NativeEngine
from robo_rl.physics.native.ground import rough_height
from robo_rl.simulation.stateful import Stateful
from robo_rl.tasks.task import Step, Task

# Attributes that change between rollouts, and that no kernel reads.
UNREAD = ("level", "tick", "chosen", "sampler", "held", "footing", "faults", "_term_sums")
StepFunction = Callable[[Tensor, Tensor | None], Step]  # like `Task.step`


class Stepper:
    """Steps a task by kernels if it is `compiled`. Where it has to fall back to torch, it says why, once."""

    def __init__(self, task: Task, wanted: bool = True, readers: Sequence[str] = ()) -> None:
        """Unless it is `wanted`, nothing is compiled. `readers` names whatever reads the task between its steps."""
        self.task = task
        self.compiled: CompiledStep | None = None
        self.obstacle: str | None = None
        self._has_warned = False
        if wanted and task.compiled:
            try:
                _require_compilable(task, readers)
                self.compiled = CompiledStep(task)
            except UntraceableError as error:
                self.obstacle = str(error)

    def stepping(self, warns: bool = True) -> AbstractContextManager[StepFunction]:
        """For one rollout. The task's own tensors may be out of date until it ends."""
        if self.compiled:
            if not (changed := self.compiled.changed_attribute()):
                return self.compiled.stepping()
            self.obstacle = f"its '{changed}' was changed after compiling"
        if self.obstacle and warns and not self._has_warned:
            note = "note: task '%s' steps in torch, which is slower than compiled: %s"
            logging.getLogger("robo_rl").warning(note, self.task.name, self.obstacle)
            self._has_warned = True
        return nullcontext(self.task.step)


def _require_compilable(task: Task, readers: Sequence[str]) -> None:
    if "compiled" not in vars(type(task)):
        raise UntraceableError(f"its class {type(task).__name__} does not itself say that it is 'compiled'")
    if task.extra_rewards:
        raise UntraceableError(f"the added reward term '{task.extra_rewards[0].name}' is not traced")
    if type(task.engine) is not NativeEngine:
        raise UntraceableError(f"it is on the {task.engine.name} engine")
    if readers:
        raise UntraceableError(f"{readers[0]} reads it at every step")


class CompiledStep:
    def __init__(self, task: Task) -> None:
        """Raises UntraceableError if the step does what a kernel can't."""
        assert isinstance(task.engine, NativeEngine)
        assert task.num_envs > 1  # or no shape would differ from the tracing copy's
        self.task = task
        self.engine = engine = task.engine
        programs = self._trace()
        self.kernels = [CpuKernel.of(program) for program in programs]
        self.written = {row for program in programs for row in program.outputs}
        self.heights = torch.from_numpy(engine.terrain.heights) if engine.terrain else torch.zeros(1)
        changing = [engine.data, *(tensor for tensor, _ in self.carried)]
        self._attributes = dict(_attributes(task))
        self._constants = {
            name: value.clone()
            for name, value in self._attributes.items()
            if isinstance(value, Tensor) and not any(_aliases(value, other) for other in changing)
        }

    def _trace(self) -> list[Program]:
        """Lays out the rows of `data`, and returns what to do with them before and after the physics."""
        copy = type(self.task)(replace(self.task.config, num_envs=1), self.task.robot)
        copy.reset_ended()
        tracer = Tracer()
        tracer.bind(copy.engine.data[:, 0])
        self.carried: list[tuple[Tensor, slice]] = []  # the task's tensors, with the environments last, and their rows
        own = _tensors(self.task)
        for name, tensor in _tensors(copy).items():
            differing = [axis for axis, size in enumerate(tensor.shape) if size != own[name].shape[axis]]
            if (differing or not tensor.ndim) and not _aliases(tensor, copy.engine.data) and name != "faults":
                by_column = own[name].movedim(differing[0], -1) if differing else own[name][None]
                self.carried.append((by_column, tracer.bind(tensor)))
        action = torch.zeros_like(copy.action)
        self.action = tracer.bind(action)

        # The copy's engine is all that is replaced: its step ends a kernel, and its ground is a look-up.
        ground_height = tracer.elementwise(lambda *place: rough_height(self.engine.terrain, np.array(place)))
        vars(copy.engine).update(step=tracer.next_program, ground_height=ground_height)
        copy.world.steps_alike = True
        with tracer:
            step, terms, faulty = copy.step_each(action)
        self.random = tracer.random_rows()
        self.term_sums = tracer.accumulate(terms)
        self.faults = tracer.accumulate(faulty)
        self.observation = tracer.output(step.observation)
        self.reward = tracer.output(step.reward)
        self.flags = tracer.output(step.failed, step.timed_out, step.valid)
        self.data = self.engine.data.new_zeros(tracer.rows, self.engine.data.shape[1])
        return tracer.programs

    def changed_attribute(self) -> str | None:
        """The name of one that a user's code has changed in a way that the kernels can't see."""
        now = dict(_attributes(self.task))
        for name in now | self._attributes:
            if not _is_same(now.get(name), self._attributes.get(name)):
                return name
            if name in self._constants and not torch.equal(now[name], self._constants[name]):
                return name
        return None

    @contextmanager
    def stepping(self) -> Iterator[StepFunction]:
        """Gives what stands in for the task's `step`. The task's own tensors are out of date until it ends."""
        task = self.task
        engine = self.engine
        data = self.data[:, : task.num_envs]
        self.data[: len(engine.data)] = engine.data
        copies = [data[rows].view(*tensor.shape[:-1], -1) for tensor, rows in self.carried]
        for (tensor, _), copy in zip(self.carried, copies, strict=True):
            copy.copy_(tensor)
        data[self.term_sums] = data[self.faults] = 0.0
        before, after = self.kernels
        action = data[self.action].T
        observation = data[self.observation].T
        random = self.data[self.random]
        reward = data[self.reward.start]
        flags = data[self.flags]

        def step(given: Tensor, base_output: Tensor | None = None) -> Step:
            assert base_output is None
            action.copy_(given)
            random.uniform_(generator=task.world.generator)
            before.run(self.data, task.num_envs, 0, self.heights)
            engine.step_on(self.data)
            after.run(self.data, task.num_envs, 0, self.heights)
            task.world.tick += 1
            return Step(observation.clone(), reward.clone(), *(flags > 0.5))

        yield step
        engine.data[:, : task.num_envs] = data[: len(engine.data)]
        for (tensor, rows), copy in zip(self.carried, copies, strict=True):
            if not self.written.isdisjoint(range(rows.start, rows.stop)):
                tensor.copy_(copy[..., : tensor.shape[-1]])
        task.account(data[self.term_sums].sum(1), data[self.faults].sum().long())


def _tensors(task: Task) -> dict[str, Tensor]:
    found = {key: getattr(owner, name) for key, owner, name in task._entries()} | task._scratch
    return {key: value for key, value in found.items() if isinstance(value, Tensor)}


def _attributes(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in (owner if isinstance(owner, dict) else vars(owner)).items():
        if name in UNREAD:
            continue
        if isinstance(value, Stateful | nn.Module | dict):  # torch keeps a module's attributes in a few dicts
            yield from _attributes(value, prefix if name in ("_buffers", "_modules") else f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_same(new: object, old: object) -> bool:
    return new is old or (isinstance(new, int | float) and new == old)


def _aliases(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
