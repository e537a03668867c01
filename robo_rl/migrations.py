"""Turns what earlier releases stored into what this one reads. No other module knows of them.

It works on plain data, so that reading a policy file or a recording needs neither torch nor a simulator.
"""

import re
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from robo_rl.settings import flattened

# The settings that an earlier run may lack, oldest first, with the values at which it trains as it did.
# Those whose default is still that value, and which no preset changes, need not be listed.
ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "walk": {
        "curriculum": "uniform",
        "gait_phases": None,
        "learned_joints": "all",
        "standing_share": 0.08,
        "terrain": "flat",
        "step_height": 0.14,
        "max_slope": 26.0,
        "ppo.memory": "none",
        "rewards.legs_cross": None,
        "rewards.twist": None,
        "catch_speed": None,
        "speed_tolerance": 1.0,
        "smoothing": 0.0,
        "guided_lift": 0.0,
        "guided_stride": 0.0,
        "rewards.near_limits": None,
        "rewards.stillness": None,
        "rewards.swerve": None,
        "rewards.trunk_low": None,
        "stopping_half_strides": 3,
        "rewards.shake": None,
        "rewards.crouch": None,
        "corner_share": 0.0,
        "ppo.optimizer": "adam",
        "guided_load": 0.0,
        "guide_lead": 0.0,
        "rewards.landing": None,
        "rewards.overspeed": None,
        "level_lift": 1.0,
        "rewards.high_steps": None,
        "rewards.stuck": None,
        "rewards.relief": None,
        "fading_strides": 0.0,
        "load_delay": 0.0,
        "feels_lag": False,
        "eases_in": False,
        "trunk_clearance": 0.6,
        "surprises": False,
        "ppo.hints": 0.0,
        "self_collision": False,
        "rewards.self_contact": None,
        "rewards.overload": None,
        "rewards.low_steps": None,
        "rewards.stamp": None,
        "ramp_time": 0.3,
        "rolls": False,
        "keeps_stepping": False,
        "soft_steps": False,
        "forgives_sway": False,
        "level_weight": 1.0,
        "target_speed": None,
        "guided_rise": 0.0,
        "even_stance": 0.0,
        "steps_out": False,
        "stillness_up_to": None,
        "soft_landing": 0.7,
        "longest_stride": None,
        "acceleration": None,
        "run_from": None,
    },
    "fly": {"ppo.optimizer": "adam"},
    "lift": {"ppo.optimizer": "adam", "rewards.knock": None, "ppo.warm_start": 0.0},
    "push": {"ppo.optimizer": "adam"},
    "navigate": {"self_collision": False},
    "swarm": {"scan_smoothing": 0.0},
}
# A run's config file of format 1 has all of these keys, which nobody writes out by hand.
ALWAYS_STORED = {"format", "task", "robot", "seed", "engine", "device", "threads", "num_envs", "control_hz"}
ALWAYS_STORED |= {"physics_dt", "episode_seconds", "randomize.mass", "randomize.wind", "ppo.iterations", "ppo.horizon"}
ALWAYS_STORED |= {"ppo.epochs", "ppo.minibatches", "ppo.learning_rate", "ppo.actor", "ppo.symmetry", "ppo.precision"}
ALWAYS_STORED |= {"rewards.action_rate"}
OLDER = ("ppo.optimizer", "scan_smoothing")  # than format 2, so such a file lacks them only if it was edited
# A file of format 2 that has its task's is from after all of ADDED_SETTINGS.
NEWEST_SETTING = dict.fromkeys(ADDED_SETTINGS, "ppo.most_iterations") | {"walk": "longest_stride"}

# A checkpoint's keys are paths of attributes (see `Stateful`). An entry here stands for that key and all under it.
# Each is the old key and the new one, oldest first. Never use an old one again.
RENAMED_STATE: tuple[tuple[str, str], ...] = (
    ("task.world.applied", "task.world.gears.applied"),
    ("task.world.engaged", "task.world.gears.engaged"),
    ("task.world.backlash", "task.world.gears.play"),
    ("task.world.sightings", "task.world.objects.poses"),
    ("task.world.seen", "task.world.objects.seen"),
    ("task.world.object_bias", "task.world.objects.bias"),
    ("task.world.dropout", "task.world.objects.dropout"),
    ("task.world.poses", "task.world.lidar.poses"),
    ("task.world.inner_state", "task.world.inner.state"),
    ("task.world.spread", "task.world.inner.spread"),
    ("task.way", "task.path"),
    ("eyes", "vision_encoder"),
)
# A run that lacks these has them as a new run does.
ADDED_STATE: tuple[str, ...] = ("earnings", "imitation_end", "task.sway")


class RobotReading(NamedTuple):
    """A way in which a release has read robot files."""

    as_drawn: bool  # a URDF's root link was the base, wherever it lay
    as_stored: bool  # every joint of a URDF had a motor, and an MJCF file's floor, flags and actuators were let be
    any_inertia: bool = True  # inertias were not held against the shapes, and a repair saw one link's shapes alone
    hinges_collide: bool = True  # the hulls around a double hinge did


# Newest first. A checkpoint does not say which was its own, but its digest of the robot tells.
ROBOT_READINGS = (
    RobotReading(as_drawn=False, as_stored=False, any_inertia=False, hinges_collide=False),
    RobotReading(as_drawn=False, as_stored=False, any_inertia=False),
    RobotReading(as_drawn=False, as_stored=False),
    RobotReading(as_drawn=False, as_stored=True),
    RobotReading(as_drawn=True, as_stored=False),
    RobotReading(as_drawn=True, as_stored=True),
)


def run_config(content: Mapping[str, Any]) -> dict[str, Any]:
    """The config in a checkpoint or in a policy's provenance, with dotted keys."""
    stated = flattened(content)
    added = ADDED_SETTINGS.get(str(stated.get("task")), {})
    if stated.get("format") != 1:
        return added | stated
    return added | stated | {"format": 2}


def config_file(content: Mapping[str, Any]) -> dict[str, Any]:
    """A config file, with dotted keys. What a user left out of it, or took out, stays out."""
    stated = flattened(content)
    count = stated.pop("stored_settings", None)  # of the last files of format 1. With fewer left, it was edited
    version = str(stated.get("format"))
    task = str(stated.get("task"))
    if version not in ("1", "2") or (version == "2" and NEWEST_SETTING.get(task) in stated):
        return stated
    is_from_run = stated.keys() >= ALWAYS_STORED and count in (None, len(stated.keys() - {"format", "task"}))
    added = ADDED_SETTINGS.get(task, {}) if is_from_run else {}
    newer = takewhile(lambda name: name not in stated and (version == "1" or name not in OLDER), reversed(added))
    return {name: added[name] for name in newer} | stated | {"format": 2}


def checkpoint_header(header: Mapping[str, Any], exported_stance: Callable[[], Any]) -> dict[str, Any]:
    """`exported_stance` reads the pose and gains from the run's policy file."""
    if header["format"] != 1:
        return dict(header)
    return {**header, "format": 2, "robot": None, "stance": exported_stance()}  # today's digests can't match its own


def checkpoint_state(state: Mapping[str, Any], task: object = None) -> dict[str, Any]:
    """Under today's keys, each worker's too."""
    worlds = [key.removesuffix("sightings.past") for key in state if key.endswith("world.sightings.past")]
    if task == "reach":
        state = {**state, **{f"{world}engine_data": _without_object(state, world) for world in worlds}}
    for old, new in RENAMED_STATE:
        pattern = re.compile(rf"(^|/){re.escape(old)}(?=\.|$)")
        state = {pattern.sub(rf"\g<1>{new}", key): value for key, value in state.items()}
    return dict(state)


def _without_object(state: Mapping[str, Any], world: str) -> Any:
    """An arm's engine once had rows for an object, even if there was none: 13 of state, and 4 of parameters."""
    data = state[f"{world}engine_data"]
    sensed = state[f"{world}bias"].shape[1]
    joints = (sensed - 13) // 2
    driven = state[f"{world}applied"].shape[1]
    links = (len(data) - sensed - 5 * joints - 2 * driven - 55) // 6
    parameters = len(data) - (joints + links + 28)
    dropped = {*range(sensed, sensed + 13), *range(parameters, parameters + 4)}
    return data[[row for row in range(len(data)) if row not in dropped]]


def is_added_state(key: str) -> bool:
    """Whether a checkpoint may lack this key."""
    return any(key == added or key.startswith(f"{added}.") for added in ADDED_STATE)


def require_not_blank(tensors: Mapping[str, Any]) -> None:
    """For a file of tensors from before checksums. These parts are never zeros, unless it is damaged."""
    for key, value in tensors.items():
        is_blank = key.endswith("generator") and len(value) > 16 and not value[:4096].view(-1, 64).any(1).all()
        if is_blank or (key.endswith("networks.weights") and (value == 0).float().mean() > 0.5):
            raise ValueError(f"'{key}' is blank")


def recorded_tick(tick: Mapping[str, Any]) -> dict[str, Any]:
    """A tick of a recording, with the fields that the first release lacked."""
    return {"duty": tick["mode"].lower() == "run", "battery": None, "remote_news": 0, "skill": 0, **tick}


def classifier_weights(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """A success classifier that lacks its third input, the grip's squeeze, gives that no weight."""
    old = tensors.get("head.0.weight")
    if old is None or old.shape != (64, 2):
        return dict(tensors)
    widened = old.new_zeros(64, 3)
    widened[:, :2] = old
    return {**tensors, "head.0.weight": widened}
