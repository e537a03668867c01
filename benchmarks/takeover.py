"""Times takeovers through the console's protocol, in real time, with the learner idle and with it busy.

    python benchmarks/takeover.py

A takeover is sent at a random moment of the first half of a tick. It should drive the very next one.
"""

import json
import random
import re
import signal
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
from websockets.sync.client import connect

TAKEOVERS, PERIOD = 100, 0.1


def measured(link):
    """For each takeover, the ticks and the seconds until a state says that the operator drives."""

    def until(condition):
        while not ((state := json.loads(link.recv()))["type"] == "state" and condition(state)):
            pass
        return state

    link.send(json.dumps({"type": "practise"}))
    until(lambda state: state["learner"]["updates"])
    for _ in range(TAKEOVERS):
        before = until(lambda state: state["driver"] == "policy")["tick"]
        time.sleep(random.uniform(0, PERIOD / 2))
        sent = time.monotonic()
        link.send(json.dumps({"type": "drive", "motion": [0, 0, 0.5, 0, 0]}))
        yield until(lambda state: state["driver"] == "operator")["tick"] - before, time.monotonic() - sent
        link.send(json.dumps({"type": "release"}))


for learner, updates in (("idle", "0.01"), ("busy", "1000")):
    with TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "robo_rl",
            "teach",
            "lift",
            "--out",
            out,
            "--learner.updates-per-step",
            updates,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
            try:
                url = re.search(r"http(://\S+)", console.stdout.readline())[1].replace("/?", "/socket?")
                with connect(f"ws{url}", proxy=None) as link:
                    ticks, seconds = np.array([*measured(link)]).T
            finally:
                console.send_signal(signal.SIGTERM)
                console.communicate()
    print(
        f"learner {learner}: {(ticks == 1).sum()} of {TAKEOVERS} on the next tick; at most {1e3 * seconds.max():.0f} ms"
    )
