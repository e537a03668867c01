"""SO-101 emulators on threads of the test's own process, which start at once."""

import threading
from contextlib import closing, contextmanager

from made_up import SO101_JOINTS, linear_policy, passed
from robo_rl.emulators.feetech import FeetechEmulation, FeetechEmulator

BOTH = [f"{side}_{joint}" for side in ("left", "right") for joint in SO101_JOINTS]


class Arm:
    def __init__(self, emulator):
        self.emulator, self.port, self.lock = emulator, emulator.port, threading.Lock()

    def order(self, *lines):
        """Returns the arm's state once the orders are carried out."""
        with self.lock:
            return [self.emulator.obey(line) for line in (*lines, "status")][-1]

    def set(self, pose):
        self.order(*(f"move {joint} {angle}" for joint, angle in zip(SO101_JOINTS, pose, strict=True)))

    def pose(self, key="joint_pos"):
        return [*self.order()[key].values()]


@contextmanager
def emulated_arm(calibration):
    def serve():
        while not done.wait(0.0005):
            with arm.lock:
                emulator.turn()

    with closing(FeetechEmulator(FeetechEmulation(calibration=str(calibration)))) as emulator:
        arm, done = Arm(emulator), threading.Event()
        arm.calibration = str(calibration)
        (thread := threading.Thread(target=serve)).start()
        try:
            yield arm
        finally:
            done.set()
            thread.join()


def two_arm_policy(path, left, right):
    """Its targets are fixed. It lists the joints backward, so that only their names can match them."""
    stated = {"robot": "two so101", "drive": "servo", "joints": BOTH[::-1], "kp": [17.8] * 12, "kd": [0] * 12}
    stated |= {"default_pos": [0] * 12, "control_hz": 20}
    return passed(linear_policy(path, {"joint_pos": 12}, {"joint_target": [*left, *right][::-1]}, **stated))
