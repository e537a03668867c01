"""The process that calls LeRobot. It sends the newest target, reads, and reports, until its driver is gone."""

import os
import select
import signal
import socket
import sys
import time
from dataclasses import asdict

import numpy as np

from robo_rl import links
from robo_rl.drivers.driver import Array
from robo_rl.drivers.lerobot import LeRobotOptions
from robo_rl.drivers.lerobot_config import built
from robo_rl.drivers.lerobot_device import Device
from robo_rl.errors import InputError, first_line


def _orders(link: socket.socket, patience: float) -> links.Message:
    """All that wait, as one. Of the targets only the newest is left, so a call that hung has no backlog to play."""
    orders: links.Message = {}
    while "gone" not in orders and select.select([link], [], [], 0 if orders else patience)[0]:
        orders |= links.hear(link) or {"gone": True}
    return orders


def _cause(error: Exception) -> str:
    if isinstance(error, EOFError):  # our standard input is empty
        return "LeRobot asked a question, which nobody can answer here. Run lerobot-calibrate first"
    return (
        str(error) if isinstance(error, InputError) else f"LeRobot raised {type(error).__name__}: {first_line(error)}"
    )


def serve(device: Device, link: socket.socket) -> None:
    earlier: tuple[float, Array] | None = None
    while True:
        orders = _orders(link, 1 / device.options.rate)
        news: links.Message = {"fault": ""}
        try:
            if "enable" in orders:
                news["enabled"] = True
                device.enable()
            if "target" in orders:
                device.send(np.array(orders["target"]))
        except Exception as error:
            news["fault"] = _cause(error)
        if "close" in orders or "gone" in orders:
            device.close(is_asked="close" in orders)
            return
        try:
            taken = time.monotonic()  # before the call, which may be slow to return what it read
            pos = device.read()
            vel = (pos - earlier[1]) / max(taken - earlier[0], 0.01) if earlier else np.zeros_like(pos)
            earlier = taken, pos
            news |= {"taken": taken, "pos": pos.tolist(), "vel": vel.tolist()}
            news["fault"] = news["fault"] or device.fault()
        except Exception as error:
            news["fault"] = news["fault"] or _cause(error)
        links.tell(link, news)


def main() -> None:
    setup, sockets = links.spawned()
    link = sockets["link"]
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # it must outlast the watchdog's safe commands
        signal.signal(ending, signal.SIG_IGN)
    options = LeRobotOptions(**setup["options"])
    try:
        own = built(setup["family"], str(options.type), options.config or ())
        device = Device(own, options, leads=setup["family"] == "teleoperators")
        links.tell(link, {"hardware": asdict(device.connect()), "notes": device.notes})
        serve(device, link)
    except Exception as error:
        links.tell(link, {"refusal": _cause(error), "fault": _cause(error)})
    finally:
        sys.stdout.flush()
        os._exit(0)  # a LeRobot object that is collected disconnects, and lets its arm fall


if __name__ == "__main__":
    main()
