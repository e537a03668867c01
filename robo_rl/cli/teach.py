"""The commands `teach`, `imitate` and `calibrate-camera`."""

import argparse
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import robo_rl
from robo_rl.cli import flags
from robo_rl.cli.printing import say, share_bar, show, show_address
from robo_rl.cli.robot import add_driver_settings, add_override, add_rig_settings
from robo_rl.errors import InputError
from robo_rl.tasks import all_tasks, find_task, is_task_file

if TYPE_CHECKING:
    from robo_rl.teaching.teach import Taught

BASE_HELP = "a policy to start from; a correction to it is learned"
EYES_HELP = "a camera policy, whose network finds the object in the wrist camera's image"


def _add_run_settings(parser: argparse.ArgumentParser, task: str | None, live: bool) -> None:
    """Without a task, it offers the settings that all tasks have."""
    from robo_rl.config import Config
    from robo_rl.learn.validation import require_declared
    from robo_rl.settings import settings, updated
    from robo_rl.teaching.config import TeachConfig, own_settings, task_settings

    parser.conflict_handler = "resolve"  # the sim driver's --robot is the task's
    groups = {
        name: parser.add_argument_group(f"{name} settings") for name in ("teaching", "learner", "task", "randomize")
    }
    defaults = updated(TeachConfig(), {} if live else {"learner.method": "bc"})
    of_task = task_settings(Config(), ())
    if task:
        require_declared(kind := find_task(task))
        of_task = task_settings(kind.defaults, own_settings(kind))
    for plain, listed in (("teaching", settings(defaults)), ("task", of_task)):
        for setting in listed:
            section = first if (first := setting.name.partition(".")[0]) in groups else plain
            if live or section in ("learner", "task"):
                flags.add_setting(groups[section], setting)


def _task_among(words: Sequence[str]) -> str | None:
    tasks = all_tasks()
    return next((word for word in words if word in tasks or is_task_file(word)), None)


def _stored_tasks(words: Sequence[str]) -> Iterator[str]:
    """Of the datasets among these words. A stored name never stands for a file."""
    from robo_rl.datasets.dataset import Dataset

    for word in words:
        with suppress(InputError, OSError):
            if not is_task_file(name := Dataset(word).layout.task):
                yield name


def add_teach_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("task", metavar="TASK", help="a task from 'robo-rl list' that drives joints, or FILE.py with your own")
    add("--policy", metavar="FILE", help=BASE_HELP)
    add("--driver", metavar="NAME", help="the robot's, from 'robo-rl list' (default: a randomized simulator)")
    add_override(parser)
    add("--out", metavar="DIR", help="the run's folder (default: runs/teach-TASK)")
    add("--resume", action="store_true", help="continue the run in --out")
    add("--dataset", metavar="DIR", help="episodes to begin with")
    add("--eyes", metavar="FILE", help=EYES_HELP)
    add("--leader", metavar="DEVICE", help="an SO-101 leader arm's serial port; two as LEFT,RIGHT; or lerobot:TYPE")
    add("--leader-calibration", metavar="FILE", help="its calibration, or LEFT,RIGHT; for LeRobot's, any file of units")
    add("--leader-config", nargs="+", default=[], metavar="NAME=X", help="a LeRobot teleoperator's --teleop settings")
    add("--host", default="127.0.0.1", help="address that the console listens on (default: %(default)s)")
    add("--console-port", type=int, default=8090, metavar="N", help="the next free one if busy (default: %(default)s)")
    add("--seconds", type=float, metavar="S", help="end after this long (default: at Ctrl-C)")
    parser.usage = "%(prog)s TASK [--policy FILE] [--driver NAME] [options]"
    parser.epilog = "Each task and driver adds flags: see 'robo-rl teach TASK --driver NAME --help'."
    if "teach" in arguments[:1]:
        add_rig_settings(parser, arguments)
        _add_run_settings(parser, _task_among(arguments), live=True)


def _report(taught: "Taught", task: str, driver: str | None = None) -> None:
    data = f"{taught.episodes} episodes ({taught.minutes:.1f} min)"
    show(f"Wrote {taught.policy} from {data}, {taught.updates:,} updates")
    if taught.evaluation:
        show(taught.evaluation["summary"])
    if taught.episodes:
        own = ["--task", task] * is_task_file(task)
        show(f"Judge it: {shlex.join(['robo-rl', 'check', str(taught.policy), *own])}")
    rig = f" --driver {shlex.quote(driver)}, with its flags" if driver else ""
    show(
        f"Teach it more: robo-rl teach {shlex.quote(task)} --out {shlex.quote(str(taught.policy.parent))} --resume{rig}"
    )


def teach(options: argparse.Namespace) -> None:
    taught = robo_rl.teach(**flags.keywords(options), on_ready=show_address, say=say)
    _report(taught, options.task, options.driver)


def add_imitate_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="a dataset's folder, or a teaching run's")
    add("--out", required=True, metavar="DIR", help="the new run's folder")
    add("--policy", metavar="FILE", help=BASE_HELP)
    add("--eyes", metavar="FILE", help=EYES_HELP)
    add("--task", metavar="FILE", help="the Python file of the dataset's task, if that is your own")
    add("--updates", type=int, default=10_000, metavar="N", help="to make (default: %(default)s)")
    parser.usage = "%(prog)s DATASET --out DIR [--learner.method bc|iql] [options]"
    parser.epilog = "The control rate is the dataset's. Its task adds flags: give DATASET with --help."
    if "imitate" in arguments[:1]:
        named = [word.removeprefix("--task=") for word in arguments]
        _add_run_settings(parser, _task_among([*filter(is_task_file, named), *_stored_tasks(arguments)]), live=False)


def imitate(options: argparse.Namespace) -> None:
    with share_bar("learning") as on_progress:
        taught = robo_rl.imitate(**flags.keywords(options), on_progress=on_progress)
    _report(taught, options.task or robo_rl.load_policy(taught.policy).metadata.task)


def add_calibrate_arguments(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a policy for lift or push, which describes the arm and the object")
    add("--markers", metavar="FILE", help="only write the object's markers to print, as .pdf or .png")
    add("--driver", metavar="NAME", help="reads the arm's joints; nothing is sent to them")
    add("--camera", metavar="DEVICE", help="the camera's number or device")
    add("--out", metavar="FILE", help="the calibration to write")
    add("--poses", type=int, default=15, metavar="N", help="to take (default: %(default)s)")
    add("--overwrite", action="store_true", help="replace that file")
    if "calibrate-camera" in arguments[:1]:
        add_driver_settings(parser, arguments)


def calibrate_camera(options: argparse.Namespace) -> None:
    keywords = flags.keywords(options)
    if markers := keywords.pop("markers"):
        return show(f"Wrote {robo_rl.print_markers(options.policy, markers)}")
    if not (options.driver and options.camera and options.out):
        raise InputError("give --driver, --camera and --out; or --markers, for the sheet to print first")
    error = robo_rl.calibrate_camera(**keywords, say=say)
    show(f"Wrote {options.out}. It explains the pictures to {1e3 * error:.1f} mm")
