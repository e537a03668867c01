"""Loads a built-in robot or a user's file, through MuJoCo's own compiler."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import mujoco

from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import PathLike, bundled, read_text
from robo_rl.robots import parts
from robo_rl.robots.derive import describe
from robo_rl.robots.description import Robot
from robo_rl.robots.multirotor_file import spec_from_settings
from robo_rl.robots.profile import SUFFIXES, Profile, parse_profile, path_from, without_format
from robo_rl.robots.read import ReadOptions, read_spec
from robo_rl.robots.xml_tree import MAX_MEGABYTES
from robo_rl.settings import read_yaml


def builtin_robots() -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled("sim") / "robots").glob("*.xml"))}


def read_options(
    repair: bool, package_path: Sequence[PathLike] | None, xacro_args: Sequence[str] | None
) -> ReadOptions:
    """From the settings of the same names."""
    pairs = [argument.partition(":=") for argument in xacro_args or ()]
    for name, separator, _ in pairs:
        if not separator:
            raise InputError(f"the xacro argument '{name}' has no value. Write it as NAME:=VALUE")
    return ReadOptions(repair, tuple(map(Path, package_path or ())), {name: value for name, _, value in pairs})


def load_robot(source: PathLike, options: ReadOptions | None = None) -> Robot:
    """`source` is a built-in robot's name, or the path of a URDF, xacro, MJCF or YAML file."""
    path, options, profile = builtin_robots().get(str(source), Path(source)), options or ReadOptions(), Profile()
    if path.name == path.stem == str(source) and not path.exists():
        raise unknown("robot", source, [*builtin_robots(), "or the path of a URDF, xacro, MJCF or YAML file"])
    label = f"robot file {path}"
    if path.suffix.lower() in SUFFIXES:
        content = read_yaml(path, "robot file")
        with _blamed_on(label):
            content = without_format(content)
            if "rotors" in content:
                warnings: list[str] = []
                return describe(spec_from_settings(content, warnings), profile, warnings)
            profile, options = parse_profile(content, path.parent, options)
            path = builtin_robots().get(profile.choices.file) or path_from(path.parent, profile.choices.file)
            if path.suffix.lower() in SUFFIXES:
                raise InputError("its 'file' is another YAML file. Name the URDF, xacro or MJCF file")
        label += f" (with {path})"
    return robot_from_text(read_text(path, "robot file", MAX_MEGABYTES), label, path, options, profile)


def robot_from_text(
    text: str, label: str, path: Path | None = None, options: ReadOptions | None = None, profile: Profile | None = None
) -> Robot:
    """`label` says where the text came from, for messages."""
    warnings: list[str] = []
    options, profile = options or ReadOptions(), profile or Profile()
    with _blamed_on(label):
        spec, undecided = read_spec(text, path, options, warnings)
        floating = profile.choices.floating
        if undecided and floating is not False and not parts.is_floating(spec.compile()):
            # URDF does not say whether the base moves. It does if the robot then has feet.
            free = spec.copy()
            free.worldbody.first_body().add_freejoint(name="floating_base")
            robot = describe(free, profile, warnings.copy())
            if robot.feet or floating:
                return robot
        robot = describe(spec, profile, warnings)
        if floating not in (None, robot.floating):
            raise InputError("'floating' cannot change a base that the description settles. Edit its free joint")
        return robot


@contextmanager
def _blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"{label} does not load. Correct what MuJoCo reports: {first_line(error)}") from None
