"""NVIDIA's run-time compiler. A CUDA build of torch brings it along, and it needs no GPU."""

import ctypes
import re
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from ctypes.util import find_library
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from robo_rl.errors import DeviceError

# The approximate forms are good to two last bits, and have no slow path that would tie up registers.
OPTIONS = ("--prec-div=false", "--prec-sqrt=false", "--ptxas-options=--verbose")
SIGNATURES: dict[str, list[Any]] = {
    "nvrtcVersion": [POINTER(c_int), POINTER(c_int)],
    "nvrtcGetNumSupportedArchs": [POINTER(c_int)],
    "nvrtcGetSupportedArchs": [POINTER(c_int)],
    "nvrtcCreateProgram": [POINTER(c_void_p), c_char_p, c_char_p, c_int, c_void_p, c_void_p],
    "nvrtcCompileProgram": [c_void_p, c_int, POINTER(c_char_p)],
    "nvrtcDestroyProgram": [POINTER(c_void_p)],
    **{f"nvrtcGet{part}Size": [c_void_p, POINTER(c_size_t)] for part in ("ProgramLog", "CUBIN", "PTX")},
    **{f"nvrtcGet{part}": [c_void_p, c_char_p] for part in ("ProgramLog", "CUBIN", "PTX")},
}


class Compiled(NamedTuple):
    image: bytes  # machine code; or PTX, for a GPU that is newer than the compiler
    log: str

    def usage(self) -> dict[str, int]:
        """As `ptxas` reports it: registers per thread, and bytes of the spills in each function's code, added up."""
        if "registers" not in self.log:  # PTX has not met ptxas yet
            return {}
        found = {name: re.findall(rf"(\d+) (?:bytes )?{name}", self.log) for name in ("spill stores", "spill loads")}
        registers = max(map(int, re.findall(r"Used (\d+) registers", self.log)))
        return {"registers": registers} | {name.replace(" ", "_"): sum(map(int, found[name])) for name in found}


class Nvrtc:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.nvrtcGetErrorString.restype = c_char_p
        for name, arguments in SIGNATURES.items():
            getattr(self._library, name).argtypes = arguments
        major, minor, count = c_int(), c_int(), c_int()
        self._call("nvrtcVersion", byref(major), byref(minor))
        self._call("nvrtcGetNumSupportedArchs", byref(count))
        self._call("nvrtcGetSupportedArchs", architectures := (c_int * count.value)())
        self.version = f"{major.value}.{minor.value}"
        self.architectures = list(architectures)
        # We cache kernels ourselves, and one from its own cache would come without the report of ptxas.
        self._options = OPTIONS + ("--no-cache",) * ((major.value, minor.value) >= (12, 9))
        # It looks for this by name alone, which finds nothing in a Python package's folder.
        if (builtins := Path(path).with_name(f"libnvrtc-builtins.so.{self.version}")).is_file():
            ctypes.CDLL(str(builtins))

    def compile(self, source: str, architecture: int) -> Compiled:
        """`architecture` is the compute capability times ten, such as 90."""
        usable = [known for known in self.architectures if known <= architecture]
        if not usable:
            raise DeviceError(f"NVRTC {self.version} is too new for this GPU. Install a torch built for an older CUDA")
        target, part = ("sm", "CUBIN") if architecture in usable else ("compute", "PTX")
        options = [option.encode() for option in (f"--gpu-architecture={target}_{max(usable)}", *self._options)]
        program = c_void_p()
        self._call("nvrtcCreateProgram", byref(program), source.encode(), b"robot.cu", 0, None, None)
        try:
            failed = self._library.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options))
            log = self._read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if failed:
                raise DeviceError(f"NVRTC cannot compile the robot's kernel: {' '.join(log.split())[:300]}")
            return Compiled(self._read(program, part), log)
        finally:
            self._call("nvrtcDestroyProgram", byref(program))

    def _read(self, program: c_void_p, part: str) -> bytes:
        self._call(f"nvrtcGet{part}Size", program, byref(size := c_size_t()))
        self._call(f"nvrtcGet{part}", program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    def _call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._library, name)(*arguments):
            raise DeviceError(f"{name} failed: {self._library.nvrtcGetErrorString(result).decode()}")


@cache
def nvrtc() -> Nvrtc:
    """The one of torch's own CUDA version, as the driver is known to run that version's code."""
    major = (torch.version.cuda or "").partition(".")[0]
    name = f"libnvrtc.so.{major or '[0-9][0-9]'}"
    found = [str(path) for folder in sys.path for path in sorted(Path(folder).glob(f"nvidia/*/lib/{name}"))]
    for path in filter(None, [*found, name if major else find_library("nvrtc")]):
        try:
            return Nvrtc(path)
        except OSError:
            continue
    raise DeviceError(f"NVRTC is not installed. Run: pip install nvidia-cuda-nvrtc{'-cu12' * (major == '12')}")
