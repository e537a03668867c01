"""The files that `inspect --out` writes for a robot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robo_rl.errors import InputError
from robo_rl.files import PathLike, output_file, replacing, write_atomically
from robo_rl.inspection.editable import editable_yaml
from robo_rl.robots.description import Robot
from robo_rl.robots.read import ReadOptions
from robo_rl.viewer.portrait import portrait


def write_outputs(
    robot: Robot, found: Mapping[str, Any], source: PathLike, options: ReadOptions, folder: Path, overwrite: bool
) -> dict[str, Any]:
    """Returns the paths as `yaml` and `picture`, with None for a file not written, and `notes` that say why."""
    stem = Path(source).stem.removesuffix(".urdf")  # never the robot's name, which could be any text
    settings, picture = output_file(folder / f"{stem}.yaml"), output_file(folder / f"{stem}.png")
    text = editable_yaml(robot, source, options, folder, found["walk"] is not None)
    written: dict[str, Any] = {"yaml": None, "picture": None, "notes": []}
    if overwrite or not settings.exists() or settings.read_bytes() == text.encode():
        write_atomically(settings, text)
        written["yaml"] = str(settings)
    elif settings.resolve() == Path(source).resolve():  # the user is looking at their edits
        written["notes"].append(f"{settings} is the file inspected, and was left as it is")
    else:
        raise InputError(
            f"{settings} exists and differs, perhaps by your edits. Inspect that file to see them, "
            "choose another --out, or replace it with --overwrite"
        )
    try:
        image = portrait(robot, found["walk"]["gait_phases"] if found["walk"] else None)
    except InputError as error:
        written["notes"].append(f"no picture was drawn: {error}")
        return written
    with replacing(picture) as partial:
        image.save(partial)
    return written | {"picture": str(picture)}
