"""Two arms as one robot. Each has its own driver, and `left_` or `right_` before its joints' and cameras' names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from robo_rl.drivers import driver_class
from robo_rl.drivers.driver import Command, Driver, Hardware, Reading, Wanted
from robo_rl.errors import InputError, about, first_line
from robo_rl.settings import Doc, is_list, settings, updated

SIDES = ("left", "right")
SENSED = ("joint_pos", "joint_vel", "joint_torque")
SENT = ("joint_target", "joint_vel_target", "joint_torque", "kp", "kd")
Words = tuple[str, ...] | None


@dataclass(frozen=True)
class PairOptions:
    left: Annotated[Words, Doc("that arm's driver, then its options: feetech port=/dev/ttyACM0 calibration=ID")] = None
    right: Annotated[Words, Doc("likewise")] = None


def joined(arms: Mapping[str, Hardware]) -> Hardware:
    """`arms` are by side. The joints and sources of each follow those of the one before."""
    both = [*arms.values()]
    for key in ("safe", "drive", "stiffness", "gain_limits", "damping", "standing_kp", "balances"):
        if len({str(getattr(arm, key)) for arm in both}) > 1:
            values = " and ".join(str(getattr(arm, key)) for arm in both)
            raise InputError(f"the arms differ in '{key}' ({values}). Join arms of one kind, with the same settings")

    def named(key: str) -> list[str]:
        return [f"{side}_{name}" for side, arm in arms.items() for name in getattr(arm, key)]

    def listed(key: str, absent: Any, over: str = "joints") -> list[Any]:
        return [value for arm in both for value in getattr(arm, key) or [absent] * len(getattr(arm, over))]

    masses = [arm.mass or 0.0 for arm in both]
    return replace(
        both[0],
        name=" and ".join(f"{arm.name} on the {side}" for side, arm in arms.items()),
        joints=named("joints"),
        grippers=named("grippers"),
        inputs=[name for name in SENSED if all(name in arm.inputs for arm in both)],
        outputs=[name for name in SENT if all(name in arm.outputs for arm in both)],
        sources=[f"{source} of the {side} arm" for side, arm in arms.items() for source in arm.sources],
        intervals=listed("intervals", 0.0, "sources"),
        rate_hz=min(arm.rate_hz for arm in both),
        mass=sum(masses) if all(masses) else None,
        pos_limits=listed("pos_limits", (None, None)),
        vel_limits=listed("vel_limits", None),
        torque_limits=listed("torque_limits", None),
        leads=listed("leads", 1e9) if any(arm.leads for arm in both) else (),
        cameras=dict(zip(named("cameras"), (path for arm in both for path in arm.cameras.values()), strict=True)),
    )


def _driver(words: Sequence[str], wanted: Wanted) -> Driver:
    """`words` are its name, and NAME=VALUE for each option. One that takes a list is given once for each item."""
    kind = driver_class(words[0])
    if not kind.real:
        raise InputError(f"'{words[0]}' moves no hardware. Give it as --driver, with a model that has both arms")
    lists = {each.name for each in settings(kind.Options()) if is_list(each.kind)}
    options: dict[str, Any] = {}
    for word in words[1:]:
        name, equals, value = word.partition("=")
        if not equals or ((name := name.replace("-", "_")) in options and name not in lists):
            raise InputError(f"'{word}' is no new option. Write each once, like port=/dev/ttyACM0")
        options[name] = [*options.get(name, ()), value] if name in lists else value
    return kind(updated(kind.Options(), options), wanted)


class PairDriver(Driver):
    """One supervisor watches both arms, so a fault of either makes both safe."""

    Options = PairOptions
    _whole: Reading | None = None

    def __init__(self, options: PairOptions, wanted: Wanted) -> None:
        super().__init__(options, wanted)
        self.arms: dict[str, Driver] = {}

    def connect(self) -> Hardware:
        if not (self.options.left and self.options.right):
            raise InputError("the pair driver needs --left and --right, each like: feetech port=PORT calibration=FILE")
        for side in SIDES:
            with about(f"the {side} arm"):
                self.arms[side] = arm = _driver(getattr(self.options, side), self._wanted_of(side))
            arm.wait = lambda seconds: self.wait(seconds)  # the watchdog sets ours later
        self._hardware: dict[str, Hardware] = {}
        self._joints: dict[str, slice] = {}
        self._sources: dict[str, slice] = {}
        joints = sources = 0
        for side, arm in self.arms.items():
            with about(f"the {side} arm"):
                self._hardware[side] = hardware = arm.connect()
            self._joints[side] = slice(joints, joints := joints + len(hardware.joints))
            self._sources[side] = slice(sources, sources := sources + len(hardware.sources))
            self.notes += [f"the {side} arm: {note}" for note in arm.notes]
        return joined(self._hardware)

    def _wanted_of(self, side: str) -> Wanted:
        wanted = self.wanted
        joints = [name.removeprefix(f"{side}_") for name in wanted.joints if name.startswith(f"{side}_")]
        if not joints:
            raise InputError(f"the policy has no joint that begins with '{side}_'. Give a policy for two arms")
        inputs = {name: len(joints) for name in wanted.inputs if name in SENSED}
        return Wanted(joints, wanted.drive, inputs, wanted.outputs, {}, "")

    def _each(self, call: Callable[[str, Driver], None]) -> None:
        """An arm that fails must not keep the other from its readings, or from its safe command."""
        failures = []
        for side, arm in self.arms.items():
            try:
                call(side, arm)
            except Exception as error:
                failures.append(f"the {side} arm: {first_line(error)}")
        if failures:
            raise InputError("; ".join(failures))

    def read(self, reading: Reading) -> None:
        if reading is not self._whole:  # each arm fills its own stretch of the arrays
            self._whole = reading
            self._parts = {
                side: replace(_part(reading, (*SENSED, "heat"), joints), heard=reading.heard[self._sources[side]])
                for side, joints in self._joints.items()
            }
        self._each(lambda side, arm: arm.read(self._parts[side]))
        parts = self._parts.values()
        reading.fault = "; ".join(f"the {side} arm: {part.fault}" for side, part in self._parts.items() if part.fault)
        reading.errors = sum(part.errors for part in parts)
        reading.buttons = self._parts["left"].buttons | self._parts["right"].buttons
        reading.battery = min((part.battery for part in parts if part.battery >= 0), default=float("nan"))

    def enable(self) -> None:
        for side, arm in self.arms.items():
            with about(f"the {side} arm"):
                arm.enable()

    def write(self, command: Command) -> None:
        self._each(lambda side, arm: arm.write(_part(command, SENT, self._joints[side])))

    def silence(self, source: str) -> str:
        side = next(side for side in SIDES if source.endswith(f" of the {side} arm"))
        return self.arms[side].silence(source.removesuffix(f" of the {side} arm"))

    def close(self) -> None:
        self._each(lambda side, arm: arm.close())


def _part(whole: Any, arrays: Sequence[str], joints: slice) -> Any:
    return replace(whole, **{name: getattr(whole, name)[joints] for name in arrays})
