"""Runs a script on the mock craft's clock: `crazyflie_clock.py CRTP_PORT SCRIPT ARGUMENT...`.

Time passes only while the script sleeps, and a sleep ends once cflib has handled all that the craft sent in it.
"""

import struct
import sys
import threading
from pathlib import Path

from cflib.crazyflie import Crazyflie
from cflib.crtp.crtpstack import CRTPPacket


class Clock:
    """Stands in for the module `time`."""

    def __init__(self, craft, port):
        self.craft = craft
        self.port = port
        self.now = 0.0
        self.passed = threading.Semaphore(0)
        craft.add_port_callback(port, lambda packet: self.passed.release())
        craft.connection_lost.add_callback(lambda uri, message: self.passed.release())

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        if self.craft.link:
            self.craft.send_packet(CRTPPacket(self.port << 4, struct.pack("<d", seconds)))
            self.passed.acquire()
        self.now += seconds


if __name__ == "__main__":
    craft = Crazyflie()
    clock = Clock(craft, port=int(sys.argv.pop(1)))
    path = Path(sys.argv.pop(1))
    script = {"__name__": path.stem}
    exec(compile(path.read_text(), path, "exec"), script)  # an import would leave bytecode among the templates
    script |= {"time": clock, "Crazyflie": lambda: craft}
    sys.exit(script["main"]())
