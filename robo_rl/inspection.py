"""`inspect`: what a policy file or a robot file holds."""

import json
from pathlib import Path
from typing import Any

from robo_rl.files import PathLike
from robo_rl.policy.runtime import load_policy, shipped_policies


def inspect(source: PathLike) -> dict[str, Any]:
    """In plain JSON types. `kind` says whether `source` was a policy or a robot."""
    path = Path(source)
    is_policy = path.suffix.lower() == ".onnx" or str(source) in shipped_policies() or (path / "policy.onnx").is_file()
    return _policy(source) if is_policy else _robot(source)


def _policy(source: PathLike) -> dict[str, Any]:
    policy = load_policy(source)
    metadata = json.loads(policy.metadata.to_json())
    del metadata["robot_model"], metadata["examples"]
    return {
        "kind": "policy",
        **metadata,
        "inputs": {name: [*shape] for name, shape in policy.inputs.items()},
        "outputs": {name: [*shape] for name, shape in policy.outputs.items()},
        "size_bytes": policy.size_bytes,
        "examples_replayed": len(policy.metadata.examples),
    }


def _robot(source: PathLike) -> dict[str, Any]:
    from robo_rl.robots.load import load_robot  # late: inspecting a policy needs no simulator
    from robo_rl.robots.symmetry import find_symmetry

    robot = load_robot(source)
    return {
        "kind": "robot",
        "name": robot.name,
        "floating": robot.floating,
        "mass": robot.mass,
        **robot.actuation(),
        "feet": [foot.name for foot in robot.feet],
        "stand_height": robot.stand_height if robot.feet else None,
        "symmetric": find_symmetry(robot) is not None,
        "needs_mujoco": [*robot.needs_mujoco],
        "links": {link.name: {"mass": link.mass, "inertia": link.inertia.tolist()} for link in robot.links},
        "warnings": [*robot.warnings],
    }
