"""Users' height maps, as their programs save them."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import robo_rl
from robo_rl.errors import InputError
from robo_rl.tasks.locomotion.height_map import read_height_map
from robot_files import write
from support import TINY

HEIGHTS = np.array([[0.2, 0.4, 0.6, 2.0], [0.0, 0.8, 1.2, 1.0]])  # as on the page
GREYS = (HEIGHTS / 2 * 255).round().astype(np.uint8)
CSV = "0.2,0.4,0.6,2\n0,0.8,1.2,1\n"


def image(pixels, kind="PNG", mode=None, **options):
    picture = Image.fromarray(pixels)
    (picture.convert(mode) if mode else picture).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def upside_down_photo():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    return image(GREYS[::-1, ::-1].copy(), "JPEG", quality=100, exif=exif)


def array(values, save=np.save):
    save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def png_claiming(side):
    content = image(GREYS)
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def deep_png(*channels):
    """Pillow writes no colours of 16 bits."""
    pixels, kind = np.dstack(channels).astype(">u2"), {1: 0, 2: 4, 3: 2, 4: 6}[len(channels)]
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, kind, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def tiff(pixels, packed=False, more=()):
    """Of any type of integer, in its byte order. `more` has further tags, each of one short number or text."""
    order, pixels = ">" if pixels.dtype.byteorder == ">" else "<", np.atleast_3d(pixels)
    data, (height, width, channels) = zlib.compress(pixels.tobytes()) if packed else pixels.tobytes(), pixels.shape
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if packed else 1, 262: 1 + (channels > 1), 273: 8}
    tags |= {277: channels, 278: height, 279: len(data), 339: 1 + (pixels.dtype.kind == "i"), **dict(more)}
    entries = [
        struct.pack(f"{order}HHI4s", tag, 2, len(value) + 1, value)
        if isinstance(value, bytes)
        else struct.pack(f"{order}HHIH2x", tag, 3, 1, value)
        for tag, value in sorted(tags.items())
    ]
    start = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


STEPS = np.arange(16).reshape(4, 4)
FINE, OPAQUE = 1000 + 40 * STEPS, np.full((4, 4), 65535)  # the upper bytes have only four levels
GEOGRAPHIC = {34735: 1}
# Each with its --map-height, and the height of one of its sixteen steps.
DEEP = {
    "grey.png": (deep_png(FINE), 65.535, 0.04),
    "grey and alpha.png": (deep_png(FINE, OPAQUE), 65.535, 0.04),
    "rgb.png": (deep_png(FINE, FINE, FINE), 65.535, 0.04),
    "rgba.png": (deep_png(FINE, FINE, FINE, OPAQUE), 65.535, 0.04),
    "rgb.tif": (tiff(np.dstack([FINE] * 3).astype("<u2")), 65.535, 0.04),
    "packed rgb.tif": (tiff(np.dstack([FINE] * 3).astype(">u2"), packed=True), 65.535, 0.04),
    "white is zero.tif": (tiff((65535 - FINE).astype("<u2"), more={262: 0}), 65.535, 0.04),
    "ten bits.pgm": (b"P5 4 4 1020\n" + (68 * STEPS).astype(">u2").tobytes(), 1.5, 0.1),
    "signed 32.tif": (tiff((STEPS * (2**31 // 15 - 1)).astype("<i4")), 0.15, 0.01),
    "both signs 32.tif": (tiff((STEPS * (2**32 // 15) - 2**31).astype("<i4")), 0.15, 0.01),
    "unsigned 32.tif": (tiff((STEPS * (2**32 // 15)).astype("<u4")), 0.15, 0.01),
    "elevations 8.tif": (tiff((STEPS - 5).astype("i1")), None, 1),
    "elevations 16.tif": (tiff((STEPS - 5).astype(">i2")), None, 1),
    "packed 16.tif": (tiff((STEPS - 5).astype(">i2"), packed=True), None, 1),
    "packed 32.tif": (tiff((STEPS - 5).astype(">i4"), packed=True), None, 1),
    "packed floats.tif": (tiff((STEPS / 10).astype(">f4"), packed=True, more={339: 3}), None, 0.1),
    "ramp.csv": ("0,1,2,3\n4,5,6,7\n8,9,10,11\n12,13,14,15", None, 1),
    "elevations 32.tif": (tiff((STEPS + 120).astype("<i4")), 20, 1),
    "geographic.tif": (tiff((STEPS + 120).astype("<u2"), more=GEOGRAPHIC), None, 1),
}
GOOD = {
    "grey.png": image(GREYS),
    "colour type.PNG": image(GREYS, mode="RGBA"),
    "palette.png": image(GREYS, mode="P"),
    "16 bit.png": image(GREYS.astype(np.uint16) * 257),
    "16 bit.pgm": image(GREYS.astype(np.uint16) * 257, "PPM"),
    "paint.bmp": image(GREYS, "BMP", "RGB"),
    "turned.jpg": upside_down_photo(),
    "above sea level.tif": image(HEIGHTS.astype(np.float32) + 350, "TIFF"),
    "plain.npy": array(HEIGHTS),
    "one channel.npy": array(np.asfortranarray(HEIGHTS - 5, ">f4")[..., None]),
    "plain.csv": CSV,
    "excel.csv": "\ufeffsep=;\r\n0,2;0,4;0,6;2;\r\n0;0,8;1,2;1;\r\n;;;;\r\n",
    "quoted.csv": '"\N{MINUS SIGN}0.8", "-0.6", "-0.4", "1"\n\n"-1", "-0.2", "0.2", "0"',
    "quoted commas.csv": '"0,2","0,4","6,0E-1",2\n0,"0,8","1,2",1\n',
    "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
    "savetxt.txt": "# garden, metres; 2024\n" + array(HEIGHTS, np.savetxt).decode(),
}
BAD = {
    "map.stl": ("solid", "cannot tell what kind.*PNG"),
    "empty.csv": ("\n", "is empty"),
    "comments.csv": ("# nothing", "at least 2 rows"),
    "line.csv": ("1,2", "at least 2 rows"),
    "ragged.csv": ("# note\n" + CSV + "1,2", "line 4: give 4 heights"),
    "headings.csv": ("a,b,c,d\n" + CSV, "line 1.*'a'.*numbers only"),
    "pandas.csv": ("0,1,2,3\n" + CSV, "without a header"),
    "from one.csv": ("1,2,3,4\n" + CSV, "without a header"),
    "index.csv": ("".join(f"{row},0.1,0.2,0\n" for row in range(5)), "without an index"),
    "formula.csv": (CSV + "#DIV/0!,1,1,1", "line 3.*#DIV/0!"),
    "lookup.csv": ("#N/A,1,1,1\n" + CSV, "line 1.*#N/A"),
    "first cells empty.tsv": ("\t1\t2\n\t3\t4", "line 1.*empty cells"),
    "hole.csv": (CSV.replace("1.2", "nan"), "row 2, column 3. Fill"),
    "no data.csv": (CSV.replace("1.2", "-9999"), "spans.*fill its holes"),
    "points.txt": ("0 0 1\n0 1 1\n1 0 1\n1 1 2", "list of x, y, z"),
    "huge.csv": ("0," * 5000 + "\n0" * 5000, "over 16,777,216 points. Crop"),
    "text.png": (CSV, "not an image"),
    "cut.pgm": (image(GREYS, "PPM")[:-3], "not an image"),
    "plot.png": (image(np.dstack([GREYS, 255 - GREYS, GREYS])), "in colour.*grey"),
    "cut out.png": (image(np.dstack([GREYS, GREYS])), "row 2, column 1. Fill"),
    "large.png": (png_claiming(5000), "points. Crop"),
    "huge.png": (png_claiming(100_000), "points. Crop"),
    "elevations.tif": (tiff((STEPS + 120).astype("<i2")), "spans 15, which is over its --map-height of 2"),
    "levels.npy": (array(GREYS), "spans 255.*levels of grey"),
    "no data.tif": (tiff(STEPS.astype("<u2"), more=GEOGRAPHIC | {42113: b"5"}), "row 2, column 2. Fill"),
    "deep.ppm": (b"P6 4 4 65535\n" + np.dstack([FINE] * 3).astype(">u2").tobytes(), "16-bit colours"),
    "planes.tif": (tiff(np.dstack([FINE] * 3).astype("<u2"), packed=True, more={284: 2}), "16-bit colours"),
    "deep plot.png": (deep_png(FINE, 9 * FINE, FINE), "in colour"),
    "deep cut out.png": (deep_png(FINE, OPAQUE * (STEPS != 1)), "row 1, column 2. Fill"),
    "cube.npy": (array(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
    "words.npy": (array(np.full((2, 2), "1")), "as floats"),
    "pickled.npy": (array(np.full((2, 2), None)), "no array of numbers"),
    "archive.npy": (array(HEIGHTS, np.savez), "no array of numbers"),
    "false header.npy": (array(HEIGHTS).replace(b"(2, 4), }" + b" " * 10, b"(200000, 400000), }"), "no array"),
    "broken header.npy": (array(HEIGHTS).replace(b"}", b"("), "no array"),
}


@pytest.mark.parametrize("name", GOOD)
def test_map_lies_as_seen_from_above_about_the_origin(tmp_path, name):
    terrain = read_height_map(str(write(tmp_path / name, GOOD[name])), 0.5, 2.0)
    x, y = torch.meshgrid(torch.tensor([-0.75, -0.25, 0.25, 0.75]), torch.tensor([0.25, -0.25]), indexing="xy")
    assert terrain.height_at(x, y).numpy() == pytest.approx(HEIGHTS, abs=0.015)


@pytest.mark.parametrize("name", DEEP)
def test_every_level_of_a_deep_image_is_kept_at_its_height(tmp_path, name):
    content, white, step = DEEP[name]
    terrain = read_height_map(str(write(tmp_path / name, content)), 0.5, white)
    assert terrain.heights.T[::-1] == pytest.approx(STEPS * step, rel=1e-3)


@pytest.mark.parametrize("name", BAD)
def test_bad_map_is_refused_with_the_fix(tmp_path, name):
    content, cause = BAD[name]
    with pytest.raises(InputError, match=cause):
        read_height_map(str(write(tmp_path / name, content)), 0.5, 2.0)


def test_shares_of_white_are_not_taken_for_metres(tmp_path):
    with pytest.raises(InputError, match=r"spans 1, which is over its --map-height of 0\.1"):
        read_height_map(str(write(tmp_path / "map.npy", array(HEIGHTS / 2))), 0.5, 0.1)


def test_image_needs_a_scale_and_a_name_must_be_known(tmp_path):
    with pytest.raises(InputError, match="--map-height"):
        read_height_map(str(write(tmp_path / "map.png", image(GREYS))), 0.5, None)
    with pytest.raises(InputError, match="Did you mean 'stairs'"):
        read_height_map("stair", 0.5, None)


def test_policy_trains_on_a_map_beside_its_config_and_keeps_only_its_name(tmp_path):
    write(tmp_path / "yard.png", image(GREYS))
    config = write(tmp_path / "config.yaml", "terrain: yard.png\nmap_cell: 3\nmap_height: 0.6\nheight_scan: true")
    tasks = []
    result = robo_rl.train("walk", out=tmp_path / "run", config=config, engine="mujoco", on_start=tasks.append, **TINY)
    assert tasks[0].engine.terrain.heights.max() == pytest.approx(0.6)
    policy = robo_rl.load_policy(result.policy)
    assert policy.metadata.provenance["config"]["terrain"] == "yard.png"
    assert policy.scan_points()["height_scan"] == pytest.approx(tasks[0].controller.scan_points)
