"""From a motion's file or name, to a clip of one robot that stands on the floor."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from robo_rl.errors import InputError, about, unknown
from robo_rl.files import PathLike, decoded, read_bytes
from robo_rl.motions.bvh_file import read_bvh
from robo_rl.motions.clip import Clip
from robo_rl.motions.conventions import settled
from robo_rl.motions.csv_file import read_csv
from robo_rl.motions.frame_rate import guessed_rate
from robo_rl.motions.glitches import without_jolt
from robo_rl.motions.human import performance_in
from robo_rl.motions.npz_file import read_npz
from robo_rl.motions.options import WARM_UP, MotionSettings
from robo_rl.motions.performance import performance_of
from robo_rl.motions.retargeting import retargeted
from robo_rl.motions.sheet import MOST_MEGABYTES
from robo_rl.motions.warm_up import warm_up
from robo_rl.robots.description import Robot
from robo_rl.robots.load import load_robot
from robo_rl.robots.read import ReadOptions

__all__ = ["MotionSettings", "load_clip"]
SUFFIXES = (".csv", ".tsv", ".txt", ".npz", ".bvh")
ENOUGH = 50  # frames a second, for retargeting
REMEMBERED = 32  # clips

_clips: dict[tuple[object, ...], Clip] = {}


def load_clip(source: PathLike, robot: Robot, settings: MotionSettings) -> Clip:
    """`source` is `warm-up`, or a file. Each clip is worked out once in a process."""
    _require_legs(robot)
    path = Path(source)
    if str(source) != WARM_UP and path.suffix.lower() not in SUFFIXES:
        if not path.suffix and not path.exists():
            raise unknown("motion", source, [WARM_UP, "or the path of a CSV, NPZ or BVH file"])
        raise InputError(f"motion {path} is no CSV, NPZ or BVH file. Save it as one; pickles are never read")
    content = read_bytes(path, "motion", MOST_MEGABYTES) if path.suffix else b""
    chosen = [getattr(settings, field.name) for field in fields(MotionSettings)]
    key = (path.name, hashlib.sha256(content).digest(), _identity(robot), *chosen)
    if key not in _clips:
        if len(_clips) >= REMEMBERED:
            _clips.clear()
        with about(f"motion {path}"):
            _clips[key] = _read(path, content, robot, settings)
    return replace(_clips[key], qpos=_clips[key].qpos.copy())


def _require_legs(robot: Robot) -> None:
    if not (robot.floating and robot.feet):
        raise InputError(f"robot '{robot.name}' has no legs to stand on, which a motion needs. Give one that has")


def _identity(robot: Robot) -> tuple[str, bytes]:
    """A training loads its robot more than once."""
    return repr((robot.name, robot.links, robot.joints, robot.shapes, robot.feet)), robot.default_pos.tobytes()


def _read(path: Path, content: bytes, robot: Robot, settings: MotionSettings) -> Clip:
    if path.suffix.lower() == ".bvh":
        capture = read_bvh(decoded(content, "it"))
        every = _every(fps := _checked(settings.motion_fps or capture.fps), len(capture.values))
        # The whole file tells more of the floor and of the skeleton than a stretch does.
        whole = performance_in(capture.thinned(fps, every), settings.motion_up)
        performance = whole.during(_stretch(len(whole.legs), whole.fps, settings))
        return retargeted(path.stem, performance, robot, settings.motion_speed)
    owner = robot
    if content and settings.motion_robot is not None:
        # Only its lengths matter, so a fault in its masses is no reason to stop.
        _require_legs(owner := load_robot(settings.motion_robot, ReadOptions(repair=True)))
    clip = _of_robot(path, content, owner, settings) if content else warm_up(robot)
    qpos = clip.qpos[_stretch(len(clip.qpos), clip.fps, settings)]
    if owner is robot or _identity(owner) == _identity(robot):
        return replace(clip, fps=clip.fps * settings.motion_speed, qpos=qpos)
    every = _every(clip.fps, len(qpos))
    performance = performance_of(replace(clip, fps=clip.fps / every, qpos=qpos[::every]), owner)
    return retargeted(clip.name, performance, robot, settings.motion_speed)


def _of_robot(path: Path, content: bytes, robot: Robot, settings: MotionSettings) -> Clip:
    sheet = read_npz(content) if path.suffix.lower() == ".npz" else read_csv(decoded(content, "it"))
    qpos, notes = settled(sheet, robot, settings.motion_quat, settings.motion_joints)
    if sheet.robot not in (None, robot.name):
        notes.append(f"it was written for '{sheet.robot}'. If that is built otherwise, give it as --motion-robot")
    if (fps := settings.motion_fps or sheet.fps) is None:
        fps, note = guessed_rate(path.stem, robot, qpos)
        notes.append(note)
    return without_jolt(Clip(path.stem, _checked(fps), qpos, notes=tuple(notes)))


def _checked(fps: float) -> float:
    if not 1 <= fps <= 2000:
        raise InputError(f"it states {fps:g} frames a second. Give the true rate with --motion-fps")
    return fps


def _every(fps: float, count: int) -> int:
    """One frame in so many is enough."""
    return int(np.clip(fps // ENOUGH, 1, max(count // 3, 1)))


def _stretch(count: int, fps: float, settings: MotionSettings) -> slice:
    seconds = (count - 1) / fps
    end = seconds if settings.motion_end is None else min(settings.motion_end, seconds)
    first, last = round(min(settings.motion_start, seconds) * fps), round(end * fps)
    if last <= first:
        raise InputError(
            f"it lasts {seconds:.2f} s, and nothing of it is between --motion-start and --motion-end. Correct them"
        )
    return slice(first, last + 1)
