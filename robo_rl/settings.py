"""One way to change a config, whether the values come from a YAML file, flags or Python."""

import math
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml

from robo_rl.errors import InputError, first_line, unknown
from robo_rl.files import read_text

Range = tuple[float, float]
C = TypeVar("C")
MAX_MEGABYTES = 1
MAX_NESTING, MAX_VALUES = 20, 1_000_000


@dataclass(frozen=True)
class Doc:
    """Annotates a config field with its help text and the bounds of its numbers."""

    text: str
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Setting:
    name: str  # dotted, such as ppo.iterations
    kind: Any
    doc: Doc
    value: Any


def settings(config: Any, prefix: str = "") -> Iterator[Setting]:
    """Every field of a config dataclass, those of nested ones included."""
    hints = get_type_hints(type(config), include_extras=True)
    for field in fields(config):
        hint, value = hints[field.name], getattr(config, field.name)
        if is_dataclass(value):
            yield from settings(value, f"{prefix}{field.name}.")
        else:
            kind, doc = get_args(hint) if get_origin(hint) is Annotated else (hint, Doc(""))
            yield Setting(prefix + field.name, kind, doc, value)


def flattened(changes: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one with dotted keys. Dashes in keys count as underscores."""
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        name = prefix + str(key).strip().replace("-", "_")
        more = flattened(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
        if twice := flat.keys() & more.keys():
            raise InputError(f"setting '{min(twice)}' is given twice. Remove one")
        flat |= more
    return flat


def take_section(changes: dict[str, Any], section: str) -> dict[str, Any]:
    """Removes a section's dotted keys from `changes`, and returns them without its name."""
    return {key.partition(".")[2]: changes.pop(key) for key in [*changes] if key.startswith(f"{section}.")}


def updated(config: C, changes: Mapping[str, Any]) -> C:
    """A copy of `config` with checked `changes`, which may be nested or have dotted keys."""
    known = {setting.name: setting for setting in settings(config)}
    for name, value in flattened(changes).items():
        if inside := [other for other in known if other.startswith(f"{name}.")]:
            if value is None:  # a section whose lines are all commented out
                continue
            raise InputError(f"'{name}' is a section, not a value. Set fields in it, such as {inside[0]}")
        if name not in known:
            section = name.rpartition(".")[0]
            beside = [other for other in known if other.rpartition(".")[0] == section]
            sections = dict.fromkeys(f"{other.partition('.')[0]}.*" for other in known if "." in other and not section)
            raise unknown("setting", name, [*beside, *sections] or known)
        try:
            checked = _converted(value, known[name].kind, known[name].doc)
        except (ValueError, TypeError, OverflowError):
            expected = _expected(known[name].kind, known[name].doc)
            raise InputError(f"setting '{name}' is {str(value)[:80]!r}, but must be {expected}") from None
        config = _replaced(config, name.split("."), checked)
    return config


def _replaced(config: Any, path: list[str], value: Any) -> Any:
    return replace(config, **{path[0]: _replaced(getattr(config, path[0]), path[1:], value) if path[1:] else value})


def is_list(kind: Any) -> bool:
    return get_origin(kind) is tuple or any(get_origin(option) is tuple for option in get_args(kind))


def _optional(kind: Any) -> bool:
    return get_origin(kind) in (Union, types.UnionType)


def _converted(value: Any, kind: Any, doc: Doc) -> Any:
    """Text is taken for numbers too: flags are text, and so is 1e-3 to YAML."""
    if _optional(kind):
        absent = str(value).lower().strip("[]'") in ("none", "null", "auto")
        return None if absent else _converted(value, get_args(kind)[0], doc)
    if get_origin(kind) is tuple:
        items = [
            _converted(item, get_args(kind)[0], doc) for item in (value if isinstance(value, list | tuple) else [value])
        ]
        if kind == Range:
            low, high = items * 2 if len(items) == 1 else items
            _require(low <= high)
        _require(0 < len(items) <= 16)
        return (low, high) if kind == Range else tuple(items)
    _require(value is not None and not isinstance(value, list | tuple))
    if kind is bool:
        _require(str(value).lower() in ("true", "false", "yes", "no", "on", "off"))
        return str(value).lower() in ("true", "yes", "on")
    if kind in (int, float):
        number = float(value)
        _require(not isinstance(value, bool) and math.isfinite(number) and doc.low <= number <= doc.high)
        _require(kind is float or number.is_integer())
        return kind(number)
    _require(get_origin(kind) is not Literal or value in get_args(kind))
    return str(value)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _expected(kind: Any, doc: Doc) -> str:
    if _optional(kind):
        return f"{_expected(get_args(kind)[0], doc)}, or null"
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    words = {
        bool: "true or false",
        str: "text",
        int: "a whole number",
        float: "a number",
        Range: "two numbers, low then high",
    }
    bounds = [
        f"{word} {bound:.10g}" for word, bound in (("at least", doc.low), ("at most", doc.high)) if math.isfinite(bound)
    ]
    items = {int: "whole numbers", float: "numbers", str: "texts"}
    return ", ".join([words.get(kind) or f"a list of 1 to 16 {items[get_args(kind)[0]]}", *bounds])


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"'{max(keys, key=keys.count)}' is given twice")
        return super().construct_mapping(node, deep)


class _ForeignLoader(_Loader):
    """Other programs dump Python objects. A tuple is read as a list, a name as text, and the rest as its arguments."""

    def construct_plain(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return (
                None if tag.endswith("builtins.slice") and _is_all(node) else self.construct_sequence(node, deep=True)
            )
        return tag.removeprefix("name:") if tag.startswith("name:") else node.value


def _is_all(bounds: yaml.SequenceNode) -> bool:
    return all(bound.tag.endswith(":null") for bound in bounds.value)


_ForeignLoader.add_multi_constructor("tag:yaml.org,2002:python/", _ForeignLoader.construct_plain)


def _require_bounded(text: str, takes_aliases: bool) -> None:
    """Aliases can blow a small file up without bound, so each counts as all that it stands for."""
    count, sizes = 0, dict[str | None, int]()
    begun: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        count += 1
        if isinstance(event, yaml.AliasEvent):
            if not takes_aliases:
                raise yaml.YAMLError(f"aliases (*{event.anchor}) are not read, so write the value out")
            count += sizes.get(event.anchor, MAX_VALUES)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            sizes[anchor] = count - start
        if len(begun) > MAX_NESTING:
            raise yaml.YAMLError(f"it nests deeper than {MAX_NESTING} levels")
        if count > MAX_VALUES:
            raise yaml.YAMLError(f"it stands for over {MAX_VALUES:,} values, or an alias has no whole anchor")


def read_yaml(path: Path, kind: str, hint: str = "lines such as 'seed: 1'", foreign: bool = False) -> dict[str, Any]:
    """A YAML (or JSON) mapping, with plain values only. A `foreign` one may have aliases and Python's tags."""
    text = read_text(path, kind, MAX_MEGABYTES).expandtabs(2).replace("\xa0", " ")
    try:
        _require_bounded(text, takes_aliases=foreign)
        content = yaml.load(text, _ForeignLoader if foreign else _Loader)
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{kind} {path} is not valid YAML. Correct this: {first_line(error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{kind} {path} holds no settings. Write {hint}")
    return content
