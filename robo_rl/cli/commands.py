"""The commands other than `train`: each calls the Python API's verb and prints what it returns."""

import argparse
import difflib
import re
from typing import Any

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import cell, progress_bar, show, show_json, show_table
from robo_rl.errors import InputError


def unknown_argument(word: str, parser: argparse.ArgumentParser) -> InputError:
    close = difflib.get_close_matches(word.partition("=")[0], re.findall(r"--[\w.-]+", parser.format_help()), n=1)
    hint = f"Did you mean {close[0]}? " if close and word.startswith("-") else ""
    return InputError(f"unknown argument '{word}'. {hint}See '{parser.prog} --help'")


def check(options: argparse.Namespace) -> int:
    with progress_bar() as bar:
        job = bar.add_task("checking", total=100, note="")

        def on_progress(share: float) -> None:
            if int(100 * share) > bar.tasks[job].completed:
                bar.update(job, completed=int(100 * share), refresh=True)

        trial_settings = {name: getattr(options, name) for name in ("engine", "seed", "trials", "report")}
        trial_settings |= flags.ground(options) | flags.reading(options)
        report = robo_rl.check(options.policy, options.robot, on_progress=on_progress, **trial_settings)
    if options.json:
        show_json(report.as_dict())
    else:
        show(report.heading)
        show_table(report.COLUMNS, report.rows())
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
        **flags.reading(options),
    )
    if options.video:
        show(f"Wrote {options.video}")
    return 0


def inspect(options: argparse.Namespace) -> int:
    found = robo_rl.inspect(options.file)
    if options.json:
        show_json(found)
    elif found["kind"] == "policy":
        _show_policy(found)
    else:
        _show_robot(found)
    return 0


def _show_actuation(found: dict[str, Any]) -> None:
    columns = ("joints", "default_pos", "kp", "kd", "pos_limits", "vel_limits", "torque_limits")
    if found["joints"]:
        show_table(columns, zip(*(found[name] or [None] * len(found["joints"]) for name in columns), strict=True))
    if found["rotors"]:
        keys = ("name", "pos", "max_thrust", "spin")
        show_table(("rotor", *keys[1:]), ([rotor.get(key) for key in keys] for rotor in found["rotors"]))


def _show_policy(found: dict[str, Any]) -> None:
    provenance = found["provenance"]
    show(f"Policy for {found['task']} on {found['robot']}, at {found['control_hz']:g} Hz")
    show(
        f"It takes {found['size_bytes'] / 1e3:.0f} kB, and repeats its {found['examples_replayed']} recorded examples."
    )
    show(
        "Trained: "
        + ", ".join(f"{key} {provenance.get(key, 'unknown')}" for key in ("version", "engine", "seed", "steps"))
    )
    sides = [(name, side[:-1], shape) for side in ("inputs", "outputs") for name, shape in found[side].items()]
    show_table(("tensor", "side", "shape"), sides)
    show_table(("command", "min", "max"), ((field["name"], field["min"], field["max"]) for field in found["command"]))
    _show_actuation(found)
    if isinstance(drawn := provenance.get("drawn_ranges"), dict) and drawn:
        show_table(("randomized", "lowest and highest, read back from the simulator"), drawn.items())


def _show_robot(found: dict[str, Any]) -> None:
    traits = [
        "floating base" if found["floating"] else "fixed base",
        "symmetric" if found["symmetric"] else "not symmetric",
    ]
    show(f"Robot {found['name']}: {found['mass']:.4g} kg, {len(found['links'])} links, {', '.join(traits)}")
    if found["feet"]:
        show(f"Stands {found['stand_height']:.3g} m high on {cell(found['feet'])}")
    _show_actuation(found)
    moments = ((name, link["mass"], [link["inertia"][i][i] for i in range(3)]) for name, link in found["links"].items())
    show_table(("link", "mass", "Ixx, Iyy, Izz"), moments)
    if found["needs_mujoco"]:
        show(f"note: it trains on the mujoco engine, as it has {cell(found['needs_mujoco'])}")
    for warning in found["warnings"]:
        show(f"note: {warning}")


def list_all(options: argparse.Namespace) -> int:
    sections = robo_rl.list()
    if options.json:
        show_json(sections)
        return 0
    for section, entries in sections.items():
        show(f"{section}:{'' if entries else ' none'}")
        for name, text in entries.items():
            show(f"  {name:16}{text}")
    return 0


def bench(options: argparse.Namespace) -> int:
    found = robo_rl.bench(options.robot, options.seconds)
    if options.json:
        show_json(found)
        return 0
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
    return 0
