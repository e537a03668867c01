"""A leader arm: a second SO-101 that the operator moves by hand. It is only read."""

import threading
import time

import numpy as np

from robo_rl.control.fit import places
from robo_rl.drivers.driver import Array, Reading, Wanted
from robo_rl.drivers.feetech import FeetechDriver, FeetechOptions
from robo_rl.errors import InputError

STALE = 0.3  # s


class Leader:
    def __init__(self, port: str, calibration: str | None, joints: list[str]) -> None:
        if not calibration:
            raise InputError("--leader needs --leader-calibration. 'robo-rl calibrate' makes that file")
        self._driver = FeetechDriver(FeetechOptions(port, calibration), Wanted(joints, "servo", {}, [], {}, ""))
        try:
            self._order = places(joints, self._driver.connect().joints)
        except InputError as error:
            self._driver.close()
            raise InputError(f"the leader arm: {error}") from None
        self._latest = (-np.inf, np.zeros(len(joints)))
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="leader", daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        reading = Reading(*np.zeros((11, len(self._driver.ids))))
        while not self._closed.wait(0.02):
            try:
                self._driver.read(reading)
            except (OSError, InputError):
                continue  # it goes stale
            self._latest = reading.heard.min(), reading.joint_pos[self._order]

    def joints(self) -> Array | None:
        """None if it has gone silent."""
        heard, joints = self._latest
        return joints if time.monotonic() - heard < STALE else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._driver.close()
