"""`tune`: searches a task's settings with Optuna, and reports on seeds that the search never saw."""

import json
import math
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from robo_rl.errors import InputError, require_within
from robo_rl.evaluation.check import MAX_TRIALS
from robo_rl.experiments.compare import compared
from robo_rl.experiments.plan import FIXED, Plan, search_space, usual_search
from robo_rl.experiments.scores import score_of
from robo_rl.files import PathLike, claim_output, write_atomically
from robo_rl.learn.config_file import read_config
from robo_rl.learn.resolving import require_ground, resolve
from robo_rl.learn.session import thread_count
from robo_rl.learn.train import train
from robo_rl.learn.validation import require_declared
from robo_rl.settings import flattened, settings
from robo_rl.tasks import find_task, source_of, task_class
from robo_rl.tasks.task import Task


def tune(
    task: PathLike | type[Task],
    robot: PathLike | None = None,
    out: PathLike | None = None,
    *,
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    final_seeds: int | None = None,
    workers: int = 1,
    metric: str | None = None,
    check_engine: str | None = None,
    check_trials: int | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    say: Callable[[str], None] = lambda line: None,
    **fixed: Any,
) -> dict[str, Any]:
    """Writes `best.yaml`, a config for `train`, and `report.json` to the folder `out`, and returns the report.

    `search` maps settings to a range as a tuple, or to a list of choices. `task`, `fixed` and `config` are as for
    `train`.
    Each of `trials` (20) trains on `seeds` seeds (1), and is judged by `metric` as in `compare`. The report is on
    `final_seeds` (5). With `resume`, only `trials`, `final_seeds`, `workers` and `threads` may differ from before.
    """
    if find_spec("optuna") is None:
        raise InputError("tuning needs Optuna. Run: pip install optuna")
    require_within("trials", trials, 1, 10_000)
    require_within("check-trials", check_trials, 1, MAX_TRIALS)
    for name, count in (("seeds", seeds), ("final-seeds", final_seeds), ("workers", workers)):
        require_within(name, count, 1, 250)
    require_declared(kind := find_task(task))
    others = [source_of(kind) for _ in range(workers - 1)]  # how each of the other workers finds the task
    in_file = read_config(config, kind) if config else {}
    given = flattened(fixed)
    changes = in_file | given
    changes |= {} if robot is None else {"robot": str(robot)}
    if "seed" in given:
        raise InputError("tuning chooses its own seeds. Leave --seed out, or give --seeds for how many")
    changes.pop("seed", None)
    folder = Path(out or Path("runs", f"tune-{kind.name}-{Path(str(changes.get('robot', kind.defaults.robot))).stem}"))
    earlier = Plan.read(folder / "plan.json") if resume else None
    if not resume and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Continue its tuning with --resume, or choose another --out")
    if earlier and earlier.task != kind.name:
        raise InputError(f"{folder} tunes the task '{earlier.task}'. Give that task")
    before = earlier.settings if earlier else {}
    resolved, _ = resolve(kind, None, before | changes, resume=False)
    require_ground(resolved, in_file, given)
    values = {setting.name: setting.value for setting in settings(resolved)}  # checked, and with whole paths
    changed = {key: values[key] for key in changes if key in values and key != "threads"}
    stated = before | json.loads(json.dumps(changed))
    usual = {name: span for name, span in usual_search(resolved).items() if name not in given}
    space, start = (earlier.space, earlier.start) if earlier and not search else search_space(search or usual, resolved)
    if not space:
        raise InputError("every setting of the usual search is fixed. Say what to try with --search")
    base = earlier or Plan(kind.name, stated, space, start, "score", 1, "mujoco", None)
    asked: dict[str, Any] = {"metric": metric, "seeds": seeds, "engine": check_engine, "check_trials": check_trials}
    plan = replace(base, settings=stated, space=space, **{key: value for key, value in asked.items() if value})
    if earlier and (differ := [key for key, value in vars(plan).items() if value != getattr(earlier, key)]):
        raise InputError(f"--resume cannot change the tuning's {differ[0]}. Leave that out, or choose another --out")
    plan = replace(plan, trials=trials or plan.trials, final_seeds=final_seeds or plan.final_seeds)
    if earlier:
        plan = replace(plan, settings=_as_begun(plan, folder, values))
    else:
        _rehearse(plan)
    plan.write(claim_output(folder / "plan.json", overwrite=resume or None))
    plan.write_config(folder / "fixed.yaml")
    return _run(folder, others, thread_count(resolved, workers), say)


def _as_begun(plan: Plan, folder: Path, today: Mapping[str, Any]) -> dict[str, Any]:
    """The plan's settings; or, if a default has changed since the first trial, all of that trial's."""
    if not (first := min(folder.glob("trials/0/*/config.yaml"), default=None)):
        return plan.settings
    kind = task_class(plan.task)
    config, _ = resolve(kind, None, read_config(first, kind) | plan.settings, resume=False)
    then = {each.name: each.value for each in settings(config) if each.name not in (*FIXED, *plan.space)}
    is_same = all(value == today[name] for name, value in then.items())
    return plan.settings if is_same else json.loads(json.dumps(then)) | plan.settings


def _rehearse(plan: Plan) -> None:
    """A plan cannot be changed later, so a wrong setting, metric or engine must show before it is stored."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        train(plan.task, out=run, config=plan.write_config(Path(folder, "a.yaml")), stop_after=1)
        try:
            score_of(run, plan.metric, {"engine": plan.engine, "trials": 1})
        except InputError as error:
            raise InputError(str(error).replace("--engine", "--check-engine")) from None


def _run(folder: Path, others: list[str], threads: int, say: Callable[[str], None]) -> dict[str, Any]:
    from robo_rl.experiments.worker import Worker

    worker = Worker(folder, threads, say)
    with ExitStack() as stack:
        for task_source in others:
            stack.enter_context(_helper([str(folder), str(threads), task_source], say))
        worker.search()
        best = worker.best()
        say(f"trial {best.number} is the best. Training it and the untuned settings on fresh seeds")
        groups = worker.confirm()
    plan = worker.plan
    chosen = worker.settings_of(best)
    ended = [trial for trial in worker.trials() if trial.value is not None]
    fresh = compared(groups)
    sign = 1 if fresh["higher_is_better"] else -1
    report = {
        "format": 1,
        "task": plan.task,
        "metric": plan.metric,
        "best": {"trial": best.number, "settings": chosen},
        "trials": [
            {
                "trial": t.number,
                "settings": worker.settings_of(t),
                "refused": t.user_attrs.get("refused"),
                "value": sign * t.value if t.value is not None and math.isfinite(t.value) else None,
            }
            for t in ended
        ],
        "fresh_seeds": fresh,
        "config": str(folder / "best.yaml"),
    }
    plan.write_config(folder / "best.yaml", chosen)
    write_atomically(folder / "report.json", json.dumps(report, indent=2, allow_nan=False))
    return report


@contextmanager
def _helper(arguments: list[str], say: Callable[[str], None]) -> Iterator[None]:
    """It ends when its input closes, and so with this process."""
    command = [sys.executable, "-m", "robo_rl.experiments.worker", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stdin

        def pass_on() -> None:
            for line in process.stdout or ():
                say(line.rstrip())

        relay = threading.Thread(target=pass_on, daemon=True)
        relay.start()
        try:
            yield
        finally:
            process.stdin.close()
            relay.join()
