"""The messages that a console may send, and their checking."""

import json
from collections.abc import Callable
from typing import Any

from robo_rl.errors import InputError
from robo_rl.teaching.config import REWARDS

MAX_BYTES = 1024
Check = Callable[[Any], bool]


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**9


def _is_flag(value: Any) -> bool:
    return type(value) is bool


def _is_within(low: float, high: float) -> Check:
    return lambda value: type(value) in (int, float) and low <= value <= high


def _is_motion(value: Any) -> bool:
    return type(value) is list and all(map(_is_within(-1, 1), value))


STEPS = ("demonstrate", "practise", "success", "failure", "reset", "discard", "ready")  # for the actor
FIELDS: dict[str, dict[str, Check]] = {
    **{name: {} for name in (*STEPS, "pause", "follow", "release", "lost", "stop", "arm", "export", "classify")},
    "drive": {"motion": _is_motion},
    "reward": {"source": lambda value: value in REWARDS},
    "keep": {"episode": _is_count, "kept": _is_flag},
    "label": {"episode": _is_count, "row": lambda value: value is None or _is_count(value)},
    "watch": {"views": _is_flag},
    "look": {"azimuth": _is_within(-180, 180), "elevation": _is_within(-89, 0)},
    "replay": {"episode": _is_count, "row": _is_count},
}
FOR_ANYONE = ("stop", "pause", "watch", "look", "replay", "lost")  # the rest is for the one operator


def parsed(data: str | bytes, axes: int) -> dict[str, Any]:
    """`axes` is the number that the operator steers."""
    try:
        message = json.loads(data) if isinstance(data, str) else None
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str) or message["type"] not in FIELDS:
        raise InputError(f"a message must be a JSON object whose 'type' is one of: {', '.join(FIELDS)}")
    checks = FIELDS[message["type"]]
    if message.keys() != {"type", *checks} or not all(check(message[name]) for name, check in checks.items()):
        raise InputError(f"a '{message['type']}' message has {' and '.join(checks) or 'no other field'}, within range")
    if "motion" in message and len(message["motion"]) != axes:
        raise InputError(f"a motion has a number for each of the task's axes, of which there are {axes}")
    return message
