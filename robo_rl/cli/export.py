"""The `export` command."""

import argparse
import shlex

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import show, show_json, show_notes
from robo_rl.embedded.chips import CHIPS

NEXT_STEPS = {
    "stm32f405": "Build it: make -C {}",
    "crazyflie": "Build it: make -C {} CRAZYFLIE_BASE=/path/to/crazyflie-firmware",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help=flags.POLICY_HELP)
    add("--to", default="c", metavar="TARGET", help="c, the policy alone (default); stm32f405 or crazyflie, to fly it")
    add("--out", required=True, metavar="DIR", help="the folder to write into")
    add("--prefix", default="robo_rl", help="of the files and of every name in C (default: robo_rl)")
    add("--chip", metavar="NAME", help=f"refuse a policy that does not fit: {', '.join(CHIPS)}")
    text = "an STM32 board's motors by position, such as front_right,rear_left,front_left,rear_right"
    add("--motors", type=lambda names: names.replace(",", " ").split(), metavar="A,B,C,D", help=text)
    add("--overwrite", action="store_true", help="also replace firmware files that were edited")
    text = "put this policy into firmware, though it has not passed `check`"
    add("--allow-unchecked", action="append", default=[], metavar="NAME", help=text)


def run(options: argparse.Namespace) -> None:
    found = robo_rl.export(**flags.keywords(options))
    if options.json:
        return show_json(found)
    files = found["files"]
    show(f"Wrote {' and '.join(files)}" if options.to == "c" else f"Wrote {len(files)} files into {options.out}")
    show(f"{found['weights']} weights and biases, {found['weight_bytes']} bytes")
    show("flash {flash_bytes} bytes, RAM {ram_bytes} bytes, stack {stack_bytes} bytes ({method})".format(**found))
    show_notes(found["notes"])
    if options.to in NEXT_STEPS:
        show(NEXT_STEPS[options.to].format(shlex.quote(options.out)))
