"""The `dataset` command: `show`, `export` and `import`."""

import argparse
import math
import re
import shlex
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import Any

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import show, show_json, show_notes, show_table

DATASET_HELP, OUT_HELP = "a dataset's folder, or a teaching run's", "a new folder"
NOMINAL = "nominal"
ARMS = ("", "left_", "right_")  # before the names of an arm's joints, and of its calibration's flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    verb = partial(flags.add_command, parser.add_subparsers(required=True, metavar="VERB"))

    add = verb("show", "count a dataset's episodes, outcomes, minutes and interventions", _show, True).add_argument
    add("dataset", metavar="DATASET", help=DATASET_HELP)

    add = verb("export", "write a dataset in LeRobot's or Minari's format", _export).add_argument
    add("dataset", metavar="DATASET", help=DATASET_HELP)
    add("--to", required=True, metavar="FORMAT", help="lerobot or minari")
    add("--out", required=True, metavar="DIR", help=f"{OUT_HELP}; Minari's names end like -v0")

    importing = verb("import", "read a LeRobot or Minari dataset", _import)
    importing.add_argument("path", metavar="PATH", help="its folder")
    importing.add_argument("--out", required=True, metavar="DIR", help=OUT_HELP)
    add = importing.add_argument_group("where the dataset does not record it").add_argument
    add("--task", metavar="TEXT", help="a task's name, or a sentence (default: the dataset's)")
    add("--robot", metavar="NAME", help="such as so101 (default: the dataset's)")
    add("--units", metavar="KIND", help="radians, or LeRobot's degrees or normalised (default: unknown)")
    add("--calibration", metavar="FILE|ID", help=f"an SO-101's, to convert to radians; '{NOMINAL}' is the model's")
    for side in ("left", "right"):
        add(f"--{side}-calibration", metavar="FILE|ID", help=f"the same for the {side} one of two arms")
    add("--outcome", metavar="KIND", help="of every episode: success, failure or cut (default: as recorded, or cut)")
    add("--wrist", metavar="NAME,...", help="the cameras that are on a wrist, or none (default: by their names)")
    add("--state", metavar="NAME", help="the observation that holds joint positions")
    add("--joints", metavar="NAME,...", help="the joints' names, in the action's order")
    add("--fps", type=float, metavar="N", help="the rate of the recording")
    importing.add_argument("--control-hz", type=float, metavar="N", help="thin the rows to this lower rate")
    importing.add_argument("--camera", metavar="NAME", help="keep only this one, as a 64 x 64 'image'; or none")


def _summary(dataset: "robo_rl.Dataset") -> dict[str, Any]:
    from robo_rl.datasets.episode import OUTCOMES

    outcomes = dict.fromkeys(OUTCOMES, 0)
    tasks = Counter[str]()
    rows = 0
    driven = 0
    for episode in dataset:
        outcomes[episode.outcome] += 1
        tasks[episode.task or dataset.layout.task] += 1
        rows = rows + len(episode)
        driven = driven + int(episode.columns["intervention"].sum())
    return asdict(dataset.layout) | {
        "episodes": sum(outcomes.values()),
        "outcomes": outcomes,
        "tasks": dict(tasks),
        "discarded": len(dataset.notes().discarded.intersection(dataset.numbers())),
        "set_aside": len(list(dataset.path.glob("set_aside/[0-9]*.safetensors"))),
        "rows": rows,
        "minutes": rows / dataset.layout.control_hz / 60,
        "intervention_share": driven / rows if rows else None,
    }


def _show_summary(summary: dict[str, Any]) -> None:
    from robo_rl.datasets.layout import UNITS

    show("{task} on {robot}, at {control_hz:g} Hz, in ".format_map(summary) + UNITS[summary["units"]])
    for camera in [*summary["cameras"], *filter(None, [summary["image_from"]])]:
        column = "image, cut from " * (camera is summary["image_from"]) + "image_{name}: {width} x {height}"
        show(column.format_map(camera) + ", on a wrist" * camera["on_wrist"])
    if len(summary["tasks"]) > 1:
        show_table(["task", "episodes"], summary["tasks"].items())
    share = summary["intervention_share"]
    columns = {"episodes": summary["episodes"], **summary["outcomes"], "minutes": f"{summary['minutes']:.1f}"}
    columns |= {"interventions": None if share is None else f"{share:.0%}"}
    columns |= {"discarded": summary["discarded"], "set aside": summary["set_aside"]}
    show_table(list(columns), [list(columns.values())])


def _show(options: argparse.Namespace) -> None:
    (show_json if options.json else _show_summary)(_summary(robo_rl.Dataset(options.dataset)))


def _export(options: argparse.Namespace) -> None:
    from robo_rl.datasets.layout import UNITS

    out = robo_rl.export_dataset(**flags.keywords(options)).resolve()
    units = UNITS[robo_rl.Dataset(options.dataset).layout.units]
    show(f"Wrote {options.out}. Joint positions and actions are in {units}.")
    if options.to == "lerobot":
        show(f"Load it: LeRobotDataset({f'local/{out.name}'!r}, root={str(out)!r})")
    else:
        show(f"Load it: minari.load_dataset({out.name!r}), with MINARI_DATASETS_PATH={shlex.quote(str(out.parent))}")
        if not re.search(r"-v\d+$", out.name):
            show(f"note: Minari can list that folder's datasets only once this one is named like {out.name}-v0")


def _ranges(calibration: str) -> dict[str, tuple[float, float]]:
    """The angle that the driver reads at each end of each joint's travel."""
    from robo_rl.drivers import so101

    if calibration == NOMINAL:  # LeRobot gives the endless joint a whole turn
        return so101.RANGES | {so101.ENDLESS: (-math.pi, math.pi)}
    ranges = {}
    for joint, servo in so101.read_calibration(so101.find_calibration(calibration)).items():
        zero = so101.zero_tick(joint, servo)
        step = so101.RADIANS_PER_TICK
        ranges[joint] = ((servo.range_min - zero) * step, (servo.range_max - zero) * step)
    return ranges


def _import(options: argparse.Namespace) -> None:
    lists = {name: getattr(options, name) for name in ("joints", "wrist")}
    keywords = flags.keywords(options, **{k: v.replace(",", " ").split() if v else None for k, v in lists.items()})
    ranges: dict[str, tuple[float, float]] = {}
    for arm in ARMS:
        if calibration := keywords.pop(f"{arm}calibration"):
            ranges |= {arm + joint: ends for joint, ends in _ranges(calibration).items()}
    summary = _summary(robo_rl.import_dataset(**keywords, ranges=ranges or None))
    show(f"Wrote {options.out}")
    _show_summary(summary)
    if summary["outcomes"]["cut"] == summary["episodes"] and not options.outcome:
        show_notes(["no episode is recorded as a success. If all are, import with --outcome success"])
