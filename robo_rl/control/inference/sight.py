"""What cameras give a policy: `image` from the one on the wrist, and the object's pose from the one at the table."""

import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from robo_rl.errors import InputError, first_line
from robo_rl.policy.metadata import OBJECT_POSE, Metadata, object_size
from robo_rl.settings import Doc
from robo_rl.vision.cameras import Camera, Source
from robo_rl.vision.images import as_input, prepared
from robo_rl.vision.pinhole import Pinhole

if TYPE_CHECKING:
    from robo_rl.vision.markers import MarkedBox


@dataclass(frozen=True)
class SightOptions:
    wrist: Annotated[str | None, Doc("the camera that gives `image`: a number, a device or a video file")] = None
    table: Annotated[str | None, Doc("the camera that finds the object by its markers")] = None
    calibration: Annotated[str | None, Doc("of that camera, from 'robo-rl calibrate-camera'")] = None
    frame_timeout: Annotated[float, Doc("age at which a camera's last frame trips, s", 0.02, 10)] = 0.5
    object_timeout: Annotated[float, Doc("for which a hidden object is taken to stay put, s", 0.02, 600)] = 5.0


def marked_box(metadata: Metadata) -> "MarkedBox":
    from robo_rl.vision.markers import MarkedBox  # late: SciPy is slow to import

    size = object_size(metadata.sensors)
    if not size or not all(1e-3 < side < 10 for side in size):
        raise InputError("the policy file does not state an object's size. Give a policy that senses 'object_pos'")
    return MarkedBox(np.array(size, float))


class Sight:
    """Cameras run in the policy's process, on threads of their own. `read` never waits for them."""

    def __init__(self, options: SightOptions, metadata: Metadata, own: Source | None = None) -> None:
        """`own` gives `image`, in place of a camera on the wrist."""
        if bool(options.table) != bool(options.calibration):
            raise InputError("--sight.table and --sight.calibration go together. Give both")
        self.options = options
        self.inputs = ("image",) * bool(options.wrist or own) + OBJECT_POSE * bool(options.table)
        self._object: tuple[float, Any] = (-np.inf, None)
        self._closed = threading.Event()
        self._failure = ""
        with ExitStack() as undo:
            pinhole = Pinhole.read(Path(options.calibration)) if options.calibration else None
            sources = {"wrist": options.wrist, "table": options.table}
            self.cameras: dict[str, Source] = {
                name: undo.enter_context(closing(Camera(source))) for name, source in sources.items() if source
            }
            if own:
                self.cameras["wrist"] = undo.enter_context(closing(own))
            if pinhole:
                if (shape := self.cameras["table"].latest[1].shape[1::-1]) != (pinhole.width, pinhole.height):
                    raise InputError(
                        f"camera {options.table} gives {shape[0]} by {shape[1]} pixels, and was calibrated at "
                        f"{pinhole.width} by {pinhole.height}. Calibrate it again"
                    )
                threading.Thread(target=self._track, args=(marked_box(metadata), pinhole), daemon=True).start()
            self._undo = undo.pop_all()

    def _track(self, box: "MarkedBox", pinhole: Pinhole) -> None:
        handled = 0.0
        try:
            while not self._closed.wait(0.01):
                taken, frame = self.cameras["table"].latest
                if taken != handled and (pose := box.locate(frame, pinhole)):
                    self._object = taken, pose
                handled = taken
        except Exception as error:
            self._failure = f"finding the markers failed: {first_line(error)}"

    def fault(self, needs_object: bool = True) -> str | None:
        now = time.monotonic()
        for camera in self.cameras.values():
            if (age := now - camera.latest[0]) > self.options.frame_timeout:
                return f"stale input: {camera.name} last gave a frame {age:.1f} s ago"
        if needs_object and self.options.table and now - self._object[0] > self.options.object_timeout:
            unseen = f"stale input: no marker of the object was seen in {self.options.object_timeout:g} s"
            return self._failure or unseen
        return None

    def is_object_hidden(self) -> bool:
        """Whether its pose is a remembered one."""
        return bool(self.options.table) and time.monotonic() - self._object[0] > self.options.frame_timeout

    def read(self, image_size: int | None) -> dict[str, Any]:
        """The newest of each input, without a batch axis. The object is left out until it has been seen."""
        found = dict(zip(OBJECT_POSE, self._object[1] or (), strict=False))
        if image_size and "wrist" in self.cameras:
            found["image"] = as_input(prepared(self.cameras["wrist"].latest[1], image_size))
        return found

    def close(self) -> None:
        self._closed.set()
        self._undo.close()
