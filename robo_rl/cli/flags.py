"""Flags that several commands share. They are spelled and valued as the settings of `train` are."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

from robo_rl.cli.printing import cell
from robo_rl.config import Config
from robo_rl.settings import Setting, is_list, settings, updated

SETTING = "setting:"  # before the names of parsed settings
OWN = ("run", "parser", "help_of", "json")  # among the parsed options, but no arguments of a command's function
POLICY_HELP = "a policy file, a run's folder, or the name of a shipped policy"
ROBOT_HELP = "a built-in robot's name, or a URDF, xacro, MJCF or YAML file"
READING = ("repair", "package_path", "xacro_args")
GROUND = {  # the defaults differ from training's, so the help does too
    "terrain": "flat, stairs, slopes, steps, rubble, rough, or a height map's file (default: the kind trained on)",
    "step_height": "of each stair, m; rubble is half as high (default: to suit the robot's legs)",
    "max_slope": "of the slopes, degrees (default: to suit the robot's legs)",
    "map_cell": "distance between a height map's points, m (default: as in training)",
    "map_height": "of white in a height map that is an image, m (default: as in training)",
}
SURROUNDINGS = {
    "inner": (str, "POLICY", "the one that this policy commands (default: the shipped one that it trained with)"),
    "map": (str, "FILE", "a ROS map's YAML file, across which a planner leads 'navigate' (default: generated ones)"),
    "moving": (int, "N", "obstacles that pace to and fro in each generated room (default: 0)"),
    "crowd": (int, "N", "craft that fly together in a swarm (default: 8)"),
}


def add_command(commands: Any, name: str, summary: str, run: object, json: bool = False) -> argparse.ArgumentParser:
    """`commands` is what `add_subparsers` gave. `run` takes the parsed options, and returns the exit code or None."""
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
    parser.set_defaults(run=run, parser=parser)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON document, and nothing else")
    return parser


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def value_form(setting: Setting) -> dict[str, Any]:
    """How argparse takes a setting's value. It stays text, for `updated` to check."""
    if setting.kind is bool:
        return {"nargs": "?", "const": "true", "metavar": "true|false"}
    if get_origin(setting.kind) is Literal:
        return {"metavar": "|".join(get_args(setting.kind))}
    return {"nargs": "+" if is_list(setting.kind) else None, "metavar": {str: "TEXT", int: "N"}.get(setting.kind, "X")}


def add_setting(group: Any, setting: Setting) -> None:
    default = "null" if setting.value is None else cell(setting.value).replace(",", "")
    text = f"{setting.doc.text} (default: {default})".replace("%", "%%")
    group.add_argument(flag(setting.name), dest=SETTING + setting.name, help=text, **value_form(setting))


def add_settings(group: Any, config: Any, prefix: str = "") -> None:
    for setting in settings(config, prefix):
        add_setting(group, setting)


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    given = {key: value for key, value in vars(options).items() if value is not None}
    return {key.removeprefix(SETTING): value for key, value in given.items() if key.startswith(SETTING)}


def with_switch_values(words: Sequence[str], switches: Sequence[str]) -> list[str]:
    """Gives each bare switch its value, or argparse would take the FILE in `--repair FILE` for it."""
    valued = re.compile(r"true|false|yes|no|on|off|\d+", re.IGNORECASE).fullmatch
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [f"{word}=true" if word in switches and not valued(after) else word for word, after in pairs]


def add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading a robot's file")
    for setting in settings(Config()):
        if setting.name in READING:
            group.add_argument(flag(setting.name), help=setting.doc.text, **value_form(setting))


def keywords(options: argparse.Namespace, **parsed: Any) -> dict[str, Any]:
    """A command's arguments as the keywords of its function. `parsed` replaces those that need more than argparse."""
    given = {key: value for key, value in vars(options).items() if key not in OWN and not key.startswith(SETTING)}
    if reading := {name: value for name in READING if (value := given.pop(name, None)) is not None}:
        config = updated(Config(), reading)
        given |= {name: getattr(config, name) for name in reading}
    return given | given_settings(options) | parsed


def add_ground(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the ground under a walking robot")
    for name, text in GROUND.items():
        kind, metavar = (str, "KIND|FILE") if name == "terrain" else (float, "X")
        group.add_argument(flag(name), type=kind, metavar=metavar, help=text)


def add_surroundings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("among obstacles")
    for name, (kind, metavar, text) in SURROUNDINGS.items():
        group.add_argument(flag(name), type=kind, metavar=metavar, help=text)
