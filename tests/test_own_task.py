"""The manual's task, from a package of its own."""

import sys

import pytest

import manual
import robo_rl
from processes import QUICK, safety_flags
from robo_rl.control.recording.reader import read_log
from robo_rl.tasks import DEFINED
from support import TINY, flags

pytestmark = pytest.mark.slow

PAGE = "docs/own-task.md"
(SOURCE,) = manual.blocks(PAGE, "python")
POLE = """<mujoco><worldbody><body pos="0 0 1"><joint name="j" axis="0 1 0" damping="0.1"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.02"/></body></worldbody>
<actuator><position joint="j" kp="5"/></actuator></mujoco>"""


@pytest.fixture(autouse=True)
def forgotten():
    yield
    DEFINED.pop("lean", None), DEFINED.pop("reach", None), sys.modules.pop("lean", None)


def defined(old="", new=""):
    assert old in SOURCE
    exec(SOURCE.replace(old, new), scope := {"__name__": __name__})
    return scope["Lean"]


def test_it_is_trained_and_judged_from_its_file_or_its_package_and_its_policy_needs_no_code(cli, tmp_path, monkeypatch):
    (tmp_path / "lean.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # a task's file adds its folder
    train, check, *others = manual.commands(PAGE)
    assert cli(*train, "--threads", 1, "--ppo.iterations", 60)[0] == 0
    assert robo_rl.load_policy("runs/lean").metadata.command[0].max == 0.15
    code, output, _ = cli(*check, "--trials", 36)
    assert code == 0, output
    DEFINED.pop("lean")
    manual.install(PAGE, tmp_path, "lean")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert "from lean:Lean" in cli("list")[1]
    assert cli(*check[:2], "--trials", 2, "--threshold", 0.1, "--engine", "native")[0] == 0
    assert cli("train", "lean", "--out", "installed", *flags(TINY))[0] in (0, 1)
    assert robo_rl.load_policy("installed").metadata.task == "lean"
    monkeypatch.undo(), monkeypatch.chdir(tmp_path), DEFINED.pop("lean")
    assert "install the package" in cli(*check[:2])[2]
    for words in others:
        brief = {"play": ["--seconds", 0.1, "--port", 0], "deploy": ["--seconds", 0.2, "--input", "none"]}
        assert cli(*words, *brief.get(words[0], []), *safety_flags(QUICK) * (words[0] == "deploy"))[0] == 0


def test_an_untrained_one_fails_and_its_run_resumes(tmp_path):
    defined()
    robo_rl.train("lean", out=tmp_path, stop_after=1, **TINY)
    assert len(robo_rl.train("lean", out=tmp_path, resume=True).history) == 3
    assert robo_rl.check(tmp_path, engine="native").rates["nominal"].value < 0.3


def test_a_fixed_base_has_margins_and_a_page(tmp_path):
    (tmp_path / "pole.xml").write_text(POLE)
    task = defined("self.engine.foot_vel.norm(dim=2).mean(1)", "self.engine.joint_vel.norm(dim=1)")
    robo_rl.train(task, tmp_path / "pole.xml", tmp_path, max_lean=0.01, episode_seconds=0.2, **TINY)
    report = robo_rl.check(tmp_path, engine="native", trials=4, full=True, report=tmp_path / "page.html")
    assert report.margins.keys() == {"delay", "mass", "motor_strength", "noise"}
    robo_rl.play(tmp_path, video=tmp_path / "pole.gif", seconds=0.1)


def test_a_servo_that_reads_no_state_is_exported(tmp_path):
    task = defined(', "command", "state")', ', "command")')
    task.make_controller.__globals__["LeanController"].drive = "servo"
    policy = robo_rl.load_policy(robo_rl.train(task, out=tmp_path / "run", **TINY).policy)
    assert (policy.metadata.drive, "state" in policy.inputs) == ("servo", True)
    robo_rl.export(tmp_path / "run", out=tmp_path / "c")


def test_a_subclass_is_not_taken_for_its_parent(tmp_path):
    with pytest.raises(robo_rl.InputError, match="no name of its own"):
        robo_rl.train(type("Easier", (defined(),), {}), out=tmp_path, **TINY)


def test_a_robot_under_the_floor_is_noted(tmp_path, caplog):
    (tmp_path / "pole.xml").write_text(POLE.replace("0 0 1", "0 0 0"))
    task = defined("self.engine.foot_vel.norm(dim=2).mean(1)", "self.engine.joint_vel.norm(dim=1)")
    robo_rl.train(task, tmp_path / "pole.xml", tmp_path, **TINY)
    assert "0.32 m under the floor" in caplog.text


def test_a_task_that_cannot_fail_is_not_judged(tmp_path):
    robo_rl.train(defined("has_succeeded", "other"), out=tmp_path, **TINY)
    with pytest.raises(robo_rl.InputError, match="has_succeeded"):
        robo_rl.check(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "lean"', "", "has no name"),
        ("    rewards: Rewards = Rewards()", "", "dataclass of weights"),
        ("def reward_terms", "def rewards", "lacks the method reward_terms"),
        ('"base_ang_vel")\n', '"gyro")\n', "unknown sensor 'gyro'"),
        ('"joint_target"', '"torque"', "takes 'joint_target or joint_vel_target or joint_torque"),
        ("0.2 * action, action", "0.2 * action, action[:, :3]", r"next state from act has the shape \(7, 3\)"),
        ('"alive": torch', '"living": torch', "'alive' must be both"),
        ("norm(dim=2).mean(1)", "norm(dim=2)", r"'foot_speed' has the shape \(7, 4\)"),
        ("self.engine.link_force.sum(1) > 0", "False", r"has_failed\(\) is a bool"),
        ("self.error() < 0.05", "self.error()", r"has_succeeded\(\) is torch.float32"),
        ("(-self.error() / 0.1).exp()", "self.error().double()", "'aligned' is torch.float64"),
        ('name = "lean"', 'name = "reach"', "built-in task is named 'reach'"),
        ("    def error", "    def __init__(self, config, robot): ...\n\n    def error", "must take config, robot and"),
        ("    rewards: Rewards =", "    out: str = ''\n    rewards: Rewards =", "named like an argument"),
        ("0.5)] = 0.2", "0.5)] = 2.0", "at most 0.5"),
        ('"joint_pos", "joint_vel", "base_quat"', '"joint_pos", "base_quat"', "observe reads 'joint_vel'"),
        ("0.2 * action, action", "0.2 * action", "Return two tensors"),
        ("[up, *given]", "[torch.hypot(up, up), *given]", "cannot go into a policy file.*hypot"),
        ("[up, *given]", "[torch.ones(len(up), 1), *given]", "cannot go into a policy file"),
    ],
)
def test_a_slip_is_named_before_training(tmp_path, old, new, message):
    with pytest.raises(robo_rl.InputError, match=message):
        robo_rl.train(defined(old, new), out=tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()


def test_a_passive_joint_is_sensed_and_a_drives_limits_go_into_the_file(cli, tmp_path):
    pole = (
        '<body pos="0 0 -0.3"><joint name="pole" axis="0 1 0" springref="30" stiffness="1"/><geom size="0.02"/></body>'
    )
    servo = 'kp="5" forcerange="-1 3" ctrlrange="-0.001 0.002"'
    (tmp_path / "pole.xml").write_text(POLE.replace("</body>", f"{pole}</body>").replace('kp="5"', servo))
    source = SOURCE.replace('"base_quat", "base_ang_vel"', '"passive_pos", "passive_vel"')
    source = source.replace('self.rotation(inputs["base_quat"])[:, 2]', 'inputs["passive_pos"]')
    source = source.replace("base_ang_vel", "passive_vel").replace("self.engine.foot_vel.norm(dim=2)", "self.action")
    exec(source, {"__name__": __name__})
    robo_rl.train("lean", robot=tmp_path / "pole.xml", out=tmp_path / "run", episode_seconds=0.2, **TINY)
    policy = robo_rl.load_policy(tmp_path / "run")
    assert (policy.metadata.sensors["passive_pos"], policy.metadata.torque_ranges) == ({"joints": ["pole"]}, [[-1, 3]])
    steps = policy.metadata.examples
    assert any(step["inputs"]["passive_pos"] != step["inputs"]["joint_pos"] for step in steps)
    assert all(-0.00101 < step["outputs"]["joint_target"][0] < 0.00201 for step in steps)
    assert cli("check", tmp_path / "run", "--trials", 4)[0] in (0, 1)
    assert cli("export", tmp_path / "run", "--to", "c", "--out", tmp_path / "c")[0] == 0
    header = (tmp_path / "c" / "robo_rl_policy.h").read_text()
    assert "PASSIVE_POLE 0" in header and "TORQUE_RANGES" in header
    brief = ["--seconds", 0.3, "--input", "none", "--record", tmp_path / "r.mcap", *safety_flags(QUICK)]
    assert cli("deploy", tmp_path / "run", "--driver", "sim", *brief)[0] == 0
    assert read_log(tmp_path / "r.mcap").ticks["passive_pos"].max() > 0.1  # its spring turns it
