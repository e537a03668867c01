"""Robots on their way to goals among obstacles, in a simulation."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robo_rl.errors import InputError
from robo_rl.maps.planner import Route
from robo_rl.physics.engine import Engine
from robo_rl.quaternions import from_rotation_vector
from robo_rl.rendering.corridor_view import CorridorView, random_decor
from robo_rl.rendering.looks import UNSEEN
from robo_rl.robots.analysis.multirotor import hover_thrust
from robo_rl.robots.description import Array
from robo_rl.scenes.camera import Camera
from robo_rl.scenes.lidar import outline_of
from robo_rl.simulation.runner import Script, Simulation
from robo_rl.tasks.flight.fly import hover_speeds
from robo_rl.tasks.navigation.layouts import Layouts
from robo_rl.vision.images import as_input


def put_at(engine: Engine, ids: Tensor, layout: Tensor, places: Tensor, yaw: Tensor) -> None:
    """At rest, for a new episode. `places` is x and y; and for a multirotor, which hovers, z too."""
    engine.put_at_rest(ids)
    engine.layout[ids] = layout.float()
    engine.touched[ids] = engine.paused[ids] = 0.0
    engine.base_pos[ids, : places.shape[1]] = places
    engine.base_quat[ids] = from_rotation_vector(yaw[:, None] * yaw.new_tensor([0, 0, 1]))
    if engine.robot.rotors:
        engine.rotor_speed[ids] = places.new_tensor(hover_speeds(engine.robot))
        engine.control[ids] = places.new_tensor(hover_thrust(engine.robot))


def has_fallen(engine: Engine) -> Tensor:
    return engine.link_force.sum(1) > 0 if engine.robot.rotors else engine.body_up[:, 2] < 0.6


class Mission(Script):
    """The command is the goal; or where there is a map, a planner's next waypoint on the route to it."""

    def __init__(self, layouts: Layouts, simulation: Simulation) -> None:
        super().__init__(simulation)
        self.layouts = layouts
        self.outline = outline_of(simulation.robot)
        self._fields = [field.name for field in simulation.policy.metadata.command]
        if not {*"xy"} <= {*self._fields}:
            raise InputError("the policy has no command fields x and y, for its goal. Export it again")

    def place(self) -> None:
        layouts = self.layouts
        given = (torch.tensor(values, dtype=torch.float32) for values in (layouts.layout, layouts.starts, layouts.yaws))
        put_at(self.engine, torch.arange(self.simulation.count), *given)
        self.goals = layouts.goals.copy()
        self.routes: dict[int, Route] = {}
        for trial, goal in enumerate(layouts.goals):
            self.aim(trial, goal)

    def aim(self, trial: int, goal: Array) -> None:
        """Raises InputError if the trial has a map, and that has no way there."""
        if self.layouts.planners:
            planner = self.layouts.planners[self.layouts.layout[trial]]
            self.routes[trial] = planner.route(self.places[trial, :2], goal)
        self.goals[trial] = goal

    @property
    def places(self) -> Array:
        """With as many axes as the goals."""
        return self.engine.base_pos.numpy()[:, : self.layouts.goals.shape[1]].astype(float)

    @property
    def distances(self) -> Array:
        """To the goals; infinite for a robot that diverged."""
        return np.nan_to_num(np.linalg.norm(self.goals - self.places, axis=1), nan=np.inf, posinf=np.inf)

    @property
    def mishaps(self) -> NDArray[np.bool_]:
        """Where a robot has touched something, fallen or diverged."""
        return np.asarray((self.engine.touched > 0).numpy() | ~np.isfinite(self.distances))

    def before_step(self) -> None:
        self.simulation.set_command(**dict(zip("xyz", self.goals.T, strict=False)))
        places = self.places
        for trial, route in self.routes.items():
            if not self.engine.paused[trial] and np.isfinite(places[trial]).all():
                waypoint = route.command(places[trial])
                self.simulation.command[trial] = [waypoint.get(name, 0.0) for name in self._fields]

    def after_step(self) -> None:
        engine, layouts = self.engine, self.layouts
        struck = has_fallen(engine)
        if engine.robot.rotors:  # its collision shapes may leave the blades out
            ceilings = [layouts.corridors[index].ceiling for index in layouts.layout if layouts.corridors]
            struck |= engine.clearance() <= 0
            struck |= engine.base_pos[:, 2] + self.outline.top > torch.tensor(ceilings or [torch.inf])
        engine.touched[struck & (engine.paused == 0)] = 1.0


class FilmedMission(Mission):
    """In corridors, each of which has a look that no training has seen."""

    def __init__(self, layouts: Layouts, seed: int, simulation: Simulation) -> None:
        super().__init__(layouts, simulation)
        rng = np.random.default_rng([seed, 6])
        camera = Camera.stated(simulation.policy.metadata.sensors.get("image"), simulation.policy.inputs["image"])
        self.view = CorridorView(camera, UNSEEN, rng)
        self.decors = [random_decor(rng) for _ in layouts.goals]
        self.frames = np.zeros((simulation.count, camera.size, camera.size, 3), np.uint8)

    def image(self) -> Tensor:
        pos, quat = self.engine.base_pos.double().numpy(), self.engine.base_quat.double().numpy()
        for trial in np.flatnonzero((self.engine.paused == 0).numpy() & np.isfinite(self.distances)):
            corridor = self.layouts.corridors[self.layouts.layout[trial]]
            self.frames[trial] = self.view.draw(corridor, self.decors[trial], pos[trial], quat[trial])
        return torch.from_numpy(as_input(self.frames))

    def close(self) -> None:
        self.view.close()
