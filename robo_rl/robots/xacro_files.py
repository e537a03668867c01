"""Finds and reads the files that xacro includes or loads as YAML, within limits."""

import math
from pathlib import Path
from typing import Any

import yaml

from robo_rl.errors import InputError, first_line
from robo_rl.files import MEGABYTE, read_text
from robo_rl.robots.expressions import Evaluator, Lookup
from robo_rl.robots.packages import Locator
from robo_rl.robots.xml_tree import MAX_MEGABYTES

MAX_FILES, MAX_YAML_CHARACTERS = 1000, 500_000
YAML_UNITS = {
    "radians": 1,
    "degrees": math.pi / 180,
    "meters": 1,
    "millimeters": 1e-3,
    "foot": 0.3048,
    "inches": 0.0254,
}


class Files:
    def __init__(self, locator: Locator | None, evaluator: Evaluator, lookup: Lookup) -> None:
        """`lookup` is for the names in YAML's unit tags."""
        self.locator, self.evaluator, self.lookup = locator, evaluator, lookup
        self.chain = [locator.file] if locator else []  # those being expanded, the innermost last
        self.files_read = self.characters_read = self.yaml_characters = 0
        self.yaml_files: dict[Path, Any] = {}

    def find(self, written: str, optional: bool = False) -> Path | None:
        if self.locator is None:
            raise InputError(f"it refers to {written}, but must be self-contained. Pass the robot with --robot")
        self.evaluator.spend(100)
        folders = [self.chain[-1].parent]
        if (path := self.locator.find(str(written), folders)) is None and not optional:
            raise InputError(
                f"{written} is missing. Searched {self.locator.searched(str(written), folders)}. "
                "Put the file there, or give the folder that holds its package with --package-path"
            )
        return path and path.resolve()

    def read(self, path: Path) -> str:
        text = read_text(path, "included file", MAX_MEGABYTES)
        self.files_read, self.characters_read = self.files_read + 1, self.characters_read + len(text)
        if self.files_read > MAX_FILES or self.characters_read > MAX_MEGABYTES * MEGABYTE:
            raise InputError(f"it includes over {MAX_FILES} files or {MAX_MEGABYTES} MB. Merge or trim them")
        return text

    def load_yaml(self, written: str) -> Any:
        path = self.find(written)
        assert path is not None
        if path not in self.yaml_files:
            text = self.read(path)
            self.yaml_characters += len(text)
            if self.yaml_characters > MAX_YAML_CHARACTERS:
                raise InputError(f"with {path}, its YAML files are over {MAX_YAML_CHARACTERS:,} characters. Trim them")
            try:
                self.yaml_files[path] = yaml.load(text, _yaml_loader(self.evaluator, self.lookup))
            except yaml.YAMLError as error:
                raise InputError(f"{path} is not plain YAML: {first_line(error)}. Correct it") from None
        return self.yaml_files[path]


def _yaml_loader(evaluator: Evaluator, lookup: Lookup) -> type[yaml.SafeLoader]:
    """Plain data, and xacro's unit tags, such as `!degrees 90`."""

    class Loader(yaml.SafeLoader):
        def flatten_mapping(self, node: yaml.MappingNode) -> None:
            super().flatten_mapping(node)
            evaluator.spend(len(node.value))  # merge keys copy, and so can multiply

    def in_si_units(loader: Loader, node: Any) -> float:
        return float(evaluator.evaluate(loader.construct_scalar(node), lookup)) * YAML_UNITS[node.tag[1:]]

    for unit in YAML_UNITS:
        Loader.add_constructor(f"!{unit}", in_si_units)
    return Loader
