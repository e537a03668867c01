"""Finds the files that a robot file refers to, ROS packages included, without ROS."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

MAX_SEARCH_DEPTH, MAX_SEARCHED_FOLDERS, MAX_PATH_PARTS = 4, 5000, 32
_IN_PACKAGE = re.compile(r"(?:file://)?(?:(?:package|model):/+([^/]+)|\$\(find ([^)]+)\))/*(.*)", re.DOTALL)


class Locator:
    def __init__(self, robot_file: Path, package_path: Sequence[Path]) -> None:
        self.file = robot_file.resolve()
        self.folder = self.file.parent
        # A link to the file may lie in another workspace than the file itself.
        self._above = list(dict.fromkeys([*robot_file.resolve().parents, *robot_file.absolute().parents]))
        self._given = [Path(folder).expanduser().absolute() for folder in package_path]
        self._from_ros = [*_variable("ROS_PACKAGE_PATH"), *(p / "share" for p in _variable("AMENT_PREFIX_PATH"))]
        self._packages: dict[str, list[Path]] = {}

    def find(self, written: str, folders: Sequence[Path] = ()) -> Path | None:
        """`folders` are tried for a relative path, before the robot file's own."""
        for spelling in dict.fromkeys([written, unquote(written)]):
            for folder, rest in self._candidates(spelling, folders):
                if (path := _ignoring_case(folder, rest)) and os.path.isfile(path):  # noqa: PTH113 (never raises)
                    return path
        return None

    def searched(self, written: str, folders: Sequence[Path] = ()) -> str:
        """Where `find` looks, for messages."""
        package, _ = _split(written)
        places = [*self._given, *self.package(package), *self._from_ros] if package else folders
        named = [str(place) for place in dict.fromkeys([*places, self.folder])]
        return f"{', '.join(named)} and the folders above it"

    def package(self, name: str) -> list[Path]:
        """The folders that may be this package, the likeliest first."""
        if name not in self._packages:
            near = [*self._above, *(found for above in self._above if (found := _ignoring_case(above, name)))]
            beside = [path for above in self._above[:3] for path in _subfolders(above)]
            folders = [*self._under_given, *near, *beside, *self._under_ros]
            self._packages[name] = [folder for folder in dict.fromkeys(folders) if _is_package(folder, name)]
        return self._packages[name]

    @cached_property
    def _under_given(self) -> list[Path]:
        return _walk(self._given)

    @cached_property
    def _under_ros(self) -> list[Path]:
        return _walk(self._from_ros)

    def _candidates(self, written: str, folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
        package, rest = _split(written)
        if package:
            yield from ((folder, rest) for folder in self.package(package))
            if self.package(package):
                return
        else:
            yield from ((folder, rest) for folder in [*folders, self.folder])
        # Downloads get renamed, and absolute paths are often those of the author's machine.
        parts = PurePosixPath(rest.lstrip("/")).parts[-MAX_PATH_PARTS:]
        absolute = re.match(r"/|[A-Za-z]:/", rest)
        for start in range(max(len(parts) - 1, 1) if absolute else 1):
            yield from ((folder, "/".join(parts[start:])) for folder in [*self._given, *self._above[:3]])


def _split(written: str) -> tuple[str, str]:
    """The package, if any, and the path in it."""
    written = written.strip().replace("\\", "/")
    if found := _IN_PACKAGE.fullmatch(written):
        return (found[1] or found[2]).strip(), found[3]
    return "", re.sub(r"^file:(//)?(/(?=[A-Za-z]:))?", "", written)


def _variable(name: str) -> list[Path]:
    return [Path(folder) for folder in os.environ.get(name, "").split(os.pathsep) if folder]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except (OSError, ValueError):
        return []


def _subfolders(folder: Path) -> list[Path]:
    inside = [entry for entry in _entries(folder)[:MAX_SEARCHED_FOLDERS] if not entry.name.startswith(".")]
    return [Path(entry) for entry in inside if os.path.isdir(entry)]  # noqa: PTH112 (never raises)


def _walk(roots: Iterable[Path]) -> list[Path]:
    """The folders in which a workspace may keep its packages, the shallowest first."""
    found = level = list(roots)
    for _ in range(MAX_SEARCH_DEPTH):
        level = [path for folder in level if _declared_name(folder) is None for path in _subfolders(folder)]
        level = level[: max(MAX_SEARCHED_FOLDERS - len(found), 0)]
        found = found + level
    return found


def _declared_name(folder: Path) -> str | None:
    manifest = folder / "package.xml"
    try:
        if not manifest.is_file():
            return None
        with manifest.open(errors="replace") as file:
            found = re.search(r"<name>([^<]*)</name>", file.read(1 << 16))
    except OSError:
        return None
    return found[1].strip() if found else None


def _is_package(folder: Path, name: str) -> bool:
    return folder.name.lower() == name.lower() or _declared_name(folder) == name


def _ignoring_case(folder: Path, rest: str) -> Path | None:
    """Files written on Windows often spell a name in another case than the disk does."""
    for part in PurePosixPath(rest).parts:
        if not os.path.exists(folder / part):  # noqa: PTH110 (never raises)
            matches = [entry.name for entry in _entries(folder) if entry.name.lower() == part.lower()]
            if not matches:
                return None
            part = matches[0]
        folder = folder / part
    return folder
