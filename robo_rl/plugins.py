"""Classes that other packages add through entry points: drivers and tasks."""

from importlib import import_module, metadata
from typing import Any

from robo_rl.errors import InputError, first_line


def installed(kind: str) -> dict[str, str]:
    """Name to `module:Class`, for the group `robo_rl.drivers` or `robo_rl.tasks`. It imports none of them."""
    return {point.name: point.value for point in metadata.entry_points(group=f"robo_rl.{kind}s")}


def load_class(kind: str, name: str, home: str, base: type) -> Any:
    module, _, attribute = home.partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(f"{kind} '{name}' does not load: {first_line(error)}. See 'robo-rl list'") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(
            f"{kind} '{name}' is not a subclass of robo_rl.{kind}s.{base.__name__}. Correct its entry point"
        )
    return found
