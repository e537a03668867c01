"""`bench`: the native engine's speed beside MuJoCo's, measured in turns in one run."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
import torch

from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.physics.mujoco_scene import scene
from robo_rl.physics.native.cpu import Target
from robo_rl.physics.native.engine import PHYSICS_DT, NativeEngine
from robo_rl.robots.description import Robot
from robo_rl.robots.load import load_robot

SUBSTEPS = 4
STIFFENING = 2.0  # on the gains, so that the robot stands with no policy
SIZES = (1_000, 10_000, 100_000)
Stepper = Callable[[], int]  # does a little work, and says how many physics steps that was


def bench(robot: PathLike = "go2", seconds: float = 2.0) -> dict[str, Any]:
    """Physics steps per second of a robot standing on the ground. `seconds` is spent on each figure."""
    if not 0 < seconds <= 600:
        raise InputError("--seconds must be above 0 and at most 600")
    model = load_robot(robot)
    model = replace(model, kp=model.kp * STIFFENING, kd=model.kd * STIFFENING)
    cores = torch.get_num_threads()
    variants = {"feet_only": feet_only(model)} if model.feet else {}
    variants["all_shapes"] = model
    steppers = {f"native_{size}": _native(model, size, 1) for size in SIZES}
    steppers["native_threaded"] = _native(model, SIZES[1], cores)
    for name, variant in variants.items():
        steppers |= {f"native_{name}": _native(variant, 1024, 1), f"mujoco_{name}": _mujoco(variant)}
    try:
        rates = _rates(steppers, seconds)
    finally:
        torch.set_num_threads(cores)
    target = Target.host()
    return {
        "robot": model.name,
        "cpu": target.cpu,
        "lanes": target.lanes,
        "physics_dt": PHYSICS_DT,
        "one_core": {
            name: {
                "native": rates[f"native_{name}"],
                "mujoco": rates[f"mujoco_{name}"],
                "ratio": rates[f"native_{name}"] / rates[f"mujoco_{name}"],
            }
            for name in variants
        },
        "threads": {"count": cores, "speedup": rates["native_threaded"] / rates[f"native_{SIZES[1]}"]},
        "nanoseconds_per_step": {str(size): 1e9 / rates[f"native_{size}"] for size in SIZES},
    }


def feet_only(robot: Robot) -> Robot:
    kept = [index for foot in robot.feet for index in foot.shapes]
    feet = tuple(replace(foot, shapes=tuple(map(kept.index, foot.shapes))) for foot in robot.feet)
    return replace(robot, shapes=tuple(robot.shapes[index] for index in kept), feet=feet)


def _native(robot: Robot, count: int, threads: int) -> Stepper:
    engine = NativeEngine(robot, count, SUBSTEPS * PHYSICS_DT)

    def step() -> int:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        engine.step()
        return count * SUBSTEPS

    return step


def _mujoco(robot: Robot) -> Stepper:
    """MuJoCo at its quickest: a bare loop in C, with no sensors, no dry joint friction, no self-collision, and
    pyramidal three-dimensional contacts."""
    spec = scene(robot)
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    colliding = {shape.geom + 1 for shape in robot.shapes}  # the plane comes first
    spec.compile()
    for geom in spec.geoms:
        geom.contype, geom.conaffinity, geom.condim = int(geom.id in colliding), int(geom.id == 0), 3
    model = spec.compile()
    model.opt.timestep, model.opt.cone, model.opt.impratio = PHYSICS_DT, mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
    model.dof_frictionloss[:] = model.actuator_forcelimited[:] = 0
    data = mujoco.MjData(model)
    base = [0, 0, robot.stand_height if robot.feet else robot.size, 1, 0, 0, 0]
    data.qpos[:], data.ctrl[:] = [*base * robot.floating, *robot.default_pos], robot.default_pos[robot.driven]

    def step() -> int:
        mujoco.mj_step(model, data, 200)
        return 200

    return step


def _rates(steppers: Mapping[str, Stepper], seconds: float, rounds: int = 15) -> dict[str, float]:
    """The median over rounds. Taking turns spreads the machine's changes of pace over all figures alike."""
    rates: dict[str, list[float]] = {name: [] for name in steppers}
    for _ in range(rounds):
        for name, step in steppers.items():
            step()
            started, steps = time.perf_counter(), step()
            while (elapsed := time.perf_counter() - started) < seconds / rounds:
                steps += step()
            rates[name].append(steps / elapsed)
    return {name: float(np.median(values)) for name, values in rates.items()}
