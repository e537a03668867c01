"""Goals through the ROS node, with its guard, for TurtleBots that Gazebo runs in real time.

make bench-gazebo
"""

import argparse
import os
import tempfile
from collections import Counter
from contextlib import chdir

import numpy as np

from gazebo_bridge import drive
from ros_peer import peer_in

PATIENT = "safety.input_timeout=0.5"  # the bridge stalls while Gazebo draws several lidars in software
STREAM = 7  # of layouts: neither training's nor that of `check`


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", nargs="?", default="navigate-turtlebot3", help="a shipped one, or a whole path")
    for flag, default in (("--worlds", 5), ("--robots", 5), ("--goals", 4), ("--seed", 1)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--localized", action="store_true", help="correct the goal for the odometry's drift")
    options = parser.parse_args()
    rng, outcomes = np.random.default_rng([options.seed, STREAM]), []
    for domain in range(1, options.worlds + 1):
        os.environ["ROS_DOMAIN_ID"] = str(domain)
        with tempfile.TemporaryDirectory() as folder, chdir(folder), peer_in(domain) as peer:
            found, pace = drive(peer, options.policy, rng, options.robots, options.goals, PATIENT, options.localized)
        outcomes += found
        print(f"world {domain}, at {pace:.2f} of real time: {dict(Counter(kind for kind, *_ in found))}", flush=True)
    seconds = [seconds for kind, seconds, _ in outcomes if kind == "reached"]
    print("drifted to, m:", sorted(round(miss, 2) for kind, _, miss in outcomes if kind == "drifted"))
    print(f"{dict(Counter(kind for kind, *_ in outcomes))}; a goal that was reached took {np.mean(seconds):.1f} s")


if __name__ == "__main__":
    main()
