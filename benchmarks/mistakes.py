"""Planted mistakes: whether `check` fails the policies that fail in PyBullet, and whether `--diagnose` names the cause.

make bench-mistakes RUN=folder, where the folder holds unitree_rl_lab's G1 velocity policy.
"""

import argparse
import tempfile
from dataclasses import asdict
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

import robo_rl
from foreign_runs import MISTAKES, plant
from robo_rl.config import Randomization
from robo_rl.policy.runtime import shipped_policies
from support import rewritten

PEER_TRIALS = 12


def swapped(metadata):
    metadata["joints"][:6] = metadata["joints"][3:6] + metadata["joints"][:3]


def gains(scale):
    return lambda metadata: metadata.update(kp=[scale * gain for gain in metadata["kp"]])


def with_flipped_gyro(source: Path, target: Path) -> Path:
    model = onnx.load(rewritten(source, target, lambda metadata: metadata.update(examples=[])))
    for node in model.graph.node:
        node.input[:] = ["flipped" if name == "base_ang_vel" else name for name in node.input]
    signs = numpy_helper.to_array(helper.make_tensor("", onnx.TensorProto.FLOAT, [3], [1, 1, -1]))
    model.graph.initializer.append(numpy_helper.from_array(signs, "signs"))
    model.graph.node.insert(0, helper.make_node("Mul", ["base_ang_vel", "signs"], ["flipped"]))
    onnx.save(model, target)
    return target


def broken_policies(folder: Path):
    source = shipped_policies()["walk-go2"]
    yield "as shipped", source
    changes = {"front legs swapped": swapped, "a third of kp": gains(1 / 3), "three times kp": gains(3)}
    changes |= {f"{hz} Hz": lambda metadata, hz=hz: metadata.update(control_hz=hz) for hz in (25, 100)}
    for name, change in changes.items():
        yield name, rewritten(source, folder / f"{len([*folder.iterdir()])}.onnx", change)
    yield "yaw gyro flipped", with_flipped_gyro(source, folder / "flipped.onnx")
    for seed in (0, 1):
        plain = asdict(Randomization())
        yield (
            f"no randomization, seed {seed}",
            robo_rl.train("walk", out=folder / f"plain{seed}", seed=seed, randomize=plain).policy,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--only", choices=["check", "diagnose"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for label, policy in broken_policies(Path(name)) if options.only != "diagnose" else ():
            peer, report = robo_rl.check(policy, engine="pybullet", trials=PEER_TRIALS), robo_rl.check(policy)
            rates = [", ".join(map(str, found.rates.values())) for found in (peer, report)]
            print(f"{label}: PyBullet {rates[0]}; check {rates[1]}, {report.verdict}", flush=True)
        for label, (kind, change) in MISTAKES.items() if options.only != "check" else ():
            run = plant(options.run, Path(name) / label, change)
            found = robo_rl.import_policy(run, robot="g1", diagnose=True, quaternion="wxyz").diagnosis
            fixes = "; ".join(f"{fix.flags[:40]} ({fix.walk.error:.0%})" for fix in found.fixes)
            result = (
                "walks anyway"
                if found.as_stated.walks
                else "named"
                if fixes and found.fixes[0].mistake == kind
                else "MISSED"
            )
            print(f"{label}: {found.as_stated}, {result} among {found.tried}. {fixes}", flush=True)


if __name__ == "__main__":
    main()
