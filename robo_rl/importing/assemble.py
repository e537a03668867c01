"""Puts a recipe and its network together as one policy file."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.importing.playhead import STATE_SIZE, Playhead
from robo_rl.importing.recipe import Motion, Recipe, Term
from robo_rl.motions.skill import skill_of
from robo_rl.motions.stored import as_stored
from robo_rl.policy.metadata import CommandField, Metadata
from robo_rl.policy.runtime import Policy
from robo_rl.policy.skill import Skill
from robo_rl.policy_builder import Builder, Row
from robo_rl.quaternions import MATRIX_FORMS, tilt
from robo_rl.robots.appearance.cache import appearance_of
from robo_rl.robots.derive import with_stance, without_target_limits
from robo_rl.robots.description import Robot
from robo_rl.robots.drives import within
from robo_rl.robots.formats.mjcf_writer import for_policy_file
from robo_rl.robots.load import robot_from_text
from robo_rl.robots.profile import JointChoices, Profile

STILL = 0.2  # rad/s, of any joint
STANDING = 0.1  # rad from the default pose, and from upright


def assembled(recipe: Recipe, network: Any, robot: Robot, provenance: dict[str, Any]) -> Policy:
    _require_fit(recipe, network)
    names = robot.driven_names
    appearance = appearance_of(robot)
    robot = without_target_limits(_with_motors(robot, recipe))
    pose, kp, kd = ([part[name] for name in names] for part in (recipe.default_pos, recipe.kp, recipe.kd))
    robot = with_stance(robot, names, pose, kp, kd)
    controller = _Controller(recipe, network, robot)
    at_base = {"link": robot.links[0].name, "pos": [0.0, 0.0, 0.0], "quat": [1.0, 0.0, 0.0, 0.0]}
    outputs = controller.outputs()
    sensors: dict[str, Any] = {name: at_base for name in controller.builder.inputs if name.startswith("base_")}
    for term in recipe.terms:
        if term.kind == "height_scan":
            sensors["height_scan"] = at_base | {"points": np.round(term.points, 6).tolist()}
    metadata = Metadata("walk", robot.name, recipe.control_hz, **robot.actuation(), robot_model=for_policy_file(robot))
    command = [CommandField(name, *bounds) for name, bounds in recipe.command.items()]
    provenance = provenance | {"randomization": recipe.randomization, "layout": _layout(recipe)}
    metadata = replace(metadata, command=command, sensors=sensors, provenance=provenance)
    if motion := recipe.motion:
        skill = _without_leads(motion, recipe, robot)
        metadata = replace(metadata, task="track", skill=skill, motions=as_stored([motion.clip], robot))
    return controller.builder.policy(outputs, metadata, appearance)


def _without_leads(motion: Motion, recipe: Recipe, robot: Robot) -> Skill:
    """Nothing leads in or out, as it never trained on that. But a clip may begin and end standing by itself."""
    clip = motion.clip
    speeds = np.abs(motion.joint_vel[[0, -1]]).max(1)
    pose = [recipe.default_pos[name] for name in robot.driven_names]
    off = max(np.abs(clip.joint_pos[-1, robot.driven] - pose).max(), tilt(clip.base_quat[-1]))
    ends_standing = bool(speeds[1] <= STILL and off <= STANDING)
    skill = replace(skill_of([clip], robot), start_pos_error=None, start_up_error=None)  # those are of our training
    return replace(skill, start_moves=bool(speeds[0] > STILL), ends_standing=ends_standing)


def _with_motors(robot: Robot, recipe: Recipe) -> Robot:
    """With the training's armature, and the lower of its torque limits and the robot's."""
    chosen = {}
    for joint in robot.joints:
        if stated := recipe.motors.get(joint.name):
            limit = stated.get("torque_limit", math.inf)
            bounds = within(joint.torque_range, (-limit, limit)) if limit < joint.torque_limit else None
            chosen[joint.name] = JointChoices(armature=stated.get("armature"), torque_range=bounds)
    return robot_from_text(for_policy_file(robot), "the robot", profile=Profile(joints=chosen)) if chosen else robot


def _require_fit(recipe: Recipe, network: Any) -> None:
    widths = [term.width * term.frames for term in recipe.terms]
    if sum(widths) != network.observation_size:
        parts = ", ".join(f"{term.kind} {width}" for term, width in zip(recipe.terms[:20], widths, strict=False))
        raise InputError(
            f"the network takes {network.observation_size} values, and its config describes {sum(widths)} ({parts}). "
            "Check that both are of one run, and that --robot is the policy's robot"
        )
    if len(recipe.joints) != network.action_size:
        raise InputError(
            f"the network gives {network.action_size} actions, and its config describes {len(recipe.joints)}. "
            "Check that both are of one run, and that --robot is the policy's robot"
        )
    if not 1 <= recipe.control_hz <= 2000:
        raise InputError(f"its config gives a rate of {recipe.control_hz:g} Hz. Give --control-hz, from 1 to 2000")
    if sum(term.kind == "height_scan" for term in recipe.terms) > 1:
        raise InputError("it has several height scans, and a policy file holds one. Train with one")


def _layout(recipe: Recipe) -> dict[str, Any]:
    terms = [{"term": term.kind, "width": term.width, "frames": term.frames} for term in recipe.terms]
    stated = {name: getattr(recipe, name) for name in ("history", "history_order", "history_fill")}
    return {"joint_order": recipe.joints, "observations": terms, **stated}


class _Controller:
    """The state is: whether it has started, the last action, memory, any playhead, then each term's clock and past."""

    def __init__(self, recipe: Recipe, network: Any, robot: Robot) -> None:
        self.recipe = recipe
        self.network = network
        self.names = robot.driven_names
        self.builder = Builder()
        own = sum(term.width * (term.frames - 1) + (term.kind == "gait_phase") for term in recipe.terms)
        own += STATE_SIZE if recipe.motion else 0
        self.state = self.builder.input("state", 1 + network.action_size + network.memory_size + own)
        self.taken = 0
        self.started = self._take(1)
        self.last_action = self._take(network.action_size)
        self.memory = self._take(network.memory_size) if network.memory_size else None
        self.playhead = recipe.motion and Playhead(
            recipe.motion, robot, self.started, self._take(STATE_SIZE), self._rotation
        )
        self.carried: list[Row] = []

    def outputs(self) -> dict[str, Row]:
        recipe = self.recipe
        frames = {}
        for place, term in enumerate(recipe.terms):
            for age, frame in enumerate(self._history(term)):
                moment = -age if recipe.history_order == "oldest_first" else age
                order = (moment, place) if recipe.history == "by_frame" else (place, moment)
                frames[term.group, *order] = frame
        action, remembered = self.network(self.builder.join([frames[key] for key in sorted(frames)]), self.memory)
        action = action.clip(-recipe.raw_limit, recipe.raw_limit)
        played = self.playhead.next_state() if self.playhead else []
        state = [self.started.filled(1.0), action, *remembered, *played, *self.carried]
        return {"joint_target": self._targets(action), "next_state": self.builder.join(state)}

    def _take(self, width: int) -> Row:
        self.taken += width
        return self.state[self.taken - width : self.taken]

    def _history(self, term: Term) -> list[Row]:
        """Newest first."""
        value = self._reading(term)
        frame = (value * term.scale).clip(*term.clip) if term.scale_first else value.clip(*term.clip) * term.scale
        past = [self._take(term.width) for _ in range(term.frames - 1)]
        if past and self.recipe.history_fill == "first":
            fill = frame - frame * self.started
            past = [row + fill for row in past]
        self.carried += [frame, *past][:-1]
        return [frame, *past]

    def _joints(self, reading: str, joints: Any) -> Row:
        return self.builder.input(reading, len(self.names))[[self.names.index(name) for name in joints]]

    def _reading(self, term: Term) -> Row:
        sensor = self.builder.input
        recipe = self.recipe
        if self.playhead and term.sees_clip:
            return self.playhead.reading(term)
        match term.kind:
            case "joint_pos" | "joint_vel":
                return self._joints(term.kind, term.joints)
            case "joint_pos_rel":
                return self._joints("joint_pos", term.joints) - [recipe.default_pos[name] for name in term.joints]
            case "last_action":
                return self.last_action[[recipe.joints.index(name) for name in term.joints]]
            case "command":
                low, high = np.array([*recipe.command.values()]).T
                return sensor("command", 3).clip(low, high) if recipe.clamps_command else sensor("command", 3)
            case "projected_gravity":
                return self._rotation()[6:] * -1.0
            case "base_lin_vel":
                by_entry = self._rotation() * sensor("base_lin_vel", 3)[np.arange(9) // 3]
                at_origin = by_entry.dense(np.tile(np.eye(3), 3))
                lever = np.broadcast_to(term.offset, 3)
                if not lever.any():
                    return at_origin
                return at_origin + sensor("base_ang_vel", 3).dense(np.cross(np.eye(3), lever).T)
            case "base_quat":  # a policy file must treat q and -q alike, whether or not its training did
                quat = sensor("base_quat", 4)
                leading = quat.apply("Sign").dense(np.array([[8.0, 4.0, 2.0, 1.0]])).apply("Sign")
                return (quat * leading)[["wxyz".index(letter) for letter in recipe.quaternion]]
            case "base_height":
                return sensor("base_pos", 3)[2]
            case "height_scan":
                return sensor("height_scan", term.width) * -1.0 - term.offset
            case "gait_phase":
                return self._phase(round((term.period or 1) * recipe.control_hz, 6))
        return sensor("base_ang_vel", 3)

    def _rotation(self) -> Row:
        """Body to world, row by row. Each entry is a quadratic form, so q and -q agree."""
        quat = self.builder.input("base_quat", 4)
        return (quat[np.arange(16) // 4] * quat[np.arange(16) % 4]).dense(MATRIX_FORMS.T)

    def _phase(self, period: float) -> Row:
        """The clock counts ticks, which is exact where a sum of fractions would drift."""
        ticks = self._take(1)
        self.carried.append(ticks + 1.0 - (ticks + 1.0).apply("Div", period).apply("Floor") * period)
        angle = ticks * (2 * math.pi / period)
        return self.builder.join([angle.apply("Sin"), angle.apply("Cos")])

    def _targets(self, raw: Row) -> Row:
        recipe = self.recipe
        targets = []
        start = 0
        for action in recipe.actions:
            target = (raw[start : start + len(action.joints)] * action.scale + action.offset).clip(*action.clip.T)
            targets.append(target + self._joints("joint_pos", action.joints) if action.is_relative else target)
            start += len(action.joints)
        if held := [name for name in self.names if name not in recipe.joints]:
            targets.append(self.started.filled([recipe.default_pos[name] for name in held]))
        return self.builder.join(targets)[[[*recipe.joints, *held].index(name) for name in self.names]]
