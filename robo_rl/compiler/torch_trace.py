"""Follows torch code as it runs, and keeps beside each tensor what its elements are in terms of traced symbols.

Truth values are the floats 0 and 1. Tensors that no symbol has reached count as constants.
Tensors that are bound to rows of a kernel's data are loaded from there, and stored there if the code changes them.
"""

import operator
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from robo_rl.compiler import trace
from robo_rl.compiler.trace import Graph, Program, Scalar, where


class UntraceableError(Exception):
    """Its message says what can't be compiled."""


def _untraceable(what: str) -> UntraceableError:
    """With the place in the traced code."""
    ours = [Path(module.__file__ or "").parent for module in (trace, torch)]
    frames = reversed(traceback.extract_stack())
    frame = next(frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, ours)))
    return UntraceableError(f"{what} cannot be traced ({Path(frame.filename).name}, line {frame.lineno})")


def _less(a: Scalar, b: Scalar) -> Scalar:
    return where(a < b, 1.0, 0.0)


def _floor(x: Scalar) -> Scalar:
    return trace.nearest(x) - _less(x, trace.nearest(x))


def _clamp(x: Scalar, low: Scalar = None, high: Scalar = None) -> Scalar:
    """NaN passes through, as the second argument of a comparison does."""
    x = x if low is None else trace.maximum(low, x)
    return x if high is None else trace.minimum(high, x)


def _power(x: Scalar, exponent: Scalar) -> Scalar:
    if exponent not in (2, -0.5):
        raise _untraceable(f"the power {exponent}")
    return x * x if exponent == 2 else 1.0 / trace.sqrt(x)


ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b: b - a,
    "mul": operator.mul,
    "div": operator.truediv,
    "reciprocal": lambda x: 1.0 / x,
    "addcmul": lambda x, a, b, value=1: x + a * b * value,
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "neg": operator.neg,
    "abs": abs,
    "pow": _power,
    "sqrt": trace.sqrt,
    "rsqrt": lambda x: 1.0 / trace.sqrt(x),
    "exp": trace.exp,
    "sin": lambda x: trace.sincos(x)[0],
    "cos": lambda x: trace.sincos(x)[1],
    "floor": _floor,
    "sign": lambda x: _less(0.0, x) - _less(x, 0.0),
    "clamp": _clamp,
    "minimum": lambda a, b: trace.minimum(b, a),
    "maximum": lambda a, b: trace.maximum(b, a),
    "where": lambda mask, a, b: where(mask > 0.5, a, b),
    "lt": _less,
    "gt": lambda a, b: _less(b, a),
    "le": lambda a, b: 1.0 - _less(b, a),
    "ge": lambda a, b: 1.0 - _less(a, b),
    "eq": lambda a, b: 1.0 - _less(a, b) - _less(b, a),
    "bitwise_and": operator.mul,
    "bitwise_or": lambda a, b: a + b - a * b,
    "bitwise_not": lambda x: 1.0 - x,
}
WHOLE: dict[str, Callable[..., Any]] = {
    "cat": lambda parts, axis=0: np.concatenate(parts, axis),
    "stack": np.stack,
    "sum": lambda x, axes=None, keepdim=False: x.sum(tuple(axes) if axes else None, keepdims=keepdim),
    "mean": lambda x, axes=None, keepdim=False: x.mean(tuple(axes) if axes else None, keepdims=keepdim),
    **dict.fromkeys(("mm", "mv", "bmm"), np.matmul),
    "addmm": lambda start, left, right: start + left @ right,
    "index": lambda x, indices: x[tuple(slice(None) if index is None else index.astype(int) for index in indices)],
    **dict.fromkeys(("copy", "fill"), lambda _, source, *__: source),
    **dict.fromkeys(("clone", "_to_copy"), lambda x, **_: x),
}
SHAPE_ONLY = ("new_empty", "new_zeros", "new_ones", "empty_like", "zeros_like", "ones_like", "full_like")


class Tracer(TorchDispatchMode):
    """Bind the inputs, run the code in a `with` block, and then name the outputs. That fills `programs`."""

    def __init__(self) -> None:
        super().__init__()
        self.rows = 0  # of the kernels' data so far
        self.programs: list[Program] = []
        self._graph = Graph()
        self._bound: list[tuple[Tensor, slice]] = []
        self._memories: dict[int, tuple[Tensor, np.ndarray]] = {}  # by address. Keeping the tensor keeps that unique

    def bind(self, tensor: Tensor) -> slice:
        """Gives a row to each element."""
        self._bound.append((tensor, self._new_rows(tensor.numel())))
        return self._bound[-1][1]

    def __enter__(self) -> "Tracer":
        self._begin_program()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._end_program()

    def next_program(self) -> None:
        """Something that is not traced happens to the data here."""
        self._end_program()
        self._begin_program()

    def random_rows(self) -> slice:
        """Those that must be filled with random numbers from 0 to 1 before each run. Ask before naming an output."""
        return slice(self._bound[-1][1].stop, self.rows)

    def output(self, *tensors: Tensor) -> slice:
        """New rows, in which the last program stores these tensors' elements."""
        values = [value for tensor in tensors for value in self.elements(tensor).flat]
        rows = self._new_rows(len(values))
        self.programs[-1].outputs.update(enumerate(values, rows.start))
        return rows

    def accumulate(self, tensor: Tensor) -> slice:
        """Like `output`, but each run adds to the rows."""
        rows = self.output(tensor)
        outputs = self.programs[-1].outputs
        for row in range(rows.start, rows.stop):
            outputs[row] = self._graph.node("load", row) + outputs[row]
        return rows

    def elementwise(self, function: Callable[..., Scalar]) -> Callable[..., Tensor]:
        """A function of traced scalars, as one of tensors that have the same shape."""

        def of_tensors(*tensors: Tensor) -> Tensor:
            result = torch.zeros_like(tensors[0])
            self.elements(result).flat[:] = [*map(function, *(self.elements(tensor).flat for tensor in tensors))]
            return result

        return of_tensors

    def _new_rows(self, count: int) -> slice:
        self.rows += count
        return slice(self.rows - count, self.rows)

    def _loads(self, rows: slice) -> list[Scalar]:
        return [self._graph.node("load", row) for row in range(rows.start, rows.stop)]

    def _draw(self) -> Scalar:
        return self._loads(self._new_rows(1))[0]

    def _begin_program(self) -> None:
        for _, memory in self._memories.values():
            memory[:] = None  # what the last program did not store is lost
        for tensor, rows in self._bound:
            self.elements(tensor).flat[:] = self._loads(rows)

    def _end_program(self) -> None:
        stores = {}
        for tensor, rows in self._bound:
            for load, value in zip(self._loads(rows), self.elements(tensor).flat, strict=True):
                if value is not load:
                    stores[load.args[0]] = value
        self.programs.append(Program({}, stores))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def is_traced(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self._memories

    def elements(self, tensor: Tensor) -> np.ndarray:
        """A view with the tensor's own strides, so that a write shows in all its aliases."""
        storage = tensor.untyped_storage()
        if not self.is_traced(tensor):
            whole = tensor.detach().as_strided([storage.nbytes() // tensor.element_size()], [1], 0)
            self._memories[storage.data_ptr()] = tensor, _as_objects(whole)
        memory = self._memories[storage.data_ptr()][1][tensor.storage_offset() :]
        return np.lib.stride_tricks.as_strided(memory, tensor.shape, [s * memory.itemsize for s in tensor.stride()])

    def _read(self, tensor: Tensor) -> np.ndarray:
        return self.elements(tensor).copy() if self.is_traced(tensor) else _as_objects(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if func.is_view or name in ("_unsafe_view", "squeeze", "unsqueeze", *SHAPE_ONLY):
            return func(*args, **kwargs)
        if name == "uniform":
            low, high = list(args[1:]) + [0.0, 1.0][len(args) - 1 :]  # torch leaves out what is the default
            values = np.reshape([low + self._draw() * (high - low) for _ in range(args[0].numel())], args[0].shape)
        elif torch.Tag.nondeterministic_seeded not in func.tags and not any(map(self.is_traced, tensors)):
            return func(*args, **kwargs)
        else:
            values = _evaluated(name, *(tree_map_only(Tensor, self._read, each) for each in (args, kwargs)))
        result = func(*args, **kwargs)
        if not result.is_floating_point() and name in ("_to_copy", "copy") and tensors[-1].is_floating_point():
            raise _untraceable("a cast to whole numbers")
        if result.numel():
            self.elements(result)[...] = values
        return result


def _as_objects(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.double().tolist(), object).reshape(tensor.shape)


def _evaluated(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        if name in ELEMENTWISE:
            return np.frompyfunc(lambda *each: ELEMENTWISE[name](*each, **kwargs), len(args), 1)(*args)
        return WHOLE[name](*args, **kwargs)
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise _untraceable(f"this use of the operation '{name}'") from error
