"""The settings of the off-policy learners."""

from dataclasses import dataclass
from typing import Annotated, Literal

from robo_rl.settings import Doc


@dataclass(frozen=True)
class OffPolicyConfig:
    method: Annotated[
        Literal["rlpd", "iql", "bc"], Doc("SAC with RLPD's recipe, implicit Q-learning, or behaviour cloning")
    ] = "rlpd"
    critic: Annotated[Literal["scalar", "categorical"], Doc("whether a value is a number or a histogram")] = (
        "categorical"
    )
    batch: Annotated[int, Doc("steps an update; half are the operator's", 2, 65536)] = 256
    discount: Annotated[float, Doc("per control step", 0, 0.9999)] = 0.97
    lookahead: Annotated[int, Doc("steps of reward that count before a value is looked up", 1, 100)] = 3
    updates_per_step: Annotated[float, Doc("the most updates for each recorded step", 0.01, 1000)] = 2.0
    learning_rate: Annotated[float, Doc("of all networks", 1e-7, 1)] = 1e-3
    width: Annotated[int, Doc("of each network's two hidden layers", 2, 4096)] = 128
    imitation: Annotated[float, Doc("rlpd: weight of a pull toward the operator's actions", 0)] = 0.02
    expectile: Annotated[float, Doc("iql: how optimistic the value of a state is", 0.5, 0.999)] = 0.8
    sharpness: Annotated[float, Doc("iql: how much better actions count, per unit of value", 0)] = 60.0
    chunk: Annotated[int, Doc("bc: actions predicted at once", 1, 100)] = 4
