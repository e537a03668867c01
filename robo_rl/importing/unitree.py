"""Unitree's two forms: `deploy.yaml` of unitree_rl_lab, and the hand-written YAML of legged_gym."""

from dataclasses import replace
from typing import Any

import numpy as np

from robo_rl.errors import InputError, unknown
from robo_rl.importing.agreement import require_agreement
from robo_rl.importing.answers import Interview
from robo_rl.importing.entries import UNBOUNDED, Entry
from robo_rl.importing.files import RunFiles
from robo_rl.importing.joint_orders import ordered, sdk_order
from robo_rl.importing.managers import motors_of, randomization_of, read_env
from robo_rl.importing.recipe import (
    COMMAND_KEYS,
    KINDS,
    OVER_JOINTS,
    USUAL_ORDER,
    Action,
    Recipe,
    Term,
    command_ranges,
    frames_of,
    kind_of,
    listed_action,
)
from robo_rl.robots.description import Robot

MOST_MOTORS = 200
SWITCHES = ("use_gym_history", "scale_first")
GYM_LIMIT = 100.0  # on observations and actions, in training
GYM_KINDS = [kind for kind in KINDS if kind != "height_scan" and not Term(kind).sees_clip]
GYM_LAYOUTS = ([*USUAL_ORDER[1:], "gait_phase"], USUAL_ORDER, USUAL_ORDER[1:])  # [1:] lacks base_lin_vel


def _joints_at(motors: list[int], sdk: list[str] | None, robot: Robot, interview: Interview) -> list[str]:
    """The policy's joints, from the motor that each has in the maker's numbering `sdk`."""
    answer = interview.answers.joint_order
    if sdk is None or max(motors) >= len(sdk):
        text = f"the joints of motors {', '.join(map(str, motors))} in the maker's numbering, as names with commas"
        return ordered(interview.ask("joint_order", text), robot, robot.driven_names[: len(motors)])
    names = [sdk[motor] for motor in motors]
    return names if answer is None else ordered(answer, robot, names)


def read_deploy(files: RunFiles, network: Any, robot: Robot, interview: Interview) -> Recipe:
    config = files.deploy
    stated_sdk = files.env["scene.robot.joint_sdk_names"]
    motors = config["joint_ids_map"].indices(MOST_MOTORS)
    sdk = stated_sdk.texts() if stated_sdk else sdk_order(robot)
    names = _joints_at(motors, sdk, robot, interview)
    if files.env and interview.answers.prefer == "env":
        return replace(read_env(files, names, robot, interview), clamps_command=True)
    slots = [sdk.index(name) for name in names] if sdk and {*names} <= {*sdk} else motors
    gains = {}
    for key, entry in (("kp", config["stiffness"]), ("kd", config["damping"])):
        places = [*range(len(names))] if interview.answers.gain_order == "policy" else slots
        if len(values := entry.numbers(low=0)) <= max(places):
            raise entry.refusal(f"a list of at least {max(places) + 1} numbers")
        gains[key] = dict(zip(names, values[places].tolist(), strict=True))
    actions = [_action(kind, entry, names) for kind, entry in config["actions"].items()]
    acted = [name for action in actions for name in action.joints]
    observations = config["observations"]
    groups = [observations[name] for name in network.inputs] if observations[network.inputs[0]] else [observations]
    terms = [term for index, group in enumerate(groups) for term in _terms(group, index, names, acted)]
    if len(layouts := {group["use_gym_history"].value is True for group in groups}) > 1:
        raise observations.refusal("groups that all lay out their history alike")
    recipe = Recipe(
        1 / config["step_dt"].number(1e-4, 1),
        terms,
        actions,
        config["default_joint_pos"].by_name(names),
        gains["kp"],
        gains["kd"],
        command_ranges(terms, config["commands.base_velocity.ranges"], interview),
        clamps_command=True,
        raw_limit=files.raw_limit,
        motors=motors_of(files.env, robot.driven_names),
        history="by_frame" if layouts.pop() else "by_term",
        randomization=randomization_of(files.env),
    )
    if files.env and interview.answers.prefer is None:
        interview.finish()  # the usual answers stand in for open ones, and would not compare
        require_agreement(files, recipe, names, robot, interview.answers)
    return recipe


def _subset(entry: Entry, names: list[str]) -> list[str]:
    return [names[index] for index in entry.indices(len(names))] if entry else names


def _action(kind: str, entry: Entry, names: list[str]) -> Action:
    if kind != "JointPositionAction":
        raise InputError(
            f"{entry.file}: its action '{kind[:60]}' gives no joint positions, and only those are imported"
        )
    return listed_action(entry, _subset(entry["joint_ids"], names))


def _terms(group: Entry, index: int, names: list[str], acted: list[str]) -> list[Term]:
    terms = []
    scale_first = False
    for key, entry in group.items():
        if key in SWITCHES:
            scale_first = entry.value is True if key == "scale_first" else scale_first
            continue
        if (kind := kind_of(key, entry)) == "height_scan":
            raise InputError(f"{entry.file} does not say where its height scan is. Import it with --format isaaclab")
        joints = acted if kind == "last_action" else _subset(entry["params.asset_cfg.joint_ids"], names)
        plain = Term(kind, joints if kind in OVER_JOINTS else ())
        scale = entry["scale"].numbers(plain.width, 1.0)
        frames = frames_of(entry["history_length"])
        period = entry["params.period"].number(0.01, 100) if kind == "gait_phase" else None
        terms.append(Term(kind, plain.joints, scale, entry["clip"].bounds(), scale_first, frames, index, period))
    return terms


def read_gym(files: RunFiles, network: Any, robot: Robot, interview: Interview) -> Recipe:
    config = files.gym
    count = files.gym["num_actions"].whole(1, MOST_MOTORS)
    sdk = sdk_order(robot)
    if config["leg_joint2motor_idx"]:
        names = _joints_at(config["leg_joint2motor_idx"].indices(MOST_MOTORS), sdk, robot, interview)
    else:
        first = robot.driven_names[:count]
        text = f"the network's joints. 'model' is the robot file's order, which begins {', '.join(first[:4])}"
        names = ordered(interview.ask("joint_order", text, "model"), robot, first)
    if len(names) != count:
        raise InputError(
            f"the policy drives {count} joints, and {len(names)} are there. Give --robot the policy's robot"
        )
    pose, kp, kd = (config[key].by_name(names, low) for key, low in (("default_angles", -1e3), ("kps", 0), ("kds", 0)))
    scale = config["action_scale"].numbers(count)
    action = Action(names, scale, np.array([*pose.values()]), np.tile(UNBOUNDED, (count, 1)))
    if sdk and (held := config["arm_waist_joint2motor_idx"]):
        others = [sdk[motor] for motor in held.indices(len(sdk))]
        pose, kp, kd = (
            config[f"arm_waist_{key}"].by_name(others, low) | own
            for key, low, own in (("target", -1e3, pose), ("kps", 0, kp), ("kds", 0, kd))
        )
    if config["imu_type"].value == "torso":
        interview.notes.append(
            "the robot's IMU is in its torso, and the policy takes the pelvis's orientation and gyro"
        )
    period = config["control_dt"].number(1e-4, 1) if config["control_dt"] else None
    period = period or config["simulation_dt"].number(1e-6, 1) * config["control_decimation"].whole(1, 1000)
    tops = config["max_cmd"].numbers(3, low=0).tolist() if config["max_cmd"] else []
    spans = {key: [-top, top] for key, top in zip(COMMAND_KEYS.values(), tops, strict=False)}
    ranges = Entry(spans, config.file, "max_cmd")
    terms = _gym_terms(config, names, network.observation_size, interview)
    command = command_ranges(terms, ranges, interview)
    return Recipe(1 / period, terms, [action], pose, kp, kd, command, raw_limit=GYM_LIMIT)


def _gym_terms(config: Entry, names: list[str], size: int, interview: Interview) -> list[Term]:
    def width(kinds: list[str]) -> int:
        return sum(Term(kind, names).width for kind in kinds)

    usual = next((",".join(kinds) for kinds in GYM_LAYOUTS if size % width(kinds) == 0), None)
    text = f"the terms as the training's code lists them, from: {', '.join(GYM_KINDS)}"
    kinds = interview.ask("observations", text, usual).replace(",", " ").split()
    if odd := set(kinds or [""]) - {*GYM_KINDS}:
        raise unknown("term", min(odd), GYM_KINDS)
    if (frames := max(size // width(kinds), 1)) > 1:
        interview.ask("history", f"how its {frames} frames are stacked: by_frame or by_term", "by_frame")
        interview.ask("history_order", "oldest_first or newest_first", "oldest_first")
        interview.ask("history_fill", "what stands in for the past at a start: zeros, or the first frame", "zeros")
    keys = {"base_ang_vel": "ang_vel_scale", "joint_pos_rel": "dof_pos_scale", "joint_vel": "dof_vel_scale"}
    scales = {kind: config[key].numbers(width([kind])) for kind, key in (keys | {"command": "cmd_scale"}).items()}
    # legged_gym scales the measured velocity as it does the commanded one.
    scales["base_lin_vel"] = config["lin_vel_scale"].numbers(3, float(scales["command"][0]))
    if "base_lin_vel" in kinds and not config["lin_vel_scale"]:
        interview.notes.append(f"base_lin_vel is scaled by {scales['command'][0]:g}, like the command. See --scales")
    limits = (-GYM_LIMIT, GYM_LIMIT)
    return [Term(kind, names * (kind in OVER_JOINTS), scales.get(kind, 1.0), limits, True, frames) for kind in kinds]
