import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

import robo_rl
from pretend_gpu import PretendGpu
from robo_rl.cli.main import main
from robo_rl.compiler.cache import cache_folder
from robo_rl.files import cache_root, share_cache
from support import HOSTED_ENGINES, ON_GPU, OWN_ENGINES, ROOT, TINY

share_cache()  # before ours is made private: Warp takes minutes to compile its kernels


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with slow tests go first, or one of them ends the run alone on one core."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """It starts without verdicts, but with the kernels that any worker of any run has compiled."""
    kernels = cache_root().absolute() / "test-kernels"
    kernels.mkdir(mode=0o700, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROBO_RL_CACHE", str(tmp_path_factory.mktemp("cache")))
        cache_folder().symlink_to(kernels)
        yield


@pytest.fixture(params=OWN_ENGINES)
def engine_name(request):
    return request.param


@pytest.fixture(params=[*OWN_ENGINES, *HOSTED_ENGINES, *ON_GPU])
def any_engine(request):
    return request.param


@pytest.fixture(scope="session")
def vendor():
    """The path of a maker's robot file, from the data beside the checkout."""

    def find(name: str) -> Path:
        path = ROOT.parent / "shared" / "data" / "robots" / name
        if not path.exists():
            pytest.skip(f"the maker's file {name} is not beside the checkout")
        return path

    return find


@pytest.fixture(scope="session")
def program():
    """The path of a system program. Without it a test skips, or fails under CI."""

    def find(name: str) -> str:
        path = shutil.which(name)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing: run 'make system-packages'")
        return path

    return find


@pytest.fixture(scope="session")
def pretence(program, tmp_path_factory):
    if sys.platform != "linux" or torch.cuda.is_available():
        pytest.skip("NVRTC is for Linux, and a real GPU has 'make test-gpu'")
    program("cc"), program("c++")
    return PretendGpu(tmp_path_factory.mktemp("gpu"))


@pytest.fixture
def gpu(pretence):
    with pretence.present():
        yield pretence


@pytest.fixture
def cli(capfd):
    """Runs the program in this process. Gives its exit code, output and errors."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of `walk`, too short to have learned. Tests must not change it."""
    return robo_rl.train("walk", out=tmp_path_factory.mktemp("tiny") / "run", **TINY).policy.parent
