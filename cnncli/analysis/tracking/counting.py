"""Counting tracks: by class, across lines, and inside zones."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from cnncli.analysis.boxes import compute_areas
from cnncli.core.results import Detections, Tally
from cnncli.core.strips import Array

HYSTERESIS = 0.25  # of a box's size: how far its center must pass a line
TRAIL_POINTS = 40
MAX_IDLE_FRAMES = 1000  # after which a track's history is dropped

Point = tuple[float, float]


@dataclass
class TrackHistory:
    trail: deque[Point] = field(default_factory=lambda: deque(maxlen=TRAIL_POINTS))
    frame_index: int = 0
    sides: dict[int, bool] = field(default_factory=dict)  # by line: whether it was last clearly to the right
    has_hit_segment: dict[int, bool] = field(default_factory=dict)  # by line, at its last change of side
    visited_zones: set[int] = field(default_factory=set)


class TrackCounter:
    def __init__(self, lines: Sequence[Array], zones: Sequence[Array]) -> None:
        """Each line is 2 x 2, and each zone N x 2, of x and y."""
        self._lines, self._zones = lines, zones
        self._histories: dict[int, TrackHistory] = {}
        self._frame_count = 0
        self._class_counts = Counter[str]()
        self._line_counts = [{"forward": 0, "backward": 0} for _ in lines]
        self._zone_counts = [{"inside": 0, "total": 0} for _ in zones]

    @property
    def json_fields(self) -> dict[str, Any]:
        return {
            "counts": dict(self._class_counts.most_common()),
            "lines": list(map(dict, self._line_counts)),
            "zones": list(map(dict, self._zone_counts)),
        }

    def update(self, objects: Detections) -> Detections:
        """Count a frame's tracked `objects`, and return them with their trails and the counts so far."""
        assert objects.track_ids is not None
        self._frame_count += 1
        for counts in self._zone_counts:
            counts["inside"] = 0
        trails = np.empty(len(objects), object)
        centers = objects.boxes.reshape(-1, 2, 2).mean(axis=1).tolist()
        margins = HYSTERESIS * compute_areas(objects.boxes) ** 0.5
        for index, track_id in enumerate(objects.track_ids.tolist()):
            if track_id not in self._histories:
                self._histories[track_id] = TrackHistory()
                self._class_counts[objects.labels[index]] += 1
            history = self._histories[track_id]
            history.frame_index = self._frame_count
            history.trail.append(tuple(centers[index]))
            trails[index] = tuple(history.trail)
            self._count_crossings(history, margins[index])
            self._count_visits(history)
        if self._frame_count % MAX_IDLE_FRAMES == 0:
            oldest = self._frame_count - MAX_IDLE_FRAMES
            self._histories = {
                id: entry for id, entry in self._histories.items() if entry.frame_index > oldest
            }
        return replace(objects, trails=trails, tally=Tally(self._lines, self._zones, self.json_fields))

    def _count_crossings(self, history: TrackHistory, margin: float) -> None:
        for index, line in enumerate(self._lines):
            position, offset = _project(history.trail[-1], line)
            if len(history.trail) > 1:
                last_position, last_offset = _project(history.trail[-2], line)
                if (last_offset > 0) != (offset > 0):
                    crossing = position + (last_position - position) * offset / (offset - last_offset)
                    history.has_hit_segment[index] = 0 <= crossing <= 1
            is_right = offset > 0
            if abs(offset) > margin and history.sides.setdefault(index, is_right) != is_right:
                history.sides[index] = is_right
                if history.has_hit_segment[index]:
                    self._line_counts[index]["forward" if is_right else "backward"] += 1

    def _count_visits(self, history: TrackHistory) -> None:
        for index, (zone, counts) in enumerate(zip(self._zones, self._zone_counts, strict=True)):
            if cv2.pointPolygonTest(zone.astype(np.float32), history.trail[-1], False) >= 0:
                counts["inside"] += 1
                counts["total"] += index not in history.visited_zones
                history.visited_zones.add(index)


def _project(point: Point, line: Array) -> tuple[float, float]:
    """Return how far `point` is along `line`, from 0 to 1, and how many pixels to its right on the screen."""
    (x, y), (dx, dy) = (point - line[0]).tolist(), (line[1] - line[0]).tolist()
    squared_length = dx**2 + dy**2
    return (x * dx + y * dy) / squared_length, (y * dx - x * dy) / squared_length**0.5
