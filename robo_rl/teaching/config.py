"""The settings of `teach` and `imitate`. Each is also a flag."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

from robo_rl.config import Config
from robo_rl.learn.offpolicy.config import OffPolicyConfig
from robo_rl.settings import Doc, Setting, settings
from robo_rl.tasks.task import Task

# Of the settings that every task has, those that mean something here. `randomize` is for the simulator.
OF_THE_ROBOT = ("robot", "repair", "package_path", "xacro_args")
COMMON_SETTINGS = (*OF_THE_ROBOT, "seed", "control_hz", "randomize")
REWARDS = ("object", "operator", "classifier")


@dataclass(frozen=True)
class TeachConfig:
    episode_seconds: Annotated[float, Doc("after which an episode is cut", 0.5, 600)] = 10.0
    reward: Annotated[
        Literal["object", "operator", "classifier"],
        Doc("what tells success: the task's own test, your marks alone, or a classifier trained in the console"),
    ] = "object"
    reset: Annotated[
        Literal["auto", "scripted", "operator"],
        Doc("between episodes: a script sets the scene up, or you do; auto is instant in the simulator"),
    ] = "auto"
    trials: Annotated[int, Doc("in the simulator, by which each policy is scored for the export", 1, 5000)] = 80
    lockstep: Annotated[
        bool, Doc("the simulator keeps pace with a scripted operator and the learner, not the clock")
    ] = False
    learner: OffPolicyConfig = field(default_factory=OffPolicyConfig)


def own_settings(kind: type[Task]) -> list[str]:
    """The names of those that a task adds, such as the size of its object."""
    left_out = {*kind.teaching.training_only, *(each.name for each in fields(Config))}
    return [each.name for each in fields(kind.defaults) if each.name not in left_out]


def task_settings(config: Config, own: Sequence[str]) -> Iterator[Setting]:
    return (setting for setting in settings(config) if setting.name.partition(".")[0] in (*COMMON_SETTINGS, *own))
