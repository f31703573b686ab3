"""What the overlay of `track` adds to boxes: trails, lines, zones and running counts."""

import cv2
import numpy as np

from cnncli.core.pixels import to_rgb
from cnncli.core.results import Detections
from cnncli.core.strips import Array
from cnncli.render.masks import SummaryLine, draw_legend_panel
from cnncli.render.palettes import generate_bright_color
from cnncli.render.summaries import summarize_counts

LINE_COLOR, ZONE_COLOR = (255, 230, 0), (0, 230, 255)
IMAGE_SIDE_PER_LINE_WIDTH = 350


def draw_paths(image: Array, objects: Detections) -> Array:
    """Return a copy of `image` with the trails, zones and lines. An arrow shows each line's forward."""
    assert objects.tally and objects.trails is not None and objects.track_ids is not None
    canvas = to_rgb(image).copy()
    width = max(1, round(canvas[..., 0].size ** 0.5 / IMAGE_SIDE_PER_LINE_WIDTH))

    def to_points(points: Array) -> Array:
        return np.asarray(np.rint(points).clip(-1e6, 1e6), np.int32)

    for trail, track_id in zip(objects.trails, objects.track_ids.tolist(), strict=True):
        cv2.polylines(canvas, [to_points(trail)], False, generate_bright_color(track_id), width, cv2.LINE_AA)
    cv2.polylines(canvas, list(map(to_points, objects.tally.zones)), True, ZONE_COLOR, width, cv2.LINE_AA)
    for line in objects.tally.lines:
        cv2.polylines(canvas, [to_points(line)], False, LINE_COLOR, width, cv2.LINE_AA)
        (dx, dy), middle = line[1] - line[0], line.mean(axis=0)
        tip = middle + np.array([-dy, dx]) / np.hypot(dx, dy) * 14 * width
        start, end = to_points(np.array([middle, tip])).tolist()
        cv2.arrowedLine(canvas, start, end, LINE_COLOR, width, cv2.LINE_AA, tipLength=0.35)
    return canvas


def draw_counts(canvas: Array, objects: Detections) -> None:
    assert objects.tally
    lines = list(map(SummaryLine, summarize_counts(objects.tally.counts)))
    panel = draw_legend_panel(lines, *canvas.shape[:2])
    canvas[: len(panel), : panel.shape[1]] = panel
