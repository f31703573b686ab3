"""Checking that an image contains one digit. LeNet-5 confidently predicts a digit for any input."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.strips import Array

CLUTTER_SIDE = 96  # the size to which the writing is downsampled for measuring clutter
STROKE_MARGIN = 0.08  # of the writing's size; a stroke fades out within this distance
GRADIENT_THRESHOLD = 0.07  # of the ink's contrast, across two pixels
MIN_FINE_SIDE = 32  # smaller writing is often broken or blurred, as in MNIST


class Limits(NamedTuple):
    """Thresholds that separate single digits, handwritten or printed, from photos and longer numbers."""

    clutter: float
    component_count: int
    aspect: float  # width over height
    two_glyph_aspect: float  # above this, check for two separate glyphs


FINE_LIMITS, COARSE_LIMITS = Limits(0.08, 5, 1.6, 0), Limits(0.2, 7, 2.4, 1.1)


def check_one_digit(gray: Array, ink: Array, strokes: Array) -> None:
    """Raise InputError for a scene, a word or a longer number.

    `ink` is each pixel's contrast with the background, and `strokes` is the mask of the writing.
    """
    boxes = cv2.connectedComponentsWithStats(strokes.astype(np.uint8))[2][1:, :4]
    _, _, width, height = cv2.boundingRect(strokes.astype(np.uint8))
    limits = COARSE_LIMITS if max(width, height) < MIN_FINE_SIDE else FINE_LIMITS
    aspect = width / height
    if _measure_clutter(gray, strokes, float(np.percentile(ink[strokes], 80))) > limits.clutter:
        reason = "the background is not uniform"
    elif len(boxes) > limits.component_count or (aspect > limits.two_glyph_aspect and _has_two_glyphs(boxes)):
        reason = "it has several separate components"
    elif aspect > limits.aspect:
        reason = "the writing is too wide"
    else:
        return
    raise InputError(
        f"not one digit: {reason}. This model classifies single digits; crop the image, or change -m"
    )


def _has_two_glyphs(boxes: Array) -> bool:
    """Return whether two components of similar height are separate. `boxes` has rows of x, y, w, h."""
    tall = boxes[boxes[:, 3] >= 0.65 * boxes[:, 3].max()]
    for one, other in itertools.combinations(tall, 2):
        overlap = np.minimum(one[:2] + one[2:], other[:2] + other[2:]) - np.maximum(one[:2], other[:2])
        if (overlap < np.minimum(one[2:], other[2:]) * (0.35, 0)).any():  # slanted glyphs overhang
            return True
    return False


def _measure_clutter(gray: Array, strokes: Array, contrast: float) -> float:
    """Return the fraction of background near the writing with a steep gradient, discounting ruled lines."""
    left, top, width, height = cv2.boundingRect(strokes.astype(np.uint8))
    margin = max(width // 8, height // 8, 8)
    scale = CLUTTER_SIDE / max(width, height)
    rows = slice(max(0, top - margin), top + height + margin)
    region = rows, slice(max(0, left - margin), left + width + margin)
    size = [max(3, round(side * min(scale, 1))) for side in gray[region].shape[::-1]]
    background, coverage = (
        cv2.resize(plane[region].astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for plane in (gray, strokes)
    )
    gradients = np.gradient(cv2.GaussianBlur(background, (0, 0), 0.8))
    # An edge that spans the whole width or height is a ruled line or a frame.
    gradient_y, gradient_x = (
        np.minimum(abs(gradient), abs(gradient - np.median(gradient, axis=1 - axis, keepdims=True)))
        for axis, gradient in enumerate(gradients)
    )
    radius = max(3, round(STROKE_MARGIN * min(CLUTTER_SIDE, max(width, height))))
    is_background = cv2.dilate(coverage, np.ones((2 * radius + 1,) * 2)) == 0
    is_steep = 2 * np.hypot(gradient_y, gradient_x) > GRADIENT_THRESHOLD * contrast
    return float(is_steep[is_background].mean()) if is_background.any() else 0.0
