"""A LeRobot robot or teleoperator, held to a driver's rules: SI units, no motion before arming, no fall at the end."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from robo_rl.drivers.driver import Array, Hardware
from robo_rl.drivers.lerobot import LeRobotOptions
from robo_rl.drivers.lerobot_units import Scale, of_so_arm, stated
from robo_rl.drivers.pair import SIDES, joined
from robo_rl.errors import InputError
from robo_rl.vision.feed import Feed

SO_ARMS = ("so_follower", "so_leader")  # LeRobot's `name` of the SO-100's and SO-101's classes
USUAL_GAIN = 16  # the P gain at which an SO arm's stiffness is known


def _is_servo_arm(arm: Any) -> bool:
    """Whether it is one of LeRobot's own on a servo bus. Those write to their motors in `configure` alone."""
    return type(arm).__module__.startswith("lerobot.") and type(getattr(arm, "bus", None)).__name__ == "SerialMotorsBus"


def _is_holding(arm: Any) -> bool:
    return all(arm.bus.sync_read("Torque_Enable", normalize=False, num_retry=2).values())


class Device:
    """`own` is LeRobot's object. If it `leads`, it is a teleoperator."""

    def __init__(self, own: Any, options: LeRobotOptions, leads: bool) -> None:
        self.own = own
        self.options = options
        self.leads = leads
        self.notes: list[str] = []
        sides: dict[str, Any] = {side: getattr(own, f"{side}_arm", None) for side in SIDES}
        self._arms = sides if all(map(_is_servo_arm, sides.values())) else {"": own}
        self._is_known = all(map(_is_servo_arm, self._arms.values()))
        self._is_so = self._is_known and all(arm.name in SO_ARMS for arm in self._arms.values())

    def connect(self) -> Hardware:
        """Whatever can be refused without the robot is refused first."""
        kind = self.options.type
        hardware, scales = self._described()
        self._keys = [f"{joint}.pos" for joint in hardware.joints]
        self._unit, self._zero, self._rounding = np.array(scales).T
        self._stopped = {key: 0.0 for key in self.own.action_features if key.endswith(".vel") and not self.leads}
        if self._stopped:
            self.notes.append(f"these actions are always zero: {', '.join(self._stopped)}")
        if not (self._is_known or self.leads or self.options.trust_connect):
            raise InputError(
                f"LeRobot's connect() of {kind} may power or move the motors, before you have armed it. "
                "If that is safe, give --trust-connect"
            )
        for arm in self._arms.values():
            self._open(arm)
        if self.leads:
            for arm in self._arms.values() if self._is_known else ():
                arm.configure()  # which frees it to be moved by hand
        elif self._is_so:
            gain = max(map(self._gain, self._arms.values()))
            hardware = replace(hardware, stiffness=(hardware.stiffness or 0.0) * gain / USUAL_GAIN)
        features = {} if self.leads else self.own.observation_features
        shapes = {name: shape for name, shape in features.items() if isinstance(shape, tuple) and shape[2:] == (3,)}
        self._feeds = {name: Feed(name, *shape[:2]) for name, shape in shapes.items()}
        return replace(
            hardware,
            name=f"LeRobot's {kind}",
            sources=[f"LeRobot's {kind}"],
            intervals=[1 / self.options.rate],  # a sample waits for the watchdog's next tick
            rate_hz=self.options.rate,
            cameras={name: feed.path for name, feed in self._feeds.items()},
        )

    def _described(self) -> tuple[Hardware, list[Scale]]:
        if self._is_so:
            if self.options.joints:
                raise InputError(
                    "an SO arm's units follow from its calibration, which its id names. Leave the file out"
                )
            for arm in self._arms.values():
                if not arm.calibration:
                    raise InputError(f"there is no {arm.calibration_fpath}. Set the arm's id, or run lerobot-calibrate")
            arms = {side: of_so_arm(arm) for side, arm in self._arms.items()}
            hardware = {side: each for side, (each, _) in arms.items()}
            return hardware.get("") or joined(hardware), [scale for _, scales in arms.values() for scale in scales]
        actions = [*self.own.action_features]
        joints = [key.removesuffix(".pos") for key in actions if key.endswith(".pos")]
        others = [key for key in actions if not key.endswith((".pos", ".vel"))]
        if not joints or (others and not self.leads):
            raise InputError(
                f"{self.options.type} has the actions {', '.join(others or actions)}, which are not joints' positions. "
                "Give one whose actions are named like elbow.pos"
            )
        return stated(self.options.joints, joints, self.leads)

    def _open(self, arm: Any) -> None:
        if hasattr(getattr(arm, "config", None), "disable_torque_on_disconnect"):  # a connect() that fails may call it
            arm.config.disable_torque_on_disconnect = False
        if self._is_known:
            arm.configure = lambda: None  # it switches the torque off and on, so it waits for `enable`
        arm.connect(**{"calibrate": False} if "calibrate" in inspect.signature(arm.connect).parameters else {})
        if self._is_known:
            del arm.configure
        if not arm.is_calibrated:
            raise InputError(
                f"{self.options.type} is not calibrated as {arm.calibration_fpath} says. "
                "Check its port and id, or run lerobot-calibrate"
            )

    def _gain(self, arm: Any) -> float:
        stored = arm.bus.sync_read("P_Coefficient", normalize=False, num_retry=2).values()
        return float(max(stored) if _is_holding(arm) else arm.config.position_p_coefficient)

    def enable(self) -> None:
        for arm in self._arms.values() if self._is_known else ():
            if not _is_holding(arm):  # one that an earlier run left holding would fall while it is configured
                present = arm.bus.sync_read("Present_Position", normalize=False, num_retry=2)
                for motor, tick in present.items():  # or it would leap to the goal of some earlier run
                    arm.bus.write("Goal_Position", motor, tick, normalize=False, num_retry=2)
                arm.configure()

    def read(self) -> Array:
        """The joints' positions. The cameras' frames go to their feeds."""
        values = self.own.get_action() if self.leads else self.own.get_observation()
        for name, feed in self._feeds.items():
            if values.get(name) is not None:  # or it goes stale
                feed.show(np.asarray(values[name]))
        return (np.array([values[key] for key in self._keys], float) - self._zero) * self._unit

    def fault(self) -> str:
        """What an SO arm's servos complain of. LeRobot passes over that in their replies."""
        if self.leads or not self._is_so:
            return ""
        from robo_rl.drivers.feetech_bus import complaint  # late: it needs pyserial, which other robots don't

        for side, arm in self._arms.items():
            for motor, error in arm.bus.sync_read("Status", normalize=False, num_retry=2).items():
                if causes := complaint(int(error), motor == "gripper"):
                    return f"motor fault: {f'{side}_' * bool(side)}{motor} reports {causes}"
        return ""

    def send(self, target: Array) -> None:
        values = target / self._unit + self._zero + self._rounding
        action = dict(zip(self._keys, values.tolist(), strict=True)) | self._stopped
        with ExitStack() as calls:  # an arm that fails must not keep the other from its safe command
            for side, arm in self._arms.items():
                prefix = f"{side}_" * bool(side)
                part = {key.removeprefix(prefix): value for key, value in action.items() if key.startswith(prefix)}
                calls.callback(arm.send_action, part)

    def close(self, is_asked: bool) -> None:
        """Unless it `is_asked`, the watchdog has died, and another will take the robot over."""
        releases = is_asked and self.options.release
        for arm in self._arms.values() if releases or self._is_known or self.leads else ():
            if hasattr(getattr(arm, "config", None), "disable_torque_on_disconnect"):
                arm.config.disable_torque_on_disconnect = releases
            arm.disconnect()
