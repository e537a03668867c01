"""Compiles a traced program for the device that an engine is on."""

from collections.abc import Callable
from functools import cache

import torch

from robo_rl.compiler.cache import program_digest
from robo_rl.compiler.cpu import CpuKernel
from robo_rl.compiler.cuda import CudaKernel
from robo_rl.compiler.trace import Program


def kernel_on(device: torch.device, identity: str, make_program: Callable[[], Program]) -> CpuKernel | CudaKernel:
    """`identity` is any text that differs when the program does, edits to the package aside."""
    make_program = cache(make_program)
    identity = program_digest(identity, make_program)
    return CudaKernel(identity, make_program, device) if device.type == "cuda" else CpuKernel(identity, make_program)
