"""Our tasks for other people's learners. Importing this registers them with Gymnasium, as `robo_rl/Walk-v0` and so on.

The names in `__all__` are public.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from robo_rl.lazy import on_first_use
from robo_rl.tasks import TASKS

if TYPE_CHECKING:
    from robo_rl.envs.for_gymnasium import GymEnv, GymVectorEnv
    from robo_rl.envs.for_rsl_rl import RslRlEnv

__all__ = ["GymEnv", "GymVectorEnv", "RslRlEnv"]
_HOMES = {"GymEnv": "envs.for_gymnasium", "GymVectorEnv": "envs.for_gymnasium", "RslRlEnv": "envs.for_rsl_rl"}
__getattr__ = on_first_use(__name__, _HOMES)

if find_spec("gymnasium"):
    import gymnasium

    for _task in TASKS:
        gymnasium.register(
            f"robo_rl/{_task.capitalize()}-v0",
            entry_point=f"{__name__}:GymEnv",
            vector_entry_point=f"{__name__}:GymVectorEnv",
            kwargs={"task": _task},
        )
