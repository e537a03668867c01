"""A `World` among obstacles: it has a `scan`, and may take a twist or an inner policy's command for its control."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.physics import room_engine_class
from robo_rl.physics.rooms import RoomEngine, Rooms
from robo_rl.policy.runtime import Policy
from robo_rl.quaternions import from_rotation_vector, heading
from robo_rl.robots.analysis.multirotor import hover_thrust
from robo_rl.robots.analysis.wheels import require_wheels, rest_height
from robo_rl.robots.description import Robot
from robo_rl.tasks.fly import hover_speeds
from robo_rl.tasks.wiring import wiring
from robo_rl.tasks.world import SENSORS, DelayLine, World


class RoomWorld(World):
    sensors: tuple[str, ...] = (*SENSORS, "scan")
    engine: RoomEngine
    trail: deque[Tensor] | None = None  # for a viewer: gets `sensed` after each of the engine's steps

    def __init__(self, engine: RoomEngine, ranges: Randomization, seed: int) -> None:
        super().__init__(engine, ranges, seed)
        robot, self.lidar = engine.robot, engine.rooms.lidar
        self.poses = DelayLine(self.sensed[:, :7], ranges.scan_delay[1] / self.dt)
        rest = [robot.default_pos, hover_speeds(robot), hover_thrust(robot)] if robot.rotors else [robot.default_pos]
        self._rest = [self.sensed.new_tensor(values) for values in rest]
        self.height = rest_height(robot)
        self._scans: dict[int, Tensor] = {}  # by tick, or a resumed run would begin with a stale one

    def put(self, ids: Tensor, layout: Tensor, places: Tensor, yaw: Tensor) -> None:
        """At rest, before a `reset`. `places` is x and y, and for a multirotor z too."""
        engine, (pose, *hover) = self.engine, self._rest
        engine.layout[ids], engine.touched[ids], engine.paused[ids] = layout.float(), 0.0, 0.0
        engine.base_pos[ids] = places if hover else torch.cat([places, places[:, :1] * 0 + self.height], 1)
        engine.base_quat[ids] = from_rotation_vector(yaw[:, None] * yaw.new_tensor([0, 0, 1]))
        engine.base_lin_vel[ids] = engine.base_ang_vel[ids] = engine.joint_vel[ids] = 0.0
        engine.joint_pos[ids] = pose
        if hover:
            engine.rotor_speed[ids], engine.control[ids] = hover
        else:
            engine.control[ids] = pose[self.driven] * (engine.kp.new_tensor(self.robot.kp) > 0)[self.driven]

    def draw_signals(self, ids: Tensor) -> None:
        super().draw_signals(ids)
        self.poses.reset(ids, self.sensed[ids, :7], self.uniform(self.ranges.scan_delay, len(ids)) / self.dt)
        self._scans.clear()

    def step(self, control: Tensor) -> None:
        super().step(control)
        self.poses.push(self.sensed[:, :7])
        if self.trail is not None:
            self.trail.append(self.sensed.clone())
        self._scans.clear()

    def true_scan(self) -> Tensor:
        """Late, but without noise. It is cast once for each state."""
        if self.tick not in self._scans:
            pose = torch.lerp(*self.poses.around(), self.poses.fraction)
            quat = pose[:, 3:] * pose[:, 3:].square().sum(1, keepdim=True).rsqrt()
            self._scans[self.tick] = self.engine.scan(pose[:, :3], *heading(quat))
        return self._scans[self.tick]

    def sense(self, noisy: bool = True) -> dict[str, Tensor]:
        scan = self.true_scan()
        if noisy and any(self.ranges.scan_noise):
            error = self.uniform(self.ranges.scan_noise, *scan.T.shape).T
            scan = torch.addcmul(scan, error, scan < self.lidar.max_range).clamp_(1e-3, self.lidar.max_range)
        return super().sense(noisy) | {"scan": scan}

    def has_fallen(self) -> Tensor:
        engine = self.engine
        return engine.link_force.sum(1) > 0 if self.robot.rotors else engine.body_up[:, 2] < 0.6


class WheeledWorld(RoomWorld):
    """Its control is a `base_twist`, which is slowed as a whole to what the wheels can do."""

    def __init__(self, engine: RoomEngine, ranges: Randomization, seed: int) -> None:
        super().__init__(engine, ranges, seed)
        robot, self.wheels = engine.robot, require_wheels(engine.robot)
        self.places = self.sensed.new_tensor([robot.driven.index(joint) for joint in self.wheels.joints]).long()
        self.speeds, self.radii = (self.sensed.new_tensor(values) for values in (self.wheels.speeds, self.wheels.radii))

    def step(self, control: Tensor) -> None:
        speeds = control @ self.speeds
        excess = (speeds * self.radii).abs().amax(1, keepdim=True) / self.wheels.top_speed
        held = self._rest[0][self.driven].expand(len(control), -1)
        super().step(held.index_copy(1, self.places, speeds / excess.clamp(min=1)))


class PilotedWorld(RoomWorld):
    """Its control is a `command_out` with these `fields`, which a policy file then follows for `ticks` of its own."""

    def __init__(
        self, engine: RoomEngine, ranges: Randomization, seed: int, inner: Policy, fields: Sequence[str], ticks: int
    ) -> None:
        super().__init__(engine, ranges, seed)
        taken = [field.name for field in inner.metadata.command]
        if unknown := [name for name in fields if name not in taken]:
            raise InputError(f"the inner policy takes no command '{unknown[0]}'. Give --inner one that does")
        if unserved := inner.inputs.keys() - {*SENSORS, "command", "state"}:
            raise InputError(f"the inner policy needs '{min(unserved)}'. Give --inner one that does without")
        self.inner, self.wiring, self._ticks = inner, wiring(inner, engine.robot), range(ticks)
        self.spread = torch.eye(len(taken), device=engine.device)[[taken.index(name) for name in fields]]
        self.inner_state = self.sensed.new_zeros(engine.num_envs, *inner.inputs.get("state", (0,)))

    def reset(self, ids: Tensor) -> None:
        super().reset(ids)
        self.inner_state[ids] = 0.0

    def step(self, control: Tensor) -> None:
        given = {"command": (control @ self.spread).cpu().numpy(), "state": self.inner_state.cpu().numpy()}
        for _ in self._ticks:
            readings = {name: values.cpu().numpy() for name, values in World.sense(self).items()}
            readings |= {name: readings[name][:, self.wiring.joints_in] for name in ("joint_pos", "joint_vel")}
            outputs = self.inner.step(readings | given)
            given["state"] = outputs.get("next_state", given["state"])
            super().step(control.new_tensor(outputs[self.wiring.output][:, self.wiring.controls_out]))
        self.inner_state.copy_(torch.from_numpy(given["state"]))


def room_world(
    engine: str,
    robot: Robot,
    count: int,
    rooms: Rooms,
    control_hz: float,
    ranges: Randomization,
    seed: int,
    inner: tuple[Policy, Sequence[str]] | None = None,
    physics_dt: float | None = None,
    device: str = "cpu",
) -> RoomWorld:
    """On wheels; or under an `inner` policy, which is given with the fields that it will be commanded by."""
    own_hz = inner[0].metadata.control_hz if inner else control_hz
    if abs((ticks := own_hz / control_hz) - round(ticks)) > 1e-6 or ticks < 1:
        raise InputError(f"the inner policy's {own_hz:g} Hz is no multiple of {control_hz:g} Hz. Change --control-hz")
    physics = room_engine_class(engine)(robot, count, 1 / own_hz, physics_dt, device, rooms)
    return PilotedWorld(physics, ranges, seed, *inner, round(ticks)) if inner else WheeledWorld(physics, ranges, seed)
