"""An engine's fields. Each is annotated with its shape for one environment, unless it is a single number."""

from typing import Annotated, Any

from torch import Tensor

from robo_rl.robots.analysis.wheels import rest_height
from robo_rl.robots.description import GRAVITY
from robo_rl.scenes.scene import Scene


class State:
    # On a fixed base, the base fields keep their initial values and stand for the world.
    base_pos: Annotated[Tensor, 3]  # world frame
    base_quat: Annotated[Tensor, 4]  # w, x, y, z; body to world
    base_lin_vel: Annotated[Tensor, 3]  # world frame
    base_ang_vel: Annotated[Tensor, 3]  # body frame
    joint_pos: Annotated[Tensor, "joint"]
    joint_vel: Annotated[Tensor, "joint"]
    rotor_speed: Annotated[Tensor, "rotor"]  # 0 to 1
    object_pos: Annotated[Tensor, "object", 3]  # world frame
    object_quat: Annotated[Tensor, "object", 4]
    object_vel: Annotated[Tensor, "object", 6]  # linear in the world frame, then angular in its own. Not of fixtures


class Control:
    # What each driven joint takes as its `control`, then a thrust in newtons for each rotor.
    control: Annotated[Tensor, "motor"]
    held_control: Annotated[
        Tensor, "motor"
    ]  # acts in place of `control` for the first `control_delay` seconds of a step
    control_delay: Tensor


class Parameters:
    # They start at the robot's own values.
    mass_scale: Annotated[Tensor, "link"]  # scales a link's mass and inertia alike
    inertia_scale: Annotated[Tensor, "link"]
    com_offset: Annotated[Tensor, "link", 3]  # link frame
    gravity: Annotated[Tensor, 3]  # world frame
    friction: Tensor  # coefficient against the ground. The objects' own scale with it
    rolling_friction: Tensor  # metres; of the feet, or of all shapes on a robot without feet
    contact_stiffness: Tensor  # scales the engine's own contact model, as does the damping
    contact_damping: Tensor
    kp: Annotated[Tensor, "joint"]
    kd: Annotated[Tensor, "joint"]
    motor_strength: Annotated[Tensor, "joint"]  # scales a drive's torque and its limit
    joint_friction: Annotated[Tensor, "joint"]  # scales dry and viscous friction
    rotor_strength: Annotated[Tensor, "rotor"]  # scales thrust
    rotor_rise: Annotated[Tensor, "rotor"]  # scales the time constant of speeding up
    rotor_fall: Annotated[Tensor, "rotor"]  # and of slowing down
    rotor_torque: Tensor  # scales drag torque per thrust
    rotor_arm: Tensor  # scales the rotors' x and y
    battery_sag: Tensor  # share of thrust lost with all rotors at full speed
    wind: Annotated[Tensor, 3]  # world frame
    object_size: Annotated[Tensor, "object", 3]  # its whole sides. Only a plain box's may change
    object_density: Annotated[Tensor, "object"]


class Outputs:
    # For the state after `step` or `refresh`.
    body_lin_vel: Annotated[Tensor, 3]  # base_lin_vel in the body frame
    body_up: Annotated[Tensor, 3]  # the world's z axis in the body frame
    joint_torque: Annotated[Tensor, "joint"]  # from the drives
    link_force: Annotated[Tensor, "link"]  # the ground's normal force on each link's shapes, feet aside
    foot_pos: Annotated[Tensor, "foot", 3]  # the sole, world frame
    foot_vel: Annotated[Tensor, "foot", 3]  # of the material at the sole, so zero when it rolls; world frame
    foot_force: Annotated[Tensor, "foot"]  # the ground's normal force
    contact_force: Annotated[Tensor, "contact", 3]  # the step's strongest on each pair's first; world frame


class HandParameters:
    # With an end effector only. Motors keep their full torque at any speed, as such tasks are slow.
    finger_friction: Tensor
    finger_shift: Annotated[Tensor, "finger", 3]  # along the hand's axes
    finger_lean: Annotated[Tensor, "finger"]  # rad about its tip, by which it leans toward the other finger
    grip_torque: Tensor  # scales the gripper's torque limit


class HandOutputs:
    # Of the `Outputs`, a scene with an end effector has the torques and contacts alone.
    tool_pos: Annotated[Tensor, 3]
    tool_speed: Tensor  # its highest during the last step
    table_force: Tensor  # on the arm
    self_touch: Tensor  # how many contacts the arm has with itself
    finger_touch: Annotated[Tensor, "finger"]  # 1 where it touches a loose object


class AmongObstacles:
    layout: Tensor  # its index
    clock: Tensor  # s, by which solids swing
    touched: Tensor  # 1 once the robot has touched a solid, until it is written
    paused: Tensor  # where it is 1, an engine may save its time and leave the robot as it is


class Fields(State, Control, Parameters, Outputs, HandParameters, HandOutputs, AmongObstacles):
    """All that an engine may have."""


def field_shapes(scene: Scene) -> dict[str, dict[str, tuple[int, ...]]]:
    """Each field's shape for one environment, by group."""
    robot = scene.robot
    parts: dict[str, Any] = {"link": robot.links, "joint": robot.joints, "rotor": robot.rotors, "foot": robot.feet}
    parts |= {"motor": [*robot.driven, *robot.rotors], "object": scene.objects, "contact": scene.contacts}
    parts["finger"] = range(2)

    def shapes(group: type) -> dict[str, tuple[int, ...]]:
        axes = {name: getattr(hint, "__metadata__", ()) for name, hint in group.__annotations__.items()}
        return {name: tuple(len(parts[axis]) if axis in parts else axis for axis in axes[name]) for name in axes}

    groups = {group.__name__.lower(): shapes(group) for group in (State, Control, Parameters, Outputs)}
    if scene.end_effector:
        groups["parameters"] |= shapes(HandParameters)
        groups["outputs"] |= shapes(HandOutputs)
    if scene.obstacles is not None:
        groups["obstacles"] = shapes(AmongObstacles)
    return groups


def initial_values(scene: Scene) -> dict[str, Any]:
    """Of the fields that do not begin at zero."""
    robot = scene.robot
    targets = [robot.default_pos[index] * (robot.joints[index].control == "position") for index in robot.driven]
    control = targets + [0.0] * len(robot.rotors)
    scales = ["mass_scale", "inertia_scale", "contact_stiffness", "contact_damping", "motor_strength", "joint_friction"]
    scales += ["rotor_strength", "rotor_rise", "rotor_fall", "rotor_torque", "rotor_arm"]
    values = {
        **dict.fromkeys([*scales, "finger_friction", "grip_torque"], 1.0),
        "control": control,
        "held_control": control,
        "base_pos": [0.0, 0.0, rest_height(robot)],
        "base_quat": [1.0, 0.0, 0.0, 0.0],
        "joint_pos": robot.default_pos,
        "gravity": [0.0, 0.0, -GRAVITY],
        "friction": scene.friction,
        "rolling_friction": robot.rolling_friction,
        "kp": robot.running_gains[0],
        "kd": robot.running_gains[1],
    }
    for name in ("pos", "quat", "size", "density") if scene.objects else ():
        values[f"object_{name}"] = [getattr(each, name) for each in scene.objects]
    return values
