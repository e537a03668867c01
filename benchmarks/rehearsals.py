"""Whole deployments with the default safety settings: walks, shoves, and how soon each fault makes the robot safe.

make bench-deploy
"""

import argparse
import math
import os
import signal
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist, Vector3
from nav_msgs.msg import Odometry
from std_srvs.srv import Trigger

import robo_rl
from processes import PROGRAM, emulated, eventually, read_until, started
from robo_rl.control.fit import Limits
from robo_rl.control.recording.reader import read_log
from robo_rl.control.safety.settings import Safety
from ros_peer import peer_in

# Shares of the policy's range: forward, left, anticlockwise. Each lasts ten seconds, of which the first settles.
COURSE = [(0.6, 0, 0), (1, 0, 0), (0, 0.8, 0), (0.5, 0, 0.7), (-0.6, 0, 0), (0.4, -0.5, -0.5)]
SAFETY = Safety()
FAULTS = {  # name to its time-out, and orders to the emulator or a signal
    "silence": (SAFETY.input_timeout, ["silence 30"]),
    "NaN": (0, ["fake joint_vel FL_hip_joint nan"]),
    "tilt": (SAFETY.dwell, [f"fake base_quat {index} {value}" for index, value in enumerate([0.8, 0.6, 0, 0])]),
    "position": (SAFETY.dwell, ["fake joint_pos FL_hip_joint 1.4"]),
    "speed": (SAFETY.dwell, ["fake joint_vel FL_hip_joint 45"]),
    "torque": (SAFETY.dwell, ["fake joint_torque FL_hip_joint 40"]),
    "motor fault": (0, ["fault FL_hip_joint"]),
    "remote's stop": (0, ["press Select"]),
    "SIGTERM": (0, signal.SIGTERM),
    "SIGSTOP": (SAFETY.policy_timeout, signal.SIGSTOP),
    "SIGKILL": (0, signal.SIGKILL),
    "SIGKILL to the watchdog": (0, None),
}


def commands_for(policy):
    return np.array(COURSE) * [field.max for field in robo_rl.load_policy(policy).metadata.command]


def report_walk(label, policy, follow):
    """`follow` gives a command for a second, and returns the mean twist in it."""
    errors = np.array([[follow(command) - command for _ in range(10)][1:] for command in commands_for(policy)])
    speed, turn = np.linalg.norm(errors[..., :2], axis=2), np.abs(errors[..., 2])
    print(f"{label}: off by {speed.mean():.3f} m/s and {turn.mean():.3f} rad/s;", end=" ")
    print(f"by {speed.mean(1).max():.3f} m/s on its worst command", flush=True)


def peak_torque_share(recording):
    """Of every recorded command, on the readings that it was made from."""
    log = read_log(Path(recording))
    ticks = log.ticks
    torque = ticks["kp"] * (ticks["joint_target"] - ticks["joint_pos"]) - ticks["kd"] * ticks["joint_vel"]
    return np.nanmax(np.abs(torque) / Limits(log.spec, log.hardware).torque)


@contextmanager
def walking(model):
    """Yields the emulator, the deployment, and a `follow`."""

    def follow(command):
        twists, end = [], time.monotonic() + 1
        while time.monotonic() < end and deployment.status.mode == "run":
            deployment.set_command(**dict(zip(("vx", "vy", "yaw_rate"), command, strict=True)))
            twists.append(robot.status()["twist"])
            time.sleep(0.02)
        assert deployment.status.mode == "run", deployment.status.cause
        return np.mean(twists, 0)

    with (
        emulated("unitree", "--model", model, *["--gantry"] * (balances := model == "g1")) as robot,
        robo_rl.Deployment(f"walk-{model}", "unitree", supported=True) as deployment,
    ):
        deployment.arm()
        deployment.wait_for("hold")
        time.sleep(0.5)
        deployment.start()
        robot.order(*["let_go"] * balances)
        yield robot, deployment, follow
        robot.order(*["catch"] * balances)


def node(name, *parameters):
    program = [PROGRAM[0], "-c", f"from robo_rl_ros.{name}_node import main; main()", "--ros-args"]
    return started(*(word for each in ("policy:=walk-go2", *parameters) for word in ("-p", each)), program=program)


def walks():
    for model in ("go2", "g1"):
        with walking(model) as (_, _, follow):
            report_walk(f"{model}, unitree driver", f"walk-{model}", follow)

    def follow_over_ros(command):
        steering.linear, steering.angular = Vector3(x=command[0], y=command[1]), Vector3(z=command[2])
        first = len(odometry)
        time.sleep(1)
        assert reports[-1].status[0].message == "run", reports[-1].status[0].message
        twists = [message.twist.twist for message in odometry[first:]]
        return np.mean([[twist.linear.x, twist.linear.y, twist.angular.z] for twist in twists], 0)

    with peer_in(0) as peer, node("simulator"), node("policy", "driver:=ros", "autostart:=true", "patience:=30.0"):
        odometry, reports = peer.collect(Odometry, "odom"), peer.collect(DiagnosticArray, "/diagnostics", 10)
        steering = Twist()
        eventually(lambda: peer.call(Trigger, "/robo_rl_policy/arm").success, 60)
        peer.repeat("cmd_vel", steering, 10)
        report_walk("go2, ROS nodes", "walk-go2", follow_over_ros)


def shoves(seconds):
    rng, commands = np.random.default_rng(0), commands_for("walk-go2")
    with walking("go2") as (robot, deployment, follow):
        for second in range(seconds):
            if second % 4 == 3:
                angle = rng.uniform(0, math.tau)
                robot.order(f"shove {0.6 * math.cos(angle)} {0.6 * math.sin(angle)}")
            follow(commands[second // 10 % len(commands)])
        status = deployment.status
    print(f"{seconds} s with {seconds // 4} shoves of 0.6 m/s: no trip; {status.missed} of {status.ticks} ticks late;")
    print(f"the commands implied at most {peak_torque_share(deployment.recording):.3f} of a torque limit", flush=True)


def fault(name, recording):
    timeout, how = FAULTS[name]
    words = ["deploy", "walk-go2", "--driver", "unitree", "--arm", "--command", "vx=0.5", "--record", recording]
    with emulated("unitree", "--built-in-controller", "false") as robot, started(*words) as process:
        read_until(process.stderr, "mode: run")
        watchdog = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]
        time.sleep(1)
        begun = time.monotonic()
        if isinstance(how, list):
            robot.order(*how)
        else:
            os.kill(process.pid if how else int(watchdog), how or signal.SIGKILL)
        time.sleep(0.2)
        late = eventually(lambda: robot.status()["damped_at"]) - begun - timeout
        process.send_signal(signal.SIGCONT)
        said = process.communicate()[1].partition("safety trip: ")[2].strip()
        assert robot.status()["kp"] == 0
    return late, peak_torque_share(recording), said


def faults(repeats):
    for index, (name, (timeout, _)) in enumerate(FAULTS.items()):
        late, shares, said = zip(*(fault(name, f"{index}-{run}.mcap") for run in range(repeats)), strict=True)
        print(f"{name}: damped at most {1e3 * max(late):.0f} ms after its time-out of {1e3 * timeout:.0f} ms;", end=" ")
        print(f"torque share {max(shares):.3f}; '{said[0]}'", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["walks", "shoves", "faults"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=int, default=600, help="of shoves")
    parser.add_argument("--repeats", type=int, default=3, help="of each fault")
    options = parser.parse_args()
    runs = {"walks": walks, "shoves": lambda: shoves(options.seconds), "faults": lambda: faults(options.repeats)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in options.parts:
            runs[part]()


if __name__ == "__main__":
    main()
