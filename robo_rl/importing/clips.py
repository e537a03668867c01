"""Finds a tracker's clip: inside its network, or in a file of its run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.errors import InputError
from robo_rl.importing.answers import Interview
from robo_rl.importing.entries import Entry
from robo_rl.importing.files import NOTHING, PARTS, RunFiles
from robo_rl.importing.joint_orders import require_driven
from robo_rl.importing.managers import motion_command
from robo_rl.importing.recipe import Motion, Recipe
from robo_rl.motions.clip import Clip
from robo_rl.motions.landmarks import Point, paths_of, torso_of
from robo_rl.motions.load import MotionSettings, load_clip
from robo_rl.robots.analysis.feet import chain_to
from robo_rl.robots.description import Array, Robot
from robo_rl.settings import updated

SUFFIXES = (".npz", ".csv")
CONTROLLER_KEYS = {"fps": "motion_fps", "time_start": "motion_start", "time_end": "motion_end"}
MOST_MISFIT = 0.05  # leg lengths, on average, between a clip's own bodies and the robot's in that pose


@dataclass(frozen=True)
class GivenMotion:
    """What the user says of the clip."""

    file: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # some of the `MotionSettings`


def rate_of(frames: Mapping[str, Array]) -> float | None:
    """Of a clip inside a network, if its speeds are its positions' differences at a whole rate."""
    if not frames:
        return None
    steps, speeds = np.gradient(frames["joint_pos"], axis=0), frames["joint_vel"]
    rate = float(np.round(np.sum(steps * speeds, dtype=float) / max(np.sum(steps**2, dtype=float), 1e-12)))
    return rate if np.linalg.norm(speeds - rate * steps) < 0.05 * np.linalg.norm(speeds) and rate > 0 else None


def motion_of(
    recipe: Recipe, files: RunFiles, network: Any, given: GivenMotion, robot: Robot, interview: Interview
) -> Motion:
    if network.frames and given.file is None:
        clip, joint_vel = _inside(recipe, files.network.stem, network, _kept(given, recipe.control_hz), robot)
    else:
        file, stated = (given.file, {}) if given.file else _file(files)
        settings = updated(MotionSettings(), {**stated, **given.settings})
        clip = load_clip(file, robot, settings)
        stretch = f"{clip.seconds:.1f} s of {file.name} from {settings.motion_start:g} s on"
        interview.notes += [f"it plays {stretch}, at {clip.fps:g} frames a second", *clip.notes]
        if len((clip := clip.resampled(recipe.control_hz)).qpos) < 2:
            raise InputError(f"motion {file} is over within one tick. Give a longer one")
        joint_vel = np.gradient(clip.joint_pos, axis=0) * clip.fps  # as those stacks' csv_to_npz.py has it
    return Motion(clip, joint_vel, _anchor(files, network, robot, interview))


def _kept(given: GivenMotion, fps: float) -> slice:
    if odd := given.settings.keys() - {"motion_start", "motion_end"}:
        flag = min(odd).replace("_", "-")
        raise InputError(f"its clip is inside its network, and --{flag} is for a file. Leave it out, or give --motion")
    settings = updated(MotionSettings(), given.settings)
    end = settings.motion_end
    return slice(round(settings.motion_start * fps), None if end is None else round(end * fps) + 1)


def _anchor(files: RunFiles, network: Any, robot: Robot, interview: Interview) -> int:
    links = [link.name for link in robot.links]
    name = network.metadata.get("anchor_body_name") or motion_command(files.env)["anchor_body_name"].value
    if name is None:
        interview.notes.append(f"its anchor is taken to be the torso, '{(name := links[torso_of(robot)])}'")
    if name not in links:
        raise InputError(f"robot '{robot.name}' has no link '{str(name)[:80]}'. Give --robot the policy's robot")
    require_driven(robot, [robot.joints[joint].name for joint in chain_to(robot.model, links.index(name))])
    return links.index(name)


def _inside(recipe: Recipe, name: str, network: Any, kept: slice, robot: Robot) -> tuple[Clip, Array]:
    """And its joints' speeds. The first of its bodies is the base, as training put the robot there."""
    frames = {key: table[kept] for key, table in network.frames.items()}
    if len(frames["joint_pos"]) < 2:
        seconds = (len(network.frames["joint_pos"]) - 1) / recipe.control_hz
        raise InputError(f"its clip lasts {seconds:.2f} s. Give a --motion-start and --motion-end within that")
    order = next((term.joints for term in recipe.terms if term.sees_clip and term.joints), recipe.joints)
    if (count := frames["joint_pos"].shape[1]) != len(order):
        raise InputError(f"its clip has {count} joints, and its config {len(order)}. Check that both are of one run")
    names = [joint.name for joint in robot.joints]
    columns = [names.index(joint) for joint in order]
    joint_pos = np.tile(robot.default_pos, (len(frames["joint_pos"]), 1))
    joint_pos[:, [names.index(joint) for joint in recipe.default_pos]] = [*recipe.default_pos.values()]
    joint_vel = np.zeros_like(joint_pos)
    joint_pos[:, columns], joint_vel[:, columns] = frames["joint_pos"], frames["joint_vel"]
    qpos = np.hstack([frames["body_pos_w"][:, 0], frames["body_quat_w"][:, 0], joint_pos])
    if np.abs(np.linalg.norm(qpos[:, 3:7], axis=1) - 1).max() > 0.05:
        raise InputError("the orientations in its clip are no unit quaternions. Export it again")
    _require_fit(qpos, frames["body_pos_w"], network.metadata.get("body_names", "").split(","), robot)
    return Clip(name, recipe.control_hz, qpos), joint_vel


def _require_fit(qpos: Array, positions: Array, bodies: list[str], robot: Robot) -> None:
    """The clip says twice where its bodies are, which shows up a wrong robot or joint order."""
    links = [link.name for link in robot.links]
    if not (known := [place for place, name in enumerate(bodies[: positions.shape[1]]) if name in links]):
        return
    some = slice(None, None, len(qpos) // 100 + 1)
    ours = paths_of(robot, qpos[some], [Point(links.index(bodies[place]), np.zeros(3)) for place in known])[0]
    if (misfit := np.linalg.norm(ours - positions[some, known], axis=2).mean()) > MOST_MISFIT * robot.leg_length:
        raise InputError(
            f"the bodies in its clip are {misfit:.2f} m from those of '{robot.name}' in the same pose. Give --robot "
            "the policy's robot, and check any --joint-order"
        )


def _file(files: RunFiles) -> tuple[Path, dict[str, float]]:
    """And the settings with which the robot's controller plays it."""
    state = _controller_state(files.folder.resolve())
    stated = [entry.text() for entry in (state["motion_file"], motion_command(files.env)["motion_file"]) if entry]
    names = [Path(text.replace("\\", "/")).name for text in stated]
    places = (files.folder / part for part in ("", *PARTS))
    found = sorted(file for place in places for file in place.glob("*") if file.suffix.lower() in SUFFIXES)
    found = [file for name in names for file in found if file.name == name][:1] or found
    if len(found) > 1:
        raise InputError(f"there are several clips. Give one as --motion: {', '.join(map(str, found[:12]))}")
    if not found:
        raise InputError(
            f"it tracks a clip{f', {names[0][:80]},' if names else ''} that is not in {files.folder}. Give the CSV or "
            "NPZ file as --motion"
        )
    if not state or found[0].name != names[0]:
        return found[0], {}
    return found[0], {ours: state[key].number(0) for key, ours in CONTROLLER_KEYS.items() if state[key]}


def _controller_state(folder: Path) -> Entry:
    """The entry for this folder in the `config.yaml` of Unitree's controller, which is above `policy/mimic/`."""
    for file in (parent / "config.yaml" for parent in folder.parents[:3]):
        if file.is_file() and (states := Entry.read(file)["FSM"]):
            for state in states.entries():
                if state["motion_file"] and Path(str(state["policy_dir"].value)).name == folder.name:
                    return state
    return NOTHING
