"""Which policies may move a real robot: those that have passed `check`, and those that the operator names."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from robo_rl.errors import InputError
from robo_rl.policy.runtime import Policy
from robo_rl.policy.verdicts import why_unproven

Names = str | Sequence[str]


def name_of(policy: Policy) -> str:
    """Its file's, or its folder's where the file is a run's `policy.onnx`."""
    path = (policy.path or Path("policy")).absolute()
    return path.resolve().parent.name if path.stem == "policy" else path.stem


def listed(names: Names) -> list[str]:
    """A text may hold several, with commas."""
    texts = [names] if isinstance(names, str | Path) else names
    return [name for text in map(str, texts) for name in (text, *map(str.strip, text.split(","))) if name]


def require_proven(policy: Policy, allow_unchecked: Names = ()) -> list[str]:
    """Returns a note if it is only the operator's word that lets it pass."""
    is_excitation = "amplitudes" in policy.metadata.provenance and {*policy.inputs} <= {"command", "state"}
    if is_excitation or not (doubt := why_unproven(policy)):  # `excite` tries its routine, and `check` takes none
        return []
    name = name_of(policy)
    allowed = listed(allow_unchecked)
    if name in allowed or (policy.path and any(_is_file(text, policy.path) for text in allowed)):
        return [f"'{name}' runs without a passing verdict, as you allowed"]
    raise InputError(
        f"no real robot is armed with a policy that has not passed `check`: {doubt}. "
        f"To take the risk all the same, give --allow-unchecked {shlex.quote(name)}"
    )


def _is_file(text: str, file: Path) -> bool:
    try:
        return (Path(text, "policy.onnx") if Path(text).is_dir() else Path(text)).samefile(file)
    except (OSError, ValueError):
        return False
