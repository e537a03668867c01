"""Follows torch code as it runs, and keeps beside each tensor what its elements are in terms of traced symbols.

Truth values are the floats 0 and 1. Tensors that no symbol has reached count as constants.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from robo_rl.compiler import trace
from robo_rl.compiler.trace import Scalar, where


class UntraceableError(Exception):
    pass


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
        raise UntraceableError(f"the power {exponent}")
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
    def __init__(self, draw: Callable[[], Scalar]) -> None:
        """`draw` gives a symbol for a new random number from 0 to 1."""
        super().__init__()
        self.draw = draw
        self.memories: dict[int, tuple[Tensor, np.ndarray]] = {}  # by address. Keeping the tensor keeps that unique

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def is_traced(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self.memories

    def elements(self, tensor: Tensor) -> np.ndarray:
        """A view with the tensor's own strides, so that a write shows in all its aliases."""
        storage = tensor.untyped_storage()
        if not self.is_traced(tensor):
            whole = tensor.detach().as_strided([storage.nbytes() // tensor.element_size()], [1], 0)
            self.memories[storage.data_ptr()] = tensor, _as_objects(whole)
        memory = self.memories[storage.data_ptr()][1][tensor.storage_offset() :]
        return np.lib.stride_tricks.as_strided(memory, tensor.shape, [s * memory.itemsize for s in tensor.stride()])

    def _read(self, tensor: Tensor) -> np.ndarray:
        return self.elements(tensor).copy() if self.is_traced(tensor) else _as_objects(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if func.is_view or name in ("_unsafe_view", "squeeze", "unsqueeze", *SHAPE_ONLY):
            return func(*args, **kwargs)
        if name == "uniform":
            low, high = list(args[1:]) + [0.0, 1.0][len(args) - 1 :]  # torch leaves out what is the default
            values = np.array([low + self.draw() * (high - low) for _ in range(args[0].numel())]).reshape(args[0].shape)
        elif torch.Tag.nondeterministic_seeded not in func.tags and not any(map(self.is_traced, tensors)):
            return func(*args, **kwargs)
        else:
            values = _evaluated(name, *(tree_map_only(Tensor, self._read, each) for each in (args, kwargs)))
        result = func(*args, **kwargs)
        if not result.is_floating_point() and name in ("_to_copy", "copy") and tensors[-1].is_floating_point():
            raise UntraceableError("a cast to whole numbers")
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
        raise UntraceableError(f"the operation '{name}', as it is used") from error
