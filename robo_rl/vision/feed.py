"""A camera that a driver has. Its frames cross to the policy's process in shared memory, and neither side waits."""

import os
import time

import numpy as np

from robo_rl.errors import InputError
from robo_rl.vision.cameras import FIRST_FRAME, Pixels

SLOTS = 4  # frames in the ring, so that the one being read is not the one being written
HEADER = np.dtype([("count", "i8"), ("height", "i8"), ("width", "i8"), ("taken", "f8", SLOTS)])


def _ring(path: str, height: int, width: int) -> Pixels:
    return np.memmap(path, np.uint8, "r+", HEADER.itemsize, (SLOTS, height, width, 3))


class Feed:
    """A driver's own camera. Give its `path` in `Hardware.cameras`, and `show` it each new frame."""

    def __init__(self, name: str, height: int, width: int) -> None:
        self.name = name
        file = os.memfd_create("robo-rl camera")  # it goes with the process, however that ends
        os.ftruncate(file, HEADER.itemsize + SLOTS * height * width * 3)
        self.path = f"/proc/{os.getpid()}/fd/{file}"
        self._header = np.memmap(self.path, HEADER, "r+", shape=1)
        self._header["height"], self._header["width"] = height, width
        self._frames = _ring(self.path, height, width)

    def show(self, rgb: Pixels) -> None:
        """`rgb` is bytes by row, column and colour."""
        if (rgb.shape, rgb.dtype) != (shape := self._frames.shape[1:], np.uint8):
            raise InputError(f"camera '{self.name}' gives {rgb.dtype} of shape {rgb.shape}, not bytes of shape {shape}")
        slot = (self._header["count"][0] + 1) % SLOTS
        self._frames[slot] = rgb
        self._header["taken"][0, slot] = time.monotonic()
        self._header["count"] += 1


class FedCamera:
    """The `Source` at the other end of a `Feed`."""

    def __init__(self, path: str, name: str) -> None:
        self.name = name
        self._header = np.memmap(path, HEADER, "r", shape=1)
        self._frames = _ring(path, int(self._header["height"][0]), int(self._header["width"][0]))
        self._copied: tuple[int, float, Pixels] = (0, 0.0, self._frames[0])
        end = time.monotonic() + FIRST_FRAME
        while not self._header["count"][0]:
            if time.monotonic() > end:
                raise InputError(f"{name} gives no picture. Check the driver's settings for it")
            time.sleep(0.01)

    @property
    def latest(self) -> tuple[float, Pixels]:
        copied = self._copied
        while (count := int(self._header["count"][0])) != copied[0]:
            newest = count, float(self._header["taken"][0, count % SLOTS]), np.array(self._frames[count % SLOTS])
            if self._header["count"][0] - count < SLOTS - 1:  # or the writer has come round to it meanwhile
                self._copied = copied = newest
                break
        return copied[1:]

    def close(self) -> None:
        pass
