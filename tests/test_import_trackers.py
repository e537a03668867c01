"""Imported trackers against each stack's rules, written out again with MuJoCo's kinematics."""

import warnings

import mujoco
import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch import nn

import robo_rl
from foreign_runs import isaac_term, mlp, save_onnx, save_yaml
from robo_rl.errors import InputError
from robo_rl.importing.answers import Answers, Unanswered
from robo_rl.importing.clips import GivenMotion
from robo_rl.importing.joint_orders import physx_order
from robo_rl.importing.source import Source
from robo_rl.motions.stored import stored_clips
from robo_rl.robots.load import load_robot

G1 = load_robot("g1")
BY_LIMB = G1.driven_names
BY_DEPTH = physx_order(G1, BY_LIMB)
BODIES = ["pelvis", "left_ankle_roll_link", "torso_link", "right_wrist_yaw_link"]
FRAMES = 12
BLIND = ["command", "motion_anchor_ori_b", "base_ang_vel", "joint_pos", "joint_vel", "actions"]
ESTIMATING = [BLIND[0], "motion_anchor_pos_b", BLIND[1], "base_lin_vel", *BLIND[2:]]
DEPLOYED = ["motion_command", "motion_anchor_ori_b", "base_ang_vel", "joint_pos_rel", "joint_vel_rel", "last_action"]


def clip_at(fps, frames=FRAMES):
    """It turns and leans, and every joint moves."""
    times = np.arange(frames)[:, None] / fps
    turn = Rotation.from_euler("ZY", [0.7, 0.1] + times * [2.0, 0.3]).as_quat(scalar_first=True)
    return np.hstack(
        [[1.0, -2.0, 0.8] + times * [0.5, 0.2, 0], turn, G1.default_pos + 0.05 * np.sin(times * 5 + range(29))]
    )


def bodies_at(qpos):
    data = mujoco.MjData(G1.model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(G1.model, data)
    return tuple(np.array([getattr(data.body(name), part) for name in BODIES]) for part in ("xpos", "xquat"))


def columns(order):
    return [BY_LIMB.index(name) for name in order]


class WithClip(nn.Module):
    """As both stacks export it: `time_step` picks a frame for the further outputs."""

    def __init__(self, actor, qpos, order, fps, change):
        super().__init__()
        self.actor, self.stride = actor, change.pop("stride", 1)
        joint_pos = qpos[:, 7:][:, columns(order)]
        self.tables = {"joint_pos": joint_pos, "joint_vel": np.gradient(joint_pos, axis=0) * fps}
        self.tables |= zip(("body_pos_w", "body_quat_w"), zip(*map(bodies_at, qpos), strict=True), strict=True)
        for name, table in self.tables.items():
            self.register_buffer(name, torch.tensor(np.array(table) * change.get(name, 1), dtype=torch.float32))

    def forward(self, values, time_step):
        frame = torch.clamp(time_step.long().squeeze(-1) * self.stride, max=FRAMES - 1)
        return self.actor(values), *(getattr(self, name)[frame] for name in self.tables)


def export(path, labels=BLIND, order=BY_LIMB, fps=50, opset=11, metadata=None, **change):
    size = 154 + 6 * (labels == ESTIMATING)
    module = WithClip(mlp(size, 29), clip_at(fps), order, fps, change)
    names = {"input_names": ["obs", "time_step"], "output_names": ["actions", *module.tables]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module, (torch.zeros(1, size), torch.zeros(1, 1)), path, dynamo=False, opset_version=opset, **names
        )
    stated = {
        "joint_names": order,
        "joint_stiffness": ["40"] * 29,
        "joint_damping": ["2"] * 29,
        "action_scale": ["0.5"],
    }
    stated |= {"default_joint_pos": ["0.1"] * 29, "observation_names": labels}
    stated |= {"anchor_body_name": ["torso_link"], "body_names": BODIES} | (metadata or {})
    onnx.helper.set_model_props(model := onnx.load(path), {key: ",".join(parts) for key, parts in stated.items()})
    onnx.save(model, path)
    return path


def env_of(terms, **more):
    robot = {"init_state": {"joint_pos": {".*": 0.1}}}
    robot["actuators"] = {"all": {"joint_names_expr": [".*"], "stiffness": 40, "damping": 2}}
    action = {"class_type": "isaaclab.envs.mdp:JointPositionAction", "joint_names": [".*"], "scale": 0.5}
    functions = {"command": "generated_commands", "motion_command": "generated_commands", "actions": "last_action"}
    functions |= {"joint_pos": "joint_pos_rel"}
    observed = {name: isaac_term(functions.get(name, name)) | {"params": {"command_name": "motion"}} for name in terms}
    return {
        "sim": {"dt": 0.005},
        "decimation": 4,
        "scene": {"robot": robot},
        "observations": {"policy": observed},
        "actions": {"joint_pos": action | {"use_default_offset": True}},
        "commands": {"motion": {"anchor_body_name": "torso_link", "motion_file": "/their/disk/wave.csv"}},
    } | more


def deploy_folder(root, pose=0.1):
    folder = root / "config" / "policy" / "mimic" / "wave"
    save_onnx(mlp(154, 29), 154, folder / "exported" / "policy.onnx")
    config = {"joint_ids_map": columns(BY_DEPTH), "step_dt": 0.02, "stiffness": [40] * 29, "damping": [2] * 29}
    config |= {"default_joint_pos": [pose] * 29, "commands": {}, "observations": dict.fromkeys(DEPLOYED)}
    config |= {"actions": {"JointPositionAction": {"scale": [0.5] * 29, "offset": [pose] * 29}}}
    save_yaml(config, folder / "params" / "deploy.yaml")
    rows = clip_at(100, 60)
    np.savetxt(folder / "params" / "wave.csv", rows[:, [0, 1, 2, 4, 5, 6, 3, *range(7, 36)]], delimiter=",")
    return folder


def recipe_of(path, motion=None, **answers):
    of_clip = {name: answers.pop(name) for name in [*answers] if name.startswith("motion_")}
    return Source(path, None, False, None, GivenMotion(motion, of_clip)).recipe(G1, Answers(**answers))[0]


def assert_tracks(policy, qpos, joint_vel, order, labels, lever=(0, 0, 0)):
    """The robot is near its clip, in a world that is turned and shifted. It goes on past the clip's end."""
    rng, places = np.random.default_rng(0), columns(order)
    actor, action, state = mlp(154 + 6 * (labels == ESTIMATING), 29), np.zeros(29), policy.initial_state(2)
    world, origin = Rotation.from_euler("z", 2.5), np.array([3.0, 4.0, -0.5])
    for tick in range(len(qpos) + 3):
        frame = min(tick, len(qpos) - 1)
        now = qpos[frame] + rng.normal(0, 0.2, 36) * (tick > 0)
        now[3:7] /= np.linalg.norm(now[3:7])
        base = Rotation.from_quat(now[3:7], scalar_first=True)
        (place, turn), (wanted_place, wanted_turn) = (
            (pos[2], Rotation.from_quat(quat[2], scalar_first=True)) for pos, quat in map(bodies_at, (now, qpos[frame]))
        )
        speeds, gyro, velocity = (rng.normal(0, 1, size) for size in (29, 3, 3))
        terms = {
            "command": [*qpos[frame, 7:][places], *joint_vel[frame, places]],
            "motion_anchor_pos_b": turn.inv().apply(wanted_place - place),
            "motion_anchor_ori_b": (turn.inv() * wanted_turn).as_matrix()[:, :2].ravel(),
            "base_lin_vel": base.inv().apply(velocity) + np.cross(gyro, lever),
            "base_ang_vel": gyro,
            "joint_pos": now[7:][places] - 0.1,
            "joint_vel": speeds[places],
            "actions": action,
        }
        action = actor(torch.tensor(np.hstack([terms[name] for name in labels]), dtype=torch.float32)).detach().numpy()
        given = {"joint_pos": now[7:], "joint_vel": speeds, "base_ang_vel": gyro}
        given |= {"base_pos": world.apply(now[:3]) + origin, "base_lin_vel": world.apply(velocity)}
        quat = (world * base).as_quat(scalar_first=True)
        outputs = policy.step({name: [row] * 2 for name, row in given.items()} | {"base_quat": [quat, -quat]} | state)
        assert np.abs(outputs["joint_target"][:, places] - (0.5 * action + 0.1)).max() < 1e-5
        state = {"state": outputs["next_state"]}
    estimated = {"base_pos", "base_lin_vel"} if labels == ESTIMATING else set()
    assert {*policy.inputs} == {"joint_pos", "joint_vel", "base_quat", "base_ang_vel", "state", *estimated}


@pytest.mark.parametrize(
    ("stack", "order", "labels", "fps", "opset"),
    [
        ("mjlab", BY_LIMB, BLIND, 50, 11),
        ("mjlab", BY_LIMB, ESTIMATING, 50, 18),
        ("beyondmimic", BY_DEPTH, ESTIMATING, 25, 11),
    ],
)
def test_an_export_that_holds_its_clip_needs_no_answers(tmp_path, stack, order, labels, fps, opset):
    found = robo_rl.import_policy(
        export(tmp_path / "wave.onnx", labels, order, fps, opset), tmp_path / "out.onnx", "g1"
    )
    policy, qpos = robo_rl.load_policy(found.policy), clip_at(fps)
    lever = G1.links[0].com * (stack == "beyondmimic")
    assert_tracks(policy, qpos, np.gradient(qpos[:, 7:], axis=0) * fps, order, labels, lever)
    metadata = policy.metadata
    assert (found.format, metadata.task, metadata.control_hz, metadata.command) == (stack, "track", fps, [])
    assert stored_clips(metadata.motions, G1)[0].qpos == pytest.approx(qpos, abs=1e-6)
    assert metadata.skill.seconds == [(FRAMES - 1) / fps] and metadata.skill.start_pos_error is None
    assert metadata.skill.start_pos == pytest.approx(qpos[0, 7:], abs=1e-6)
    assert any("base_pos" in note for note in found.notes) == (labels == ESTIMATING)


def test_beyondmimic_states_its_history_and_its_run_states_the_rest(tmp_path):
    history = {"observation_history_lengths": ["1.000"] * 5 + ["3.000"]}
    source = Source(path := export(tmp_path / "wave.onnx", metadata=history), None, False, None)
    assert source.format_for(G1) == "beyondmimic"
    assert [term.frames for term in recipe_of(path).terms] == [1, 1, 1, 1, 1, 3]
    save_yaml(env_of(BLIND, decimation=8), tmp_path / "params" / "env.yaml")
    recipe = recipe_of(tmp_path)
    assert (recipe.terms[0].kind, recipe.control_hz, recipe.motion.clip.fps) == ("motion_command", 25, 25)


def test_a_deploy_folder_plays_what_unitrees_controller_does(tmp_path):
    folder = deploy_folder(tmp_path)
    state = {"fps": 100, "motion_file": "config/policy/mimic/wave/params/wave.csv", "time_start": 0.1, "time_end": 0.4}
    states = {"Passive": {"kd": [3]}, "Mimic_Wave": state | {"policy_dir": "config/policy/mimic/wave/"}}
    save_yaml({"FSM": states}, tmp_path / "config" / "config.yaml")
    (folder / "params" / "another.csv").touch()
    policy = robo_rl.load_policy(robo_rl.import_policy(folder, tmp_path / "out.onnx", "g1").policy)
    qpos = clip_at(50, 30)
    assert_tracks(policy, qpos[5:21], np.gradient(qpos[5:21, 7:], axis=0) * 50, BY_DEPTH, BLIND)
    assert recipe_of(folder, motion_fps=50, motion_start=0, motion_end=9).motion.clip.seconds == 59 / 50


def test_a_clip_is_found_beside_the_network_or_asked_for(tmp_path):
    folder = deploy_folder(tmp_path)
    assert recipe_of(folder, motion_fps=50).motion.clip.name == "wave"
    (folder / "another.npz").touch()
    with pytest.raises(InputError, match=r"several clips.*--motion"):
        recipe_of(folder)
    (folder / "another.npz").unlink()
    moved = (folder / "params" / "wave.csv").rename(tmp_path / "moved.csv")
    with pytest.raises(InputError, match=r"not in .*--motion"):
        recipe_of(folder)
    assert recipe_of(folder, moved).motion.clip.name == "moved"


def test_a_clip_inside_a_network_can_be_cut_or_replaced(tmp_path):
    path = export(tmp_path / "wave.onnx")
    assert recipe_of(path, motion_start=0.04, motion_end=0.1).motion.clip.qpos == pytest.approx(
        clip_at(50)[2:6], abs=1e-6
    )
    np.savetxt(other := tmp_path / "other.csv", clip_at(50, 20), delimiter=",")
    assert len(recipe_of(path, other, motion_fps=50).motion.joint_vel) == 20
    for settings, cause in (
        ({"motion_start": 5}, r"lasts 0\.22 s"),
        ({"motion_fps": 30}, "--motion-fps is for a file"),
    ):
        with pytest.raises(InputError, match=cause):
            recipe_of(path, **settings)


def test_a_clip_that_stands_at_both_ends_can_be_handed_over_to(tmp_path):
    qpos = clip_at(50, 20)
    qpos[:3, 3:] = qpos[-3:, 3:] = [1, 0, 0, 0, *[0.1] * 29]
    np.savetxt(clip := tmp_path / "bow.csv", qpos, delimiter=",")
    path, found = export(tmp_path / "wave.onnx"), []
    for given in ({}, {"motion": clip, "motion_fps": 50}):
        out = robo_rl.import_policy(path, tmp_path / "out.onnx", "g1", overwrite=True, **given).policy
        found.append(((skill := robo_rl.load_policy(out).metadata.skill).start_moves, skill.ends_standing))
    assert found == [(True, False), (False, True)]


def test_a_deploy_yaml_is_compared_with_training_which_scatters_the_default_pose(tmp_path):
    folder = deploy_folder(tmp_path, pose=0.108)
    event = {"func": "mimic.mdp:randomize_joint_default_pos", "params": {"pos_distribution_params": (-0.01, 0.01)}}
    save_yaml(env := env_of(DEPLOYED, events={"scatter": event}), folder / "params" / "env.yaml")
    assert recipe_of(folder).default_pos["waist_yaw_joint"] == 0.108
    assert recipe_of(folder, prefer="env").default_pos["waist_yaw_joint"] == 0.1
    env["observations"]["policy"]["motion_command"]["scale"] = [1.0] * 29 + [0.05] * 29
    save_yaml(env, folder / "params" / "env.yaml")
    with pytest.raises(InputError, match="scale of motion_command"):
        recipe_of(folder)
    save_yaml(env_of(DEPLOYED), folder / "params" / "env.yaml")
    with pytest.raises(InputError, match="default position"):
        recipe_of(folder)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"stride": 2}, "does not count the frames"),
        ({"joint_vel": np.nan}, "not finite"),
        ({"body_quat_w": 0}, "no unit quaternions"),
        ({"body_pos_w": 1.3}, "bodies in its clip are .* m from those of"),
        ({"metadata": {"anchor_body_name": ["chest"]}}, "no link 'chest'"),
        ({"metadata": {"observation_names": ["command", "body_pos"]}}, "formula is only in that stack's code"),
    ],
)
def test_an_export_that_does_not_hold_together_is_refused(tmp_path, fault, cause):
    with pytest.raises(InputError, match=cause):
        recipe_of(export(tmp_path / "wave.onnx", **fault))


def test_what_an_export_leaves_open_is_asked(tmp_path):
    knees = np.array(["knee" in name for name in BY_LIMB])
    gains = {"joint_stiffness": np.where(knees, "99", "40"), "action_scale": np.where(knees, "0.35", "0.55")}
    assert recipe_of(export(tmp_path / "wave.onnx", metadata=gains)).kp["left_knee_joint"] == 99
    by_actuator = gains | {"joint_stiffness": sorted(gains["joint_stiffness"])}
    with pytest.raises(Unanswered) as error:
        recipe_of(export(tmp_path / "wave.onnx", metadata=by_actuator, joint_vel=0))
    assert [question.setting for question in error.value.questions] == ["gain_order", "control_hz"]


def test_check_judges_an_imported_tracker(tmp_path):
    out = robo_rl.import_policy(export(tmp_path / "wave.onnx", ESTIMATING), tmp_path / "out.onnx", "g1").policy
    assert 0 < robo_rl.check(out, trials=2).metrics["body_error"].value < 0.2
    with pytest.raises(InputError, match="--diagnose is for"):
        robo_rl.import_policy(tmp_path / "wave.onnx", robot="g1", diagnose=True)
