"""Cameras by name: their scaling, their refusals, a driver's own, and the encodings of ROS."""

from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import robo_rl
from made_up import colour_policy, filmed
from robo_rl import InputError
from robo_rl.control.inference.sight import Sight, SightOptions
from robo_rl.drivers import Feed
from robo_rl.vision.ros_images import from_compressed, from_raw

ORANGE = (200, 120, 40)


@pytest.fixture
def policy(tmp_path):
    return robo_rl.load_policy(colour_policy(tmp_path / "colour.onnx"))


def feeds(**sizes):
    made = {name: Feed(name, *size) for name, size in sizes.items()}
    for name, size in sizes.items():
        made[name].show(np.zeros((*size, 3), np.uint8))
    return made


def sight_of(policy, fed, **options):
    sight = Sight(SightOptions(**{"frame_timeout": 10} | options), policy.metadata)
    sight.add_drivers({name: feed.path for name, feed in fed.items()})
    sight.require(policy)
    return closing(sight)


def test_a_whole_frame_is_scaled_and_a_kept_one_is_never_overwritten(policy, tmp_path):
    fed = feeds(front=(48, 64))
    frame = np.zeros((48, 64, 3), np.uint8)
    frame[:, :8, 0] = 255  # outside the centre square
    fed["front"].show(frame)
    with sight_of(policy, fed, cameras=(f"top={filmed(tmp_path / 'top.avi', ORANGE, seconds=1)}",)) as sight:
        images, kept = sight.read(policy.inputs), sight.frames()["image_front"]
        for _ in range(9):
            fed["front"].show(frame * 0)
        assert not sight.frames()["image_front"].any() and np.array_equal(kept, frame)
    assert images["image_front"].shape == (3, 6, 8) and images["image_front"][0, :, 0].all()
    assert images["image_front"].sum() == 6
    assert images["image_top"].mean((1, 2)) * 255 == pytest.approx(ORANGE, abs=4)


@pytest.mark.parametrize(
    ("top", "cameras", "message"),
    [
        (None, (), r"needs the camera 'top', and there is only front. Give --sight.cameras top="),
        ((36, 64), (), r"camera 'top' .* gives 64 by 36 pixels, and the policy learned from 640 by 480"),
        (None, ("top=driver:side",), "no camera 'side'. It has: front"),
        (None, ("top=nowhere",), r"camera 'top' \(nowhere\) is no number"),
        (None, ("0",), "like front=0"),
        (None, ("top=a", "top=b"), "'top' twice"),
    ],
)
def test_a_missing_or_misshapen_camera_is_refused_by_name(policy, top, cameras, message):
    with pytest.raises(InputError, match=message):
        sight_of(policy, feeds(front=(48, 64), **{"top": top} if top else {}), cameras=cameras)


def test_a_camera_that_stops_or_changes_its_size_is_a_fault(policy):
    with sight_of(policy, fed := feeds(front=(48, 64), top=(48, 64))) as sight:
        assert sight.fault() is None
        with pytest.raises(InputError, match=r"camera 'top' gives uint8 of shape \(64, 48, 3\)"):
            fed["top"].show(np.zeros((64, 48, 3), np.uint8))
        taken, frame = sight.cameras["image_top"].latest
        for latest, fault in (
            ((taken - 11, frame), "top last gave a frame"),
            ((taken, frame[:9]), "to 64 by 9 pixels"),
        ):
            sight.cameras["image_top"] = SimpleNamespace(name="top", latest=latest)
            assert fault in sight.fault()


def test_a_file_that_does_not_describe_its_camera_is_refused(tmp_path):
    for top, message in (({}, "no entry for the camera 'image_top'"), ({"image_top": {"width": 0}}, "not positive")):
        with pytest.raises(InputError, match=message):
            colour_policy(tmp_path / "bad.onnx", sensors={"image_front": {}} | top)


R, G, B = ORANGE
Y, U, V = 131, 81, 168  # the same, by BT.601


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("rgb8", [[R, G, B] * 2] * 2),
        ("bgr8", [[B, G, R] * 2] * 2),
        ("rgba8", [[R, G, B, 9] * 2] * 2),
        ("bgra8", [[B, G, R, 9] * 2] * 2),
        ("yuv422", [[U, Y, V, Y]] * 2),
        ("yuv422_yuy2", [[Y, U, Y, V]] * 2),
        ("bayer_rggb8", [[R, G], [G, B]]),
        ("bayer_bggr8", [[B, G], [G, R]]),
        ("bayer_gbrg8", [[G, B], [R, G]]),
        ("bayer_grbg8", [[G, R], [B, G]]),
    ],
)
def test_each_encoding_of_ros_gives_the_same_colour(encoding, rows):
    data = np.pad(np.tile(np.uint8(rows), (3, 4)), ((0, 0), (0, 5)))
    image = from_raw(SimpleNamespace(encoding=encoding, height=6, width=8, step=len(data[0]), data=data.tobytes()))
    assert image.shape == (6, 8, 3) and np.abs(image - np.array(ORANGE)).max() <= 3


def test_compressed_images_keep_their_colours_and_depth_is_refused():
    for form, order in (("png", (B, G, R)), ("rgb8; png compressed bgr8", (B, G, R)), ("png compressed rgb8", ORANGE)):
        data = cv2.imencode(".png", np.full((2, 2, 3), order, np.uint8))[1].tobytes()
        assert tuple(from_compressed(SimpleNamespace(format=form, data=data))[0, 0]) == ORANGE
    with pytest.raises(InputError, match="no colour picture"):
        from_compressed(SimpleNamespace(format="16UC1; compressedDepth", data=data))
    with pytest.raises(InputError, match="encoding is '16UC1'"):
        from_raw(SimpleNamespace(encoding="16UC1"))
