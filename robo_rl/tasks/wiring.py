"""How a policy file's joints and rotors meet a simulated robot's: joints by name, and rotors by place."""

from typing import NamedTuple

import numpy as np

from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Robot


def require_same_motors(policy: Policy, robot: Robot, advice: str) -> None:
    metadata = policy.metadata
    if odd := set(metadata.joints) ^ set(robot.driven_names):
        side = "has no driven" if min(odd) in metadata.joints else "has an extra driven"
        raise InputError(f"robot '{robot.name}' does not fit the policy: it {side} joint '{min(odd)}'. {advice}")
    if len(metadata.rotors) != len(robot.rotors):
        raise InputError(
            f"the policy drives {len(metadata.rotors)} rotors, and the robot has {len(robot.rotors)}. {advice}"
        )


def _rotor_order(policy: Policy, robot: Robot) -> list[int]:
    """For each of the robot's rotors, the policy's rotor in that place."""
    if not robot.rotors:
        return []
    theirs = np.array([rotor["pos"] for rotor in policy.metadata.rotors])
    order = [int(np.linalg.norm(theirs - rotor.pos, axis=1).argmin()) for rotor in robot.rotors]
    for rotor, index in zip(robot.rotors, order, strict=True):
        if order.count(index) > 1 or policy.metadata.rotors[index]["spin"] != rotor.spin:
            raise InputError(
                f"the policy has no rotor with the place and spin of '{rotor.name}'. Train one for this robot"
            )
    return order


class Wiring(NamedTuple):
    output: str
    joints_in: list[int]  # the robot's index of each of the policy's joints
    controls_out: list[int]  # the index in the output of each of the world's controls


def wiring(policy: Policy, robot: Robot) -> Wiring:
    """For a policy that drives the motors itself."""
    output, joints = "rotor_thrust" if robot.rotors else "joint_target", policy.metadata.joints
    if output not in policy.outputs or (robot.rotors and robot.driven):
        raise InputError(f"robot '{robot.name}' takes '{output}' alone, which is not what the policy gives")
    controls = [joints.index(name) for name in robot.driven_names] + _rotor_order(policy, robot)
    return Wiring(output, [robot.driven_names.index(name) for name in joints], controls)
