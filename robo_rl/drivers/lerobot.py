"""Any LeRobot robot or teleoperator. LeRobot runs in a process of its own, as its calls may block for any time."""

import select
import socket
import subprocess
import time
from dataclasses import asdict, dataclass
from typing import Annotated

from robo_rl import links
from robo_rl.drivers.driver import Command, Driver, Hardware, Reading
from robo_rl.errors import InputError
from robo_rl.settings import Doc

PROCESS = "robo_rl.drivers.lerobot_process"
CONNECT_TIMEOUT, ENABLE_TIMEOUT, EXIT_TIMEOUT = 50.0, 10.0, 2.0  # s, each within the watchdog's own


@dataclass(frozen=True)
class LeRobotOptions:
    type: Annotated[str | None, Doc("LeRobot's --robot.type, such as so101_follower")] = None
    config: Annotated[tuple[str, ...] | None, Doc("its other --robot settings, such as port=/dev/ttyACM0 id=arm")] = (
        None
    )
    joints: Annotated[str | None, Doc("a YAML file of units and limits, for a robot that is no SO-100 or SO-101")] = (
        None
    )
    rate: Annotated[float, Doc("of readings and commands, at most, Hz", 1, 500)] = 60.0
    trust_connect: Annotated[bool, Doc("allow a connect() that is not known to leave the motors alone")] = False
    release: Annotated[bool, Doc("at the end, call LeRobot's disconnect(), after which most arms fall")] = False


class LeRobotDriver(Driver):
    Options = LeRobotOptions
    family = "robots"  # LeRobot's package
    process: "subprocess.Popen[bytes] | None" = None
    _enabling = False
    _fault = ""

    def connect(self) -> Hardware:
        if not self.options.type:
            raise InputError("the lerobot driver needs --type, such as so101_follower, and its settings as --config")
        self.link, theirs = links.pair()
        with theirs:
            self.process = links.spawn(PROCESS, {"family": self.family, "options": asdict(self.options)}, link=theirs)
        if not select.select([self.link], [], [], CONNECT_TIMEOUT)[0]:
            raise InputError(f"{self.options.type} did not connect in {CONNECT_TIMEOUT:g} s. Check it with LeRobot")
        answer = self._hear()
        if "refusal" in answer:
            raise InputError(answer["refusal"])
        self.notes += answer["notes"]
        return Hardware(**answer["hardware"])

    def _hear(self) -> links.Message:
        if (message := links.hear(self.link)) is None:
            raise InputError("LeRobot's process has ended. Start anew")
        return message

    def read(self, reading: Reading) -> None:
        faults = []
        while select.select([self.link], [], [], 0)[0]:
            news = self._hear()
            if "taken" in news:
                reading.joint_pos[:], reading.joint_vel[:], reading.heard[:] = news["pos"], news["vel"], news["taken"]
            if "enabled" in news:
                self._enabling = False
            faults.append(news["fault"])
        if faults:  # one that has passed since the last tick still counts
            reading.fault = self._fault = next(filter(None, faults), "")
            reading.errors += sum(map(bool, faults))
        if self._enabling:  # LeRobot reads nothing while it sets the motors up. The ramp waits for a later sample
            reading.heard[:] = time.monotonic()

    def enable(self) -> None:
        links.tell(self.link, {"enable": True})
        self._enabling = True
        end = time.monotonic() + ENABLE_TIMEOUT
        try:
            while self._enabling:
                if time.monotonic() > end:
                    raise InputError(f"LeRobot did not set the motors up in {ENABLE_TIMEOUT:g} s. Check the robot")
                self.wait(0.02)
        finally:
            self._enabling = False

    def write(self, command: Command) -> None:
        links.tell(self.link, {"target": command.joint_target.tolist()})

    def silence(self, source: str) -> str:
        return self._fault or "Its call for a reading does not return. Check it with LeRobot"

    def close(self) -> None:
        if self.process:
            links.tell(self.link, {"close": True})
            self.link.shutdown(socket.SHUT_WR)
            try:
                self.process.wait(EXIT_TIMEOUT)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.link.close()


class LeRobotLeader(LeRobotDriver):
    """A teleoperator, whose actions are read as its joints' positions."""

    family = "teleoperators"
