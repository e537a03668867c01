"""Gazebo behind the common interface. It reports the base alone: the wheels read as still."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.maps.scans import resampled
from robo_rl.maps.solids import fields
from robo_rl.physics.engine import Engine
from robo_rl.physics.external import require_plain_tree
from robo_rl.physics.fields import Parameters
from robo_rl.physics.gazebo.server import Report, Server
from robo_rl.physics.gazebo.world import STEP, Berth
from robo_rl.quaternions import inverse, rotated
from robo_rl.robots.analysis.wheels import find_wheels

MOST_ROBOTS = 200
TOUCHING = 0.002  # m between a solid and the outline, which is around all of the robot


class GazeboEngine(Engine):
    name = "gazebo"
    usual_step = STEP
    unsupported = tuple(name for name in Parameters.__annotations__ if name != "mass_scale")

    def _set_up(self) -> None:
        robot, lidar, obstacles = self.robot, self.scene.lidar, self.scene.obstacles
        if not (wheels := find_wheels(robot)) or not lidar or obstacles is None:
            raise InputError("the gazebo engine only checks a robot on wheels, with a lidar. Give --engine mujoco")
        if fields(obstacles).rate.any() or self.num_envs > MOST_ROBOTS:
            raise InputError(f"the gazebo engine takes up to {MOST_ROBOTS} trials, and no moving obstacles. Ask less")
        if abs(self.physics_dt / STEP - 1) > 1e-6:
            raise InputError(f"the gazebo engine steps by {STEP:g} s, which does not divide the policy's period")
        require_plain_tree(robot, self.name)
        self._lidar = lidar
        self._obstacles = obstacles
        self._to_twist = np.zeros((len(robot.driven), 2))
        self._to_twist[[robot.driven.index(joint) for joint in wheels.joints]] = np.linalg.pinv(wheels.speeds)
        self._known = torch.zeros(0)
        self._server: Server | None = None
        self._members: list[int] = []  # the environment of each of the server's robots

    def _setting(self) -> Tensor:
        """All that a new world is needed for, if it is written."""
        return torch.cat([self.block(name) for name in ("layout", "all_state", "all_parameters")])

    def _running(self) -> Server:
        """Parked robots still cost time, so a smaller world takes over once they are most. It begins at rest."""
        active = np.flatnonzero(self.paused.numpy() == 0).tolist()
        if self._server and torch.equal(self._known, self._setting()) and not 0 < 3 * len(active) < len(self._members):
            return self._server
        self._require_supported()
        self.close()
        starts = (field.double().numpy() for field in (self.base_pos, self.base_quat, self.mass_scale))
        berths = [*map(Berth, self._obstacles[self.layout.long().numpy()], *starts)]
        self._members = active or [0]
        scan_hz = 1 / (STEP * self.substeps)
        self._server = Server(self.robot, self._lidar, [berths[each] for each in self._members], scan_hz)
        self._take(self._server.run(self.substeps, {}))  # it settles, and scans
        return self._server

    def _take(self, reports: dict[int, Report]) -> None:
        self._reports = reports
        for number, report in reports.items():
            index = self._members[number]
            for name in ("pos", "quat", "lin_vel"):
                getattr(self, f"base_{name}")[index] = torch.tensor(getattr(report, name))
            self.base_ang_vel[index] = rotated(inverse(self.base_quat[index]), self.data.new_tensor(report.ang_vel))
        self._known = self._setting()
        self.refresh()

    def step(self) -> None:
        server = self._running()
        delays = (self.control_delay[self._members] / STEP).round().long().clamp(0, self.substeps - 1).tolist()
        held, new = (
            (field[self._members].nan_to_num().numpy() @ self._to_twist).tolist()
            for field in (self.held_control, self.control)
        )
        parked = self.paused[self._members].nonzero()[:, 0].tolist()
        starts = sorted({0, *delays})
        for start, end in zip(starts, [*starts[1:], self.substeps], strict=True):
            twists = {number: (new if delays[number] <= start else held)[number] for number in self._reports}
            reports = server.run(end - start, twists, parked)
        self._take(reports)
        self.clock += STEP * self.substeps
        self.touched[self.clearance() < TOUCHING] = 1.0

    def refresh(self) -> None:
        self._store_body_frame()

    def scan(self, pos: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """From where the robots are now, resampled as a real lidar's is. One that is of no use reads as zeros."""
        self._running()
        angles = np.array(self._lidar.angles)
        ranges = np.zeros((self.num_envs, len(angles)))
        for number, report in self._reports.items():
            with suppress(InputError):
                ranges[self._members[number]] = resampled(report.sweep, angles, self._lidar.max_range, avoids=True)
        return torch.tensor(ranges, dtype=torch.float32)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None
