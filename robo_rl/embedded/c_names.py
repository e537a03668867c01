"""The only ways in which text from a policy file reaches C source."""

import re
from collections.abc import Sequence

from robo_rl.errors import InputError

LONGEST = 48
# Words of C and C++, and macros in lower case that compilers and the standard headers define.
RESERVED = frozenset(
    re.findall(
        r"\w+",
        """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class compl complex
        concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast
        else enum errno explicit export extern false float for friend goto i386 if inline int linux long
        math_errhandling mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public
        register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast stderr
        stdin stdout struct switch template this thread_local throw true try typedef typeid typename typeof
        typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq""",
    )
)


def field_name(name: str) -> str:
    """A tensor's own name, which callers rely on, so it is refused rather than changed."""
    if not re.fullmatch(rf"[a-z][a-z0-9_]{{0,{LONGEST - 1}}}", name) or name in RESERVED:
        raise InputError(
            f"the tensor {name[:80]!r} cannot name a field in C. "
            f"Name it with up to {LONGEST} lower-case letters, digits and underscores, and not as a C keyword"
        )
    return name


def prefix_name(prefix: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,23}", prefix):
        raise InputError(
            f"the prefix {prefix[:80]!r} cannot start a name in C. "
            "Give a letter and then up to 23 letters, digits or underscores"
        )
    return prefix


def constant_names(names: Sequence[str]) -> list[str]:
    """In capitals, and all different. A name that needed no other change keeps its claim over one that did."""
    given: dict[int, str] = {}
    for index in sorted(range(len(names)), key=lambda index: not re.fullmatch("[a-z0-9_]+", names[index])):
        name = re.sub("[^A-Za-z0-9]+", "_", names[index]).upper()[:LONGEST] or "_"
        while name in given.values():
            name += f"_{index}"
        given[index] = name
    return [given[index] for index in range(len(names))]


def comment_text(text: str) -> str:
    """Nothing is left that could end a comment, continue a line or form a trigraph."""
    return re.sub(r"[^A-Za-z0-9 _.+-]", "_", text[:80])
