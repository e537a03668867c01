"""Whatever a release offered is still there. To pin new names too: python tests/test_public_api.py"""

import argparse
import inspect
import json

import robo_rl
from robo_rl import drivers, envs, scenes, tasks
from robo_rl.cli.main import build_parser
from support import ROOT

PINNED = ROOT / "tests" / "samples" / "public-api.json"
# Of these classes, only what the manual names is public.
DOCUMENTED = {
    "Controller": ("__init__", "observe", "act", "constant"),
    "Task": (
        *("__init__", "make_controller", "reward_terms", "start", "advance"),
        *("has_failed", "has_succeeded", "privileged"),
    ),
}


def arguments(function):
    """`0:name` can be given first, and `name=` may be left out."""
    return [
        f"{place}:" * (each.kind < each.VAR_POSITIONAL) + name + "=" * (each.default is not each.empty)
        for place, (name, each) in enumerate(inspect.signature(function).parameters.items())
    ]


def commands(parser):
    yield parser.prog, [flag for action in parser._actions for flag in action.option_strings]
    for action in parser._actions:
        for sub in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield from commands(sub)


def offered():
    found = dict(commands(build_parser([])))
    for module in (robo_rl, drivers, envs, scenes, tasks):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments(value) if inspect.isfunction(value) else []
            for member, part in vars(value).items() if inspect.isclass(value) else ():
                if member in DOCUMENTED.get(name, ["__init__", *[member] * (not member.startswith("_"))]):
                    found[f"{path}.{member}"] = arguments(part) if inspect.isfunction(part) else []
    return found


def test_no_name_argument_or_flag_is_gone_or_moved():
    now = offered()
    pinned = json.loads(PINNED.read_text())
    assert pinned.keys() <= now.keys()
    for name, parts in pinned.items():
        assert [part for part in parts if part not in now[name] and f"{part}=" not in now[name]] == [], name


if __name__ == "__main__":
    test_no_name_argument_or_flag_is_gone_or_moved()
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in offered().items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
