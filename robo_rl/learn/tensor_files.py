"""Tensors with a JSON header and a checksum, in safetensors, which holds no code."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from robo_rl import migrations
from robo_rl.errors import MALFORMED, InputError, first_line
from robo_rl.files import write_atomically

KEY = "robo_rl"
CHECKSUM = "crc32"
Header = dict[str, Any]


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any], version: int = 1) -> None:
    plain = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format": version, **header})
    write_atomically(path, safetensors.torch.save(plain, {KEY: text, CHECKSUM: _checksum(text, plain)}))


@contextmanager
def stored_tensors(
    path: Path, version: int = 1, fix: str = "Restore it, or move it away", migrated: Callable[[Header], Header] = dict
) -> Iterator[tuple[dict[str, Tensor], Header]]:
    """Yields the tensors, and the header without its `format`. An error in taking values from them is a refusal."""
    try:
        if not path.is_file():
            raise ValueError("it is no file")
        with safetensors.safe_open(path, "pt") as file:
            notes = file.metadata()
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is no dict)
        header = migrated(json.loads(notes[KEY]))
        if (stated := header.pop("format")) != version:
            raise InputError(f"{path} has format {stated!r}, and this version reads up to {version}. Upgrade robo-rl")
        # A disk fault or a copy that was cut off can leave zeros in a file of the right length.
        if CHECKSUM not in notes:
            migrations.require_not_blank(tensors)
        elif notes[CHECKSUM] != _checksum(notes[KEY], tensors):
            raise ValueError("its checksum does not fit")
        yield tensors, header
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, *MALFORMED) as error:
        raise InputError(f"{path} is damaged. {fix} ({first_line(error)})") from None


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Header]:
    with stored_tensors(path) as content:
        return content


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    total = zlib.crc32(header.encode())
    for key in sorted(tensors):
        total = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, zlib.crc32(key.encode(), total))
    return f"{total:08x}"
