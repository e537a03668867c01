"""How a policy file's joints and rotors meet a simulated robot's: joints by name, and rotors by place."""

from typing import NamedTuple

from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy
from robo_rl.robots.analysis.multirotor import rotor_order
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


class Wiring(NamedTuple):
    output: str
    joints_in: list[int]  # the robot's index of each of the policy's joints
    controls_out: list[int]  # the index in the output of each of the world's controls


def wiring(policy: Policy, robot: Robot) -> Wiring:
    """For a policy that drives the motors itself."""
    output, joints = "rotor_thrust" if robot.rotors else "joint_target", policy.metadata.joints
    if output not in policy.outputs or (robot.rotors and robot.driven):
        raise InputError(f"robot '{robot.name}' takes '{output}' alone, which is not what the policy gives")
    controls = [joints.index(name) for name in robot.driven_names] + rotor_order(policy.metadata.rotors, robot)
    return Wiring(output, [robot.driven_names.index(name) for name in joints], controls)
