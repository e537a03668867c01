"""Finds a box by the ArUco markers on its top and sides."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.optimize import least_squares

from robo_rl.files import OutputKind, claim_output, replacing
from robo_rl.quaternions import Array
from robo_rl.vision.cameras import Pixels
from robo_rl.vision.pinhole import Pinhole, rotation_of

SHEET = OutputKind("sheet of markers")
SHARE = 0.75  # of a face's shorter side that its marker covers; the rest is its white border
# By marker number: the face, its outward direction, and where the marker's top points.
FACES = {
    0: ("top; its upper edge toward +x", (0, 0, 1), (1, 0, 0)),
    1: ("+x side", (1, 0, 0), (0, 0, 1)),
    2: ("+y side", (0, 1, 0), (0, 0, 1)),
    3: ("-x side", (-1, 0, 0), (0, 0, 1)),
    4: ("-y side", (0, -1, 0), (0, 0, 1)),
}
MOST_MISS = 2.0  # pixels, by which corners may be off an upright box's
DOTS_PER_INCH = 600


def _dictionary() -> Any:
    import cv2

    return cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)


def pattern(number: int) -> Pixels:
    """Six cells a side, black or white."""
    return _dictionary().generateImageMarker(number, 6)


def fitted(misses: Callable[[Array], Array], guess: Array, steps: int = 12) -> tuple[Array, float]:
    """The numbers that make `misses` least, and its root mean square then."""
    fit = least_squares(lambda numbers: misses(numbers).ravel(), guess, x_scale="jac", xtol=1e-5, max_nfev=steps)
    return fit.x, float(np.sqrt(np.mean(fit.fun**2)))


class MarkedBox:
    def __init__(self, size: Array) -> None:
        import cv2

        self.size = np.array(size, float)
        self.corners = {}
        self.sides = {}
        for number, (_, *ways) in FACES.items():
            outward, up = np.array(ways, float)
            right = np.cross(up, outward)
            self.sides[number] = SHARE * self.size[outward == 0].min()
            clockwise = np.array([up - right, up + right, right - up, -up - right])
            self.corners[number] = outward * self.size / 2 + clockwise * self.sides[number] / 2
        options = cv2.aruco.DetectorParameters()
        options.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        self._detector = cv2.aruco.ArucoDetector(_dictionary(), options)

    def found(self, frame: Pixels) -> tuple[Array, Array]:
        """The corners seen: (corner, 3) in the box's frame, and (corner, 2) in pixels. Doubles are left out."""
        quads, ids, _ = self._detector.detectMarkers(np.ascontiguousarray(frame[..., ::-1]))
        numbers = [] if ids is None else [int(number) for number in np.ravel(ids)]
        seen = [(n, quad) for n, quad in zip(numbers, quads, strict=True) if n in FACES and numbers.count(n) == 1]
        points = [self.corners[n] for n, _ in seen]
        pixels = [np.reshape(quad, (4, 2)) for _, quad in seen]
        return np.array(points, float).reshape(-1, 3), np.array(pixels, float).reshape(-1, 2)

    def locate(self, frame: Pixels, camera: Pinhole) -> tuple[Array, Array] | None:
        """Its position and quaternion in the base frame, taken as upright; None if it is not seen so.

        One camera judges distance poorly, so it is taken to lie on the table unless the picture says otherwise.
        """
        points, pixels = self.found(frame)
        if not len(points):
            return None
        rest = self.size[2] / 2
        ray = camera.ray(pixels.mean(0))

        def misses(x: float, y: float, yaw: float, z: float = rest) -> Array:
            return camera.pixels(points @ rotation_of(np.array([0, 0, yaw])).T + [x, y, z]) - pixels

        x, y, _ = camera.pos + ray * (rest - camera.pos[2]) / min(ray[2], -0.05)
        yaw = min(np.linspace(0, 2 * np.pi, 12, endpoint=False), key=lambda yaw: misses(x, y, yaw).std(0).sum())
        lying, lying_miss = fitted(lambda pose: misses(*pose), np.array([x, y, yaw]))
        free, free_miss = fitted(lambda pose: misses(*pose), np.array([*lying, rest]))
        is_up = free[3] > rest + 0.25 * self.size[2] and lying_miss > 1.3 * free_miss + 0.05
        (x, y, yaw, z), miss = (free, free_miss) if is_up else ([*lying, rest], lying_miss)
        return (np.array([x, y, z]), np.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])) if miss < MOST_MISS else None

    def write_sheet(self, path: Path) -> None:
        """A page to print at 100%, as PDF or PNG."""
        dots = DOTS_PER_INCH / 0.0254
        font = ImageFont.load_default(DOTS_PER_INCH // 7)
        row = round((max(self.sides.values()) / SHARE + 0.006) * dots)
        page = Image.new("L", (round(0.19 * dots), len(FACES) * row + round(0.03 * dots)), 255)
        draw = ImageDraw.Draw(page)
        left = round(0.01 * dots)
        draw.text((left, left), "Print at 100%. Cut along the grey lines, and stick each upright on its face.", 0, font)
        for number, (face, *_) in FACES.items():
            side = round(self.sides[number] * dots)
            top = 2 * left + number * row
            border = round(side * (1 / SHARE - 1) / 2)
            draw.rectangle((left, top, left + side + 2 * border, top + side + 2 * border), outline=180, width=3)
            page.paste(
                Image.fromarray(pattern(number)).resize((side, side), Image.Resampling.NEAREST),
                (left + border, top + border),
            )
            draw.text((left + row, top + side / 2), f"{face}. Black square: {1e3 * self.sides[number]:.1f} mm", 0, font)
        with replacing(claim_output(path, SHEET)) as partial:
            page.save(partial, dpi=(DOTS_PER_INCH,) * 2, resolution=DOTS_PER_INCH, **SHEET.pillow_options())
