"""Compares a `deploy.yaml`, which people edit, with the `env.yaml` that training dumped."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import zip_longest
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.importing import managers
from robo_rl.importing.answers import Answers, Interview
from robo_rl.importing.entries import UNBOUNDED, Entry
from robo_rl.importing.files import RunFiles
from robo_rl.importing.recipe import COMMAND_KEYS, FUNCTIONS, Action, Recipe, Term
from robo_rl.robots.description import Robot

DIGITS = 3  # significant, to which deploy.yaml is written
MOST_SHOWN = 8
# By the answer that would override it, if there is one, and by what it is called.
Facts = Iterator[tuple[tuple[str, str], Any]]


def require_agreement(files: RunFiles, deployed: Recipe, order: list[str], robot: Robot, answers: Answers) -> None:
    """On all that both files state, and that no answer overrides. `order` is that of the articulation's joints."""
    trained = dict(_trained(files.env, deployed, order, robot))
    scaled = {pair.partition("=")[0] for pair in (answers.scales or "").replace(",", " ").split()}
    found = [
        f"{label} is {_shown(value)} in deploy.yaml and {_shown(trained[answer, label])} in env.yaml"
        for (answer, label), value in _deployed(deployed)
        if (answer, label) in trained
        and not _agree(value, trained[answer, label])
        and answer not in scaled
        and getattr(answers, answer, None) is None
    ]
    if found:
        lines = [*found[:MOST_SHOWN], *[f"and {len(found) - MOST_SHOWN} more"] * (len(found) > MOST_SHOWN)]
        raise InputError(
            "\n  ".join([f"{files.deploy.file} disagrees with the training's {files.env.file}:", *lines])
            + "\nGive --prefer env for what it trained with, or --prefer deploy if that file was changed on purpose"
        )


def _agree(first: Any, second: Any) -> bool:
    if isinstance(first, str):
        return bool(first == second)
    with np.errstate(divide="ignore"):
        last_digit = 10 ** (np.floor(np.log10(np.abs(second).clip(max=1e30))) + 1 - DIGITS)
    return bool(np.isclose(first, second, 1e-6, 0.5 * last_digit + 1e-9).all())


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}'"
    return " to ".join(f"{number:.4g}" for number in np.ravel(value))


def _deployed(recipe: Recipe) -> Facts:
    yield ("control_hz", "the period"), 1 / recipe.control_hz
    yield from _by_joint("", "default position", recipe.default_pos)
    yield from _by_joint("kp", "stiffness", recipe.kp)
    yield from _by_joint("kd", "damping", recipe.kd)
    yield from _of_commands(recipe.command)
    yield from _of_actions(recipe.actions)
    yield ("", "the class of the actions"), "JointPositionAction"
    if not any(term.group for term in recipe.terms):  # training's file is read for one group only
        yield from _of_terms(recipe.terms, recipe.history)


@contextmanager
def _if_stated(is_stated: object) -> Iterator[None]:
    """A part that is there, but cannot be read, might hide a disagreement."""
    try:
        yield
    except InputError as error:
        if is_stated:
            raise InputError(f"{error}, or give --prefer deploy to import without comparing") from None


def _trained(env: Entry, deployed: Recipe, order: list[str], robot: Robot) -> Facts:
    """Any part may be missing, or be one that only that stack's code explains. The others are still compared."""
    pose = dict(deployed.default_pos)
    actions = {str(index): each for index, each in enumerate(deployed.actions)}
    with _if_stated(env["sim.dt"] and env["decimation"]):
        yield ("control_hz", "the period"), managers.period_of(env)
    with _if_stated(managers.states_pose(env)):
        pose = managers.pose_of(env, order) if managers.states_pose(env) else pose
        scatter = managers.pose_scatter(env)
        for name, value in deployed.default_pos.items():
            pose[name] += float(np.clip(value - pose[name], -scatter, scatter))
        yield from _by_joint("", "default position", pose)
    with _if_stated(env["scene.robot.actuators"]):
        gains = managers.gains_of(env, order)
        yield from _by_joint("kp", "stiffness", gains["stiffness"])
        yield from _by_joint("kd", "damping", gains["damping"])
    with suppress(InputError):
        commands = [entry for entry in env["commands"].entries() if entry["ranges.lin_vel_x"]]
        ranges = managers.ranges_of(commands[0] if len(commands) == 1 else env["commands.base_velocity"])
        yield from _of_commands({name: ranges[key].bounds() for name, key in COMMAND_KEYS.items() if ranges[key]})
    classes: set[str] = set()
    with suppress(InputError):
        classes = {re.split("[:.]", entry["class_type"].text())[-1] for entry in env["actions"].entries() if entry}
        yield ("", "the class of the actions"), ", ".join(sorted(classes))
    with _if_stated(env["actions"] and classes <= {"JointPositionAction"}):  # another class is a disagreement already
        actions = managers.actions_of(env, order, pose)
        yield from _of_actions(actions.values())
    with suppress(InputError):
        group, entries = managers.observed(env)
        terms = []
        for entry, other in zip_longest(entries, deployed.terms[: len(entries)]):
            key = entry.place.rpartition(".")[2]
            terms.append(Term(f"{key} (not a known term)"))
            # The exporter knows a term by its key, and its function may be the user's own.
            is_named = other and (FUNCTIONS.get(key) == other.kind or key in other.kind.split("_"))
            for function in [entry["func"].value, *([other.kind] if is_named else [])][::-1]:
                with suppress(InputError):
                    named = Entry(entry.value | {"func": function}, entry.file, entry.place)
                    terms[-1] = managers.term_of(named, group, env, order, actions, robot, Interview(Answers()))
        yield from _of_terms(terms, "by_term")


def _by_joint(answer: str, label: str, values: Mapping[str, Any]) -> Facts:
    return (((answer, f"the {label} of {joint}"), value) for joint, value in values.items())


def _of_commands(ranges: Mapping[str, tuple[float, float]]) -> Facts:
    return (((name, f"the range of {COMMAND_KEYS[name]}"), bounds) for name, bounds in ranges.items())


def _of_actions(actions: Iterable[Action]) -> Facts:
    joints = []
    for action in actions:
        joints += action.joints
        kinds = ["relative" if action.is_relative else "absolute"] * len(action.joints)
        parts: dict[str, Any] = {"scale": action.scale, "offset": action.offset, "clip": action.clip, "kind": kinds}
        for part, values in parts.items():
            answer = "action_scale" if part == "scale" else ""
            yield from _by_joint(answer, f"action {part}", dict(zip(action.joints, values, strict=True)))
    yield ("", "the number of actions"), len(joints)
    yield from ((("", f"the joint of action {index}"), joint) for index, joint in enumerate(joints))


def _of_terms(terms: list[Term], history: str) -> Facts:
    yield ("observations", "the order of the terms"), ", ".join(term.kind for term in terms)
    yield ("", "the set of terms"), ", ".join(sorted(term.kind for term in terms))
    if any(term.frames > 1 for term in terms):
        yield ("history", "the history's layout"), history
    for index, term in enumerate(terms):
        name = term.kind + " again" * sum(other.kind == term.kind for other in terms[:index])
        parts = term.columns or range(term.width)
        scales = np.broadcast_to(term.scale, term.width)
        for place, (part, scale) in enumerate(zip(parts, scales, strict=True)):
            yield (term.kind, f"the scale of {name}[{part}]"), scale
            yield ("", f"the joint of {name}[{place}]"), str(part)
        yield ("", f"the width of {name}"), term.width
        yield ("", f"the clip of {name}"), term.clip
        yield ("", f"the history length of {name}"), term.frames
        if term.clip != UNBOUNDED and (scales != 1).any():
            yield ("", f"the first step on {name}"), "scale" if term.scale_first else "clip"
        if term.period:
            yield ("gait_period", f"the period of {name}"), term.period
