"""Every function and operation of every back end, against torch and NumPy."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch

from robo_rl.compiler import calls, cpu, cuda, trace
from robo_rl.compiler.calls import KINDS, TILE, Code, Column, Matrix, Operand, Work, tiles_for
from robo_rl.compiler.routine import Routine
from robo_rl.compiler.schedule import Schedule
from robo_rl.compiler.threads import using_threads
from robo_rl.compiler.trace import AREA, Program

CPUS = ["cpu 4 1", "cpu 8 3", "cpu 16 3"]  # with the lanes of a vector, and threads
GPUS = ["pretended 32", "pretended 256", *(pytest.param(f"real {size}", marks=pytest.mark.gpu) for size in (32, 512))]
ODDITIES = [math.nan, math.inf, -math.inf, 0.0, 1.0, -1.0, 0.5, 1.5, 2.5]
TABLE = torch.arange(100.0) * 3 + 1
on_gpus = pytest.mark.parametrize("device", GPUS, indirect=True)
with_each_solver = pytest.mark.parametrize("device", [CPUS[1], *GPUS], indirect=True)


@pytest.fixture(params=[*CPUS, *GPUS])
def device(request, monkeypatch):
    kind, size, *threads = request.param.split()
    if kind == "cpu":
        monkeypatch.setattr(cpu.Target, "lanes", int(size))
    else:
        monkeypatch.setattr(cuda, "BLOCKS", (int(size),))
    if kind == "pretended":
        request.getfixturevalue("gpu")
    with using_threads(int(*threads or [1])), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        yield torch.device("cpu" if kind == "cpu" else "cuda:0")


def on(device, *tensors):
    return [tensor.clone().to(device) for tensor in tensors]


def perform(device, *steps, tiles=(0,)):
    Schedule([[Work(steps, tiles)]], device).run()


def assert_same(found, wanted, tolerance=0.0, note=""):
    found, wanted = found.cpu().double(), wanted.double()
    same = found.isclose(wanted, tolerance, tolerance, equal_nan=True)
    assert same.all(), f"{note} at {(~same).nonzero()[0].tolist()}: {found[~same][0]} is not {wanted[~same][0]}"


def bits(values):
    return values.view(torch.int32)


def padded(rows, columns):
    """A matrix among NaNs, which show if they are used or overwritten; and the view of it."""
    whole = torch.full((rows + 2, columns + int(torch.randint(1, 6, ()))), torch.nan)
    whole[1:-1, :columns] = torch.randn(rows, columns)
    return whole, whole[1:-1, :columns]


def matrix_in(whole, view):
    return Matrix(Operand(whole, whole.shape[1]), *view.shape, whole.shape[1])


@pytest.mark.parametrize("num_envs", [1, 32, 45, 96])
def test_moves_convert_each_kind_at_any_stride_and_step(device, num_envs):
    tiles, steps = tiles_for(num_envs), 5
    strides = [(kind, per_env) for kind in KINDS for per_env in (1, 3, 0)] + [(torch.float32, 1)] * 60
    strides = [strides[index] for index in torch.randperm(len(strides))]
    sources = [(torch.rand(steps, 3 * num_envs + 2) * 200 - 100).to(kind) for kind, _ in strides]
    sources = [
        source & (torch.rand(source.shape) < 0.5) if source.dtype == torch.bool else source for source in sources
    ]
    rows = torch.randperm(len(strides) + 3).tolist()[3:]
    size = (len(rows) + 3) * TILE
    (scratch,) = on(device, torch.full((2 * tiles, len(rows) + 3, TILE), 7.0))
    targets = on(device, *map(torch.zeros_like, sources))

    def move(function, tensors, step):
        parts = zip(rows, tensors, strides, strict=True)
        columns = {row: Column(tensor, 2, per_env, tensor.shape[1]) for row, tensor, (_, per_env) in parts}
        return calls.move(function, columns, Operand(scratch, per_part=size), num_envs, 2 + step)

    both = [move("move_in", on(device, *sources), 1), move("move_out", targets, 0)]
    Schedule([[Work(both, [tile], tile) for tile in range(2 * tiles)]], device).run()
    wanted_rows = torch.full((2, len(rows) + 3, tiles * TILE), 7.0)
    for row, source, target, (_, per_env) in zip(rows, sources, targets, strides, strict=True):
        places = 2 + per_env * torch.arange(num_envs)
        wanted_rows[:, row] = torch.nn.functional.pad(source[3:, places].float(), (0, tiles * TILE - num_envs))
        wanted = torch.zeros_like(source)
        wanted[2:4, places] = source[3:, places]
        assert_same(target, wanted)
    assert_same(scratch, wanted_rows.unflatten(2, (tiles, TILE)).transpose(1, 2).flatten(0, 1))


def test_a_place_that_all_share_gets_the_last_environments_value(device):
    rows, shared = on(device, torch.arange(32.0), torch.zeros(1))
    nothing = calls.move("move_in", {}, Operand(rows), 20)
    perform(device, nothing, calls.move("move_out", {0: Column(shared, 0, 0)}, Operand(rows), 20))
    assert shared.item() == 19


def test_products_of_any_shape(device):
    shapes = [(48, 49, 32), (48, 32, 49), (1, 130, 700), (2, 5, 33), (97, 97, 97), (1, 1, 1), (3, 0, 5), (8, 64, 64)]
    for index, (height, depth, width) in enumerate(shapes + torch.randint(1, 70, (24, 3)).tolist()):
        is_transposed, keep = index % 2, (0.0, 1.0, -0.75)[index % 3]
        parts = padded(height, width), padded(*(height, depth)[:: -1 if is_transposed else 1]), padded(depth, width)
        (wanted, inside), (_, left), (_, right) = parts
        total = keep * inside.double() + (left.T if is_transposed else left).double() @ right.double()
        if not keep:
            inside.fill_(torch.nan)
        result, a, b = (matrix_in(*on(device, whole), view) for whole, view in parts)
        perform(device, calls.product(result, a.T if is_transposed else a, b, keep))
        inside.copy_(total)
        assert_same(result.memory.tensor, wanted, 2e-5, (height, depth, width))


def test_transposes_of_any_shape(device):
    for rows, columns in [(1, 1), (49, 32), (32, 48), (1, 200), (200, 1), *torch.randint(1, 70, (15, 2)).tolist()]:
        parts = (wanted, inside), (_, source) = padded(columns, rows), padded(rows, columns)
        result, given = (matrix_in(*on(device, whole), view) for whole, view in parts)
        perform(device, calls.transpose(result, given))
        inside.copy_(source.T)
        assert_same(result.memory.tensor, wanted, note=(rows, columns))


def test_each_call_sees_all_that_the_last_one_wrote(device):
    values = torch.randint(-3, 4, (70, 70)).float()
    tensors = on(device, values, *torch.zeros(2, 70, 70))
    a, b, c = (Matrix.at(Operand(tensor), 70, 70) for tensor in tensors)
    perform(device, calls.transpose(b, a), calls.product(c, a, b), calls.transpose(a, c), tiles=(0, 1))
    assert_same(tensors[0], torch.linalg.matrix_power((values @ values.T).double(), 2))


def test_phases_follow_each_other_and_each_part_and_worker_has_its_memory(device):
    parts, tiles = 7, 3
    values = torch.randint(-5, 6, (parts * tiles * TILE,)).float()
    given, one, sums, total, own = on(
        device, values, torch.ones(parts), torch.zeros(parts, TILE), torch.zeros(2, TILE), torch.zeros(parts, TILE)
    )
    row, sum_ = Matrix.at(Operand(own, per_worker=TILE), 1, TILE), Matrix.at(Operand(sums, per_part=TILE), 1, TILE)
    unit, ones = Matrix.at(Operand(one), 1, 1), Matrix.at(Operand(one), 1, parts)
    first, second = (Matrix.at(Operand(total, start), 1, TILE) for start in (0, TILE))
    clear = calls.product(sum_, Matrix.at(Operand(one), 1, 0), row._replace(rows=0))
    fetch = calls.move("move_in", {0: Column(given, 0, 1)}, row.memory, len(values))
    adding = [clear, fetch, calls.product(sum_, unit, row, keep=1.0)]
    stages = [
        [Work(adding, range(part, parts * tiles, parts), part, once=1) for part in range(parts)],
        [],
        [Work([calls.product(first, ones, Matrix.at(Operand(sums), parts, TILE))]), Work([clear], tiles=[])],
        lambda: total[0].mul_(2),
        [Work([calls.product(second, unit, first, keep=1.0)])],
    ]
    schedule = Schedule(stages, device)
    schedule.run(), schedule.run()
    assert_same(sums, values.view(tiles, parts, TILE).sum(0))
    assert_same(total, values.view(-1, TILE).sum(0) * torch.tensor([[2], [4]]))


def mixed(a, b):
    x = a.numpy().view(np.uint32) + np.uint32(trace.GOLDEN) * b.numpy().view(np.uint32)
    for shift, factor in trace.MIXING:
        x = (x ^ x >> np.uint32(shift)) * np.uint32(factor)
    return torch.from_numpy(x.astype(np.int64))


def chained(a, b):
    """Rare choices that need each other, on the same mask and on another."""
    first = trace.rarely(a < b, a * 2.0, b)
    other = trace.rarely(b < 0.0, abs(first), a)
    return trace.rarely(a < b, trace.rarely(a < 0.0, other, first), first)


def chained_in_torch(a, b):
    first = torch.where(a < b, a * 2, b)
    return torch.where((a < b) & (a < 0), torch.where(b < 0, first.abs(), a), first)


def entry(index):
    return TABLE[torch.where((index < 0) | (index > 99), 99, index).long()]


def bounded(x):
    return trace.where(abs(x) < 50.0, x, 0.0)


def whole(x):
    return torch.where(x.abs() < 50, x, 0).trunc()


# As traced, and in torch. These are exact.
OPERATIONS = {
    "add": (lambda a, b: a + b, torch.add),
    "sub": (lambda a, b: a - b, torch.sub),
    "mul": (lambda a, b: a * b, torch.mul),
    "div": (trace.divided, torch.div),
    "div by a constant": (lambda a, b: trace.divided(a, -3.0), lambda a, b: a / torch.full_like(a, -3)),
    "neg": (lambda a, b: -a, lambda a, b: -a),
    "abs": (lambda a, b: abs(a), lambda a, b: a.abs()),
    "round": (lambda a, b: trace.nearest(a), lambda a, b: a.round()),
    "min": (trace.minimum, lambda a, b: torch.where(a < b, a, b)),
    "max": (trace.maximum, lambda a, b: torch.where(a > b, a, b)),
    "less": (lambda a, b: trace.where(a < b, 1.0, 0.0), torch.lt),
    "at_most": (lambda a, b: trace.where(trace.at_most(a, b), 1.0, 0.0), torch.le),
    "equal": (lambda a, b: trace.where(trace.equal(a, b), 1.0, 0.0), torch.eq),
    "rare": (lambda a, b: trace.rarely(a > 25.0, b * b, a), lambda a, b: torch.where(a > 25, b * b, a)),
    "chained": (chained, chained_in_torch),
    "exponent": (lambda a, b: a.graph.node("exponent", a), lambda a, b: (bits(a) >> 23 & 255) - 127),
    "power_of_two": (lambda a, b: a.graph.node("power_of_two", bounded(a)), lambda a, b: 2 ** whole(a).double()),
    "hash": (trace.hashed, lambda a, b: mixed(a, b).int().view(torch.float32)),
    "unit": (lambda a, b: trace.uniform(a, 3), lambda a, b: (mixed(a, torch.full_like(a, 3)) >> 8) / 2**24),
    "lookup": (lambda a, b: trace.lookup(bounded(a), 7, bounded(b)), lambda a, b: entry(7 * whole(a) + whole(b))),
    "shared lookup": (lambda a, b: a.graph.node("lookup", 1, 5.0, 1), lambda a, b: TABLE[5].expand_as(a)),
    **{
        f"constant {value}": (lambda a, b, value=value: value, lambda a, b, value=value: torch.full_like(a, value))
        for value in (math.nan, -math.inf, 1e-40, -0.1, torch.finfo().max)
    },
}
APPROXIMATE = {
    "reciprocal": (lambda a, b: 1.0 / a, lambda a, b: 1 / a),
    "sqrt": (lambda a, b: trace.sqrt(a), lambda a, b: a.sqrt()),
    "exp": (lambda a, b: trace.exp(a), lambda a, b: a.clamp(-87, 88).exp()),
    "log": (lambda a, b: trace.log(a), lambda a, b: a.log()),
}


@cache
def codes():
    """The programs of all tests."""
    graph = trace.Graph()
    a, b, c = (graph.node("load", row) for row in range(3))
    results = [traced(a, b) for traced, _ in (OPERATIONS | APPROXIMATE).values()]
    every = Program({}, {2 * AREA + row: result for row, result in enumerate(results)})
    swapping = Program({0: b, 1: a + graph.node("substep") * c, 4: a * 2.0}, {2: a - b, 3: c})
    index, old = graph.node("load", 2 * AREA), graph.node("load", 3 * AREA)
    ragged = Program({}, {3 * AREA: old + trace.gather(1, index), 0: trace.lookup(a)}, ragged=True)
    return {"every": Code.of(every), "swapping": Code.of(swapping), "ragged": Code.of(ragged)}


def perform_program(device, name, lanes, tensors, substeps=0):
    """The other programs come along, so that a GPU compiles one module for all tests."""
    call = calls.run(codes()[name], lanes, [*map(Operand, tensors)], substeps)
    idle = [calls.run(code, 0, [Operand(tensors[0])] * 4) for code in codes().values()]
    perform(device, *idle, call)


def test_each_operation_on_ordinary_and_odd_numbers(device):
    odd = torch.cartesian_prod(*[torch.tensor(ODDITIES)] * 2).T
    multiples = torch.stack([torch.arange(1.0, 112) * 7, torch.full((111,), 7.0)]) / 16
    for a, b in torch.cat([odd, multiples, 10 * torch.randn(2, 4 * TILE)], 1).view(2, -1, TILE).transpose(0, 1):
        tensors = on(device, torch.stack([a, b]), TABLE, torch.zeros(len(OPERATIONS | APPROXIMATE), TILE))
        perform_program(device, "every", TILE, tensors)
        found = dict(zip(OPERATIONS | APPROXIMATE, tensors[2].cpu(), strict=True))
        for name, (_, wanted) in (OPERATIONS | APPROXIMATE).items():
            assert_same(found[name], wanted(a, b), 1e-6 * (name in APPROXIMATE), name)
        assert_same(bits(found["hash"]), mixed(a, b).int())


@pytest.mark.parametrize(("lanes", "substeps"), [(32, 0), (32, 1), (16, 4)])
def test_each_substep_starts_from_the_last_ones_results(device, lanes, substeps):
    wanted = torch.randint(-9, 10, (5, TILE)).float()
    (rows,) = on(device, wanted)
    perform_program(device, "swapping", lanes, [rows], substeps)
    a, b, c, _, unread = wanted[:, :lanes]
    for substep in range(substeps):
        a, b, unread = b, a + substep * c, 2 * a
    wanted[:, :lanes] = torch.stack([a, b, a - b, c, unread])
    assert_same(rows, wanted)


@pytest.mark.parametrize("lanes", [1, 31, 257, 10_007])
def test_a_ragged_program_stays_inside_its_lanes_and_tables(device, lanes):
    indices, old = torch.randint(-20, 120, (lanes + 40,), dtype=torch.int32), torch.randn(lanes + 40)
    wild = torch.tensor([math.nan, math.inf, -math.inf, 1e20, -3.0]).repeat(lanes + 8)
    looked_up, _, _, sums = tensors = on(device, wild, TABLE, indices, old)
    perform_program(device, "ragged", lanes, tensors)
    assert_same(sums, torch.cat([(old + entry(indices))[:lanes], old[lanes:]]))
    assert_same(looked_up[lanes:], wild[lanes:])
    assert torch.isin(looked_up.cpu()[:lanes], TABLE).all()


class Solver:
    def __init__(self, device, size):
        self.axes, self.given, room = on(device, *torch.zeros(2, size, size), torch.full((2 * size**2 + 9,), torch.nan))
        self.beyond = room[2 * size**2 :]
        axes, given = (Matrix.at(Operand(each), size, size) for each in (self.axes, self.given))
        self.schedule = Schedule([[Work([calls.eigenvectors(axes, given, Operand(room))])]], device)

    def __call__(self, symmetric):
        """Checks the axes, and gives the matrix as it is seen along them."""
        self.given.copy_(symmetric)
        self.schedule.run()
        assert_same(self.given, symmetric.float())
        assert self.beyond.isnan().all()
        axes, clean = self.axes.cpu().double(), symmetric.float().double().nan_to_num(0.0, 0.0, 0.0)
        assert_same(axes.T @ axes, torch.eye(len(axes)), 5e-6)
        values, seen = torch.linalg.eigvalsh(clean), axes.T @ clean @ axes
        assert (seen - values.diag()).abs().max() <= 1e-5 * values.abs().max()
        return seen


def covariance(size, rank):
    samples = torch.randn(size, rank, dtype=torch.float64)
    return samples @ samples.T / max(rank, 1)


@with_each_solver
@pytest.mark.parametrize("size", [1, 2, 3, 12, 33, 64])
def test_eigenvectors_of_any_rank_and_scale_from_any_start(device, size):
    solve = Solver(device, size)
    for rank, scale in ((2 * size, 1.0), (1, 1e-30), (size // 2, 1e30), (0, 1.0), (size, 1e-3)):
        solve(scale * covariance(size, rank))
    solve(torch.eye(size))
    spoilt = covariance(size, size)
    spoilt[0], spoilt[:, 0], spoilt[-1, -1] = torch.nan, torch.nan, torch.inf
    solve(spoilt)
    for start in (torch.nan, 1.0):
        solve.axes.fill_(start)
        solve(covariance(size, size))


@with_each_solver
def test_eigenvectors_resolve_features_of_very_different_sizes(device):
    solve, sizes = Solver(device, 49), torch.logspace(0, -5, 49)[torch.randperm(49)]
    symmetric = covariance(49, 200)
    for _ in range(3):
        symmetric = 0.9 * symmetric + 0.1 * covariance(49, 20)
        seen = solve(symmetric * sizes * sizes[:, None])
        lengths = seen.diag().sqrt()
        assert_same(seen / lengths / lengths[:, None], torch.eye(49), 1e-3)


def test_eigenvectors_are_the_same_bits_with_any_count_of_torchs_threads():
    symmetric, found = covariance(257, 100), []
    for count in (1, 4):
        solve = Solver(torch.device("cpu"), 257)
        with using_threads(1, in_torch=count):
            solve(symmetric)
            assert torch.get_num_threads() == count
        found.append(solve.axes)
    assert torch.equal(*found)


def test_the_caller_does_all_the_work_if_no_helper_can_start(monkeypatch):
    pool = ThreadPoolExecutor()
    pool.shutdown()  # as Python does when its main thread ends
    monkeypatch.setattr(cpu, "_pool", lambda process: pool)
    source, results = torch.arange(4.0), torch.zeros(2, 4)
    copying = calls.transpose(Matrix.at(Operand(results, per_part=4), 4, 1), Matrix.at(Operand(source), 1, 4))
    with using_threads(2):
        Schedule([[Work([copying], part=part) for part in range(2)]], source.device).run()
    assert torch.equal(results, source.expand(2, 4))


@on_gpus
def test_eigenvectors_stay_orthonormal_and_leave_a_null_space_alone(device):
    solve, symmetric = Solver(device, 8), covariance(8, 3)
    solve(symmetric)
    before = solve.axes.cpu()
    solve(symmetric)
    assert_same((before.T @ solve.axes.cpu()).abs().amax(0), torch.ones(8), 1e-5)
    for _ in range(500):
        symmetric = 0.9 * symmetric + 0.1 * covariance(8, 1)
        solve.given.copy_(symmetric)
        solve.schedule.run()
    solve(symmetric)


@pytest.mark.parametrize("device", [pytest.param("pretended 256", marks=pytest.mark.long), *GPUS[2:]], indirect=True)
def test_eigenvectors_of_the_widest_layer(device):
    solve, symmetric = Solver(device, 512), covariance(512, 300)
    solve(symmetric)
    solve(0.95 * symmetric + 0.05 * covariance(512, 30))


def test_a_routines_kernel_is_named_by_its_own_arithmetic_alone():
    def digest(formula, unused=0):
        routine = Routine(TILE)
        a, b = routine.new_rows(2)
        for number in range(unused):
            trace.minimum(a, number)
        routine.call([formula(a, b)], [])
        ((make,),) = routine.finished()
        return make(Operand(TABLE), 0).function.digest

    formulas = [trace.minimum, trace.maximum, trace.divided, lambda a, b: trace.divided(b, a)]
    formulas += [lambda a, b: a, lambda a, b: b, lambda a, b: a * 2, lambda a, b: a * 3, lambda a, b: 0.0]
    assert len({*map(digest, formulas)}) == len(formulas)
    assert digest(trace.divided) == digest(trace.divided, unused=3)
