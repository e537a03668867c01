"""The trials and limits for `reach`, `lift` and `push`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from robo_rl.judge.report import Metric
from robo_rl.judge.table import TableSimulation
from robo_rl.robots.description import GRAVITY
from robo_rl.tasks.arms.workcell import LENGTH

TRIALS = 200
HOLD_SECONDS, KEEP_SECONDS, TOP_SPEED = 1.0, 4.0, 0.3
# Seconds allowed, the share that must succeed, and what that means. A longer arm has a longer way back, and more time.
RULES = {
    "reach": (12.0, 0.99, "within 1 cm for the last second of"),
    "lift": (15.0, 0.98, "the object 5 cm up for 1 s, within"),
    "push": (35.0, 0.9, "within 2 cm and 15 degrees for the last second of"),
}
CAMERA_SHARE = 0.8


def judge(simulation: TableSimulation, on_progress: Callable[[float], None]) -> dict[str, Metric]:
    """From any safe pose, under the simulation's conditions."""
    (seconds, share, meaning), engine = RULES[simulation.task.name], simulation.world.engine
    seconds = round(seconds * max(round(simulation.cell.hand.length / LENGTH, 1), 1))
    simulation.scatter(simulation.cell.safe_poses(simulation.count, simulation.world.generator))
    simulation.start()
    ticks, hold = simulation.ticks(seconds), simulation.ticks(HOLD_SECONDS)
    rows: list[Any] = []
    for tick in range(ticks):
        simulation.step()
        rows.append(torch.stack([simulation.achieved(), engine.tool_speed, engine.table_force, engine.self_touch]))
        on_progress(tick / ticks)
    achieved, speed, force, touches = torch.stack(rows, 1).numpy()
    held: Any = np.lib.stride_tricks.sliding_window_view(achieved, hold + 1, axis=0).all(2)
    succeeded = held.any(0) if simulation.task.name == "lift" else held[-1]
    first = np.where(succeeded, achieved.argmax(0) * simulation.dt, seconds)
    weight = simulation.robot.mass * GRAVITY
    slipped = [
        not up[start:][: simulation.ticks(KEEP_SECONDS)].all()
        for up, start in zip(achieved.T, held.argmax(0), strict=True)
    ]
    dropped = Metric(
        float((succeeded & slipped).mean()), "max", 0.05, "share", "of trials: lifted, but down again within 4 s"
    )
    return {
        "success": Metric(
            float(succeeded.mean()),
            "min",
            min(share, CAMERA_SHARE) if "image" in simulation.policy.inputs else share,
            "share",
            f"{meaning} {seconds:g} s",
        ),
        **({"dropped": dropped} if simulation.task.name == "lift" else {}),
        "time_to_goal": Metric(float(np.median(first)), "max", seconds / 2, "s", "median"),
        "tool_speed": Metric(float(speed.max()), "max", TOP_SPEED, "m/s", "the highest in any trial"),
        "table_force": Metric(
            float(np.quantile(force.max(0), 0.95)), "max", 2 * weight, "N", "95th percentile of the trials' peaks"
        ),
        "self_contacts": Metric(
            float(touches.any(0).mean()), "max", 0.05, "share", "of trials in which the arm touches itself"
        ),
    }
