"""`excite`: a routine that sways every joint, as a policy file. So any driver runs it, under the same supervisor."""

import math
import os
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from robo_rl.emulators.plant import Plant
from robo_rl.errors import InputError
from robo_rl.files import PathLike, output_file, write_atomically
from robo_rl.policy.metadata import CommandField, Metadata
from robo_rl.policy.runtime import Policy
from robo_rl.policy_builder import Builder
from robo_rl.robots.description import Array, Robot
from robo_rl.robots.load import load_robot, read_options
from robo_rl.robots.mjcf import for_policy_file
from robo_rl.version import __version__

# Slow waves show friction and gravity, and quick ones armature and delay.
FREQUENCIES = np.array([0.06, 0.17, 0.45, 1.0, 2.0, 3.5])  # Hz
SPEEDS = np.array([0.14, 0.2, 0.22, 0.25, 0.3, 0.35])  # rad/s at each one's peak
FADE = 2.0  # s
ROOM, TORQUE_SHARE, CLEARANCE = 0.7, 0.7, 0.02  # of the way to a joint's limit; of its torque limit; m
SLIDER = 0.1  # m for each rad of a hinge's waves
SHRINK, TRIES = 0.75, 8


@dataclass(frozen=True)
class Routine:
    policy: Path
    seconds: float
    sway: dict[str, float]  # the most that each joint leaves its default pose, rad or m
    must_hang: bool


def excite(
    robot: PathLike,
    out: PathLike,
    *,
    seconds: float = 60.0,
    amplitude: float = 1.0,
    control_hz: float = 50.0,
    drive: str | None = None,
    overwrite: bool = False,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
) -> Routine:
    """Writes the routine for `deploy` to run. It is first played in MuJoCo, and made smaller until it is safe there."""
    for name, value, low, high in (
        ("seconds", seconds, 5, 600),
        ("amplitude", amplitude, 0.05, 1),
        ("control-hz", control_hz, 20, 500),
    ):
        if not low <= value <= high:
            raise InputError(f"--{name} is {value:g}. Give it from {low} to {high}")
    if drive not in (None, "servo", "pd"):
        raise InputError(f"--drive is '{drive}'. Give servo or pd")
    if os.path.lexists(out) and not overwrite:
        raise InputError(f"{out} exists already. Choose another --out, or give --overwrite")
    model, path = load_robot(robot, read_options(repair, package_path, xacro_args)), output_file(out)
    if model.rotors or not model.driven or (model.floating and not model.feet):
        raise InputError(f"robot '{model.name}' is neither an arm nor legged. Log a multirotor while you fly it")
    for attempt in range(TRIES):
        policy = _routine(
            model, seconds, amplitude * SHRINK**attempt, control_hz, drive or ("pd" if model.floating else "servo")
        )
        if isinstance(outcome := _rehearsed(policy, model, seconds), np.ndarray):
            write_atomically(path, policy.content)
            return Routine(
                path, seconds, dict(zip(model.driven_names, outcome.round(3).tolist(), strict=True)), model.floating
            )
    raise InputError(f"even in a small routine, {outcome}. Give --robot a YAML file with another default_pos")


def _routine(robot: Robot, seconds: float, amplitude: float, rate: float, drive: str) -> Policy:
    joints, pose, rng = (
        [robot.joints[i] for i in robot.driven],
        robot.default_pos[robot.driven],
        np.random.default_rng(0),
    )
    rates = 2 * math.pi * FREQUENCIES * rng.uniform(0.85, 1.15, (len(joints), len(FREQUENCIES)))
    sizes = SPEEDS / rates * np.array([[SLIDER if joint.slides else 1.0] for joint in joints])
    low, high = np.array([joint.limits for joint in joints]).T
    # A joint that rests near a limit sways about a centre further in.
    half = np.minimum(sizes.sum(1), ROOM * (high - low) / 2)
    sizes *= amplitude * (half / sizes.sum(1))[:, None]
    centre = pose.clip(low + sizes.sum(1) / ROOM, high - sizes.sum(1) / ROOM)

    builder = Builder()
    state = builder.input("state", 1)
    time = state * (1 / rate)
    waves = time.dense(rates.reshape(-1, 1), rng.uniform(0, 2 * math.pi, rates.size)).apply("Sin")
    sway = waves.dense(np.kron(np.eye(len(joints)), np.ones(len(FREQUENCIES))) * sizes.ravel(), centre - pose)
    fade = (time.apply("Min", time * -1.0 + seconds) * (1 / FADE)).clip(0.0, 1.0)
    # A robot on its feet would fall. So its clock stands still until the operator has said that it hangs.
    tick = builder.input("command", 1).clip(0.0, 1.0).apply("Floor") if robot.floating else state.filled(1.0)
    outputs = {
        "joint_target": sway * (fade * fade * (fade * -2.0 + 3.0)) + pose,
        "next_state": (state + tick).clip(0.0, seconds * rate + 1),
    }
    metadata = Metadata(
        "excite",
        robot.name,
        rate,
        **robot.actuation(),
        drive=drive,
        command=[CommandField("hung", 0.0, 1.0)] * robot.floating,
        robot_model=for_policy_file(robot),
        provenance={"version": __version__, "seconds": seconds, "amplitude": amplitude},
    )
    return builder.policy(outputs, metadata)


def _rehearsed(policy: Policy, robot: Robot, seconds: float) -> Array | str:
    """Each joint's largest sway, or what is wrong."""
    plant, state = Plant(robot, hung=True), policy.initial_state(1)
    plant.command.kp[:], plant.command.kd[:] = policy.metadata.kp, policy.metadata.kd
    padded, sway = copy(plant.model), np.zeros(len(robot.driven))
    padded.geom_margin[:] = CLEARANCE / 2
    probe, rate = mujoco.MjData(padded), policy.metadata.control_hz

    def distances() -> dict[tuple[int, ...], float]:
        probe.qpos[:] = plant.data.qpos
        mujoco.mj_kinematics(padded, probe)
        mujoco.mj_collision(padded, probe)
        pairs = zip(
            np.sort(padded.geom_bodyid[probe.contact.geom], 1).tolist(), probe.contact.dist.tolist(), strict=True
        )
        return {tuple(bodies): distance for bodies, distance in sorted(pairs, reverse=True)}

    at_rest = distances()  # what is close in the default pose may come to half of that distance
    for tick in range(round(seconds * rate)):
        outputs = policy.step(state | {"command": [[1.0]]})
        state, plant.command.joint_target[:] = {"state": outputs["next_state"]}, outputs["joint_target"][0]
        plant.step(round((tick + 1) / rate / plant.model.opt.timestep - plant.data.time / plant.model.opt.timestep))
        sway = np.maximum(sway, np.abs(plant.command.joint_target - policy.metadata.default_pos))
        if not (share := np.abs(plant.implied_torque()) / plant.torque_limits).max() < TORQUE_SHARE:
            return f"'{robot.driven_names[share.argmax()]}' needs over {TORQUE_SHARE:.0%} of its torque"
        for bodies, distance in distances().items():
            if distance < min(at_rest.get(bodies, math.inf) / 2, at_rest.get(bodies, math.inf) - 1e-3):
                return " comes close to ".join(
                    f"'{padded.body(body).name}'" if body else "the ground" for body in bodies[::-1]
                )
    return sway
