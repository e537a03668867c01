"""A stored recording, whole, cut off and damaged."""

import json
import random

import pytest
from mcap.reader import make_reader

import robo_rl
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
