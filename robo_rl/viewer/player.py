"""One simulated robot under a policy, with its pose kept ready for drawing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import torch

from robo_rl.files import PathLike
from robo_rl.judge.courses import Crossing, courses_for
from robo_rl.judge.fly import figure_eight
from robo_rl.judge.simulation import HOVER_HEIGHT, Simulation, robot_for
from robo_rl.policy.runtime import load_policy
from robo_rl.robots.description import Array
from robo_rl.robots.read import ReadOptions
from robo_rl.viewer.stage import drawable

PUSH_SPEED = 0.5  # m/s
POSITION_RANGES = {"x": (-2.0, 2.0), "y": (-2.0, 2.0), "z": (0.2, 3.0)}
FEED_FORWARD = ("vx", "vy", "vz", "ax", "ay", "az")
WALK_TOUR = [(0.7, 0, 0), (0.7, 0, 0), (0.5, 0, 0.8), (0, 0.8, 0), (0, 0, 0)]  # shares of each field's top value
WALK_TOUR_SECONDS = 2.0
FLOOR_SECONDS = 0.3  # over which the camera follows a change in the ground's height


@dataclass(frozen=True)
class Control:
    """A command field that a person can set."""

    name: str
    low: float
    high: float
    rest: float


class Player:
    push_hint = "Shove the robot at 0.5 m/s, in a random direction"
    centre: Array | None = None  # x and y to look at, if not the base
    overview: float | None = None  # m from which to look down on the robot's surroundings

    def __init__(
        self, policy: PathLike, robot: PathLike | None, engine: str, ground: Mapping[str, Any], options: ReadOptions
    ) -> None:
        """`ground` is as `courses_for` takes it."""
        loaded = load_policy(policy)
        self.robot = robot_for(loaded, robot, options)
        course = next(iter(courses_for(loaded, self.robot, ground, np.random.default_rng(0))), None)
        self.terrain = course.terrain if course else None
        self.simulation = Simulation(loaded, self.robot, engine, 1, terrain=self.terrain)
        self.crossing = Crossing(self.simulation, course) if course else None
        self.title, self.fields = f"{loaded.metadata.task} on {self.robot.name}", loaded.metadata.command
        self.follows_point = bool(self.robot.rotors) and {*POSITION_RANGES} <= {field.name for field in self.fields}
        self.controls = self._controls()
        self.time, self._rng = 0.0, np.random.default_rng(0)
        self.spec = drawable(self.robot)
        self.reset()

    def _controls(self) -> list[Control]:
        controls = []
        for field in self.fields:
            if self.follows_point and field.name in FEED_FORWARD:
                continue  # they describe how the setpoint moves, which a slider doesn't
            low, high = POSITION_RANGES.get(field.name, (-1.0, 1.0))
            low, high = low if field.min is None else field.min, high if field.max is None else field.max
            controls.append(Control(field.name, low, high, min(max(HOVER_HEIGHT * (field.name == "z"), low), high)))
        return controls

    def reset(self) -> None:
        self.simulation.place()
        self.simulation.start()
        if self.crossing:
            self.crossing.line_up()
        self.floor = self._ground_height()
        self.simulation.set_command(**{control.name: control.rest for control in self.controls})

    def _ground_height(self) -> float:
        base = self.simulation.engine.base_pos
        return float(self.terrain.height_at(base[:, 0], base[:, 1])) if self.terrain else 0.0

    @property
    def crossing_seconds(self) -> float | None:
        """About how long the scripted operator takes over the course; None on flat ground."""
        return 1.1 * self.crossing.course.length / max(self.crossing.speed, 0.05) if self.crossing else None

    @property
    def dt(self) -> float:
        """Of a `step`."""
        return self.simulation.dt

    def steer(self, values: dict[str, float]) -> None:
        """With a value for each of `controls`."""
        self.simulation.set_command(**values)

    def push(self) -> None:
        angle = self._rng.uniform(0, 2 * math.pi)
        self.simulation.engine.base_lin_vel[0, :2] += PUSH_SPEED * torch.tensor([math.cos(angle), math.sin(angle)])

    def step(self) -> None:
        self.simulation.step()
        self.time += self.simulation.dt
        if not self.simulation.world.sensed.isfinite().all():
            self.reset()
        self.floor += (self._ground_height() - self.floor) * min(self.simulation.dt / FLOOR_SECONDS, 1.0)

    def follow_tour(self) -> None:
        """Sets the command from a script: over the course, a figure eight, or a walk in each direction."""
        if self.crossing:
            along, _ = self.crossing.steer()
            if along[0] > self.crossing.course.length:  # a height map ends soon after
                self.simulation.set_command(vx=0.0, yaw_rate=0.0)
        elif self.follows_point:
            motion = figure_eight(self.time, np.array([[1.0, 0.0, 0.0]]))
            motion[0, :, 2] += HOVER_HEIGHT
            self.simulation.set_setpoint(*motion)
        else:
            shares = WALK_TOUR[int(self.time / WALK_TOUR_SECONDS) % len(WALK_TOUR)]
            self.simulation.set_command(
                **{c.name: share * c.high for c, share in zip(self.controls, shares, strict=False)}
            )

    @property
    def command(self) -> dict[str, float]:
        return {
            field.name: value for field, value in zip(self.fields, self.simulation.command[0].tolist(), strict=True)
        }

    @property
    def setpoint(self) -> Array:
        return np.array([self.command[axis] for axis in "xyz"])

    def status(self) -> str:
        engine = self.simulation.engine
        if self.follows_point:
            return f"{np.linalg.norm(self.setpoint - engine.base_pos[0].numpy()):.2f} m from the setpoint"
        if not self.robot.floating:
            return f"joints at {', '.join(f'{angle:+.2f}' for angle in engine.joint_pos[0].tolist())}"
        vx, vy, _ = engine.body_lin_vel[0].tolist()
        return f"vx {vx:+.2f} m/s, vy {vy:+.2f} m/s, yaw {engine.base_ang_vel[0, 2]:+.2f} rad/s"

    def close(self) -> None:
        pass

    def pose(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Puts the robot's present pose into `data`, for a model compiled from `spec`."""
        data.qpos[:] = torch.cat(self.simulation.engine.coordinates()[0], 1)[0].numpy()
        mujoco.mj_kinematics(model, data)
