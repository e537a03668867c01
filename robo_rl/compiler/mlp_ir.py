"""Writes ReLU networks as LLVM IR: their outputs, or a loss's whole gradient in one pass over the samples.

Samples go through all layers, forward and back, in tiles that stay in the cache. They are split into `PARTS` with a
sum each, so the result does not depend on the number of threads. `run(job)` is called by every thread at once, and
`job` points at the 64-bit words of `Job`.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from robo_rl.compiler.llvm_ir import Count, Writer
from robo_rl.compiler.trace import Graph, Scalar

PARTS = 8
TILE = 48  # samples
ROWS = 6  # of a product's result, which are summed in registers at once
ZERO = "zeroinitializer"


class TracedLoss(NamedTuple):
    """A loss on one sample. Its first three fields come from `inputs`, and the others are computed from them."""

    outputs: list[list[Scalar]]  # of each network
    labels: list[Scalar]  # the sample's own numbers
    shared: list[Scalar]  # numbers that are the same for all samples
    gradients: list[list[Scalar]]  # of the loss, by each of `outputs`
    sums: list[Scalar]  # to be added up over the samples

    @staticmethod
    def inputs(sizes: Sequence[int]) -> list[list[Scalar]]:
        """Symbols for each network's outputs, the labels and the shared numbers, given how many each are."""
        graph = Graph()
        return [[graph.node("load", part, index) for index in range(size)] for part, size in enumerate(sizes)]


class Job(NamedTuple):
    """Addresses, but for the first three."""

    parts_taken: int
    threads_started: int
    samples: int
    order: int  # int64 (samples,): rows of `inputs` and `labels`. Only with a loss
    inputs: int
    labels: int
    shared: int
    weights: int
    scratch: int  # (thread, `Layout.scratch`)
    results: int  # with a loss (PARTS, `MlpWriter.results`), and otherwise (samples, outputs)


class Layer(NamedTuple):
    """Offsets are in floats, and the rows of each matrix are padded to whole vectors."""

    inputs: int
    outputs: int
    forward: int  # among the weights and among the results: (inputs + 1, outputs), with the bias last
    backward: int  # among the weights: (outputs, inputs)
    values: int  # in the scratch: (TILE, outputs), and after that their gradients


class Layout:
    def __init__(self, networks: Sequence[Sequence[int]], width: int, lanes: int) -> None:
        """Each network is a list of sizes, and reads the first of a sample's `width` inputs."""
        self.width = width
        self.lanes = lanes
        self.sums = sum((k + 1) * self.padded(n) for sizes in networks for k, n in pairwise(sizes))
        self.weights = self.sums
        self.scratch = TILE * self.padded(width)
        forward = 0
        self.networks: list[list[Layer]] = [[] for _ in networks]
        for layers, sizes in zip(self.networks, networks, strict=True):
            for k, n in pairwise(sizes):
                layers.append(Layer(k, n, forward, self.weights, self.scratch))
                forward += (k + 1) * self.padded(n)
                self.weights += n * self.padded(k) * (len(layers) > 1)
                self.scratch += 2 * TILE * self.padded(n)

    def padded(self, size: int) -> int:
        return -(-size // self.lanes) * self.lanes


class Matrix(NamedTuple):
    start: str  # the register that holds its address
    down: int  # floats from one row to the next
    across: int = 1


class MlpWriter(Writer):
    def __init__(self, layout: Layout, loss: TracedLoss | None = None) -> None:
        super().__init__(layout.lanes)
        self.layout = layout
        self.loss = loss
        self.results = layout.padded(layout.sums + (len(loss.sums) if loss else 0))

    def text(self) -> str:
        self.add("@one = private constant float 1.0")
        self.begin(Job._fields)
        self.add("%samples = load i64, ptr %samples.at")
        for name in Job._fields[3:]:
            self.add(f"%{name} = load ptr, ptr %{name}.at")
        thread = self.emit("atomicrmw add ptr %threads_started.at, i64 1 monotonic")
        self.own = self._at("%scratch", (thread, self.layout.scratch))
        return self.share_out("%parts_taken.at", 1, PARTS, self._part)

    def _part(self, part: str) -> None:
        self.totals = self._at("%results", (part, self.results))
        if self.loss:
            self.loop(0, self.results, self.lanes, lambda i: self.store(ZERO, self._at(self.totals, (i, 1))))
        self.loop(self.emit(f"mul i64 {part}, {TILE}"), "%samples", PARTS * TILE, self._tile)

    def _tile(self, first: str) -> None:
        layout = self.layout
        count = self.emit(f"call i64 @llvm.smin.i64(i64 {self.emit(f'sub i64 %samples, {first}')}, i64 {TILE})")
        inputs = Matrix(self.own, layout.padded(layout.width))

        def source(row: str) -> str:
            sample = self.emit(f"add i64 {first}, {row}")
            if not self.loss:
                return sample
            return self.emit(f"load i64, ptr {self.emit(f'getelementptr i64, ptr %order, i64 {sample}')}")

        def gather(row: str) -> None:
            self._copy(self._at("%inputs", (source(row), layout.width)), self._row(inputs, row), layout.width)

        def deliver(row: str) -> None:
            last = layout.networks[0][-1]
            place = self._at("%results", (source(row), last.outputs))
            self._copy(self._row(self._values(last), row), place, last.outputs)

        self.loop(0, count, 1, gather)
        for layers in layout.networks:
            for layer, before in zip(layers, [inputs, *map(self._values, layers)], strict=False):
                self._forward(layer, before, layer is layers[-1])
        if not (loss := self.loss):
            self.loop(0, count, 1, deliver)
            return
        self.loop(0, count, 1, lambda row: self._loss(loss, row, self._at("%labels", (source(row), len(loss.labels)))))
        for layers in layout.networks:
            for layer, below in reversed([*zip(layers, [None, *layers], strict=False)]):
                self._backward(layer, below, self._values(below) if below else inputs, count)

    def _values(self, layer: Layer, gradients: bool = False) -> Matrix:
        width = self.layout.padded(layer.outputs)
        return Matrix(self._at(self.own, (1, layer.values + gradients * TILE * width)), width)

    def _forward(self, layer: Layer, before: Matrix, is_last: bool) -> None:
        result = self._values(layer)
        weights = Matrix(self._at("%weights", (1, layer.forward)), result.down)
        bias = Matrix(self._row(weights, layer.inputs), 0)
        self._product(result, before, weights, TILE, layer.inputs, bias, None if is_last else "itself")

    def _backward(self, layer: Layer, below: Layer | None, before: Matrix, count: str) -> None:
        errors = self._values(layer, True)
        weights = Matrix(self._at(self.totals, (1, layer.forward)), errors.down)
        bias = Matrix(self._row(weights, layer.inputs), errors.down)
        self._product(weights, Matrix(before.start, 1, before.down), errors, layer.inputs, count, weights)
        self._product(bias, Matrix("@one", 0, 0), errors, 1, count, bias)
        if below:
            transposed = Matrix(self._at("%weights", (1, layer.backward)), before.down)
            self._product(self._values(below, True), errors, transposed, TILE, layer.outputs, None, before)

    def _loss(self, loss: TracedLoss, row: str, labels: str) -> None:
        scalar = Writer(1, self.lines)
        lasts = [layers[-1] for layers in self.layout.networks]
        starts = [*(self._row(self._values(last), row) for last in lasts), labels, "%shared"]
        for start, loads in zip(starts, [*loss.outputs, loss.labels, loss.shared], strict=True):
            scalar.names |= {load: scalar.load(self._at(start, (1, i))) for i, load in enumerate(loads)}
        for last, gradients in zip(lasts, loss.gradients, strict=True):
            start = self._row(self._values(last, True), row)
            for index, gradient in enumerate(gradients):
                scalar.store(scalar.computed(gradient), self._at(start, (1, index)))
        for index, term in enumerate(loss.sums):
            place = self._at(self.totals, (1, self.layout.sums + index))
            total = loss.outputs[0][0].graph.node("load", -1, index)
            scalar.names[total] = scalar.load(place)
            scalar.store(scalar.computed(total + term), place)

    def _product(
        self,
        result: Matrix,
        left: Matrix,
        right: Matrix,
        height: int,
        depth: Count,
        start: Matrix | None,
        gate: Matrix | str | None = None,
    ) -> None:
        """result = start + left @ right; but zero wherever `gate`, or the sum "itself", is not positive."""
        vector, lanes = self.vector, self.lanes

        def block(top: str, rows: int, edge: str, vectors: int) -> None:
            def cells(matrix: Matrix) -> list[str]:
                corner = self._at(matrix.start, (top, matrix.down), (edge, 1))
                return [self._at(corner, (1, i * matrix.down + j * lanes)) for i in range(rows) for j in range(vectors)]

            def add_products(k: str, *sums: str) -> list[str]:
                factors = self._at(own_rows, (k, left.across))
                terms = self._at(own_columns, (k, right.down))
                loaded = [self.load(self._at(terms, (j, lanes))) for j in range(vectors)]
                new: list[str] = []
                for i in range(rows):
                    factor = self.splat(self.emit(f"load float, ptr {self._at(factors, (i, left.down))}"))
                    for term in loaded:
                        product = self.emit(f"fmul contract {vector} {factor}, {term}")
                        new.append(self.emit(f"fadd contract {vector} {sums[len(new)]}, {product}"))
                return new

            own_rows = self._row(left, top)
            own_columns = self._at(right.start, (edge, 1))
            sums = [*map(self.load, cells(start))] if start else [ZERO] * (rows * vectors)
            sums = self.loop(0, depth, 1, add_products, sums)
            gates = cells(gate) if isinstance(gate, Matrix) else []
            for index, (value, place) in enumerate(zip(sums, cells(result), strict=True)):
                if gate:
                    is_open = self.emit(f"fcmp olt {vector} {ZERO}, {self.load(gates[index]) if gates else value}")
                    value = self.emit(f"select {self.mask} {is_open}, {vector} {value}, {vector} {ZERO}")
                self.store(value, place)

        def strip(edge: str, width: int) -> None:
            self._blocks(height, ROWS, lambda top, rows: block(top, rows, edge, width // lanes))

        # AVX has 16 registers, and AVX-512 has 32.
        self._blocks(right.down, lanes * (4 if lanes == 16 else 2), strip)

    def _blocks(self, size: int, most: int, body: Callable[[str, int], None]) -> None:
        """Calls `body` with the start and size of each whole block, and of what is left."""
        if whole := size // most * most:
            self.loop(0, whole, most, lambda start: body(start, most))
        if size > whole:
            body(str(whole), size - whole)

    def _at(self, start: str, *steps: tuple[Count, int]) -> str:
        """The address that lies each count times its stride of floats beyond `start`."""
        for count, stride in steps:
            start = self.emit(f"getelementptr inbounds [{stride} x float], ptr {start}, i64 {count}")
        return start

    def _row(self, matrix: Matrix, row: Count) -> str:
        return self._at(matrix.start, (row, matrix.down))

    def _copy(self, source: str, target: str, count: int) -> None:
        def part(start: str, size: int) -> None:
            writer = Writer(size, self.lines)
            writer.store(writer.load(self._at(source, (start, 1))), self._at(target, (start, 1)))

        self._blocks(count, self.lanes, part)
