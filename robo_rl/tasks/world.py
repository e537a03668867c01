"""An engine as a controller meets it: randomized, late and noisy. Training and `check` both go through here."""

import logging
import math
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.physics.engine import Engine
from robo_rl.policy.metadata import PASSIVE
from robo_rl.quaternions import from_rotation_vector, heading, product
from robo_rl.settings import Range
from robo_rl.tasks.rotations import RotationMatrix
from robo_rl.tasks.stateful import Stateful
from robo_rl.tasks.tensors import chosen, columns

SENSORS = ("base_pos", "base_quat", "base_lin_vel", "base_ang_vel", "joint_pos", "joint_vel")
COM_OFFSET_PER_SIZE = 0.03
EVENT_TICKS = 5  # rare events are drawn this often, to keep their cost out of most steps


class DelayLine(Stateful):
    """The last few ticks of a signal, and a delay in ticks for each environment."""

    def __init__(self, signal: Tensor, longest: float) -> None:
        num_envs, width = signal.shape
        self.past = signal.new_zeros(max(math.ceil(longest - 1e-6), 1) + 1, width, num_envs).transpose(1, 2)
        self.whole = signal.new_zeros(num_envs, dtype=torch.long)
        self.fraction = signal.new_zeros(num_envs, 1)

    def reset(self, ids: Tensor, signal: Tensor, delay: Tensor) -> None:
        whole = delay.floor().clamp(max=len(self.past) - 2)
        self.past[:, ids], self.whole[ids], self.fraction[ids, 0] = signal, whole.long(), delay - whole

    def push(self, signal: Tensor) -> None:
        for age in range(len(self.past) - 1, 0, -1):
            self.past[age] = self.past[age - 1]
        self.past[0] = signal

    def around(self) -> tuple[Tensor, Tensor]:
        """The ticks just after and just before the delayed moment, which lies `fraction` of the way between."""
        if len(self.past) == 2:
            return self.past[0], self.past[1]
        envs = torch.arange(len(self.whole), device=self.whole.device)
        return self.past[self.whole, envs], self.past[self.whole + 1, envs]


class World(Stateful):
    sensors: tuple[str, ...] = SENSORS
    steps_alike = False  # a kernel needs that, as does a CUDA graph

    def __init__(self, engine: Engine, ranges: Randomization, seed: int, scan_points: np.ndarray | None = None) -> None:
        """With `scan_points`, the readings include a `height_scan`."""
        self.engine, self.robot = engine, engine.robot
        plain = Randomization()
        self.left_out = [name for name in engine.unsupported if getattr(ranges, name) != getattr(plain, name)]
        if self.left_out:
            note = "note: the %s engine cannot vary %s, so that is not randomized"
            logging.getLogger("robo_rl").warning(note, engine.name, " and ".join(self.left_out))
        self.ranges = ranges = replace(ranges, **{name: getattr(plain, name) for name in self.left_out})
        self.engine_data, self.dt, self.tick = engine.data, engine.physics_dt * engine.substeps, 0
        self.generator = torch.Generator(engine.device).manual_seed(seed)
        self.push_scale = torch.ones((), dtype=torch.float64, device=engine.device)  # for curricula
        robot, num_envs = self.robot, engine.num_envs
        self._passive = robot.passive
        self._driven = slice(None) if len(robot.driven) == len(robot.joints) else robot.driven

        pattern = ranges.com_links
        names = [link.name for link in robot.links]
        self.com_links = (
            robot.trunk if pattern is None else [i for i, name in enumerate(names) if fnmatchcase(name, pattern)]
        )
        if not self.com_links:
            raise InputError(f"randomize.com_links '{pattern}' matches no link. The links are: {', '.join(names)}")

        # The sensed fields lie side by side at the start of the engine's data, so one operation serves them all.
        self.sensed = engine.data[: engine.rows["joint_vel"].stop, :num_envs].T
        self.readings = DelayLine(self.sensed, ranges.sensor_delay[1] / self.dt)
        self.controls = DelayLine(engine.control, ranges.action_delay[1] / self.dt)
        self.bias = columns(num_envs, self.sensed.shape[1], engine.device)
        self.noise_span = self.sensed.new_zeros(self.sensed.shape[1])
        self.noise_low = torch.zeros_like(self.noise_span)
        noises = (ranges.position_noise, ranges.tilt_noise, ranges.velocity_noise, ranges.gyro_noise)
        for name, (low, high) in zip(SENSORS, (*noises, ranges.joint_pos_noise, ranges.joint_vel_noise), strict=True):
            self.noise_low[engine.rows[name]], self.noise_span[engine.rows[name]] = low, high - low
        basis = torch.eye(4, device=engine.device)
        self.small_turn = product(*torch.broadcast_tensors(basis[:, None], basis[1:] / 2)).reshape(12, 4).T
        self.scan_points = None if scan_points is None else self.sensed.new_tensor(scan_points)
        self.scan_offset = None if scan_points is None else columns(num_envs, 3, engine.device)
        self.chosen: dict[str, Tensor] = {}  # by a curriculum, for the episodes now starting: shares of each range

    @property
    def driven(self) -> Any:
        """An index of the driven joints among all."""
        return chosen(self._driven, self.sensed)

    def uniform(self, bounds: Range, *shape: int) -> Tensor:
        return self.sensed.new_empty(shape).uniform_(*bounds, generator=self.generator)

    def condition(self, name: str, bounds: Range, count: int) -> Tensor:
        """One value for each episode that starts: the curriculum's choice, or else uniform."""
        if name not in self.chosen:
            return self.uniform(bounds, count)
        return bounds[0] + self.chosen[name] * (bounds[1] - bounds[0])

    def happens(self, interval: float) -> Tensor | None:
        """A mask (N, 1) of where an event with this mean interval occurs now; None on ticks that draw none."""
        ticks = 1 if self.steps_alike or self.engine.device.type != "cpu" else EVENT_TICKS
        if self.tick % ticks:
            return None
        return self.uniform((0, 1), self.engine.num_envs, 1) < ticks * self.dt / interval

    def reset(self, ids: Tensor) -> None:
        """Draws new parameters, always from the nominal ones. Set the environments' state and control first."""
        self._draw_body(ids)
        self._draw_motors(ids)
        self.draw_signals(ids)
        self.engine.refresh()

    def _draw_body(self, ids: Tensor) -> None:
        engine, ranges, draw, n, links = self.engine, self.ranges, self.uniform, len(ids), len(self.robot.links)
        engine.mass_scale[ids] = self.condition("mass", ranges.mass, n)[:, None] * draw(ranges.link_mass, n, links)
        engine.inertia_scale[ids] = draw(ranges.inertia, n, links)
        reach = COM_OFFSET_PER_SIZE * self.robot.size
        for link in self.com_links:
            engine.com_offset[ids, link] = draw(ranges.com_offset or (-reach, reach), n, 3)
        if ranges.friction:
            engine.friction[ids] = self.condition("friction", ranges.friction, n)
        if ranges.rolling_friction:
            engine.rolling_friction[ids] = draw(ranges.rolling_friction, n) * self.robot.size
        engine.contact_stiffness[ids] = draw(ranges.contact_stiffness, n)
        engine.contact_damping[ids] = draw(ranges.contact_damping, n)

    def _draw_motors(self, ids: Tensor) -> None:
        engine, ranges, draw, n = self.engine, self.ranges, self.uniform, len(ids)
        if joints := len(self.robot.joints):
            engine.kp[ids] = draw(ranges.kp, n, joints) * engine.kp.new_tensor(self.robot.kp)
            engine.kd[ids] = draw(ranges.kd, n, joints) * engine.kd.new_tensor(self.robot.kd)
            engine.motor_strength[ids] = draw(ranges.motor_strength, n, joints)
            engine.joint_friction[ids] = draw(ranges.joint_friction, n, joints)
        if rotors := len(self.robot.rotors):
            engine.rotor_strength[ids] = draw(ranges.thrust, n, 1) * draw(ranges.rotor_thrust, n, rotors)
            engine.rotor_rise[ids] = draw(ranges.rotor_rise, n, rotors)
            engine.rotor_fall[ids] = draw(ranges.rotor_fall, n, rotors)
            engine.rotor_torque[ids] = draw(ranges.rotor_torque, n)
            engine.rotor_arm[ids] = draw(ranges.rotor_arm, n)
            engine.battery_sag[ids] = draw(ranges.battery_sag, n)
            engine.wind[ids, :2] = draw(ranges.wind, n, 2)

    def _biases(self) -> dict[str, tuple[str, Range]]:
        ranges = self.ranges
        return {
            "base_quat": ("tilt_bias", ranges.tilt_bias),
            "base_lin_vel": ("velocity_bias", ranges.velocity_bias),
            "base_ang_vel": ("gyro_bias", ranges.gyro_bias),
            "joint_pos": ("encoder_offset", ranges.encoder_offset),
        }

    def draw_signals(self, ids: Tensor) -> None:
        engine, ranges, n = self.engine, self.ranges, len(ids)
        for sensor, (_, bounds) in self._biases().items():
            rows = engine.rows[sensor]
            self.bias[ids, rows] = self.uniform(bounds, n, rows.stop - rows.start)
        self.readings.reset(ids, self.sensed[ids], self.uniform(ranges.sensor_delay, n) / self.dt)
        self.controls.reset(ids, engine.control[ids], self.condition("action_delay", ranges.action_delay, n) / self.dt)
        engine.control_delay[ids] = self.controls.fraction[ids, 0] * self.dt
        if self.scan_offset is not None:
            self.scan_offset[ids] = self.uniform(ranges.scan_offset, n, 3)

    def set_down(self, ids: Tensor, places: Tensor, yaw: Tensor) -> None:
        """Stands robots on the terrain at world x and y, leaning with the ground so that no foot starts high up."""
        engine, stances = self.engine, np.array([foot.stance for foot in self.robot.feet])
        # The feet with their surroundings, and the trunk's underside, must all start clear of the ground.
        near = 0.15 * self.robot.leg_length * np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
        probes = places.new_tensor(np.vstack([(stances + near[:, None]).reshape(-1, 3), [0, 0, stances[0, 2] / 2]]))
        turn = from_rotation_vector(yaw[:, None] * places.new_tensor([0, 0, 1]))

        def ground_at(quat: Tensor) -> tuple[Tensor, Tensor]:
            x, y, z = (RotationMatrix().to(quat.device)(quat) @ probes.T).unbind(1)
            return engine.ground_height(places[:, :1] + x, places[:, 1:] + y), z

        flat = probes[:, :2] - probes[:, :2].mean(0)
        ahead, left = (ground_at(turn)[0] @ torch.linalg.pinv(flat).T).atan().clamp(-0.4, 0.4).T * (len(stances) > 2)
        engine.base_quat[ids] = quat = product(turn, from_rotation_vector(torch.stack([left, -ahead, 0 * yaw], 1)))
        ground, z = ground_at(quat)
        engine.base_pos[ids] = torch.column_stack([places, (ground - z).amax(1)])

    def step(self, control: Tensor) -> None:
        """`control` holds joint targets in the encoders' own terms, then rotor thrusts."""
        engine = self.engine
        self.controls.push(control)
        if driven := len(self.robot.driven):
            self.controls.past[0, :, :driven] -= self.bias[:, engine.rows["joint_pos"]][:, self.driven]
        engine.control[:], engine.held_control[:] = self.controls.around()
        if any(self.ranges.push) and (pushed := self.happens(self.ranges.push_interval)) is not None:
            engine.base_lin_vel[:, :2] += pushed * self.uniform(self.ranges.push, engine.num_envs, 2) * self.push_scale
        engine.step()
        self.readings.push(self.sensed)
        self.tick += 1

    def scan(self, points: Tensor, offset: Tensor | None = None) -> Tensor:
        """(N, point): the ground's z minus the base's, at `points` (point, x or y) that turn with the base's yaw."""
        engine, (ahead, left) = self.engine, points.T[..., None]
        cos, sin = heading(engine.base_quat)
        x, y, z = (engine.base_pos if offset is None else engine.base_pos + offset).T
        x = torch.addcmul(x, ahead, cos).addcmul_(left, sin, value=-1)
        y = torch.addcmul(y, ahead, sin).addcmul_(left, cos)
        return (engine.ground_height(x, y) - z).T

    def sense(self, noisy: bool = True) -> dict[str, Tensor]:
        """The readings, under the names and in the units of the policy file's inputs."""
        rows = self.engine.rows
        truth = torch.lerp(*self.readings.around(), self.readings.fraction)
        noise = self.uniform((0, 1), *self.bias.T.shape).T if noisy else torch.full_like(self.bias, 0.5)
        error = torch.addcmul(self.bias, noise, self.noise_span).add_(self.noise_low)
        quat, tilt = truth[:, rows["base_quat"]].T, error[:, rows["base_quat"]].T[1:]
        quat = torch.addmm(quat, self.small_turn, (quat[:, None] * tilt).flatten(0, 1))
        measured = truth + error
        readings = {name: measured[:, rows[name]] for name in SENSORS}
        readings["base_quat"] = (quat * quat.square().sum(0).rsqrt()).T
        for name, passive in zip(("joint_pos", "joint_vel"), PASSIVE, strict=True):
            if self._passive:
                readings[passive] = torch.stack([readings[name][:, joint] for joint in self._passive], 1)
            readings[name] = readings[name][:, self.driven]
        if self.scan_points is not None:
            scan = self.scan(self.scan_points, self.scan_offset)
            readings["height_scan"] = scan + self.uniform(self.ranges.scan_noise, *scan.T.shape).T if noisy else scan
        return readings

    def drawn_ranges(self) -> dict[str, Range]:
        """The lowest and highest value of each parameter now, read back from the engine and the sensors."""
        engine = self.engine
        fields = {name: getattr(engine, name) for name in engine.parameter_names}
        fields |= {name: self.bias[:, engine.rows[sensor]] for sensor, (name, _) in self._biases().items()}
        for name, line in (("action_delay", self.controls), ("sensor_delay", self.readings)):
            fields[name] = (line.whole + line.fraction[:, 0]) * self.dt
        varied = {name: values for name, values in fields.items() if (values != values[0]).any()}
        return {name: (values.min().item(), values.max().item()) for name, values in varied.items()}
