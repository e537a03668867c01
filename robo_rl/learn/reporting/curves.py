"""A run's learning curves as a picture. Matplotlib would add a second to a training of ten."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from robo_rl.files import replacing
from robo_rl.learn.run_folder import Metrics

WIDTH, HEIGHT, TOP, BOTTOM = 2600, 800, 130, 690  # pixels, before it is halved to smooth the lines
PANEL, GAP, ROW = 630, 120, 27
INK, GRID = "#222222", "#e2e2e2"


def _colour(index: int) -> str:
    """Hues a golden angle apart, so that any number of them differ."""
    return f"hsl({(210 + 137.5 * index) % 360:.0f},70%,{(38, 55, 28)[index % 3]}%)"


def _ticks(low: float, high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 7 >= high - low)
    return [*takewhile(high.__ge__, (step * index for index in count(math.ceil(low / step))))]


def _panel(
    draw: ImageDraw.ImageDraw, left: int, title: str, x: Sequence[float], lines: Mapping[str, list[float]]
) -> None:
    finite = [value for line in lines.values() for value in line if math.isfinite(value)] or [0.0]
    margin, font = (
        max(0.05 * (max(finite) - min(finite)), 1e-3 * max(1.0, *map(abs, finite))),
        ImageFont.load_default(24),
    )
    low, high, right = min(finite) - margin, max(finite) + margin, left + PANEL

    def place(along: float, value: float) -> tuple[float, float]:
        return left + PANEL * along / x[-1], BOTTOM + (TOP - BOTTOM) * (value - low) / (high - low)

    for tick in _ticks(0.0, x[-1]):
        draw.line([place(tick, low), place(tick, high)], GRID, 2)
        draw.text((place(tick, low)[0], BOTTOM + 12), f"{tick:.4g}", INK, font, "mt")
    for tick in _ticks(low, high):
        draw.line([place(0, tick), place(x[-1], tick)], GRID, 2)
        draw.text((left - 12, place(0, tick)[1]), f"{tick:.4g}", INK, font, "rm")
    draw.rectangle((left, TOP, right, BOTTOM), outline=INK, width=2)
    draw.text((left + PANEL / 2, TOP - 14), title, INK, ImageFont.load_default(28), "mb")
    draw.text((left + PANEL / 2, BOTTOM + 54), "million control steps", INK, font, "mt")
    for index, line in enumerate(lines.values()):
        draw.line([place(*pair) for pair in zip(x, line, strict=True) if math.isfinite(pair[1])], _colour(index), 4)
    # In the order in which the lines end.
    for row, (index, name) in enumerate(sorted(enumerate(lines), key=lambda each: -lines[each[1]][-1])):
        draw.text((right + 20, TOP - 30 + ROW * row), name, _colour(index), font)


def draw_learning_curve(history: Sequence[Metrics], title: str, path: Path) -> None:
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    draw, steps = ImageDraw.Draw(image), [row["steps"] / 1e6 for row in history]
    draw.text((WIDTH / 2, 40), " ".join(title.split()), INK, ImageFont.load_default(32), "mm")
    panels = {
        "reward per step": {"": "reward"},
        "failures per robot-minute": {"": "failures_per_minute"},
        "reward terms": {name.removeprefix("rewards/"): name for name in history[0] if name.startswith("rewards/")},
    }
    for index, (heading, names) in enumerate(panels.items()):
        lines = {label: [row[name] for row in history] for label, name in names.items()}
        _panel(draw, GAP + index * (PANEL + GAP), heading, steps, lines)
    with replacing(path) as partial:
        image.reduce(2).save(partial, compress_level=1)
