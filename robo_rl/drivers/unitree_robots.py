"""Unitree's robots: their motors in the order of the messages, with the maker's limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from robo_rl.errors import InputError

Motor = tuple[str, float, float, float, float]  # joint, lowest and highest rad, rad/s, N m


@dataclass(frozen=True)
class Model:
    title: str
    family: str
    mass: float
    damping: float  # the kd with which it sinks to the ground
    standing_kp: float
    gain_limits: tuple[float, float]  # kp and kd. They are our choice, well above what policies use
    motors: list[Motor]
    lies_down: bool  # before its built-in controller is released. A G1 hangs in its gantry instead
    balances: bool = False

    @property
    def joints(self) -> list[str]:
        return [motor[0] for motor in self.motors]


def _go2_leg(leg: str) -> list[Motor]:
    thigh = (-1.5708, 3.4907) if leg[0] == "F" else (-0.5236, 4.5379)
    return [
        (f"{leg}_hip_joint", -1.0472, 1.0472, 30.1, 23.7),
        (f"{leg}_thigh_joint", *thigh, 30.1, 23.7),
        (f"{leg}_calf_joint", -2.7227, -0.8378, 15.7, 45.43),
    ]


_G1_LEFT_LEG: list[Motor] = [
    ("hip_pitch", -2.5307, 2.8798, 32, 88),
    ("hip_roll", -0.5236, 2.9671, 20, 139),
    ("hip_yaw", -2.7576, 2.7576, 32, 88),
    ("knee", -0.0873, 2.8798, 20, 139),
    ("ankle_pitch", -0.8727, 0.5236, 30, 35),
    ("ankle_roll", -0.2618, 0.2618, 30, 35),
]
_G1_WAIST: list[Motor] = [
    ("waist_yaw_joint", -2.618, 2.618, 32, 88),
    ("waist_roll_joint", -0.52, 0.52, 30, 35),
    ("waist_pitch_joint", -0.52, 0.52, 30, 35),
]
_G1_LEFT_ARM: list[Motor] = [
    ("shoulder_pitch", -3.0892, 2.6704, 37, 25),
    ("shoulder_roll", -1.5882, 2.2515, 37, 25),
    ("shoulder_yaw", -2.618, 2.618, 37, 25),
    ("elbow", -1.0472, 2.0944, 37, 25),
    ("wrist_roll", -1.9722, 1.9722, 37, 25),
    ("wrist_pitch", -1.6144, 1.6144, 22, 5),
    ("wrist_yaw", -1.6144, 1.6144, 22, 5),
]


def _both_sides(left: list[Motor]) -> list[Motor]:
    right = [(name, *((-high, -low) if "roll" in name else (low, high)), *rest) for name, low, high, *rest in left]
    sides = [("left", left), ("right", right)]
    return [(f"{side}_{name}_joint", *limits) for side, motors in sides for name, *limits in motors]  # type: ignore[attr-defined,misc]


_GO2 = [motor for leg in ("FR", "FL", "RR", "RL") for motor in _go2_leg(leg)]
_G1 = _both_sides(_G1_LEFT_LEG) + _G1_WAIST + _both_sides(_G1_LEFT_ARM)
MODELS = {
    "go2": Model("the Unitree Go2", "unitree_go", 15.2, 3.0, 60.0, (200.0, 12.0), _GO2, lies_down=True),
    "g1": Model("the Unitree G1", "unitree_hg", 35.0, 8.0, 0.0, (600.0, 25.0), _G1, lies_down=False, balances=True),
}
# The G1s with 29 free joints, by `mode_machine`: the motors that differ from mode 5's, in rad/s and N m.
_SLOW_HIPS = {"hip_pitch": (20, 139)}
_STRONG_WRISTS = {"wrist_pitch": (27, 13.4), "wrist_yaw": (27, 13.4)}
G1_MODES: dict[int, Mapping[str, tuple[float, float]]] = {
    0: {},  # a simulator's
    2: {"hip_roll": (32, 88)},
    5: {},
    11: _SLOW_HIPS,
    13: _STRONG_WRISTS,
    15: _SLOW_HIPS | _STRONG_WRISTS,
}
# Degrees Celsius from which a motor is derated, and at which it is at fault. A standing Go2's reach 72 to 78.
CASING = (80, 85)
WINDING = (110, 120)
# A bit of a G1's `motorstate`: the motor hears no commands. That is no fault while nobody sends any.
UNCOMMANDED = 0x40000000


def g1_in_mode(mode_machine: int) -> Model:
    if mode_machine not in G1_MODES:
        known = ", ".join(map(str, [*G1_MODES][1:]))
        raise InputError(
            f"this G1 reports mode_machine {mode_machine}. The driver knows the motors of those with 29 free joints, "
            f"which report {known}"
        )
    changed = {
        f"{side}_{name}_joint": limits for name, limits in G1_MODES[mode_machine].items() for side in ("left", "right")
    }
    motors = [(*motor[:3], *changed.get(motor[0], motor[3:])) for motor in _G1]
    return replace(MODELS["g1"], motors=motors)
