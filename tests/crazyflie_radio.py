"""A Crazyflie as cflib sees it: CRTP in UDP datagrams on loopback. A point that trails the setpoint is its flight.

It keeps the time for the script (see `crazyflie_clock.py`), so that a stalled machine changes nothing in a flight.
"""

import math
import re
import select
import socket
import struct
import threading
import time
from collections import namedtuple

import numpy as np

from support import ROOT

FIRMWARE = ROOT / "hardware/firmware"
GLUE = (FIRMWARE / "crazyflie/controller_robo_rl.c").read_text()
HEADER = (FIRMWARE / "core/flight.h").read_text()


def enum(source, name):
    body = re.search(rf"typedef enum \{{([^}}]*)\}} {name};", re.sub(r"(?s)/\*.*?\*/", "", source))[1]
    assert "=" not in body
    return {word: number for number, word in enumerate(re.findall(r"\b[A-Z]+_(\w+)", body))}


PILOT, MODE, REASON = enum(GLUE, "pilot_t"), enum(HEADER, "flight_mode"), enum(HEADER, "flight_reason")
OUR_PARAMETERS = [f"roboRl.{name}" for name in re.findall(r"PARAM_ADD\(PARAM_UINT8, (\w+)", GLUE)]
OUR_LOG = {f"roboRl.{name}": kind for kind, name in re.findall(r"LOG_ADD\(LOG_(\w+), (\w+)", GLUE)}
FLOATS = [f"stateEstimate.{name}" for name in ("x", "y", "z", "yaw")] + [f"kalman.varP{axis}" for axis in "XYZ"]
LOG = dict.fromkeys([*FLOATS, "pm.vbat"], "FLOAT") | {"pm.state": "INT8", "supervisor.info": "UINT16"} | OUR_LOG
LOG_TYPES = {"UINT8": 1, "UINT16": 2, "INT8": 4, "FLOAT": 7}
FORMATS = {1: "B", 2: "H", 4: "b", 7: "f"}
PARAM_UINT8 = 8

PARAMETERS, MEMORY, LOGGING, SETPOINTS, SUPERVISOR, PLATFORM, LINK = 2, 4, 5, 7, 9, 13, 15
CLOCK = 11  # a port that the firmware leaves free
CAN_ARM, ARMED, AUTO_ARMS, CAN_FLY, FLYING, TUMBLED, LOCKED, CRASHED = (1 << bit for bit in range(8))
STOPS_TO_LAND = 25  # the firmware takes 2 s without thrust to count a craft as landed
START, HEADING = np.array([1.0, -2.0, 0.25]), 120.0  # m, degrees

Sent = namedtuple("Sent", "time pos vel acc yaw")


def unpacked_yaw(word):
    """Two bits name the largest of x, y, z and w; the others follow with a sign and nine bits each."""
    fields = [word >> shift & 1023 for shift in (20, 10, 0)]
    parts = [(field & 511) / 511 / math.sqrt(2) * (-1 if field & 512 else 1) for field in fields]
    parts.insert(word >> 30, math.sqrt(1 - sum(part**2 for part in parts)))
    assert parts[:2] == [0, 0]
    return math.degrees(math.remainder(2 * math.atan2(parts[2], parts[3]), math.tau))


class MockCrazyflie:
    """`parameters` and `log` replace its values, and None removes a parameter. `events` maps a count of setpoints
    received to a function of the mock."""

    def __init__(self, parameters=(), log=(), events=(), brushless=False, refusal=None, variance_growth=0.0):
        stock = {"stabilizer.controller": 6, "stabilizer.estimator": 2, "kalman.resetEstimation": 0}
        stock |= {"deck.bcFlow2": 1, "deck.bcLighthouse4": 0}
        merged = stock | dict.fromkeys(OUR_PARAMETERS, 1) | dict(parameters)
        self.parameters = {name: value for name, value in merged.items() if value is not None}
        self.log = dict.fromkeys(LOG, 0) | {"pm.vbat": 4.1, "stateEstimate.yaw": HEADING}
        self.log |= {"supervisor.info": CAN_ARM if brushless else ARMED | AUTO_ARMS | CAN_FLY} | dict(log)
        self.events, self.refusal, self.variance_growth = dict(events), refusal, variance_growth
        self.position, self.drift, self.silent = START.copy(), np.zeros(3), False
        self.setpoints, self.pilots, self.arming, self.stops, self.stopped_at = [], set(), [], 0, None
        self.blocks, self.periods, self.due = {}, {}, {}
        self.now = 0.0  # s
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.uri = f"udp://127.0.0.1:{self.socket.getsockname()[1]}"
        self.thread, self.running = threading.Thread(target=self.serve), True

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.running = False
        self.thread.join()
        self.socket.close()

    def set_core(self, pilot, mode, reason="NO_REASON"):
        self.log |= {"roboRl.pilot": PILOT[pilot], "roboRl.mode": MODE[mode], "roboRl.reason": REASON[reason]}
        self.pilots.add(pilot)

    def hang_up(self):
        """It keeps its port, but the system refuses packets from anyone else."""
        self.silent = True
        self.socket.connect(self.socket.getsockname())

    def send(self, port, channel, data):
        assert len(data) <= 30
        self.socket.sendto(bytes([port << 4 | channel]) + data, self.peer)

    def serve(self):
        while True:
            running = self.running
            while select.select([self.socket], [], [], 0)[0]:
                packet, self.peer = self.socket.recvfrom(64)
                port, channel = packet[0] >> 4, packet[0] & 3
                if (reply := self.answer(port, channel, packet[1:])) is not None:
                    self.send(port, channel, reply)
            if not running:
                return
            select.select([self.socket], [], [], 0.1)

    def pass_time(self, seconds):
        """On the ground it takes that long, as cflib's own threads are setting parameters there."""
        if not self.setpoints or self.stops:
            time.sleep(seconds)
        self.now += seconds
        self.send_logs()

    def send_logs(self):
        now = round(self.now * 1000)
        for block, period in self.periods.items():
            if now >= self.due.get(block, 0) and not self.silent:
                self.due[block] = max(self.due.get(block, 0) + period, now)
                self.log |= zip(FLOATS[:3], self.position, strict=True)
                self.log["kalman.varPX"] += self.variance_growth
                values = b"".join(struct.pack("<" + FORMATS[kind], self.log[name]) for kind, name in self.blocks[block])
                self.send(LOGGING, 2, bytes([block]) + now.to_bytes(3, "little") + values)

    def answer(self, port, channel, data):
        if port == CLOCK:
            self.pass_time(*struct.unpack("<d", data))
            return data
        if port == LINK:
            return b"Bitcraze Crazyflie" if channel == 1 else data
        if (port, channel) == (PLATFORM, 1):
            return bytes([0, 12])  # the protocol's version
        if port == MEMORY:
            return bytes([1, 0])  # none
        if (port, channel) == (PARAMETERS, 0):
            return self.contents(dict.fromkeys(self.parameters, PARAM_UINT8), data)
        if (port, channel) == (LOGGING, 0):
            return self.contents({name: LOG_TYPES[kind] for name, kind in LOG.items()}, data)
        if port == PARAMETERS:
            name = list(self.parameters)[int.from_bytes(data[:2], "little")]
            if channel == 1:
                return data + bytes([0, self.parameters[name]])
            self.parameters[name] = data[2]
            return data
        if (port, channel) == (LOGGING, 1):
            return self.control_log(data)
        if (port, channel, data[0]) == (SUPERVISOR, 1, 1):
            self.arming.append(data[1])
            self.log["supervisor.info"] = ARMED | CAN_FLY if data[1] else CAN_ARM
            return bytes([0x81, 1, data[1]])
        if (port, channel) == (SETPOINTS, 0):
            self.stop() if data == b"\0" else self.follow(data)
        return None

    def contents(self, kinds, data):
        if data[0] == 3:
            return struct.pack("<BHI", 3, len(kinds), 0)
        name = list(kinds)[int.from_bytes(data[1:], "little")]
        return data + bytes([kinds[name]]) + name.replace(".", "\0").encode() + b"\0"

    def control_log(self, data):
        if data[0] == 6:
            entries = struct.iter_unpack("<BH", data[2:])
            self.blocks[data[1]] = [(kind & 15, list(LOG)[index]) for kind, index in entries]
        elif data[0] == 3:
            self.periods[data[1]] = data[2] * 10  # ms
        return data[:2].ljust(3, b"\0")

    def stop(self):
        if self.stops == 0:
            self.stopped_at = self.position.copy()
        self.stops += 1
        self.log |= {"roboRl.pilot": PILOT["NONE"], "roboRl.mode": MODE["DISARMED"]}
        if self.stops >= STOPS_TO_LAND:
            self.log["supervisor.info"] &= ~FLYING

    def follow(self, data):
        kind, *motion, quat, _, _, _ = struct.unpack("<B9hI3h", data)
        assert kind == 6
        pos, vel, acc = np.reshape(motion, (3, 3)) / 1000
        self.setpoints.append(Sent(self.now, pos, vel, acc, unpacked_yaw(quat)))
        self.stops = 0
        if self.log["roboRl.mode"] == MODE["DESCENDING"]:
            self.position[2] = max(self.position[2] - 0.01, START[2])
            if self.position[2] == START[2]:
                self.set_core("NONE", "CUT", "LANDED")
        elif self.refusal:
            self.set_core("NONE", "DISARMED", self.refusal)
        elif self.log["supervisor.info"] & CAN_FLY and self.log["roboRl.mode"] != MODE["CUT"]:
            self.set_core(*(("POLICY", "FLYING") if self.parameters["roboRl.enable"] else ("STOCK", "DISARMED")))
            self.log["supervisor.info"] |= FLYING
            self.log["roboRl.stepUs"] = 310 if 100 < len(self.setpoints) < 300 else 250
            self.position += 0.5 * (pos + self.drift - self.position)
            self.position[2] = max(self.position[2], START[2])
        if event := self.events.get(len(self.setpoints)):
            event(self)
