"""Parses the XML of a robot file, within limits, and reads numbers from its attributes."""

import math
import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
from numpy.typing import NDArray

from robo_rl.errors import InputError

MAX_MEGABYTES, MAX_INCLUDES = 20, 100
MAX_NESTING = 210  # the longest chain of links, and the elements around it


def without_declaration(text: str) -> str:
    """It may name an encoding, and the text is decoded already."""
    return re.sub(r"<\?xml\s[^>]{0,200}\?>", lambda found: "\n" * found[0].count("\n"), text, count=1)


def parse_xml(text: str, subject: str = "it") -> Element:
    """Prefixes stay part of the names, as in `xacro:if`: many files never declare theirs."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_NESTING:
            raise InputError(
                f"its elements nest deeper than the limit of {MAX_NESTING}. Check that it is the right file"
            )
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_definitions(*_: object) -> None:
        raise InputError(f"{subject} defines XML entities or defaults, which are not read. Write their values out")

    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = lambda text: builder.data("" if text.isspace() else text)
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse_definitions
    try:
        parser.Parse(without_declaration(text), True)
    except expat.ExpatError as error:
        raise InputError(f"{subject} is not well-formed XML ({error}). Give an MJCF, URDF or xacro file") from None
    return builder.close()


def numbers(
    element: Element | None, key: str, count: int, default: float | None = None, bound: float = 1e9
) -> NDArray[np.float64]:
    """An attribute's `count` numbers. Without a `default`, it is required."""
    text = "" if element is None else element.get(key, "").strip()
    if not text and default is not None:
        return np.full(count, float(default))
    written = f'<{"" if element is None else element.tag} {key}="{text[:80]}">'
    try:
        values = np.array([float(word) for word in text.split()])
    except ValueError:
        values = np.empty(0)
    if len(values) != count:
        commas = ", with decimal points and no commas" if "," in text else ""
        raise InputError(f"{written} is not usable. Write {'one number' if count == 1 else f'{count} numbers'}{commas}")
    if not (np.abs(values) <= bound).all():
        raise InputError(f"{written} is NaN or huge. Correct it, in SI units")
    return values


def number(element: Element | None, key: str, default: float | None = None, unbounded: bool = False) -> float:
    return float(numbers(element, key, 1, default, math.inf if unbounded else 1e9)[0])
