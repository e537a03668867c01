"""All that lies between a robot and another stack's network, whichever stack that is."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robo_rl.errors import InputError, unknown
from robo_rl.importing.answers import Interview
from robo_rl.importing.entries import UNBOUNDED, Entry
from robo_rl.importing.joint_orders import require_driven
from robo_rl.motions.clip import Clip
from robo_rl.robots.description import Array, Robot

WIDTHS = {"base_lin_vel": 3, "base_ang_vel": 3, "projected_gravity": 3, "command": 3, "base_quat": 4}
WIDTHS |= {"base_height": 1, "gait_phase": 2, "motion_anchor_ori_b": 6, "motion_anchor_pos_b": 3}
OVER_JOINTS: tuple[str, ...] = ("joint_pos_rel", "joint_pos", "joint_vel", "last_action")
OVER_JOINTS += ("motion_command", "motion_joint_pos", "motion_joint_vel")
KINDS = (*WIDTHS, *OVER_JOINTS, "height_scan")
USUAL_ORDER = ["base_lin_vel", "base_ang_vel", "projected_gravity", "command"]
USUAL_ORDER += ["joint_pos_rel", "joint_vel", "last_action"]
FUNCTIONS = {kind: kind for kind in KINDS} | {"joint_vel_rel": "joint_vel", "base_pos_z": "base_height"}
FUNCTIONS |= {"generated_commands": "command", "velocity_commands": "command", "root_quat_w": "base_quat"}
COMMAND_KEYS = {"vx": "lin_vel_x", "vy": "lin_vel_y", "yaw_rate": "ang_vel_z"}
MAX_FRAMES = 1000


@dataclass(frozen=True)
class Term:
    kind: str
    joints: Sequence[str] = ()  # for the kinds over joints
    scale: Any = 1.0  # a number, or one for each element
    clip: tuple[float, float] = UNBOUNDED
    scale_first: bool = False
    frames: int = 1
    group: int = 0  # which of the network's inputs it is part of
    period: float | None = None  # of a gait phase, s
    points: Any = ()  # of a height scan: (point, x or y)
    offset: Any = 0.0  # what a height scan has subtracted; or where in the base a velocity is measured

    @property
    def columns(self) -> list[str]:
        """The joint of each element. A clip's command is its positions, and then its speeds."""
        return [*self.joints] * (2 if self.kind == "motion_command" else 1)

    @property
    def width(self) -> int:
        return WIDTHS.get(self.kind) or len(self.columns) or len(self.points)

    @property
    def sees_clip(self) -> bool:
        return self.kind.startswith("motion_")


@dataclass(frozen=True)
class Action:
    """The target is `scale` times the network's output plus `offset`, within `clip`. Arrays follow `joints`."""

    joints: list[str]
    scale: Array
    offset: Array
    clip: Array  # (joint, low or high)
    is_relative: bool = False  # to the measured position


@dataclass(frozen=True)
class Motion:
    """What a tracker follows."""

    clip: Clip  # at the policy's rate
    joint_vel: Array  # (frame, joint), as the clip's joints
    anchor: int  # the link whose pose the network compares with the clip's


@dataclass(frozen=True)
class Recipe:
    """Gains and default pose are by joint name. Joints that are in no action are held in their default pose."""

    control_hz: float
    terms: list[Term]
    actions: list[Action]
    default_pos: dict[str, float]
    kp: dict[str, float]
    kd: dict[str, float]
    command: dict[str, tuple[float, float]]  # a tracker has none
    clamps_command: bool = False
    raw_limit: float = np.inf  # on the network's output
    history: str = "by_term"
    history_order: str = "oldest_first"
    history_fill: str = "first"
    quaternion: str = "wxyz"
    motors: dict[str, dict[str, float]] = field(default_factory=dict)  # by joint: armature and torque_limit
    randomization: dict[str, tuple[float, float]] = field(default_factory=dict)  # what is known of the training's
    motion: Motion | None = None

    @property
    def joints(self) -> list[str]:
        return [name for action in self.actions for name in action.joints]


def kind_of(function: str, where: Entry) -> str:
    name = function.replace(":", ".").rpartition(".")[2]
    if name not in FUNCTIONS:
        raise InputError(
            f"{where.file}: the observation '{where.place}' is '{name[:80]}', whose formula is only in that stack's "
            f"code. Train without it. The known ones are: {', '.join(FUNCTIONS)}"
        )
    return FUNCTIONS[name]


def frames_of(history_length: Entry) -> int:
    """Stacks write no history as 0, 1 or nothing."""
    return max(history_length.whole(0, MAX_FRAMES, 0), 1)


def listed_action(entry: Entry, joints: list[str]) -> Action:
    """From an entry that lists its scale, offset and clip in the order of `joints`."""
    count = len(joints)
    clips = [pair.bounds() for pair in entry["clip"].entries()] if entry["clip"] else [UNBOUNDED] * count
    if len(clips) != count:
        raise entry["clip"].refusal(f"{count} pairs")
    return Action(joints, entry["scale"].numbers(count, 1.0), entry["offset"].numbers(count, 0.0), np.array(clips))


def tracks(terms: Sequence[Term]) -> bool:
    return any(term.sees_clip for term in terms)


def command_ranges(terms: Sequence[Term], stated: Entry | None, interview: Interview) -> dict[str, tuple[float, float]]:
    if tracks(terms):
        if any(term.kind == "command" for term in terms):
            raise InputError("it follows both a clip and a velocity, and a policy file does one. Train with one")
        return {}
    ranges = {}
    for name, key in COMMAND_KEYS.items():
        if stated and stated[key] and getattr(interview.answers, name) is None:
            ranges[name] = stated[key].bounds(finite=True)
        else:
            ranges[name] = interview.ask(name, "the lowest and highest command that it trained on", (-0.5, 0.5))
    return ranges


def completed(recipe: Recipe, robot: Robot, interview: Interview) -> Recipe:
    """With the answers that override any source, and with every driven joint of `robot`."""
    answers = interview.answers
    acted = recipe.joints
    require_driven(robot, [*acted, *(name for term in recipe.terms for name in term.joints)])
    if len({*acted}) < len(acted):
        raise InputError(f"two actions drive the joint '{max(acted, key=acted.count)}'. Train with one for each")
    gains = {}
    for key, scale in (("kp", answers.kp_scale), ("kd", answers.kd_scale)):
        stated = dict(getattr(recipe, key))
        if getattr(answers, key) is not None or not {*acted} <= stated.keys():
            text = interview.ask(key, f"one {key}, or with commas one for each of: {', '.join(acted)}")
            stated |= _listed(key, text, ",").by_name(acted, low=0)
        gains[key] = {name: scale * gain for name, gain in stated.items()}
    own = {key: dict(zip(robot.driven_names, robot.actuation()[key], strict=True)) for key in ("default_pos", *gains)}
    pose = dict(recipe.default_pos)
    whole = pose.keys() & gains["kp"].keys() & gains["kd"].keys()
    if others := [name for name in robot.driven_names if name not in whole]:
        text = f"where to hold {', '.join(others)}, with the robot's own gains: at its 'default' pose, or at 'zero'"
        at_zero = interview.ask("other_joints", text, "default") == "zero"
        pose = {name: 0.0 if at_zero else own["default_pos"][name] for name in others} | pose
    kinds = {term.kind for term in recipe.terms}
    if "base_quat" in kinds:
        text = "its order: wxyz up to Isaac Lab 2 and in mjlab, xyzw from 3 and in Isaac Gym"
        interview.ask("quaternion", text, "wxyz")
    changes = ("control_hz", "history", "history_order", "history_fill", "quaternion")
    return replace(
        recipe,
        terms=_answered_terms(recipe.terms, interview),
        actions=[
            replace(action, scale=0 * action.scale + answers.action_scale) if answers.action_scale else action
            for action in recipe.actions
        ],
        default_pos=pose,
        kp=own["kp"] | gains["kp"],
        kd=own["kd"] | gains["kd"],
        **{name: getattr(answers, name) for name in changes if getattr(answers, name) is not None},
    )


def _listed(setting: str, text: str, separator: str) -> Entry:
    words = text.split(separator)
    return Entry(words if len(words) > 1 else text, "the answers", setting)


def _answered_terms(terms: list[Term], interview: Interview) -> list[Term]:
    answers = interview.answers
    kinds = [term.kind for term in terms]
    if answers.observations is not None:
        asked = answers.observations.replace(",", " ").split()
        left = list(terms)
        if sorted(asked) != sorted(kinds):
            raise InputError(f"--observations must be these terms, in any order: {','.join(kinds)}")
        terms = [left.pop([term.kind for term in left].index(kind)) for kind in asked]
    scales = dict(pair.partition("=")[::2] for pair in (answers.scales or "").replace(",", " ").split())
    if odd := scales.keys() - {*kinds}:
        raise unknown("term", min(odd), kinds)

    def answered(term: Term) -> Term:
        if term.kind in scales:
            term = replace(term, scale=_listed("scales", scales[term.kind], ":").numbers(term.width))
        if term.kind == "gait_phase" and (answers.gait_period or not term.period):
            term = replace(term, period=interview.ask("gait_period", "the period of the gait phase, s", 0.8))
        return term

    return [*map(answered, terms)]
