"""The `env.yaml` of Isaac Lab's and mjlab's manager-based tasks, which is much the same in both."""

from contextlib import suppress
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.importing.answers import Interview
from robo_rl.importing.entries import UNBOUNDED, Entry
from robo_rl.importing.files import NOTHING, RunFiles
from robo_rl.importing.recipe import OVER_JOINTS, Action, Recipe, Term, command_ranges, frames_of, kind_of, tracks
from robo_rl.robots.analysis.feet import posed
from robo_rl.robots.description import Array, Robot

KNOWN_PACKAGES = ("isaaclab", "mjlab", "omni.isaac.lab", "unitree_rl_lab", "whole_body_tracking")
BUILTIN_SENSORS = {"imu_lin_vel": "base_lin_vel", "imu_ang_vel": "base_ang_vel"}
NOISES = {"base_ang_vel": "gyro_noise", "projected_gravity": "tilt_noise", "joint_pos_rel": "joint_pos_noise"}
NOISES |= {"joint_vel_rel": "joint_vel_noise"}
MOTOR_KEYS = {"armature": "armature", "effort_limit": "torque_limit", "effort_limit_sim": "torque_limit"}
MOST_POINTS = 10_000


def is_mjlab(env: Entry) -> bool:
    return bool(env["scene.entities"])


def _robot(env: Entry) -> Entry:
    return env["scene.entities.robot"] if is_mjlab(env) else env["scene.robot"]


def _patterns(entry: Entry, *keys: str) -> Entry:
    return next((entry[key] for key in keys if entry[key]), entry[keys[0]])


def actuated(env: Entry, names: list[str]) -> list[tuple[Entry, list[str]]]:
    """Each group of actuators, with its joints among `names`."""
    groups = _patterns(_robot(env), "actuators", "articulation.actuators").entries()
    return [(group, _patterns(group, "joint_names_expr", "target_names_expr").matching(names)) for group in groups]


def observed(env: Entry) -> tuple[Entry, list[Entry]]:
    """The policy's group of observations, and its terms."""
    group = _patterns(env["observations"], "policy", "actor")
    if not group:
        raise InputError(
            f"{env.file} lists no observation terms, as the task computes them in its own code. Describe them in a "
            "deploy.yaml, in unitree_rl_lab's form"
        )
    return group, [entry for entry in (group["terms"] or group).entries() if entry["func"]]


def read_env(
    files: RunFiles, order: list[str], robot: Robot, interview: Interview, exported_pose: dict[str, float] | None = None
) -> Recipe:
    """`order` is that of the articulation's joints. `exported_pose` is the one that training had, but rounded."""
    env = files.env
    group, entries = observed(env)
    pose = pose_of(env, order, exported_pose)
    gains = gains_of(env, order)
    if any("ActuatorNet" in str(actuator["class_type"].value) for actuator, _ in actuated(env, order)):
        interview.notes.append("it trained with a learned model of its motors, and here drives plain PD motors")
    actions = actions_of(env, order, pose)
    terms = [term_of(entry, group, env, order, actions, robot, interview) for entry in entries]
    if any(action.is_relative for action in actions.values()):
        interview.notes.append("targets are added to the measured position: here once a tick, in training at each step")
    if any(entry["delay_max_lag"].value for entry in [*entries, *(actuator for actuator, _ in actuated(env, order))]):
        interview.notes.append("it trained with delays, which are left to the robot and are not in the policy file")
    commands = [entry for entry, term in zip(entries, terms, strict=True) if term.kind == "command"]
    named = [name for entry in commands if isinstance(name := entry["params.command_name"].value, str)]
    if not named and not tracks(terms):
        raise InputError(f"{env.file}: the policy sees no command. Only those with a velocity or a clip are imported")
    ranges = ranges_of(env["commands"][min(named)]) if named else None
    return Recipe(
        1 / period_of(env),
        terms,
        [*actions.values()],
        pose,
        gains["stiffness"],
        gains["damping"],
        command_ranges(terms, ranges, interview),
        raw_limit=files.raw_limit,
        motors=motors_of(env, order),
        randomization=randomization_of(env),
    )


def period_of(env: Entry) -> float:
    return _patterns(env["sim"], "dt", "mujoco.timestep").number(1e-6, 1) * env["decimation"].whole(1, 1000)


def pose_of(env: Entry, order: list[str], exported: dict[str, float] | None = None) -> dict[str, float]:
    if not (start := _robot(env)["init_state.joint_pos"]) and is_mjlab(env) and not exported:
        raise InputError(f"{env.file} leaves the default pose to the model's keyframe. Give mjlab's own ONNX export")
    stated = start.by_joint(order, by_prefix=is_mjlab(env))
    pose = {name: stated[name].number(-1e3, 1e3) if name in stated else 0.0 for name in order}
    return pose | {name: value for name, value in (exported or {}).items() if abs(value - pose.get(name, value)) > 6e-4}


def states_pose(env: Entry) -> bool:
    return bool(_robot(env)["init_state.joint_pos"])


def gains_of(env: Entry, order: list[str]) -> dict[str, dict[str, float]]:
    """The `stiffness` and `damping` of the joints for which they are stated."""
    gains: dict[str, dict[str, float]] = {"stiffness": {}, "damping": {}}
    for actuator, joints in actuated(env, order):
        for key, found in gains.items():
            found |= {name: entry.number(0) for name, entry in actuator[key].by_joint(joints).items() if entry}
    return gains


def actions_of(env: Entry, order: list[str], pose: dict[str, float]) -> dict[str, Action]:
    return {key: _action(entry, env, order, pose) for key, entry in env["actions"].items() if entry}


def ranges_of(command: Entry) -> Entry:
    if not command["ranges.lin_vel_x"]:
        raise InputError(f"{command.file}: its command is neither a velocity nor a clip, and no other is imported")
    return command["limit_ranges"] or command["ranges"]


def motion_command(env: Entry) -> Entry:
    """The command that plays a clip, or else a missing entry."""
    commands = env["commands"].entries() if env["commands"] else []
    return next((command for command in commands if command["anchor_body_name"]), NOTHING)


def pose_scatter(env: Entry) -> float:
    """How far training shifts each simulated robot's default pose. A deploy.yaml has the first robot's."""
    events = env["events"].entries() if env["events"] else []
    shifts = [event for event in events if str(event["func"].value).endswith("randomize_joint_default_pos")]
    return sum(float(np.abs(event["params.pos_distribution_params"].numbers(2, 0.0)).max()) for event in shifts)


def motors_of(env: Entry, names: list[str]) -> dict[str, dict[str, float]]:
    """By joint, the `armature` and `torque_limit` that training had, where it states them."""
    found: dict[str, dict[str, float]] = {}
    for actuator, joints in actuated(env, names) if env else ():
        for key, ours in MOTOR_KEYS.items():
            for name, entry in actuator[key].by_joint(joints).items():
                if entry and 1e-6 <= (value := entry.number(0, np.inf)) < 1e4:
                    found.setdefault(name, {})[ours] = min(value, found.get(name, {}).get(ours, value))
    return found


def _action(entry: Entry, env: Entry, order: list[str], pose: dict[str, float]) -> Action:
    kind = str(entry["class_type"].value or "").replace(":", ".").rpartition(".")[2]
    # mjlab's dump has no class. Its position actions are told by their names, and a relative one by a missing key.
    if not kind and "pos" in entry.place.lower():
        kind = "Relative" * (entry["use_default_offset"].value is None) + "JointPositionAction"
    if kind.removeprefix("Relative") != "JointPositionAction":
        raise InputError(f"{entry.file}: '{entry.place}' is no joint position action, and only those are imported")
    is_relative = kind.startswith("Relative")
    if entry["joint_names"]:
        joints = entry["joint_names"].matching(order, entry["preserve_order"].value is True)
    else:  # mjlab has that switch too, and ignores it
        driven = gains_of(env, order)["stiffness"]
        joints = entry["actuator_names"].matching([name for name in order if name in driven])

    def values(key: str, absent: float) -> Array:
        stated = entry[key].by_joint(joints)
        return np.array([stated[name].number() if name in stated else absent for name in joints])

    offset = np.array([pose[name] for name in joints]) if entry["use_default_offset"].value else values("offset", 0)
    clips = entry["clip"].by_joint(joints)
    clip = np.array([clips[name].bounds() if name in clips else UNBOUNDED for name in joints])
    return Action(joints, values("scale", 1), offset * (entry["use_zero_offset"].value is not True), clip, is_relative)


def term_of(
    entry: Entry,
    group: Entry,
    env: Entry,
    order: list[str],
    actions: dict[str, Action],
    robot: Robot,
    interview: Interview,
) -> Term:
    function = entry["func"].text()
    params = entry["params"]
    own: dict[str, Any] = {}
    sensor = str(params["sensor_name"].value).rpartition("/")[2]
    kind = BUILTIN_SENSORS.get(sensor, "") if function.endswith("builtin_sensor") else ""
    kind = kind or kind_of(function, entry)
    if kind == "command" and motion_command(env).place == f"{env['commands'].place}.{params['command_name'].value}":
        kind = "motion_command"
    if not function.startswith(KNOWN_PACKAGES):
        interview.notes.append(f"'{function[:120]}' is taken to be the usual {kind}, by its name alone")
    if entry["modifiers"]:
        raise InputError(f"{entry.file}: '{entry.place}' has modifiers, which are only in that stack's code")
    joints = order if kind in OVER_JOINTS else []
    if kind == "last_action":
        chosen = params["action_name"].value
        joints = [name for key, action in actions.items() if chosen in (None, key) for name in action.joints]
    elif joints and (asset := params["asset_cfg"])["joint_names"]:
        joints = asset["joint_names"].matching(order, asset["preserve_order"].value is True)
    elif joints and asset["joint_ids"]:
        joints = [order[index] for index in asset["joint_ids"].indices(len(order))]
    elif kind == "gait_phase":
        own["period"] = params["period"].number(0.01, 100) if params["period"] else None
    elif kind == "height_scan":
        points, mount = _scan_points(env, params, robot, interview)
        own = {"points": points, "offset": params["offset"].number(absent=0.5 * (not is_mjlab(env))) - mount}
    elif kind == "base_lin_vel" and not is_mjlab(env):
        own["offset"] = robot.links[0].com
    if not (width := Term(kind, joints, **own).width):
        raise entry.refusal("a term with some joints")
    frames = frames_of(group["history_length"] or entry["history_length"])
    return Term(kind, joints, entry["scale"].numbers(width, 1.0), entry["clip"].bounds(), frames=frames, **own)


def _scan_points(env: Entry, params: Entry, robot: Robot, interview: Interview) -> tuple[Array, float]:
    """And the height of the scanner's link over the base."""
    if is_mjlab(env):
        sensors = env["scene.sensors"]
        name = params["sensor_name"].value
        scanner = next((entry for entry in sensors.entries() if entry["name"].value == name), sensors)
    else:
        scanner = env["scene"][params["sensor_cfg.name"].text()]
    pattern = _patterns(scanner, "pattern_cfg", "pattern")
    if scanner["ray_alignment"].value != "yaw" and scanner["attach_yaw_only"].value is not True:
        raise scanner["ray_alignment"].refusal("'yaw', as a policy file's height scan turns with the yaw alone")
    cell = pattern["resolution"].number(1e-3, 100)
    size = pattern["size"].numbers(2, low=0)
    if np.prod(size / cell + 1) > MOST_POINTS:
        raise pattern.refusal(f"a grid of up to {MOST_POINTS:,} points")
    axes = [np.arange(-side / 2, side / 2 + (cell / 2 if is_mjlab(env) else 1e-9), cell) for side in size]
    grids = np.meshgrid(*axes, indexing="ij" if pattern["ordering"].value == "yx" else "xy")
    link = str(_patterns(scanner, "prim_path", "frame.name").value).rpartition("/")[2]
    links = [x.name for x in robot.links]
    mount = posed(robot.model, robot.default_pos).xpos[1 + links.index(link)] if link in links else np.zeros(3)
    if link != links[0]:
        place = "where that is in the robot's default pose" if link in links else "at the base"
        interview.notes.append(f"its height scan is on '{link[:60]}', and is taken {place}")
    shift = mount[:2] + scanner["offset.pos"].numbers(3, 0.0)[:2]
    return np.column_stack([grid.ravel() for grid in grids]) + shift, float(mount[2])


def randomization_of(env: Entry) -> dict[str, tuple[float, float]]:
    """Those of the training's ranges that mean what one of ours does. Any that cannot be read are left out."""
    found = {}
    with suppress(InputError):
        for event in env["events"].entries() if env["events"] else ():
            function = str(event["func"].value)
            params = event["params"]
            if function.endswith("push_by_setting_velocity") and params["velocity_range.x"]:
                found["push"] = params["velocity_range.x"].bounds(finite=True)
            elif function.endswith(("randomize_rigid_body_material", "geom_friction")):
                found["friction"] = _patterns(params, "dynamic_friction_range", "ranges").bounds(finite=True)
        group, entries = observed(env)
        for entry in entries if group["enable_corruption"].value else ():
            name = f"{entry['func'].value} {entry['params.sensor_name'].value}".replace("imu_ang", "base_ang")
            for term, setting in NOISES.items():
                if term in name and entry["noise.n_max"]:
                    found[setting] = (entry["noise.n_min"].number(), entry["noise.n_max"].number())
    return found
