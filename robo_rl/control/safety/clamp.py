"""Keeps a command within the joints' ranges and torque limits."""

import numpy as np

from robo_rl.control.fit import Limits
from robo_rl.drivers.driver import Array, Command


def not_past_limits(push: Array, pos: Array, limits: Limits) -> Array:
    """A speed or a torque, zeroed where it would drive a joint further beyond its range."""
    is_outward = np.where(push > 0, pos >= limits.high, pos <= limits.low)
    return np.where(is_outward, 0.0, push)


class Clamp:
    """Keeps the implied torque within its limit: by the target where there is a kp, and else by kd."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self._drag, self._reach = np.zeros((2, len(command.kp)))

    def apply(self, pos: Array, vel: Array, room: Array) -> None:
        """`room` is the torque that is left for the gains, forward and backward."""
        command = self.command
        drag = self._drag
        reach = self._reach
        target = command.joint_target
        kp = command.kp
        kd = command.kd
        np.multiply(np.subtract(vel, command.joint_vel_target, out=drag), kd, out=drag)
        if not kp.all():
            slack = kp == 0
            most = np.where(drag < 0, *room)  # the torque is minus the drag
            kd[slack] *= np.divide(most, np.abs(drag), out=np.ones_like(most), where=np.abs(drag) > most)[slack]
            target[slack] = pos[slack]
            drag[slack] = 0.0
            kp = kp + slack
        for sign, bound, way in ((np.add, np.minimum, 0), (np.subtract, np.maximum, 1)):
            np.divide(sign(drag, room[way], out=reach), kp, out=reach)
            bound(target, np.add(reach, pos, out=reach), out=target)
