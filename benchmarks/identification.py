"""`identify` on an emulated SO-101 with hidden parameters, and `reach` there, trained with and without the fit.

make bench-identify
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import yaml

import robo_rl
from made_up_logs import HIDDEN_JOINTS
from processes import PATIENT, emulated
from robo_rl.simulation.loading import robot_for
from robo_rl.tasks.manipulation.reach import Reach
from robo_rl.tasks.manipulation.workcell import Workcell

GOALS, GOAL_SECONDS = 12, 4.0


@contextmanager
def hidden_arm(folder: Path):
    """Gives the driver's options."""
    options = {"port": str(folder / "port"), "calibration": str(folder / "calibration.json")}
    (file := folder / "hidden.yaml").write_text(yaml.safe_dump({"file": "so101", "joints": HIDDEN_JOINTS}))
    with emulated("feetech", "--robot", file, *(word for key in options for word in (f"--{key}", options[key]))):
        yield options | {"safety": PATIENT}


def tracking_error(policy: Path, folder: Path, seed: int) -> float:
    """The tool's mean distance from its goal over the last second at each, in m."""
    loaded, errors = robo_rl.load_policy(policy), []
    robot = robot_for(loaded, None)
    cell = Workcell(robot, Reach.trained_config(loaded, robot), Reach.work)
    low, high = np.array([(field.min, field.max) for field in loaded.metadata.command]).T
    goals = np.random.default_rng(1000 + seed).uniform(low, high, (GOALS, 3))
    record = policy.with_name("reach.mcap")
    with hidden_arm(folder) as options, robo_rl.Deployment(policy, "feetech", record=record, **options) as arm:
        arm.set_command(**dict(zip("xyz", goals[0], strict=True)))
        arm.arm()
        arm.wait_for("hold")
        arm.start()
        for goal in goals:
            arm.set_command(**dict(zip("xyz", goal, strict=True)))
            time.sleep(GOAL_SECONDS - 1)
            for _ in range(10):
                time.sleep(0.1)
                joints = torch.tensor(arm.snapshot().reading.joint_pos[None, list(cell.arm.joints)]).float()
                errors.append(np.linalg.norm(cell.kinematics(joints).pos[0].numpy() - goal))
        assert arm.status.mode == "run", arm.status.cause
    return float(np.mean(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        routine = robo_rl.excite("so101", folder / "sway.onnx")
        with hidden_arm(folder) as options:
            run = robo_rl.deploy(
                routine.policy, "feetech", arm=True, input="none", seconds=60, record=folder / "sway.mcap", **options
            )
        found = robo_rl.identify(run.recording, "so101", out=folder / "fitted.yaml")
        for joint, hidden in HIDDEN_JOINTS.items():
            estimates = {key: found["estimates"][f"{joint}.{key}"] for key in hidden}
            errors = [
                f"{key} {estimate['value'] / hidden[key] - 1:+.1%}" if estimate["determined"] else f"{key} undetermined"
                for key, estimate in estimates.items()
            ]
            held_out = "held out {before:.4f} to {after:.4f} rad".format(**found["held_out"][joint])
            print(f"{joint}: {', '.join(errors)}; {held_out}", flush=True)
        for seed in seeds:
            for label, robot in (("as published", "so101"), ("as fitted", folder / "fitted.yaml")):
                policy = robo_rl.train("reach", robot, folder / f"{label} {seed}", seed=seed, threads=1).policy
                print(f"seed {seed}, trained {label}: {1e3 * tracking_error(policy, folder, seed):.1f} mm", flush=True)


if __name__ == "__main__":
    main()
