"""The commands that face a robot: `deploy`, `emulate` and `calibrate`."""

import argparse
import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import say, show, show_json, show_table
from robo_rl.control.safety.settings import Safety
from robo_rl.errors import InputError

if TYPE_CHECKING:
    from robo_rl.control.deploy import Outcome

FAILED = 1
TRIPPED = 3
INTERRUPTED = 130


def add_deploy_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help=flags.POLICY_HELP)
    add("skills", nargs="*", metavar="SKILL", help="further policies to switch to, such as a 'track' or a 'rise'")
    add("--driver", required=True, metavar="NAME", help="sim, unitree, feetech, lerobot, ros, or see 'robo-rl list'")
    add("--inner", metavar="POLICY", help="a policy that takes this one's command_out, and drives the robot")
    add("--map", metavar="FILE", help="a ROS map's YAML file, across which a planner leads a 'navigate' policy")
    add("--arm", action="store_true", help="move real hardware without waiting for a key: ramp, hold, then run")
    add_override(parser)
    add("--input", metavar="KIND", help="keyboard, gamepad, remote or none (default: the keyboard, in a terminal)")
    add("--gamepad", metavar="DEVICE", help="the one that steers (default: /dev/input/js0, with --input gamepad)")
    add("--command", action="append", default=[], metavar="NAME=X[,...]", help="a fixed command, such as vx=0.5")
    add("--seconds", type=float, metavar="S", help="end after the policy has run this long (default: never)")
    add("--supported", action="store_true", help="a rope will catch a robot that balances, so an end need not wait")
    add("--dry-run", action="store_true", help="run on the robot's readings, and show what would be sent")
    add("--bring-up", action="store_true", help="move one joint at a time and check the IMU, without the policy")
    add("--record", metavar="FILE", help="a new .mcap file (default: runs/deploy-DATE-TIME-PID.mcap)")
    add("--cpu", type=int, metavar="N", help="the core to pin the loop to (default: the last, at real-time priority)")
    add("--no-realtime", dest="realtime", action="store_false", help="do not ask for real-time priority")
    parser.usage = "%(prog)s POLICY [SKILL ...] --driver NAME [options]"
    parser.epilog = "Each driver adds flags: see 'robo-rl deploy --driver NAME --help'. Exit 3 is a safety trip."
    if "deploy" in arguments[:1]:
        add_rig_settings(parser, arguments)


def add_override(parser: argparse.ArgumentParser) -> None:
    text = "let the policy of this name move a real robot, though it has not passed 'check'"
    parser.add_argument("--allow-unchecked", action="append", default=[], metavar="NAME", help=text)


def add_rig_settings(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    from robo_rl.control.inference.sight import SightOptions

    add_driver_settings(parser, arguments)
    flags.add_settings(parser.add_argument_group("cameras"), SightOptions(), "sight.")
    flags.add_settings(parser.add_argument_group("safety"), Safety(), "safety.")


def add_driver_settings(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    words = [part for word in arguments for part in word.split("=", 1)]
    if "--driver" in words[:-1]:
        from robo_rl.drivers import driver_class

        name = words[words.index("--driver") + 1]
        flags.add_settings(parser.add_argument_group(f"the {name} driver"), driver_class(name).Options())


def _command(texts: Sequence[str]) -> dict[str, float]:
    pairs = [pair.partition("=") for text in texts for pair in text.replace(",", " ").split()]
    try:
        return {name: float(value) for name, _, value in pairs}
    except ValueError:
        raise InputError(f"--command is '{' '.join(texts)}'. Write it like vx=0.5,yaw_rate=0.2") from None


def _show_unsent(deployment: "robo_rl.Deployment") -> None:
    frame = deployment.snapshot()
    reading = frame.reading
    command = frame.command
    columns = {"measured": reading.joint_pos, **{name: getattr(command, name) for name in deployment.spec.outputs}}
    columns |= {"kp": command.kp, "kd": command.kd}
    columns["implied torque"] = command.torque(reading.joint_pos, reading.joint_vel)
    show("Dry run. This would be sent:")
    if (twist := columns.pop("base_twist", None)) is not None:
        show("base_twist: {:.3f} m/s, {:.3f} rad/s".format(*twist))
    if joints := deployment.hardware.joints:
        show_table(("joint", *columns), zip(joints, *(x.round(3).tolist() for x in columns.values()), strict=True))


def _report(outcome: "Outcome", as_json: bool) -> None:
    status = outcome.status
    if status.tripped:
        say(f"robo-rl: safety trip: {status.cause}")
    elif status.falls:
        say(f"robo-rl: safety trips by falls, from which the robot got up: {status.falls}. Then {status.cause}")
    elif outcome.cut_short:
        say(f"robo-rl: the run was cut short: {status.cause}")
    if as_json:
        show_json(json.loads(json.dumps(asdict(outcome), default=str)))
    else:
        show(f"The policy ran for {outcome.seconds:.1f} s. Of {status.ticks:,} ticks, {status.missed:,} were late.")
        show(f"Look at it: robo-rl inspect {shlex.quote(str(outcome.recording))}")


def deploy(options: argparse.Namespace) -> int:
    watch = _show_unsent if options.dry_run and not options.json else lambda deployment: None
    outcome = robo_rl.deploy(**flags.keywords(options, command=_command(options.command)), say=say, watch=watch)
    with suppress(OSError):  # the terminal may be what was lost
        _report(outcome, options.json)
    if outcome.cut_short or outcome.interrupted:
        return TRIPPED if outcome.cut_short else INTERRUPTED
    return 0 if all(finding.passed for finding in outcome.findings) else FAILED


def add_emulate_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("emulator", metavar="NAME", help="unitree or feetech")
    parser.epilog = "Each adds flags, and takes orders on standard input: see 'robo-rl emulate NAME --help'."
    if "emulate" in arguments[:1] and arguments[1:] and not arguments[1].startswith("-"):
        from robo_rl.emulators.emulate import emulator_class

        kind = emulator_class(arguments[1])
        flags.add_settings(parser, kind.Options())
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.epilog = "\n  ".join(["orders, on standard input:", *kind.orders().values(), "quit"])


def emulate(options: argparse.Namespace) -> None:
    from robo_rl.emulators.emulate import emulate

    emulate(options.emulator, show, say, **flags.given_settings(options))


def add_calibrate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", required=True, metavar="DEVICE", help="the arm's serial port")
    parser.add_argument("--out", required=True, metavar="FILE", help="the calibration to write, in LeRobot's format")
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    parser.add_argument("--baud", type=int, default=1_000_000, metavar="N", help="of the bus (default: %(default)s)")


def calibrate(options: argparse.Namespace) -> None:
    def wait(instruction: str) -> None:
        show(f"{instruction} Then press Enter.")
        try:
            input()
        except EOFError:
            raise InputError("calibrating needs someone at the arm, and the input ended. Use a terminal") from None

    path = robo_rl.calibrate(**flags.keywords(options), wait=wait)
    show(f"Wrote {path}, and stored the same in the servos")
