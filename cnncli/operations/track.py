"""`track`: follows the objects of `detect`. The work is in the ordered stage, `pipeline/tracking.py`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cnncli.core.errors import UsageError
from cnncli.core.frame import Frame
from cnncli.core.parsing import parse_coordinates
from cnncli.core.results import Detections
from cnncli.core.strips import Array
from cnncli.operations.base import Operation
from cnncli.operations.detect import Detect
from cnncli.options.analysis import LINE_METAVAR, ZONE_METAVAR, TrackOptions


@dataclass(frozen=True, eq=False)
class TrackObjects(Operation):
    lines: list[Array]
    zones: list[Array]

    result_type = Detections
    is_stateful = is_tracker = True
    title = "tracks"

    def apply(self, frames: Sequence[Frame]) -> list[Frame]:
        return list(frames)


def enable_candidates(detect: Operation, min_score: float | None) -> Operation:
    """`min_score` is checked only if the network runs, since a file's scores may have any scale."""
    assert isinstance(detect, Detect)
    return replace(detect, is_tracked=True, min_score=min_score)


def build(options: TrackOptions) -> TrackObjects:
    lines = parse_coordinates("--line", options.line, LINE_METAVAR)
    for x0, y0, x1, y1 in lines:
        if (x0, y0) == (x1, y1):
            raise UsageError(f"--line {x0:g},{y0:g},{x1:g},{y1:g}: expected two different points")
    zones = parse_coordinates("--zone", options.zone, ZONE_METAVAR)
    return TrackObjects(
        [np.reshape(line, (2, 2)) for line in lines], [np.reshape(zone, (-1, 2)) for zone in zones]
    )
