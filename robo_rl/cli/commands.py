"""The commands other than `train`: each calls the Python API's verb and prints what it returns."""

import argparse
import difflib
import re
from typing import Any

import robo_rl
from robo_rl.cli import explain, flags
from robo_rl.cli.printing import share_bar, show, show_json, show_table
from robo_rl.errors import InputError


def unknown_argument(word: str, options: argparse.Namespace) -> InputError:
    parser = options.parser
    close = difflib.get_close_matches(word.partition("=")[0], re.findall(r"--[\w.-]+", parser.format_help()), n=1)
    hint = f"Did you mean {close[0]}? " if close and word.startswith("-") else ""
    if not word.startswith("-") and "--robot" in parser.format_help():
        hint = "A robot goes after --robot. "
    return InputError(f"unknown argument '{word}'. {hint}See '{getattr(options, 'help_of', parser.prog)} --help'")


def check(options: argparse.Namespace) -> int:
    with share_bar("checking") as on_progress:
        plain = ("engine", "seed", "trials", "report", "mcu", "threshold", "requirements", "full", "harden")
        trial_settings = {name: getattr(options, name) for name in plain}
        trial_settings |= flags.ground(options) | flags.surroundings(options) | flags.reading(options)
        trial_settings["waive"] = [name.strip() for text in options.waive for name in text.split(",")]
        pairs = (text.partition("=") for text in options.randomize)
        trial_settings["randomize"] = {name: values.split(",") for name, _, values in pairs}
        report = robo_rl.check(options.policy, options.robot, on_progress=on_progress, **trial_settings)
    if options.json:
        show_json(report.as_dict())
    else:
        show(report.heading)
        for table in report.tables():
            show(f"{table.title}:")
            show_table(table.columns, table.rows)
        if options.harden and report.worst_combination:
            show(f"Wrote {options.harden}. Harden the policy: robo-rl train {report.task} --from RUN --config FILE")
        for note in report.notes:
            show(f"note: {note}")
        show(report.verdict)
    return 0 if report.passed else 1


def play(options: argparse.Namespace) -> int:
    settings = {name: getattr(options, name) for name in ("engine", "video", "seconds", "host", "port")}
    robo_rl.play(
        options.policy,
        options.robot,
        on_ready=lambda url: show(f"Open {url} in a browser. Ctrl-C ends it."),
        **settings,
        **flags.ground(options),
        **flags.surroundings(options),
        **flags.reading(options),
    )
    if options.video:
        show(f"Wrote {options.video}")
    return 0


def inspect(options: argparse.Namespace) -> int:
    found = robo_rl.inspect(options.file, out=options.out, overwrite=options.overwrite, **flags.reading(options))
    if options.json:
        show_json(found)
    elif found["kind"] == "policy":
        explain.show_policy(found)
    elif found["kind"] == "log":
        show("{format} log of {rows:,} rows, from {time[min]:g} to {time[max]:g} s".format(**found))
        show_table(("column", "unit", "min", "max"), ((name, *own.values()) for name, own in found["columns"].items()))
        for warning in found["warnings"]:
            show(f"warning: {warning}")
    elif found["kind"] == "recording":
        explain.show_recording(found)
    else:
        explain.show_robot(found)
    return 0


def list_all(options: argparse.Namespace) -> int:
    sections = robo_rl.list()
    if options.json:
        show_json(sections)
        return 0
    for section, entries in sections.items():
        show(f"{section}:{'' if entries else ' none'}")
        for name, text in entries.items():
            show(f"  {name:19} {text}")
    return 0


def bench(options: argparse.Namespace) -> int:
    found = robo_rl.bench(options.robot, options.seconds, options.device)
    if options.json:
        show_json(found)
    elif "gpu" in found:
        _show_gpu_bench(found)
    else:
        _show_cpu_bench(found)
    return 0


def _show_gpu_bench(found: dict[str, Any]) -> None:
    show(f"{found['robot']} on {found['gpu']}, {found['physics_dt'] * 1e3:g} ms steps")
    if found["kernel"]:
        show("kernel: {registers} registers; {spill_stores} bytes of spill stores".format(**found["kernel"]))
    rows = [
        (size, f"{r['native']:,.0f}", f"{r['warp']:,.0f}", f"{r['ratio']:.1f}")
        for size, r in found["by_robots"].items()
    ]
    show_table(("robots", "native, steps/s", "MuJoCo Warp", "ratio"), rows)
    if run := found["training"]:
        show("{task}: {seconds:.1f} s of training, {in_all:.1f} s with set-up and export. {verdict}".format(**run))


def _show_cpu_bench(found: dict[str, Any]) -> None:
    show(f"{found['robot']} on {found['cpu']}, {found['lanes']} lanes, {found['physics_dt'] * 1e3:g} ms steps")
    rows = [
        (name, f"{r['native']:,.0f}", f"{r['mujoco']:,.0f}", f"{r['ratio']:.1f}")
        for name, r in found["one_core"].items()
    ]
    show_table(("steps/s on one core", "native", "MuJoCo", "ratio"), rows)
    show_table(
        ("robots", "ns per robot and step"),
        ((size, round(cost)) for size, cost in found["nanoseconds_per_step"].items()),
    )
    show(f"{found['threads']['count']} threads: {found['threads']['speedup']:.2f} times one")
