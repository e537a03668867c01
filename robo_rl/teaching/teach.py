"""The verbs `teach` and `imitate`."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robo_rl.compiler.threads import using_threads
from robo_rl.control.safety.clearance import Names, require_proven
from robo_rl.control.safety.settings import Safety
from robo_rl.datasets.dataset import Dataset
from robo_rl.drivers import driver_class
from robo_rl.errors import InputError, TrainingError
from robo_rl.files import PathLike
from robo_rl.learn.train import deferred_interrupts
from robo_rl.page_server import PageServer, listening
from robo_rl.settings import flattened, take_section, updated
from robo_rl.settings import settings as settings_of
from robo_rl.tasks import TASKS, all_tasks, find_task, source_of, task_class
from robo_rl.tasks.task import Task
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.console import PAGE, Console
from robo_rl.teaching.controls import Controls
from robo_rl.teaching.driver_environment import DriverEnvironment
from robo_rl.teaching.environment import TeachingEnvironment, require_goal
from robo_rl.teaching.episode_log import EpisodeLog
from robo_rl.teaching.leader import Leader
from robo_rl.teaching.learner import ROBOTS, Learner
from robo_rl.teaching.run import TeachingRun
from robo_rl.teaching.sim_environment import SimEnvironment
from robo_rl.teaching.views import Views

OPERATOR_TIMEOUT = 2.0  # s for which a simulator in lockstep waits for a script's answer


@dataclass(frozen=True)
class Taught:
    policy: Path
    episodes: int
    minutes: float  # that they took the robot
    updates: int
    # `best` and `start`, each with `updates`, `successes` and `trials`, and a `summary`. `imitate` makes no trials.
    evaluation: dict[str, Any] | None = None


def teach(
    task: PathLike | type[Task],
    policy: PathLike | None = None,
    driver: str | None = None,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    dataset: PathLike | None = None,
    eyes: PathLike | None = None,
    allow_unchecked: Names = (),
    leader: str | None = None,
    leader_calibration: str | None = None,
    leader_config: Sequence[str] = (),
    host: str = "127.0.0.1",
    console_port: int = 8090,
    seconds: float | None = None,
    until: threading.Event | None = None,
    on_ready: Callable[[str], None] = print,
    say: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Taught:
    """Serves the console, whose address goes to `on_ready`, until Ctrl-C, `seconds` or the event `until`.

    `task` is a name, a class, or a Python file that defines one, which is then run.
    With `policy` it learns a correction to that. `settings` are those of teaching, of the task and of the driver.
    """
    if seconds is not None and not seconds > 0:
        raise InputError("--seconds must be above zero")
    if resume and (policy or eyes or dataset):
        raise InputError("a resumed run keeps its policy, eyes and dataset. Leave those out, or --resume")
    kind = find_task(task)
    task_source = source_of(kind)
    changes = flattened(settings)
    out = Path("runs", f"teach-{kind.name}") if out is None else out
    options = [setting.name for setting in settings_of(driver_class(driver).Options())] if driver else []
    of_robot = {
        name: value for name, value in changes.items() if name in options or name.startswith(("safety.", "sight."))
    }
    changes = {name: value for name, value in changes.items() if name not in of_robot or name == "robot"}
    if not driver and any(name.startswith("sight.") for name in of_robot):
        raise InputError("the simulator has its own cameras. Leave --sight out, or give a --driver")
    with ExitStack() as stack:
        stack.enter_context(using_threads(1))
        listener = stack.enter_context(listening(host, console_port, "--console-port"))
        if resume:
            run = TeachingRun.open(out, kind, 1, changes)
        else:
            run = TeachingRun.begin(out, kind, changes, policy, eyes, 1, dataset)
        journal = stack.enter_context(Dataset(out).recording()) if resume else None
        _require_sense(run, driver, leader)
        on_hardware = run.policies.values() if driver and driver_class(driver).real else ()
        waived = [note for each in on_hardware for note in require_proven(each, allow_unchecked)]
        adopted = run.adopted(dataset) if dataset else []
        controls = Controls()
        guide = None
        if leader:
            guide = stack.enter_context(closing(Leader(leader, leader_calibration, run.layout.joints, leader_config)))
        done = stack.enter_context(deferred_interrupts(until))

        def wait_for_others(episode_ended: bool) -> None:
            controls.answered.wait(OPERATOR_TIMEOUT if console.operator else 0.0)
            controls.answered.clear()
            if episode_ended:  # the learner may be one episode behind, as it is in real time
                log.wait()
                allowed = run.config.learner.updates_per_step * run.config.episode_seconds / run.task.dt
                status = console.learner.status
                while (status["owed"] > allowed or status["job"] or not status["alive"]) and not done.wait(0.01):
                    pass

        environment: TeachingEnvironment
        earlier = len(Dataset(out).numbers()) if resume else 0
        seed = (run.task.config.seed + 7919 * earlier) % 2**32
        if driver:
            environment = DriverEnvironment(run, driver, of_robot, seed)
        else:
            environment = SimEnvironment(
                run, updated(Safety(), take_section(of_robot, "safety")), wait_for_others, seed
            )
        stack.callback(environment.close)
        if run.config.reward == "object":
            require_goal(environment)
        run.driver = driver if environment.real else None
        stored = run.save(exists=resume)
        journal = journal or stack.enter_context(stored.recording())
        for episode in adopted:
            stored.add(episode)
        log = stack.enter_context(closing(EpisodeLog(stored, journal, controls.halt)))
        views = stack.enter_context(closing(Views(run.teaching, stored)))
        actor = Actor(run, environment.task, controls, log, guide)
        console = Console(actor, environment, views, task_source)
        try:
            environment.begin(actor, console.ticked)
            for note in [
                *waived,
                *environment.notes,
                *([f"an episode that was cut short is set aside in {journal.set_aside}"] if journal.set_aside else []),
            ]:
                say(f"note: {note}")
            with closing(PageServer(PAGE, listener, host, console.attend)) as server, closing(console):
                if seconds:
                    stack.callback((timer := threading.Timer(seconds, done.set)).cancel)
                    timer.start()
                on_ready(server.url)
                with closing(environment):  # the robot stops before anything else is waited for
                    environment.serve(done)
                say("The robot is safe. Choosing the best policy, and writing it")
        finally:
            environment.close()
            actor.interrupt()
            log.wait()
            finished = console.learner.close()
    if journal.unwritten:
        raise InputError(f"{len(journal.unwritten)} episodes could not be written to {out}. Make room, then --resume")
    if not finished:
        raise TrainingError(f"the learner failed, but the episodes are safe in {out}. {controls.notes[-1][1]}")
    rows = [entry["rows"] for entry in log.history() if entry["kept"]]
    status = console.learner.status
    return replace(_result(run, rows, status["updates"]), evaluation=status["evaluation"])


def _require_sense(run: TeachingRun, driver: str | None, leader: str | None) -> None:
    if run.driver and not (driver and driver_class(driver).real):
        raise InputError(
            f"this run is a real robot's, and simulated episodes would spoil it. Give --driver {run.driver} and its "
            f"flags, or begin another with --dataset {run.path}"
        )
    if run.config.lockstep and driver:
        raise InputError("a driver keeps real time. Leave --lockstep out")
    if leader and not run.teaching.overrides("follow"):
        raise InputError(f"the task '{run.layout.task}' cannot follow a leader arm. Leave --leader out")
    if run.config.reset == "scripted" and not run.teaching.has_reset_script:
        raise InputError(
            f"the task '{run.layout.task}' has no script to reset its scene. Give --reset auto or operator"
        )
    if run.config.reward == "classifier" and not run.classifier.exists():
        raise InputError("there is no classifier yet. Begin with --reward operator, and train one in the console")


def _result(run: TeachingRun, rows: list[int], updates: int) -> Taught:
    return Taught(run.policy_file, len(rows), sum(rows) / run.layout.control_hz / 60, updates)


def imitate(
    dataset: PathLike,
    out: PathLike,
    *,
    policy: PathLike | None = None,
    eyes: PathLike | None = None,
    updates: int = 10_000,
    task: PathLike | type[Task] | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    **settings: Any,
) -> Taught:
    """Learns from stored episodes alone, by behaviour cloning or IQL. `teach` can resume the run, and go on online.

    `task` is the class or the Python file of a task of your own, unless that is installed or defined already.
    """
    if not 1 <= updates <= 10**9:
        raise InputError("--updates must be at least 1")
    layout = Dataset(dataset).layout
    if task is None and layout.task not in TASKS and layout.task not in all_tasks():
        raise InputError(f"dataset {dataset} is for the task '{layout.task}'. Give its Python file as --task")
    kind = task_class(layout.task) if task is None else find_task(task)
    changes: Mapping[str, Any] = {
        "learner.method": "bc",
        **({} if policy or eyes else {"control_hz": layout.control_hz}),
    } | flattened(settings)
    with using_threads(1), deferred_interrupts() as interrupted:
        run = TeachingRun.begin(out, kind, changes, policy, eyes, ROBOTS, dataset)
        if run.config.learner.method == "rlpd":
            raise InputError(
                "rlpd needs to try its actions. Choose bc or iql, or give the dataset to 'teach --dataset'"
            )
        episodes = run.adopted(dataset)
        if run.config.learner.method == "bc" and not any(
            e.outcome != "failure" and e.columns["intervention"][:-1].any() for e in episodes
        ):
            raise InputError(f"dataset {dataset} has no demonstration or correction to copy. Try --learner.method iql")
        stored = run.save(exists=False)
        with stored.recording():
            for episode in episodes:
                stored.add(episode)
            learner = Learner(run, stored)
            learner.read_episodes()
            saved = time.monotonic()
            while learner.method.updates < updates and not interrupted.is_set() and len(learner.replay):
                learner.method.update(learner.replay)
                learner.method.offline = learner.method.updates
                on_progress(learner.method.updates / updates)
                if time.monotonic() - saved > 10:
                    learner.save()
                    saved = time.monotonic()
            learner.save()
            learner.export()
    return _result(run, [len(episode) for episode in episodes], learner.method.updates)
