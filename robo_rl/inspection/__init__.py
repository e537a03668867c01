"""`inspect`: what a policy file, a robot file, a motion or a log holds."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.files import PathLike
from robo_rl.identification.usd_log import MAGIC
from robo_rl.motions.options import WARM_UP, MotionSettings
from robo_rl.policy.runtime import load_policy, shipped_policies
from robo_rl.settings import updated


def inspect(
    source: PathLike,
    *,
    robot: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """In plain JSON types. `kind` says whether `source` was a policy, a robot, a motion, a recording or another log.

    For a robot, the folder `out` gets a picture and a YAML file to edit, which `written` names. A YAML file that is
    there and differs is replaced only with `overwrite`. The other arguments are the settings of `train`.
    For a recording, `out` gets a plot. A motion needs the `robot` that is to do it, and takes the `settings` of
    `train track` whose names start with `motion_`. For it, `out` gets a film strip and a plot.
    """
    if out == "":
        raise InputError("--out is empty. Give it a value, or leave it out")
    path = Path(source)
    chosen = updated(MotionSettings(), settings)
    if robot is not None:
        from robo_rl.inspection.motions import inspect_motion
        from robo_rl.robots.load import load_robot, read_options

        loaded = load_robot(robot, read_options(repair, package_path, xacro_args))
        return inspect_motion(source, loaded, chosen, None if out is None else Path(out), overwrite)
    if settings or str(source) == WARM_UP or path.suffix.lower() in (".npz", ".bvh"):
        raise InputError(f"a motion is inspected on a robot. Add --robot to {source}, such as --robot g1")
    if path.suffix.lower() == ".mcap":
        from robo_rl.inspection.recordings import inspect_recording

        return inspect_recording(path, None if out is None else Path(out), overwrite)
    if _is_log(path):
        if out is not None:
            raise InputError(
                f"{source} is a log. Leave out --out; 'robo-rl identify' plots its fit. For a motion, add --robot"
            )
        return _log(path)
    is_policy = path.suffix.lower() == ".onnx" or str(source) in shipped_policies() or (path / "policy.onnx").is_file()
    if is_policy:
        if out is not None or repair or package_path or xacro_args:
            raise InputError(f"{source} is a policy. Leave out --out, --repair, --package-path and --xacro-args")
        return _policy(source)

    # Late: inspecting a policy needs no simulator, and only the picture needs torch.
    from robo_rl.inspection.findings import findings
    from robo_rl.robots.load import load_robot, read_options

    options = read_options(repair, package_path, xacro_args)
    loaded = load_robot(source, options)
    found = findings(loaded) | {"written": None}
    if out is not None:
        from robo_rl.inspection.outputs import write_outputs

        found["written"] = write_outputs(loaded, found, source, options, Path(out), overwrite)
    return found


def _is_log(path: Path) -> bool:
    """An SD card's logs have no suffix."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1) == MAGIC
    return False


def _log(path: Path) -> dict[str, Any]:
    from robo_rl.identification.logs import read_table

    def span(values: np.ndarray) -> dict[str, float | None]:
        known = values[np.isfinite(values)]
        return {"min": float(known.min()) if known.size else None, "max": float(known.max()) if known.size else None}

    try:
        table = read_table(path)
    except InputError as error:
        raise InputError(f"{error}{'. If it is a motion, add --robot' * path.is_file()}") from None
    columns = {name: {"unit": table.units.get(name), **span(values)} for name, values in table.columns.items()}
    facts = {"kind": "log", "format": table.format, "rows": len(table.time), "time": span(table.time)}
    return facts | {"columns": columns, "warnings": [*table.warnings]}


def _policy(source: PathLike) -> dict[str, Any]:
    policy = load_policy(source)
    metadata = json.loads(policy.metadata.to_json())
    del metadata["robot_model"], metadata["examples"]
    return {
        "kind": "policy",
        **metadata,
        "inputs": {name: [*shape] for name, shape in policy.inputs.items()},
        "outputs": {name: [*shape] for name, shape in policy.outputs.items()},
        "size_bytes": policy.size_bytes,
        "examples_replayed": len(policy.metadata.examples),
    }
