"""The GPU's path without a GPU: NVRTC, the kernel's source on the host, a stand-in driver, and a pretended device."""

import ctypes
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

import robo_rl
from pretend_gpu import STREAM
from robo_rl.compiler import cuda
from robo_rl.compiler.cuda_c import write_cuda
from robo_rl.compiler.nvrtc import nvrtc
from robo_rl.errors import DeviceError
from robo_rl.learn.onpolicy.ppo import PPO
from robo_rl.physics.native.engine import NativeEngine
from robo_rl.robots.load import load_robot
from robo_rl.scenes import Scene
from support import TINY, flags, flywheel, make_task, random_tree

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or torch.cuda.is_available(),
        reason="NVRTC is for Linux; a real GPU has 'make test-gpu'",
    ),
]
RUNS = {
    "fly": ("fly", {}),
    "walk": ("walk", {}),
    "stairs": ("walk", {"terrain": "stairs", "height_scan": True, "ppo.memory": "gru"}),
    "some joints": ("walk", {"robot": "g1"}),
}
QUICK_RUNS = [pytest.param(name, marks=[pytest.mark.long] * (name == "some joints")) for name in RUNS]


def source_of(robot, ordered=True):
    return write_cuda(NativeEngine(Scene(robot), 1, 0.02).program(), ordered)


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 120])
def test_nvrtc_compiles_it_for_each_architecture(architecture):
    compiled = nvrtc().compile(source_of(load_robot("crazyflie")), architecture)
    assert compiled.image.startswith(b"\x7fELF") and f"sm_{architecture}" in compiled.log
    assert compiled.usage()["spill_stores"] == 0 and 32 < compiled.usage()["registers"] <= 255


def test_a_newer_gpu_gets_ptx_and_an_older_one_a_reason():
    source = source_of(flywheel())
    assert b".entry run" in (compiled := nvrtc().compile(source, 990)).image and compiled.usage() == {}
    with pytest.raises(DeviceError, match="too new for this GPU"):
        nvrtc().compile(source, 35)


def test_the_order_halves_the_go2s_spills():
    plain, ordered = (nvrtc().compile(source_of(load_robot("go2"), order), 90).usage() for order in (False, True))
    assert 2 * ordered["spill_stores"] < plain["spill_stores"]


@pytest.mark.parametrize("name", ["go2", "crazyflie", 1, 3])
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


def test_a_launch_is_on_torchs_device_and_stream_and_touches_no_other_robot(gpu):
    engine = NativeEngine(Scene(flywheel()), 33, 0.02, device="cuda:1")
    engine.data[engine.rows["control"]] = 1.0
    before, launches = engine.data.clone(), gpu.read("launches").value
    engine.step()
    assert (gpu.read("launches").value - launches, gpu.read("last_device").value, gpu.read("depth").value) == (1, 1, 0)
    assert gpu.read("last_stream", ctypes.c_void_p).value == STREAM
    assert (engine.joint_vel > 0).all() and torch.equal(engine.data[:, 33:], before[:, 33:])


def test_the_kernel_comes_from_the_cache(gpu, monkeypatch):
    NativeEngine(Scene(flywheel()), 1, 0.02, device="cuda")
    monkeypatch.setattr(cuda, "write_cuda", None)
    assert NativeEngine(Scene(flywheel()), 5, 0.02, device="cuda").device == torch.device("cuda:0")


def test_the_stand_in_refuses_a_launch_that_breaks_the_rules(gpu, monkeypatch):
    engine = NativeEngine(Scene(flywheel()), 1, 0.02, device="cuda")
    monkeypatch.setattr(cuda, "BLOCK", 64)
    with pytest.raises(DeviceError, match="cuLaunchKernel failed"):
        engine.step()
    assert gpu.read("depth").value == 0


def test_the_pretence_keeps_torchs_rules(gpu):
    values = torch.zeros(3, device="cuda")
    for mistake in (lambda: values + torch.ones(3), values.numpy, lambda: values.uniform_(generator=torch.Generator())):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    gpu.rules.waits.clear()
    bool(values.any()), values[[0]], values[values > 0], values.new_tensor([1.0]), values.cpu()
    assert len(gpu.rules.waits) == 5


class OnMeta(TorchDispatchMode):
    """Runs each operation on meta tensors too, where one that needs values fails. Notes it with its other arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        def shadow(tensor):
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

        def described(value):
            is_scalar = isinstance(value, torch.Tensor) and value.dim() == 0
            return (
                tuple(value.shape)
                if isinstance(value, torch.Tensor) and not is_scalar
                else type(value)
                if is_scalar
                else value
            )

        named = named or {}
        plain = {name: value for name, value in named.items() if name != "generator"}
        with torch._C.DisableTorchFunction():
            operation(*tree_map_only(torch.Tensor, shadow, arguments), **plain)
            self.calls.append((operation, tree_map(described, [arguments, plain])))
            return operation(*arguments, **named)


@pytest.mark.parametrize("run", QUICK_RUNS)
def test_a_rollout_never_waits_for_the_gpu_and_is_the_same_each_time(gpu, run):
    name, settings = RUNS[run]
    task = make_task(name, **settings, device="cuda", **{"ppo.horizon": 3})
    learner, traces = PPO(task, task.config.ppo, 0), []
    for _ in range(2):
        learner.iterate()  # which raises the curriculum's level
        first = task.reset_ended()
        gpu.rules.waits.clear()
        with OnMeta() as trace:
            learner.steps_from(first)
        assert gpu.rules.waits == []
        traces.append(trace.calls)
    assert len(traces[0]) > 300 and traces[0] == traces[1]


@pytest.mark.parametrize("run", QUICK_RUNS)
def test_auto_trains_on_the_gpu_and_either_device_resumes(gpu, tmp_path, run):
    name, settings = RUNS[run]
    whole = robo_rl.train(name, out=tmp_path / "whole", **TINY | settings)
    assert robo_rl.load_policy(whole.policy).metadata.provenance["device"] == "cuda"
    robo_rl.train(name, out=tmp_path / "parts", stop_after=2, **TINY | settings)
    assert robo_rl.train(name, out=tmp_path / "parts", resume=True).policy.read_bytes() == whole.policy.read_bytes()
    moved = robo_rl.train(name, out=tmp_path / "whole", resume=True, device="cpu", **{"ppo.iterations": 4})
    assert len(moved.history) == 4 and robo_rl.load_policy(moved.policy).metadata.provenance["device"] == "cpu"


@pytest.mark.parametrize("setting", ["teacher", "residual"])
def test_a_policy_file_can_run_beside_the_gpu(gpu, tmp_path, setting):
    result = robo_rl.train("walk", out=tmp_path, device="cuda", **TINY, **{setting: "walk-go2"})
    assert result.ending == "finished"


def test_the_batch_suits_the_device_unless_it_is_given(gpu, tmp_path):
    sizes, settings = [], {name: value for name, value in TINY.items() if name != "num_envs"} | {"ppo.iterations": 1}
    for index, more in enumerate([{}, {"device": "cpu"}, {"num_envs": 100}]):
        robo_rl.train(
            "fly", out=tmp_path / str(index), on_start=lambda task: sizes.append(task.num_envs), **settings | more
        )
    assert sizes == [4096, 1024, 100] and "num_envs: 4096" in (tmp_path / "0" / "config.yaml").read_text()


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
def test_a_gpu_that_fails_is_named_and_auto_goes_on_without_it(gpu, cli, tmp_path, caplog, fault, cause):
    if fault == "kernel":
        gpu.edit = lambda source: source.replace("substep < substeps", "substep < substeps - 1")
    else:
        gpu.read("launch_result").value = 701
    code, _, errors = cli("train", "fly", "--out", tmp_path, "--device", "cuda", *flags(TINY))
    assert code == 2 and cause in errors
    assert cli("train", "fly", "--out", tmp_path, *flags(TINY))[0] == 0
    assert "training on the CPU" in caplog.text and cause in caplog.text
    assert robo_rl.load_policy(tmp_path).metadata.provenance["device"] == "cpu"


def test_a_reward_that_is_written_for_the_cpu_keeps_auto_there(gpu, tmp_path, caplog):
    term = robo_rl.Reward("up", lambda task: task.engine.body_up @ torch.tensor([0.0, 0, 1]), 1.0)
    result = robo_rl.train("fly", out=tmp_path, rewards=[term], **TINY)
    assert robo_rl.load_policy(result.policy).metadata.provenance["device"] == "cpu" and "two devices" in caplog.text


def test_a_reward_may_keep_a_tensor_on_the_task(gpu, tmp_path):
    def upright(task):
        if not hasattr(task, "axis"):
            task.axis = task.command.new_tensor([0.0, 0, 1])
        return task.engine.body_up @ task.axis

    result = robo_rl.train("fly", out=tmp_path, rewards=[robo_rl.Reward("up", upright, 1.0)], **TINY)
    assert robo_rl.load_policy(result.policy).metadata.provenance["device"] == "cuda"


def test_an_engine_without_a_gpu_form_stays_on_the_cpu(gpu, cli, tmp_path):
    result = robo_rl.train("fly", out=tmp_path / "auto", engine="mujoco", **TINY)
    assert robo_rl.load_policy(result.policy).metadata.provenance["device"] == "cpu"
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
