"""The `sim` driver: MuJoCo in real time, in the watchdog's process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated

import numpy as np

from robo_rl.drivers.driver import Command, Driver, Hardware, Reading
from robo_rl.drivers.generic import GRIPPERS, grippers_among
from robo_rl.emulators.falls import knock_over, require_legs, set_for
from robo_rl.emulators.plant import GANTRY, HUNG, Plant
from robo_rl.emulators.surroundings import CorridorCamera, simulated_scene
from robo_rl.policy.metadata import JOINT_OUTPUTS, PASSIVE, Metadata, passive_joints
from robo_rl.robots.analysis.multirotor import rotor_order
from robo_rl.robots.analysis.wheels import require_wheels
from robo_rl.scenes.stored import stated_pad
from robo_rl.settings import Doc
from robo_rl.vision.cameras import Source

SCAN_INTERVAL = 0.025  # s
HANGS = "a gantry keeps the simulated robot off the ground"
IS_HELD = "a gantry holds the simulated robot until its policy starts, and again once you say that it is supported"


@dataclass(frozen=True)
class SimOptions:
    robot: Annotated[str | None, Doc("a built-in robot's name or a robot file; null for the policy file's model")] = (
        None
    )
    hung: Annotated[bool, HUNG] = False
    gantry: Annotated[bool, GANTRY] = False
    grippers: Annotated[tuple[str, ...] | None, GRIPPERS] = None
    obstacles: Annotated[str | None, Doc("a ROS map's YAML file; null for that of --map, or generated ones")] = None
    knock_over: Annotated[tuple[float, ...] | None, Doc("times after arming at which a blow fells it, s")] = None


class SimDriver(Driver):
    Options = SimOptions
    real = False
    _enabled = False
    _scanned = 0.0  # when

    @classmethod
    def camera(cls, metadata: Metadata, reading: Callable[[], Reading | None]) -> Source | None:
        is_flying = metadata.rotors and "image" in metadata.sensors
        return CorridorCamera(metadata.sensors["image"], reading) if is_flying else None

    def connect(self) -> Hardware:
        scene, notes = simulated_scene(self.wanted, self.options.robot, self.options.obstacles)
        robot = scene.robot
        self.rolls = "base_twist" in self.wanted.outputs
        self.notes += notes
        self.plant = Plant(scene, self.options.hung, self.options.gantry)
        set_for(self.plant, self.wanted)
        self._knocks = sorted(self.options.knock_over or ())
        if self._knocks:
            require_legs(self.plant)
        self.passive = np.array(robot.passive, int)[robot.passive_places(passive_joints(self.wanted.sensors))]
        self.rotors = rotor_order(self.wanted.rotors, robot)
        if self.plant.gantry:
            self.notes.append(HANGS if self.options.hung else IS_HELD)
        self.neighbors = None
        if size := self.wanted.inputs.get("neighbors"):
            self.notes.append("the simulated robot flies alone")
            self.neighbors = np.resize(stated_pad(self.wanted.sensors), size)
        self.has_joints = bool(self.wanted.joints) or not self.rolls
        stated = robot.actuation() if self.options.robot and self.has_joints else {}
        wheels = require_wheels(robot) if self.rolls else None
        stands = len(robot.feet) > 2  # without a policy
        return Hardware(
            f"the simulated '{robot.name}'",
            robot.driven_names if self.has_joints else [],
            "damp" if robot.feet else "stop" if robot.floating else "hold",
            self.wanted.drive,
            inputs=[
                "joint_pos",
                "joint_vel",
                "joint_torque",
                *PASSIVE,
                *self.plant.base,
                *["height_scan"] * robot.floating,
                *self.plant.object_poses(),
                *["scan"] * bool(self.plant.lidar),
                *["neighbors"] * (self.neighbors is not None),
            ],
            outputs=["base_twist"] if wheels else ["rotor_thrust"] if robot.rotors else [*JOINT_OUTPUTS],
            twist_limits=(wheels.top_speed, wheels.top_yaw_rate) if wheels else (0.0, 0.0),
            sources=["the simulator"],
            rate_hz=500,
            mass=robot.mass,
            damping=6 * float(robot.kd.max(initial=0)) * stands,
            standing_kp=2.4 * float(robot.kp.max(initial=0)) * stands,
            unheld=not self.plant.gantry,
            balances=False if stands else None,
            grippers=grippers_among(robot.driven_names, self.options.grippers),
            **{key: stated[key] for key in ("pos_limits", "vel_limits", "torque_limits") if stated},
        )

    def read(self, reading: Reading) -> None:
        plant = self.plant
        if plant.gantry:
            plant.gantry.holds = self.supported or self.options.hung
        if self._enabled:  # its time begins when it is armed
            plant.catch_up()
        if self._knocks and plant.data.time > self._knocks[0]:
            del self._knocks[0]
            knock_over(plant)
        if self.has_joints:
            reading.joint_pos[:], reading.joint_vel[:] = plant.joint_pos, plant.joint_vel
            reading.joint_torque[:] = plant.joint_torque
        reading.passive_pos[:] = plant.positions[self.passive]
        reading.passive_vel[:] = plant.velocities[self.passive]
        if plant.lidar and time.monotonic() - self._scanned > SCAN_INTERVAL:
            reading.scan[:] = plant.scan()
            self._scanned = time.monotonic()
        if self.neighbors is not None:
            reading.neighbors[:] = self.neighbors
        for name, values in plant.base.items():
            getattr(reading, name)[:] = values
        for name, values in plant.object_poses().items() if reading.objects else ():
            if name in reading.objects:
                reading.objects[name][:] = values
        reading.height_scan[:] = -reading.base_pos[2]
        reading.heard[0] = time.monotonic()

    def enable(self) -> None:
        self._enabled = True

    def write(self, command: Command) -> None:
        if self.rolls:
            self.plant.drive(command.base_twist)
        elif self.rotors:
            self.plant.command.rotor_thrust[:] = command.rotor_thrust[self.rotors]
        else:
            for key in fields(command):
                getattr(self.plant.command, key.name)[:] = getattr(command, key.name)
