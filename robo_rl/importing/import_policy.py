"""`import`: from another stack's run to a policy file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_rl.errors import InputError
from robo_rl.files import PathLike, claim_output, write_atomically
from robo_rl.importing.answers import Answers, Question, Unanswered
from robo_rl.importing.clips import GivenMotion
from robo_rl.importing.source import Source
from robo_rl.robots.load import load_robot, read_options
from robo_rl.settings import updated

if TYPE_CHECKING:
    from robo_rl.importing.diagnosis import Diagnosis


@dataclass(frozen=True)
class Imported:
    policy: Path | None  # None if nothing was written
    format: str
    notes: list[str]  # what was assumed
    diagnosis: "Diagnosis | None"


def import_policy(
    path: PathLike,
    out: PathLike | None = None,
    robot: PathLike | None = None,
    *,
    network: PathLike | None = None,
    motion: PathLike | None = None,
    trust_torchscript: bool = False,
    diagnose: bool = False,
    overwrite: bool = False,
    ask: Callable[[Question], Any] | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
    **answers: Any,
) -> Imported:
    """`path` is a run's folder or a file in it. `answers` say what it doesn't record, and override what it does.

    An open question goes to `ask`, or else raises `InputError`. With `diagnose` the policy is tried in MuJoCo, and is
    written only if it walks; if it does not, the usual mistakes are tried. `motion` is the clip of a tracker whose run
    does not hold it, and `motion_fps` and the like are as for `train track`.
    """
    if out is None and not diagnose:
        raise InputError("there is nowhere to write the policy file. Give --out, or only --diagnose")
    if out is not None:
        claim_output(out, overwrite=overwrite)
    of_clip = {name: answers.pop(name) for name in [*answers] if name.startswith("motion_")}
    given = updated(Answers(), answers)
    network_file, clip_file = (None if file is None else Path(file) for file in (network, motion))
    source = Source(Path(path), network_file, trust_torchscript, given.format, GivenMotion(clip_file, of_clip))
    if out is not None and Path(out).resolve() == source.files.network.resolve():
        raise InputError(f"{out} is the network that is being imported. Choose another --out")
    if robot is None:
        count = source.network.action_size
        text = f"the robot that it trained on, with {count} driven joints or more: a name or a file"
        robot = _answer([Question("robot", text, None)], ask)["robot"]
    model = load_robot(robot, read_options(repair, package_path, xacro_args))
    if not model.floating or model.rotors or not model.driven:
        raise InputError(f"robot '{model.name}' does not walk, and only walkers' policies are imported. Check --robot")
    while True:
        try:
            policy, notes = source.policy(model, given)
            break
        except Unanswered as error:
            if (more := updated(given, _answer(error.questions, ask))) == given:
                raise
            given = more
    found = None
    if diagnose and policy.metadata.motions:
        raise InputError("--diagnose is for policies that follow a velocity. Leave it out, and judge it with `check`")
    if diagnose:
        from robo_rl.importing import diagnosis  # late: only this needs torch

        found = diagnosis.diagnose(source, model, given, on_progress)
    target = Path(out) if out is not None and (found is None or found.as_stated.walks) else None
    if target:
        write_atomically(target, policy.content)
    return Imported(target, source.format_for(model), notes, found)


def _answer(questions: list[Question], ask: Callable[[Question], Any] | None) -> dict[str, Any]:
    if ask is None:
        raise Unanswered(questions)
    return {question.setting: ask(question) for question in questions}
