"""`check`, `play`, `inspect`, `list` and `bench`: each calls the Python API's verb and prints what it returns."""

import argparse
import difflib
import re
from typing import Any

import robo_rl
from robo_rl.cli import explain, flags, motions
from robo_rl.cli.flags import POLICY_HELP, ROBOT_HELP
from robo_rl.cli.printing import share_bar, show, show_address, show_json, show_notes, show_table
from robo_rl.errors import InputError
from robo_rl.physics import ENGINES


def unknown_argument(word: str, options: argparse.Namespace) -> InputError:
    parser = options.parser
    close = difflib.get_close_matches(word.partition("=")[0], re.findall(r"--[\w.-]+", parser.format_help()), n=1)
    hint = f"Did you mean {close[0]}? " if close and word.startswith("-") else ""
    if not word.startswith("-") and "--robot" in parser.format_help():
        hint = "A robot goes after --robot. "
    return InputError(f"unknown argument '{word}'. {hint}See '{getattr(options, 'help_of', parser.prog)} --help'")


def _add_simulation_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help=POLICY_HELP)
    add("--robot", metavar="NAME|FILE", help=f"{ROBOT_HELP} (default: the model in the policy file)")
    add("--engine", default="mujoco", metavar="NAME", help=f"{', '.join(ENGINES)} (default: mujoco)")
    parser.add_argument("--task", metavar="FILE", help="the Python file of your own task, which is then run")
    flags.add_ground(parser)
    flags.add_surroundings(parser)
    flags.add_reading(parser)


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    _add_simulation_arguments(parser)
    add = parser.add_argument
    add("--report", metavar="FILE", help="also write the result to this .json or .html file")
    text = "the success rate that each 95%% interval must lie above (default: %(default)s)"
    add("--threshold", type=float, default=0.9, metavar="X", help=text)
    add("--requirements", metavar="FILE", help="YAML with your own, such as 'level: always tilt < 0.3'")
    add("--waive", action="append", default=[], metavar="METRIC[,...]", help="leave out of the verdict")
    add("--full", action="store_true", help="also find the margins and their worst combination")
    add("--harden", metavar="FILE", help="--full, and write a config that trains on that combination")
    add("--seed", type=int, default=0, metavar="N", help="of the trials (default: 0)")
    text = "per scenario (default: 50 for walk, 100 on terrain, 500 for fly, 200 for an arm, else 100 to 512)"
    add("--trials", type=int, metavar="N", help=text)
    text = "change a range of an arm's trials, or of your own task's, such as grip_torque=0.3"
    add("--randomize", action="append", default=[], metavar="NAME=X[,X]", help=text)
    add("--mcu", action="store_true", help="run the policy's C in an emulated STM32F405, which flies 36 trials")


def check(options: argparse.Namespace) -> int:
    waive = [name.strip() for text in options.waive for name in text.split(",")]
    randomize = {name: values.split(",") for name, _, values in (text.partition("=") for text in options.randomize)}
    with share_bar("checking") as on_progress:
        report = robo_rl.check(**flags.keywords(options, waive=waive, randomize=randomize), on_progress=on_progress)
    if options.json:
        show_json(report.as_dict())
    else:
        show(report.heading)
        for table in report.tables():
            show(f"{table.title}:")
            show_table(table.columns, table.rows)
        if options.harden and report.worst_combination:
            show(f"Wrote {options.harden}. Harden the policy: robo-rl train {report.task} --from RUN --config FILE")
        show_notes(report.notes)
        show(report.verdict)
    return 0 if report.passed else 1


def add_play_arguments(parser: argparse.ArgumentParser) -> None:
    _add_simulation_arguments(parser)
    add = parser.add_argument
    add("--video", metavar="FILE", help="record a scripted tour to .mp4, .gif, or .png for a film strip")
    text = "how long to play (default: until Ctrl-C; for a video 10, or the time to cross the terrain)"
    add("--seconds", type=float, metavar="S", help=text)
    add("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
    add("--port", type=int, default=8080, help="the next free one is taken if busy (default: %(default)s)")


def play(options: argparse.Namespace) -> None:
    robo_rl.play(**flags.keywords(options), on_ready=show_address)
    if options.video:
        show(f"Wrote {options.video}")


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FILE", help="a path, or the name of a shipped policy or built-in robot")
    add("--robot", help=f"read FILE as a motion for this robot: {ROBOT_HELP}")
    add("--out", metavar="DIR", help="write pictures here, and a robot's YAML file")
    add("--overwrite", action="store_true", help="also replace edited or unrelated files in --out")
    motions.add_settings(parser)
    flags.add_reading(parser)


def inspect(options: argparse.Namespace) -> None:
    found = robo_rl.inspect(**flags.keywords(options))
    if options.json:
        show_json(found)
    elif found["kind"] == "policy":
        explain.show_policy(found)
    elif found["kind"] == "log":
        show("{format} log of {rows:,} rows, from {time[min]:g} to {time[max]:g} s".format(**found))
        show_table(("column", "unit", "min", "max"), ((name, *own.values()) for name, own in found["columns"].items()))
        for warning in found["warnings"]:
            show(f"warning: {warning}")
    elif found["kind"] == "motion":
        motions.show_motion(found)
    elif found["kind"] == "recording":
        explain.show_recording(found)
    else:
        explain.show_robot(found)


def list_all(options: argparse.Namespace) -> None:
    sections = robo_rl.list()
    if options.json:
        return show_json(sections)
    for section, entries in sections.items():
        show(f"{section}:{'' if entries else ' none'}")
        for name, text in entries.items():
            show(f"  {name:19} {text}")


def add_bench_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--robot", default="go2", metavar="NAME|FILE", help=f"{ROBOT_HELP} (default: go2)")
    add("--seconds", type=float, default=2.0, metavar="S", help="time for each figure (default: 2)")
    add("--device", default="cpu", help="with cuda, the peer is MuJoCo Warp, and a training is timed")


def bench(options: argparse.Namespace) -> None:
    found = robo_rl.bench(**flags.keywords(options))
    if options.json:
        show_json(found)
    elif "gpu" in found:
        _show_gpu_bench(found)
    else:
        _show_cpu_bench(found)


def _show_rates(headings: tuple[str, ...], rates: dict[str, Any], peer: str) -> None:
    rows = [(name, f"{r['native']:,.0f}", f"{r[peer]:,.0f}", f"{r['ratio']:.1f}") for name, r in rates.items()]
    show_table(headings, rows)


def _show_gpu_bench(found: dict[str, Any]) -> None:
    show(f"{found['robot']} on {found['gpu']}, {found['physics_dt'] * 1e3:g} ms steps")
    if found["kernel"]:
        show("kernel: {registers} registers; {spill_stores} bytes of spill stores".format(**found["kernel"]))
    _show_rates(("robots", "native, steps/s", "MuJoCo Warp", "ratio"), found["by_robots"], "warp")
    if run := found["training"]:
        show("{task}: {seconds:.1f} s of training, {in_all:.1f} s with set-up and export. {verdict}".format(**run))


def _show_cpu_bench(found: dict[str, Any]) -> None:
    show(f"{found['robot']} on {found['cpu']}, {found['lanes']} lanes, {found['physics_dt'] * 1e3:g} ms steps")
    _show_rates(("steps/s on one core", "native", "MuJoCo", "ratio"), found["one_core"], "mujoco")
    costs = [(size, round(cost)) for size, cost in found["nanoseconds_per_step"].items()]
    show_table(("robots", "ns per robot and step"), costs)
    show(f"{found['threads']['count']} threads: {found['threads']['speedup']:.2f} times one")
