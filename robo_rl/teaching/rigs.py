"""What the actor drives: a robot behind any driver, or the simulator. Both go through the safety supervisor."""

import threading
from collections.abc import Callable
from typing import Protocol

from robo_rl.teaching.actor import Actor
from robo_rl.vision.cameras import Pixels


class Rig(Protocol):
    name: str
    real: bool
    knows_goal: bool  # whether its sensors tell when the task's goal holds
    notes: list[str]

    def status(self) -> tuple[str, str]:
        """The supervisor's mode, and why it is safe."""

    def arm(self) -> None:
        """From passive or safe to run. It may take seconds."""

    def stop(self, cause: str) -> None: ...

    def frames(self) -> dict[str, Pixels]: ...

    def begin(self, actor: Actor, on_tick: Callable[[], None]) -> None: ...

    def run(self, done: threading.Event) -> None: ...

    def close(self) -> None: ...
