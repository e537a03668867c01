"""Unitree's robots: their motors in the order of the messages, with the maker's limits."""

from dataclasses import dataclass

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
    ("ankle_pitch", -0.8727, 0.5236, 37, 50),
    ("ankle_roll", -0.2618, 0.2618, 37, 50),
]
_G1_WAIST: list[Motor] = [
    ("waist_yaw_joint", -2.618, 2.618, 32, 88),
    ("waist_roll_joint", -0.52, 0.52, 37, 50),
    ("waist_pitch_joint", -0.52, 0.52, 37, 50),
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
    "g1": Model("the Unitree G1", "unitree_hg", 35.0, 8.0, 0.0, (600.0, 25.0), _G1, lies_down=False),
}
G1_WITH_29_JOINTS = (0, 2, 5)  # values of `mode_machine`; 0 is a simulator's
HOTTEST_CASING, HOTTEST_WINDING = 85, 120  # degrees Celsius
