"""Tensors with a JSON header, in safetensors, which holds no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from robo_rl.errors import InputError, first_line
from robo_rl.files import read_bytes, safetensors_notes, write_atomically
from robo_rl.learn.run_folder import CHECKSUM, checksum, require_whole

FORMAT, KEY = 1, "robo_rl"
MAX_MEGABYTES = 2000


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT, **header})
    write_atomically(path, safetensors.torch.save(plain, {KEY: text, CHECKSUM: checksum(text, plain)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    content = read_bytes(path, "file", MAX_MEGABYTES)
    try:
        header = json.loads((notes := safetensors_notes(content))[KEY])
        if (version := header.pop("format")) == FORMAT:
            tensors = safetensors.torch.load(content)
            require_whole(notes, tensors)
            return tensors, header
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Restore it, or move it away") from None
    raise InputError(f"{path} has format {version!r}, and this version reads {FORMAT}. Upgrade robo-rl")
