"""What cameras give a policy: `image`, each `image_NAME`, and the object's pose from the camera at the table."""

import re
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from robo_rl.errors import InputError, first_line, refusing
from robo_rl.policy.metadata import NAMED_IMAGE, OBJECT_POSE, Metadata, frame_size, named_images, object_size
from robo_rl.policy.runtime import Policy
from robo_rl.settings import Doc
from robo_rl.vision.cameras import Camera, Pixels, Source
from robo_rl.vision.feed import FedCamera
from robo_rl.vision.images import as_input, prepared, scaled
from robo_rl.vision.pinhole import Pinhole

if TYPE_CHECKING:
    from robo_rl.vision.markers import MarkedBox

ON_ROS, OF_DRIVER = "ros:", "driver:"  # before a topic; before the name of a camera that the driver has
ASPECT_SLACK = 0.03


@dataclass(frozen=True)
class SightOptions:
    cameras: Annotated[
        tuple[str, ...] | None,
        Doc("NAME=SOURCE for each `image_NAME`. A source is a number, a device, a video, ros:TOPIC or driver:CAMERA"),
    ] = None
    wrist: Annotated[str | None, Doc("the source of `image`")] = None
    table: Annotated[str | None, Doc("the source that finds the object by its markers")] = None
    calibration: Annotated[str | None, Doc("of that camera, from 'robo-rl calibrate-camera'")] = None
    frame_timeout: Annotated[float, Doc("age at which a camera's last frame trips, s", 0.02, 10)] = 0.5
    object_timeout: Annotated[float, Doc("for which a hidden object is taken to stay put, s", 0.02, 600)] = 5.0

    def sources(self) -> dict[str, str]:
        """By the keys of `Sight.cameras`."""
        found = {key: source for key, source in (("wrist", self.wrist), ("table", self.table)) if source}
        for word in self.cameras or ():
            if not (match := re.fullmatch(r"(\w+)=(.+)", word)):
                raise InputError(f"--sight.cameras has '{word}'. Write each like front=0 or top=ros:/image_raw")
            if (key := NAMED_IMAGE + match[1]) in found:
                raise InputError(f"--sight.cameras names '{match[1]}' twice. Remove one")
            found[key] = match[2]
        return found


def marked_box(metadata: Metadata) -> "MarkedBox":
    from robo_rl.vision.markers import MarkedBox  # late: SciPy is slow to import

    size = object_size(metadata.sensors)
    if not size or not all(1e-3 < side < 10 for side in size):
        raise InputError("the policy file does not state an object's size. Give a policy that senses 'object_pos'")
    return MarkedBox(np.array(size, float))


def open_camera(source: str, name: str) -> Source:
    """A number, a device, a video file or a ROS topic. `name` is for messages."""
    if not source.startswith(ON_ROS):
        return Camera(source, name)
    with refusing(f"{name} needs ROS 2 and OpenCV", "Source ROS's setup file, and see 'robo-rl list'", (ImportError,)):
        from robo_rl.drivers.ros_camera import RosCamera
    return RosCamera(source.removeprefix(ON_ROS), name)


def _label(key: str, source: str) -> str:
    return f"camera '{key.removeprefix(NAMED_IMAGE)}' ({source})"


class Sight:
    """Cameras run beside the policy, on threads of their own or in the driver. Nothing here waits for a frame.

    The keys of `cameras` are `wrist`, which gives `image`; `table`; and each `image_NAME`.
    """

    def __init__(self, options: SightOptions, metadata: Metadata, own: Source | None = None) -> None:
        """`own` gives `image`, in place of a camera on the wrist."""
        self.options = options
        self.cameras: dict[str, Source] = {}
        self._metadata = metadata
        self._shapes: dict[str, tuple[int, ...]] = {}  # of each camera's first frame
        self._object: tuple[float, Any] = (-np.inf, None)
        self._closed = threading.Event()
        self._failure = ""
        self._undo = ExitStack()
        self._undo.callback(self._closed.set)
        with ExitStack() as undo:
            undo.callback(self.close)
            if own:
                self._add("wrist", own)
            if bool(options.table) != bool(options.calibration):
                raise InputError("--sight.table and --sight.calibration go together. Give both")
            self._pinhole = Pinhole.read(Path(options.calibration)) if options.calibration else None
            for key, source in options.sources().items():
                if not source.startswith(OF_DRIVER):
                    self._add(key, open_camera(source, _label(key, source)))
            undo.pop_all()

    def add_drivers(self, feeds: Mapping[str, str]) -> None:
        """`feeds` are `Hardware.cameras`. Each gives the input of its name, unless the options say otherwise."""
        sources = self.options.sources()
        unasked = {NAMED_IMAGE + name: OF_DRIVER + name for name in feeds if OF_DRIVER + name not in sources.values()}
        for key, source in (unasked | sources).items():
            if source.startswith(OF_DRIVER):
                if (name := source.removeprefix(OF_DRIVER)) not in feeds:
                    raise InputError(f"the driver has no camera '{name}'. It has: {', '.join(feeds) or 'none'}")
                self._add(key, FedCamera(feeds[name], _label(key, source)))

    def _add(self, key: str, camera: Source) -> None:
        self.cameras[key] = self._undo.enter_context(closing(camera))
        self._shapes[key] = height, width, _ = camera.latest[1].shape
        if key == "table" and (pinhole := self._pinhole):
            if (width, height) != (pinhole.width, pinhole.height):
                raise InputError(
                    f"{camera.name} gives {width} by {height} pixels, and was calibrated at "
                    f"{pinhole.width} by {pinhole.height}. Calibrate it again"
                )
            threading.Thread(target=self._track, args=(marked_box(self._metadata), pinhole), daemon=True).start()

    @property
    def inputs(self) -> tuple[str, ...]:
        has_wrist = bool(self.options.wrist) or "wrist" in self.cameras
        return ("image",) * has_wrist + OBJECT_POSE * bool(self.options.table) + (*named_images(self.cameras),)

    def require(self, policy: Policy) -> None:
        """That each of its named cameras is there, with frames of the shape that it learned from."""
        for key in named_images(policy.inputs):
            if key not in self.cameras:
                name = key.removeprefix(NAMED_IMAGE)
                others = ", ".join(each.removeprefix(NAMED_IMAGE) for each in named_images(self.cameras))
                raise InputError(
                    f"the policy needs the camera '{name}'{f', and there is only {others}' * bool(others)}. "
                    f"Give --sight.cameras {name}=SOURCE"
                )
            height, width, _ = self._shapes[key]
            wanted = frame_size(policy.metadata.sensors, key, policy.inputs[key])
            if abs(width / height * wanted[1] / wanted[0] - 1) > ASPECT_SLACK:
                raise InputError(
                    f"{self.cameras[key].name} gives {width} by {height} pixels, and the policy learned from "
                    f"{wanted[0]} by {wanted[1]}. Set the camera to those proportions"
                )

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
        for key, camera in self.cameras.items():
            taken, frame = camera.latest
            if (age := now - taken) > self.options.frame_timeout:
                return f"stale input: {camera.name} last gave a frame {age:.1f} s ago"
            if frame.shape != self._shapes[key]:
                return f"{camera.name} has changed its size, to {frame.shape[1]} by {frame.shape[0]} pixels"
        if needs_object and self.options.table and now - self._object[0] > self.options.object_timeout:
            unseen = f"stale input: no marker of the object was seen in {self.options.object_timeout:g} s"
            return self._failure or unseen
        return None

    def is_object_hidden(self) -> bool:
        """Whether its pose is a remembered one."""
        return bool(self.options.table) and time.monotonic() - self._object[0] > self.options.frame_timeout

    def frames(self) -> dict[str, Pixels]:
        """Each camera's newest, at full size. A frame is never overwritten, so it can be kept."""
        return {key: camera.latest[1] for key, camera in self.cameras.items()}

    def read(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
        """The images among these inputs, and the object's pose once it has been seen. None has a batch axis."""
        found = dict(zip(OBJECT_POSE, self._object[1] or (), strict=False))
        if "image" in shapes and "wrist" in self.cameras:
            found["image"] = as_input(prepared(self.cameras["wrist"].latest[1], shapes["image"][-1]))
        for key in named_images(shapes):
            found[key] = as_input(scaled(self.cameras[key].latest[1], *shapes[key][1:]))
        return found

    def close(self) -> None:
        self._undo.close()
