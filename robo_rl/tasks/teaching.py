"""What a task tells `teach`: how an operator steers it, what the learner sees, and how its scene is reset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robo_rl.robots.analysis.feet import bounds
from robo_rl.robots.description import Array
from robo_rl.scenes.camera import Camera

MOST_AXES = 5  # that a keyboard or a gamepad steers
Readings = Mapping[str, Array]  # one tick's, under the names of the policy file's inputs, without the batch axis


class Axis(NamedTuple):
    """One of the operator's controls, by the labels of its two directions."""

    positive: str
    negative: str


class View(NamedTuple):
    """From where the console shows the scene. It follows a free base."""

    focus: Array  # the point that is looked at
    distance: float  # m
    azimuth: float  # degrees
    elevation: float


class Teaching:
    """These defaults serve any task that drives joints: the operator's axes are the controller's first actions.

    A motion has a number from -1 to 1 for each axis. An action is the learner's, from -1 to 1 too.
    """

    hold_seconds: ClassVar[float] = 1.0  # for which `has_succeeded` must hold to end an episode
    training_only: ClassVar[tuple[str, ...]] = ("rewards",)  # the task's own settings that `teach` does not take
    inherited: ClassVar[tuple[str, ...]] = ()  # those that go with a dataset's episodes, and override a policy's
    # Nothing moves unless it is driven, `features` needs no state, and `action_for` finds the action of any output.
    quasi_static: ClassVar[bool] = False
    # Scales the learner's noise on the features. At 1, that hides the small angles by which a pole is balanced.
    blur: ClassVar[float] = 0.2
    reset_hint: ClassVar[str] = "Set the scene up"  # to the operator, between episodes
    hint = "With no direction, the action is zero."  # under the console's buttons
    has_reset_script = False

    def __init__(self, task: Any) -> None:
        self.task = task
        self.controller = task.controller

    # The operator.

    @property
    def axes(self) -> Sequence[Axis]:
        names = self.task.robot.driven_names
        if len(names) != self.controller.action_size:
            names = [f"Action {index + 1}" for index in range(self.controller.action_size)]
        return [Axis(f"{name} +", f"{name} -") for name in names[:MOST_AXES]]

    def action_of(self, motion: Tensor, memory: Tensor) -> Tensor:
        """The action that the operator's motion (N, axis) stands for."""
        return torch.nn.functional.pad(motion, (0, self.controller.action_size - motion.shape[1]))

    def steer(self, motion: Array, readings: Readings, memory: Tensor) -> Tensor:
        """The motor command for the operator's motion."""
        return self.act(self.action_of(torch.tensor(motion, dtype=torch.float32)[None], memory), memory)[0]

    def rest(self, readings: Readings) -> Array:
        """The motor command while nobody drives. A real robot that takes torques needs one that holds it up."""
        return readings["applied_target"] * (self.controller.output == "joint_target")

    def follow(self, applied: Array, leader: Array, at_takeover: tuple[Array, Array]) -> Array:
        """The motion that takes the `applied` targets after a leader's joints, given both as the takeover began."""
        raise NotImplementedError

    def reset_script(
        self, readings: Callable[[], Readings], object_pos: Array | None, succeeded: bool, rng: np.random.Generator
    ) -> Iterator[Array]:
        """Motions that set the scene up anew, if it `has_reset_script`. `object_pos` is None while that is hidden."""
        raise NotImplementedError

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Teaching, method)

    # The learner. `features`, `act` and `action_for` go into the policy file.

    @property
    def action_range(self) -> float:
        """The controller's action for the learner's largest, and so for a control at its end."""
        return float(min(self.controller.action_limit, 3.0))

    def features(self, inputs: Mapping[str, Tensor], has_base: bool) -> tuple[Tensor, Tensor]:
        """What the network sees, besides any base policy's action; and the controller's memory."""
        return self.controller.observe(inputs)

    def act(self, action: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.controller.act(action * self.action_range, memory)

    def action_for(self, output: Tensor, memory: Tensor) -> Tensor:
        return (self.controller.action_for(output, memory) / self.action_range).clamp(-1, 1)

    def success_cues(self, joint_pos: Tensor, applied_target: Tensor) -> Tensor:
        """(N, k): what the success classifier knows besides the picture. The first two also help it to read that."""
        return joint_pos

    # The console.

    def camera(self) -> Camera | None:
        """Whose pictures the simulator records."""
        return next(iter(self.task.engine.scene.cameras.values()), None)

    def view(self) -> View:
        robot = self.task.robot
        corners = np.array(bounds(robot)) + self.task.engine.base_pos[0].numpy() * robot.floating
        points = np.vstack([corners, *(each.pos for each in self.task.engine.scene.objects)])
        low, high = points.min(0), points.max(0)
        return View((low + high) / 2, (1.0 + robot.floating) * float(np.linalg.norm(high - low)), 90, -15)

    def notice(self, memory: Tensor, driver: str) -> str:
        """For the banner, if the robot does not do what its `driver`, the operator or the policy, asks."""
        return ""

    def facts(self) -> dict[str, Any]:
        """Added to the protocol's `hello`, for scripted operators."""
        return {}

    def state(self, readings: Readings) -> dict[str, Any]:
        """Numbers and arrays that are added to each `state`, likewise."""
        return {}
