"""`import --diagnose`: tries the usual mistakes, one at a time, as other answers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.importing.answers import Answers, as_flags
from robo_rl.importing.joint_orders import ordered
from robo_rl.importing.recipe import USUAL_ORDER, Recipe
from robo_rl.importing.source import Source
from robo_rl.policy.runtime import Policy
from robo_rl.robots.analysis.symmetry import find_symmetry
from robo_rl.robots.description import Robot
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks.locomotion.trials import FIELDS
from robo_rl.trials.trials import Trials

# Shares of each command's range, from zero. A first, short walk weeds out most variants.
COMMANDS = np.array([[0.6, 0, 0], [-0.6, 0, 0], [0, 0.7, 0], [0, 0, 0.8], [0.5, -0.5, -0.5], [0.9, 0, 0]])
SHORT = 2.0  # s
LONG = 6.0  # s
SETTLING = 1.0  # s
WALKS = 0.5  # error, as a share of what standing still would give, under which a policy walks
GAIN_SCALES = (0.1, 0.25, 0.5, 2.0, 4.0, 10.0)
RATES = (25.0, 50.0, 100.0, 200.0)
ACTION_SCALES = (0.125, 0.25, 0.5, 1.0)
SCALES = {
    "base_ang_vel": ("0.2", "0.25", "1"),
    "joint_vel": ("0.05", "1"),
    "joint_pos_rel": ("1",),
    "last_action": ("1",),
    "base_lin_vel": ("1", "2"),
    "command": ("1", "2:2:0.25"),
    "projected_gravity": ("1", "-1", "9.81"),
}
GYM_SCALES = {"base_ang_vel": "0.25", "joint_vel": "0.05", "base_lin_vel": "2", "command": "2:2:0.25"}


@dataclass(frozen=True)
class Walk:
    falls: int  # of len(COMMANDS)
    error: float  # of its velocity, as a share of the command; 1 if it fell

    @property
    def walks(self) -> bool:
        return not self.falls and self.error < WALKS

    def __str__(self) -> str:
        return "falls" if self.falls else f"is off its commands by {self.error:.0%}"


@dataclass(frozen=True)
class Fix:
    mistake: str
    answers: dict[str, Any]
    walk: Walk

    @property
    def flags(self) -> str:
        return as_flags(self.answers)


@dataclass(frozen=True)
class Diagnosis:
    as_stated: Walk
    fixes: list[Fix]  # those that make it walk, best first
    tried: int


def diagnose(source: Source, robot: Robot, answers: Answers, on_progress: Callable[[float], None]) -> Diagnosis:
    recipe = source.recipe(robot, answers)[0]
    policy = source.policy(robot, answers)[0]
    if (as_stated := _walk(policy)).walks:
        return Diagnosis(as_stated, [], 0)
    seen = {repr(recipe)}
    variants = [*_mistakes(recipe, robot, answers)]
    fixes = []
    for done, (mistake, changes) in enumerate(variants):
        on_progress(done / len(variants))
        with suppress(InputError):  # one that does not fit this source or robot
            if (variant := repr(source.recipe(robot, other := replace(answers, **changes))[0])) not in seen:
                seen.add(variant)
                if (walk := _walk(source.policy(robot, other)[0])).walks:
                    fixes.append(Fix(mistake, changes, walk))
    return Diagnosis(as_stated, sorted(fixes, key=lambda fix: fix.walk.error), len(seen) - 1)


def _mistakes(recipe: Recipe, robot: Robot, answers: Answers) -> Iterator[tuple[str, dict[str, Any]]]:
    for order in _joint_orders(recipe, robot):
        yield "joint order", {"joint_order": order}
    if any(term.frames > 1 for term in recipe.terms):
        for history in ("by_term", "by_frame"):
            for order in ("oldest_first", "newest_first"):
                changes = {"history": history, "history_order": order}
                yield "history layout", {key: value for key, value in changes.items() if getattr(recipe, key) != value}
    kinds = [term.kind for term in recipe.terms]
    if "base_quat" in kinds:
        yield "quaternion order", {"quaternion": "xyzw" if recipe.quaternion == "wxyz" else "wxyz"}
    usual = sorted(kinds, key=lambda kind: (*USUAL_ORDER, kind).index(kind))
    for terms in [usual, *([*kinds[:i], kinds[i + 1], kinds[i], *kinds[i + 2 :]] for i in range(len(kinds) - 1))]:
        yield "observation order", {"observations": ",".join(terms)}
    sets = [{kind: scale} for kind, scales in SCALES.items() for scale in scales]
    for scales in [*sets, GYM_SCALES, GYM_SCALES | {"command": "1"}, dict.fromkeys(SCALES, "1")]:
        pairs = [f"{kind}={scale}" for kind, scale in scales.items() if kind in kinds]
        yield "observation scale", {"scales": ",".join(filter(None, [answers.scales, *pairs]))}
    for scale in ACTION_SCALES:
        yield "action scale", {"action_scale": scale}
    for rate in RATES:
        yield "rate", {"control_hz": rate}
    for order in ("policy", "sdk"):
        yield "gain order", {"gain_order": order}
    for scale in GAIN_SCALES:
        kp, kd = {"kp_scale": answers.kp_scale * scale}, {"kd_scale": answers.kd_scale * scale}
        yield from (("gains", changes) for changes in (kp | kd, kp, kd))


def _joint_orders(recipe: Recipe, robot: Robot) -> Iterator[str]:
    yield from ("physx", "model", "sdk")
    stated = recipe.joints
    for base in ("model", "sdk"):  # a map of indices that was read the wrong way round
        with suppress(InputError):
            plain = ordered(base, robot, stated)
            yield ",".join(plain[stated.index(name)] for name in plain)
    if symmetry := find_symmetry(robot):
        images = {robot.driven_names[i]: robot.driven_names[image] for i, image in enumerate(symmetry.joints.sources)}
        yield ",".join(images[name] for name in stated)


def _walk(policy: Policy) -> Walk:
    robot = robot_for(policy, None)
    if not robot.feet or _try(policy, robot, COMMANDS[:1], SHORT).falls:
        return Walk(len(COMMANDS), 1.0)
    return _try(policy, robot, COMMANDS, LONG)


def _try(policy: Policy, robot: Robot, shares: Any, seconds: float) -> Walk:
    """It ends at the first fall."""
    simulation = Trials(None, policy, robot, asked=len(shares)).make_simulation()
    low, high = np.array([(field.min, field.max) for field in policy.metadata.command], float).T
    commands = (np.abs(shares) * np.where(shares > 0, high, low)).clip(low, high)
    simulation.set_command(**dict(zip(FIELDS, commands.T, strict=True)))
    engine = simulation.engine
    twists = []
    with np.errstate(all="ignore"):
        for _ in range(simulation.ticks(seconds)):
            simulation.step()
            upright = (engine.body_up[:, 2] > 0.7) & (engine.base_pos[:, 2] > 0.5 * robot.stand_height)
            if not upright.all():
                return Walk(int((~upright).sum()), 1.0)
            twists.append(np.c_[engine.body_lin_vel[:, :2].numpy(), engine.base_ang_vel[:, 2].numpy()])
    weights = [1, 1, robot.leg_length / 2]  # a turn counts as the speed of its feet
    errors = (np.mean(twists[simulation.ticks(SETTLING) :], 0) - commands) * weights
    return Walk(0, float(np.linalg.norm(errors)) / max(float(np.linalg.norm(commands * weights)), 0.1))
