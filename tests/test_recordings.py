"""A stored recording, whole, cut off and damaged."""

import json
import random
from dataclasses import asdict

import numpy as np
import pytest
from mcap.reader import make_reader

import robo_rl
from robo_rl.control.frame import HEAD, Mode
from robo_rl.control.recording.reader import read_log
from robo_rl.control.recording.recorder import Recorder
from support import ROOT

SAMPLE = ROOT / "tests" / "samples" / "format-1-arm.mcap"


def test_the_sample_opens_whole_and_replays():
    found = robo_rl.inspect(SAMPLE)
    assert (found["whole"], found["driver"], found["trips"]) == (True, "sim", [])
    assert found["joints"]["shoulder_pan"]["highest"] == pytest.approx(0.5, abs=0.05)
    assert found["replay"]["error"] < 0.01


def test_it_is_indexed_json_with_schemas_as_foxglove_reads_it():
    with SAMPLE.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_summary().chunk_indexes
        kinds = set()
        for schema, channel, message in reader.iter_messages():
            kinds.add((channel.topic, channel.message_encoding, schema.name, schema.encoding))
            assert json.loads(schema.data)["properties"].keys() <= json.loads(message.data).keys()
    assert kinds == {
        ("/robo_rl/ticks", "json", "robo_rl.Tick", "jsonschema"),
        ("/robo_rl/events", "json", "foxglove.Log", "jsonschema"),
    }


def test_what_is_whole_of_a_cut_or_damaged_file_is_read(tmp_path):
    content, rng, lengths = SAMPLE.read_bytes(), random.Random(0), set()
    for trial in range(60):
        at = rng.randrange(1, len(content))
        (tmp_path / "cut.mcap").write_bytes(content[:at] + (rng.randbytes(4) + content[at + 4 :]) * (trial % 2))
        try:
            found = robo_rl.inspect(tmp_path / "cut.mcap")
        except robo_rl.InputError as error:
            assert "cut.mcap" in str(error) or "robot model" in str(error)
        else:
            assert trial % 2 or not found["whole"]
            lengths.add(found["seconds"])
    assert len(lengths) > 2


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "later.mcap").write_bytes(SAMPLE.read_bytes().replace(b'{"format": 1', b'{"format": 9', 1))
    with pytest.raises(robo_rl.InputError, match="format 9"):
        robo_rl.inspect(tmp_path / "later.mcap")


def recorded(path, change=lambda frame: None, keep=slice(None), **described):
    """The sample, written again by today's recorder."""
    log = read_log(SAMPLE)
    setup = {"run": log.run, "hardware": asdict(log.hardware), "terms": asdict(log.spec)}
    with path.open("wb") as file:
        recorder = Recorder(file, setup | {"robot_model": log.robot_model} | described)
        frame = recorder.frame
        for tick in np.arange(len(log.ticks["time"]))[keep]:
            frame.head[:] = [log.ticks[name][tick] for name in HEAD]
            for name in log.ticks.keys() & frame.spans.keys():
                frame[name][:] = log.ticks[name][tick]
            change(frame)
            recorder.add(frame.values.tobytes())
        recorder.writer.finish()
    return path


def test_a_tick_that_begins_like_json_or_holds_wild_numbers_is_recorded(tmp_path):
    def change(frame):
        frame.values.view(np.uint8)[:2] = [*b'{"']  # the last bits of the time
        frame["joint_vel"][0] = 1e308

    ticks = read_log(recorded(tmp_path / "run.mcap", change)).ticks
    assert ticks["time"] == pytest.approx(read_log(SAMPLE).ticks["time"], abs=1e-4)
    assert np.isnan(ticks["joint_vel"][:, 0]).all()


def test_lost_ticks_are_not_taken_for_a_difference_from_the_model(tmp_path):
    modes = read_log(SAMPLE).ticks["mode"]
    first = int(np.argmax(modes == Mode.RUN))
    found = robo_rl.inspect(recorded(tmp_path / "run.mcap", keep=np.r_[: first + 1, first + 15 : len(modes)]))
    assert found["replay"]["largest"]["error"] < 0.02


@pytest.mark.parametrize(
    ("described", "note"),
    [
        ({"robot_model": ""}, "no robot model"),
        ({"robot_model": "<mujoco><worldbody><body><wing/></body></worldbody></mujoco>"}, "robot model"),
        ({"run": {"driver": "sim", "dry_run": False, "options": {"hung": True}}}, "hung up"),
    ],
)
def test_what_cannot_be_replayed_is_still_summarized(tmp_path, described, note):
    found = robo_rl.inspect(recorded(tmp_path / "run.mcap", **described))
    assert (found["replay"], len(found["joints"]), note in found["notes"][0]) == (None, 6, True)


def test_joints_that_are_given_speeds_are_summarized(tmp_path):
    def change(frame):
        frame["joint_vel_target"][:], frame["kp"][:], frame["kd"][:] = frame["joint_vel"] + 2, 0, 0.25

    terms = asdict(read_log(SAMPLE).spec) | {"outputs": ["joint_vel_target"]}
    joint = robo_rl.inspect(recorded(tmp_path / "run.mcap", change, terms=terms))["joints"]["wrist_roll"]
    assert (joint["top_torque"], joint["tracking_error"]) == (pytest.approx(0.5, abs=1e-4), None)
