"""Times a policy before anything moves, and refuses one that would miss its deadlines on this computer."""

import math
import time
from collections.abc import Sequence

import numpy as np

from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy

MOST_CALLS = 100
MOST_SECONDS = 2.0  # of the policy's own time to cover, which should hold a whole chunk of actions
BUSIEST = 0.9  # share of the time. Linux suspends real-time threads at 0.95, and the watchdog with them


def call_times(policy: Policy) -> list[float]:
    """Seconds for each call from a start, with its memory carried on: one that plans ahead is slow only at times.

    It is the thread's own time, so other programs don't count.
    """
    metadata = policy.metadata
    inputs = {name: np.zeros((1, *shape), np.float32) for name, shape in policy.inputs.items()}
    usual = {"joint_pos": metadata.default_pos, "applied_target": metadata.default_pos}
    usual |= {name: [1, 0, 0, 0] for name, shape in policy.inputs.items() if name.endswith("_quat") and shape == (4,)}
    inputs |= {name: np.array([values], np.float32) for name, values in usual.items()}
    times: list[float] = []
    while len(times) < min(MOST_SECONDS * metadata.control_hz, MOST_CALLS) and sum(times) < MOST_SECONDS:
        start = time.thread_time()
        outputs = policy.step(inputs)
        times.append(time.thread_time() - start)
        if "state" in inputs:
            inputs["state"] = outputs["next_state"]
    return times


def _lateness(chain: Sequence[Policy], timeout: float) -> str:
    times = [call_times(policy) for policy in chain]
    means = [sum(each) / len(each) for each in times]
    rates = [policy.metadata.control_hz for policy in chain]
    if np.dot(means, rates) > BUSIEST:
        return (
            f"the policy is too slow for its {rates[-1]:g} Hz: a call takes {1e3 * sum(means):.1f} ms here on average, "
            f"and a period is {1e3 / rates[-1]:.1f} ms. Use a quicker computer, a smaller network or a lower rate"
        )
    if (longest := sum(map(max, times))) > (allowed := max(timeout, 1 / rates[-1])):
        roomy = math.ceil(15 * longest) / 10  # half as much again
        return (
            f"the policy's longest call takes {1e3 * longest:.0f} ms here, and one of {1e3 * allowed:.0f} ms trips. If "
            f"the robot may keep its last command that long, give --safety.policy-timeout {roomy:g}"
        )
    return ""


def require_quick_enough(chain: Sequence[Policy], timeout: float) -> None:
    """`chain` is a policy, and then any inner one. `timeout` is the supervisor's `policy_timeout`."""
    if _lateness(chain, timeout) and (lateness := _lateness(chain, timeout)):  # the first calls may have run cold
        raise InputError(lateness)
