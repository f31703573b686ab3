"""Value ranges that are stable from frame to frame. Scaling each frame independently would flicker."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from cnncli.core.errors import InputError
from cnncli.core.parallel import map_parallel
from cnncli.core.ranges import RANGE_SMOOTHING, Range
from cnncli.core.values import Kind, Raster
from cnncli.io.frames import SourceFrame
from cnncli.pipeline.opening import raise_error
from cnncli.render.draw import get_default_range

WIDENING_KINDS = (Kind.IMAGE, Kind.MAGNITUDE, Kind.SIGNED)  # each can represent the previous ones


def stabilize_input_range(frames: Iterator[SourceFrame]) -> tuple[Raster | None, Iterator[SourceFrame]]:
    """Return the first decodable raster, and all frames, whose estimated range never narrows."""
    head = []
    for frame in frames:
        decoded, raster = _decode(frame)
        head.append(decoded)
        if raster:
            rest = _widen_range(raster, frames) if raster.is_range_estimated else frames
            return raster, itertools.chain(head, rest)
    return None, iter(head)


def _decode(frame: SourceFrame) -> tuple[SourceFrame, Raster | None]:
    """Return a frame that holds its decoded raster or its error, and that raster."""
    try:
        raster = frame.read()
    except InputError as error:
        return frame._replace(read=functools.partial(raise_error, error)), None
    return _attach_raster(frame, raster), raster


def _widen_range(widest: Raster, frames: Iterator[SourceFrame]) -> Iterator[SourceFrame]:
    for frame, raster in map_parallel(_decode, frames):
        is_estimated = (
            raster and raster.is_range_estimated and {raster.kind, widest.kind} <= {*WIDENING_KINDS}
        )
        if raster and raster.range and widest.range and is_estimated:
            kind = max(raster.kind, widest.kind, key=WIDENING_KINDS.index)
            widest = replace(raster, kind=kind, range=raster.range.merge(widest.range))
            frame = _attach_raster(frame, widest)
        yield frame


def _attach_raster(frame: SourceFrame, raster: Raster) -> SourceFrame:
    return frame._replace(read=lambda: raster)


class RangeSmoother:
    """A moving average of the display range of a video's results, which must arrive in order."""

    def __init__(self) -> None:
        self._smoothed: Range | None = None

    def update(self, result: Raster) -> Range | None:
        """Return the display range of `result`, or None for its default, as for a still or an image."""
        if result.context.time is None or result.kind in (Kind.IMAGE, Kind.MASK, Kind.LABELS):
            return None
        if result.range and not result.is_metres:
            return result.range
        current = get_default_range(result)
        self._smoothed = (self._smoothed or current).interpolate(current, RANGE_SMOOTHING)
        if result.is_metres:  # a clipped distance would be read back as a wrong one
            self._smoothed = self._smoothed.merge(current)
        return self._smoothed
