"""The values in an image of heights, at the depth and with the sign that its file gives them."""

import io
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, PLANAR_CONFIGURATION, SAMPLEFORMAT

from robo_rl.errors import InputError
from robo_rl.robots.description import Array

FORMATS = ("PNG", "PPM", "JPEG", "BMP", "TIFF")
MAX_TINT = 16 / 255  # of white, between a grey pixel's channels
HIGHEST_ELEVATION = 2**24  # no mountain reaches it, even in millimetres
WHITE_IS_ZERO = 0  # a photometric interpretation of TIFF
SIGNED = 2  # a sample format
SEPARATE = 2  # a planar configuration
NO_DATA = 42113  # GDAL's tag
GEOGRAPHIC = (33550, 33922, 34264, 34735)  # GeoTIFF's
# Pillow keeps the upper byte of a 16-bit colour. Told of the other byte order, it keeps the lower one.
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOWER_BYTES = {f"{mode};16{a}": f"{mode};16{b}" for mode in ("RGB", "RGBA", "RGBX") for a, b in OTHER_ORDER.items()}
GREY_AND_ALPHA = "LA;16B"
# libtiff unpacks into this machine's byte order, and Pillow would still take these in the file's.
UNPACKED = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


def read_levels(content: bytes, label: str, require_small: Callable[[int], None]) -> tuple[Array, float | None]:
    """The rows as viewers show them, with NaN for a hole; and the level of white, or None if they are metres."""
    with Image.open(io.BytesIO(content), formats=FORMATS) as image:
        require_small(image.width * image.height)
        tags = dict(getattr(image, "tag_v2", {}))
        mode = image.mode
        decoder, _, _, arguments = image.tile[0]
        layout = str(arguments[0] if isinstance(arguments, tuple) else arguments)  # of a pixel, by Pillow's name
        unpacked = UNPACKED.get(layout) if decoder == "libtiff" else None
        is_deep = ";16" in layout and image.format == "PNG"
        is_deep |= image.format == "PPM" and mode == "RGB" and isinstance(arguments, tuple) and arguments[-1] > 255
        bits = np.max(tags.get(BITSPERSAMPLE, 16 if is_deep else 8))
        clear = image.info.get("transparency")
    is_signed = np.max(tags.get(SAMPLEFORMAT, 1)) == SIGNED
    is_geographic = any(tag in tags for tag in GEOGRAPHIC)
    if mode[0] in "FI" or (mode == "L" and (is_signed or is_geographic)):
        values = _pixels(content, layout=unpacked)
        if mode in ("L", "I") and bits in (8, 32):  # Pillow has one sign for each of these
            values = values.view(f"{'i' if is_signed else 'u'}{values.itemsize}")
        levels = np.where(values == float(tags.get(NO_DATA, "nan" if clear is None else clear)), np.nan, values)
        is_picture = values.max() > HIGHEST_ELEVATION if bits == 32 else not is_signed
        if mode == "F" or is_geographic or not is_picture:
            return levels.astype(float), None
        full = 2.0 ** int(bits - (is_signed and values.min() >= 0)) - 1 if tags else 65535
        return (-levels if tags.get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO else levels), full
    if bits <= 8:
        colours = _pixels(content, mode="RGBA")
        full = 255
    elif layout == GREY_AND_ALPHA:
        colours = _pixels(content, layout="RGBA").view(">u2")[..., [0, 0, 0, 1]]
        full = 65535
    elif layout in LOWER_BYTES and tags.get(PLANAR_CONFIGURATION) != SEPARATE:
        colours = _pixels(content).astype(np.uint16) << 8 | _pixels(content, layout=LOWER_BYTES[layout])
        full = 65535
    else:
        raise InputError(f"{label} has {bits}-bit colours in a form that is not read. Save it in grey, or as a PNG")
    if np.ptp(colours[..., :3], axis=2).max() > MAX_TINT * full:
        raise InputError(f"{label} is in colour, which gives no heights. Save it in grey, with white highest")
    is_hole = colours[..., 3] == 0 if colours.shape[2] == 4 else (colours == (clear or -1)).all(2)
    return np.where(is_hole, np.nan, colours[..., 1]), full


def _pixels(content: bytes, mode: str | None = None, layout: str | None = None) -> NDArray[Any]:
    with Image.open(io.BytesIO(content), formats=FORMATS) as image:
        if layout:
            image.tile = [
                tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
                for tile in image.tile
            ]
        ImageOps.exif_transpose(image, in_place=True)
        return np.ascontiguousarray(image.convert(mode) if mode else image)
