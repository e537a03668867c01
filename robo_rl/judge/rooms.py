"""A policy file among obstacles, over any inner policy that it commands."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from robo_rl.config import Randomization
from robo_rl.errors import InputError
from robo_rl.judge.scenes import Scene, lidar_of
from robo_rl.judge.simulation import Simulation
from robo_rl.maps.planner import Route
from robo_rl.physics import room_engine_class
from robo_rl.physics.corridor_views import CorridorView, random_decor
from robo_rl.physics.looks import UNSEEN
from robo_rl.physics.rooms import RoomEngine, Rooms, outline_of
from robo_rl.physics.table_views import Mount
from robo_rl.physics.terrain import Terrain
from robo_rl.policy.runtime import Policy
from robo_rl.robots.description import Array, Robot
from robo_rl.tasks.roaming.crowd import Crowd, CrowdWorld
from robo_rl.tasks.roaming.world import RoomWorld, room_world
from robo_rl.tasks.wiring import Wiring
from robo_rl.vision.images import as_input


class RoomSimulation(Simulation):
    served = (Simulation.served | {"scan", "neighbors", "image", "base_twist", "command_out"}) - {"height_scan"}
    world: RoomWorld
    engine: RoomEngine
    view: CorridorView | None = None

    def __init__(
        self,
        policy: Policy,
        robot: Robot,
        engine: str,
        seed: int,
        conditions: Randomization | None,
        scene: Scene,
        inner: Policy | None,
    ) -> None:
        if not {*"xy"} <= {field.name for field in policy.metadata.command}:
            raise InputError("the policy has no command fields x and y, for its goal. Export it again")
        self.scene, self.inner = scene, inner
        self.lidar = replace(lidar_of(policy, robot), outline=outline_of(robot))
        super().__init__(policy, robot, engine, len(scene.layout), seed, conditions)
        if "image" in policy.inputs:
            self._mount_camera(np.random.default_rng([seed, 6]))

    def _mount_camera(self, rng: np.random.Generator) -> None:
        shape = self.policy.inputs["image"]
        try:
            mount = Mount.stated(self.policy.metadata.sensors["image"])
        except (KeyError, TypeError, ValueError):
            raise InputError("the policy does not say where its camera is. Export it again") from None
        if not self.scene.corridors or shape != (3, shape[-1], shape[-1]):
            raise InputError("only corridors can be drawn for a policy, and only as a square RGB image")
        self.view, self.decors = CorridorView(mount, shape[-1], UNSEEN, rng), [random_decor(rng) for _ in self.goals]
        self.frames = np.zeros((self.count, shape[-1], shape[-1], 3), np.uint8)

    def _wire(self) -> Wiring:
        for name in ("base_twist", "command_out"):
            if name in self.policy.outputs:
                if {"joint_pos", "joint_vel", "applied_target"} & {*self.policy.inputs}:
                    raise InputError(f"no trial serves joints to a policy that gives '{name}'. Upgrade robo-rl")
                return Wiring(name, [], [*range(self.policy.outputs[name][0])])
        return super()._wire()

    def _make_world(self, engine: str, conditions: Randomization, seed: int, terrain: Terrain | None) -> RoomWorld:
        rooms, metadata = Rooms(self.scene.solids, self.lidar), self.policy.metadata
        if self.output == "rotor_thrust":
            physics = room_engine_class(engine)(self.robot, self.count, self.dt, None, "cpu", rooms)
            return CrowdWorld(physics, conditions, seed, self._crowd())
        if "neighbors" in self.policy.inputs or self.output == "joint_target":
            raise InputError(f"no trial among obstacles serves this policy's inputs with '{self.output}'")
        inner = (self.inner, [field.name for field in metadata.command_out]) if self.inner else None
        return room_world(engine, self.robot, self.count, rooms, metadata.control_hz, conditions, seed, inner)

    def _crowd(self) -> Crowd:
        try:
            count, width = self.policy.inputs["neighbors"]
            pad = np.array(self.policy.metadata.sensors["neighbors"]["pad"], float).reshape(6)
            if width == 6 and np.isfinite(pad).all():
                return Crowd(self.scene.crowd, count, tuple(pad.tolist()))
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError("the policy lists no 'pad' of six numbers for its neighbors. Export it again")

    def place(self) -> None:
        scene = self.scene
        self.engine.data[:] = self._initial
        given = (torch.tensor(values, dtype=torch.float32) for values in (scene.layout, scene.starts, scene.yaws))
        self.world.put(torch.arange(self.count), *given)
        self.goals, self.routes = scene.goals.copy(), dict[int, Route]()
        for trial, goal in enumerate(scene.goals):
            self.aim(trial, goal)

    def aim(self, trial: int, goal: Array) -> None:
        """Raises InputError if the trial has a map, and that has no way there."""
        if self.scene.planners:
            planner = self.scene.planners[self.scene.layout[trial]]
            self.routes[trial] = planner.route(self.places[trial, :2], goal)
        self.goals[trial] = goal

    @property
    def places(self) -> Array:
        """With as many axes as the goals."""
        return self.engine.base_pos.numpy()[:, : self.scene.goals.shape[1]].astype(float)

    @property
    def distances(self) -> Array:
        """To the goals; infinite for a robot that diverged."""
        return np.nan_to_num(np.linalg.norm(self.goals - self.places, axis=1), nan=np.inf, posinf=np.inf)

    @property
    def mishaps(self) -> NDArray[np.bool_]:
        """Where a robot has touched something, fallen or diverged."""
        return np.asarray((self.engine.touched > 0).numpy() | ~np.isfinite(self.distances))

    def sense(self) -> dict[str, np.ndarray]:
        readings = super().sense()
        if self.view:
            pos, quat = self.engine.base_pos.double().numpy(), self.engine.base_quat.double().numpy()
            for trial in np.flatnonzero((self.engine.paused == 0).numpy() & np.isfinite(self.distances)):
                corridor = self.scene.corridors[self.scene.layout[trial]]
                self.frames[trial] = self.view.draw(corridor, self.decors[trial], pos[trial], quat[trial])
            readings["image"] = as_input(self.frames)
        return readings

    def step(self) -> None:
        self.set_command(**dict(zip("xyz", self.goals.T, strict=False)))
        names, places, engine = [field.name for field in self.policy.metadata.command], self.places, self.engine
        for trial, route in self.routes.items():
            if not engine.paused[trial] and np.isfinite(places[trial]).all():
                waypoint = route.command(places[trial])
                self.command[trial] = [waypoint.get(name, 0.0) for name in names]
        super().step()
        struck = self.world.has_fallen()
        if self.robot.rotors:  # a craft's collision shapes may leave its blades out
            ceilings = [self.scene.corridors[index].ceiling for index in self.scene.layout if self.scene.corridors]
            struck |= engine.clearance() <= 0
            struck |= engine.base_pos[:, 2] + self.lidar.outline.top > torch.tensor(ceilings or [torch.inf])
        engine.touched[struck & (engine.paused == 0)] = 1.0

    def close(self) -> None:
        self.engine.close()
        if self.view:
            self.view.close()
