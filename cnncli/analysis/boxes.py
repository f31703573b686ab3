"""Bounding boxes: converting them, and suppressing redundant ones."""

import math
from collections.abc import Sequence

import numpy as np

from cnncli.core.geometry import Box
from cnncli.core.strips import Array

MAX_IOU = 0.4  # with a better box
MIN_PART_COVERAGE, MAX_PART_SCORE_RATIO = 0.9, 0.5
MIN_MEMBER_COVERAGE, MIN_GROUP_FILL = 0.8, 0.6


def to_corners(boxes: Array, extent: Array) -> Array:
    """Convert centers and sizes, as fractions of the width and height in `extent`, to corners in pixels."""
    centers, half_sizes = boxes[:, :2], boxes[:, 2:] / 2
    corners = np.hstack([(centers - half_sizes) * extent, (centers + half_sizes) * extent])
    return corners.round(1) + 0.0  # no -0.0


def to_pixel_box(box: Sequence[float], size: Sequence[int]) -> Box:
    """Return the pixels that `box` touches in an image of `size`, height and width, and at least one."""
    height, width = size
    left = min(max(math.floor(box[0]), 0), width - 1)
    top = min(max(math.floor(box[1]), 0), height - 1)
    right = min(max(math.ceil(box[2]), left + 1), width)
    bottom = min(max(math.ceil(box[3]), top + 1), height)
    return left, top, right, bottom


def compute_areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def intersect_boxes(first: Array, second: Array) -> Array:
    """Return the intersections of two broadcast arrays of boxes. An empty one has x1 <= x0 or y1 <= y0."""
    starts, stops = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([starts, stops], axis=-1)


def compute_ious(first: Array, second: Array) -> Array:
    """Return the intersection over union of each box in `first`, by row, with each in `second`."""
    overlaps = compute_areas(intersect_boxes(first[:, None], second))
    return np.asarray(
        overlaps / np.maximum(compute_areas(first)[:, None] + compute_areas(second) - overlaps, 1e-9)
    )


def choose_windows(boxes: Array, windows: Array) -> Array:
    """Return the index of the first window that contains each box. The last window is the whole image."""
    clipped = intersect_boxes(boxes, windows[-1])[:, None]
    is_inside = (intersect_boxes(clipped, windows) == clipped).all(axis=2)
    return np.asarray(is_inside.argmax(axis=1))


def suppress_boxes(boxes: Array, scores: Array) -> list[int]:
    """Return the indices of one class's boxes that are distinct objects. `scores` must be descending.

    A box is dropped if it repeats a better one, is a part of a much better one, or only groups better ones.
    """
    areas = np.maximum(compute_areas(boxes), 1e-9)
    kept: list[int] = []
    for index, box in enumerate(boxes):
        better, area = boxes[kept], areas[index]
        overlaps = compute_areas(intersect_boxes(box, better))
        is_repeat = overlaps > MAX_IOU * (area + areas[kept] - overlaps)
        is_part = (overlaps > MIN_PART_COVERAGE * area) & (
            scores[index] < MAX_PART_SCORE_RATIO * scores[kept]
        )
        members = better[overlaps > MIN_MEMBER_COVERAGE * areas[kept]]
        is_group = len(members) > 1 and np.ptp(members.reshape(-1, 2), axis=0).prod() > MIN_GROUP_FILL * area
        if not (is_repeat.any() or is_part.any() or is_group):
            kept.append(index)
    return kept
