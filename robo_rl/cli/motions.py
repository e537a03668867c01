"""The `retarget` command, and how it and `inspect` print a motion."""

import argparse
from typing import Any

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import cell, show, show_json, show_notes, show_table
from robo_rl.motions.options import WARM_UP, MotionSettings

MOST_SPANS = 4


def add_settings(parser: argparse.ArgumentParser) -> None:
    flags.add_settings(parser.add_argument_group("reading a motion's file"), MotionSettings())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("motion", metavar="MOTION", help=f"a BVH, CSV or NPZ file, or {WARM_UP}")
    add("--robot", required=True, help=f"the robot that is to do it: {flags.ROBOT_HELP}")
    add("--out", required=True, metavar="FILE", help="the NPZ or CSV file to write")
    add("--overwrite", action="store_true", help="also replace an unrelated file at --out")
    add_settings(parser)
    flags.add_reading(parser)


def retarget(options: argparse.Namespace) -> None:
    found = robo_rl.retarget(**flags.keywords(options))
    (show_json if options.json else show_motion)(found)


def show_motion(found: dict[str, Any]) -> None:
    show("Motion {name} on {robot}: {seconds:.2f} s, in {frames:,} frames at {fps:g} a second".format(**found))
    show(f"It ends {found['travel']:.2f} m from where it starts")
    show_notes(found["notes"])
    if faults := found["faults"]:
        rows = (
            (
                fault["kind"],
                fault["part"],
                f"{fault['worst']:.3g} {fault['unit']}",
                f"{fault['limit']:.3g}",
                _when(fault),
            )
            for fault in faults
        )
        show_table(("fault", "of", "worst", "limit", "when, s"), rows)
        show("A tracker smooths over brief faults. For long ones, try --motion-speed, --motion-start or --motion-end")
    else:
        show("It keeps within the motors' limits, its feet do not slide, and no link goes into another or the floor")
    show(f"Wrote {cell(found['written'])}" if found["written"] else "Add --out DIR for a film strip and a plot")


def _when(fault: dict[str, Any]) -> str:
    spans = [f"{start:.2f}" + f" to {end:.2f}" * (end > start) for start, end in fault["spans"]]
    return cell(spans[:MOST_SPANS]) + f" and {len(spans) - MOST_SPANS} more" * (len(spans) > MOST_SPANS)
