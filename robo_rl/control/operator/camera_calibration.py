"""`calibrate-camera`: a person moves the limp arm about with the marked box in its grip. No motor is driven."""

import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from robo_rl.control.deployment import Deployment
from robo_rl.control.inference.sight import marked_box, open_camera
from robo_rl.control.model.body import Body
from robo_rl.errors import InputError
from robo_rl.files import PathLike, claim_output, write_atomically
from robo_rl.policy.runtime import load_policy
from robo_rl.quaternions import to_matrix
from robo_rl.vision.calibration import LEAST_VIEWS, View, fit_camera, lacking

STILL_TIME = 0.6  # s
STILL = 0.01  # rad of any joint, within which the arm rests
NEW = 0.15  # rad, beyond which a pose is new
PATIENCE = 120.0  # s without a new pose
FRESH = 0.2  # s


def print_markers(policy: PathLike, out: PathLike) -> Path:
    """Writes a sheet of the markers for this policy's object, as .pdf or .png."""
    if Path(out).suffix.lower() not in (".pdf", ".png"):
        raise InputError(f"cannot tell what kind of sheet {out} should be. End its name in .pdf or .png")
    marked_box(load_policy(policy).metadata).write_sheet(path := Path(out))
    return path


def calibrate_camera(
    policy: PathLike,
    driver: str,
    camera: str,
    out: PathLike,
    *,
    poses: int = 15,
    overwrite: bool = False,
    say: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> float:
    """Writes the file `out`, and returns the fit's error in metres. `settings` are the driver's options."""
    if not LEAST_VIEWS <= poses <= 200:
        raise InputError(f"--poses must be from {LEAST_VIEWS} to 200")
    path = claim_output(out, overwrite=overwrite)
    metadata = load_policy(policy).metadata
    box = marked_box(metadata)
    body = Body(metadata.robot_model)
    hand = metadata.sensors["object_pos"].get("hand")
    if hand not in [part.name for part in body.parts]:
        raise InputError("the policy file does not say which link is the hand. Export it again")
    views: list[View] = []
    taken: list[np.ndarray] = []  # their joints
    with (
        closing(open_camera(camera, f"camera {camera}")) as source,
        Deployment(policy, driver, dry_run=True, realtime=False, unfed=True, **settings) as arm,
    ):
        say(f"Fix the marked box between the fingers. Move the arm by hand to {poses} poses, and rest in each.")
        resting = np.inf
        since = time.monotonic()
        last_view = time.monotonic()
        while (len(views) < poses or lacking(views)) and time.monotonic() - last_view < PATIENCE:
            time.sleep(0.03)
            now = time.monotonic()
            reading = arm.snapshot().reading
            filmed, frame = source.latest
            joints = reading.joint_pos.copy()
            if np.abs(joints - resting).max() > STILL or now - min(filmed, reading.heard.min()) > FRESH:
                resting, since = joints, now  # type: ignore[assignment]
            if now - since < STILL_TIME / 2:  # from the middle of the rest, as the camera and the joints lag unequally
                picture = frame
            if now - since < STILL_TIME or any(np.abs(joints - old).max() < NEW for old in taken):
                continue
            points, pixels = box.found(picture)
            if len(points):
                pose = body.parts[0].pose.then(body.poses(dict(zip(arm.hardware.joints, joints, strict=True)))[hand])
                views.append(View(pose.pos, to_matrix(pose.quat), points, pixels))
                taken.append(joints)
                last_view = now
                lack = len(views) >= poses and lacking(views)
                say(f"More are needed: {lack}" if lack else f"pose {len(views)} of {max(poses, len(views))}")
        height, width, _ = source.latest[1].shape
    pinhole, error = fit_camera(views, width, height)
    write_atomically(path, pinhole.as_json())
    return error
