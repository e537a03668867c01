"""`deploy` with several policies, in its real processes."""

import json
import os
import struct
from contextlib import closing

import pytest

import robo_rl
from made_up import abc_policy, install_driver, passed
from made_up_skills import counting_clip, go2_rise, standing_clip
from processes import QUICK, read_until, safety_flags, started
from robo_rl.control.operator.input_devices import Gamepad
from robo_rl.control.recording.reader import read_log

pytestmark = pytest.mark.slow
SIM = ["--driver", "sim", "--record", "run.mcap", *safety_flags(QUICK)]
KEYS = ["--input", "keyboard"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def typed(process, key, answer):
    print(key, end="", file=process.stdin, flush=True)
    return read_until(process.stderr, answer)


def test_a_key_plays_a_clip_and_the_recording_has_the_switches(tmp_path):
    with started("deploy", "walk-go2", standing_clip("clip.onnx", "walk-go2", 0.3), *SIM, *KEYS) as process:
        assert "j is walk-go2, k is clip" in read_until(process.stderr, "mode: run")
        assert "skill: clip" in typed(process, "k", "skill: walk-go2")
        typed(process, " ", "emergency stop")
        assert process.wait() == 3
    log = read_log(tmp_path / "run.mcap")
    assert [event["skill"] for event in log.events if "skill" in event] == ["clip", "walk-go2"]
    assert (log.ticks["skill"] == 1).sum() >= 15


def test_after_a_blow_it_waits_for_the_word_to_rise():
    with started("deploy", "walk-go2", go2_rise("rise.onnx"), *SIM, *KEYS, "--knock-over", 0.5) as process:
        read_until(process.stderr, "press r to get it up")
        typed(process, "j", "Get it up first")
        typed(process, "r", "skill: rise")
        typed(process, " ", "safety trip")
        assert process.wait() == 3


def test_a_lone_clip_plays_once_if_nobody_is_there(cli):
    code, output, errors = cli("deploy", standing_clip("clip.onnx", "walk-go2", 0.3), *SIM, "--json")
    status = json.loads(output)["status"]
    assert (code, status["skill"], status["tripped"]) == (0, "clip", False) and "mode: run" in errors, errors


def test_every_skill_needs_its_verdict_and_the_robots_senses(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", install_driver(tmp_path / "site", "notes", "made_up:NoteTaker"))
    monkeypatch.syspath_prepend(tmp_path / "site")
    with pytest.raises(robo_rl.InputError, match=r"cannot serve its input 'base_ang_vel'.*--allow-unchecked dance"):
        robo_rl.Deployment(passed(abc_policy("walk.onnx")), "notes", skills=[counting_clip("dance.onnx", 1)])


def test_a_gamepads_shoulders_and_pad_ask_for_skills(tmp_path):
    os.mkfifo("pad")
    with open("pad", "r+b", buffering=0) as wire, closing(Gamepad("pad", 3)) as pad:  # noqa: PTH123

        def polled(*events):
            wire.write(b"".join(struct.pack("=IhBB", 0, value, kind, number) for kind, number, value in events))
            return (found := pad.poll()).pick, found.steps

        assert polled((2, 6, 32767), (1, 3, 1)) == (None, [])
        assert polled((1, 5, 1), (2, 6, 32767)) == (1, [])
        assert polled((2, 6, 0), (1, 3, 1)) == (None, ["rise"])
        assert polled((1, 5, 0), (1, 4, 1), (2, 7, -32767)) == (4, [])
        assert polled((1, 3, 1)) == (None, ["supported"])
