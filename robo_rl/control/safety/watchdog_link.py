"""The watchdog, as the policy's process sees it: starts it, passes requests on, and replaces it if it fails.

It listens on a thread of its own, so a trip is heard even while the policy hangs.
"""

import queue
import select
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from robo_rl import links
from robo_rl.errors import InputError

WATCHDOG = "robo_rl.control.safety.watchdog"
CONNECT_TIMEOUT, REQUEST_TIMEOUT, EXIT_TIMEOUT = 60.0, 30.0, 5.0  # s
PING_INTERVAL = 0.25  # s
PING_TIMEOUT = 0.75  # s, beyond the policy's time-out and period, after which the watchdog counts as hung
ENDED = "the run was ended"
CALM = {"balancing": False, "ending": "", "warning": "", "switching": "", "fallen": False}


class WatchdogLink:
    """`event` is the newest change of mode. `ticks` carries the frames, and closes when the watchdog is gone."""

    def __init__(self, setup: links.Message, log: socket.socket) -> None:
        self.setup = setup
        self.log = log
        self.event: links.Message = {"mode": "passive", "cause": "", "trips": 0, "tripped": False} | CALM
        self.event |= dict.fromkeys(("skill", "next"), setup["acts"][0]["name"])
        self.event |= {"done": False, "refusal": "", "falls": 0}
        self._replies: queue.SimpleQueue[links.Message] = queue.SimpleQueue()
        self._one_request = threading.Lock()
        self._requests = 0
        self._arming = False
        self._listening = False
        self._ended = threading.Event()
        self.ticks, theirs = links.pair()
        try:
            self.ready = self._spawn(theirs, rescue=None)
        except BaseException:
            self.ticks.close()
            raise

    def listen(self, on_change: Callable[[], None], last_frame: Callable[[], list[float]] | None) -> None:
        """A robot that follows its last command needs `last_frame`, for another watchdog to go on from."""
        self._on_change = on_change
        self._last_frame = last_frame
        self._listening = True
        threading.Thread(target=self._follow, name="robo-rl watchdog link", daemon=True).start()

    def tell(self, step: str, **content: Any) -> None:
        """Doesn't wait."""
        links.tell(self._talk, {"id": 0, "step": step, **content})

    def request(self, step: str, **content: Any) -> None:
        with self._one_request:
            self._requests += 1
            self._arming |= step == "arm"
            self.tell(step, id=self._requests, trips=self.event["trips"], **content)
            end = time.monotonic() + REQUEST_TIMEOUT
            while not self._ended.is_set() and time.monotonic() < end:
                with suppress(queue.Empty):
                    if (reply := self._replies.get(timeout=0.05))["reply"] == self._requests:
                        self._arming = False
                        if reply["refusal"]:
                            raise InputError(reply["refusal"])
                        return
        self.tell("stop", cause="the watchdog did not answer")
        raise InputError(f"cannot {step}: {self.event['cause'] or 'the watchdog did not answer'}. Start anew")

    def close(self) -> None:
        """Returns once the robot is safe. Not even Ctrl-C cuts that short, as a rescue may be under way."""
        self.tell("end", cause=ENDED)
        while self._listening and not self._ended.is_set():
            with suppress(KeyboardInterrupt):
                self._ended.wait()
        self._release()

    def _spawn(self, ticks: socket.socket, rescue: links.Message | None) -> links.Message:
        self._talk, talk = links.pair()
        with talk, ticks:
            self.process = links.spawn(WATCHDOG, self.setup | {"rescue": rescue}, talk=talk, ticks=ticks, log=self.log)
        try:
            self._talk.settimeout(CONNECT_TIMEOUT)
            while (answer := links.hear(self._talk)) and "mode" in answer:
                pass
            self._talk.settimeout(None)
            if not answer:
                raise InputError("the driver ended while connecting. See its error above")
            if "hardware" not in answer:
                raise InputError(answer["refusal"])
        except BaseException as error:
            self._release()
            if isinstance(error, TimeoutError):
                raise InputError(f"the driver did not connect in {CONNECT_TIMEOUT:g} s. Check the robot") from None
            raise
        return answer

    def _release(self) -> None:
        self._talk.close()
        self._await_exit()

    def _await_exit(self) -> None:
        try:
            self.process.wait(EXIT_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _follow(self) -> None:
        try:
            if not self._hear_until_it_closes():
                self._rescue("the watchdog's process hung")
            elif self.event["mode"] != "safe" or self.event["ending"] or self.process.poll():
                self._rescue("the watchdog's process died")
        finally:
            self._ended.set()

    def _hear_until_it_closes(self) -> bool:
        """False if it hangs instead."""
        patience = PING_TIMEOUT + self.setup["safety"]["policy_timeout"] + 1 / self.setup["terms"]["control_hz"]
        while True:
            if not self._has_news(PING_INTERVAL):
                self.tell("ping")
                # A driver may take its time to enable the motors.
                if not (self._has_news(patience) or (self._arming and self._has_news(REQUEST_TIMEOUT))):
                    return False
            if (message := links.hear(self._talk)) is None:
                return True
            if "reply" not in message:
                self.event = message
                self._on_change()
            elif message["reply"]:
                self._replies.put(message)

    def _has_news(self, timeout: float) -> bool:
        return bool(select.select([self._talk], [], [], timeout)[0])

    def _rescue(self, cause: str) -> None:
        """The robot still follows the last command of a watchdog that failed, so a new one makes it safe."""
        self.process.kill()
        self._release()
        if self._last_frame and (self._arming or self.event["mode"] != "passive" or self.event["trips"]):
            unread, ticks = links.pair()
            try:
                with unread:
                    self._spawn(ticks, {"cause": cause, "frame": self._last_frame()})
                    self._await_exit()
            except InputError as error:
                cause += f", and THE ROBOT COULD NOT BE MADE SAFE: {error}"
        event = {"mode": "safe", "cause": cause, "trips": -1, "tripped": True, "time": time.monotonic()}
        self.event = self.event | event | CALM
        links.tell(self.log, event)
        self._on_change()
