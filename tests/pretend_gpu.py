"""A GPU that is the CPU. Tensors on it keep torch's rules for a real one, and each wait for it is noted.

Kernels go through the real NVRTC, and then to the stand-in for the driver, which runs the host's build of their source.
"""

import ctypes
import re
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from robo_rl.compiler import cuda
from robo_rl.compiler.nvrtc import Nvrtc

SOURCES = Path(__file__).parent / "cuda"
THIS_PROCESS = uuid.uuid4()
STREAM = 0x7F12_3456_7890
CPU, RealGenerator = torch.device("cpu"), torch.Generator
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "equal", "masked_select"}
MAKERS = {"tensor", "as_tensor", "new_tensor"}  # from data on the host


def device_of(value):
    if isinstance(value, Tensor):
        with torch._C.DisableTorchFunction():
            return getattr(value.untyped_storage(), "pretend_device", CPU)
    return getattr(value, "pretend_device", CPU)


def _named(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def put(result, device):
    for value in tree_leaves(result) if device != CPU else ():
        if isinstance(value, Tensor):
            value.untyped_storage().pretend_device = device
    return result


class _AnyGenerator(type(RealGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, RealGenerator)


class Generator(RealGenerator, metaclass=_AnyGenerator):
    """On a GPU its state has another size, as a real one's has."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.pretend_device = _named(device)

    device = property(lambda self: self.pretend_device)

    def get_state(self):
        state = super().get_state()
        return state if self.device == CPU else torch.cat([state, state[:1]])

    def set_state(self, state):
        return super().set_state(state if self.device == CPU else state[:-1].clone())


class Rules(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, arguments=(), named=None):
        named, name = dict(named or {}), function.__name__
        if name == "__get__":
            return device_of(arguments[0]) if function.__self__ is Tensor.device else function(*arguments)
        if name in ("to", "cpu"):
            return self._moved(name, arguments, named)
        leaves = tree_leaves([arguments, named])
        devices = {device_of(leaf) for leaf in leaves if isinstance(leaf, Tensor)} - {CPU}
        if (name.startswith("_") and not name.startswith("__")) or name == "__set__":
            return function(*arguments, **named)
        if asked := named.get("device"):
            devices, named["device"] = {_named(asked)} - {CPU}, CPU
        (device,) = devices or {CPU}
        if (generator := named.get("generator")) and device_of(generator) != device:
            raise RuntimeError(f"{name} on {device} was given a generator on {device_of(generator)}")
        if name == "copy_":
            self.waits += [name] * (device_of(arguments[0]) != device_of(arguments[1]))
            return function(*arguments, **named)
        if device != CPU:
            self._judge(name, arguments, leaves)
        result = function(*arguments, **named)
        return put(result.clone() if name == "as_tensor" and device != CPU else result, device)

    def _moved(self, name, arguments, named):
        source = arguments[0]
        like = [device_of(value) for value in arguments[1:2] if isinstance(value, Tensor)]
        device, dtype, *_ = (CPU, None) if name == "cpu" else torch._C._nn._parse_to(*arguments[1:], **named)
        device = like[0] if like else _named(device or device_of(source))
        self.waits += [name] * (device != device_of(source))
        return put(source.to(dtype or source.dtype, copy=device != device_of(source)), device)

    def _judge(self, name, arguments, leaves):
        strangers = [leaf for leaf in leaves if isinstance(leaf, Tensor) and leaf.dim() and device_of(leaf) == CPU]
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on a GPU can't become an array")
        if name in ("__getitem__", "__setitem__") and device_of(arguments[0]) != CPU:
            parts = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            is_mask = any(isinstance(part, Tensor) and part.dtype == torch.bool for part in parts)
            self.waits += [name] * bool(strangers or is_mask or any(isinstance(part, list) for part in parts))
            is_plain = all(isinstance(part, int | slice | type(...) | None) for part in parts)
            strangers = (
                [] if is_plain else [leaf for leaf in strangers if any(leaf is value for value in arguments[2:])]
            )
        elif name in READS | MAKERS:
            self.waits.append(name)
            strangers = []
        if strangers:
            raise RuntimeError(f"{name} was given tensors on two devices")


def build_driver(folder):
    headers = next(path for place in sys.path for path in Path(place).glob("nvidia/*/include/cuda.h")).parent
    library = folder / "libcuda.so"
    subprocess.run(
        ["cc", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{headers}", SOURCES / "driver.c", "-o", library], check=True
    )
    return library


class PretendGpu:
    """`edit` changes the source of what runs, as a faulty compiler would."""

    def __init__(self, folder):
        self.folder, self.sources, self.edit, self.libraries = folder, {}, str, {}
        self.path = build_driver(folder)
        self.driver = ctypes.CDLL(str(self.path))

    def read(self, name, kind=ctypes.c_int):
        return kind.in_dll(self.driver, name)

    def _on_host(self, source):
        if source not in self.libraries:
            kernel = self.folder / f"{len(self.libraries)}.cu"
            kernel.write_text(source)
            threads = re.search(r"__launch_bounds__\((\d+)", source)[1]
            flags = ["-O1" if len(source) < 2e5 else "-O0", f'-DKERNEL="{kernel}"', f"-DMOST_THREADS={threads}"]
            self.libraries[source] = kernel.with_suffix(".so")
            subprocess.run(
                ["c++", "-shared", "-fPIC", *flags, SOURCES / "host.cpp", "-o", self.libraries[source]], check=True
            )
        return self.libraries[source]

    @contextmanager
    def present(self):
        compile_, load, cached = Nvrtc.compile, cuda.Gpu.load, cuda.cached

        def compile_and_note(compiler, source, architecture):
            self.sources[(compiled := compile_(compiler, source, architecture)).image] = source
            return compiled

        def load_both(gpu, image):
            self.read("next_library", ctypes.c_char * 4096).value = bytes(self._on_host(self.edit(self.sources[image])))
            return load(gpu, image)

        answers = {"is_available": True, "device_count": 2, "current_device": 0, "is_bf16_supported": True}
        answers |= {"synchronize": None, "get_device_capability": (8, 9), "get_device_name": "a pretence"}
        answers["current_stream"] = SimpleNamespace(cuda_stream=STREAM)
        with pytest.MonkeyPatch.context() as patch, Rules() as self.rules:
            for name, answer in answers.items():
                patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
            patch.setattr(torch.cuda, "_lazy_init", lambda: None)
            patch.setattr(torch, "Generator", Generator)
            patch.setattr(cuda, "DRIVER", str(self.path))
            patch.setattr(Nvrtc, "compile", compile_and_note)
            patch.setattr(cuda.Gpu, "load", load_both)
            # Test workers and runs share the cache, and each knows only the sources of the images that it compiled.
            patch.setattr(cuda, "cached", lambda identity, make: cached(f"{THIS_PROCESS} {identity}", make))
            try:
                yield self
            finally:
                self.edit, self.read("launch_result").value = str, 0
                cuda.gpu.cache_clear()
