"""From a robot's description file to a learned controller.

The names in `__all__`, here and in `drivers` and `envs`, are the public API; all else may change.
They load on first use, so that importing the package, or reading a policy, does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robo_rl.errors import InputError, TrainingError
from robo_rl.version import __version__

if TYPE_CHECKING:
    from robo_rl.benchmark import bench
    from robo_rl.catalog import list_all as list
    from robo_rl.control.camera_calibration import calibrate_camera, print_markers
    from robo_rl.control.deploy import deploy
    from robo_rl.control.deployment import Deployment
    from robo_rl.datasets.dataset import Dataset
    from robo_rl.datasets.exchange import export_dataset, import_dataset
    from robo_rl.drivers.feetech_calibrate import calibrate
    from robo_rl.embedded.export import export
    from robo_rl.experiments.compare import compare
    from robo_rl.experiments.tune import tune
    from robo_rl.identification.excitation import excite
    from robo_rl.identification.identify import identify
    from robo_rl.importing.import_policy import import_policy
    from robo_rl.inspection import inspect
    from robo_rl.judge.check import check
    from robo_rl.learn.train import train
    from robo_rl.policy.runtime import load_policy
    from robo_rl.tasks.task import Reward
    from robo_rl.teaching.teach import imitate, teach
    from robo_rl.viewer.play import play

_HOMES = {
    "train": "learn.train:train",
    "check": "judge.check:check",
    "play": "viewer.play:play",
    "inspect": "inspection:inspect",
    "export": "embedded.export:export",
    "import_policy": "importing.import_policy:import_policy",
    "identify": "identification.identify:identify",
    "excite": "identification.excitation:excite",
    "compare": "experiments.compare:compare",
    "tune": "experiments.tune:tune",
    "list": "catalog:list_all",
    "bench": "benchmark:bench",
    "deploy": "control.deploy:deploy",
    "Deployment": "control.deployment:Deployment",
    "calibrate": "drivers.feetech_calibrate:calibrate",
    "load_policy": "policy.runtime:load_policy",
    "Reward": "tasks.task:Reward",
    "teach": "teaching.teach:teach",
    "imitate": "teaching.teach:imitate",
    "calibrate_camera": "control.camera_calibration:calibrate_camera",
    "print_markers": "control.camera_calibration:print_markers",
    "export_dataset": "datasets.exchange:export_dataset",
    "import_dataset": "datasets.exchange:import_dataset",
    "Dataset": "datasets.dataset:Dataset",
}
__all__ = [
    "Dataset",
    "Deployment",
    "InputError",
    "Reward",
    "TrainingError",
    "__version__",
    "bench",
    "calibrate",
    "calibrate_camera",
    "check",
    "compare",
    "deploy",
    "excite",
    "export",
    "export_dataset",
    "identify",
    "imitate",
    "import_dataset",
    "import_policy",
    "inspect",
    "list",
    "load_policy",
    "play",
    "print_markers",
    "teach",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'robo_rl' has no attribute '{name}'")
    module, attribute = _HOMES[name].split(":")
    return getattr(import_module(f"robo_rl.{module}"), attribute)
