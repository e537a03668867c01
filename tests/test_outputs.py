"""A command replaces its own earlier output, and no other file."""

import hashlib
import json

import pytest
from PIL import Image

from robo_rl.embedded import export
from robo_rl.errors import InputError
from robo_rl.evaluation.report_files import claim_report
from robo_rl.files import OutputKind, claim_output
from support import ROOT

SAMPLES = ROOT / "tests" / "samples"
CALIBRATION = (SAMPLES / "so101-calibration.json").read_bytes() + b"\n"  # as it stands, it is the emulator's
CHECK = ("check", "fly-crazyflie", "--engine", "native", "--trials", 1)
PLAY = ("play", "fly-crazyflie", "--seconds", 0.1, "--video")
# A file's name, and the command that writes it into the current folder.
REPLACING = [
    ("r.json", (*CHECK, "--report", "r.json")),
    ("r.html", (*CHECK, "--report", "r.html")),
    *((name, (*PLAY, name)) for name in ("v.mp4", "v.gif", "v.png")),
    ("crazyflie.png", ("inspect", "crazyflie", "--out", ".")),
    ("crazyflie.yaml", ("inspect", "crazyflie", "--out", ".")),
    ("format-1-arm.png", ("inspect", SAMPLES / "format-1-arm.mcap", "--out", ".")),
    *((name, ("calibrate-camera", "lift-so101", "--markers", name)) for name in ("m.pdf", "m.png")),
    ("robo_rl_policy.c", ("export", "fly-crazyflie", "--out", ".")),
]
SLOW = ("r.json", "r.html", "v.gif", "v.png", "crazyflie.yaml", "format-1-arm.png")
ONLY_NEW = [
    ("h.yaml", (*CHECK, "--harden", "h.yaml")),
    ("p.onnx", ("excite", "--robot", "so101", "--out", "p.onnx")),
    ("p.onnx", ("import", ".", "--out", "p.onnx")),
    ("fit.png", ("identify", "log.csv", "--robot", "so101", "--out", "fit.yaml")),
    ("c.json", ("calibrate", "--port", "no-port", "--out", "c.json")),
    ("c.json", ("emulate", "feetech", "--calibration", "c.json")),
    ("r.mcap", ("deploy", "reach-so101", "--driver", "sim", "--record", "r.mcap")),
    ("config.yaml", ("train", "fly", "--out", ".")),
    ("plan.json", ("tune", "fly", "--out", ".")),
    ("policy.onnx", ("teach", "lift", "--out", ".", "--console-port", 0)),
    ("d", ("dataset", "export", SAMPLES / "datasets" / "format-1", "--to", "lerobot", "--out", "d")),
]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "command"), REPLACING + ONLY_NEW)
def test_a_users_file_is_refused_and_nothing_is_written(name, command, cli, tmp_path):
    (tmp_path / name).write_bytes(CALIBRATION)
    code, _, errors = cli(*command)
    assert code == 2 and any(cause in errors for cause in ("exists", "already holds", "not empty"))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: CALIBRATION}


@pytest.mark.parametrize(
    ("name", "command"), [pytest.param(*case, marks=[pytest.mark.long] * (case[0] in SLOW)) for case in REPLACING]
)
def test_a_command_replaces_its_own_output(name, command, cli, tmp_path):
    assert cli(*command)[0] in (0, 1)
    first = (tmp_path / name).stat().st_ino
    assert cli(*command)[0] in (0, 1)
    assert (tmp_path / name).stat().st_ino != first


def test_a_picture_is_replaced_only_by_one_of_its_kind_or_when_asked(cli, tmp_path):
    Image.new("RGB", (8, 8)).save("crazyflie.png")  # such as the robot's texture
    assert "--overwrite" in cli("inspect", "crazyflie", "--out", ".")[2]
    assert cli("inspect", "crazyflie", "--out", ".", "--overwrite")[0] == 0
    portrait = (tmp_path / "crazyflie.png").read_bytes()
    assert cli(*PLAY, "crazyflie.png")[0] == 2
    assert (tmp_path / "crazyflie.png").read_bytes() == portrait


def test_reports_are_known_without_a_mark_but_a_collection_of_them_is_not(cli, tmp_path):
    report = {"passed": True, "engine": "mujoco", "trials": 50, "metrics": {}}
    (tmp_path / "all.json").write_text(json.dumps([report]))
    (tmp_path / "one.json").write_text(json.dumps(report))
    (tmp_path / "old.html").write_text("<!doctype html><h1>PASS</h1><p>This is evidence from simulation only.</p>")
    assert [claim_report(name).name for name in ("one.json", "old.html")] == ["one.json", "old.html"]
    assert cli(*CHECK, "--report", "all.json")[0] == 2


def test_a_report_and_a_config_cannot_share_a_file(cli):
    assert "both name" in cli(*CHECK, "--report", "r.json", "--harden", "./r.json")[2]


def test_an_export_brings_unedited_firmware_up_to_date_and_keeps_what_was_edited(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "known_templates", lambda: [hashlib.sha256(b"an earlier release's").hexdigest()])
    (tmp_path / "flight.c").write_text("an earlier release's")
    (tmp_path / "main.c").write_text("mine")
    command = "export", "fly-crazyflie", "--to", "stm32f405", "--out", ".", "--allow-unchecked", "fly-crazyflie"
    assert "main.c differs" in cli(*command)[1]
    assert (tmp_path / "flight.c").read_text() == export.templates("stm32f405")["flight.c"]
    assert (tmp_path / "main.c").read_text() == "mine"


def test_later_releases_will_know_todays_firmware_files():
    texts = [text for target in export.TEMPLATES for text in export.templates(target).values()]
    unknown = {hashlib.sha256(text.encode()).hexdigest() for text in texts} - {*export.known_templates()}
    assert not unknown, "in hardware/firmware, run: sha256sum */* | sort -u -o released.sha256 - released.sha256"


def test_an_empty_file_is_free_and_a_broken_link_or_a_folder_is_not(tmp_path):
    kind = OutputKind("note")
    (tmp_path / "reserved").touch()
    (tmp_path / "link").symlink_to("an unmounted disk")
    assert claim_output("reserved", kind).name == "reserved"
    with pytest.raises(InputError, match="exists already"):
        claim_output("link", kind)
    with pytest.raises(InputError, match="cannot write a file"):
        claim_output(tmp_path, kind, overwrite=True)
