"""Reads a network that rsl_rl or legged_gym saved as TorchScript. Loading it runs its code."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from robo_rl.errors import InputError, about, refusing
from robo_rl.files import read_bytes
from robo_rl.importing.network import Network, Step, require_same
from robo_rl.importing.operators import recurrent_step
from robo_rl.policy.runtime import MAX_MEGABYTES
from robo_rl.policy_builder import OPSET, Row

CELLS = {"GRU": 1, "LSTM": 2}  # rows of memory in each layer


def read_torchscript(path: Path) -> Any:
    content = read_bytes(path, "network", MAX_MEGABYTES)
    problem = "it is not TorchScript of an MLP, LSTM or GRU"
    fix = "Export it with that stack's play script"
    with about(f"network {path}"), refusing(problem, fix, (Exception,)), warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # TorchScript and its exporter are deprecated
        module = torch.jit.load(io.BytesIO(content), map_location="cpu").eval()  # its code may raise anything
        cells = [child for child in module.children() if [*child.buffers(), *child.parameters()]]
        cell = next((child for child in cells if hasattr(child, "weight_ih_l0")), None)
        return _exported(module, _first_width(module)) if cell is None else Recurrent(module, cell)


def _first_width(module: Any) -> int:
    return int(next(weights for weights in module.parameters() if weights.ndim == 2).shape[1])


def _exported(module: Any, width: int) -> Network:
    buffer: Any = io.BytesIO()
    torch.onnx.export(module, (torch.zeros(1, width),), buffer, dynamo=False, opset_version=OPSET)
    return Network(onnx.load_from_string(buffer.getvalue()))


class Recurrent:
    """Like a `Network`. The module keeps its memory inside, so it is put together again from its parts."""

    def __init__(self, module: Any, cell: Any) -> None:
        if cell.original_name not in CELLS or hasattr(cell, "weight_ih_l0_reverse"):
            raise InputError(f"its memory is a {cell.original_name}. Give a one-way LSTM or GRU")
        self.metadata: dict[str, str] = {}
        self.frames: dict[str, np.ndarray] = {}
        self._module = module
        self.inputs = ["obs"]
        self._rows = CELLS[cell.original_name]
        weights = {name: value.numpy() for name, value in cell.state_dict().items()}
        self._layers = [
            [weights.get(f"{part}_l{layer}", 0.0) for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
            for layer in range(sum(name.startswith("weight_ih") for name in weights))
        ]
        self._size = weights["weight_hh_l0"].shape[1]
        self.observation_size = weights["weight_ih_l0"].shape[1]
        self.memory_size = len(self._layers) * self._rows * self._size
        children = dict(module.named_children())
        scalers = [child for name, child in children.items() if "normalizer" in name and [*child.buffers()]]
        self._scaler = _exported(scalers[0], self.observation_size) if scalers else None
        self._head = _exported(children.get("actor") or children["mlp"], self._size)
        self.normalises = bool(scalers)
        self.action_size = require_same(self, self._original)

    def __call__(self, observation: Row, memory: Row) -> tuple[Row, list[Row]]:
        given = self._scaler(observation, None)[0] if self._scaler else observation
        carried: list[Row] = []
        for layer in self._layers:
            rows = [memory[(len(carried) + row) * self._size :][: self._size] for row in range(self._rows)]
            carried += (rows := recurrent_step(given, rows, *layer))
            given = rows[0]
        return self._head(given, None)[0], carried

    def _original(self) -> Step:
        for name, buffer in self._module.named_buffers():
            if name in ("hidden_state", "cell_state"):
                buffer.zero_()

        def step(observation: np.ndarray) -> np.ndarray:
            return np.asarray(self._module(torch.from_numpy(observation)))

        return step
