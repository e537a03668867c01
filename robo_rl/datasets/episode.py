"""One episode: a row for each control tick, with what was sensed and the three actions that followed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from robo_rl.datasets.footage import Footage
from robo_rl.datasets.layout import ACTIONS, MAX_TASK_LENGTH, Layout
from robo_rl.errors import InputError, first_line
from robo_rl.files import safetensors_notes

Columns = dict[str, NDArray[Any]]
Outcome = Literal["success", "failure", "cut"]  # a cut episode was stopped by time or by hand, and might have gone on
OUTCOMES = ("success", "failure", "cut")
MAX_ROWS = 100_000
REQUIRED = ("joint_pos", "applied_target", *ACTIONS, "intervention", "reward")
MAY_BE_NAN = ("policy_action", "operator_action", "network_action")


def column_type(name: str) -> type:
    return {"image": np.uint8, "intervention": np.bool_}.get(name, np.float32)


@dataclass(frozen=True)
class Episode:
    columns: Columns
    outcome: Outcome
    footage: Mapping[str, Footage] = field(default_factory=dict)  # by `image_NAME`, for each of the layout's cameras
    task: str | None = None  # if it is not the layout's

    def __len__(self) -> int:
        return len(self.columns["reward"])

    @staticmethod
    def of(columns: Mapping[str, Any], outcome: Outcome) -> "Episode":
        return Episode({name: np.ascontiguousarray(v, column_type(name)) for name, v in columns.items()}, outcome)

    def require_fit(self, layout: Layout) -> None:
        shapes = layout.shapes(self.columns)
        if missing := [name for name in REQUIRED if name not in self.columns]:
            raise InputError(f"it has no column '{missing[0]}'")
        if self.outcome not in OUTCOMES:
            raise InputError(f"its outcome is none of {', '.join(OUTCOMES)}")
        if len(self.task or "") > MAX_TASK_LENGTH:
            raise InputError(f"its task has over {MAX_TASK_LENGTH:,} characters")
        if not self.columns["reward"].ndim or not 1 <= len(self) <= MAX_ROWS:
            raise InputError(f"it must have from 1 to {MAX_ROWS:,} rows")
        if odd := {camera.key for camera in layout.cameras} ^ self.footage.keys():
            raise InputError(f"'{min(odd)}' is a camera of only one of it and its dataset")
        if odd := {key for key, footage in self.footage.items() if len(footage) != len(self)}:
            raise InputError(f"its '{min(odd)}' does not have one frame for each row")
        for name, values in self.columns.items():
            if name not in shapes:  # a later version's
                continue
            wanted = (len(self), *shapes[name])
            fits = len(wanted) == values.ndim and all(w in (None, s) for w, s in zip(wanted, values.shape, strict=True))
            if not fits or values.dtype != column_type(name):
                raise InputError(f"its column '{name}' has shape {values.shape} and type {values.dtype}")
            if np.isinf(values).any() or (name not in MAY_BE_NAN and np.isnan(values).any()):
                raise InputError(f"its column '{name}' is not finite")

    def to_bytes(self) -> bytes:
        """All but the footage."""
        # safetensors copies memory as it lies, whatever a view's strides.
        columns = {name: np.ascontiguousarray(values) for name, values in self.columns.items()}
        return safetensors.numpy.save(columns, {"outcome": self.outcome} | ({"task": self.task} if self.task else {}))

    @staticmethod
    def from_bytes(content: bytes) -> "Episode":
        try:
            notes: Any = safetensors_notes(content)
            return Episode(safetensors.numpy.load(content), notes["outcome"], task=notes.get("task"))
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"it is not a whole episode ({first_line(error)})") from None
