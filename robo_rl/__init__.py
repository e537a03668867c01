"""From a robot's description file to a learned controller.

The names in `__all__`, here and in `tasks`, `scenes`, `drivers` and `envs`, are the public API; all else may change.
They load on first use, so that importing the package, or reading a policy, does not import torch.
"""

import os
from typing import TYPE_CHECKING

from robo_rl.errors import InputError, TrainingError
from robo_rl.lazy import on_first_use
from robo_rl.version import __version__

# ONNX Runtime reads this as it loads. Without it, it stores a device id and queues telemetry for Microsoft.
# Every process of ours imports this package first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from robo_rl.benchmark import bench
    from robo_rl.catalog import list_all as list
    from robo_rl.control.deploy import deploy
    from robo_rl.control.deployment import Deployment
    from robo_rl.control.operator.camera_calibration import calibrate_camera, print_markers
    from robo_rl.datasets.dataset import Dataset
    from robo_rl.datasets.exchange import export_dataset, import_dataset
    from robo_rl.drivers.feetech_calibrate import calibrate
    from robo_rl.embedded.export import export
    from robo_rl.evaluation.check import check
    from robo_rl.experiments.compare import compare
    from robo_rl.experiments.tune import tune
    from robo_rl.identification.excitation import excite
    from robo_rl.identification.identify import identify
    from robo_rl.importing.import_policy import import_policy
    from robo_rl.inspection import inspect
    from robo_rl.learn.train import train
    from robo_rl.motions.retarget import retarget
    from robo_rl.policy.runtime import load_policy
    from robo_rl.tasks.task import Reward
    from robo_rl.teaching.teach import imitate, teach
    from robo_rl.viewer.play import play

_HOMES = {
    "train": "learn.train",
    "check": "evaluation.check",
    "play": "viewer.play",
    "inspect": "inspection",
    "export": "embedded.export",
    "import_policy": "importing.import_policy",
    "retarget": "motions.retarget",
    "identify": "identification.identify",
    "excite": "identification.excitation",
    "compare": "experiments.compare",
    "tune": "experiments.tune",
    "list": "catalog:list_all",
    "bench": "benchmark",
    "deploy": "control.deploy",
    "Deployment": "control.deployment",
    "calibrate": "drivers.feetech_calibrate",
    "load_policy": "policy.runtime",
    "Reward": "tasks.task",
    "teach": "teaching.teach",
    "imitate": "teaching.teach",
    "calibrate_camera": "control.operator.camera_calibration",
    "print_markers": "control.operator.camera_calibration",
    "export_dataset": "datasets.exchange",
    "import_dataset": "datasets.exchange",
    "Dataset": "datasets.dataset",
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
    "retarget",
    "teach",
    "train",
    "tune",
]
__getattr__ = on_first_use(__name__, _HOMES)
