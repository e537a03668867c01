"""The errors that users are meant to see. Anything else is a bug."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# What reading a value raises when a file is not laid out as it should be.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class InputError(ValueError):
    """Bad input or usage. The message names the cause and the fix; the command line exits 2."""


class DeviceError(InputError):
    """A GPU is missing or does not work. With `--device auto`, training goes on without it."""


class TrainingError(RuntimeError):
    """Training or export went wrong on valid input; the command line exits 1."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Starts any refusal with what is at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


@contextmanager
def refusing(problem: str, fix: str, errors: tuple[type[Exception], ...] = MALFORMED) -> Iterator[None]:
    """Turns `errors` into a refusal that gives the problem, its cause and the fix. Other refusals pass as they are."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        cause = f"{first_line(error)} is missing" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{problem} ({cause}). {fix}") from None


def require_within(flag: str, value: float | None, low: float, high: float) -> None:
    """Refuses a flag's value outside this range. None, for a flag that is left out, passes."""
    if value is not None and not low <= value <= high:
        raise InputError(f"--{flag} is {value:g}. Give it from {low:g} to {high:g}")


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`."""
    names = list(known)
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean '{close[0]}'? " if close else ""
    return InputError(f"unknown {kind} '{name}'. {hint}Choose from: {', '.join(names)}")


def first_line(error: BaseException) -> str:
    """A library's message, cut to fit into one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__
