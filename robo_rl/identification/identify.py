"""`identify`: from logs to a robot file."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.files import PathLike, claim_output, write_atomically
from robo_rl.identification.estimates import Fit
from robo_rl.identification.joints import fit_joints
from robo_rl.identification.logs import read_table
from robo_rl.identification.multirotor import fit_multirotor
from robo_rl.robots.description import Robot
from robo_rl.robots.load import description_for, load_robot, read_options
from robo_rl.robots.profile import FORMAT, SUFFIXES, without_format
from robo_rl.robots.read import ReadOptions
from robo_rl.settings import flattened
from robo_rl.yaml_files import dumped, read_yaml

HEADER = "# Written by `robo-rl identify`. Pass it as --robot.\n"


def identify(
    logs: PathLike | Sequence[PathLike],
    robot: PathLike,
    *,
    mass: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    hung: bool = False,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Fits `robot` to Crazyflie SD-card logs, recordings or CSV. The result is in plain JSON types.

    `mass` overrides the robot's. `out` is a robot's YAML file to write, which gets a plot of the same name beside it.
    `hung` says that a legged robot had its feet off the ground.
    """
    paths = [Path(logs)] if isinstance(logs, str | os.PathLike) else [*map(Path, logs)]
    if not paths:
        raise InputError("there are no logs to fit. Give at least one")
    if mass is not None and not 1e-3 <= mass <= 1e4:
        raise InputError(f"--mass is {mass:g}. Give it in kg, from 0.001 to 10000")
    targets = [] if out is None else _targets(Path(out), overwrite)
    options = read_options(repair, package_path, xacro_args)
    model = load_robot(robot, options)
    tables = [read_table(path) for path in paths]
    if not (model.rotors or model.driven):
        raise InputError(f"robot '{model.name}' has neither rotors nor driven joints. Check --robot")
    if model.rotors:
        fit = fit_multirotor(tables, model, mass or model.mass)
    else:
        fit = fit_joints(tables, model if mass is None else load_robot(robot, options, mass), hung)
    if targets:
        from robo_rl.identification.plots import draw_fit  # late: it is slow to import

        content = fit.robot_file if model.rotors else _over(robot, options, targets[0].parent, mass, fit)
        write_atomically(targets[0], HEADER + dumped(_plain({"format": FORMAT} | content)))
        draw_fit(fit, f"{model.name}: data that the fit did not see", targets[1])
    warnings = [warning for table in tables for warning in table.warnings]
    return _plain(_result(fit, model, warnings) | {"written": [*map(str, targets)]})


def _targets(out: Path, overwrite: bool) -> list[Path]:
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"--out is {out}. Name a robot file that ends in .yaml")
    return [claim_output(path, overwrite=overwrite) for path in (out, out.with_suffix(".png"))]


def _over(robot: PathLike, options: ReadOptions, folder: Path, mass: float | None, fit: Fit) -> dict[str, Any]:
    """What the robot's own YAML file says, if it has one, with the fit laid over it."""
    own = without_format(read_yaml(Path(robot), "robot file")) if Path(robot).suffix.lower() in SUFFIXES else {}
    file, options = description_for(robot, options, folder)
    reading = {"repair": options.repair, "xacro_args": dict(options.xacro_args), "mass": mass}
    reading |= {"package_path": [str(path.resolve()) for path in options.package_path]}
    content = own | {"file": file} | {key: value for key, value in reading.items() if value}
    for key, fitted in fit.robot_file.items():
        old = own.get(key) or {}
        if key == "joints":
            content[key] = old | {name: old.get(name, {}) | new for name, new in fitted.items()}
        else:
            content[key] = flattened(old) | flattened(fitted)
    return content


def _result(fit: Fit, robot: Robot, warnings: list[str]) -> dict[str, Any]:
    errors: dict[str, Any] = {name: {"unit": each.unit, **each.errors()} for name, each in fit.held_out.items()}
    if worse := [name for name, error in errors.items() if error["after"] > 1.1 * error["before"]]:
        warnings.append(f"the fit predicts held-out data worse than the robot's file does, for: {', '.join(worse)}")
    poor = [name for name, c in fit.held_out.items() if errors[name]["after"] > 0.75 * np.nanstd(c.measured)]
    if poor:
        warnings.append(f"the fit explains under half of the variance of: {', '.join(poor)}")
    return {
        "kind": "multirotor" if robot.rotors else "joints",
        "robot": robot.name,
        **fit.summary,
        "estimates": {name: estimate.as_dict() for name, estimate in fit.estimates.items()},
        "undetermined": [name for name, estimate in fit.estimates.items() if estimate.doubt],
        "held_out": errors,
        "stretches": fit.stretches,
        "notes": fit.notes,
        "warnings": warnings,
    }


def _plain(value: Any) -> Any:
    """In JSON's types."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return (float(value) if math.isfinite(value) else None) if isinstance(value, float) else value
