"""What `inspect` says of a recording."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.control.frame import Mode, sent_name
from robo_rl.control.recording.reader import Log, read_log
from robo_rl.drivers.driver import Array
from robo_rl.errors import InputError, refusing
from robo_rl.files import claim_output
from robo_rl.pd_drive import PdDrive
from robo_rl.policy.metadata import JOINT_OUTPUTS

STANDS_OUT = 2.5  # times the median joint's difference from the simulator
NOTICEABLE = 0.02  # rad, in half of the ticks. A footfall that the replay mistimes is large too, but brief


def inspect_recording(path: Path, out: Path | None, overwrite: bool) -> dict[str, Any]:
    log = read_log(path)
    picture = None
    if out is not None and log.ticks:
        from robo_rl.inspection.recording_plot import PLOT, draw_recording  # late: a robot has no matplotlib

        picture = claim_output(out / f"{path.stem}.png", PLOT, overwrite=overwrite)
    with refusing(f"recording {path} is malformed", "Copy it again"):
        found = _summary(log)
        simulated = _replayed(log, found)
    if picture:
        draw_recording(log, simulated, picture)
        found["written"] = {"picture": str(picture)}
    if not log.ticks:
        found["notes"].append("it holds no ticks, so there is nothing to plot")
    return found


def _plain(value: Any) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None


def _rms(values: Array) -> float | None:
    finite = values[np.isfinite(values)]
    return _plain(np.sqrt(np.square(finite).mean())) if finite.size else None


def _summary(log: Log) -> dict[str, Any]:
    ticks = log.ticks
    start = float(ticks["time"][0]) if ticks else min((event["time"] for event in log.events), default=0.0)
    events = [{"time": round(max(event["time"] - start, 0.0), 3), "message": event["message"]} for event in log.events]
    found = {"kind": "recording", "whole": log.whole, "robot": log.hardware.name, "driver": log.run["driver"]}
    found |= {"policy_robot": log.spec.robot, "dry_run": log.run["dry_run"], "events": events}
    found["trips"] = [event["cause"] for event in log.events if event.get("tripped")]
    found |= {"seconds": 0.0, "modes": {}, "timing": {}, "joints": {}, "replay": None, "notes": [], "written": None}
    if not ticks:
        return found
    spans = np.diff(ticks["time"])
    running = ticks["mode"] == Mode.RUN
    found["seconds"] = _plain(spans.sum())
    found["modes"] = {mode.name.lower(): _plain(spans[ticks["mode"][:-1] == mode].sum()) for mode in Mode}
    found["timing"] = {name: int(ticks[name][-1]) for name in ("ticks", "missed", "gaps", "errors")}
    for name in ("lateness", "latency"):
        spread = np.percentile(ticks[name][running] if running.any() else ticks[name], [50, 99, 100])
        for kind, value in zip(("median", "p99", "max"), spread, strict=True):
            found["timing"][f"{name}_{kind}"] = _plain(value)
    if "joint_pos" in ticks and ticks.keys() & {*map(sent_name, JOINT_OUTPUTS)} and running.any():
        pos, vel, kp, kd = (ticks[key][running] for key in ("joint_pos", "joint_vel", "kp", "kd"))
        lead = ticks["joint_target"][running] - pos if "joint_target" in ticks else np.full_like(pos, np.nan)
        speed = ticks["joint_vel_target"][running] if "joint_vel_target" in ticks else 0.0
        torque = PdDrive.of(kp, kd, np.nan_to_num(lead), speed).torque(vel)
        if "joint_torque" in log.spec.outputs:
            torque += ticks[sent_name("joint_torque")][running]
        columns = {"lowest": pos.min(0), "highest": pos.max(0), "top_speed": np.abs(vel).max(0)}
        columns["top_torque"] = np.abs(torque).max(0)
        for index, joint in enumerate(log.hardware.joints):
            found["joints"][joint] = {name: _plain(values[index]) for name, values in columns.items()}
            found["joints"][joint]["tracking_error"] = _rms(lead[:, index])
    return found


def _simulated(log: Log) -> Array:
    if not log.robot_model:
        raise InputError("the policy file held no robot model")
    if log.run["options"].get("hung"):
        raise InputError("the robot was hung up, and the replay stands it on the ground")
    if not find_spec("mujoco"):
        raise InputError("MuJoCo is not installed here")
    from robo_rl.emulators.replay import replay

    return replay(log)


def _replayed(log: Log, found: dict[str, Any]) -> Array | None:
    if not found["joints"] or log.run["dry_run"]:
        return None
    try:
        simulated = _simulated(log)
    except InputError as error:  # the rest is still worth having
        found["notes"].append(f"it was not replayed: {error}")
        return None
    differences = np.abs(simulated - log.ticks["joint_pos"])
    if not np.isfinite(differences).any():
        return None
    sizes = {joint: _rms(column) or 0.0 for joint, column in zip(log.hardware.joints, differences.T, strict=True)}
    for joint, size in sizes.items():
        found["joints"][joint]["replay_error"] = size
    tick, worst = divmod(int(np.nanargmax(differences)), len(sizes))
    bar = STANDS_OUT * float(np.median([*sizes.values()]))
    usual = dict(zip(sizes, np.nanmedian(differences, 0), strict=True))
    apart = [name for name, size in sizes.items() if size > bar and usual[name] > NOTICEABLE]
    found["replay"] = {
        "seconds": _plain(np.isfinite(differences).any(1).sum() / log.spec.control_hz),
        "error": _rms(differences),
        "stand_out": sorted(apart, key=lambda name: -sizes[name]),
        "largest": {
            "joint": log.hardware.joints[worst],
            "time": _plain(log.ticks["time"][tick] - log.ticks["time"][0]),
            "error": _plain(differences[tick, worst]),
        },
    }
    return simulated
