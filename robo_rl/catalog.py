"""`list`: what there is to train, simulate and run, and what is missing on this machine."""

import os
import shutil
from ctypes.util import find_library
from importlib.util import find_spec
from sys import platform

from robo_rl.drivers import all_drivers
from robo_rl.embedded.toolchain import PROGRAMS
from robo_rl.files import bundled
from robo_rl.physics import ENGINES
from robo_rl.tasks import all_tasks

PACKAGES = {  # module to its package and what needs it
    "torch": ("torch", "train, check, play"),
    "mujoco": ("mujoco", "train, check, play"),
    "llvmlite": ("llvmlite", "the native engine"),
    "onnx": ("onnx", "train, import, export"),
    "onnxruntime": ("onnxruntime", "running policy files"),
    "imageio_ffmpeg": ("imageio-ffmpeg", "play --video"),
    "mcap": ("mcap", "deploy"),
    "cyclonedds": ("cyclonedds", "the unitree driver and emulator"),
    "websockets": ("websockets", "play, teach"),
    "cv2": ("opencv-python-headless", "real cameras and markers"),
    "av": ("av", "the cameras of datasets"),
    "pyarrow": ("pyarrow", "LeRobot's and Minari's datasets"),
    "h5py": ("h5py", "Minari's datasets"),
    "gymnasium": ("gymnasium", "robo_rl.envs"),
    "scipy": ("scipy", "check, identify, compare"),
    "regex": ("regex", "import"),
    "optuna": ("optuna", "tune"),
    "serial": ("pyserial", "the feetech driver and emulator"),
}


def list_all() -> dict[str, dict[str, str]]:
    """Section to names, each with a line about it."""
    missing = {
        package: f"for {purpose}: pip install {package}"
        for module, (package, purpose) in PACKAGES.items()
        if find_spec(module) is None
    }
    for name, entry in ENGINES.items():
        if not entry.is_installed:
            missing[name] = f"for --engine {name}: {entry.install}"
    if platform == "linux" and not (os.environ.get("DISPLAY") or find_library("EGL") or find_library("OSMesa")):
        missing["OpenGL"] = "for play --video and inspect --out: apt install libosmesa6"
    for program, (purpose, packages) in PROGRAMS.items():
        if shutil.which(program) is None:
            missing[program] = f"for {purpose}: apt install {packages}"
    if find_spec("rclpy") is None:
        missing["ROS 2"] = "for the ros driver and the nodes: install Jazzy or later, and source its setup file"
    robots = (bundled("sim") / "robots").glob("*.xml")
    policies = bundled("policies").glob("*.onnx")
    return {
        "tasks": all_tasks(),
        "robots": {path.stem: str(path) for path in sorted(robots)},
        "engines": {name: entry.summary for name, entry in ENGINES.items()},
        "drivers": {name: summary for name, (_, summary) in all_drivers().items()},
        "policies": {path.stem: str(path) for path in sorted(policies)},
        "missing": missing,
    }
