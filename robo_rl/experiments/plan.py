"""What a tuning searches and how it judges, as stored in its folder."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robo_rl.config import Config
from robo_rl.errors import InputError, unknown
from robo_rl.files import stored_json, write_atomically
from robo_rl.learn.config_file import CONFIG_FORMAT
from robo_rl.motions.options import MotionSettings
from robo_rl.settings import settings, updated, values_of
from robo_rl.yaml_files import dumped

FORMAT = 1
WIDE = 10  # a range whose ends differ by this factor or more is searched in logarithms
FIXED = ("seed", "robot", "threads", "device")
# These change what `check` asks of a policy, so a search could win by making its own test easier.
OF_THE_GROUND = ("terrain", "height_scan", "map_cell", "map_height")
OF_THE_TABLE = ("camera", "area_x", "area_y", "object_size", "tool")
OF_THE_COMMANDS = ("max_forward", "max_sideways", "max_yaw_rate", "run_from", "acceleration")
OF_THE_MOTION = ("motion", *MotionSettings.__annotations__, "lead_seconds", "rise_seconds")
OF_THE_TEST = (*OF_THE_GROUND, *OF_THE_TABLE, *OF_THE_COMMANDS, *OF_THE_MOTION)


@dataclass(frozen=True)
class Plan:
    task: str
    settings: dict[str, Any]  # of every training, with dotted keys
    space: dict[str, dict[str, Any]]  # by setting: its `choices`, or `low`, `high` and `log`
    start: dict[str, Any]  # the searched settings as they are without tuning
    metric: str
    seeds: int  # on which each trial trains
    engine: str  # of the checks
    check_trials: int | None
    trials: int = 20
    final_seeds: int = 5

    def write_config(self, path: Path, chosen: Mapping[str, Any] | None = None) -> Path:
        """For `train`. A file may hold settings that would be refused as flags, as a run's whole config does."""
        content = {"format": CONFIG_FORMAT, "task": self.task, **self.settings, **(chosen or {})}
        write_atomically(path, dumped(json.loads(json.dumps(content)), flow=False))
        return path

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps({"format": FORMAT, **asdict(self)}, indent=2))

    @staticmethod
    def read(path: Path) -> "Plan":
        with stored_json(path, "tuning plan", FORMAT, "Restore it, or tune anew") as content:
            return Plan(**content)


def usual_search(config: Config) -> dict[str, str]:
    ppo = config.ppo
    return {
        "ppo.learning_rate": f"{ppo.learning_rate / 3.2:.3g}:{min(ppo.learning_rate * 3.2, 1):.3g}",
        "ppo.entropy": f"{max(ppo.entropy, 1e-3) / 5:.3g}:{max(ppo.entropy, 1e-3) * 3:.3g}",
        "ppo.discount": f"{max(1 - 2 * (1 - ppo.discount), 0):.4g}:{min(1 - (1 - ppo.discount) / 2, 0.9999):.4g}",
        "ppo.gae_lambda": "0.6:0.97",
        "ppo.initial_noise": f"{max(ppo.initial_noise / 2, 0.001):.3g}:{ppo.initial_noise * 1.5:.3g}",
    }


def search_space(search: Mapping[str, Any], config: Config) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """A range is 'LOW:HIGH' or a tuple, and choices are 'A,B,C' or a list. Also gives the settings' present values."""
    known = {s.name: s for s in settings(config) if s.name not in FIXED}
    space = {}
    start = {}
    for written, given in search.items():
        if (name := written.strip().replace("-", "_")) not in known:
            raise unknown("setting to search", written, known)
        if name in OF_THE_TEST:
            raise InputError(f"'{name}' changes the test too, so scores would not compare. Give it one value")
        is_range = isinstance(given, tuple) or (isinstance(given, str) and ":" in given)
        words = given.split(":" if is_range else ",") if isinstance(given, str) else given
        if not isinstance(words, list | tuple) or len(words) < 2 or (is_range and len(words) != 2):
            raise InputError(f"the search of '{name}' is {given!r}. Write it as LOW:HIGH, or as choices A,B,C")
        words = [word.split() if isinstance(word, str) and " " in word.strip() else word for word in words]
        values = json.loads(json.dumps([values_of(updated(config, {name: word}))[name] for word in words]))
        if not is_range:
            space[name] = {"choices": [*dict.fromkeys(map(json.dumps, values))]}
        elif all(type(value) in (int, float) for value in values) and values[0] < values[1]:
            space[name] = {"low": values[0], "high": values[1], "log": 0 < WIDE * values[0] <= values[1]}
        else:
            raise InputError(f"the search of '{name}' is {given!r}. A range takes two numbers, low then high")
        start[name] = json.loads(json.dumps(known[name].value))
    return space, start
