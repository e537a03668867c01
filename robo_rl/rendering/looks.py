"""Random table tops, colours, light and camera errors. Some kinds of texture and light are kept for judging."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from robo_rl.robots.description import Array

TEXTURE_SIZE = 64
_ACROSS, _DOWN = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] / TEXTURE_SIZE
Pattern = Callable[[np.random.Generator], Array]  # from 0 to 1; it tiles


def _clouds(rng: np.random.Generator) -> Array:
    rates = np.fft.fftfreq(TEXTURE_SIZE)
    falloff = (np.hypot(rates[:, None], rates) + 0.01) ** -rng.uniform(0.5, 2.5)
    values = np.fft.ifft2(np.fft.fft2(rng.normal(size=falloff.shape)) * falloff).real
    return np.asarray((values - values.min()) / np.ptp(values), float)


def _checks(rng: np.random.Generator) -> Array:
    count = rng.choice([2, 4, 8])
    return (np.floor(_ACROSS * count) + np.floor(_DOWN * count)) % 2


def _patches(rng: np.random.Generator) -> Array:
    count = rng.choice([4, 8, 16])
    return np.kron(rng.random((count, count)), np.ones((TEXTURE_SIZE // count,) * 2)).astype(float)


def _blots(rng: np.random.Generator) -> Array:
    return (_clouds(rng) > rng.uniform(0.35, 0.65)).astype(float)


def _wood(rng: np.random.Generator) -> Array:
    return np.abs(np.sin(np.pi * (_ACROSS * rng.integers(3, 10) + 1.5 * _clouds(rng)))) ** 0.7


def _stripes(rng: np.random.Generator) -> Array:
    return (_ACROSS * rng.integers(2, 9) % 1 < rng.uniform(0.2, 0.5)).astype(float)


def _dots(rng: np.random.Generator) -> Array:
    count = rng.integers(2, 7)
    return (np.hypot(_ACROSS * count % 1 - 0.5, _DOWN * count % 1 - 0.5) < rng.uniform(0.15, 0.35)).astype(float)


TRAINED: tuple[Pattern, ...] = (_clouds, _checks, _patches, _blots)
UNSEEN: tuple[Pattern, ...] = (_wood, _stripes, _dots)


@dataclass(frozen=True)
class Look:
    """Colours are RGB from 0 to 1."""

    table: NDArray[np.uint8]
    tile: float  # the texture's side, as a share of the arm's size
    table_yaw: float
    arm: Array
    box: Array | None  # of the first loose object; None for its own
    rays: Array  # the direction of the lamp's light
    lamp: Array
    ambient: Array
    shadows: bool
    camera_shift: Array = field(default_factory=lambda: np.zeros(3))  # m
    camera_turn: Array = field(default_factory=lambda: np.zeros(3))  # rad
    zoom: float = 1.0

    @staticmethod
    def plain() -> "Look":
        table = np.array([206, 211, 216]) - 14 * ((np.floor(_ACROSS * 2) + np.floor(_DOWN * 2)) % 2)[..., None]
        arm = np.array([0.95, 0.78, 0.15])
        rays = np.array([0.27, -0.36, -0.89])
        return Look(table.astype(np.uint8), 0.25, 0.0, arm, None, rays, np.full(3, 0.5), np.full(3, 0.42), True)

    @staticmethod
    def random(rng: np.random.Generator, unseen: bool = False) -> "Look":
        """The box is plain and bright, and the table duller. The lamp's bearing is split between the two sets."""

        def colour(saturation: tuple[float, float], value: tuple[float, float]) -> Array:
            return np.array(colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value)))

        patterns = UNSEEN if unseen else TRAINED
        first, second = colour((0, 0.45), (0.15, 1)), colour((0, 0.45), (0.15, 1))
        table = first + patterns[rng.integers(len(patterns))](rng)[..., None] * (second - first) * rng.random() ** 0.5
        bearing = (rng.integers(4) + (rng.random() + unseen) / 2) * np.pi / 2
        slant = rng.uniform(0, 1.0)
        rays = np.array([np.cos(bearing) * np.sin(slant), np.sin(bearing) * np.sin(slant), -np.cos(slant)])
        tint = colour((0, 0.2), (1, 1))
        return Look(
            (255 * table).astype(np.uint8),
            rng.uniform(0.12, 0.8),
            rng.uniform(0, np.pi),
            colour((0, 1), (0.1, 1)),
            colour((0.7, 1), (0.65, 1)),
            rays,
            tint * rng.uniform(0.2, 0.7),
            tint * rng.uniform(0.25, 0.55),
            bool(rng.random() < 0.5),
            rng.uniform(-0.003, 0.003, 3),
            rng.uniform(-0.03, 0.03, 3),
            rng.uniform(0.97, 1.03),
        )
