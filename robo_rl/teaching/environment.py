"""What the actor drives: a robot behind any driver, or the simulator. Both go through the safety supervisor."""

import threading
from collections.abc import Callable
from typing import Protocol

from robo_rl.errors import InputError
from robo_rl.tasks.task import Task
from robo_rl.teaching.actor import Actor
from robo_rl.vision.cameras import Pixels


class TeachingEnvironment(Protocol):
    name: str
    real: bool
    task: Task  # of one environment. At each tick it holds the state, as far as that is known
    no_goal: str  # why `has_succeeded` cannot judge it, with the fix; empty if that can
    notes: list[str]

    def status(self) -> tuple[str, str]:
        """The supervisor's mode, and why it is safe."""

    def arm(self) -> None:
        """From passive or safe to run. It may take seconds."""

    def stop(self, cause: str) -> None: ...

    def frames(self) -> dict[str, Pixels]: ...

    def begin(self, actor: Actor, on_tick: Callable[[], None]) -> None: ...

    def serve(self, done: threading.Event) -> None: ...

    def close(self) -> None: ...


def require_goal(environment: TeachingEnvironment) -> None:
    """That the task's own test can tell success there."""
    if not (task := environment.task).defines_success:
        raise InputError(f"the task '{task.name}' has no method has_succeeded. Write it, or give --reward operator")
    if environment.no_goal:
        raise InputError(environment.no_goal)
