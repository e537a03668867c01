"""ROS's Image and CompressedImage messages, as RGB bytes. It imports no ROS."""

from typing import Any

import cv2
import numpy as np

from robo_rl.errors import InputError
from robo_rl.vision.cameras import Pixels

# Encoding to its bytes a pixel, and OpenCV's conversion. OpenCV names a Bayer pattern by its second row.
ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8UC3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    **dict.fromkeys(("mono8", "8UC1"), (1, cv2.COLOR_GRAY2RGB)),
    **dict.fromkeys(("uyvy", "yuv422"), (2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), (2, cv2.COLOR_YUV2RGB_YUY2)),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}


def from_raw(message: Any) -> Pixels:
    if message.encoding not in ENCODINGS:
        raise InputError(f"its encoding is '{message.encoding}'. Publish one of {', '.join(ENCODINGS)}")
    depth, conversion = ENCODINGS[message.encoding]
    height, width, step = message.height, message.width, message.step
    if not (0 < width * depth <= step and 0 < height * step == len(message.data)):
        raise InputError(f"its data do not fit {width} by {height} pixels. Correct its publisher")
    rows = np.frombuffer(message.data, np.uint8).reshape(height, step)  # a row may be padded
    pixels = rows[:, : width * depth].reshape(height, width, depth)
    return np.asarray(pixels if conversion is None else cv2.cvtColor(pixels, conversion), np.uint8)


def from_compressed(message: Any) -> Pixels:
    is_picture = len(message.data) and "compressedDepth" not in message.format
    pixels = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR) if is_picture else None
    if pixels is None:
        raise InputError(f"its data, of format '{message.format}', are no colour picture. Publish JPEG or PNG")
    # The format ends with the order that the publisher gave to OpenCV's encoder.
    return np.ascontiguousarray(pixels if "compressed rgb" in message.format else pixels[..., ::-1], np.uint8)
