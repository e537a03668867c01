"""What the operator moves by hand: an SO-101 leader arm, two of them, or a LeRobot teleoperator. It is only read."""

import threading
import time
from collections.abc import Sequence

import numpy as np

from robo_rl.control.fit import places
from robo_rl.drivers import driver_class
from robo_rl.drivers.driver import Array, Driver, Reading, Wanted
from robo_rl.drivers.lerobot import LeRobotLeader, LeRobotOptions
from robo_rl.drivers.pair import PairDriver, PairOptions
from robo_rl.errors import InputError

STALE = 0.3  # s
LEROBOT = "lerobot:"  # before a teleoperator's type


def _driver(source: str, calibration: str | None, config: Sequence[str], wanted: Wanted) -> Driver:
    if source.startswith(LEROBOT):
        return LeRobotLeader(LeRobotOptions(source.removeprefix(LEROBOT), (*config,), calibration), wanted)
    if config:
        raise InputError("--leader-config is for a leader such as lerobot:so101_leader. Leave it out")
    if not calibration:
        raise InputError("--leader needs --leader-calibration. 'robo-rl calibrate' makes that file")
    ports, files = source.split(","), calibration.split(",")
    if not len(ports) == len(files) <= 2:
        raise InputError("--leader and --leader-calibration take one arm's each, or two as LEFT,RIGHT. Make them agree")
    if len(ports) == 1:
        kind = driver_class("feetech")
        return kind(kind.Options(source, calibration), wanted)
    arms = [("feetech", f"port={port}", f"calibration={file}") for port, file in zip(ports, files, strict=True)]
    return PairDriver(PairOptions(*arms), wanted)


class Leader:
    def __init__(self, source: str, calibration: str | None, joints: list[str], config: Sequence[str] = ()) -> None:
        """The arguments are `--leader`, `--leader-calibration`, the robot's joints and `--leader-config`."""
        self._driver = _driver(source, calibration, config, Wanted(joints, "servo", {}, [], {}, ""))
        try:
            hardware = self._driver.connect()
            self._order = places(joints, hardware.joints)
        except InputError as error:
            self._driver.close()
            raise InputError(f"the leader arm: {error}") from None
        self._reading = Reading(*np.zeros((11, len(hardware.joints))))
        self._reading.heard = np.zeros(len(hardware.sources))
        self._latest = (-np.inf, np.zeros(len(joints)))
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="leader", daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        reading = self._reading
        while not self._closed.wait(0.02):
            try:
                self._driver.read(reading)
            except (OSError, InputError):
                continue  # it goes stale
            if np.isfinite(reading.joint_pos).all():
                self._latest = reading.heard.min(), reading.joint_pos[self._order]

    def joints(self) -> Array | None:
        """In SI, in the robot's order. None if any of it has gone silent."""
        heard, joints = self._latest
        return joints if time.monotonic() - heard < STALE else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._driver.close()
