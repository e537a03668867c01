"""`robo-rl import`."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import say, share_bar, show, show_json
from robo_rl.errors import InputError
from robo_rl.importing.answers import Answers, Question, as_flags


def add_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a run's folder as the other stack left it, or its network or YAML file")
    add("--out", metavar="FILE", help="the policy file to write")
    add("--robot", metavar="NAME|FILE", help=f"that it trained on: {flags.ROBOT_HELP}")
    add("--network", metavar="FILE", help="the network, if it is not found in PATH")
    add("--motion", metavar="FILE", help="a tracker's clip as CSV or NPZ, if it is not in the network or in PATH")
    add("--trust-torchscript", action="store_true", help="load a .pt network, which runs the code in it")
    add("--diagnose", action="store_true", help="try it in MuJoCo; if it does not walk, seek the mistake and exit 1")
    add("--overwrite", action="store_true", help="replace --out")
    parser.usage = "%(prog)s PATH --out FILE --robot NAME|FILE [options]"
    flags.add_settings(parser.add_argument_group("what the files don't record, or have wrong"), Answers())
    if "import" in arguments[:1]:
        from robo_rl.motions.load import MotionSettings  # late: a robot's computer has no simulator

        flags.add_settings(parser.add_argument_group("reading a tracker's clip"), MotionSettings())
    flags.add_reading(parser)


def _ask(question: Question) -> Any:
    usual = "" if question.usual is None else as_flags({"": question.usual}).removeprefix("-- ")
    hint = f". Usual is: {usual}" if usual else ""
    say(f"The files do not record {flags.flag(question.setting)}: {question.text}{hint}")
    if not (answer := sys.stdin.readline().strip()):  # a bare Enter confirms nothing
        raise InputError(f"there was no answer. Type one, or give {flags.flag(question.setting)}")
    return answer.replace(",", " ").split() if isinstance(question.usual, tuple) else answer


def run(options: argparse.Namespace) -> int:
    ask = _ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
    with share_bar("trying mistakes") as on_progress:
        found = robo_rl.import_policy(**flags.keywords(options), ask=ask, on_progress=on_progress)
    diagnosis = found.diagnosis
    fails = diagnosis is not None and not diagnosis.as_stated.walks
    if options.json:
        tried = None
        if diagnosis:
            fixes = [asdict(fix) | {"flags": fix.flags} for fix in diagnosis.fixes]
            tried = {"walks": not fails, **vars(diagnosis.as_stated), "tried": diagnosis.tried, "fixes": fixes}
        show_json(vars(found) | {"policy": found.policy and str(found.policy), "diagnosis": tried})
        return int(fails)
    for note in found.notes:
        say(f"note: {note}")
    if diagnosis and fails:
        show(f"As it stands it {diagnosis.as_stated} in MuJoCo, so nothing was written.")
        show(f"Of {diagnosis.tried} changes that were tried, {len(diagnosis.fixes)} made it walk.")
        for place, fix in enumerate(diagnosis.fixes[:4]):
            show(f"{'Less good' if place else 'The best'}: {fix.mistake}. With {fix.flags} it {fix.walk}.")
        if len({fix.mistake for fix in diagnosis.fixes}) > 1:
            show("A change can also mask another fault, such as a wrong --robot. Compare it with the training's code.")
        if not diagnosis.fixes:
            show("Check --robot and the default pose, and look for two mistakes at once.")
    elif diagnosis:
        show(f"It walks in MuJoCo, and {diagnosis.as_stated}.")
    if found.policy:
        show(f"Wrote {found.policy}, from {found.format}. Judge it: robo-rl check {shlex.quote(str(found.policy))}")
    return int(fails)
