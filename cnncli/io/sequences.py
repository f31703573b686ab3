"""Frame sequences of images: a stream, the files of a directory, or the pages of one file."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

from cnncli.core.values import Raster, Timing
from cnncli.io.formats import JPEG, PNG, detect_family
from cnncli.io.frames import (
    DEFAULT_RATE,
    DEFAULT_TICKS_PER_SECOND,
    FrameSequence,
    SourceFrame,
    compute_next_timing,
)
from cnncli.io.read import Reader, peek_metadata

MAX_TICKS_PER_SECOND = 10_000_000


class LazyImage(NamedTuple):
    """An undecoded frame, with whatever timing its file declares."""

    read: Callable[[], Raster]
    start: Fraction | None = None
    duration: Fraction | None = None
    file: str | None = None
    is_still: bool = False  # as for a `SourceFrame`


def is_frame(data: bytes) -> bool:
    """Return whether the first image on a pipe is treated as a frame, before it is known if others follow.

    Only its metadata, or else its format, decides, so that no result depends on arrival times.
    """
    metadata = peek_metadata(data)
    return metadata.is_frame if metadata else detect_family(data) in ("pnm", "npy")


def create_lazy_image(data: bytes, read: Callable[[], Raster], file: str | None = None) -> LazyImage:
    """Pair `read`, which decodes `data`, with the timing in the metadata of `data`."""
    time = metadata.time if (metadata := peek_metadata(data)) else None
    return LazyImage(read, time.start if time else None, time.duration if time else None, file)


def iter_images(data: bytes, reader: Reader) -> Iterable[LazyImage]:
    """Return the frames of one file of a stream. Single-frame formats are decoded lazily, on any thread."""
    is_still_png = PNG.match(data) and data.find(b"acTL", 0, data.find(b"IDAT")) < 0
    if is_still_png or JPEG.match(data) or detect_family(data) != "image":
        return [create_lazy_image(data, functools.partial(reader.read, data))]
    return iter_pages(data, reader)


def iter_pages(data: bytes, reader: Reader) -> Iterator[LazyImage]:
    from cnncli.io.images import decode

    for page in decode.decode_frames(data, reader.is_gray, reader.max_pixels):
        time = page.metadata.time if page.metadata else None
        start, duration = (time.start, time.duration) if time else (None, page.duration or None)
        yield LazyImage(functools.partial(reader.from_samples, page), start, duration)


def to_sequence(
    images: Iterable[LazyImage], rate: Fraction | None, count: int | None = None
) -> FrameSequence:
    """Build a sequence from at least one image. `rate` overrides the images' timing."""

    def iter_frames() -> Iterator[SourceFrame]:
        time: Timing | None = None
        for number, image in enumerate(images):
            if rate or not image.duration:
                time = compute_next_timing(time, None, 1 / (rate or DEFAULT_RATE), is_assumed=not rate)
            else:
                time = compute_next_timing(time, image.start, image.duration)
            yield SourceFrame(number, time, image.read, image.file, image.is_still)

    rest = iter_frames()
    first = next(rest)
    ticks = math.lcm(DEFAULT_TICKS_PER_SECOND, first.time.start.denominator, first.time.duration.denominator)
    time_base = Fraction(1, ticks if ticks <= MAX_TICKS_PER_SECOND else DEFAULT_TICKS_PER_SECOND)
    return FrameSequence(itertools.chain([first], rest), count, 1 / first.time.duration, time_base)
