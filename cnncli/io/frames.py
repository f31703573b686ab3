"""Multi-frame inputs and their timing."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from cnncli.core.errors import InputError
from cnncli.core.planes import Planes
from cnncli.core.values import Raster, Timing

DEFAULT_RATE = Fraction(25)
DEFAULT_TICKS_PER_SECOND = 90_000  # the default time base of a video


class SourceFrame(NamedTuple):
    number: int  # zero-based index in the input
    time: Timing
    read: Callable[[], Raster]  # the thread-safe part of decoding
    file: str | None = None  # set if the frame is a separate file
    is_still: bool = False  # whether the result must equal that of a single image
    planes: Callable[[], Planes | None] = lambda: None  # an alternative to `read` for YUV frames

    def add_error_context(self, error: InputError) -> InputError:
        """Return `error` prefixed with the frame's name, unless the frame may be the only image."""
        name = self.file or f"frame {self.number}"
        return InputError(str(error) if self.is_still else f"{name}: {error}")


@dataclass(frozen=True)
class FrameSequence:
    frames: Iterator[SourceFrame]
    count: int | None = None
    rate: Fraction = DEFAULT_RATE
    time_base: Fraction = Fraction(1, DEFAULT_TICKS_PER_SECOND)
    pixel_aspect: Fraction | None = None
    origin: Fraction = Fraction(0)  # the source timestamp of time zero, in seconds

    def subsample(self, step: int, read_ahead: bool) -> "FrameSequence":
        """Take frames 0, `step` and so on. Each keeps its number and start, and lasts until the next.

        With `read_ahead`, the skipped frames are read first, so that the last one ends when the input does.
        """

        def iter_frames() -> Iterator[SourceFrame]:
            for frame in self.frames:
                start = frame.time.start
                skipped = itertools.islice(self.frames, step - 1)
                if read_ahead:
                    last = deque(itertools.chain([frame], skipped), maxlen=1)[0].time
                    yield frame._replace(time=Timing(start, last.start + last.duration - start))
                else:
                    yield frame._replace(time=Timing(start, step * frame.time.duration))
                    deque(skipped, maxlen=0)

        return self if step == 1 else replace(self, frames=iter_frames(), rate=self.rate / step)


def compute_next_timing(
    previous: Timing | None, start: Fraction | None, duration: Fraction, is_assumed: bool = False
) -> Timing:
    """Return a frame's timing. It follows `previous` directly if `start` is missing or not increasing."""
    if previous and (start is None or start <= previous.start):
        start = previous.start + previous.duration
    return Timing(start or Fraction(0), duration, is_assumed)
