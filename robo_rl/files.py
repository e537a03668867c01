"""Reading users' files, writing ours atomically, and finding those that ship with the package."""

import codecs
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robo_rl.errors import InputError, refusing

MEGABYTE = 1 << 20
MARKED_WITHIN = 4 * MEGABYTE  # of an output's start
LIBRARY_CACHES = {
    "MPLCONFIGDIR": "matplotlib",
    "MESA_SHADER_CACHE_DIR": "mesa",
    "__GL_SHADER_DISK_CACHE_PATH": "",  # NVIDIA's OpenGL, which makes a folder of its own
    "WARP_CACHE_PATH": "warp",
    "CUDA_CACHE_PATH": "cuda",
}
PathLike = str | os.PathLike[str]


def bundled(folder: str) -> Path:
    """`sim`, `policies` or `hardware/firmware`: inside the package if from a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    inside = package / "bundled" / folder
    return inside if inside.is_dir() else package.parent / folder


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robo-rl"
    return Path(os.environ.get("ROBO_RL_CACHE") or default)


def share_cache() -> None:
    """Has libraries keep in our cache what they would spread over the user's home. A user's own choice stands."""
    with suppress(OSError, RuntimeError):  # a service may have no home
        (root := cache_root().absolute()).mkdir(parents=True, exist_ok=True)
        for variable, folder in LIBRARY_CACHES.items():
            os.environ.setdefault(variable, str(root / folder))


def read_bytes(path: Path, kind: str, max_megabytes: int) -> bytes:
    """The content of a user's file. `kind` says what it should be, for messages."""
    try:
        if not path.exists():
            raise InputError(f"{kind} {path} does not exist. Check the path")
        if not path.is_file():
            raise InputError(f"{kind} {path} is not a file. Give the path of the file itself")
        if path.stat().st_size > max_megabytes * MEGABYTE:
            raise InputError(f"{kind} {path} is over the limit of {max_megabytes} MB. Check that it is the right file")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {kind} {path}: {error.strerror}") from None
    if not content.strip():
        raise InputError(f"{kind} {path} is empty. Check that it was saved or copied whole")
    return content


def safetensors_notes(content: bytes) -> dict[str, str]:
    """The text in a safetensors file's header, which that library gives only for a path."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


def read_text(path: Path, kind: str, max_megabytes: int) -> str:
    """Like `read_bytes`, for text in the encodings and line endings that editors save."""
    return decoded(read_bytes(path, kind, max_megabytes), f"{kind} {path}")


@contextmanager
def stored_json(path: Path, kind: str, version: int, fix: str) -> Iterator[dict[str, Any]]:
    """Yields what a JSON file of ours holds beside its `format`. An error in taking values from it is a refusal."""
    text = read_text(path, kind, 1)
    with refusing(f"{kind} {path} is damaged", fix):
        content = json.loads(text)
        if (stated := content.pop("format")) not in range(1, version + 1):
            raise InputError(f"{path} has format {stated!r}, and this version reads {version}. Upgrade robo-rl")
        yield content


def decoded(content: bytes, label: str) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{label} is not a text file. Check that it is the right file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. It takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a command replaces when it runs again. Its writer puts `mark` into the file's metadata."""

    name: str
    also: Callable[[bytes], bool] = lambda start: False  # knows, by its start, one that has no mark

    @property
    def mark(self) -> str:
        return f"robo-rl wrote this {self.name}, and may write it anew"

    def pillow_options(self) -> dict[str, Any]:
        """With these, `Image.save` marks a PNG, a GIF or a PDF."""
        from PIL.PngImagePlugin import PngInfo  # late: a robot's computer has no Pillow

        text = PngInfo()
        text.add_text("Comment", self.mark)
        return {"pnginfo": text, "comment": self.mark, "creator": self.mark}

    def includes(self, path: Path) -> bool:
        """An empty file counts too: programs make one to reserve a name, and it has nothing to lose."""
        if not path.is_file():
            return False
        try:
            with path.open("rb") as file:
                start = file.read(MARKED_WITHIN)
        except OSError:
            return False
        is_marked = any(self.mark.encode(encoding) in start for encoding in ("ascii", "utf-16-be"))  # PDF's is wide
        return is_marked or not start or self.also(start)


def claim_output(path: PathLike, kind: OutputKind | None = None, *, overwrite: bool | None = None) -> Path:
    """Makes sure, before any long work, that a file can be written at `path`, and that nothing is lost by it.

    A file that is there must be an earlier output of this `kind`, unless the user said to `overwrite` it.
    That is None for a command that has no such flag.
    """
    path = Path(path)
    if os.path.lexists(path) and not path.is_dir() and not overwrite and not (kind and kind.includes(path)):
        whose = f", and is not robo-rl's own {kind.name}" if kind else ""
        fix = "move that file away" if overwrite is None else "replace it with --overwrite"
        raise InputError(f"{path} exists already{whose}. Choose another path, or {fix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the folder of {path}: {error.strerror}. Choose another path") from None
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write a file at {path}. Choose another path")
    return path
