"""Another stack's run, opened once, from which a policy is built for any answers."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from robo_rl.errors import InputError
from robo_rl.importing import labs, unitree
from robo_rl.importing.answers import Answers, Interview
from robo_rl.importing.assemble import assembled
from robo_rl.importing.files import RunFiles, find_files
from robo_rl.importing.managers import is_mjlab
from robo_rl.importing.network import read_onnx
from robo_rl.importing.recipe import Recipe, completed
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Robot
from robo_rl.version import __version__

READERS = {"unitree_rl_lab": unitree.read_deploy, "legged_gym": unitree.read_gym}
READERS |= {"mjlab": labs.read_mjlab, "isaaclab": labs.read_isaaclab}
NORMALISED = ("empirical_normalization", "policy.actor_obs_normalization", "actor.obs_normalization")
ENGINES = {"mjlab": "warp"}  # of those that are ours too


class Source:
    def __init__(self, path: Path, network: Path | None, trust_torchscript: bool, format: str | None) -> None:
        self.files = files = find_files(path, network)
        self.network = _read_network(files.network, trust_torchscript)
        self._digest = hashlib.sha256(files.network.read_bytes()).hexdigest()
        self.format = _format_of(files, self.network, format)
        if not self.network.normalises and (key := next((k for k in NORMALISED if files.agent[k].value is True), None)):
            raise InputError(
                f"{files.agent.file} sets '{key}', but {files.network.name} holds no normaliser, so it would act "
                "wrongly. Export it again, with the normaliser"
            )

    def recipe(self, robot: Robot, answers: Answers) -> tuple[Recipe, list[str]]:
        """And notes on what was assumed."""
        interview = Interview(answers)
        recipe = completed(READERS[self.format](self.files, self.network, robot, interview), robot, interview)
        interview.finish()
        if estimated := sorted({term.kind for term in recipe.terms} & {"base_lin_vel", "base_height", "height_scan"}):
            interview.notes.append(f"it needs {' and '.join(estimated)}, which a driver must estimate on a real robot")
        if held := len(robot.driven) - len(recipe.joints):
            interview.notes.append(
                f"{held} joints that it does not drive are held by their motors. If it trained on a model in which "
                "they are fixed, it meets a softer body here, and may walk worse"
            )
        return recipe, [*dict.fromkeys(interview.notes)]

    def policy(self, robot: Robot, answers: Answers) -> tuple[Policy, list[str]]:
        recipe, notes = self.recipe(robot, answers)
        given = {name: value for name, value in asdict(answers).items() if value != getattr(Answers(), name)}
        origin = {"format": self.format, "network_sha256": self._digest, "answers": given, "notes": notes}
        provenance = {"version": __version__, "engine": ENGINES.get(self.format), "imported": origin}
        return assembled(recipe, self.network, robot, provenance), notes


def _read_network(path: Path, trust_torchscript: bool) -> Any:
    if path.suffix.lower() not in (".pt", ".pth", ".jit"):
        return read_onnx(path)
    if not trust_torchscript:
        raise InputError(
            f"{path} is TorchScript, which holds code that runs when it is loaded. If you trust where it came from, "
            "give --trust-torchscript; or else give an ONNX export as --network"
        )
    from robo_rl.importing.torchscript import read_torchscript

    return read_torchscript(path)


def _format_of(files: RunFiles, network: Any, asked: str | None) -> str:
    present = {
        "legged_gym": files.gym,
        "unitree_rl_lab": files.deploy,
        "mjlab": is_mjlab(files.env) or "observation_names" in network.metadata,
        "isaaclab": files.env or files.descriptors,
    }
    for name, is_there in present.items():
        if is_there and asked in (None, name):
            return name
    raise InputError(
        f"nothing beside {files.network} describes it{f' in the form of {asked}' if asked else ''}. Give a folder with "
        "params/deploy.yaml, params/env.yaml or IO descriptors; mjlab's ONNX file; or legged_gym's deploy YAML"
    )
