"""A camera through OpenCV. A thread keeps its newest frame, so that nobody waits for one."""

import threading
import time
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError

Pixels = NDArray[np.uint8]
FIRST_FRAME = 5.0  # s to wait for it


class Source(Protocol):
    name: str

    @property
    def latest(self) -> tuple[float, Pixels]:
        """The newest frame's `time.monotonic()`, and its RGB by row and column."""

    def close(self) -> None: ...


class Camera:
    """`source` is a camera's number or device, or a video file, which plays in real time and then stops."""

    latest: tuple[float, Pixels]

    def __init__(self, source: str, name: str) -> None:
        import cv2

        self.name = name
        self._is_file = Path(source).is_file()
        if not (source.isdecimal() or Path(source).exists()):
            raise InputError(
                f"{self.name} is no number, device or video file. Give one such as 0, /dev/video0 or ros:/TOPIC"
            )
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._capture = cv2.VideoCapture(int(source[:6]) if source.isdecimal() else str(Path(source).absolute()))
        self._capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        self._period = 1 / max(self._capture.get(cv2.CAP_PROP_FPS), 1) if self._is_file else 0.0
        self._closed = threading.Event()
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._follow, name=self.name, daemon=True)
        self._thread.start()
        if not self._started.wait(FIRST_FRAME) or not hasattr(self, "latest"):
            self.close()
            raise InputError(f"{self.name} gives no picture. Check that it is connected, and that nothing else uses it")

    def _follow(self) -> None:
        while not self._closed.is_set():
            arrived, frame = self._capture.read()
            if arrived:
                self.latest = time.monotonic(), np.ascontiguousarray(frame[..., ::-1], np.uint8)
            self._started.set()
            self._closed.wait(self._period if arrived else 0.05)
        self._capture.release()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1.0)
