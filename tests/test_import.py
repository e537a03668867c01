"""`import` against each stack's rules, written out again in NumPy, and against Unitree's own G1 policy."""

import json
import os
import pty
import random
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch import nn

import foreign_runs as runs
import robo_rl
from foreign_runs import BY_DEPTH, BY_LEG, COMMANDS, KP, POSE, SDK, env_config, isaac_term, mlp, save_onnx, save_yaml
from processes import PROGRAM
from robo_rl.embedded.c_source import CSource
from robo_rl.importing.answers import Unanswered
from robo_rl.importing.joint_orders import physx_order
from robo_rl.robots.load import builtin_robots, load_robot
from robo_rl.simulation.loading import robot_for
from support import make_trials
from test_g1 import UnitreePolicy

CORE = ["base_ang_vel", "projected_gravity", "generated_commands", "joint_pos_rel", "joint_vel_rel", "last_action"]
GYM_TERMS = "base_ang_vel,projected_gravity,command,joint_pos_rel,joint_vel,last_action,gait_phase"


def imported(folder, robot="go2", **answers):
    out = (folder if folder.is_dir() else folder.parent) / "out" / "imported.onnx"
    return robo_rl.load_policy(robo_rl.import_policy(folder, out, robot, overwrite=True, **answers).policy)


def questions(folder, robot="go2", **answers):
    with pytest.raises(Unanswered) as error:
        imported(folder, robot, **answers)
    return [question.setting for question in error.value.questions]


def readings(steps=20):
    rng = np.random.default_rng(0)
    for _ in range(steps):
        sizes = {"joint_pos": 12, "joint_vel": 12, "base_ang_vel": 3, "base_lin_vel": 3, "command": 3, "height_scan": 6}
        given = {name: rng.normal(0, 0.7, size) for name, size in sizes.items()}
        yield given | {"base_quat": Rotation.random(rng=rng).as_quat(scalar_first=True)}


def assert_acts_as(policy, order, network, observe, finish=lambda targets: targets):
    """`observe` takes the usual terms, with the joints in `order`. It runs twice, as a restart must change nothing."""
    places, pose = [BY_LEG.index(name) for name in order], np.array([POSE[name] for name in order])
    action, expected = np.zeros(12), []
    for tick, given in enumerate(readings()):
        to_body = Rotation.from_quat(given["base_quat"], scalar_first=True).inv()
        terms = given | {
            "gravity": to_body.apply([0, 0, -1]),
            "lin": to_body.apply(given["base_lin_vel"]),
            "tick": tick,
        }
        terms |= {"pos": given["joint_pos"][places] - pose, "vel": given["joint_vel"][places], "last": action}
        with torch.no_grad():
            action = network(torch.tensor(np.hstack(observe(terms))[None], dtype=torch.float32))[0].numpy()
        expected.append(finish(0.25 * action + pose))
    for sign in (1, -1):
        state = policy.initial_state(3)
        for given, wanted in zip(readings(), expected, strict=True):
            given["base_quat"] *= sign
            outputs = policy.step({name: [values] * 3 for name, values in given.items()} | state)
            assert outputs["joint_target"][2, places] == pytest.approx(wanted, abs=1e-5)
            state = {"state": outputs["next_state"]}
    assert (policy.metadata.joints, policy.metadata.kp, policy.metadata.control_hz) == (BY_LEG, [*KP.values()], 50)
    assert CSource(policy).program.weights


def core(terms):
    return [terms[name] for name in ("base_ang_vel", "gravity", "command", "pos", "vel", "last")]


def phase(terms, period):
    return [np.sin(angle := 2 * np.pi * terms["tick"] * 0.02 / period), np.cos(angle)]


def clip_calves(order):
    calves = np.array(["calf" in name for name in order])
    return lambda targets: np.where(calves, targets.clip(-1.55, -1.45), targets)


@pytest.fixture
def isaac(tmp_path):
    save_yaml(env_config({name: isaac_term(name) for name in CORE}), tmp_path / "my run" / "params" / "env.yaml")
    save_onnx(mlp(45), 45, tmp_path / "my run" / "exported" / "policy.onnx")
    return tmp_path / "my run"


@pytest.fixture
def unitree(tmp_path):
    terms = {"base_ang_vel": {"scale": [0.2] * 3, "clip": [-0.5, 0.5]}, "velocity_commands": {}, "scale_first": True}
    terms |= {"joint_pos_rel": {"params": {"asset_cfg": {"joint_ids": [4, 0]}}, "scale": [2, 3], "clip": [-1, 1]}}
    terms |= {"last_action": {"history_length": 1}, "gait_phase": {"params": {"period": 0.25}}}
    save_yaml(runs.deploy_config({"obs": terms}), tmp_path / "run" / "params" / "deploy.yaml")
    save_onnx(mlp(22), 22, tmp_path / "run" / "exported" / "policy.onnx")
    return tmp_path / "run"


@pytest.fixture
def gym(tmp_path):
    config = {"policy_path": "{LEGGED_GYM_ROOT_DIR}/pre_train/motion.pt", "num_actions": 12, "num_obs": 47}
    config |= {"kps": [*KP.values()], "kds": [0.5] * 12, "default_angles": [*POSE.values()], "action_scale": 0.25}
    config |= {"ang_vel_scale": 0.25, "dof_pos_scale": 1, "dof_vel_scale": 0.05, "cmd_scale": [2, 2, 0.25]}
    save_yaml(config | {"simulation_dt": 0.002, "control_decimation": 10}, tmp_path / "gym" / "configs" / "dog.yaml")
    (tmp_path / "gym" / "pre_train").mkdir()
    runs.save_torchscript(runs.KeepsMemory(47), tmp_path / "gym" / "pre_train" / "motion.pt")
    return tmp_path / "gym"


def test_unitree_rl_lab_with_its_weights_in_a_second_file(unitree):
    network = unitree / "exported" / "policy.onnx"
    onnx.save(onnx.load(network), network, save_as_external_data=True, location="policy.onnx.data", size_threshold=0)

    def observe(t):
        command, pos = t["command"].clip(*np.array([*COMMANDS.values()]).T), (t["pos"][[4, 0]] * [2, 3]).clip(-1, 1)
        return [0.2 * t["base_ang_vel"].clip(-0.5, 0.5), command, pos, t["last"], *phase(t, 0.25)]

    assert_acts_as(imported(network), BY_DEPTH, mlp(22), observe)


def test_isaac_lab_asks_for_the_joint_order_and_reads_the_rest(isaac):
    terms = {name: isaac_term(name) for name in ["base_lin_vel", *CORE, "root_quat_w"]}
    terms["joint_vel_rel"] |= {
        "scale": 0.05,
        "params": {"asset_cfg": {"joint_names": ["RR.*", "FL_hip.*"], "preserve_order": True}},
    }
    terms["scan"] = isaac_term("height_scan", params={"sensor_cfg": {"name": "scanner"}}, clip=(-1.0, 0.1))
    save_yaml(env_config(terms), isaac / "params" / "env.yaml")
    save_onnx(mlp(50), 50, isaac / "exported" / "policy.onnx")
    assert questions(isaac) == ["joint_order", "quaternion"]

    def observe(t):
        at_centre = t["lin"] + np.cross(t["base_ang_vel"], load_robot("go2").links[0].com)
        quat, scan = np.roll(t["base_quat"] * np.sign(t["base_quat"][0]), -1), (-t["height_scan"] - 0.5).clip(-1, 0.1)
        return [at_centre, *core(t | {"vel": 0.05 * t["vel"][[3, 7, 11, 0]]}), quat, scan]

    policy = imported(isaac, joint_order="physx", quaternion="xyzw")
    assert_acts_as(policy, BY_DEPTH, mlp(50), observe, clip_calves(BY_DEPTH))
    assert policy.scan_points()["height_scan"][:4] == pytest.approx(
        np.array([[-2, -1], [0, -1], [2, -1], [-2, 1]]) / 10
    )
    assert policy.metadata.provenance["randomization"] == {"push": [-0.5, 0.5]}
    assert (policy.metadata.torque_limits[:3], robot_for(policy, None).joints[0].armature) == ([23.7, 23.7, 30], 0.02)


def test_isaac_labs_descriptors_settle_the_order_with_or_without_its_config(isaac):
    def term(name):
        return {"full_path": f"isaaclab.envs.mdp.observations.{name}", "joint_names": SDK, "overloads": {"scale": None}}

    pose = [POSE[name] for name in SDK]
    action = {"full_path": "isaaclab.JointPositionAction", "joint_names": SDK, "scale": 0.25, "offset": pose}
    body = {"joint_names": SDK, "default_joint_pos": pose, "default_joint_damping": [0.5] * 12}
    content = {"observations": {"policy": [*map(term, CORE)]}, "actions": [action], "scene": {"dt": 0.02}}
    content |= {"articulations": {"robot": body | {"default_joint_stiffness": [KP[name] for name in SDK]}}}
    save_yaml(content, file := isaac / "io_descriptors" / "IO_descriptors.yaml")
    assert_acts_as(imported(isaac), SDK, mlp(45), core, clip_calves(SDK))
    shutil.rmtree(isaac / "params")
    assert_acts_as(imported(isaac, **COMMANDS), SDK, mlp(45), core)
    body["default_joint_stiffness"] = [0] * 12
    save_yaml(content | {"articulations": {"robot": body}}, file)
    assert questions(isaac, **COMMANDS) == ["kp"]
    content["observations"]["policy"].pop()  # a term without a descriptor is left out
    save_yaml(content, file)
    with pytest.raises(robo_rl.InputError, match="takes 45 values, and its config describes 33"):
        imported(isaac, **COMMANDS)


def test_mjlab_from_its_one_file_and_with_its_config(tmp_path):
    def listed(values):
        return ",".join(f"{values[name]:.3f}" for name in SDK)

    network = nn.Sequential(runs.Normaliser(48), mlp(48))
    metadata = {"joint_names": ",".join(SDK), "joint_stiffness": listed(KP), "default_joint_pos": listed(POSE)}
    metadata |= {"joint_damping": listed(dict.fromkeys(SDK, 0.5)), "action_scale": "0.25"}
    metadata |= {"observation_names": "base_lin_vel,base_ang_vel,projected_gravity,command,joint_pos,joint_vel,actions"}
    save_onnx(network, 48, tmp_path / "early" / "run.onnx", metadata=metadata, opset=18)
    assert questions(tmp_path / "early") == ["gain_order", "control_hz", *COMMANDS]
    metadata |= {"observation_terms_scale": "1.000;2.000;3.000" + ",1.000" * 6}
    metadata |= {"observation_terms_clip": "-1.000;1.000" + ",-inf;inf" * 6}
    save_onnx(network, 48, tmp_path / "run.onnx", metadata=metadata, opset=18)

    def observe(t):
        return [t["lin"].clip(-1, 1) * [1, 2, 3], *core(t)]

    assert_acts_as(imported(tmp_path, control_hz=50, **COMMANDS), SDK, network, observe)
    like = env_config({})
    sensor = {
        "func": "mjlab.builtin_sensor",
        "params": {"sensor_name": "robot/imu_lin_vel"},
        "scale": (1, 2, 3),
        "clip": (-1, 1),
    }
    motors = [{"target_names_expr": (name,), "stiffness": KP[name], "damping": 0.5} for name in KP]
    robot = {"init_state": like["scene"]["robot"]["init_state"], "articulation": {"actuators": tuple(motors)}}
    config = {"sim": {"mujoco": {"timestep": 0.005}}, "decimation": 4, "scene": {"entities": {"robot": robot}}}
    config |= {"observations": {"actor": {"terms": {"v": sensor} | {name: isaac_term(name) for name in CORE}}}}
    config |= {"actions": {"joint_pos": {"actuator_names": (".*",), "scale": 0.25, "use_default_offset": True}}}
    save_yaml(config | {"commands": like["commands"], "viewer": os.getcwd}, tmp_path / "params" / "env.yaml")
    assert_acts_as(imported(tmp_path), SDK, network, observe)
    for pose in (None, {".*_thigh": 0.8, ".*": 0.3}):  # the keyframe's, and patterns that only begin the names
        robot["init_state"]["joint_pos"] = pose
        config["actions"]["joint_pos"] = {"actuator_names": ("R.*", "F.*"), "preserve_order": True, "scale": 0.25}
        save_yaml(config | {"commands": like["commands"]}, tmp_path / "params" / "env.yaml")
        metadata = imported(tmp_path).metadata
        assert (metadata.default_pos, metadata.provenance["layout"]["joint_order"]) == ([*POSE.values()], SDK)
        assert "added to the measured position" in metadata.provenance["imported"]["notes"][0]


def test_legged_gym_needs_trust_and_answers(gym):
    with pytest.raises(robo_rl.InputError, match=r"holds code.*--trust-torchscript"):
        imported(gym)
    assert questions(gym, trust_torchscript=True) == ["joint_order", "observations", *COMMANDS, "gait_period"]
    answers = {"trust_torchscript": True, "joint_order": "model", "observations": GYM_TERMS, "gait_period": 0.8}

    def observe(t):
        scales = [0.25, 1, np.array([2, 2, 0.25]), 1, 0.05, 1]
        return [*(scale * term for scale, term in zip(scales, core(t), strict=True)), *phase(t, 0.8)]

    assert_acts_as(imported(gym, **answers, **COMMANDS), BY_LEG, runs.KeepsMemory(47), observe)
    runs.save_torchscript(mlp(47), gym / "pre_train" / "motion.pt")
    assert_acts_as(imported(gym, **answers, **COMMANDS), BY_LEG, mlp(47), observe)
    runs.save_torchscript(mlp(141), gym / "pre_train" / "motion.pt")
    assert questions(gym, **answers, **COMMANDS) == ["history", "history_order", "history_fill"]


def identity_run(folder, terms, network, width, **more):
    """Its first targets, in the policy's order, are what the network gets."""
    padded = nn.Linear(width, 12, bias=False)
    padded.weight.data = torch.eye(12, width)
    config = runs.deploy_config(terms, **more)
    config["actions"]["JointPositionAction"] = {}
    save_yaml(config, folder / "deploy.yaml")
    save_onnx(nn.Sequential(network, padded), width, folder / "policy.onnx")
    return [BY_LEG.index(name) for name in BY_DEPTH][:width]


def test_p9_the_normaliser_is_applied_once_and_a_missing_one_is_refused(tmp_path):
    places = identity_run(tmp_path, {"base_ang_vel": {}}, runs.Normaliser(3, 10.0, 2.0), 3)
    save_yaml({"empirical_normalization": True}, tmp_path / "agent.yaml")
    policy = imported(tmp_path)
    assert (
        policy.step({"base_ang_vel": [[14] * 3]} | policy.initial_state(1))["joint_target"][0, places].tolist()
        == [2] * 3
    )
    identity_run(tmp_path, {"base_ang_vel": {}}, nn.Identity(), 3)
    with pytest.raises(robo_rl.InputError, match=r"'empirical_normalization', but policy.onnx holds no normaliser"):
        imported(tmp_path)


@pytest.mark.parametrize(("kind", "memory"), [(nn.GRU, "h"), (nn.LSTM, "hc")])
def test_p10_a_recurrent_network_matches_and_restarts(isaac, kind, memory):
    save_onnx(module := runs.WithMemory(kind, 45), 45, isaac / "exported" / "policy.onnx", memory)
    carried = [torch.zeros(2, 1, 8) for _ in memory]

    def network(observation):
        action, *carried[:] = module(observation, *carried)
        return action

    assert_acts_as(imported(isaac, joint_order="model"), BY_LEG, network, core, clip_calves(BY_LEG))


def test_p10_another_kind_of_memory_is_refused_by_name(isaac):
    save_onnx(runs.WithMemory(nn.RNN, 45), 45, isaac / "exported" / "policy.onnx", "h")
    with pytest.raises(robo_rl.InputError, match="operator RNN"):
        imported(isaac, joint_order="model")


@pytest.mark.parametrize(
    ("answers", "first", "third"),
    [
        ({}, [1, 1, 1, 10, 10, 10], [1, 2, 3, 10, 20, 30]),
        ({"history": "by_frame"}, [1, 10] * 3, [1, 10, 2, 20, 3, 30]),
        ({"history_order": "newest_first", "history_fill": "zeros"}, [1, 0, 0, 10, 0, 0], [3, 2, 1, 30, 20, 10]),
    ],
)
def test_p11_history_is_laid_out_as_recorded(tmp_path, answers, first, third):
    term = {"params": {"asset_cfg": {"joint_ids": [0]}}, "history_length": 3}
    places = identity_run(tmp_path, {"joint_pos": term, "joint_vel_rel": term}, nn.Identity(), 6)
    policy, seen = imported(tmp_path, **answers), []
    state = policy.initial_state(1)
    for value in (1, 2, 3):
        outputs = policy.step({"joint_pos": [[value] * 12], "joint_vel": [[10 * value] * 12]} | state)
        seen.append(outputs["joint_target"][0, places].tolist())
        state = {"state": outputs["next_state"]}
    assert (seen[0], seen[2]) == (first, third)
    assert answers.items() <= policy.metadata.provenance["layout"].items()


def test_joints_that_the_policy_lacks_are_held_only_when_asked_for(isaac):
    config = env_config({name: isaac_term(name) for name in CORE})
    config["scene"]["robot"]["actuators"]["legs"]["joint_names_expr"] = ["(F.|RL)_.*"]
    save_yaml(config, isaac / "params" / "env.yaml")
    save_onnx(mlp(36, 9), 36, isaac / "exported" / "policy.onnx")
    assert questions(isaac, joint_order="physx") == ["other_joints"]
    policy, robot = imported(isaac, joint_order="physx", other_joints="default"), load_robot("go2")
    assert policy.metadata.examples[-1]["outputs"]["joint_target"][9:] == pytest.approx(robot.default_pos[9:])
    assert policy.metadata.kp == [*KP.values()][:9] + robot.kp[9:].tolist()


def test_a_robot_with_unitrees_names_in_another_order_is_not_given_its_numbering(unitree, tmp_path):
    text = builtin_robots()["go2"].read_text().replace("_hip_joint", "_x").replace("_thigh_joint", "_hip_joint")
    (tmp_path / "other.xml").write_text(re.sub(r'(?<=[FR][LR])_x"', '_thigh_joint"', text))
    assert questions(unitree, tmp_path / "other.xml") == ["joint_order"]


def test_the_command_lists_its_questions_asks_them_in_a_terminal_and_keeps_a_file(cli, isaac, tmp_path):
    arguments = ["import", isaac, "--robot", "go2", "--out", tmp_path / "dog.onnx"]
    code, _, errors = cli(*arguments)
    assert (code, "--joint-order physx" in errors, (tmp_path / "dog.onnx").exists()) == (2, True, False)
    ours, theirs = pty.openpty()
    os.write(ours, b"physx\n")
    subprocess.run([*PROGRAM, *map(str, arguments)], stdin=theirs, stderr=theirs, check=True, timeout=60)
    os.close(ours), os.close(theirs)
    assert robo_rl.inspect(tmp_path / "dog.onnx")["provenance"]["layout"]["joint_order"] == BY_DEPTH
    assert "exists already" in cli(*arguments, "--joint-order", "model")[2]
    assert "is a policy file already" in cli("import", tmp_path / "dog.onnx", "--robot", "go2", "--diagnose")[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("observations:last_action", "observations:foot_contact", "'foot_contact', whose formula"),
        ("JointPositionAction", "JointEffortAction", "no joint position action"),
        ("decimation: 4", "decimation: 0", "'decimation' is 0"),
        (".*_thigh_joint: 0.8", ".*_joint: 0.8", "only one matches"),
        (".*_thigh_joint: 0.8", "(.*)" * 20 + r"\1\d: 0.8", "plain regular"),
        (".*_thigh_joint: 0.8", "((a{999}){999}){999}: 0.8", "plain regular"),
        (
            "decimation: 4",
            "a: &a [" + "1," * 999 + "]\nb: &b [" + "*a," * 99 + "]\nc: [" + "*b," * 99 + "]",
            "2,000,000",
        ),
        ("decimation: 4", "decimation: &a [*a]", "no whole anchor"),
        ("decimation: 4", "decimation: !!python/object/apply:os.mkdir [MARK]", "'decimation' is \\["),
    ],
    ids=range(9),
)
def test_a_config_that_cannot_be_followed_is_refused_and_runs_nothing(isaac, old, new, message):
    text = (file := isaac / "params" / "env.yaml").read_text()
    file.write_text(text.replace(old, new.replace("MARK", str(isaac / "mark"))))
    with pytest.raises(robo_rl.InputError, match=message):
        imported(isaac, joint_order="physx")
    assert not (isaac / "mark").exists()


def test_weights_outside_the_runs_folder_are_not_read(unitree):
    model = onnx.load(network := unitree / "exported" / "policy.onnx")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../params/deploy.yaml")
    network.write_bytes(model.SerializeToString())
    with pytest.raises(robo_rl.InputError, match="not in a file beside it"):
        imported(unitree)


def damaged(content, rng, is_text):
    if not is_text:
        edited = bytearray(content[: rng.randrange(len(content))] if rng.random() < 0.1 else content)
        for _ in range(rng.randint(1, 3) * bool(edited)):
            edited[rng.randrange(min(len(edited), rng.choice([600, 10**6])))] = rng.randrange(256)
        return bytes(edited)
    lines = content.decode().split("\n")
    index, junk = (
        rng.randrange(len(lines)),
        ["null", "[]", "{}", "-1", "0", ".nan", "1e400", "x", "true", "[[1]]", "{a: 1}", "99"],
    )
    key = lines[index].rpartition(" ")[0] if ": " in lines[index] or "- " in lines[index] else lines[index]
    lines[index] = f"{key} {rng.choice(junk)}" if rng.random() < 0.85 else ""
    return "\n".join(lines).encode()


@pytest.mark.slow
@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.long)])
def test_damaged_runs_are_imported_or_refused(isaac, unitree, gym, count, monkeypatch):
    robot, rng, outcomes = load_robot("go2"), random.Random(count), set()
    monkeypatch.setattr("robo_rl.importing.import_policy.load_robot", lambda *_: robot)
    save_onnx(mlp(47), 47, gym / "policy.onnx")
    gym_answers = {"network": gym / "policy.onnx", "observations": GYM_TERMS, "gait_period": 0.8, **COMMANDS}
    files = [(isaac, "params/env.yaml"), (unitree, "params/deploy.yaml"), (isaac, "exported/policy.onnx")]
    for folder, name in [*files, (gym, "configs/dog.yaml")]:
        whole = (folder / name).read_bytes()
        for _ in range(count):
            (folder / name).write_bytes(damaged(whole, rng, name.endswith("yaml")))
            try:
                outcomes.add(
                    type(imported(folder, joint_order="physx", **gym_answers if folder == gym else {})).__name__
                )
            except robo_rl.InputError:
                outcomes.add("refused")
        (folder / name).write_bytes(whole)
    assert outcomes == {"Policy", "refused"}


@pytest.fixture(scope="module")
def shared(vendor):
    return vendor("../policies/unitree_rl_lab_g1")


def test_unitrees_g1_acts_as_the_original_and_walks_at_its_speed(cli, shared, vendor, tmp_path):
    assert cli("import", shared, "--robot", "g1", "--out", tmp_path / "g1.onnx")[0] == 0
    policy, original = robo_rl.load_policy(tmp_path / "g1.onnx"), UnitreePolicy(shared)
    robot = load_robot("g1")
    assert physx_order(robot, robot.driven_names) == [robot.driven_names[motor] for motor in original.motors]
    engine, state = original.engine("mujoco", robot, 1), policy.initial_state(1)
    steps = original.walk(engine, [(0.5, 0, 0)], 2)
    for _ in range(100):
        given = {name: getattr(engine, name).numpy().copy() for name in policy.inputs.keys() - {"command", "state"}}
        outputs = policy.step(given | state | {"command": [[0.5, 0, 0]]})
        state, _ = {"state": outputs["next_state"]}, next(steps)
        assert outputs["joint_target"] == pytest.approx(engine.control.numpy(), abs=0.25 * 1e-5)
    simulation = make_trials(policy, count=1, robot=vendor("g1/g1_29dof.xml")).make_simulation()
    speeds = []
    simulation.set_command(vx=0.5)
    for _ in range(300):
        simulation.step()
        speeds.append(float(simulation.engine.body_lin_vel[0, 0]))
    assert np.mean(speeds[100:]) == pytest.approx(0.49, abs=0.015)


def test_diagnosis_names_a_planted_mistake_and_its_flags_mend_it(cli, shared, tmp_path, monkeypatch):
    for name, fewer in {"GAIN_SCALES": (), "ACTION_SCALES": (), "RATES": (25.0,), "SCALES": {}}.items():
        monkeypatch.setattr(f"robo_rl.importing.diagnosis.{name}", fewer)  # benchmarks/mistakes.py tries them all
    run = runs.plant(shared, tmp_path / "run", runs.MISTAKES["the joint map ignored"][1])
    arguments = ["import", run, "--robot", "g1", "--out", tmp_path / "g1.onnx", "--diagnose"]
    code, output, _ = cli(*arguments, "--json")
    (fix,) = json.loads(output)["diagnosis"]["fixes"]
    assert (code, fix["mistake"], fix["flags"], (tmp_path / "g1.onnx").exists()) == (
        1,
        "joint order",
        "--joint-order physx",
        False,
    )
    assert (cli(*arguments, *fix["flags"].split())[0], (tmp_path / "g1.onnx").exists()) == (0, True)
