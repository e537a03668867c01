"""The training loop, from a task's name to a policy file."""

import hashlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors.torch

from robo_rl.compiler.threads import using_threads
from robo_rl.errors import InputError, TrainingError
from robo_rl.files import PathLike, write_atomically
from robo_rl.learn.config_file import read_config
from robo_rl.learn.export import export_policy
from robo_rl.learn.footprint import within_memory
from robo_rl.learn.quality import Quality, quality_of
from robo_rl.learn.reporting.curves import draw_learning_curve
from robo_rl.learn.reporting.progress import why_nothing_was_learned
from robo_rl.learn.reporting.tensorboard_log import TensorBoardLog
from robo_rl.learn.resolving import require_ground, resolve
from robo_rl.learn.run_folder import Checkpoint, Metrics, RunFolder
from robo_rl.learn.session import Session, thread_count
from robo_rl.learn.validation import require_declared, validate
from robo_rl.learn.workers import Workers, joined
from robo_rl.policy.runtime import load_policy
from robo_rl.robots.appearance.cache import preparing_appearance
from robo_rl.settings import flattened
from robo_rl.tasks import TASKS, find_task
from robo_rl.tasks.task import Reward, Task

CHECKPOINT_SECONDS = 10.0
FAULTY_SHARE = 0.1  # of the environments. If more diverge, the run stops
FAULTY_ITERATIONS = 5  # once that has happened this often in a row
Ending = Literal["finished", "stopped", "interrupted"]


@dataclass(frozen=True)
class TrainResult:
    policy: Path
    ending: Ending  # stopped by `max_seconds` or `stop_after`; interrupted by Ctrl-C or SIGTERM
    history: list[Metrics]  # one row per iteration, as in metrics.csv
    seconds: float
    learned_nothing: str | None = None  # why, if a finished run's policy does no better than doing nothing
    quality: Quality | None = None  # of the policy, once a run with `ppo.most_iterations` has done a round


def train(
    task: PathLike | type[Task],
    robot: PathLike | None = None,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    rewards: Sequence[Reward] | Mapping[str, float | None] = (),
    resume: bool = False,
    from_run: PathLike | None = None,
    max_seconds: float | None = None,
    stop_after: int | None = None,
    on_start: Callable[[Task], None] | None = None,
    on_iteration: Callable[[Task, Mapping[str, float]], None] | None = None,
    distributed: bool = False,
    **settings: Any,
) -> TrainResult:
    """Trains a policy, and writes it with its checkpoint, config and metrics to the folder `out`.

    `task` is a name, a class, or a Python file that defines one, which is then run.
    `settings` are config fields, such as `seed=1` or `ppo={"iterations": 50}`; they override the `config` file.
    `rewards` adds terms to the task's own; a mapping sets the weights of those instead.
    `stop_after` pauses at that iteration, for `resume` to go on from.
    `on_iteration` gets the task and the latest metrics, and may change the task, as a curriculum does.
    With `distributed`, the processes that `torchrun` started train together, and the first writes the folder.
    """
    started = time.monotonic()
    kind = find_task(task)
    require_declared(kind)
    for flag, path in (("--robot", robot), ("--out", out), ("--config", config), ("--from", from_run)):
        if path == "":
            raise InputError(f"{flag} is empty. Give it a value, or leave it out")
    if resume and from_run:
        raise InputError("--resume continues a run and --from begins a new one. Give one of them")
    for flag, value in (("--max-seconds", max_seconds), ("--stop-after", stop_after)):
        if value is not None and not value > 0:
            raise InputError(f"{flag} must be above zero")
    if isinstance(rewards, Mapping):
        settings = settings | {"rewards": rewards}
        rewards = ()
    stated = read_config(config, kind) if config else {}
    flags = flattened(settings)
    changes = stated | flags | ({} if robot is None else {"robot": str(robot)})
    folder = RunFolder(out or Path("runs", f"{kind.name}-{Path(str(changes.get('robot', kind.defaults.robot))).stem}"))
    job = hashlib.sha256(repr([kind.name, sorted(changes.items()), from_run and str(from_run)]).encode()).hexdigest()

    def should_stop(iteration: int) -> bool:
        late = max_seconds is not None and time.monotonic() - started >= max_seconds
        return late or (stop_after is not None and iteration >= stop_after)

    with within_memory(), joined(distributed) as workers, ExitStack() as stack:
        # After a worker's death torchrun gives all of them the same command again.
        restarts = not resume and workers.size > 1 and workers.any(workers.leads and folder.was_cut_short(job))[0]
        resume = resume or restarts
        if workers.leads and not resume:
            folder.require_unused()
        earlier = _shared(folder, workers) if resume else _shared(RunFolder(from_run), workers) if from_run else None
        resolved, model = resolve(kind, earlier, changes, resume)
        require_ground(resolved, stated, flags)
        if not resume:
            kind.require_suited(model, resolved, flags)
        for term in rewards:
            if getattr(resolved.rewards, term.name, None) is not None:  # type: ignore[attr-defined]
                logging.getLogger("robo_rl").warning("note: your reward term '%s' replaces the task's", term.name)
        stack.enter_context(using_threads(thread_count(resolved, workers.local_size)))
        if kind.name not in TASKS:
            validate(kind, resolved, model)
        may_grow = not earlier and "num_envs" not in {*changes, *model.task_settings.get(kind.name, {})}
        session = Session(kind, resolved, model, rewards, workers, may_grow, earlier if resume else None)
        for part in session.learner.parts:
            stack.callback(part.close)
        stack.enter_context(session.learner.suited_threads())
        if earlier:
            session.resume(earlier) if resume else session.fine_tune(earlier)
        if workers.leads:
            stack.enter_context(folder.claimed())
            if not resume or (restarts and not folder.was_cut_short(job)):
                folder.require_unused()  # another training may have been quicker
        interrupted = stack.enter_context(deferred_interrupts())
        if on_start:
            on_start(session.task)
        try:
            if workers.leads and workers.size > 1:
                write_atomically(folder.job, job)
            finished, quality = _learn_in_rounds(
                session, folder, lambda done: interrupted.is_set() or should_stop(done), on_iteration, stack
            )
            was_interrupted = workers.any(interrupted.is_set())[0] and not finished
            if workers.leads and not was_interrupted:
                folder.job.unlink(missing_ok=True)
        except OSError as error:
            raise TrainingError(
                f"cannot write to {folder.path}: {error.strerror}. Any checkpoint there is whole: "
                "make room, then continue with --resume"
            ) from error
        futile = why_nothing_was_learned(session.learner, session.history) if finished and workers.leads else None
    ending: Ending = "finished" if finished else "interrupted" if was_interrupted else "stopped"
    return TrainResult(folder.policy, ending, session.history, time.monotonic() - started, futile, quality)


def _shared(folder: RunFolder, workers: Workers) -> Checkpoint:
    """Only the leader needs to see the folder."""
    if workers.size == 1:
        return folder.load()
    header = vars(folder.load()).copy() if workers.leads else {"state": {}}
    state = workers.contents(safetensors.torch.save(header.pop("state")))[0]
    return Checkpoint(safetensors.torch.load(state), **workers.facts(header)[0])


def _learn_in_rounds(
    session: Session,
    folder: RunFolder,
    should_stop: Callable[[int], bool],
    on_iteration: Callable[[Task, Mapping[str, float]], None] | None,
    until_exported: ExitStack,
) -> tuple[bool, Quality | None]:
    """Returns whether the run is finished, and how good the leader found the policy file."""
    learner, workers, ppo = session.learner, session.workers, session.config.ppo
    end = ppo.end_of_round(max(learner.iteration, 1))
    best = None
    if workers.leads and end > ppo.iterations and folder.policy.exists():  # resumed after its first round
        best = quality_of(load_policy(folder.policy), session.task)
    while True:
        _learn(session, folder, end, should_stop, on_iteration, until_exported)
        _save(session, folder)
        is_whole = learner.iteration >= end
        is_judged = is_whole and bool(ppo.most_iterations)
        if workers.leads:
            if is_judged:
                best = _export_if_better(session, folder, best)
            elif not best:
                _export(session, folder.policy)
            _draw(session, folder)
        if not is_judged:
            return is_whole, best
        is_good, stops = workers.any(bool(best and best.is_good), should_stop(end))
        if is_good or end == ppo.last_iteration:
            return True, best
        if stops:
            return False, best
        end = ppo.end_of_round(end + 1)


def _learn(
    session: Session,
    folder: RunFolder,
    end: int,
    should_stop: Callable[[int], bool],
    on_iteration: Callable[[Task, Mapping[str, float]], None] | None,
    until_exported: ExitStack,
) -> None:
    learner = session.learner
    history = session.history
    first = learner.iteration + 1
    saved = ticked = time.monotonic()
    # A new run always does one iteration, so that it has a policy to export.
    stops = bool(history) and session.workers.any(should_stop(learner.iteration))[0]
    with closing(TensorBoardLog(folder.tensorboard, learner.steps)) if session.workers.leads else nullcontext() as log:
        while learner.iteration < end and not stops:
            metrics = learner.iterate()
            now = time.monotonic()
            seconds = (history[-1]["seconds"] if history else 0.0) + now - ticked
            history.append({"iteration": learner.iteration, "steps": learner.steps, "seconds": seconds, **metrics})
            ticked = now
            _require_health(session)
            if log:
                log.add(history[-1])
            if on_iteration:
                on_iteration(session.task, history[-1])
            if learner.iteration == first and session.workers.leads:  # no sooner, as it takes a core
                until_exported.enter_context(preparing_appearance(session.task.robot))
            is_due = len(history) == 1 or now - saved >= CHECKPOINT_SECONDS
            stops, saves = session.workers.any(should_stop(learner.iteration), is_due)
            if saves:
                _save(session, folder)
                saved = now


def _save(session: Session, folder: RunFolder) -> None:
    checkpoint = session.checkpoint()
    if session.workers.leads:
        folder.save(checkpoint)


def _require_health(session: Session) -> None:
    recent = session.history[-FAULTY_ITERATIONS:]
    fewest = min(row["faults"] for row in recent)
    if len(recent) == FAULTY_ITERATIONS and fewest > FAULTY_SHARE * session.config.num_envs:
        raise TrainingError(
            f"over {FAULTY_SHARE:.0%} of the environments diverged in each of the last {FAULTY_ITERATIONS} iterations. "
            "Look for a reward term that is not finite; or lower --physics-dt, the gains or the randomization"
        )
    if session.learner.has_diverged:
        raise TrainingError(
            "the networks' weights are no longer finite. Lower --ppo.learning-rate or the reward weights"
        )


def _export(session: Session, path: Path) -> None:
    parts = session.learner.parts
    fronts = [front for part in parts for front in part.fronts()]
    sensors = {name: note for part in parts for name, note in part.sensors().items()}
    export_policy(session.task, session.learner.networks.deployed(), path, session.provenance(), fronts, sensors)


def _export_if_better(session: Session, folder: RunFolder, best: Quality | None) -> Quality:
    """Returns the quality of the run's policy file."""
    if not best:
        _export(session, folder.policy)
        return quality_of(load_policy(folder.policy), session.task)
    try:
        _export(session, folder.candidate)
        quality = quality_of(load_policy(folder.candidate), session.task)
        if quality.rank < best.rank:
            return best
        folder.candidate.replace(folder.policy)
        return quality
    finally:
        folder.candidate.unlink(missing_ok=True)


def _draw(session: Session, folder: RunFolder) -> None:
    task = session.task
    draw_learning_curve(session.history, f"{task.name}: {task.robot.name}, seed {session.config.seed}", folder.curve)


@contextmanager
def deferred_interrupts(given: threading.Event | None = None) -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM sets the event, so that the run ends in order. A second one, later, acts at once."""
    event = given or threading.Event()
    first = 0.0

    def handle(number: int, frame: object) -> None:
        nonlocal first
        if not event.is_set():
            first = time.monotonic()
            event.set()
        elif time.monotonic() - first > 0.5:  # a wrapper such as make or timeout passes the same signal on
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
