"""Which device a name stands for, and whether it is there."""

import re

import torch

from robo_rl.errors import DeviceError, InputError


def usable_device(name: str) -> torch.device:
    """A GPU comes back with its index."""
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d{0,2}))?", name):
        raise InputError(f"unknown device '{name}'. Choose from: cpu, cuda, cuda:0, cuda:1 and so on")
    if name == "cpu":
        return torch.device(name)
    if not torch.cuda.is_available():
        if torch.version.cuda:
            raise DeviceError("no GPU is in reach. See whether 'nvidia-smi' lists one, or use --device cpu")
        raise DeviceError(
            "this torch is built without CUDA. With an NVIDIA GPU, run 'pip install --force-reinstall torch' "
            "for a build that has it; otherwise use --device cpu"
        )
    index = int(name.partition(":")[2] or torch.cuda.current_device())
    if index >= (count := torch.cuda.device_count()):
        raise DeviceError(
            f"there is no {name}, as this machine has {count} GPUs. Use --device cuda:{count - 1} or lower"
        )
    return torch.device("cuda", index)
