"""What `track` and `rise` refuse."""

from robo_rl.config import Config
from robo_rl.errors import InputError
from robo_rl.motions.landmarks import torso_of
from robo_rl.robots.analysis.feet import is_wheel, posed
from robo_rl.robots.description import Robot
from robo_rl.tasks.locomotion.config import require_walker


def require_fit(task: str, robot: Robot, config: Config) -> None:
    require_walker(robot)
    data = posed(robot.model, robot.default_pos)
    if any(is_wheel(robot.model, data, robot.shapes, foot) for foot in robot.feet):
        raise InputError(f"robot '{robot.name}' has wheels, whose angles '{task}' would unwind. Give a robot with feet")
    if config.teacher or config.residual:  # the other policy would not know where in its motion an episode starts
        raise InputError(f"'{task}' does not learn from another policy file. Leave --teacher and --residual out")


def require_body(robot: Robot) -> None:
    """Files that are made for walking often leave out all shapes but the feet's."""
    parts = robot.model.body_weldid[1:]
    if parts[torso := torso_of(robot)] not in [parts[shape.link] for shape in robot.shapes]:
        raise InputError(
            f"robot '{robot.name}' has no collision shape on '{robot.links[torso].name}', so it would fall through "
            "the floor. Give a file with shapes on the whole body, or add `shapes` to its links in a YAML file"
        )
