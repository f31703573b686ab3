"""Converting between instance masks and maps of ids."""

from collections.abc import Sequence

import numpy as np

from cnncli.core.masks import InstanceMask
from cnncli.core.regions import Regions
from cnncli.core.results import Detections
from cnncli.core.strips import Array

MAX_COVERED_FRACTION = 0.8


def paint_masks(masks: Sequence[InstanceMask], ids: Array, size: tuple[int, int]) -> Array:
    """Return a map of each mask's id, and 0 elsewhere. The smaller mask, or else the earlier, is on top."""
    canvas = np.zeros(size, np.min_scalar_type(ids.max(initial=0)))
    for index in sorted(range(len(masks)), key=lambda index: (masks[index].area, index), reverse=True):
        left, top, right, bottom = masks[index].box
        canvas[top:bottom, left:right][masks[index].to_array()] = ids[index]
    return canvas


def find_covered_masks(objects: Detections) -> Array:
    """Return, for each object, whether a better mask of its class covers nearly all of its own."""
    assert objects.masks is not None
    is_covered = np.zeros(len(objects), bool)
    for class_id in np.unique(objects.class_ids):
        indices = np.flatnonzero(objects.class_ids == class_id)
        is_taken = np.zeros(objects.masks[indices[0]].image_size, bool)
        for index in indices:
            left, top, right, bottom = objects.masks[index].box
            pixels, window = objects.masks[index].to_array(), is_taken[top:bottom, left:right]
            is_covered[index] = (
                np.count_nonzero(pixels & window) > MAX_COVERED_FRACTION * objects.masks[index].area
            )
            window |= pixels
    return is_covered


def to_detections(regions: Regions) -> Detections:
    boxes = regions.properties["box"]
    masks = [
        InstanceMask.from_array(regions.get_pixels(index), regions.image_size, left, top)
        for index, (left, top) in enumerate(boxes[:, :2].tolist())
    ]
    labels = np.array(regions.labels, object)
    return Detections(
        boxes.astype(float), np.ones(len(regions)), regions.class_ids, labels, masks=np.array(masks, object)
    )
