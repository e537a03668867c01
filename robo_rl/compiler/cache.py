"""Compiled kernels on disk. Losing or damaging the cache only costs a compilation."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from robo_rl.files import cache_root, write_atomically

MAX_KERNELS = 200


def cache_folder() -> Path:
    return cache_root() / "kernels"


@cache
def source_digest(folder: Path) -> str:
    """Part of a kernel's identity, so that any edit to the Python files in `folder` makes the kernel stale."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))).hexdigest()


def cached(identity: str, build: Callable[[], bytes]) -> bytes:
    key = source_digest(Path(__file__).parent) + identity
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    code = build()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # kernels are machine code: keep others out
        write_atomically(path, hashlib.sha256(code).digest() + code)
        for old in sorted(path.parent.glob("*.kernel"), key=lambda kernel: kernel.stat().st_mtime)[:-MAX_KERNELS]:
            old.unlink()
    return code
