"""Steps for a policy, and a program that runs its exported C on them on this computer. Neither needs torch."""

import json
import subprocess

import numpy as np
from onnx import TensorProto, helper

TOLERANCE = 1e-5
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Wdouble-promotion", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
UNTOUCHED = 7  # what the outputs hold before each step
MAIN = f"""\
#include <stdio.h>
#include <string.h>

#include "robo_rl_policy.h"

#ifndef ROBO_RL_SIZE_STATE
#define ROBO_RL_SIZE_STATE 0
#endif

int main(void)
{{
    robo_rl_inputs inputs;
    robo_rl_state state;
    float result = (float)robo_rl_selftest(), outputs[sizeof(robo_rl_outputs) / 4];
    fwrite(&result, 4, 1, stdout);
    while (fread(&inputs, sizeof inputs, 1, stdin)) {{
        memset(&state, 0xFF, sizeof state); /* NaN, so that reading an array before it is written shows */
        robo_rl_reset(&state);
        if (fread(&state, 4, ROBO_RL_SIZE_STATE, stdin) != ROBO_RL_SIZE_STATE) return 1;
        for (size_t i = 0; i < sizeof outputs / 4; i++) outputs[i] = {UNTOUCHED};
        result = (float)robo_rl_step(&state, &inputs, (robo_rl_outputs *)outputs);
        fwrite(outputs, sizeof outputs, 1, stdout);
        fwrite(&state, 4, ROBO_RL_SIZE_STATE, stdout);
        fwrite(&result, 4, 1, stdout);
    }}
    return 0;
}}
"""


def run(folder, *command, given=b""):
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, timeout=300)
    assert (done.returncode, done.stderr.decode(errors="replace")[:3000]) == (0, "")
    return done.stdout


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def state_last(names):
    return sorted(names, key=lambda name: name in ("state", "next_state"))


class HostProgram:
    """The policy whose C is in `folder`, with all warnings as errors."""

    def __init__(self, compiler, folder, policy, options=SANITIZERS):
        self.folder, self.policy = write(folder, {"main.c": MAIN}), policy
        run(folder, compiler, *STRICT, *options, "main.c", "robo_rl_policy.c", "-lm", "-o", "policy")

    def selftest(self):
        return int(np.frombuffer(run(self.folder, "./policy"), "f4")[0])

    def step(self, inputs):
        """Each row of `inputs` is a step of its own. Gives the outputs, and what each call returned."""
        given = np.hstack([inputs[name].reshape(len(inputs[name]), -1) for name in state_last(self.policy.inputs)])
        rows = np.frombuffer(run(self.folder, "./policy", given=given.astype("f4").tobytes()), "f4")[1:]
        shapes = {name: self.policy.outputs[name] for name in state_last(self.policy.outputs)}
        *parts, codes = np.split(rows.reshape(len(given), -1), np.cumsum([*map(np.prod, shapes.values())]), axis=1)
        return {name: part.reshape(-1, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}, codes.ravel()


def error(found, wanted):
    return (np.abs(found - wanted) / (1 + np.abs(wanted))).max()


def stacked(steps):
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def realistic_steps(policy, seed=0):
    """1,000 steps: ten episodes that wander away from the readings in the file. ONNX Runtime carries the state."""
    rng, ticks, examples = np.random.default_rng(seed), [], [step["inputs"] for step in policy.metadata.examples]
    spreads = {"joint_vel": 2, "base_ang_vel": 1, "base_lin_vel": 0.5, "object_pos": 0.03, "height_scan": 0.05}
    spreads |= {"command": 0.05 if "applied_target" in policy.inputs else 0.5}
    starts = [examples[episode % len(examples)] for episode in range(10)]
    centre = {name: np.array([start[name] for start in starts]) for name in policy.inputs if name != "state"}
    away, carried = dict.fromkeys(centre, 0), policy.initial_state(10)
    for _ in range(100):
        for name, value in centre.items():
            away[name] = 0.95 * away[name] + 0.3 * spreads.get(name, 0.2) * rng.normal(size=value.shape)
        inputs = {name: value + away[name] for name, value in centre.items()} | carried
        inputs |= {name: q / np.linalg.norm(q, axis=1)[:, None] for name, q in inputs.items() if "_quat" in name}
        if policy.metadata.task == "walk":
            inputs["command"][0] = 0  # standing has branches of its own
        inputs = {name: value.astype("f4") for name, value in inputs.items()}
        ticks.append(inputs | policy.step(inputs))
        carried = {"state": ticks[-1]["next_state"]}
        if "applied_target" in inputs:  # an arm goes where it is sent
            carried |= {"applied_target": (target := ticks[-1]["joint_target"])}
            carried |= {"joint_pos": (inputs["joint_pos"] + target) / 2 + rng.normal(0, 0.003, target.shape)}
    return [{name: value[[episode]] for name, value in tick.items()} for episode in range(10) for tick in ticks]


def policy_content(nodes, inputs, outputs, weights=(), opset=17, **metadata):
    """A policy file's bytes. `inputs` and `outputs` map names to shapes, without the batch axis."""
    sides = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape]) for name, shape in side.items()]
        for side in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "p", *sides, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    stated = {"format": 1, "task": "test", "robot": "abc", "control_hz": 50} | metadata
    helper.set_model_props(model, {"robo_rl": json.dumps(stated)})
    return model.SerializeToString()
