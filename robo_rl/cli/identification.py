"""`robo-rl identify` and `robo-rl excite`."""

import argparse
import shlex

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import say, show, show_json, show_notes, show_table, span
from robo_rl.robots.wording import listed


def add_identify_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="Crazyflie SD-card logs, recordings of 'robo-rl deploy', or CSV")
    add("--robot", required=True, metavar="NAME|FILE", help=f"for its geometry: {flags.ROBOT_HELP}")
    add("--mass", type=float, metavar="KG", help="as weighed (default: the robot file's)")
    add("--out", metavar="FILE", help="write a robot's .yaml file for 'train --robot', and a plot beside it")
    add("--overwrite", action="store_true", help="replace those")
    add("--hung", action="store_true", help="the legged robot had its feet off the ground")
    flags.add_reading(parser)


def identify(options: argparse.Namespace) -> None:
    found = robo_rl.identify(**flags.keywords(options))
    for warning in found["warnings"]:
        say(f"warning: {warning}")
    if options.json:
        return show_json(found)
    for stretch in found["stretches"]:
        show("Used {log}, from {start:g} to {end:g} s".format(**stretch))
    rows = [
        (name, e["value"], span(e["interval"]), e["model"], e["unit"], e["doubt"] or "")
        for name, e in found["estimates"].items()
    ]
    show_table(("parameter", "value", "95% interval", "the file's", "unit", "not determined, as"), rows)
    if "thrust_curve" in found:
        show("Each rotor's thrust is {:.4g} + {:.4g} u + {:.4g} u^2 N, at throttle u".format(*found["thrust_curve"]))
    errors = [(name, error["before"], error["after"], error["unit"]) for name, error in found["held_out"].items()]
    show_table(("held-out error of", "the file's", "the fit's", "unit"), errors)
    show_notes(found["notes"])
    if found["written"]:
        show(f"Wrote {' and '.join(found['written'])}. Train on it: --robot {shlex.quote(found['written'][0])}")
    else:
        show("To train on this fit, write it with --out FILE.yaml")


def add_excite_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--robot", required=True, metavar="NAME|FILE", help=flags.ROBOT_HELP)
    add("--out", required=True, metavar="FILE", help="the policy file to write")
    add("--seconds", type=float, default=60.0, metavar="S", help="of motion (default: %(default)g)")
    add("--amplitude", type=float, default=1.0, metavar="X", help="a share of the usual sway (default: %(default)g)")
    add("--control-hz", type=float, default=50.0, metavar="X", help="its rate, and the log's (default: %(default)g)")
    add("--drive", metavar="servo|pd", help="as in a policy file (default: servo for an arm, pd for legs)")
    add("--overwrite", action="store_true", help="replace --out")
    flags.add_reading(parser)


def excite(options: argparse.Namespace) -> None:
    routine = robo_rl.excite(**flags.keywords(options))
    show_table(("joint", "largest sway, rad or m"), routine.sway.items())
    show(f"Wrote {routine.policy}. In MuJoCo it touches nothing, but it knows nothing of what stands around the robot.")
    if routine.guessed_shapes:
        show(f"Some links have no shape, and were taken as boxes of their inertia: {listed(routine.guessed_shapes)}.")
        show("So a real collision can be missed. Begin with --amplitude 0.3, and watch.")
    hung = " --command hung=1" * routine.must_hang
    show("Hang the robot up, with its feet off the ground. Then:" if hung else "Clear the space around the arm. Then:")
    policy = shlex.quote(str(routine.policy))
    show(f"  robo-rl deploy {policy} --driver NAME --seconds {routine.seconds:g}{hung} --record sway.mcap")
    show(f"  robo-rl identify sway.mcap --robot {shlex.quote(options.robot)} --out fitted.yaml")
