"""Times the control loop: one tick on each driver, and a long run at 500 Hz beside an empty loop.

make bench-deploy
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx

import robo_rl
from made_up import arm_policy, install_driver
from processes import PATIENT, PROGRAM, emulated, started
from robo_rl.control.frame import Mode
from robo_rl.control.realtime import WATCHDOG_PRIORITY, Rate, raise_priority
from robo_rl.control.recording.reader import read_log
from robo_rl.drivers import Driver, Hardware
from robo_rl.policy.runtime import shipped_policies

FAST_HZ = 500


class Idle(Driver):
    """Does nothing but say that its readings are fresh."""

    real = False

    def connect(self):
        inputs = [*self.wanted.inputs]
        return Hardware("nothing", self.wanted.joints, "damp", "pd", inputs, ["nowhere"], FAST_HZ)

    def read(self, reading):
        if not reading.heard[0]:
            reading.base_quat[0], reading.joint_pos[:] = 1.0, [0.0, 0.9, -1.8] * 4
        reading.heard[0] = time.monotonic()

    def write(self, command):
        pass


def at_rate(policy, hz, path):
    model = onnx.load(shipped_policies()[policy])
    metadata = json.loads(model.metadata_props[0].value) | {"control_hz": hz}
    onnx.helper.set_model_props(model, {"robo_rl": json.dumps(metadata)})
    onnx.save(model, path)
    return path


def bare_call(policy, calls, pause=0.0):
    """Median seconds. After a pause the caches are cold, as they are at each tick."""
    loaded, times = robo_rl.load_policy(policy), []
    inputs = {name: np.zeros((1, *shape), np.float32) for name, shape in loaded.inputs.items()}
    for _ in range(calls):
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        loaded.session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return np.median(times)


def run(policy, driver, during, **options):
    """The recorded ticks of the policy's run, and what `during` returned."""
    with robo_rl.Deployment(policy, driver, safety=PATIENT, **options) as deployment:
        deployment.arm()
        deployment.wait_for("hold")
        deployment.start()
        result = during(deployment)
        assert deployment.status.mode == "run", deployment.status.cause
        assert deployment.realtime or not options.get("realtime", True), "real-time priority is not permitted"
    ticks = read_log(deployment.recording).ticks
    return {name: values[ticks["mode"] == Mode.RUN] for name, values in ticks.items()}, result


def tick(label, policy, driver, **options):
    latency = run(policy, driver, lambda _: time.sleep(10), **options)[0]["latency"]
    period = 1 / robo_rl.load_policy(policy).metadata.control_hz
    figures = [np.median(latency), np.percentile(latency, 99), bare_call(policy, 5000), bare_call(policy, 250, period)]
    text = "median {:.0f} us, p99 {:.0f} us; a bare call takes {:.0f} us in a loop, {:.0f} us at that rate"
    print(f"{label}: {text.format(*1e6 * np.array(figures))}", flush=True)


def ticks_of_each_driver(fast):
    tick("idle, 500 Hz", fast, "idle")
    tick("idle, 50 Hz", "walk-go2", "idle")
    tick("sim", "walk-go2", "sim")
    for model in ("go2", "g1"):
        with emulated("unitree", "--model", model):
            tick(f"unitree, {model}", f"walk-{model}", "unitree")
    with emulated("feetech", "--port", "bus", "--calibration", "arm.json"):
        tick(
            "feetech",
            arm_policy("arm.onnx", [0.2] * 6),
            "feetech",
            allow_unchecked="arm",
            port="bus",
            calibration="arm.json",
        )
    simulator = [PROGRAM[0], "-c", "from robo_rl_ros.simulator_node import main; main()"]
    with started("--ros-args", "-p", "policy:=walk-go2", program=simulator):
        tick("ros", "walk-go2", "ros", discovery=20)


def empty_loop(seconds):
    """On another core than ours, at the same priority. Returns each tick's lateness, and how many were skipped."""
    raise_priority(WATCHDOG_PRIORITY, None, core=min)
    pace, lateness, missed = Rate(1 / FAST_HZ), np.zeros(int(seconds * FAST_HZ)), 0
    for index in range(len(lateness)):
        missed += (skipped := pace.wait())
        lateness[index] = time.monotonic() - pace.deadline + skipped * pace.period
    return lateness, missed


def megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def long_run(fast, seconds):
    def beside_an_empty_loop(deployment):
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        named = {name: pid for pid in children for name in ("watchdog", "recorder") if name in command_of(pid)}
        empty, memory = pool.submit(empty_loop, seconds), []
        for wait in (0.1 * seconds, 0.88 * seconds):
            time.sleep(wait)
            memory.append({name: round(megabytes(pid), 1) for name, pid in ({"policy": "self"} | named).items()})
        return *empty.result(), memory

    def command_of(pid):
        return Path(f"/proc/{pid}/cmdline").read_text()

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(empty_loop, 0).result()
        ticks, (lateness, missed, memory) = run(fast, "idle", beside_an_empty_loop)
    due = np.ptp(ticks["ticks"])
    skipped, late = 1 - (len(ticks["ticks"]) - 1) / due, np.ptp(ticks["missed"]) / due
    print(f"{FAST_HZ} Hz for {seconds:g} s: {skipped:.3%} of ticks skipped, {late:.3%} skipped or answered late;")
    print(f"the empty loop skipped {missed / (len(lateness) + missed):.3%}")
    out = ticks["lateness"] + ticks["latency"]
    jitters = {"waking": ticks["lateness"], "the command, from its median": out - np.median(out), "empty": lateness}
    print("p99 jitter:", ", ".join(f"{name} {1e6 * np.percentile(each, 99):.0f} us" for name, each in jitters.items()))
    print("MB after a tenth of it: {}; at its end: {}".format(*memory))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=["tick", "long"], default=["tick", "long"])
    parser.add_argument("--seconds", type=float, default=600, help="of the long run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        offered = install_driver(folder, "idle", "control_timing:Idle")
        os.environ["PYTHONPATH"] = os.pathsep.join([offered, str(Path(__file__).parent), os.environ["PYTHONPATH"]])
        sys.path.append(folder)
        fast = at_rate("walk-go2", FAST_HZ, "fast.onnx")
        if "tick" in options.parts:
            ticks_of_each_driver(fast)
        if "long" in options.parts:
            long_run(fast, options.seconds)


if __name__ == "__main__":
    main()
