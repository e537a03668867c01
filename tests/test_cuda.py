"""The GPU's path without a GPU: NVRTC, the kernel's source on the host, a stand-in driver, and a pretended device."""

import ctypes
import gc
import math
import shutil
import sys
from contextlib import ExitStack
from functools import partial

import pytest
import torch

import robo_rl
from contact_scenes import four_bar, heap, throw
from gpu_trainings import (
    DEFAULTS,
    MOST_LAUNCHES,
    SMALL,
    assert_same_run,
    device_of,
    heavier_after,
    sorted_height,
    without_checkpoints,
    without_graphs,
)
from pretend_graphs import STREAM
from robo_rl.compiler import calls, cuda
from robo_rl.compiler.calls import Code, Matrix, Operand, Work
from robo_rl.compiler.capture import Captured
from robo_rl.compiler.cuda_c import write_cuda
from robo_rl.compiler.nvrtc import nvrtc
from robo_rl.compiler.schedule import Schedule
from robo_rl.compiler.tracing import never_compiled
from robo_rl.errors import DeviceError
from robo_rl.learn import device_timing
from robo_rl.learn.device_selection import build_on_device
from robo_rl.learn.onpolicy import outcome
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.learn.resolving import resolve
from robo_rl.learn.run_folder import RunFolder
from robo_rl.learn.session import Session
from robo_rl.learn.workers import ALONE, Workers
from robo_rl.physics.native.engine import NativeEngine
from robo_rl.robots.load import load_robot
from robo_rl.scenes import Scene
from robo_rl.tasks import task_class
from support import TINY, flags, flywheel, random_tree

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or torch.cuda.is_available(),
        reason="NVRTC is for Linux; a real GPU has 'make test-gpu'",
    ),
]
FLY = task_class("fly")
BRIEF = TINY | {"ppo.horizon": 2, "ppo.minibatches": 1, "ppo.optimizer": "adam", "ppo.epochs": 1}


def source_of(robot, ordered=True):
    return write_cuda([NativeEngine(Scene(robot), 1, 0.02).program()], ordered)


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 120])
def test_nvrtc_compiles_it_for_each_architecture(architecture):
    compiled = nvrtc().compile(source_of(load_robot("crazyflie")), architecture)
    assert compiled.image.startswith(b"\x7fELF") and f"sm_{architecture}" in compiled.log
    assert compiled.usage()["spill_stores"] < 64 and 32 < compiled.usage()["registers"] <= 255


def test_a_newer_gpu_gets_ptx_and_an_older_one_a_reason():
    source = source_of(flywheel())
    assert b".entry run" in (compiled := nvrtc().compile(source, 990)).image and compiled.usage() == {}
    with pytest.raises(DeviceError, match="too new for this GPU"):
        nvrtc().compile(source, 35)


@pytest.mark.long
def test_the_order_halves_the_go2s_spills():
    plain, ordered = (nvrtc().compile(source_of(load_robot("go2"), order), 90).usage() for order in (False, True))
    assert 2 * ordered["spill_stores"] < plain["spill_stores"]


@pytest.mark.parametrize("name", ["go2", "crazyflie", 1, pytest.param(3, marks=pytest.mark.long)])
def test_the_source_steps_as_the_cpus_kernel_does(gpu, name):
    robot = load_robot(name) if isinstance(name, str) else random_tree(name)
    host, device = (NativeEngine(Scene(robot), 70, 0.02, device=where) for where in ("cpu", "cuda"))
    host._scatter()
    host.control_delay[:], host.joint_vel[5:6] = 0.007, torch.nan
    device.data.copy_(host.data)
    for engine in (host, device):
        for _ in range(3):
            engine.step()
    found, wanted = device.data.cpu()[:, :70], host.data[:, :70]
    assert wanted.isfinite().all(0).sum() >= 69
    assert found.isclose(wanted, rtol=2e-3, atol=2e-3, equal_nan=True).all(0).sum() >= 68


def test_objects_meshes_and_loops_step_on_the_gpu_as_on_the_cpu(gpu):
    scene = Scene(four_bar(), heap(["hull", "box"]).objects, [("hull", "step")])
    host, device = (NativeEngine(scene, 40, 0.02, device=where) for where in ("cpu", "cuda"))
    throw(host)
    forces = []
    for _ in range(20):
        device.data.copy_(host.data)
        host.step(), device.step()
        found, wanted = device.block("all_state").cpu(), host.block("all_state")
        assert found.isclose(wanted, rtol=5e-3, atol=5e-3).all(0).sum() >= 36
        forces.append(device.contact_force.cpu().norm(dim=2))
    assert (torch.stack(forces).amax(0) > 0).sum() > 30


def test_a_launch_is_on_torchs_device_and_stream_and_touches_no_other_robot(gpu):
    engine = NativeEngine(Scene(flywheel()), 33, 0.02, device="cuda:1")
    engine.data[engine.rows["control"]] = 1.0
    before, launches = engine.data.clone(), gpu.read("launches").value
    engine.step()
    assert (gpu.read("launches").value - launches, gpu.read("last_device").value, gpu.read("depth").value) == (1, 1, 0)
    assert gpu.read("last_stream", ctypes.c_void_p).value == STREAM
    assert (engine.joint_vel > 0).all() and torch.equal(engine.data[:, 33:], before[:, 33:])


def test_a_module_is_loaded_once_and_comes_from_the_cache_untraced(gpu, monkeypatch):
    code = NativeEngine(Scene(flywheel()), 1, 0.02, device="cuda").kernel.code
    phases = [[Work([calls.run(Code(code.digest, None), 0, [])])]]
    cuda.gpu.cache_clear()
    Schedule(phases, torch.device("cuda"))
    monkeypatch.setattr(cuda.Gpu, "load", None)
    Schedule(phases * 2, torch.device("cuda"))


def squaring(values, works=1):
    """A schedule of two phases, which take a square matrix to its fourth power."""
    a, b = (Matrix.at(Operand(tensor), *values.shape) for tensor in (values, torch.zeros_like(values)))
    idle = [Work([])] * (works - 1)
    return Schedule([[Work([calls.product(b, a, a)]), *idle], [Work([calls.product(a, b, b)]), *idle]], values.device)


@pytest.mark.parametrize(
    ("works", "threads"), [(1, 512), (4, 512), (5, 256), (8, 256), (9, 128), (32, 64), (33, 32), (500, 32)]
)
def test_blocks_are_as_large_as_lets_all_run_at_once(gpu, works, threads):
    squaring(torch.eye(2, device="cuda"), works).run()
    assert (gpu.read("multiprocessors").value, gpu.read("last_threads").value) == (4, threads)


@pytest.mark.parametrize(("name", "value"), [("Gpu.threads_for", 1024), ("shared_bytes", 16)])
def test_the_stand_in_refuses_a_launch_that_breaks_the_rules(gpu, monkeypatch, name, value):
    monkeypatch.setattr(f"robo_rl.compiler.cuda.{name}", lambda *_: value)
    with pytest.raises(DeviceError, match="cuLaunchKernel failed"):
        squaring(torch.eye(2, device="cuda")).run()
    assert gpu.read("depth").value == 0


@pytest.mark.parametrize("barrier", ["__syncthreads();", "__syncwarp();"])
def test_a_missing_barrier_shows(gpu, barrier):
    def is_right():
        cuda.gpu.cache_clear()
        tensors = [torch.ones(64, 64, device="cuda") for _ in range(3)]
        a, b, c = (Matrix.at(Operand(tensor), 64, 64) for tensor in tensors)
        Schedule([[Work([calls.product(b, a, a), calls.product(c, a, b)])]], torch.device("cuda")).run()
        return (tensors[2] == 64**2).all()

    assert is_right()
    gpu.edit = lambda source: source.replace(barrier, "")
    assert not is_right()


def test_memory_of_the_host_is_refused_before_a_kernel_meets_it(gpu):
    scratch = Operand(torch.zeros(calls.TILE, device="cuda"))
    move = calls.move("move_in", {0: calls.Column(torch.tensor(1.0), 0, 0)}, scratch, 1)
    with pytest.raises(DeviceError, match=r"shape \(\) that is on cpu"):
        Schedule([[Work([move])]], torch.device("cuda"))


def test_launches_and_waits_are_counted(gpu):
    values, pinned = torch.eye(2, device="cuda"), torch.ones(2, 2).pin_memory()
    schedule = squaring(values)
    assert pinned.is_pinned() and torch.ones(2, pin_memory=True).is_pinned() and not torch.ones(2).is_pinned()
    with gpu.counting() as count:
        schedule.run()
        values.T[0].add_(1), torch.empty_like(values), pinned + 1
        values.copy_(pinned, non_blocking=True)
    assert count == (["kernel", "kernel", "add_", "copy_"], [])
    with gpu.counting() as count:
        values.copy_(pinned), values.sum().item(), values.unique(), torch.cuda.current_stream().synchronize()
    assert count.waits == ["copy_", "item", "_unique2", "synchronize"]


def test_a_graph_does_nothing_until_it_is_replayed_on_the_same_memory(gpu):
    values, factor = torch.eye(2, device="cuda"), torch.tensor(2.0)
    schedule, graph, generator = squaring(values), torch.cuda.CUDAGraph(), torch.Generator("cuda")
    graph.register_generator_state(generator)
    state = generator.get_state()
    with torch.cuda.graph(graph):
        values.mul_(factor)
        schedule.run()
        values[0, 1] = 0.0
        total = (values + 1).sum()
        noise = torch.randn(3, device="cuda", generator=generator)
    assert values.tolist() == [[1, 0], [0, 1]] and total.isnan() and torch.equal(state, generator.get_state())
    factor.fill_(5)
    with gpu.counting() as count:
        graph.replay()
    assert count == (["graph"], []) and total.item() == 2 * 2**4 + 4
    first = noise.clone()
    graph.replay()
    assert total.item() == 2 * 32**4 + 4 and (noise != first).all()


def test_a_capture_refuses_what_a_graph_cannot_hold(gpu):
    values = torch.eye(2, device="cuda")
    schedule = squaring(values)

    def on_another_stream():
        with torch.cuda.stream(torch.cuda.default_stream()):
            schedule.run()

    mistakes = [values.cpu, values.tolist, values.unique, torch.cuda.synchronize, lambda: squaring(values)]
    mistakes += [on_another_stream, lambda: values.copy_(torch.ones(2, 2), non_blocking=True)]
    mistakes += [lambda: values.normal_(generator=torch.Generator("cuda"))]
    for mistake in mistakes:
        with pytest.raises(RuntimeError, match=r"captur|graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
            mistake()
    with pytest.raises(RuntimeError, match="non-default stream"):
        torch.cuda.CUDAGraph().capture_begin()


def test_the_pretence_keeps_torchs_rules(gpu):
    values = torch.zeros(3, device="cuda")
    for mistake in (lambda: values + torch.ones(3), values.numpy, lambda: values.uniform_(generator=torch.Generator())):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    gpu.rules.waits.clear()
    bool(values.any()), values[[0]], values[values > 0], values.new_tensor([1.0]), values.cpu()
    assert len(gpu.rules.waits) == 5


def test_a_capture_that_fails_leaves_the_work_uncaptured(gpu, caplog):
    total = torch.zeros((), device="cuda")
    work = Captured(lambda: total.add_(1).item(), total.device)
    for _ in range(4):
        work()
    assert total == 4 and caplog.text.count("without a CUDA graph") == 1 and gc.isenabled()


def test_no_garbage_is_collected_during_a_capture(gpu):
    collects = []
    work = Captured(lambda: collects.append(gc.isenabled()), torch.device("cuda"))
    for _ in range(3):
        work()
    assert collects == [True, False] and gc.isenabled()


@pytest.fixture
def idle_gpu(gpu, monkeypatch):
    """Its kernels are neither compiled nor run, which is enough for counting them."""
    monkeypatch.setattr(cuda.Gpu, "kernel", lambda *_: None)
    monkeypatch.setattr(cuda.Gpu, "threads_for", lambda *_: 32)
    monkeypatch.setattr(gpu.rules.queue, "launch", partial(idle_launch, gpu.rules.queue.launch))
    monkeypatch.setattr(NativeEngine, "_require_agreement", lambda *_: None)
    return gpu


def idle_launch(launch, stream, kernel, context):
    launch(stream, lambda: None, context)


def counted(gpu, monkeypatch, on_iteration=None, **settings):
    """The result, and the launches and waits of each pass through the training's loop but the first, which traces."""
    counts = []
    with monkeypatch.context() as patch, ExitStack() as stack:
        without_checkpoints(patch)

        def note(task, row):
            if on_iteration:
                on_iteration(task, row)
            stack.close()
            counts.append(stack.enter_context(gpu.counting()))

        result = robo_rl.train(device="cuda", on_iteration=note, **settings)
    return result, counts[:-1]


@pytest.mark.parametrize("run", DEFAULTS)
def test_an_iteration_has_few_launches_and_one_wait_and_becomes_a_graph(idle_gpu, monkeypatch, tmp_path, run):
    _, counts = counted(idle_gpu, monkeypatch, out=tmp_path, num_envs=288, stop_after=7, **DEFAULTS[run])
    launches = [len(count.launches) for count in counts]
    assert all(count.waits == ["cpu"] for count in counts)
    assert "graph" not in counts[0].launches and max(launches) <= MOST_LAUNCHES
    assert counts[-1].launches.count("graph") == 1 and launches[-1] < 10


def test_a_run_is_the_same_with_graphs_without_them_and_resumed(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda, "BLOCKS", (32,))
    whole = robo_rl.train(out=tmp_path / "whole", device="cuda", **SMALL)
    assert RunFolder(tmp_path / "whole").load().state["task.episodes.sampler.interest"].any()
    robo_rl.train(out=tmp_path / "parts", device="cuda", stop_after=3, **SMALL)
    assert_same_run(robo_rl.train("fly", out=tmp_path / "parts", rewards=SMALL["rewards"], resume=True), whole)
    without_graphs(monkeypatch)
    plain, counts = counted(gpu, monkeypatch, out=tmp_path / "plain", **SMALL)
    assert plain.policy.read_bytes() == whole.policy.read_bytes()
    assert all(count.waits == ["cpu"] and len(count.launches) <= MOST_LAUNCHES for count in counts)


@pytest.mark.long
@pytest.mark.parametrize("run", ["crazyflie", "go2", "terrain", "teacher"])
def test_default_trainings_are_the_same_without_graphs(gpu, monkeypatch, tmp_path, run):
    monkeypatch.setattr(cuda, "BLOCKS", (32,))
    settings = DEFAULTS[run] | {"device": "cuda", "num_envs": 288 if run == "terrain" else 160, "stop_after": 8}
    captured = robo_rl.train(out=tmp_path / "captured", **settings)
    without_graphs(monkeypatch)
    assert_same_run(robo_rl.train(out=tmp_path / "plain", **settings), captured)


def test_a_new_trace_drops_the_old_graph(idle_gpu, monkeypatch, tmp_path):
    _, counts = counted(idle_gpu, monkeypatch, out=tmp_path, stop_after=5, **SMALL | heavier_after(3))
    assert ["graph" in count.launches for count in counts] == [True, True, False, True]


@pytest.mark.long
def test_a_change_to_the_task_reaches_a_captured_training(gpu, tmp_path):
    result = robo_rl.train(out=tmp_path, device="cuda", stop_after=5, **SMALL | heavier_after(3))
    assert [row["rewards/bonus"] for row in result.history] == [0, 0, 0, 100, 100]


@pytest.mark.parametrize("gap", ["reward", "engine"])
def test_a_task_with_a_gap_trains_uncaptured(idle_gpu, monkeypatch, tmp_path, caplog, gap):
    if gap == "engine":
        monkeypatch.setattr(NativeEngine, "step", never_compiled("Warp's is not")(NativeEngine.step))
    rewards = [robo_rl.Reward("sorted", sorted_height, 1.0)] * (gap == "reward")
    result, counts = counted(idle_gpu, monkeypatch, out=tmp_path, stop_after=3, **SMALL | {"rewards": rewards})
    assert len(result.history) == 3 and "is not compiled" in caplog.text
    assert all("kernel" in count.launches and "graph" not in count.launches for count in counts)


@pytest.mark.long
@pytest.mark.parametrize("setting", ["teacher", "residual"])
def test_a_policy_file_can_run_beside_the_gpu(gpu, tmp_path, setting):
    result = robo_rl.train("walk", out=tmp_path, device="cuda", **TINY, **{setting: "walk-go2"})
    assert result.ending == "finished"


def test_the_batch_suits_the_device_unless_it_is_given(idle_gpu):
    def size(may_grow, **settings):
        return build_on_device(FLY, *resolve(FLY, None, settings, False), (), ALONE, may_grow)[1].num_envs

    assert [size(True, device="cuda"), size(True, device="cpu"), size(False, num_envs=100)] == [4096, 1024, 100]


def test_a_curriculum_on_a_gpu_learns_from_some_environments_only(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(outcome, "WATCHED_ON_GPU", 10)
    robo_rl.train(out=tmp_path, device="cuda", stop_after=2, **SMALL)
    assert RunFolder(tmp_path).load().state["task.episodes.sampler.count"] == 2 * 10


class Clock:
    """Only an iteration takes time, as much as `costs` says for its device."""

    def __init__(self):
        self.now, self.costs, self.iterations = 0.0, {"cpu": 2.0, "cuda": 1.0}, []


@pytest.fixture
def clock(monkeypatch, tmp_path):
    clock, iterate = Clock(), PPO.iterate

    def slowly(learner):
        clock.now += clock.costs[learner.task.device.type]
        clock.iterations.append(learner.task.device.type)
        return iterate(learner)

    monkeypatch.setattr(PPO, "iterate", slowly)
    monkeypatch.setattr(cuda, "BLOCKS", (32,))
    monkeypatch.setattr(device_timing, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(device_timing, "cache_root", lambda: tmp_path / "cache")
    return clock


class Tiring:
    """A reward term that remembers, and draws from torch's own generator."""

    calls = 0

    def __call__(self, task):
        self.calls += 1
        return torch.full_like(task.steps_left, float(torch.rand(())) / self.calls)


@pytest.mark.parametrize(("cost", "device", "name"), [(1.0, "cuda", "GPU"), (3.0, "cpu", "CPU")])
def test_auto_takes_the_quicker_device_and_changes_nothing_else(gpu, clock, tmp_path, caplog, cost, device, name):
    def train(device):
        torch.default_generator.manual_seed(0)
        rewards = [robo_rl.Reward("tiring", Tiring(), 1.0)]
        return robo_rl.train("fly", out=tmp_path / device, device=device, rewards=rewards, **BRIEF)

    clock.costs["cuda"] = cost
    assert_same_run(train("auto"), train(device))
    note = f"note: training on the {name}, as it should take {3 * cost} s on the GPU and 6.0 s on the CPU"
    assert caplog.messages == [note]


def chosen(workers=ALONE, **settings):
    return Session(FLY, *resolve(FLY, None, BRIEF | settings, False), (), workers, False).task.device.type


def test_a_timing_is_remembered_for_other_seeds_only(idle_gpu, clock, monkeypatch, tmp_path):
    def is_timed(**settings):
        clock.iterations.clear()
        assert chosen(**settings) == "cuda"
        return bool(clock.iterations)

    assert [is_timed(), is_timed(seed=5), is_timed(num_envs=9)] == [True, False, True]
    for path in (tmp_path / "cache" / "devices").iterdir():
        path.write_text("[")
    assert is_timed()
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "another")
    assert is_timed()


@pytest.mark.parametrize(
    ("other", "device"), [([5.0, None], "cuda"), ([7.0, None], "cpu"), ([math.inf, "full"], "cpu")]
)
def test_the_slowest_worker_decides_for_all(idle_gpu, clock, other, device):
    class WithAnother(Workers):
        def facts(self, own):
            return [own, [[6.0, None], other]] if isinstance(own, tuple) else [own]

    assert chosen(WithAnother()) == device


def test_a_resumed_run_keeps_its_device_unless_it_is_told_otherwise(gpu, clock, tmp_path, caplog):
    def resumed(iteration, **settings):
        clock.iterations.clear()
        robo_rl.train("fly", out=tmp_path / "run", resume=True, stop_after=iteration, **settings)
        return clock.iterations

    robo_rl.train("fly", out=tmp_path / "run", stop_after=1, **BRIEF | {"ppo.iterations": 5})
    shutil.rmtree(tmp_path / "cache")
    clock.costs["cuda"] = 9.0
    assert resumed(2) == ["cuda"] and "as the run was there before" in caplog.text
    assert resumed(3, device="cpu") == ["cpu"]
    clock.costs["cuda"] = 1.0
    assert resumed(4, device="auto") == ["cpu"]


@pytest.mark.long
def test_the_kernels_source_trains_a_policy_as_the_cpus_does(pretence, tmp_path):
    def rewards(device):
        settings = {"device": device, "num_envs": 512, "threads": 1, "ppo.iterations": 40}
        return [row["reward"] for row in robo_rl.train("fly", out=tmp_path / device, **settings).history]

    wanted = rewards("cpu")
    with pretence.present():
        found = rewards("cuda")
    assert found[-1] - found[0] > 0.5 * (wanted[-1] - wanted[0]) > 0.15


@pytest.mark.long
@pytest.mark.parametrize("task", ["fly", "walk"])
def test_a_whole_training_with_the_gpus_settings_passes_its_check(pretence, tmp_path, task):
    with pretence.present():
        policy = robo_rl.train(task, out=tmp_path, device="cuda").policy
    assert (report := robo_rl.check(policy)).passed, report.rows()


@pytest.mark.parametrize(
    ("fault", "cause"), [("kernel", "differs from the CPU's"), ("driver", "cuLaunchKernel failed")]
)
def test_a_gpu_that_fails_is_named_and_auto_goes_on_without_it(gpu, clock, cli, tmp_path, caplog, fault, cause):
    if fault == "kernel":
        gpu.edit = lambda source: source.replace("int substep = 0", "int substep = 1")
    else:
        gpu.read("launch_result").value = 701
    code, _, errors = cli("train", "fly", "--out", tmp_path, "--device", "cuda", *flags(BRIEF))
    assert code == 2 and cause in errors
    assert cli("train", "fly", "--out", tmp_path, *flags(BRIEF))[0] == 0
    assert "training on the CPU" in caplog.text and cause in caplog.text
    assert robo_rl.load_policy(tmp_path).metadata.provenance["device"] == "cpu"


def test_a_reward_that_is_written_for_the_cpu_keeps_auto_there(gpu, clock, tmp_path, caplog):
    term = robo_rl.Reward("up", lambda task: task.engine.body_up @ torch.tensor([0.0, 0, 1]), 1.0)
    result = robo_rl.train("fly", out=tmp_path, rewards=[term], **BRIEF)
    assert device_of(result) == "cpu" and "two devices" in caplog.text


def test_a_reward_that_needs_on_start_cannot_be_timed_and_still_trains(idle_gpu, clock, tmp_path, caplog):
    assert device_of(robo_rl.train("fly", out=tmp_path, **BRIEF | heavier_after(1))) == "cpu" and "bonus" in caplog.text


def test_a_reward_may_keep_a_tensor_on_the_task(gpu, clock, tmp_path):
    def upright(task):
        if not hasattr(task, "axis"):
            task.axis = task.command.new_tensor([0.0, 0, 1])
        return task.engine.body_up @ task.axis

    result = robo_rl.train("fly", out=tmp_path, rewards=[robo_rl.Reward("up", upright, 1.0)], **BRIEF)
    assert device_of(result) == "cuda"


def test_an_engine_without_a_gpu_form_stays_on_the_cpu(gpu, cli, tmp_path):
    result = robo_rl.train("fly", out=tmp_path / "auto", engine="mujoco", **TINY)
    assert device_of(result) == "cpu"
    for arguments, cause in (
        (["--engine", "mujoco", "--device", "cuda"], "--device cpu"),
        (["--device", "cuda:2"], "2 GPUs"),
    ):
        code, _, errors = cli("train", "fly", "--out", tmp_path, *arguments)
        assert code == 2 and cause in errors


@pytest.mark.parametrize("command", [["train", "fly"], ["bench"]])
@pytest.mark.parametrize(("device", "fix"), [("cuda", "--device cpu"), ("gpu", "Choose from")])
def test_a_device_that_is_not_there_exits_2_with_the_fix(cli, tmp_path, monkeypatch, command, device, fix):
    monkeypatch.chdir(tmp_path)
    code, _, errors = cli(*command, "--device", device)
    assert code == 2 and fix in errors and not [*tmp_path.iterdir()]
