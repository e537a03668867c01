"""From the arguments that `check` and `play` share, to a task's trials."""

from collections.abc import Sequence

from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.policy.runtime import Policy
from robo_rl.robots.load import read_options
from robo_rl.simulation.loading import inner_for, robot_for
from robo_rl.tasks import TASKS, all_tasks, find_task, task_class
from robo_rl.tasks.task import Task
from robo_rl.trials.trials import Options, Trials


def task_of(policy: Policy, source: PathLike | type[Task] | None) -> type[Task] | None:
    """The one that the user names, or else the one of the policy's name, if there is one."""
    name = policy.metadata.task
    if source is None:
        return task_class(name) if name in TASKS or name in all_tasks() else None
    if (kind := find_task(source)).name != name:
        raise InputError(f"the policy is for the task '{name}', not '{kind.name}'. Give --task that one")
    return kind


def trials_of(
    policy: Policy,
    task: type[Task] | None,
    robot: PathLike | None,
    engine: str,
    inner: PathLike | None,
    options: Options,
    reading: tuple[bool, Sequence[PathLike] | None, Sequence[str] | None] = (False, None, None),
) -> Trials:
    """`reading` is the settings `repair`, `package_path` and `xacro_args`."""
    commanded = inner_for(policy, inner)
    model = robot_for(policy, robot, read_options(*reading), commanded)
    return (task.trials if task else Trials)(task, policy, model, engine, inner=commanded, options=options)
