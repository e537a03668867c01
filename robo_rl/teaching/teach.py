"""The verbs `teach` and `imitate`."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robo_rl.control.safety.clearance import Names, require_proven
from robo_rl.control.safety.settings import Safety
from robo_rl.datasets.dataset import Dataset
from robo_rl.drivers import driver_class
from robo_rl.errors import InputError, TrainingError
from robo_rl.files import PathLike
from robo_rl.learn.train import deferred_interrupts, torch_threads
from robo_rl.page_server import PageServer, listening
from robo_rl.settings import flattened, take_section, updated
from robo_rl.settings import settings as settings_of
from robo_rl.teaching.actor import Actor
from robo_rl.teaching.console import PAGE, Console
from robo_rl.teaching.controls import Controls
from robo_rl.teaching.driver_rig import DriverRig
from robo_rl.teaching.leader import Leader
from robo_rl.teaching.learner import ARMS, Learner
from robo_rl.teaching.lesson import Lesson
from robo_rl.teaching.logbook import Logbook
from robo_rl.teaching.rigs import Rig
from robo_rl.teaching.sim_rig import SimRig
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
    task: str,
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
    host: str = "127.0.0.1",
    console_port: int = 8090,
    seconds: float | None = None,
    until: threading.Event | None = None,
    on_ready: Callable[[str], None] = print,
    say: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Taught:
    """Serves the console, whose address goes to `on_ready`, until Ctrl-C, `seconds` or the event `until`.

    With `policy` it learns a correction to that. `settings` are those of teaching, of the task and of the driver.
    """
    if seconds is not None and not seconds > 0:
        raise InputError("--seconds must be above zero")
    if resume and (policy or eyes or dataset):
        raise InputError("a resumed run keeps its policy, eyes and dataset. Leave those out, or --resume")
    changes, out = flattened(settings), Path("runs", f"teach-{task}") if out is None else out
    options = [setting.name for setting in settings_of(driver_class(driver).Options())] if driver else []
    of_rig = {
        name: value for name, value in changes.items() if name in options or name.startswith(("safety.", "sight."))
    }
    changes = {name: value for name, value in changes.items() if name not in of_rig or name == "robot"}
    if not driver and any(name.startswith("sight.") for name in of_rig):
        raise InputError("the simulator has its own cameras. Leave --sight out, or give a --driver")
    with ExitStack() as stack:
        stack.enter_context(torch_threads(1))
        listener = stack.enter_context(listening(host, console_port, "--console-port"))
        if resume:
            lesson = Lesson.open(out, 1, task, changes)
        else:
            lesson = Lesson.begin(out, task, changes, policy, eyes, 1, dataset)
        journal = stack.enter_context(Dataset(out).recording()) if resume else None
        _require_sense(lesson, driver)
        on_hardware = lesson.policies.values() if driver and driver_class(driver).real else ()
        waived = [note for each in on_hardware for note in require_proven(each, allow_unchecked)]
        adopted, controls = lesson.adopted(dataset) if dataset else [], Controls()
        guide = (
            stack.enter_context(closing(Leader(leader, leader_calibration, lesson.layout.joints))) if leader else None
        )
        done = stack.enter_context(deferred_interrupts(until))

        def wait_for_others(episode_ended: bool) -> None:
            controls.answered.wait(OPERATOR_TIMEOUT if console.operator else 0.0)
            controls.answered.clear()
            if episode_ended:  # the learner may be one episode behind, as it is in real time
                logbook.wait()
                allowed = lesson.config.learner.updates_per_step * lesson.config.episode_seconds / lesson.task.dt
                status = console.learner.status
                while (status["owed"] > allowed or status["job"] or not status["alive"]) and not done.wait(0.01):
                    pass

        rig: Rig
        if driver:
            rig = DriverRig(lesson, driver, of_rig)
        else:
            safety = updated(Safety(), take_section(of_rig, "safety"))
            earlier = len(Dataset(out).numbers()) if resume else 0
            rig = SimRig(lesson, safety, wait_for_others, (lesson.task.config.seed + 7919 * earlier) % 2**32)
        stack.callback(rig.close)
        lesson.driver = driver if rig.real else None
        stored = lesson.save(exists=resume)
        journal = journal or stack.enter_context(stored.recording())
        for episode in adopted:
            stored.add(episode)
        logbook = stack.enter_context(closing(Logbook(stored, journal, controls.halt)))
        views = stack.enter_context(closing(Views(lesson.task.cell, lesson.task.engine.scene, stored)))
        actor = Actor(lesson, controls, logbook, guide, can_teleport=not driver)
        console = Console(actor, rig, views)
        try:
            rig.begin(actor, console.ticked)
            for note in [
                *waived,
                *rig.notes,
                *([f"an episode that was cut short is set aside in {journal.set_aside}"] if journal.set_aside else []),
            ]:
                say(f"note: {note}")
            with closing(PageServer(PAGE, listener, host, console.attend)) as server, closing(console):
                if seconds:
                    stack.callback((timer := threading.Timer(seconds, done.set)).cancel)
                    timer.start()
                on_ready(server.url)
                with closing(rig):  # the arm stops before anything else is waited for
                    rig.run(done)
                say("The arm is safe. Choosing the best policy, and writing it")
        finally:
            rig.close()
            actor.interrupt()
            logbook.wait()
            finished = console.learner.close()
    if journal.unwritten:
        raise InputError(f"{len(journal.unwritten)} episodes could not be written to {out}. Make room, then --resume")
    if not finished:
        raise TrainingError(f"the learner failed, but the episodes are safe in {out}. {controls.notes[-1][1]}")
    rows, status = [entry["rows"] for entry in logbook.history() if entry["kept"]], console.learner.status
    return replace(_result(lesson, rows, status["updates"]), evaluation=status["evaluation"])


def _require_sense(lesson: Lesson, driver: str | None) -> None:
    if lesson.driver and not (driver and driver_class(driver).real):
        raise InputError(
            f"this run is a real robot's, and simulated episodes would spoil it. Give --driver {lesson.driver} and its "
            f"flags, or begin another with --dataset {lesson.path}"
        )
    if lesson.config.lockstep and driver:
        raise InputError("a driver keeps real time. Leave --lockstep out")
    if lesson.config.reward == "classifier" and not lesson.classifier.exists():
        raise InputError("there is no classifier yet. Begin with --reward operator, and train one in the console")


def _result(lesson: Lesson, rows: list[int], updates: int) -> Taught:
    return Taught(lesson.policy_file, len(rows), sum(rows) / lesson.layout.control_hz / 60, updates)


def imitate(
    dataset: PathLike,
    out: PathLike,
    *,
    policy: PathLike | None = None,
    eyes: PathLike | None = None,
    updates: int = 10_000,
    on_progress: Callable[[float], None] = lambda share: None,
    **settings: Any,
) -> Taught:
    """Learns from stored episodes alone, by behaviour cloning or IQL. `teach` can resume the run, and go on online."""
    if not 1 <= updates <= 10**9:
        raise InputError("--updates must be at least 1")
    layout = Dataset(dataset).layout
    changes: Mapping[str, Any] = {
        "learner.method": "bc",
        **({} if policy or eyes else {"control_hz": layout.control_hz}),
    } | flattened(settings)
    with torch_threads(1), deferred_interrupts() as interrupted:
        lesson = Lesson.begin(out, layout.task, changes, policy, eyes, ARMS, dataset)
        if lesson.config.learner.method == "rlpd":
            raise InputError(
                "rlpd needs to try its actions. Choose bc or iql, or give the dataset to 'teach --dataset'"
            )
        episodes = lesson.adopted(dataset)
        if lesson.config.learner.method == "bc" and not any(
            e.outcome != "failure" and e.columns["intervention"][:-1].any() for e in episodes
        ):
            raise InputError(f"dataset {dataset} has no demonstration or correction to copy. Try --learner.method iql")
        stored = lesson.save(exists=False)
        with stored.recording():
            for episode in episodes:
                stored.add(episode)
            learner = Learner(lesson, stored)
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
    return _result(lesson, [len(episode) for episode in episodes], learner.method.updates)
