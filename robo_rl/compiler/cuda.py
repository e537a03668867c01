"""The CUDA back end: compiles programs for the GPU at hand, and launches phases of work on torch's stream."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

import torch

from robo_rl.compiler.cache import cached
from robo_rl.compiler.calls import BUILT_IN, Call, Code, Phase, Tables, calls_in
from robo_rl.compiler.cuda_c import BLOCKS, shared_bytes, write_cuda
from robo_rl.compiler.nvrtc import nvrtc
from robo_rl.errors import DeviceError

DRIVER = "libcuda.so.1"
MULTIPROCESSORS, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76  # of CUdevice_attribute
MOST_THREADS = 0  # of CUfunction_attribute
SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, c_void_p],
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": [POINTER(c_int), c_void_p, c_int, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}


class Gpu:
    """One device in its primary context, which is the one that torch uses."""

    def __init__(self, index: int) -> None:
        try:
            self._driver = ctypes.CDLL(DRIVER)
        except OSError:
            raise DeviceError(f"NVIDIA's driver ({DRIVER}) is not installed. Install it, or use --device cpu") from None
        for name, arguments in SIGNATURES.items():
            getattr(self._driver, name).argtypes = arguments
        self._context = c_void_p()
        device, major, minor, multiprocessors = c_int(), c_int(), c_int(), c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), index)
        self.call("cuDeviceGetAttribute", byref(major), CAPABILITY_MAJOR, device)
        self.call("cuDeviceGetAttribute", byref(minor), CAPABILITY_MINOR, device)
        self.call("cuDeviceGetAttribute", byref(multiprocessors), MULTIPROCESSORS, device)
        self.call("cuDevicePrimaryCtxRetain", byref(self._context), device)
        self.architecture = 10 * major.value + minor.value
        self.multiprocessors = multiprocessors.value
        # Never unloaded: a launch, or a CUDA graph, may outlive the engine that it came from.
        self._kernels: dict[str, c_void_p] = {}

    def call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._driver, name)(*arguments):
            self._driver.cuGetErrorString(result, byref(text := c_char_p()))
            raise DeviceError(f"{name} failed: {(text.value or b'unknown error').decode()}. Try --device cpu")

    @contextmanager
    def current(self) -> Iterator[None]:
        """The calling thread may have another device's context, or none yet."""
        self.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def kernel(self, codes: Sequence[Code]) -> c_void_p:
        """That of the module with these programs, in this order."""

        def build() -> bytes:
            return nvrtc().compile(write_cuda([code.program() for code in codes]), self.architecture).image

        digests = " ".join(code.digest for code in codes)
        if digests not in self._kernels:
            self._kernels[digests] = self.load(cached(f"{digests} sm_{self.architecture} {nvrtc().version}", build))
        return self._kernels[digests]

    def load(self, image: bytes) -> c_void_p:
        module, kernel = c_void_p(), c_void_p()
        with self.current():
            self.call("cuModuleLoadData", byref(module), image)
            self.call("cuModuleGetFunction", byref(kernel), module, b"run")
        return kernel

    def threads_for(self, kernel: c_void_p, blocks: int) -> int:
        """The most with which all blocks run at once. A tile's program has work for one warp, so none should queue."""
        with self.current():
            self.call("cuFuncGetAttribute", byref(most := c_int()), MOST_THREADS, kernel)
            for threads in (min(size, most.value) for size in BLOCKS):
                question = kernel, threads, shared_bytes(threads)
                self.call("cuOccupancyMaxActiveBlocksPerMultiprocessor", byref(each := c_int()), *question)
                if blocks <= each.value * self.multiprocessors:
                    break
        return threads


gpu = cache(Gpu)


def _require_on(device: torch.device, calls: Sequence[Call]) -> None:
    """Another device's address would crash the kernel, and all later use of the GPU with it."""
    tensors = [operand.tensor for call in calls for operand in call.operands]
    tensors += [column.tensor for call in calls for column in call.keeps]
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        if tensor.device != device and tensor.numel():
            raise DeviceError(
                f"a kernel on {device} needs a tensor of shape {tuple(tensor.shape)} that is on {tensor.device}. "
                "Create it with task.command.new_tensor, or use --device cpu"
            )


class CudaPhases:
    """A launch for each phase, with a block of threads for each piece of work.

    All phases share a kernel, which has as many registers as its largest program needs.
    """

    def __init__(self, phases: Sequence[Phase], device: torch.device) -> None:
        self._phases = phases  # so that their tensors live
        self._index = torch.cuda.current_device() if device.index is None else device.index
        _require_on(torch.device("cuda", self._index), calls_in(phases))
        self._gpu = gpu(self._index)
        codes = {call.function.digest: call.function for call in calls_in(phases) if isinstance(call.function, Code)}
        self._kernel = self._gpu.kernel([codes[digest] for digest in sorted(codes)])
        names = [*BUILT_IN, *sorted(codes)]
        tables = Tables.of(phases, lambda each: names.index(each if isinstance(each, str) else each.digest))
        # The driver has taken its own copy of unpinned memory by the time that this returns.
        self._tables = [torch.from_numpy(table).to(device, non_blocking=True) for table in tables]
        tickets, calls, tiles = (table.data_ptr() for table in self._tables)
        self._launches: list[tuple[int, int, tuple[int, ...]]] = []
        for blocks in filter(None, map(len, phases)):
            self._launches.append((blocks, self._gpu.threads_for(self._kernel, blocks), (tickets, calls, tiles)))
            tickets += blocks * tables.tickets[0].nbytes

    def run(self) -> None:
        """It only launches, so a CUDA graph can capture it. The graph holds addresses: keep this for as long."""
        stream = torch.cuda.current_stream(self._index).cuda_stream
        with self._gpu.current():
            for blocks, threads, addresses in self._launches:
                words = [c_int64(word) for word in addresses]
                parameters = (c_void_p * len(words))(*map(ctypes.addressof, words))
                shape = blocks, 1, 1, threads, 1, 1, shared_bytes(threads)
                self._gpu.call("cuLaunchKernel", self._kernel, *shape, stream, parameters, None)
