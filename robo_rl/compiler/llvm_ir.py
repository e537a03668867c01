"""Writes a traced program as LLVM vector IR, one robot per lane.

The one function, `run(job)`, is called by every thread at once. Each takes chunks of environments off a shared
counter until none is left. `job` points at the 64-bit words of `Job`.
"""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from robo_rl.compiler.trace import Program, Scalar, Symbol, needed, rare_choices

ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "round": "rint"}
COMPARISONS = {"min": "olt", "max": "ogt"}
PREFETCH_AHEAD = 32  # floats. There are too many rows for the hardware's own prefetcher to follow
Count = int | str  # a number, or the register that holds it
Body = Callable[..., list[str] | None]


class Job(NamedTuple):
    data: int  # an address
    stride: int  # floats in a row
    envs: int
    substeps: int
    chunk: int  # environments
    counter: int
    table: int  # an address
    last: int  # index of the table


class Writer:
    """Gathers lines of IR, in which each symbol is a vector of `lanes` floats."""

    def __init__(self, lanes: int, lines: list[str] | None = None) -> None:
        """It may add to another writer's `lines`, with vectors of its own width."""
        self.lanes = lanes
        self.vector = f"<{lanes} x float>"
        self.mask = f"<{lanes} x i1>"
        self.indices = f"<{lanes} x i32>"
        self.lines = [] if lines is None else lines
        self.add = self.lines.append
        self.names: dict[Symbol, str] = {}  # of the registers that hold the symbols computed so far
        self.block = ""

    def begin(self, words: Sequence[str]) -> None:
        """The declarations, and the head of `run`, which finds each of the job's `words` at %NAME.at."""
        vector, lanes = self.vector, self.lanes
        for intrinsic in INTRINSICS.values():
            for width in (1, lanes):
                self.add(f"declare <{width} x float> @llvm.{intrinsic}.v{width}f32(<{width} x float>)")
        self.add(f"declare i1 @llvm.vector.reduce.or.v{lanes}i1({self.mask})")
        self.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.add(f"declare {self.indices} @llvm.umin.v{lanes}i32({self.indices}, {self.indices})")
        gather = f"llvm.masked.gather.v{lanes}f32.v{lanes}p0"
        self.add(f"declare {vector} @{gather}(<{lanes} x ptr>, i32, {self.mask}, {vector})")
        self.add("declare i64 @llvm.smin.i64(i64, i64)")
        # Probing keeps a large frame from jumping a thread's guard page; inline, it needs no runtime library.
        attributes = f'nounwind "probe-stack"="inline-asm" "min-legal-vector-width"="{32 * lanes}"'
        self.add(f"define void @run(ptr %job) {attributes} {{")
        self.label("entry")
        for word, name in enumerate(words):
            self.add(f"%{name}.at = getelementptr i64, ptr %job, i64 {word}")

    def module(self, program: Program) -> str:
        self.begin(Job._fields)
        self.add("%data = load ptr, ptr %data.at")
        for name in ("envs", "substeps", "chunk"):
            self.add(f"%{name} = load i64, ptr %{name}.at")
        self.add("%table = load ptr, ptr %table.at")
        self.add("%last.wide = load i64, ptr %last.at")
        self.last = self.splat(self.emit("trunc i64 %last.wide to i32"), "i32")

        def chunk(first: str) -> None:
            end = self.emit(f"call i64 @llvm.smin.i64(i64 {self.emit(f'add i64 {first}, %chunk')}, i64 %envs)")
            self.loop(first, end, self.lanes, lambda env: self._group(program, env))

        return self.share_out("%counter.at", "%chunk", "%envs", chunk)

    def share_out(self, counter: str, step: Count, stop: Count, body: Callable[[str], None]) -> str:
        """Ends `run` with a loop in which each thread takes its next start off `counter`. Gives the whole text."""
        self.add("br label %claim")
        self.label("claim")
        start = self.emit(f"atomicrmw add ptr {counter}, i64 {step} monotonic")
        self.add(f"br i1 {self.emit(f'icmp slt i64 {start}, {stop}')}, label %work, label %exit")
        self.label("work")
        body(start)
        self.add("br label %claim")
        self.label("exit")
        self.add("ret void\n}")
        self.add('!0 = !{!"branch_weights", i32 1, i32 200}')
        return "\n".join(self.lines)

    def _group(self, program: Program, env: str) -> None:
        """One vector of robots: what no substep changes is computed first, and the state stays out of memory."""
        self.add(f"%column = getelementptr float, ptr %data, i64 {env}")
        step = needed([*program.step.values()])
        outputs = needed([*program.outputs.values()])
        loads = sorted({symbol for symbol in step + outputs if symbol.op == "load"}, key=lambda load: load.args[0])
        addresses = self._addresses([load.args[0] for load in loads])
        for load in loads:
            self.names[load] = self.load(addresses[load.args[0]])
        state = [load for load in loads if load.args[0] in program.step]
        changing = set(state)
        for symbol in step:
            if symbol.op == "substep" or any(arg in changing for arg in symbol.args):
                changing.add(symbol)
        self._compute([symbol for symbol in step if symbol not in changing])
        before = dict(self.names)

        def substep(index: str, *values: str) -> list[str]:
            self.substep = index
            self.names |= zip(state, values, strict=True)
            self._compute([*program.step.values()])
            return [self._value(program.step[load.args[0]]) for load in state]

        last = self.loop(0, "%substeps", 1, substep, [before[load] for load in state])
        self.names = before | dict(zip(state, last, strict=True))
        self._compute([*program.outputs.values()])
        results = {load.args[0]: load for load in state} | program.outputs
        for row, address in self._addresses(sorted(results)).items():
            self.store(self._value(results[row]), address)

    def _addresses(self, rows: list[int]) -> dict[int, str]:
        # Volatile, or hundreds of row offsets are computed ahead and kept on the stack.
        stride = self.emit("load volatile i64, ptr %stride.at")
        addresses: dict[int, str] = {}
        for row in rows:
            before, count = (addresses[row - 1], 1) if row - 1 in addresses else ("%column", row)
            offset = self.emit(f"mul i64 {stride}, {count}") if count != 1 else stride
            addresses[row] = self.emit(f"getelementptr float, ptr {before}, i64 {offset}")
            ahead = self.emit(f"getelementptr float, ptr {addresses[row]}, i64 {PREFETCH_AHEAD}")
            self.add(f"call void @llvm.prefetch.p0(ptr {ahead}, i32 0, i32 2, i32 1)")
        return addresses

    def _compute(self, roots: list[Scalar]) -> None:
        usual = needed(roots, skip_rare=True)
        rare = rare_choices(usual)
        shared = set(usual)
        for symbol in usual:
            if symbol in self.names:
                continue
            if symbol.op == "rare":
                self._branch(rare[symbol.args[0]], shared)
            else:
                self.names[symbol] = self._operation(symbol)

    def _branch(self, choices: list[Symbol], shared: set[Symbol]) -> None:
        """Choices on one mask. Their rare side runs only if some lane needs it."""
        inside = needed([arg for choice in choices for arg in choice.args])
        self._define([symbol for symbol in inside if symbol in shared])
        mask = self._value(choices[0].args[0])
        before = self.block
        name = f"rare{len(self.lines)}"
        wanted = self.emit(f"call i1 @llvm.vector.reduce.or.v{self.lanes}i1({self.mask} {mask})")
        self.add(f"br i1 {wanted}, label %{name}, label %{name}.end, !prof !0")
        self.label(name)
        outside = dict(self.names)
        self._define(inside)
        chosen = [self._operation(choice) for choice in choices]
        self.names = outside
        self.add(f"br label %{name}.end")
        self.label(f"{name}.end")
        for choice, value in zip(choices, chosen, strict=True):
            otherwise = self._value(choice.args[2])
            self.names[choice] = self.emit(f"phi {self.vector} [{value}, %{name}], [{otherwise}, %{before}]")

    def _define(self, symbols: list[Symbol]) -> None:
        for symbol in symbols:
            if symbol not in self.names:
                self.names[symbol] = self._operation(symbol)

    def _operation(self, symbol: Symbol) -> str:
        op = symbol.op
        vector = self.vector
        args = [self._value(arg) for arg in symbol.args]
        if op in ARITHMETIC:
            return self.emit(f"{ARITHMETIC[op]} contract nsz {vector} {args[0]}, {args[1]}")
        if op in INTRINSICS:
            return self.emit(f"call {vector} @llvm.{INTRINSICS[op]}.v{self.lanes}f32({vector} {args[0]})")
        if op == "neg":
            return self.emit(f"fneg contract nsz {vector} {args[0]}")
        if op == "less":
            return self.emit(f"fcmp olt {vector} {args[0]}, {args[1]}")
        if op == "lookup":
            return self._lookup(args[0])
        if op == "substep":
            return self.splat(self.emit(f"sitofp i64 {self.substep} to float"))
        if op in COMPARISONS:
            args.insert(0, self.emit(f"fcmp {COMPARISONS[op]} {vector} {args[0]}, {args[1]}"))
        return self.emit(f"select {self.mask} {args[0]}, {vector} {args[1]}, {vector} {args[2]}")

    def _lookup(self, index: str) -> str:
        lanes, indices = self.lanes, self.indices
        whole = self.emit(f"freeze {indices} {self.emit(f'fptosi {self.vector} {index} to {indices}')}")
        inside = self.emit(f"call {indices} @llvm.umin.v{lanes}i32({indices} {whole}, {indices} {self.last})")
        places = self.emit(f"getelementptr float, ptr %table, {indices} {inside}")
        arguments = f"<{lanes} x ptr> {places}, i32 4, {self.mask} splat (i1 true), {self.vector} poison"
        return self.emit(f"call {self.vector} @llvm.masked.gather.v{lanes}f32.v{lanes}p0({arguments})")

    def _value(self, value: Scalar) -> str:
        if isinstance(value, Symbol):
            return self.names[value]
        (single,) = struct.unpack("f", struct.pack("f", value))
        return f"splat (float 0x{struct.pack('>d', single).hex()})"

    def loop(self, start: Count, stop: Count, step: int, body: Body, given: Sequence[str] = ()) -> list[str]:
        """`body` takes the index and the vectors that it last returned, or at first those `given`."""
        name = f"loop{len(self.lines)}"
        before = self.block
        carried = [f"%{name}.{index}" for index in range(len(given))]
        self.add(f"br label %{name}")
        self.label(name)
        self.add(f"%{name}.i = phi i64 [{start}, %{before}], [%{name}.i.next, %{name}.tail]")
        for value, first in zip(carried, given, strict=True):
            self.add(f"{value} = phi {self.vector} [{first}, %{before}], [{value}.next, %{name}.tail]")
        self.add(f"br i1 {self.emit(f'icmp slt i64 %{name}.i, {stop}')}, label %{name}.body, label %{name}.end")
        self.label(f"{name}.body")
        for value, new in zip(carried, body(f"%{name}.i", *carried) or [], strict=True):
            self.add(f"{value}.next = bitcast {self.vector} {new} to {self.vector}")
        self.add(f"br label %{name}.tail")
        self.label(f"{name}.tail")
        self.add(f"%{name}.i.next = add nsw i64 %{name}.i, {step}")
        self.add(f"br label %{name}")
        self.label(f"{name}.end")
        return carried

    def computed(self, value: Scalar) -> str:
        """Its loads must be among the `names` already."""
        self._compute([value])
        return self._value(value)

    def load(self, address: str) -> str:
        return self.emit(f"load {self.vector}, ptr {address}, align 4")

    def store(self, value: str, address: str) -> None:
        self.add(f"store {self.vector} {value}, ptr {address}, align 4")

    def splat(self, value: str, kind: str = "float") -> str:
        vector = f"<{self.lanes} x {kind}>"
        first = self.emit(f"insertelement {vector} poison, {kind} {value}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, {self.indices} zeroinitializer")

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.add(f"{name} = {instruction}")
        return name

    def label(self, name: str) -> None:
        self.add(f"{name}:")
        self.block = name
