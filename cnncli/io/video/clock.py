"""Normalizing timestamps to start at zero and increase monotonically, as ffmpeg does."""

from fractions import Fraction
from typing import Any

import av

from cnncli.core.values import Timing

MAX_GAP_SECONDS = 10  # in a broadcast format, a longer gap is a discontinuity


def allows_discontinuities(container: Any) -> bool:
    """Return whether the format allows timestamp discontinuities, as a transport stream does."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def get_start_time(container: Any, streams: list[Any]) -> Fraction:
    """Return the timestamp of time zero, in seconds. In a broadcast format, only `streams` count."""
    counted = (
        streams if allows_discontinuities(container) else [*container.streams.video, *container.streams.audio]
    )
    starts = [stream.start_time * stream.time_base for stream in counted if stream.start_time is not None]
    return max(Fraction(0), min(starts, default=Fraction(0)))


class Clock:
    """Assign times to the frames or packets of one stream, in order.

    At a discontinuity, an audio track takes the offset of `reference`, the video's clock, to stay in sync.
    Its times may then decrease slightly.
    """

    def __init__(self, origin: Fraction, is_discontinuous: bool, reference: "Clock | None" = None) -> None:
        self._offset = -origin
        self._is_discontinuous = is_discontinuous
        self._reference = reference
        self._discontinuity_count = 0
        self._previous: Timing | None = None

    @property
    def has_discontinuities(self) -> bool:
        return self._discontinuity_count > 0

    def assign_time(self, timestamp: Fraction | None, duration: Fraction) -> Timing:
        previous, reference = self._previous, self._reference
        start = expected = previous.start + previous.duration if previous else Fraction(0)
        if timestamp is not None:
            start = timestamp + self._offset
            if (
                previous
                and self._is_discontinuous
                and not previous.start < start <= expected + MAX_GAP_SECONDS
            ):
                self._discontinuity_count += 1
                if reference and reference._discontinuity_count == self._discontinuity_count:
                    self._offset = reference._offset
                else:
                    self._offset = expected - timestamp
                start = timestamp + self._offset
            elif previous and start <= previous.start:
                start = expected
        self._previous = Timing(start, duration)
        return self._previous
