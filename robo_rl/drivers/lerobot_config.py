"""Builds a LeRobot robot or teleoperator from its type and settings, as LeRobot's own commands do."""

import pkgutil
from collections.abc import Sequence
from difflib import SequenceMatcher
from importlib import import_module
from typing import Any

from robo_rl.errors import InputError, first_line, refusing, unknown
from robo_rl.yaml_files import parsed

FAMILIES = {  # LeRobot's package to its config class and its factory
    "robots": ("RobotConfig", "make_robot_from_config"),
    "teleoperators": ("TeleoperatorConfig", "make_teleoperator_from_config"),
}


def built(family: str, kind: str, words: Sequence[str]) -> Any:
    """`words` are like `port=/dev/ttyACM0` or `cameras.front.type=opencv`, with values in YAML. It opens nothing."""
    settings = _nested(words)
    with refusing("LeRobot does not load", "Install it beside robo-rl: pip install 'lerobot[feetech]'", (ImportError,)):
        import draccus
        from lerobot.utils.import_utils import register_third_party_plugins

        package = import_module(f"lerobot.{family}")
    base, make = (getattr(package, name) for name in FAMILIES[family])
    register_third_party_plugins()
    _register(package, base, kind)
    for module in _modules(import_module("lerobot.cameras")):
        import_module(module)
    try:
        config = draccus.decode(base.get_choice_class(kind), settings)
    except Exception as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"the settings do not suit {kind} ({cause}). Give those that LeRobot takes") from None
    return make(config)


def _modules(package: Any) -> list[str]:
    return [module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.") if module.ispkg]


def _register(package: Any, base: Any, kind: str) -> None:
    """A type is known once its module is imported. Some take seconds, so the likeliest come first."""
    broken = []
    for module in sorted(_modules(package), key=lambda name: -SequenceMatcher(a=name.split(".")[-1], b=kind).ratio()):
        if kind in base.get_known_choices():
            return
        try:
            import_module(module)
        except Exception as error:  # that of another robot may lack its packages
            broken.append(f"{module} ({first_line(error)})")
    if kind not in base.get_known_choices():
        refusal = unknown("LeRobot type", kind, base.get_known_choices())
        raise InputError(f"{refusal}. These do not load: {', '.join(broken)}") if broken else refusal


def _nested(words: Sequence[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for word in words:
        if "disable_torque_on_disconnect" in word:
            raise InputError("--release decides whether the arm goes limp at the end. Leave that setting out")
        with refusing(f"'{word}' is no setting", "Write each once, like port=/dev/ttyACM0"):
            name, value = word.split("=", 1)
            *sections, last = name.split(".")
            place = settings
            for section in sections:
                place = place.setdefault(section, {})
            place[last] = parsed(value, f"setting '{name}'")
    return settings
