"""Puts the names of links and joints into messages."""

import difflib
from collections.abc import Iterable

from robo_rl.errors import InputError


def listed(names: Iterable[str], most: int | None = None) -> str:
    distinct = list(dict.fromkeys(names))
    shown = distinct[:most]
    return ", ".join(shown) + (f" and {len(distinct) - len(shown)} more" if len(shown) < len(distinct) else "")


def no_such(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Unlike `unknown`, it doesn't list the choices: a robot has hundreds."""
    close = difflib.get_close_matches(name, list(known), n=1)
    fix = f"Did you mean '{close[0]}'?" if close else "Correct the name, or add what is missing"
    return InputError(f"its {kind} '{name}' does not exist. {fix}")


class Notes:
    """Gathers the names that a remark applies to, so that a fault in twelve joints makes one warning."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}

    def add(self, remark: str, name: str) -> None:
        """The names go where `remark` has {}."""
        self._names.setdefault(remark, []).append(name)

    def warnings(self) -> list[str]:
        return [remark.replace("{}", listed(names)) for remark, names in self._names.items()]
