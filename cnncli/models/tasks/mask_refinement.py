"""From SAM's low-resolution logits to a mask of the full-size image."""

import math

import cv2
import numpy as np

from cnncli.core.masks import InstanceMask
from cnncli.core.strips import Array
from cnncli.filters.guided_filter import apply_guided_filter, warp_bilinear

MIN_PART_FRACTION = 0.02  # of the largest connected part; smaller ones are speckles
MAX_HOLE_FRACTION = 0.01  # of the mask's area
MARGIN_CELLS = 4
PIXELS_PER_CELL = 4  # the guided filter's fit needs no finer grid than this
RADIUS_CELLS = 1
EPSILON = 100  # a color variance, on 0..255
LOGIT_RAMP = 4  # the logits within half of this from 0 are uncertain


def remove_speckles(logits: Array, kept_cells: Array, excluded_cells: Array) -> Array:
    """Return `logits` without small parts and holes. Those at the given cells, N x 2 of x and y, stay."""
    logits = logits.copy()
    _, labels, stats, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    areas[0] = 0
    is_speckle = areas < MIN_PART_FRACTION * areas.max()
    is_speckle[[0, *labels[kept_cells[:, 1], kept_cells[:, 0]]]] = False
    logits[is_speckle[labels]] = -LOGIT_RAMP

    max_hole_area = MAX_HOLE_FRACTION * areas.sum()
    _, labels, stats, _ = cv2.connectedComponentsWithStats((logits <= 0).view(np.uint8), connectivity=4)
    is_hole = stats[:, cv2.CC_STAT_AREA] < max_hole_area
    is_hole[[0, *labels[excluded_cells[:, 1], excluded_cells[:, 0]]]] = False
    logits[is_hole[labels]] = LOGIT_RAMP
    return logits


def upsample_mask(logits: Array, image: Array) -> InstanceMask:
    """Threshold `logits`, which cover `image`, at its full size. Only the object's window is computed."""
    height, width = image.shape[:2]
    x, y, column_count, row_count = cv2.boundingRect((logits > 0).view(np.uint8))
    if not column_count:
        return InstanceMask.from_array(np.zeros((1, 1), bool), (height, width))
    cell_width, cell_height = width / logits.shape[1], height / logits.shape[0]
    left = max(0, math.floor((x - MARGIN_CELLS) * cell_width))
    top = max(0, math.floor((y - MARGIN_CELLS) * cell_height))
    right = math.ceil((x + column_count + MARGIN_CELLS) * cell_width)
    bottom = math.ceil((y + row_count + MARGIN_CELLS) * cell_height)
    window = image[top:bottom, left:right]

    cell_side = math.sqrt(cell_width * cell_height)
    step = max(1, cell_side / PIXELS_PER_CELL)  # pixels of the image for one of the fit
    fit_height, fit_width = (math.ceil(side / step) for side in window.shape[:2])
    x_scale, y_scale = window.shape[1] / fit_width / cell_width, window.shape[0] / fit_height / cell_height
    transform = np.array(
        [
            [x_scale, 0, left / cell_width + x_scale / 2 - 0.5],
            [0, y_scale, top / cell_height + y_scale / 2 - 0.5],
        ]
    )
    ramp = (warp_bilinear(logits, transform, (fit_height, fit_width)) / LOGIT_RAMP).clip(-0.5, 0.5)
    refined = apply_guided_filter(ramp, window, max(1, round(RADIUS_CELLS * cell_side / step)), EPSILON)
    return InstanceMask.from_array(
        refined.map(lambda strip: strip > 0).to_array(), (height, width), left, top
    )
