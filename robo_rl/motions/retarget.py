"""`retarget`: writes a motion as one robot's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robo_rl.errors import InputError
from robo_rl.files import PathLike, claim_output, write_atomically
from robo_rl.motions.csv_file import as_csv
from robo_rl.motions.faults import summary_of
from robo_rl.motions.load import load_clip
from robo_rl.motions.npz_file import as_npz
from robo_rl.motions.options import MotionSettings
from robo_rl.motions.sheet import WRITTEN
from robo_rl.robots.load import load_robot, read_options
from robo_rl.settings import updated

WRITERS = {".npz": as_npz, ".csv": as_csv}


def retarget(
    motion: PathLike,
    *,
    robot: PathLike,
    out: PathLike,
    overwrite: bool = False,
    repair: bool = False,
    package_path: Sequence[PathLike] | None = None,
    xacro_args: Sequence[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Writes a BVH, CSV or NPZ `motion`, or `warm-up`, to an NPZ or CSV file that states its names, rate and order.

    `settings` are those of `train track` whose names start with `motion_`, such as `motion_robot`.
    Returns what `inspect` finds in the result, with its path as `written`.
    """
    chosen = updated(MotionSettings(), settings)
    if (write := WRITERS.get(Path(out).suffix.lower())) is None:
        raise InputError(f"--out is '{out}'. Give a file whose name ends in .npz or .csv")
    if Path(out).resolve() == Path(motion).resolve() and not overwrite:
        raise InputError(f"{out} is the motion that is read. Choose another path, or replace it with --overwrite")
    path = claim_output(out, WRITTEN, overwrite=overwrite)
    loaded = load_robot(robot, read_options(repair, package_path, xacro_args))
    clip = load_clip(motion, loaded, chosen)
    write_atomically(path, write(clip, loaded))
    return summary_of(clip, loaded) | {"written": [str(path)]}
