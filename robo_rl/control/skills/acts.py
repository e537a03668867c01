"""What an operator can switch to, and whether policies fit each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from robo_rl.control.fit import PolicySpec
from robo_rl.control.safety.clearance import name_of
from robo_rl.drivers.driver import Hardware
from robo_rl.errors import InputError, about
from robo_rl.policy.metadata import CommandField
from robo_rl.policy.runtime import Policy
from robo_rl.policy.skill import Skill, outline_of

POSTURE = {"joint_pos": 0, "joint_vel": 0, "base_quat": 4, "base_ang_vel": 3}  # by which a switch is judged
POSES_APART = 0.2  # rad by which one policy's standing pose may differ from the next one's
UPRIGHT = [0.0, 0.0, 1.0]
# In rad, of any joint and of the base's attitude, for a file that does not say how far off its start may be.
WALKER_ERRORS = 0.5, 0.25  # it trains in every state of its gait, and a Go2 stands with its knees 0.38 off
CLIP_ERRORS = 0.24, 0.1


@dataclass(frozen=True)
class Act:
    """A policy, or one of its clips. Like `PolicySpec`, it passes between the processes as JSON."""

    name: str
    spec: PolicySpec
    skill: Skill | None = None
    policy: int = 0  # its place among the deployment's files
    clip: int = 0
    ups: list[list[float]] = field(default_factory=list)  # the clip's, tick by tick; empty if the file lacks them

    @staticmethod
    def read(entry: Mapping[str, Any]) -> "Act":
        skill = entry["skill"] and Skill(**entry["skill"])
        return Act(**{**entry, "spec": PolicySpec(**entry["spec"]), "skill": skill})

    @property
    def seconds(self) -> float:
        """Until it is done, or 0 for one that never ends."""
        return self.skill.seconds[self.clip] if self.skill and self.skill.seconds else 0.0

    @property
    def rises(self) -> bool:
        return bool(self.skill and self.skill.rises)

    @property
    def start_pos(self) -> list[float]:
        return (self.skill and self.skill.start_pos) or self.spec.default_pos

    @property
    def start_up(self) -> list[float]:
        return self.ups[0] if self.ups else (self.skill and self.skill.start_up) or UPRIGHT

    @property
    def start_errors(self) -> tuple[float, float]:
        """By which any joint may be off `start_pos`, and the base off `start_up`."""
        if not self.skill or self.rises:  # for a rise, they tell whether the robot stands
            return WALKER_ERRORS
        return self.skill.start_pos_error or CLIP_ERRORS[0], self.skill.start_up_error or CLIP_ERRORS[1]


def acts_of(policies: Sequence[Policy], specs: Sequence[PolicySpec]) -> list[Act]:
    """A tracker with several clips gives one for each, named NAME:0 and so on."""
    names = [name_of(policy) for policy in policies]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two policies are named '{twice[0]}'. Give each once, or rename one")
    acts = []
    for place, (name, policy, spec) in enumerate(zip(names, policies, specs, strict=True)):
        skill = policy.metadata.skill
        clips = max(len(skill.seconds), 1) if skill else 1
        for clip in range(clips):
            act = Act(f"{name}:{clip}" if clips > 1 else name, spec, skill, place, clip)
            with about(f"policy '{name}'"):
                acts.append(_with_motion(act, policy.metadata.motions))
    return acts


def _with_motion(act: Act, motions: Sequence[Any]) -> Act:
    if not (act.skill and act.seconds and motions) or act.rises:
        return act
    outline = outline_of(motions, act.clip, act.spec.control_hz, act.seconds)
    if act.clip:  # the file's `skill` has the start of its first clip only
        pose = [outline.first_pos.get(*each) for each in zip(act.spec.joints, act.start_pos, strict=True)]
        act = replace(act, skill=replace(act.skill, start_pos=pose))
    return replace(act, ups=outline.ups.round(3).tolist())


def fields_of(policies: Sequence[Policy]) -> list[CommandField]:
    """Of all their commands. Each has the range of the first policy that takes it."""
    fields = [each for policy in policies for each in policy.metadata.command]
    return [next(each for each in fields if each.name == name) for name in dict.fromkeys(f.name for f in fields)]


def together(acts: Sequence[Act]) -> PolicySpec:
    """The first one's terms, with the inputs and command fields of all. The loop is laid out for these."""
    spec = acts[0].spec
    if len(acts) == 1 and not acts[0].seconds:
        return spec
    inputs = {name: size or len(spec.joints) for name, size in POSTURE.items()}
    sensors: dict[str, Any] = {}
    for act in reversed(acts):
        inputs |= act.spec.inputs
        sensors |= act.spec.sensors
    command = [*dict.fromkeys(name for act in acts for name in act.spec.command)]
    return replace(spec, inputs=inputs, sensors=sensors, command=command)


def require_fit_together(acts: Sequence[Act], shared: PolicySpec, hardware: Hardware) -> None:
    """Each must be able to take the robot over as any other leaves it. All of them fit the robot."""
    if len(rises := [act.name for act in acts if act.rises]) > 1:
        raise InputError(f"both '{rises[0]}' and '{rises[1]}' get up after a fall. Give one of them")
    for act in acts:
        if difference := act.spec.on(hardware).unlike(shared.on(hardware)):
            raise InputError(f"'{act.name}' {difference}, so it can't run beside '{acts[0].name}'. Deploy it alone")
    files = [act for act in acts if not act.clip]
    for act in acts if len(files) > 1 else ():
        if act.skill and (act.skill.start_moves or not act.skill.ends_standing):
            raise InputError(
                f"'{act.name}' does not start and end standing still, so no other policy can hand over to it. "
                "Deploy it alone, or train it with --lead-seconds above 0"
            )
        for before in files:
            _require_near(before, act)


def _require_near(before: Act, after: Act) -> None:
    left = dict(zip(before.spec.joints, before.spec.default_pos, strict=True))
    for joint, wanted in zip(after.spec.joints, after.start_pos, strict=True):
        if abs(left[joint] - wanted) > POSES_APART and joint not in after.spec.speed_joints:
            raise InputError(
                f"'{before.name}' stands with '{joint}' at {left[joint]:.2f}, and '{after.name}' starts with it at "
                f"{wanted:.2f}. Train both on one description of the robot, or deploy each alone"
            )


def notes_on(acts: Sequence[Act]) -> list[str]:
    notes = []
    for act in (act for act in acts if not act.clip):
        if act.skill and act.skill.start_moves:
            notes.append(f"'{act.name}' was trained to start in motion. Here it starts at rest, and may fall")
        if act.skill and not act.skill.ends_standing:
            notes.append(f"'{act.name}' does not end standing. It keeps its last pose, and may fall")
        if act.seconds and not (act.rises or act.ups):
            notes.append(f"'{act.name}' does not hold its clip, so a fall within its own tilt trips only at the end")
    return notes
