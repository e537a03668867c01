"""Compiled kernels on disk. Losing or damaging the cache only costs a compilation."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from robo_rl.compiler.trace import Program
from robo_rl.files import cache_root, write_atomically

MAX_ENTRIES = 2000
CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return cache_root() / "kernels"


@cache
def _source_digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


def program_digest(identity: str, make_program: Callable[[], Program]) -> str:
    """Without tracing, if this version of the package has done so before. `identity` holds all else that it depends on.

    After an edit to the package a program is traced anew, but it is compiled anew only if it came out differently.
    """
    key = _source_digest(Path(__file__).parents[1]) + identity
    return cached(key, lambda: make_program().digest().encode()).decode()


def cached(identity: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this `identity` before, in any process; unless the compiler has changed since."""
    key = _source_digest(Path(__file__).parent) + identity
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            with suppress(OSError):  # a cache may be read-only
                os.utime(path)  # so that what is in use is dropped last
            return content
    content = build()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # kernels are machine code: keep others out
        write_atomically(path, hashlib.sha256(content).digest() + content)
        for old in sorted(path.parent.glob("*.kernel"), key=lambda kernel: kernel.stat().st_mtime)[:-MAX_ENTRIES]:
            old.unlink()
    return content
