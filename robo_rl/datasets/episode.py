"""One episode: a row for each control tick, with what was sensed and the three actions that followed."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from robo_rl.errors import InputError, first_line
from robo_rl.files import safetensors_notes

Columns = dict[str, NDArray[Any]]
Outcome = Literal["success", "failure", "cut"]  # a cut episode was stopped by time or by hand, and might have gone on
OUTCOMES = ("success", "failure", "cut")
MAX_ROWS = 100_000
ACTIONS = ("policy_action", "operator_action", "executed_action")  # motor commands; NaN where that party gave none
PER_JOINT = ("joint_pos", "joint_vel", "applied_target", *ACTIONS)
REQUIRED = ("joint_pos", "applied_target", *ACTIONS, "intervention", "reward")
OF_CONTROLLER = ("controller_state", "controller_action")  # kept where the motor commands do not tell them
MAY_BE_NAN = ("policy_action", "operator_action", "network_action")


@dataclass(frozen=True)
class Layout:
    """What all episodes of a dataset share."""

    task: str
    robot: str
    control_hz: float
    joints: list[str]
    command: list[str]
    output: str = "joint_target"  # what the actions and `applied_target` are, by the policy file's name

    def shapes(self, present: Iterable[str] = ()) -> dict[str, tuple[int | None, ...]]:
        """Of one row of each column that an episode may have. Sensors are as in the policy file, but for `image`.

        The other sensors, and the controller's columns, are added from the columns that are `present`.
        """
        shapes: dict[str, tuple[int | None, ...]] = {
            **dict.fromkeys(PER_JOINT, (len(self.joints),)),
            "command": (len(self.command),),
            "object_pos": (3,),
            "object_quat": (4,),
            "image": (None, None, 3),  # RGB bytes: row, column, colour
            "network_action": (None,),  # what the learner's network gave, before it became `policy_action`
            "intervention": (),  # whether the operator was driving
            "reward": (),  # 1 if the task's goal holds in this row's readings, else 0
        }
        for name in sorted({*present} - shapes.keys()):
            if name.startswith("passive_") or name in ("scan", "height_scan", *OF_CONTROLLER):
                shapes[name] = (None,)
            elif name.endswith(("_pos", "_quat", "_lin_vel", "_ang_vel")):
                shapes[name] = (4,) if name.endswith("_quat") else (3,)
        return shapes

    def as_json(self, version: int) -> str:
        return json.dumps({"format": version, **asdict(self)}, indent=2)


def column_type(name: str) -> type:
    return {"image": np.uint8, "intervention": np.bool_}.get(name, np.float32)


@dataclass(frozen=True)
class Episode:
    columns: Columns
    outcome: Outcome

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
        if not self.columns["reward"].ndim or not 1 <= len(self) <= MAX_ROWS:
            raise InputError(f"it must have from 1 to {MAX_ROWS:,} rows")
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
        # safetensors copies memory as it lies, whatever a view's strides.
        columns = {name: np.ascontiguousarray(values) for name, values in self.columns.items()}
        return safetensors.numpy.save(columns, {"outcome": self.outcome})

    @staticmethod
    def from_bytes(content: bytes) -> "Episode":
        try:
            outcome: Any = safetensors_notes(content)["outcome"]
            return Episode(safetensors.numpy.load(content), outcome)
        except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"it is not a whole episode ({first_line(error)})") from None
