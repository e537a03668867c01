"""Isaac Lab, BeyondMimic and mjlab: `env.yaml` where there is one, and else what each exports beside the network."""

from dataclasses import replace
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.importing.answers import Interview
from robo_rl.importing.clips import rate_of
from robo_rl.importing.entries import UNBOUNDED, Entry
from robo_rl.importing.files import RunFiles
from robo_rl.importing.joint_orders import ordered
from robo_rl.importing.managers import actuated, read_env
from robo_rl.importing.recipe import (
    OVER_JOINTS,
    Action,
    Recipe,
    Term,
    command_ranges,
    frames_of,
    kind_of,
    listed_action,
)
from robo_rl.robots.description import Robot

MJLAB_LABELS = {"joint_pos": "joint_pos_rel", "actions": "last_action"}
ISAAC_HISTORY = "observation_history_lengths"
AT_THE_IMU = "mjlab reads the base's velocities at its IMU, whose place is not recorded. Here it is the base's origin"


def _answered(names: list[str], robot: Robot, interview: Interview) -> list[str]:
    return ordered(interview.answers.joint_order, robot, names) if interview.answers.joint_order else names


def read_isaaclab(files: RunFiles, network: Any, robot: Robot, interview: Interview) -> Recipe:
    if described := files.descriptors["articulations.robot.joint_names"]:
        order = _answered(described.texts(), robot, interview)
        return read_env(files, order, robot, interview) if files.env else _from_descriptors(files, robot, interview)
    driven = {name for _, joints in actuated(files.env, robot.driven_names) for name in joints}
    names = [name for name in robot.driven_names if name in driven]
    on_newton = "newton" in str(files.env["sim"].value).lower()
    text = "the order of the simulator's joints: physx ({}), model ({}), or names with commas".format(
        *(", ".join([*ordered(kind, robot, names)[:3], "..."]) for kind in ("physx", "model"))
    )
    answer = interview.ask("joint_order", text, "model" if on_newton else "physx")
    return read_env(files, ordered(answer, robot, names), robot, interview)


def _from_descriptors(files: RunFiles, robot: Robot, interview: Interview) -> Recipe:
    config = files.descriptors
    body = files.descriptors["articulations.robot"]
    names = body["joint_names"].texts()
    moved = dict(zip(names, _answered(names, robot, interview), strict=True))
    pose = body["default_joint_pos"].by_name(names, -1e3)
    kp, kd = body["default_joint_stiffness"].by_name(names, 0), body["default_joint_damping"].by_name(names, 0)
    if not all(kp.values()):  # the motors' torque was computed outside the simulator
        kp, kd = {}, {}

    def joints_of(entry: Entry) -> list[str]:
        if not {*(stated := entry["joint_names"].texts())} <= {*names} or not stated:
            raise entry["joint_names"].refusal("some of the articulation's joints")
        return [moved[name] for name in stated]

    actions = []
    for entry in config["actions"].entries():
        if not entry["full_path"].text().endswith(".JointPositionAction"):
            raise InputError(f"{entry.file}: '{entry.place}' is no joint position action, and only those are imported")
        actions.append(listed_action(entry, joints_of(entry)))
    terms = []
    for entry in config["observations.policy"].entries():
        if (kind := kind_of(entry["full_path"].text(), entry)) == "height_scan" or entry["extras.modifiers"]:
            raise InputError(f"{entry.file} does not describe all of '{kind}'. Keep params/env.yaml beside it")
        acted = [name for action in actions for name in action.joints]
        joints = acted if kind == "last_action" else joints_of(entry) if kind in OVER_JOINTS else []
        stated = entry["overloads"]
        width = Term(kind, joints).width
        frames = frames_of(stated["history_length"])
        scale = stated["scale"].numbers(width, 1.0)
        clip = stated["clip"].bounds()
        terms.append(Term(kind, joints, scale, clip, frames=frames, offset=robot.links[0].com))
    rate = 1 / config["scene.dt"].number(1e-4, 1)
    return Recipe(rate, terms, actions, pose, kp, kd, command_ranges(terms, None, interview), raw_limit=files.raw_limit)


def read_mjlab(files: RunFiles, network: Any, robot: Robot, interview: Interview) -> Recipe:
    recipe = _read_export(files, network, robot, interview, on_isaac=False)
    if any(term.kind == "base_lin_vel" for term in recipe.terms):
        interview.notes.append(AT_THE_IMU)
    return recipe


def read_beyondmimic(files: RunFiles, network: Any, robot: Robot, interview: Interview) -> Recipe:
    return _read_export(files, network, robot, interview, on_isaac=True)


def _read_export(files: RunFiles, network: Any, robot: Robot, interview: Interview, on_isaac: bool) -> Recipe:
    """An ONNX file that describes itself. mjlab has its form from BeyondMimic."""
    values = {}
    for name, text in network.metadata.items():
        key = "observation_terms_history_length" if name == ISAAC_HISTORY else name
        parts = [part.split(";") if ";" in part else part for part in text.split(",")]
        values[key] = parts if len(parts) > 1 or "_terms_" in key else parts[0]
    stated = Entry(values, files.network)
    if stated["joint_names"]:
        names = stated["joint_names"].texts()
    else:
        text = "the order of the simulator's joints: model, if it is that of --robot; physx; or names with commas"
        names = ordered(interview.ask("joint_order", text, "physx" if on_isaac else "model"), robot, robot.driven_names)
    order = _answered(names, robot, interview)
    if files.env:
        exported = stated["default_joint_pos"].by_name(names) if stated["default_joint_pos"] else {}
        return read_env(files, order, robot, interview, exported)
    recipe = _from_metadata(stated, network, names, order, on_isaac, interview)
    terms = [replace(term, offset=robot.links[0].com * on_isaac) for term in recipe.terms]
    return replace(recipe, terms=terms, raw_limit=files.raw_limit)


def _from_metadata(
    stated: Entry, network: Any, names: list[str], order: list[str], on_isaac: bool, interview: Interview
) -> Recipe:
    """`stated` lists its values in the order of `names`, and the network has `order`."""
    if len({*names}) < len(names) or {*names} != {*order}:
        raise stated["joint_names"].refusal("each of the policy's joints once")
    if len(stated["joint_stiffness"].numbers()) != len(names):
        raise InputError(f"{stated.file} does not say which joints have motors. Keep params/env.yaml beside it")
    pose = stated["default_joint_pos"].by_name(names, -1e3)
    kp, kd = stated["joint_stiffness"].by_name(names, 0), stated["joint_damping"].by_name(names, 0)
    scales = stated["action_scale"].by_name(names, -1e3)
    if {*kp.values()} == {1} and {*kd.values()} == {0}:  # how a PD law that is computed in Python shows
        kp, kd = {}, {}
    elif not (on_isaac or stated["observation_terms_scale"] or _follow_joints(kp, scales)):
        text = "early versions list the gains by actuator. If they follow the joints, say so; else give --kp and --kd"
        if interview.answers.kp or interview.answers.kd or interview.ask("gain_order", text, "policy") != "policy":
            kp, kd = {}, {}
    labels = stated["observation_names"].texts()

    def column(key: str) -> list[Entry]:
        entry = stated[f"observation_terms_{key}"]
        if entry and len(entry.entries()) != len(labels):
            raise entry.refusal(f"{len(labels)} values")
        return entry.entries() if entry else [entry] * len(labels)

    is_tracker = network.frames or stated["anchor_body_name"]
    kinds = MJLAB_LABELS | ({"command": "motion_command"} if is_tracker else {})
    terms = []
    for label, scale, clip, frames in zip(labels, *map(column, ("scale", "clip", "history_length")), strict=True):
        if (kind := kind_of(kinds.get(label, label), Entry(label, stated.file, label))) == "height_scan":
            raise InputError(f"{stated.file} does not say where its height scan is. Keep params/env.yaml beside it")
        joints = order * (kind in OVER_JOINTS)
        width = Term(kind, joints).width
        count = frames_of(frames)
        terms.append(Term(kind, joints, scale.numbers(width, 1.0), clip.bounds(), frames=count))
    interview.notes.append(
        "without params/env.yaml, terms are taken by their labels to be the usual ones, and actions to be "
        "unclipped offsets from the default pose" + ". Terms are taken to be unscaled" * (not column("scale")[0])
    )
    scale, offset = (np.array([part[name] for name in order]) for part in (scales, pose))
    action = Action(order, scale, offset, np.tile(UNBOUNDED, (len(order), 1)))
    rate = rate_of(network.frames) or interview.ask("control_hz", "the policy's rate. The usual tasks have 50 Hz", 50.0)
    return Recipe(rate, terms, [action], pose, kp, kd, command_ranges(terms, None, interview))


def _follow_joints(kp: dict[str, float], scales: dict[str, float]) -> bool:
    """Whether gains are surely in the joints' order. Scales are, and motors of one kind share both."""
    gains, pairs = {*kp.values()}, {(kp[name], scales[name]) for name in kp}
    return len(gains) == 1 or (len({*scales.values()}) > 1 and len(pairs) == len(gains) <= len(kp) / 2)
