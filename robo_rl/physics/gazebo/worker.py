"""Runs under Gazebo's own Python, which has nothing of robo-rl. Each line of JSON in gets one line out."""

import json
import os
import pkgutil
import re
import sys
import threading
from importlib import import_module
from typing import Any

SCAN_TIMEOUT = 120.0  # s. The first scan waits for the shaders to compile


def _gz(library: str, module: str = "") -> Any:
    """The names of Gazebo's libraries end in their versions."""
    names = [each.name for each in pkgutil.iter_modules(import_module("gz").__path__)]
    fitting = [name for name in names if re.fullmatch(rf"{library}\d*", name)] or [library]
    return import_module(f"gz.{max(fitting, key=lambda name: (len(name), name))}{module}")


class Worker:
    def __init__(self, world: str, count: int) -> None:
        self.sim = _gz("math") and _gz("sim")
        self.node = _gz("transport").Node()
        self.count = count
        self.twist = _gz("msgs", ".twist_pb2").Twist
        self.arrival = threading.Condition()
        self.scans: dict[int, Any] = {}
        self.odometry: dict[int, Any] = {}
        self.states: dict[int, list[float]] = {}
        self.links: dict[int, Any] = {}
        self.present = {*range(count)}
        self.steps_left = 0
        self.drives = [self.node.advertise(f"/robot_{index}/cmd_vel", self.twist) for index in range(count)]
        kinds = _gz("msgs", ".laserscan_pb2").LaserScan, _gz("msgs", ".odometry_pb2").Odometry
        for index in range(count):
            for kind, topic, latest in zip(kinds, ("scan", "odom"), (self.scans, self.odometry), strict=True):
                self.node.subscribe(kind, f"/robot_{index}/{topic}", self._keeper(latest, index))
        self.fixture = self.sim.TestFixture(world)
        self.fixture.on_pre_update(self._find_links)
        self.fixture.on_post_update(self._read_links)
        self.fixture.finalize()

    def _keeper(self, latest: dict[int, Any], index: int) -> Any:
        def keep(message: Any) -> None:
            with self.arrival:
                latest[index] = message
                self.arrival.notify()

        return keep

    def _find_links(self, info: Any, entities: Any) -> None:
        for index in range(len(self.links), self.count):
            model = self.sim.World(self.sim.world_entity(entities)).model_by_name(entities, f"robot_{index}")
            self.links[index] = self.sim.Link(self.sim.Model(model).link_by_name(entities, "link_0"))
            self.links[index].enable_velocity_checks(entities, True)

    def _read_links(self, info: Any, entities: Any) -> None:
        self.steps_left -= 1
        for index in () if self.steps_left else self.present:
            pose = (link := self.links[index]).world_pose(entities)
            velocities = link.world_linear_velocity(entities), link.world_angular_velocity(entities)
            vectors = pose.pos(), pose.rot(), *velocities
            self.states[index] = [each for v in vectors for each in (v.x(), v.y(), v.z())] + [pose.rot().w()]

    def _park(self, index: int) -> None:
        """Removing its model would stop the other lidars too."""
        self.present.remove(index)
        self.drives[index].publish(self.twist())
        self.node.unsubscribe(f"/robot_{index}/scan")  # a lidar that nobody hears is not rendered

    def _has_scans(self, since: float) -> bool:
        stamps = [self.scans[index].header.stamp for index in self.present if index in self.scans]
        return sum(stamp.sec + stamp.nsec / 1e9 >= since for stamp in stamps) == len(self.present)

    def answer(self, steps: int, twists: list[Any], parked: list[int], scanned_since: float) -> dict[str, Any]:
        for index, speed, yaw_rate in twists:
            self.drives[index].publish(self.twist(linear={"x": speed}, angular={"z": yaw_rate}))
        for index in self.present.intersection(parked):
            self._park(index)
        self.steps_left = steps
        if not self.fixture.server().run(True, steps, False) or self.steps_left:
            sys.exit("it could not run the world")
        with self.arrival:
            if not self.arrival.wait_for(lambda: self._has_scans(scanned_since), SCAN_TIMEOUT):
                sys.exit("its lidar gave no scan. It needs EGL, such as Mesa's")
            return {str(index): self._report(index) for index in self.present}

    def _report(self, index: int) -> dict[str, Any]:
        scan = self.scans[index]
        odometry = self.odometry.get(index)
        report = {"state": self.states[index], "scanned": scan.header.stamp.sec + scan.header.stamp.nsec / 1e9}
        report["sweep"] = [[*scan.ranges], scan.angle_min, scan.angle_step, scan.range_min, scan.range_max]
        if odometry:
            pose = odometry.pose
            twist = odometry.twist
            turn = [pose.orientation.w, pose.orientation.z]
            report["odometry"] = [pose.position.x, pose.position.y, *turn, twist.linear.x, twist.angular.z]
        return report


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Gazebo prints there
    worker = Worker(sys.argv[1], int(sys.argv[2]))
    for line in sys.stdin:
        print(json.dumps(worker.answer(**json.loads(line))), file=answers, flush=True)
    os._exit(0)  # its renderer may hang on the way out


if __name__ == "__main__":
    main()
