"""The CPU back end: compiles a program for the host with llvmlite, and runs it on threads."""

import ctypes
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import llvmlite
import llvmlite.binding as llvm
import torch

from robo_rl.compiler.cache import cached
from robo_rl.compiler.llvm_ir import Job, Writer
from robo_rl.compiler.trace import CACHE_LINE, Program

CHUNKS_PER_THREAD = 6  # several, so that a slower core holds nobody up
MAX_CHUNK = 1024  # environments
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@dataclass(frozen=True)
class Target:
    """A kind of CPU, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    @staticmethod
    def host() -> "Target":
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # not every system reports them; the CPU's name implies the usual ones
            features = ""
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def lanes(self) -> int:
        """Floats per vector register: AVX-512, AVX, or else SSE and NEON."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=2, reloc="pic", codemodel="small")

    def compile(self, program: Program) -> bytes:
        """An object file that defines `run`."""
        return self.assemble(Writer(self.lanes).module(program))

    def assemble(self, text: str) -> bytes:
        module = llvm.parse_assembly(text)
        module.triple = self.triple
        module.verify()
        return self.machine().emit_object(module)


class MachineCode:
    """A function `run`, loaded into this process."""

    def __init__(self, identity: str, build: Callable[[Target], bytes], target: Target | None = None) -> None:
        """`identity` is any text that differs when the object file that `build` gives does."""
        target = target or Target.host()
        code = cached(f"{identity} {target} {llvmlite.__version__}", lambda: build(target))
        # LLVM's own allocator may put the code over 2 GB from its constants, and then aborts the process.
        self._jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine(), use_lmm=True)
        self._jit.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._jit.finalize_object()
        self._entry = _Entry(self._jit.get_function_address("run"))

    def run(self, words: Sequence[int], most_threads: int) -> None:
        """Calls it with the address of these 64-bit words, on as many threads as torch uses, all at once."""
        job = (ctypes.c_int64 * len(words))(*words)
        threads = min(torch.get_num_threads(), most_threads)
        if threads == 1:
            self._entry(job)
        elif parallel := _openmp():
            parallel(self._entry, job, threads, 0)
        else:
            helpers = [_pool().submit(self._entry, job) for _ in range(threads - 1)]
            self._entry(job)
            for helper in helpers:
                helper.result()


class CpuKernel:
    """A program as machine code. It runs on `data` (row, environment), whose rows are `row_stride` long."""

    def __init__(self, identity: str, make_program: Callable[[], Program], target: Target | None = None) -> None:
        """`identity` is any text that differs when the program does, such as its digest."""
        self.code = MachineCode(identity, lambda target: target.compile(make_program()), target)

    @staticmethod
    def of(program: Program) -> "CpuKernel":
        return CpuKernel(program.digest(), lambda: program)

    def run(self, data: torch.Tensor, num_envs: int, substeps: int, table: torch.Tensor) -> None:
        """Uses as many threads as torch does. The result does not depend on their number."""
        threads = min(torch.get_num_threads(), math.ceil(num_envs / CACHE_LINE))
        chunk = min(math.ceil(num_envs / (threads * CHUNKS_PER_THREAD * CACHE_LINE)) * CACHE_LINE, MAX_CHUNK)
        job = Job(data.data_ptr(), data.stride(0), num_envs, substeps, chunk, 0, table.data_ptr(), table.numel() - 1)
        self.code.run(job, threads)


@cache
def _openmp() -> Callable[..., None] | None:
    """Torch's OpenMP workers spin between its operations. Borrowing them beats competing with them for cores."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return None
    parallel.argtypes = [_Entry, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())
