"""`robo-rl compare` and `robo-rl tune`."""

import argparse
import shlex
from collections.abc import Sequence
from typing import Any

import robo_rl
from robo_rl.cli import flags, train
from robo_rl.cli.printing import say, share_bar, show, show_json, show_notes, show_table, span
from robo_rl.errors import InputError

METRIC_HELP = "score (headroom under all limits of check), one metric of check, or reward (default: score)"


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="runs, policies, or folders of runs. Seeds of one config form a group")
    add("--metric", default="score", metavar="NAME", help=METRIC_HELP)
    add("--robot", metavar="NAME|FILE", help="to check them on (default: the model in each policy file)")
    add("--engine", default="mujoco", metavar="NAME", help="of the checks (default: %(default)s)")
    add("--terrain", metavar="KIND|FILE", help="to check them all on (default: the kind that each trained on)")
    add("--task", metavar="FILE", help="the Python file of the runs' task, if that is your own")
    add("--seed", type=int, default=0, metavar="N", help="of the checks' trials (default: 0)")
    add("--trials", type=int, metavar="N", help="per scenario (default: as for check)")


def compare(options: argparse.Namespace) -> None:
    with share_bar("checking") as on_progress:
        found = robo_rl.compare(**flags.keywords(options), on_progress=on_progress)
    if options.json:
        return show_json(found)
    _show_comparison(found, found["metric"])
    show_notes(found["notes"])


def _show_comparison(found: dict[str, Any], metric: str) -> None:
    show(f"{metric}, of which {'more' if found['higher_is_better'] else 'less'} is better:")
    rows = []
    for label, group in found["groups"].items():
        values, verdicts = ([run[key] for run in group["runs"].values()] for key in ("value", "passed"))
        passed = "-" if None in verdicts else f"{sum(verdicts)} of {len(verdicts)}"
        rows.append((label, group["interquartile_mean"], span(group["interval"]), passed, values))
    show_table(("group", "interquartile mean", "95% interval", "pass check", "each run"), rows)
    for pair in found["pairs"]:
        chance = f"{pair['probability_of_improvement']:.2f} ({span(pair['interval'])})"
        show(f"A run of '{pair['first']}' beats one of '{pair['second']}' with probability {chance}.")
        if pair["settled"]:
            show(f"  That is no accident of the seeds (p = {pair['p_value']:.2g}).")
        elif pair["seeds_needed"]:
            show(f"  More seeds are needed: about {pair['seeds_needed']} of each, if the difference is as it seems.")
        else:
            show("  That is not settled. If they differ as little as it seems, even 100 seeds would not show it.")
    if not found["pairs"] and found["more_seeds_needed"]:
        show("More seeds are needed: from fewer than 5, the interval is too narrow.")


def add_tune_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", help="the tuning's folder (default: runs/tune-TASK-ROBOT)")
    text = "a setting and its range or choices; give it again for more (default: five of PPO's)"
    add("--search", action="append", default=[], metavar="NAME=LOW:HIGH|A,B", help=text)
    add("--trials", type=int, metavar="N", help="settings to try, in all (default: 20, or as before a --resume)")
    add("--seeds", type=int, metavar="N", help="to train each on (default: 1)")
    add("--final-seeds", type=int, metavar="N", help="fresh ones, for the report (default: 5, likewise)")
    add("--workers", type=int, default=1, metavar="N", help="trainings at once (default: %(default)s)")
    add("--metric", metavar="NAME", help=METRIC_HELP)
    add("--check-engine", metavar="NAME", help="in which policies are judged (default: mujoco)")
    add("--check-trials", type=int, metavar="N", help="per scenario (default: as for check)")
    add("--config", metavar="FILE", help="YAML with settings for every training; flags override it")
    add("--resume", action="store_true", help="continue the tuning in --out, or join it from another machine")
    parser.usage = "%(prog)s TASK [--robot NAME|FILE] [--out DIR] [--search NAME=LOW:HIGH] [options]"
    train.add_task(parser, arguments, "tune")


def tune(options: argparse.Namespace) -> None:
    if odd := [text for text in options.search if "=" not in text]:
        raise InputError(f"--search is '{odd[0]}'. Write it like ppo.learning_rate=0.001:0.01")
    search = dict(text.split("=", 1) for text in options.search)
    try:
        report = robo_rl.tune(**flags.keywords(options, search=search), say=say)
    except KeyboardInterrupt:
        say("To go on, give the same command with --resume")
        raise
    if options.json:
        return show_json(report)
    best = report["best"]
    show(f"The best is trial {best['trial']}" + ", the untuned settings" * (not best["trial"]))
    show_table(("setting", "value"), best["settings"].items())
    _show_comparison(report["fresh_seeds"], f"On fresh seeds, {report['metric']}")
    show(f"Train with it: robo-rl train {shlex.quote(options.task)} --config {shlex.quote(report['config'])}")
