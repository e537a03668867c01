"""Drivers: each speaks one kind of robot's protocol, behind the interface in `driver`."""

from importlib import import_module, metadata

from robo_rl.drivers.driver import Command, Driver, Hardware, Reading, Wanted
from robo_rl.errors import InputError, first_line, unknown
from robo_rl.settings import Doc

__all__ = ["Command", "Doc", "Driver", "Hardware", "Reading", "Wanted"]

ENTRY_POINTS = "robo_rl.drivers"
# Name to class and summary. A driver is imported only when it is asked for.
BUILT_IN = {
    "sim": ("robo_rl.emulators.sim_driver:SimDriver", "MuJoCo, in real time"),
    "unitree": ("robo_rl.drivers.unitree:UnitreeDriver", "the Go2 and G1, over Cyclone DDS"),
    "feetech": ("robo_rl.drivers.feetech:FeetechDriver", "the SO-101 arm, over its serial bus"),
    "ros": ("robo_rl.drivers.ros:RosDriver", "ROS 2 sensor topics in; ros2_control commands or a Twist out"),
}


def all_drivers() -> dict[str, tuple[str, str]]:
    added = {point.name: (point.value, f"from {point.value}") for point in metadata.entry_points(group=ENTRY_POINTS)}
    return BUILT_IN | {name: entry for name, entry in added.items() if name not in BUILT_IN}


def driver_class(name: str) -> type[Driver]:
    drivers = all_drivers()
    if name not in drivers:
        raise unknown("driver", name, drivers)
    module, _, attribute = drivers[name][0].partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(f"driver '{name}' does not load: {first_line(error)}. See 'robo-rl list'") from None
    if not (isinstance(found, type) and issubclass(found, Driver)):
        raise InputError(f"driver '{name}' is not a subclass of robo_rl.drivers.Driver. Correct its entry point")
    return found
