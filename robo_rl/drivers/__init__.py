"""Drivers: each speaks one kind of robot's protocol, behind the interface in `driver`."""

from robo_rl.drivers.driver import Command, Driver, Hardware, Reading, Wanted
from robo_rl.errors import unknown
from robo_rl.plugins import installed, load_class
from robo_rl.settings import Doc
from robo_rl.vision.feed import Feed

__all__ = ["Command", "Doc", "Driver", "Feed", "Hardware", "Reading", "Wanted"]

# Name to class and summary. A driver is imported only when it is asked for.
BUILT_IN = {
    "sim": ("robo_rl.emulators.sim_driver:SimDriver", "MuJoCo, in real time"),
    "unitree": ("robo_rl.drivers.unitree:UnitreeDriver", "the Go2 and G1, over Cyclone DDS"),
    "feetech": ("robo_rl.drivers.feetech:FeetechDriver", "the SO-101 arm, over its serial bus"),
    "ros": ("robo_rl.drivers.ros:RosDriver", "ROS 2 sensor topics in; ros2_control commands or a Twist out"),
    "lerobot": ("robo_rl.drivers.lerobot:LeRobotDriver", "an installed LeRobot robot, with its cameras"),
    "pair": ("robo_rl.drivers.pair:PairDriver", "two arms as one robot, each behind a driver of its own"),
}


def all_drivers() -> dict[str, tuple[str, str]]:
    added = installed("driver")
    return BUILT_IN | {name: (home, f"from {home}") for name, home in added.items() if name not in BUILT_IN}


def driver_class(name: str) -> type[Driver]:
    drivers = all_drivers()
    if name not in drivers:
        raise unknown("driver", name, drivers)
    return load_class("driver", name, drivers[name][0], Driver)
