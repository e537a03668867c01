"""A camera's frames, one for each row of an episode. They stay compressed until one is asked for."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robo_rl.errors import InputError, refusing

Frame = NDArray[np.uint8]  # RGB: row, column, colour
Rows = Sequence[int] | NDArray[np.integer[Any]]
MAX_PIXELS = 4096 * 4096
CODECS = {"JPEG": "mjpeg", "PNG": "png"}  # Pillow's names, and FFmpeg's
JPEG_QUALITY = 90


class Footage(ABC):
    """It holds no open file, so threads and processes may share it."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]:
        """Faster than indexing each row."""

    @abstractmethod
    def at(self, rows: Rows) -> "Footage":
        """Only these rows, which must not descend."""

    @abstractmethod
    def save(self, path: Path, hz: float) -> "Video":
        """Writes an MP4 file. What is compressed already is copied as it is."""

    def __getitem__(self, row: int) -> Frame:
        (frame,) = self.at([row])
        return frame


@dataclass(frozen=True, eq=False)
class Stills(Footage):
    """In memory: the content of JPEG or PNG files, or frames."""

    pictures: Sequence[bytes | Frame]

    def __len__(self) -> int:
        return len(self.pictures)

    def __iter__(self) -> Iterator[Frame]:
        return (decoded(each) if isinstance(each, bytes) else each for each in self.pictures)

    def at(self, rows: Rows) -> "Stills":
        return Stills([self.pictures[row] for row in rows])

    def save(self, path: Path, hz: float) -> "Video":
        import av

        files = [each if isinstance(each, bytes) else as_jpeg(each) for each in self.pictures]
        (kind, (width, height)), *others = {*map(_header, files)}
        if others:
            raise InputError("one camera's images differ in size or format. Save them alike")
        rate = Fraction(hz).limit_denominator(1001)
        with _writing(path) as file, av.open(file, "w", "mp4") as out:
            stream = out.add_mux_stream(CODECS[kind], rate, width=width, height=height)
            stream.time_base = 1 / rate
            for row, content in enumerate(files):
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.is_keyframe = stream, 1 / rate, True
                packet.pts, packet.dts, packet.duration = row, row, 1
                out.mux(packet)
        return Video(path, np.arange(len(self)) / float(rate))


@dataclass(frozen=True, eq=False)
class Video(Footage):
    """Some frames of an MP4 file. It may hold more, as others are needed to decode these."""

    path: Path
    times: NDArray[np.float64]  # of each row's frame, in seconds

    @staticmethod
    def whole(path: Path) -> "Video":
        with _reading(path) as (container, stream):
            stamps = [each.pts for each in container.demux(stream) if each.size and not each.is_discard]
            if not stamps:
                raise ValueError("it has no frames")
            return Video(path, np.sort(stamps) * float(stream.time_base))

    def __len__(self) -> int:
        return len(self.times)

    def __iter__(self) -> Iterator[Frame]:
        if not len(self):
            return
        with _reading(self.path) as (container, stream):
            stamps = self._stamps(stream)
            frames = (frame for packet in _packets(container, stream, stamps[0]) for frame in packet.decode())
            frame = next(frames, None)
            for stamp in stamps:
                while frame is not None and frame.pts < stamp:
                    frame = next(frames, None)
                if frame is None or frame.pts != stamp:
                    raise ValueError(f"it has no frame at {float(stamp * stream.time_base):.3f} s")
                yield np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1))

    def at(self, rows: Rows) -> "Video":
        if (np.diff(times := self.times[list(rows)]) < 0).any():
            raise InputError("the rows of a video must not descend. Sort them")
        return Video(self.path, times)

    def save(self, path: Path, hz: float) -> "Video":
        import av

        with _writing(path) as file, _reading(self.path) as (container, stream):
            stamps = self._stamps(stream)
            onward = _packets(container, stream, stamps[0])
            packets = [*takewhile(lambda each: each.size and each.dts <= stamps[-1], onward)]
            if any(each.is_corrupt for each in packets) or not {*stamps} <= {each.pts for each in packets}:
                raise ValueError("frames are missing")
            start = packets[0].pts
            tick = stream.time_base
            same_ticks = {"video_track_timescale": str(tick.denominator)}
            with av.open(file, "w", "mp4", same_ticks) as out:
                copy = out.add_stream_from_template(stream, opaque=True)
                for packet in [each for each in packets if each.pts >= start]:
                    packet.stream, packet.pts, packet.dts = copy, packet.pts - start, packet.dts - start
                    out.mux(packet)
        return Video(path, (np.array(stamps) - start) * float(tick))

    def codec(self) -> str:
        with _reading(self.path) as (_, stream):
            return str(stream.codec.canonical_name)

    def _stamps(self, stream: Any) -> list[int]:
        """The times in the stream's ticks."""
        return [round(time / stream.time_base) for time in self.times.tolist()]


def _packets(container: Any, stream: Any, stamp: int) -> Iterator[Any]:
    """From the key frame that the frame at `stamp` needs. Where frames are reordered, a seek can land past it."""
    for seconds in (0, 0.25, 1, 10):
        container.seek(max(stamp - int(seconds / stream.time_base), 0), stream=stream)
        first = next(packets := container.demux(stream))
        if first.size and first.pts <= stamp:
            return chain([first], packets)
    raise ValueError("a key frame is missing")


@contextmanager
def _writing(path: Path) -> Iterator[io.BytesIO]:
    """By way of memory, so that a full disk raises an OSError and not one of FFmpeg's."""
    yield (file := io.BytesIO())
    path.write_bytes(file.getbuffer())


@contextmanager
def _reading(path: Path) -> Iterator[tuple[Any, Any]]:
    import av

    limits = {"max_pixels": str(MAX_PIXELS), "threads": "1"}
    damage = (av.FFmpegError, ValueError, IndexError, OverflowError, AttributeError)
    problem = f"video {path} is missing, damaged, or over the limit of {MAX_PIXELS:,} pixels"
    # With the format named, a playlist in disguise cannot make FFmpeg open anything else.
    with (
        refusing(problem, "Copy or download it again", damage),
        av.open(f"file:{path}", "r", "mp4", limits, metadata_errors="ignore") as container,
    ):
        stream = container.streams.video[0]
        stream.codec_context.options = limits
        yield container, stream


def as_jpeg(frame: Frame) -> bytes:
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def decoded(content: bytes) -> Frame:
    with _opened(content) as image:
        return np.array(image.convert("RGB"))


def _header(content: bytes) -> tuple[str, tuple[int, int]]:
    with _opened(content) as image:
        return str(image.format), image.size


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    damage = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
    with refusing("an image is damaged", "Copy or download the dataset again", damage):
        image = Image.open(io.BytesIO(content), formats=[*CODECS])
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"an image is over the limit of {MAX_PIXELS:,} pixels. Scale the dataset's images down")
        yield image
