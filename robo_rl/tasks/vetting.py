"""Tries a user's own task for one step, so that a slip in it is named before training, and not met in a traceback."""

from dataclasses import is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from robo_rl.config import Config
from robo_rl.errors import InputError, unknown
from robo_rl.robots.description import Robot
from robo_rl.tasks.task import Task

ROBOTS = 7  # unlike any usual width, so that swapped axes show


def require_declared(kind: type[Task]) -> None:
    defaults = getattr(kind, "defaults", None)
    if not isinstance(getattr(kind, "name", None), str):
        raise InputError(f"the task class {kind.__name__} has no name. Give it one, such as name = 'lean'")
    if not isinstance(defaults, Config) or not is_dataclass(getattr(defaults, "rewards", None)):
        raise InputError(
            f"task '{kind.name}' needs 'defaults': a Config whose field 'rewards' is a dataclass of weights"
        )
    if kind.__abstractmethods__:
        raise InputError(f"task '{kind.name}' lacks the method {min(kind.__abstractmethods__)}. Write it")


@torch.no_grad()
def vet(kind: type[Task], config: Config, robot: Robot) -> None:
    task = kind(replace(config, num_envs=ROBOTS, device="cpu"), robot)
    controller, motors = task.controller, "rotor_thrust" if robot.rotors else "joint_target"

    def require(what: str, value: Any, *widths: int | None) -> None:
        found, wanted = tuple(value.shape) if isinstance(value, Tensor) else None, (ROBOTS, *widths)
        if (
            not found
            or len(found) != len(wanted)
            or any(b not in (a, None) for a, b in zip(found, wanted, strict=True))
        ):
            shape = ", ".join(["N", *(str(width or "any") for width in widths)])
            given = f"has the shape {found} for N = {ROBOTS}" if found is not None else f"is a {type(value).__name__}"
            raise InputError(f"task '{kind.name}': {what} {given}. Give a tensor of shape ({shape})")

    if type(task).make_world is not Task.make_world:
        return  # it builds on an arm's task, or one among obstacles, whose sensors and outputs are their own
    if controller.output != motors:
        raise InputError(
            f"task '{kind.name}': robot '{robot.name}' takes '{motors}'. Make that the controller's output"
        )
    if min(controller.state_size, controller.action_size) < 1:
        raise InputError(f"task '{kind.name}': state_size and action_size must be 1 or more. Keep the last action")
    for name in set(controller.sensors) - {*(served := task.world.sense())}:
        raise unknown("sensor", name, served)
    task.start(ids := torch.arange(ROBOTS))
    task.world.reset(ids)
    task.measure()
    observation, memory = controller.observe(task.inputs())
    require("the observation", observation, None)
    control, state = controller.act(task.action, memory)
    require(f"the '{motors}' from act", control, task.engine.control.shape[1])
    require("the next state from act", state, controller.state_size)
    for part in task.privileged():
        require("a part of privileged()", part, None)
    require("has_failed()", task.has_failed())
    terms = task.reward_terms()
    for name in sorted((terms.keys() - vars(task.config.rewards).keys()) | (task.reward_weights.keys() - terms.keys())):
        raise InputError(f"task '{kind.name}': '{name}' must be both in reward_terms() and a field of its rewards")
    for name, term in terms.items():
        require(f"the reward term '{name}'", term)
