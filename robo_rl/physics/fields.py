"""The shapes and first values of an engine's fields, which `Engine` documents."""

from typing import Any

from robo_rl.robots.analysis.wheels import rest_height
from robo_rl.robots.description import GRAVITY
from robo_rl.scenes.scene import Scene


def field_shapes(scene: Scene) -> dict[str, dict[str, tuple[int, ...]]]:
    """Each field's shape for one environment, by group."""
    robot = scene.robot
    links, joints, rotors, feet = map(len, (robot.links, robot.joints, robot.rotors, robot.feet))
    controls = len(robot.driven) + rotors
    objects = len(scene.objects)
    groups: dict[str, dict[str, tuple[int, ...]]] = {
        "state": {
            **{"base_pos": (3,), "base_quat": (4,), "base_lin_vel": (3,), "base_ang_vel": (3,)},
            **{"joint_pos": (joints,), "joint_vel": (joints,), "rotor_speed": (rotors,)},
            **{"object_pos": (objects, 3), "object_quat": (objects, 4), "object_vel": (objects, 6)},
        },
        "control": {"control": (controls,), "held_control": (controls,), "control_delay": ()},
        "parameters": {
            **{"mass_scale": (links,), "inertia_scale": (links,), "com_offset": (links, 3), "gravity": (3,)},
            **{"friction": (), "rolling_friction": (), "contact_stiffness": (), "contact_damping": ()},
            **dict.fromkeys(("kp", "kd", "motor_strength", "joint_friction"), (joints,)),
            **{"rotor_strength": (rotors,), "rotor_rise": (rotors,), "rotor_fall": (rotors,)},
            **{"rotor_torque": (), "rotor_arm": (), "battery_sag": (), "wind": (3,)},
            **{"object_size": (objects, 3), "object_density": (objects,)},
        },
        "outputs": {
            **{"body_lin_vel": (3,), "body_up": (3,), "joint_torque": (joints,), "link_force": (links,)},
            **{"foot_pos": (feet, 3), "foot_vel": (feet, 3), "foot_force": (feet,)},
            "contact_force": (len(scene.contacts), 3),
        },
    }
    if scene.end_effector:
        groups["parameters"] |= {"finger_friction": (), "finger_shift": (2, 3), "finger_lean": (2,), "grip_torque": ()}
        groups["outputs"] |= {"tool_pos": (3,), "tool_speed": (), "table_force": (), "self_touch": ()}
        groups["outputs"] |= {"finger_touch": (2,)}
    if scene.obstacles is not None:
        groups["obstacles"] = dict.fromkeys(("layout", "clock", "touched", "paused"), ())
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
