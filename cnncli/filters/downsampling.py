"""Downsampling of 8-bit images for the edge detectors."""

import math

import cv2
import numpy as np

from cnncli.core.strips import Array, Strips, get_strip_height
from cnncli.filters.padding import extract_patch


def downsample(image: Array, factor: int) -> Array:
    """Average `factor` x `factor` blocks. Partial blocks are padded with the image's edge."""
    if factor == 1:
        return image
    height, width = (math.ceil(side / factor) for side in image.shape[:2])
    # If the image is thinner than a block, padding equals a larger weight on its last line.
    for axis, side in enumerate(image.shape[:2]):
        if 2 * side <= factor:
            weights = np.append(np.ones(side - 1), factor - side + 1) / factor
            line = np.tensordot(image, weights, (axis, 0)).round().astype(np.uint8)
            length = (width, height)[axis]
            padded = extract_patch(Strips.from_array(line[None]), range(1), range(length * factor), "edge")
            return cv2.resize(padded, (length, 1), interpolation=cv2.INTER_AREA).swapaxes(0, axis).copy()

    def compute_rows(start: int, stop: int) -> Array:
        blocks = extract_patch(
            Strips.from_array(image), range(start * factor, stop * factor), range(width * factor), "edge"
        )
        return cv2.resize(blocks, (width, stop - start), interpolation=cv2.INTER_AREA)

    strip_height = get_strip_height(width * factor**2 // 4)
    return Strips((height, width, *image.shape[2:]), compute_rows, strip_height).to_array()
