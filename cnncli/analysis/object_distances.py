"""The distance of the object in each bounding box."""

import numpy as np

from cnncli.core.strips import Array


def measure_distances(boxes: Array, metres: Array, size: tuple[int, int]) -> Array:
    """Return the median distance in the center of each box, whose margins are mostly background.

    `boxes` are in pixels of an image of `size`; the map may have another size. Smaller boxes are excluded
    from larger ones, such as a rider from a horse. The result is NaN for missing or infinite depth.
    """
    scale = np.tile([metres.shape[1] / size[1], metres.shape[0] / size[0]], 2)
    scaled = np.reshape(boxes, (-1, 4)) * scale
    areas = np.prod(scaled[:, 2:] - scaled[:, :2], axis=1)
    return np.array([_measure_box(metres, box, scaled[areas < areas[i]]) for i, box in enumerate(scaled)])


def _measure_box(metres: Array, box: Array, smaller: Array) -> float:
    """Widen the region if `smaller` boxes occlude its center; ignore them if they occlude that too."""
    for margin_fraction, occluders in ((1 / 4, smaller), (1 / 10, smaller), (1 / 4, smaller[:0])):
        margin = (box[2:] - box[:2]) * margin_fraction
        left, top, right, bottom = _round_box(box + np.concatenate([margin, -margin]), metres.shape)
        center = metres[top:bottom, left:right]
        is_visible = np.ones(center.shape, bool)
        for other in occluders:
            x0, y0, x1, y1 = np.maximum(_round_box(other, metres.shape) - [left, top, left, top], 0)
            is_visible[y0:y1, x0:x1] = False
        if is_visible.mean() >= 1 / 4:
            break
    values = center[is_visible & ~np.isnan(center)]
    median = float(np.quantile(values, 0.5, method="lower")) if len(values) else np.inf
    return round(median, 3) if median < np.inf else np.nan


def _round_box(box: Array, shape: tuple[int, ...]) -> Array:
    """Round `box` outward to integer pixels within `shape`, with a size of at least 1x1."""
    last = np.array(shape[::-1]) - 1
    start = np.floor(box[:2]).clip(0, last)
    return np.concatenate([start, np.ceil(box[2:]).clip(start + 1, last + 1)]).astype(int)
