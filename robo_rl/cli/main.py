"""The `robo-rl` program."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from robo_rl.cli import (
    commands,
    dataset,
    experiments,
    export,
    flags,
    identification,
    importing,
    motions,
    robot,
    teach,
    train,
)
from robo_rl.cli.printing import say
from robo_rl.errors import InputError, TrainingError
from robo_rl.files import share_cache
from robo_rl.tasks import TASKS
from robo_rl.version import __version__

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e-3 is a value, not a flag

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        switches = [name for action in self._actions if action.const == "true" for name in action.option_strings]
        return super().parse_known_args(flags.with_switch_values(args, switches), namespace)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'")


def build_parser(arguments: Sequence[str]) -> Parser:
    """`arguments` only say which task's or driver's settings to offer as flags."""
    parser = Parser(prog="robo-rl", description="From a robot's description file to a learned controller.")
    parser.add_argument("--version", action="version", version=__version__)
    command = partial(flags.add_command, parser.add_subparsers(required=True, metavar="COMMAND"))

    train.add_arguments(command("train", "train a policy and write it as one ONNX file", train.run), arguments)
    summary = "judge a policy file in a simulator; exit 0 if it passes, 1 if not"
    commands.add_check_arguments(command("check", summary, commands.check, True))
    commands.add_play_arguments(command("play", "watch and steer a policy in the browser, or record it", commands.play))

    summary = "say which of several trainings is better, over their seeds"
    experiments.add_compare_arguments(command("compare", summary, experiments.compare, True))
    summary = "search a task's settings, and report on fresh seeds"
    experiments.add_tune_arguments(command("tune", summary, experiments.tune, True), arguments)
    summary = "turn a policy from unitree_rl_lab, mjlab, BeyondMimic, Isaac Lab or legged_gym into a policy file"
    importing.add_arguments(command("import", summary, importing.run, True), arguments)
    summary = "turn a person's or another robot's motion into one for this robot"
    motions.add_arguments(command("retarget", summary, motions.retarget, True))
    summary = "turn a policy into C, or into firmware for a microcontroller"
    export.add_arguments(command("export", summary, export.run, True))

    deploy = command("deploy", "run a policy on a robot or in a simulator, in real time", robot.deploy, True)
    robot.add_deploy_arguments(deploy, arguments)
    emulate = command("emulate", "simulate a robot behind its real protocol, to rehearse on", robot.emulate)
    robot.add_emulate_arguments(emulate, arguments)
    robot.add_calibrate_arguments(command("calibrate", "measure an SO-101's joint ranges", robot.calibrate))
    summary = "find where a camera stands beside an arm, or print the object's markers"
    teach.add_calibrate_arguments(command("calibrate-camera", summary, teach.calibrate_camera), arguments)

    summary = "write a routine that sways every joint, for 'deploy' to run and 'identify' to fit"
    identification.add_excite_arguments(command("excite", summary, identification.excite))
    summary = "fit a robot's motors and inertia to its logs"
    identification.add_identify_arguments(command("identify", summary, identification.identify, True))

    summary = "correct an arm from the browser while it learns"
    teach.add_teach_arguments(command("teach", summary, teach.teach), arguments)
    teach.add_imitate_arguments(command("imitate", "learn a policy from stored episodes", teach.imitate), arguments)
    dataset.add_arguments(command("dataset", "show episodes, or exchange them with LeRobot and Minari", None))

    summary = "explain a policy file, a robot file, a motion or a log"
    commands.add_inspect_arguments(command("inspect", summary, commands.inspect, True))
    summary = "show tasks, robots, engines, drivers and policies, and what is missing here"
    command("list", summary, commands.list_all, True)
    summary = "measure the native engine's speed beside MuJoCo's; takes 20 s on an idle machine"
    commands.add_bench_arguments(command("bench", summary, commands.bench, True))
    return parser


def main(argv: Sequence[str] | None = None, on_parsed: Callable[[], None] = lambda: None) -> int:
    arguments = sys.argv[1:] if argv is None else list(argv)
    share_cache()
    try:
        options, extra = build_parser(arguments).parse_known_args(arguments or ["--help"])
        if extra:
            raise commands.unknown_argument(extra[0], options)
        on_parsed()
        return int(options.run(options) or 0)
    except (InputError, TrainingError) as error:
        say(f"robo-rl: error: {error}")
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except ModuleNotFoundError as error:
        say(f"robo-rl: error: the module '{error.name}' is not installed. Run 'robo-rl list' to see how to get it")
        return BAD_INPUT
    except KeyboardInterrupt:
        say("robo-rl: interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # as in `robo-rl list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        say(f"robo-rl: error: {error}")
        return FAILED


def program() -> int:
    """`main`, in a process of its own."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # names come from files, and the locale may lack their letters
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] != ["train"]:
        return main()
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # 2**20 cycles. NumPy's idle threads would spin for 0.1 s
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's would spin for one that another program holds up
    is_built_in = bool(TASKS.keys() & sys.argv[2:3])  # a user's task may draw with MuJoCo, or leave files open
    if is_built_in and sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "disable")  # or it starts a process as it loads. `Renderer` finds its own
    codes: list[int] = []
    if is_built_in and os.name == "posix":
        atexit.register(_leave, codes)  # before the libraries register theirs, so that it runs after them
    # Searching torch's modules for garbage, as they load and again at the exit, would take a second.
    gc.disable()
    codes.append(main(on_parsed=_collect_new_garbage))
    gc.freeze()
    return codes[0]


def _collect_new_garbage() -> None:
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def _leave(codes: Sequence[int]) -> None:
    """Spares the 0.1 s in which Python and torch take themselves apart. There is no code if `main` raised."""
    import ctypes

    for code in codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        ctypes.CDLL(None).fflush(None)  # what C libraries have printed
        os._exit(code)
