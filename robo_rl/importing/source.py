"""Another stack's run, opened once, from which a policy is built for any answers."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from robo_rl.errors import InputError
from robo_rl.importing import labs, unitree
from robo_rl.importing.answers import Answers, Interview
from robo_rl.importing.assemble import assembled
from robo_rl.importing.clips import GivenMotion, motion_of
from robo_rl.importing.files import RunFiles, find_files
from robo_rl.importing.joint_orders import physx_order
from robo_rl.importing.managers import is_mjlab
from robo_rl.importing.network import read_onnx
from robo_rl.importing.recipe import Recipe, completed, tracks
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Robot
from robo_rl.version import __version__

READERS = {"unitree_rl_lab": unitree.read_deploy, "legged_gym": unitree.read_gym}
READERS |= {"mjlab": labs.read_mjlab, "beyondmimic": labs.read_beyondmimic, "isaaclab": labs.read_isaaclab}
NORMALISED = ("empirical_normalization", "policy.actor_obs_normalization", "actor.obs_normalization")
ESTIMATED = {kind: kind for kind in ("base_lin_vel", "base_height", "height_scan")}
ESTIMATED |= {"motion_anchor_pos_b": "base_pos"}
ENGINES = {"mjlab": "warp"}  # of those that are ours too


class Source:
    def __init__(
        self,
        path: Path,
        network: Path | None,
        trust_torchscript: bool,
        format: str | None,
        motion: GivenMotion | None = None,
    ) -> None:
        self.files = files = find_files(path, network)
        self.motion = motion or GivenMotion()
        self.network = _read_network(files.network, trust_torchscript)
        self._digest = hashlib.sha256(files.network.read_bytes()).hexdigest()
        self._formats = _formats_of(files, self.network, format)
        if not self.network.normalises and (key := next((k for k in NORMALISED if files.agent[k].value is True), None)):
            raise InputError(
                f"{files.agent.file} sets '{key}', but {files.network.name} holds no normaliser, so it would act "
                "wrongly. Export it again, with the normaliser"
            )

    def format_for(self, robot: Robot) -> str:
        """Early exports of BeyondMimic and mjlab differ only in the order of their joints."""
        if self._formats[:2] == ["mjlab", "beyondmimic"]:
            names = self.network.metadata.get("joint_names", "").split(",")
            by_limb = [name for name in robot.driven_names if name in names]
            if names != by_limb and names == physx_order(robot, by_limb):
                return "beyondmimic"
        return self._formats[0]

    def recipe(self, robot: Robot, answers: Answers) -> tuple[Recipe, list[str]]:
        """And notes on what was assumed."""
        interview = Interview(answers)
        read = READERS[self.format_for(robot)]
        recipe = completed(read(self.files, self.network, robot, interview), robot, interview)
        interview.finish()
        if tracks(recipe.terms):
            recipe = replace(recipe, motion=motion_of(recipe, self.files, self.network, self.motion, robot, interview))
        elif self.motion != GivenMotion():
            raise InputError("it follows a velocity, and sees no clip. Leave out --motion and its flags")
        if estimated := sorted({ESTIMATED[term.kind] for term in recipe.terms if term.kind in ESTIMATED}):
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
        given |= self.motion.settings
        format = self.format_for(robot)
        origin = {"format": format, "network_sha256": self._digest, "answers": given, "notes": notes}
        provenance = {"version": __version__, "engine": ENGINES.get(format), "imported": origin}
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


def _formats_of(files: RunFiles, network: Any, asked: str | None) -> list[str]:
    """Those that fit, the likeliest first."""
    is_described = "observation_names" in network.metadata
    on_isaac = bool(network.frames) and (labs.ISAAC_HISTORY in network.metadata or bool(files.env["scene.robot"]))
    present = {
        "legged_gym": files.gym,
        "unitree_rl_lab": files.deploy,
        "mjlab": is_mjlab(files.env) or (is_described and not on_isaac),
        "beyondmimic": is_described and network.frames and not is_mjlab(files.env),
        "isaaclab": files.env or files.descriptors,
    }
    if fitting := [name for name, is_there in present.items() if is_there and asked in (None, name)]:
        return fitting
    raise InputError(
        f"nothing beside {files.network} describes it{f' in the form of {asked}' if asked else ''}. Give a folder with "
        "params/deploy.yaml, params/env.yaml or IO descriptors; mjlab's or BeyondMimic's ONNX file; or legged_gym's "
        "deploy YAML"
    )
