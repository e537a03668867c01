"""The supervisor, the policy and the `sim` driver in lockstep, on a clock of the test's own. And a two-wheeler."""

import numpy as np

import robo_rl
from made_up import linear_policy
from robo_rl.control.frame import TIME, Mode
from robo_rl.control.inference.commands import Commands
from robo_rl.control.inference.neutral_command import NeutralCommand
from robo_rl.control.inference.runner import Cascade, Runner, spec_of
from robo_rl.control.inference.steering import Steering
from robo_rl.control.inference.switchboard import Switchboard
from robo_rl.control.safety.settings import Safety
from robo_rl.control.safety.supervisor import Supervisor
from robo_rl.control.skills.acts import acts_of, fields_of, together
from robo_rl.emulators.sim_driver import SimDriver, SimOptions
from robo_rl.quaternions import tilt

WHEEL = """<body name="{0}" pos="0 {1} 0"><joint name="{0}" axis="0 1 0" armature="0.0002"/>
<geom type="cylinder" size="0.05 0.01" euler="90 0 0" mass="0.06"/></body>"""
TWO_WHEELER = f"""<mujoco model="two-wheeler"><worldbody><body name="trunk" pos="0 0 0.05"><freejoint/>
<geom type="box" size="0.03 0.06 0.08" pos="0.001 0 0.11" mass="1.2"/>
{WHEEL.format("left", 0.09)}{WHEEL.format("right", -0.09)}<!-- more --></body></worldbody>
<actuator><motor joint="left" forcerange="-1 1"/><motor joint="right" forcerange="-1 1"/></actuator></mujoco>"""


def two_wheeler_policy(path, **metadata):
    """Its torque is linear in the lean, the lean's rate and the error of speed. It doesn't sense its heading."""
    both = np.ones(2)
    terms = {
        "joint_pos": np.eye(2),
        "joint_vel": np.full((2, 2), 0.006),
        "base_quat": np.outer([0, 0, 2.4, 0], both),
        "base_ang_vel": np.outer([0, 0.12, 0], both),
        "command": np.outer([-0.24], both),
    }
    stated = {"robot": "two-wheeler", "control_hz": 100, "joints": ["left", "right"], "kp": [0.5] * 2, "kd": [0] * 2}
    stated |= {"default_pos": [0, 0], "robot_model": TWO_WHEELER, "command": [{"name": "go", "min": -1, "max": 1}]}
    inputs = {name: len(matrix) for name, matrix in terms.items()}
    matrices = {name: matrix * (1 if name == "joint_pos" else 2) for name, matrix in terms.items()}
    return linear_policy(path, inputs, {"joint_target": ([0, 0], matrices)}, **stated | metadata)


class Rehearsal:
    def __init__(self, policy, inner=None, tethered=False, skills=(), **options):
        policy, inner, self.now = robo_rl.load_policy(policy), inner and robo_rl.load_policy(inner), 100.0
        policies, driving = [policy, *map(robo_rl.load_policy, skills)], inner or policy
        terms = together(acts := acts_of(policies, [spec_of(each, inner) for each in policies]))
        wanted = terms.wanted(driving.metadata.robot_model, policy.metadata.scene, acts[0].skill)
        self.driver = SimDriver(SimOptions(**options), wanted)
        self.supervisor = Supervisor(terms, hardware := self.driver.connect(), Safety(), tethered=tethered, acts=acts)
        self.frame, self.plant, self.dt = self.supervisor.frame, self.driver.plant, 1 / terms.control_hz
        self.commands = Commands(fields_of(policies), 0.5)
        self.rest = NeutralCommand(driving, terms.footing == "stands", fields_of([driving, *policies[1:]]))
        if inner:
            self.controller = Cascade(policy, inner, self.frame, hardware)
        else:
            runners = [Runner(each, self.frame, hardware) for each in policies]
            self.controller = Switchboard(acts, runners, self.frame, self.commands) if skills else runners[0]
        self.steering = Steering(self.frame, self.dt)
        self._read()

    def _read(self):
        self.driver.supported, self.driver._scanned = self.supervisor.supported, 0.0
        self.driver.read(self.frame.reading)
        self.frame.reading.heard[:] = self.frame.head[TIME] = self.now
        self.supervisor.check(self.now)

    def run(self, seconds, until=lambda: False, **command):
        """Returns the base's place and tilt at each tick."""
        path = []
        while len(path) < seconds / self.dt and not (path and until()):
            self.commands.set(command, self.now)
            self.steering.answer(self.controller, self.commands, self.rest)
            self.supervisor.accept(self.now)
            self.supervisor.decide(self.now)
            self.driver.write(self.frame.command)
            self.plant.step(round(self.dt / self.plant.model.opt.timestep))
            self.now += self.dt
            self._read()
            path.append([*self.frame.reading.base_pos, tilt(self.frame.reading.base_quat)])
        return np.array(path)

    def start(self, **command):
        self.supervisor.arm(self.now)
        self.run(5, lambda: self.mode is Mode.HOLD, **command)
        self.supervisor.start()
        return self

    def end(self, seconds):
        self.supervisor.end("the end", self.now)
        return self.run(seconds, lambda: self.mode is Mode.SAFE and not self.supervisor.ending)

    @property
    def mode(self):
        return self.supervisor.mode
