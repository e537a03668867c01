"""`check` passes the shipped policies, and each of its limits can fail."""

import json
import re

import onnx
import pytest

import robo_rl
from robo_rl.policy.runtime import shipped_policies
from robo_rl.robots.load import builtin_robots
from support import TINY, rewritten

pytestmark = pytest.mark.slow

GO2, CRAZYFLIE = (builtin_robots()[name].read_text() for name in ("go2", "crazyflie"))
ON_TERRAIN = {"walk-go2-blind": "10 cm", "walk-go2-scan": "15 cm"}


def failures(report):
    return {name for name, metric in report.metrics.items() if not metric.passed}


def marks_of(name):
    return [pytest.mark.long] * (name not in ("walk-go2", "fly-crazyflie"))


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in shipped_policies()])
def test_shipped_policy_passes(cli, tmp_path, name):
    fewer = ["--trials", 100] * (name == "fly-crazyflie")  # than 500, for the time's sake
    code, output, _ = cli("check", name, "--json", "--report", tmp_path / "report.json", *fewer)
    result = json.loads(output)
    assert (code, result["passed"], result["engine"]) == (0, True, "mujoco"), output
    assert result["trials"] >= 50
    assert all({"value", "limit"} <= metric.keys() for metric in result["metrics"].values())
    assert json.loads((tmp_path / "report.json").read_text()) == result


@pytest.mark.parametrize("name", ON_TERRAIN)
def test_shipped_policy_climbs_stairs(name):
    stairs = robo_rl.check(name, trials=6, terrain="stairs").metrics["stairs_crossed"]
    assert ON_TERRAIN[name] in stairs.meaning
    assert stairs.value >= 5 / 6


@pytest.mark.long
@pytest.mark.parametrize(("name", "file"), [("walk-go2", "go2/go2.xml"), ("walk-g1", "g1/g1_29dof.xml")])
def test_shipped_policy_passes_on_the_makers_file(vendor, name, file):
    assert not failures(robo_rl.check(name, vendor(file)))


def test_untrained_policies_fail(cli, tmp_path):
    unguided = robo_rl.train(
        "walk", out=tmp_path / "walk", guided_lift=0, guided_stride=0, guided_load=0, **TINY
    ).policy
    code, output, _ = cli("check", unguided, "--trials", 4, "--engine", "native")
    assert code == 1
    assert re.search("FAIL: .*speed_error, turn_error, foot_lift", output)
    report = robo_rl.check(robo_rl.train("fly", out=tmp_path / "fly", **TINY).policy, engine="native", trials=4)
    assert failures(report) >= report.metrics.keys() - report.stress.keys()


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        ('friction="0.8"', 'friction="0.02"', {"foot_slip"}),
        ('mass="6.921"', 'mass="60"', {"falls", "stress_falls"}),
        ('size="0.017"', 'size="0.14"', {"self_contacts"}),
        ('forcerange="-45.43 45.43"', 'forcerange="-3 3"', {"speed_error", "turn_error"}),
    ],
)
def test_unfit_robot_fails_for_its_reason(tmp_path, old, new, failing):
    (tmp_path / "dog.xml").write_text(GO2.replace(old, new))
    engine = "mujoco" if "self_contacts" in failing else "native"  # which is quicker
    assert failing <= failures(robo_rl.check("walk-go2", tmp_path / "dog.xml", engine=engine, trials=8))


def test_hardware_stress_alone_fails_the_verdict(cli, tmp_path):
    (tmp_path / "dog.xml").write_text(GO2.replace('data="15.7"', 'data="11"'))
    trials = ("--robot", tmp_path / "dog.xml", "--engine", "native", "--trials", 16, "--threshold", 0.5)
    code, output, _ = cli("check", "walk-go2", *trials, "--report", tmp_path / "report.html")
    assert (code, output.splitlines()[-1]) == (1, "FAIL: joint_speed")


@pytest.fixture(scope="module")
def usual():
    return robo_rl.check("walk-go2", "go2", engine="native", trials=4)


def test_swapped_joints_fail(usual, tmp_path):
    def swap(metadata):
        metadata["joints"][:6] = metadata["joints"][3:6] + metadata["joints"][:3]

    swapped = rewritten(shipped_policies()["walk-go2"], tmp_path / "p.onnx", swap)
    broken = robo_rl.check(swapped, engine="native", trials=4)
    assert (usual.rates["nominal"].successes, broken.rates["nominal"].successes) == (4, 0)


def test_joints_are_matched_by_name_and_rotors_by_place(usual, tmp_path):
    front_left = re.search(r' {6}<body name="FL_hip".*?\n {6}</body>\n', GO2, re.DOTALL)[0]
    (tmp_path / "dog.xml").write_text(GO2.replace(front_left, "").replace("\n    </body>", f"\n{front_left}</body>"))
    assert robo_rl.inspect(tmp_path / "dog.xml")["joints"][-1] == "FL_calf_joint"
    reordered = robo_rl.check("walk-go2", tmp_path / "dog.xml", engine="native", trials=4).metrics
    assert reordered["speed_error"].value == pytest.approx(usual.metrics["speed_error"].value, abs=0.005)
    first = re.search(r'<motor name="front_right".*\n', CRAZYFLIE)[0]
    (tmp_path / "quad.xml").write_text(CRAZYFLIE.replace(first, "").replace("</actuator>", f"{first}</actuator>"))
    assert (
        robo_rl.check("fly-crazyflie", tmp_path / "quad.xml", engine="native", trials=8).metrics["hover_error"].passed
    )


def test_training_engine_is_flagged_as_no_evidence(usual):
    assert "no independent evidence" in usual.notes[0]


def test_an_engine_with_the_same_solver_is_flagged_too(tmp_path):
    def on_warp(metadata):
        metadata["provenance"]["engine"] = "warp"

    policy = rewritten(shipped_policies()["walk-go2"], tmp_path / "p.onnx", on_warp)
    assert "whose solver mujoco shares" in robo_rl.check(policy, trials=1).notes[0]


def test_names_stay_text_in_the_html_report(cli, tmp_path):
    (tmp_path / "dog.xml").write_text(GO2.replace('model="go2"', 'model="&lt;b&gt;[/red]dog"'))
    arguments = ("--robot", tmp_path / "dog.xml", "--engine", "native", "--trials", 2, "--report", tmp_path / "r.html")
    assert "<b>[/red]dog" in cli("check", "walk-go2", *arguments)[1]
    assert "&lt;b&gt;" in (page := (tmp_path / "r.html").read_text())
    assert "<b>" not in page


def test_input_that_the_simulation_lacks_is_refused_by_name(tiny_run, tmp_path):
    model = onnx.load(rewritten(tiny_run / "policy.onnx", tmp_path / "p.onnx", lambda m: m.update(examples=[])))
    model.graph.input.append(onnx.helper.make_tensor_value_info("scan", onnx.TensorProto.FLOAT, ["batch", 9]))
    onnx.save(model, tmp_path / "p.onnx")
    with pytest.raises(robo_rl.InputError, match="'scan'"):
        robo_rl.check(tmp_path / "p.onnx")
