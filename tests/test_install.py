import os
import subprocess
import sys

import pytest

from support import ROOT, TINY, flags

pytestmark = pytest.mark.slow


def test_wheel_trains_outside_the_checkout(tmp_path):
    """The wheel is built from the source archive, and borrows only its dependencies from this environment."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    site = tmp_path / "some site"
    install = ["install", "--no-deps", "--no-index", "--target", site, *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, site / "bin" / "robo-rl", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    listing = run("list")
    assert str(site / "robo_rl" / "bundled" / "policies" / "walk-go2.onnx") in listing
    assert str(ROOT) not in listing
    run("export", "fly-crazyflie", "--to", "crazyflie", "--out", "firmware")
    assert {"flight.c", "Kbuild", "figure_eight.py"} <= {path.name for path in (tmp_path / "firmware").iterdir()}
    run("train", "walk", *flags(TINY))
    assert (tmp_path / "runs" / "walk-go2" / "policy.onnx").is_file()
