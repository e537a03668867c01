"""Runs a task's trials on a policy file."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.files import PathLike, output_file, write_atomically
from robo_rl.judge import arm, fly, walk
from robo_rl.judge.courses import Crossing, courses_for, trained_ground
from robo_rl.judge.mcu import FLIGHTS, on_chip
from robo_rl.judge.report import Report
from robo_rl.judge.simulation import Simulation, robot_for
from robo_rl.judge.table import TableSimulation, arm_task
from robo_rl.physics import ENGINES
from robo_rl.policy.runtime import load_policy
from robo_rl.robots.load import read_options
from robo_rl.robots.overlaps import excluded_pairs
from robo_rl.robots.wording import listed
from robo_rl.settings import updated
from robo_rl.tasks import ARM_TASKS
from robo_rl.tasks.height_map import GENERATED

JUDGES: dict[str, Any] = {"walk": walk, "fly": fly, **dict.fromkeys(ARM_TASKS, arm)}
MAX_TRIALS = 5000
REPORT_KINDS = {".json": Report.as_json, ".html": Report.as_html}


def check(
    policy: PathLike,
    robot: PathLike | None = None,
    *,
    engine: str = "mujoco",
    seed: int = 0,
    trials: int | None = None,
    report: PathLike | None = None,
    on_progress: Callable[[float], None] | None = None,
    terrain: PathLike | None = None,
    step_height: float | None = None,
    max_slope: float | None = None,
    map_cell: float | None = None,
    map_height: float | None = None,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
    randomize: Mapping[str, Any] | None = None,
    mcu: bool = False,
) -> Report:
    """Judges a policy file on `robot`, or on the model inside the file. `on_progress` gets the share done.

    The arguments from `terrain` on mean what the settings of `train` with those names do. A walking policy is tried
    on flat ground, and then on `terrain`, which by default is the kind that it trained on. An arm is tried under
    its task's default randomization, of which `randomize` changes ranges. With `mcu`, the policy's C also runs on an
    emulated STM32F405, which flies a multirotor's trials itself.
    """
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"the number of trials must be from 1 to {MAX_TRIALS}")
    if not 0 <= seed < 2**32:
        raise InputError("the seed must be from 0 to 2^32 - 1")
    if report is not None and Path(report).suffix.lower() not in REPORT_KINDS:
        raise InputError(f"cannot tell what kind of report {report} should be. End its name in .json or .html")
    loaded = load_policy(policy)
    task = loaded.metadata.task
    if task not in JUDGES:
        raise InputError(
            f"the policy is for the task '{task}', and trials exist for: {', '.join(JUDGES)}. Upgrade robo-rl"
        )
    if randomize and task not in ARM_TASKS:
        raise InputError(f"the trials of '{task}' set their own conditions. Leave --randomize out")
    judge, model, elapsed = JUDGES[task], robot_for(loaded, robot, read_options(repair, package_path, xacro_args)), 0.0
    count = trials or (FLIGHTS if mcu and judge is fly else judge.TRIALS)
    report_path = None if report is None else output_file(report)
    ground = {"terrain": terrain, "step_height": step_height, "max_slope": max_slope}
    layouts = np.random.default_rng([seed, 1])
    courses = courses_for(loaded, model, ground | {"map_cell": map_cell, "map_height": map_height}, layouts)
    stage = 0

    def report_progress(share: float) -> None:
        if on_progress:
            on_progress((stage + min(share, 1.0)) / (1 + len(courses)))

    def simulate(conditions: Randomization) -> Simulation:
        return Simulation(loaded, model, engine, count, seed, conditions)

    def tick(seconds: float) -> None:
        nonlocal elapsed
        elapsed += seconds
        report_progress(elapsed / judge.SECONDS)

    with ExitStack() as stack, np.errstate(all="ignore"):  # a diverged trial is NaN, and fails
        if mcu:
            loaded = watched = stack.enter_context(on_chip(loaded, count))
        if judge is arm:
            conditions: Any = updated(arm_task(task).defaults.randomize, randomize or {})
            with closing(TableSimulation(loaded, model, engine, count, seed, conditions)) as simulation:
                metrics = arm.judge(simulation, report_progress)
        else:
            metrics = judge.judge(simulate, np.random.default_rng(seed), tick)
        for course in courses:
            stage += 1
            crossing = Crossing(Simulation(loaded, model, engine, count, seed, terrain=course.terrain), course)
            metrics[f"{course.name}_crossed"] = crossing.judge(layouts, report_progress)
        metrics |= watched.metrics() if mcu else {}
    notes = watched.notes() if mcu else []
    if terrain is None and (trained := trained_ground(loaded)["terrain"]) not in ("flat", *GENERATED):
        notes.append(f"the policy trained on the height map {trained}. To judge it there, give that file as --terrain")
    if (trainer := str(loaded.metadata.provenance.get("engine"))) == engine:
        notes.append(f"the policy also trained on the {engine} engine, so this is no independent evidence")
    elif trainer in ENGINES and ENGINES[trainer].is_mujoco and ENGINES[engine].is_mujoco:
        notes.append(f"the policy trained on the {trainer} engine, whose solver {engine} shares: this is weak evidence")
    if not loaded.metadata.examples:
        notes.append("the file holds no examples, so damage to it cannot be detected")
    if model.feet and "self_contacts" not in metrics:
        notes.append(f"the {engine} engine does not see limbs touch each other")
    elif model.feet and (unseen := excluded_pairs(model)):
        notes.append(f"self_contacts does not cover links that are set not to collide: {listed(unseen, 12)}")
    result = Report(task, model.name, engine, seed, count, metrics, tuple(notes))
    if report_path:
        write_atomically(report_path, REPORT_KINDS[report_path.suffix.lower()](result))
    return result
