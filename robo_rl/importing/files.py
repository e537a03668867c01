"""Finds the network and its configs in what another stack left behind."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robo_rl.errors import InputError
from robo_rl.importing.entries import Entry
from robo_rl.robots.profile import SUFFIXES

PARTS = ("exported", "params", "io_descriptors")  # of a run's folder
GYM_ROOT = "{LEGGED_GYM_ROOT_DIR}"
CONFIGS = {"deploy": "deploy.yaml", "env": "env.yaml", "agent": "agent.yaml", "descriptors": "IO_descriptors.yaml"}
NOTHING = Entry(None, "no file")


@dataclass(frozen=True)
class RunFiles:
    """A config that is not there is false."""

    folder: Path
    network: Path
    deploy: Entry = NOTHING
    env: Entry = NOTHING
    agent: Entry = NOTHING
    descriptors: Entry = NOTHING
    gym: Entry = NOTHING

    @property
    def raw_limit(self) -> float:
        return self.agent["clip_actions"].number(1e-6, absent=math.inf)


def find_files(path: Path, network: Path | None) -> RunFiles:
    """`path` is a run's folder, or a file in it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder of a run, as the other stack left it")
    folder = path if path.is_dir() else path.parent
    folder = folder.resolve().parent if folder.resolve().name in PARTS else folder
    places = [folder, *(folder / part for part in PARTS)]
    found = {key: next((p / name for p in places if (p / name).is_file()), None) for key, name in CONFIGS.items()}
    configs = {key: Entry.read(file) for key, file in found.items() if file}
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        given = Entry.read(path)
        if (kind := _kind(given)) in ("env", "descriptors"):  # which it would otherwise come before
            configs.pop("deploy", None)
        configs[kind] = given if given["sim"] or not given["env"] else given["env"]  # as Hydra nests it
    elif path.is_file() and not path.match("model_*.pt"):
        network = network or path
    if not {"env", "descriptors", "gym"} & configs.keys() and not configs.get("deploy", NOTHING)["observations"]:
        configs |= _gym_config(folder)
    gym = configs.get("gym")
    return RunFiles(folder, network or (gym and _gym_network(gym)) or _network_in(folder), **configs)


def _kind(config: Entry) -> str:
    marks = {"gym": "num_obs", "deploy": "step_dt", "descriptors": "articulations", "env": "decimation"}
    for kind, key in marks.items():
        if config[key] or config["env"][key]:
            return kind
    raise InputError(f"{config.file} is no config that is known here. Give the run's folder")


def _gym_config(folder: Path) -> dict[str, Entry]:
    def fitting() -> Iterator[Entry]:
        for pattern in ("*", "configs/*", "*/configs/*", "deploy/*/configs/*"):
            for file in sorted(folder.glob(pattern)):
                if file.suffix.lower() in SUFFIXES and file.is_file() and (config := Entry.read(file))["num_obs"]:
                    yield config

    if len(configs := [*fitting()]) > 1:
        raise InputError(f"there are several deploy configs. Give one: {', '.join(str(c.file) for c in configs[:12])}")
    return {"gym": configs[0]} if configs else {}


def _gym_network(config: Entry) -> Path | None:
    if not config["policy_path"]:
        return None
    stated = config["policy_path"].text().replace("\\", "/")
    file = Path(str(config.file)).resolve()
    tries = [Path(stated.replace(GYM_ROOT, str(root))) for root in file.parents] if GYM_ROOT in stated else []
    for path in [*tries, file.parent / stated, file.parent / Path(stated).name]:
        try:
            if path.is_file():
                return path
        except OSError:  # a name that is too long
            break
    return None


def _network_in(folder: Path) -> Path:
    for pattern in ("exported/*.onnx", "*.onnx", "exported/*.pt", "exported/policies/*.pt", "*.pt"):
        files = sorted(file for file in folder.glob(pattern) if not file.match("model_*.pt"))
        files = [file for file in files if file.stem == "policy"] or files
        if len(files) > 1:
            raise InputError(f"there are several networks. Give one as --network: {', '.join(map(str, files[:12]))}")
        if files:
            return files[0]
    if runs := sorted(str(run.parent) for run in folder.glob("*/params")):
        raise InputError(f"{folder} holds several runs' folders. Give one of them, such as {runs[-1]}")
    raise InputError(
        f"{folder} holds no exported network. Export one with that stack's play script, or name it with --network. "
        "A model_*.pt checkpoint is a pickle, and is not read"
    )
