"""The orders in which stacks list a robot's joints."""

from collections.abc import Sequence

from robo_rl.drivers.unitree_robots import MODELS
from robo_rl.errors import InputError, unknown
from robo_rl.robots.analysis.kinematics import breadth_first
from robo_rl.robots.description import Robot


def sdk_order(robot: Robot) -> list[str] | None:
    """The numbering of Unitree's motors, if `robot` has some or all of the joints of a Go2 or G1.

    Other robots have the same names in another order along the limb, as the H1-2 does.
    """
    for model in MODELS.values():
        if {*robot.driven_names} <= {*model.joints}:
            chains = (_chain(robot, name, robot.driven_names) for name in robot.driven_names)
            if all(chain == sorted(chain, key=model.joints.index) for chain in chains):
                return model.joints
    return None


def _chain(robot: Robot, name: str, among: Sequence[str]) -> list[str]:
    """The joints from the base out to `name`."""
    link = next(joint.link for joint in robot.joints if joint.name == name)
    chain: list[str] = []
    while link >= 0:
        chain[:0] = [joint.name for joint in robot.joints if joint.link == link and joint.name in among]
        link = robot.links[link].parent
    return chain[: chain.index(name) + 1]


def physx_order(robot: Robot, names: Sequence[str]) -> list[str]:
    own = [joint.name for joint in robot.joints]
    return [own[joint] for joint in breadth_first(robot, [own.index(name) for name in names])]


def require_driven(robot: Robot, names: Sequence[str]) -> None:
    for name in names:
        if name not in robot.driven_names:
            raise InputError(f"robot '{robot.name}' has no driven joint '{name[:80]}'. Give --robot the policy's robot")


def ordered(answer: str, robot: Robot, names: Sequence[str]) -> list[str]:
    """`names`, which are the policy's joints, in the order that `answer` calls for. A list may name other joints."""
    require_driven(robot, names)
    if answer == "physx":
        return physx_order(robot, names)
    if answer in ("model", "sdk"):
        if not (whole := robot.driven_names if answer == "model" else sdk_order(robot)):
            raise InputError(f"the motors' numbering of '{robot.name}' is not known. Give --joint-order the names")
        return [name for name in whole if name in names]
    listed = [name.strip() for name in answer.split(",")]
    for name in listed:
        if name not in robot.driven_names:
            raise unknown("joint order or joint", name, ["physx", "model", "sdk", *robot.driven_names])
    if not len(listed) == len({*listed}) == len(names):
        raise InputError(f"--joint-order must name {len(names)} joints, each once. It has {len(listed)} names")
    return listed
