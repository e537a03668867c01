"""A LeRobot plugin: a robot with a camera, whose joints go wherever they are sent. It notes each call in a folder."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lerobot.motors import SerialMotorsBus
from lerobot.robots import Robot, RobotConfig

SerialMotorsBus.default_timeout = 1000  # ms. On a shared machine, an emulator can stall for a moment


@RobotConfig.register_subclass("made_up")
@dataclass
class MadeUpConfig(RobotConfig):
    folder: Path


class MadeUp(Robot):
    config_class, name = MadeUpConfig, "made_up"
    action_features = dict.fromkeys(("c.pos", "a.pos", "b.pos", "wheel.vel"), float)
    observation_features = action_features | {"eye": (48, 64, 3)}
    is_connected = is_calibrated = True

    def __init__(self, config):
        super().__init__(config)
        self.folder, self.pos = config.folder, {"a.pos": 0.0, "b.pos": 0.0, "c.pos": 50.0}

    def note(self, call):
        with (self.folder / "calls").open("a") as file:
            print(json.dumps(call), file=file)

    def connect(self, calibrate=True):
        if calibrate:
            self.calibrate()
        self.note("connect")

    def calibrate(self):
        input("Move each joint through its range")

    def configure(self):
        pass

    def get_observation(self):
        while (self.folder / "hang").exists():
            time.sleep(0.01)
        return self.pos | {"eye": np.full((48, 64, 3), (255, 102, 51), np.uint8)}

    def send_action(self, action):
        self.note(action)
        self.pos = action
        return action

    def disconnect(self):
        self.note("disconnect")
