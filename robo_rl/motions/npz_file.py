"""Motions as NumPy archives, such as BeyondMimic's and mjlab's. Nothing in them is unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import Any

import numpy as np

from robo_rl.errors import MALFORMED, InputError, refusing
from robo_rl.files import MEGABYTE
from robo_rl.motions.clip import Clip
from robo_rl.motions.sheet import FORMAT, LARGEST, MOST_MEGABYTES, WRITTEN, Sheet, require_known
from robo_rl.robots.description import Array, Robot

KEYS = {  # what each is called by us, and then by others
    "joint_pos": ("joint_pos", "dof_pos", "dof_positions", "qpos"),
    "base_pos": ("base_pos", "root_pos", "base_pos_w"),
    "base_quat": ("base_quat_wxyz", "root_rot", "root_quat", "base_quat", "base_quat_w"),
    "body_pos": ("body_pos_w", "body_positions"),
    "body_quat": ("body_quat_w", "body_rotations"),
    "joint_names": ("joint_names", "dof_names"),
    "fps": ("fps", "framerate", "frequency"),
    "robot": ("robot",),
    "format": ("robo_rl_format",),
}
DAMAGED = (*MALFORMED, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError)


def as_npz(clip: Clip, robot: Robot) -> bytes:
    np.savez(
        content := io.BytesIO(),
        comment=np.bytes_(WRITTEN.mark),
        robo_rl_format=FORMAT,
        robot=robot.name,
        fps=clip.fps,
        joint_names=[joint.name for joint in robot.joints],
        base_pos=clip.base_pos,
        base_quat_wxyz=clip.base_quat,
        joint_pos=clip.joint_pos,
    )
    return content.getvalue()


def read_npz(content: bytes) -> Sheet:
    with refusing("it is no whole NPZ file", "Save it again with numpy.savez", DAMAGED):
        archive = zipfile.ZipFile(io.BytesIO(content))
        held = [name.removesuffix(".npy") for name in archive.namelist()]
        chosen = {ours: key for ours, keys in KEYS.items() for key in keys[::-1] if key in held}
        arrays = {ours: array for ours, key in chosen.items() if (array := _array(archive, key)) is not None}
    pickled = [key for ours, key in chosen.items() if ours not in arrays]
    notes = tuple(f"its '{key}' is pickled, and so is not read" for key in pickled)
    if "joint_pos" not in arrays:
        raise InputError(
            f"it has no plain array 'joint_pos' or 'qpos' among: {', '.join(held)[:200]}. Give a robot's motion, as "
            "BeyondMimic or mjlab writes it. Pickled arrays are never read"
        )
    with refusing("its arrays are not those of a motion", "Compare them with the manual's page on motions"):
        require_known(float(arrays.get("format", FORMAT)))
        pos, quat, joints, bodies = _motion(arrays)
        names = tuple(arrays["joint_names"].astype(str).ravel().tolist()) if "joint_names" in arrays else None
        fps = float(arrays["fps"].item()) if "fps" in arrays else None
        robot = str(arrays["robot"].astype(str).item()) if "robot" in arrays else None
    names = names[1:] if names and len(names) == joints.shape[1] + 1 else names  # the first is the free joint
    if names and len(names) != joints.shape[1]:
        raise InputError(f"it names {len(names)} joints, but has positions of {joints.shape[1]}. Make them agree")
    order = "wxyz" if chosen.get("base_quat") == "base_quat_wxyz" else None
    return Sheet(pos, quat, joints, order, names, fps, robot, bodies, notes)


def _array(archive: zipfile.ZipFile, key: str) -> Any:
    """None if it is pickled. Its header is read first, as that says how much memory it would take."""
    with archive.open(f"{key}.npy") as file:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        shape, _, kind = (np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0)(
            file
        )
        if math.prod(shape) * max(kind.itemsize, 8) > MOST_MEGABYTES * MEGABYTE:
            raise InputError(f"its '{key}' is over the limit of {MOST_MEGABYTES} MB. Cut the motion shorter")
        file.seek(0)
        return None if kind.hasobject else np.lib.format.read_array(file, allow_pickle=False)


def _motion(arrays: Mapping[str, Any]) -> tuple[Array, Array, Array, Array | None]:
    """The base's position and quaternion, the joints, and the bodies."""
    count = len(arrays["joint_pos"])

    def numbers(name: str, *shape: int | None) -> Array:
        array = arrays[name].astype(float, casting="same_kind")
        if array.ndim != len(shape) or any(
            size not in (None, own) for size, own in zip(shape, array.shape, strict=True)
        ):
            raise ValueError(f"{name} has the shape {array.shape}, for {count} frames")
        if len(bad := np.argwhere(~(np.abs(array) < LARGEST))):
            raise InputError(
                f"its {name} is {array[*bad[0]]} in frame {bad[0, 0]}. Correct it, or cut the motion there"
            )
        return np.asarray(array)

    joints = numbers("joint_pos", count, None)
    bodies = numbers("body_pos", count, None, 3) if "body_pos" in arrays else None
    first = 0 if bodies is None else int(not bodies[:, 0].any())  # MuJoCo's first body is the world
    bodies = None if bodies is None else bodies[:, first:]
    if "base_pos" in arrays:
        return numbers("base_pos", count, 3), numbers("base_quat", count, 4), joints, bodies
    if bodies is None or np.allclose(np.linalg.norm(joints[:, 3:7], axis=1), 1, atol=1e-3):  # MuJoCo's whole qpos
        return joints[:, :3], joints[:, 3:7], joints[:, 7:], bodies
    return bodies[:, 0], numbers("body_quat", count, None, 4)[:, first], joints, bodies
