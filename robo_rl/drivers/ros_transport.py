"""Keeps Fast DDS off shared memory, whose health check can block a process's publishers for a third of a second."""

import os
from pathlib import Path

from rclpy.utilities import get_rmw_implementation_identifier

NO_LOG_FILE = ["--ros-args", "--disable-external-lib-logs"]  # or each run leaves an empty one in ~/.ros
RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"
USERS_OWN = (PROFILE, "FASTDDS_DEFAULT_PROFILES_FILE", "ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER")


def avoid_shared_memory() -> None:
    """For this process and its children. Call it before `rclpy.init`. A user's own DDS set-up stays as it is."""
    if "fastrtps" not in get_rmw_implementation_identifier():
        return
    os.environ.setdefault("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
    # With this range, ROS adds shared memory whatever the line above says.
    if os.environ.get(RANGE) == "LOCALHOST" and not any(map(os.environ.get, USERS_OWN)):
        os.environ |= {
            RANGE: "SYSTEM_DEFAULT",
            PROFILE: str(Path(__file__).with_name("ros_localhost.xml").resolve(True)),
        }
