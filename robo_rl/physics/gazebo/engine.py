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
from robo_rl.physics.gazebo.server import Report, Server
from robo_rl.physics.gazebo.world import STEP, Berth
from robo_rl.quaternions import inverse, rotated
from robo_rl.robots.analysis.wheels import find_wheels

MOST_ROBOTS = 200
TOUCHING = 0.002  # m between a solid and the outline, which is around all of the robot


class GazeboEngine(Engine):
    name = "gazebo"

    def _usual_step(self) -> float:
        return STEP

    def _set_up(self) -> None:
        robot = self.robot
        lidar = self.scene.lidar
        obstacles = self.scene.obstacles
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
        self._nominal = self.data[:, :1].clone()
        self._known = torch.zeros(0)
        self._server: Server | None = None
        self._members: list[int] = []  # the environment of each of the server's robots

    def _setting(self) -> Tensor:
        """All that a new world is needed for, if it is written."""
        groups = (self.data[self.rows[name], : self.num_envs] for name in ("layout", "all_state", "all_parameters"))
        return torch.cat([*groups])

    def _running(self) -> Server:
        """Parked robots still cost time, so a smaller world takes over once they are most. It begins at rest."""
        active = np.flatnonzero(self.paused.numpy() == 0).tolist()
        if self._server and torch.equal(self._known, self._setting()) and not 0 < 3 * len(active) < len(self._members):
            return self._server
        for name in {*self.parameter_names} - {"mass_scale"}:
            if (self.data[self.rows[name], : self.num_envs] != self._nominal[self.rows[name]]).any():
                raise InputError(f"the {self.name} engine cannot vary {name}. Use another engine")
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
            pos, quat, lin_vel, ang_vel = (torch.tensor(values, dtype=torch.float32) for values in report[:4])
            self.base_pos[index], self.base_quat[index], self.base_lin_vel[index] = pos, quat, lin_vel
            self.base_ang_vel[index] = rotated(inverse(quat), ang_vel)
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
        self.body_lin_vel[:] = rotated(inverse(self.base_quat), self.base_lin_vel)
        self.body_up[:] = rotated(inverse(self.base_quat), self.data.new_tensor([0.0, 0.0, 1.0]))

    def scan(self, pos: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """From where the robots are now, resampled as a real lidar's is. One that is of no use reads as zeros."""
        self._running()
        lidar = self._lidar
        ranges = np.zeros((self.num_envs, len(lidar.angles)))
        for number, report in self._reports.items():
            with suppress(InputError):
                ranges[self._members[number]] = resampled(
                    report.sweep, np.array(lidar.angles), lidar.max_range, avoids=True
                )
        return torch.tensor(ranges, dtype=torch.float32)

    def close(self) -> None:
        if self._server:
            self._server.close()
        self._server = None
