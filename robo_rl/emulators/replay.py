"""Replays a recording's motor commands in MuJoCo, to show where the robot differed from its model."""

import numpy as np

from robo_rl.control.fit import places
from robo_rl.control.frame import Mode, sent_name
from robo_rl.control.recording.reader import Log
from robo_rl.drivers.driver import Array
from robo_rl.emulators.plant import Plant
from robo_rl.policy.metadata import JOINT_OUTPUTS
from robo_rl.robots.load import stored_robot
from robo_rl.scenes.scene import Scene

WINDOW = 0.1  # s
MEASURED = ("joint_pos", "joint_vel", "base_quat", "base_ang_vel", "base_lin_vel")
LONGEST = 120.0  # s of the run that are replayed


def replay(log: Log) -> Array:
    """(tick, joint): the simulated positions, NaN outside the replayed ticks.

    Fixed commands would topple a legged robot within a second, and a slight difference would swamp all later ones.
    So all that was measured of the joints and the base's motion is set back after every `WINDOW`.
    """
    ticks = log.ticks
    plant = Plant(Scene(stored_robot(log.robot_model, "the recording's robot model")))
    order = places(plant.robot.driven_names, log.hardware.joints)
    measured: list[str] = [name for name in MEASURED if name in ticks]
    sound = np.isfinite(np.hstack([ticks[name] for name in measured])).all(1)
    running = (ticks["mode"] == Mode.RUN) & sound
    spans = np.diff(ticks["time"])
    unbroken = spans < max(WINDOW, 1.5 / log.spec.control_hz)  # else ticks were lost, and their commands with them
    steps = np.flatnonzero(running[:-1] & running[1:] & unbroken)[: int(LONGEST * log.spec.control_hz)]
    simulated = np.full_like(ticks["joint_pos"], np.nan)
    dt = plant.model.opt.timestep
    previous = -2
    synced = 0.0
    for tick in steps.tolist():
        now = ticks["time"][tick]
        if tick != previous + 1 or now - synced > WINDOW - dt:
            plant.set_joints(*(ticks[name][tick, order] for name in measured[:2]))
            for name in measured[2:] if plant.base else ():
                plant.base[name][:] = ticks[name][tick]
            if plant.robot.feet and (previous < 0 or not running[previous + 1 : tick].all()):
                plant.set_down()  # a legged robot measures neither its height nor its speed
            synced = now
        for name in (*JOINT_OUTPUTS, "kp", "kd"):
            if sent_name(name) in ticks:
                getattr(plant.command, name)[:] = ticks[sent_name(name)][tick, order]
        plant.step(round(spans[tick] / dt))
        simulated[tick + 1, order] = plant.joint_pos
        previous = tick
    return simulated
