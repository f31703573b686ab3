"""Normalizing an image of a digit to MNIST's format: light on dark, 20 pixels, centered by mass."""

from typing import Any

import cv2
import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.geometry import Box, Sides
from cnncli.core.pixels import to_gray
from cnncli.core.strips import Array
from cnncli.models.preprocessing.digit_check import check_one_digit

CANVAS_SIDE, MNIST_SIDE, BOX_SIDE = 32, 28, 20
WORKING_SIDE = 1000
MIN_STROKE_WIDTH = 1.9  # in pixels of the box; MNIST's are about 2.5
SMALL_SIDE = 64  # an image up to this size is assumed to contain only the digit
MAX_STROKE_FRACTION = 0.45  # of the image's longer side
NOISE_FACTOR = 2.5  # noise peaks at this multiple of the median contrast
MIN_CONTRAST = 16
MIN_AREA_FRACTION = 0.1  # of the largest component; smaller components are noise


def preprocess_digit(image: Array, is_checked: bool) -> Array:
    """Return a 1 x 1 x 32 x 32 tensor in 0..1. If `is_checked`, raise unless `image` is one digit."""
    is_row = image.shape == (1, 28 * 28)  # a row of MNIST's CSV format
    return _extract_digit(image.reshape(28, 28) if is_row else image, is_checked)[0][None, None]


def extract_mnist_frame(image: Array, is_checked: bool) -> tuple[Array, Box]:
    """Return the digit as MNIST has it, 28 x 28 on 0..255, and the region of `image` that this covers."""
    if image.shape == (1, MNIST_SIDE**2):
        image = image.reshape(MNIST_SIDE, MNIST_SIDE)
    if is_mnist_frame(image):
        return image, (0, 0, MNIST_SIDE, MNIST_SIDE)
    canvas, (left, top, right, bottom) = _extract_digit(image, is_checked)
    margin = (CANVAS_SIDE - MNIST_SIDE) // 2
    inset = round(margin * (right - left) / CANVAS_SIDE)
    return 255 * canvas[margin:-margin, margin:-margin], (
        left + inset,
        top + inset,
        right - inset,
        bottom - inset,
    )


def is_mnist_frame(image: Array) -> bool:
    """Return whether `image` is light on black, fits the box, and is centered by mass."""
    if image.shape != (MNIST_SIDE, MNIST_SIDE) or image.max() < 128:
        return False
    moments = cv2.moments(image.astype(np.float32))
    offset = max(abs(moments[key] / moments["m00"] - MNIST_SIDE / 2) for key in ("m10", "m01"))
    side = max(cv2.boundingRect((image > 0).view(np.uint8))[2:])
    return bool(offset <= 1 and BOX_SIDE - 2 <= side <= BOX_SIDE)


def locate_digit(image: Array) -> Box:
    """Return the region of `image` that the output of `preprocess_digit` covers."""
    return _extract_digit(image, is_checked=False)[1]


def _extract_digit(image: Array, is_checked: bool) -> tuple[Array, Box]:
    gray: Array = to_gray(image).astype(np.float32)
    if min(gray.shape) < 4:
        raise InputError(f"{gray.shape[1]}x{gray.shape[0]} is too small to contain a digit")
    if (scale := WORKING_SIDE / max(gray.shape)) < 1:
        size = [max(1, round(side * scale)) for side in gray.shape[::-1]]
        gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA)
    ink = _extract_ink(gray)
    strokes = _find_strokes(ink)
    if is_checked:
        check_one_digit(gray, ink, strokes)
    cropped, corner = _crop_strokes(ink, strokes)
    thickened = _thicken_strokes(cropped)
    canvas, offset = _center_digit(_fit_to_box(thickened))
    step = max(thickened.shape) / BOX_SIDE  # source pixels per canvas pixel
    start = np.subtract(corner, (len(thickened) - len(cropped)) / 2) - np.multiply(offset, step)
    bounds = np.r_[start, start + CANVAS_SIDE * step] / min(scale, 1)
    top, left, bottom, right = np.rint(bounds).astype(int).tolist()
    return canvas, (left, top, right, bottom)


def _extract_ink(gray: Array) -> Array:
    """Return each pixel's contrast with the background."""
    height, width = gray.shape
    kernel = np.ones((round(MAX_STROKE_FRACTION * max(height, width)) | 1,) * 2, np.uint8)

    def subtract_background(background: Any) -> Array:
        difference = gray - background
        return np.asarray(difference if difference.max() > -difference.min() else -difference)

    # If the digit fills the image, only the corners are background, or the border of a small image.
    border = np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]])
    is_small = max(height, width) <= SMALL_SIDE
    background = np.median(border if is_small else gray[:: height - 1, :: width - 1])
    contrast = subtract_background(background)
    has_flat_border = is_small and np.median(np.abs(border - background)) < 1
    if has_flat_border or _is_filling_digit(contrast > contrast.max() / 2):
        return np.asarray(contrast)

    # On a page, any region wider than a stroke is background, regardless of illumination.
    center = gray[height // 8 : height - height // 8, width // 8 : width - width // 8]
    contrast = subtract_background(np.median(center))
    ink = contrast - cv2.dilate(cv2.erode(contrast, kernel, borderValue=float(np.median(contrast))), kernel)
    return ink if is_small else _remove_ruled_lines(ink, contrast, kernel)


def _is_filling_digit(mask: Array) -> bool:
    """Return whether `mask` is one large digit, and not a solid shape such as a page on a desk."""
    if mask.mean() < 0.2:
        return False
    hull = cv2.convexHull(cv2.findNonZero(mask.astype(np.uint8)))
    return bool(mask.sum() < 0.85 * cv2.contourArea(hull))


def _find_strokes(ink: Array) -> Array:
    """Return the mask of the writing, without noise and without a form field's frame."""
    if ink.max() < MIN_CONTRAST:
        raise InputError("the image is blank, so it has no digit; for an array, check --input-range")
    ink = (ink / ink.max()).clip(0, 1)

    threshold, _ = cv2.threshold((255 * ink).astype(np.uint8), 0, 255, cv2.THRESH_OTSU)
    threshold = max(threshold / 255, NOISE_FACTOR * float(np.median(ink)))
    _, components, stats, _ = cv2.connectedComponentsWithStats((ink > min(threshold, 0.8)).astype(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA] * (np.arange(len(stats)) > 0)
    for label in np.flatnonzero(areas >= MIN_AREA_FRACTION * areas.max()):
        if _is_frame(components == label) and np.count_nonzero(areas) > 1:
            areas[label] = 0
    return np.asarray((areas >= MIN_AREA_FRACTION * areas.max())[components.astype(int)])


def _crop_strokes(ink: Array, strokes: Array) -> tuple[Array, Sides]:
    """Return the ink in 0..1, cropped to the strokes, and the crop's top and left offsets."""
    # Dilating keeps the strokes' antialiased edges, but still excludes the background noise.
    mask = cv2.dilate(strokes.astype(np.uint8), np.ones((3, 3)))
    ink = (ink / np.percentile(ink[strokes], 80)).clip(0, 1) * mask
    left, top, width, height = cv2.boundingRect((ink > 0).astype(np.uint8))
    return np.asarray(ink[top : top + height, left : left + width], np.float32), (top, left)


def _remove_ruled_lines(ink: Array, contrast: Array, kernel: Array) -> Array:
    """Remove ruled lines, and the desk or frame around the page. A tight crop has neither."""
    margin = len(kernel)
    padded = cv2.copyMakeBorder(contrast, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    top_hat = cv2.morphologyEx(padded, cv2.MORPH_TOPHAT, kernel)[margin:-margin, margin:-margin]
    bounds = cv2.boundingRect((top_hat > ink.max() / 2).astype(np.uint8))
    if (bounds[3] > 0.8 * len(ink) and bounds[2] < 0.95 * ink.shape[1]) or top_hat.max() < MIN_CONTRAST:
        return ink
    row_medians = np.median(top_hat, axis=1, keepdims=True)
    line_kernel = np.ones((len(ink) // 25 | 1, 1), np.uint8)
    ruled_lines = row_medians - cv2.morphologyEx(row_medians, cv2.MORPH_OPEN, line_kernel)
    cleaned = (top_hat - ruled_lines).clip(min=0)
    if ruled_lines.max() > MIN_CONTRAST:  # join the strokes that a ruled line crossed
        cleaned = cv2.morphologyEx(cleaned, cv2.MORPH_CLOSE, np.ones((len(ink) // 50 | 1, 1), np.uint8))
    return np.asarray(cleaned if cleaned.max() >= MIN_CONTRAST else ink)


def _is_frame(mask: Array) -> bool:
    """Return whether `mask` follows all four sides of its bounding box, which no digit does."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    crop, margin = mask[top : top + height, left : left + width], max(2, min(width, height) // 12)
    sides = (crop[:margin].any(0), crop[-margin:].any(0), crop[:, :margin].any(1), crop[:, -margin:].any(1))
    return min(width, height) > CANVAS_SIDE and all(side.mean() > 0.95 for side in sides)


def _thicken_strokes(ink: Array) -> Array:
    """Dilate strokes that would be thinner than `MIN_STROKE_WIDTH` after downsampling."""
    solid = (ink > 0.5).astype(np.uint8)
    contours, _ = cv2.findContours(solid, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    stroke_width = 2 * int(solid.sum()) / max(1.0, sum(cv2.arcLength(contour, True) for contour in contours))
    radius = round((MIN_STROKE_WIDTH * max(ink.shape) / (BOX_SIDE - MIN_STROKE_WIDTH) - stroke_width) / 2)
    if radius > 0:
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        ink = cv2.dilate(np.pad(ink, radius), kernel)
    return ink


def _fit_to_box(ink: Array) -> Array:
    """Scale the longer side to `BOX_SIDE`."""
    size = [max(1, round(side * BOX_SIDE / max(ink.shape))) for side in ink.shape[::-1]]
    interpolation = cv2.INTER_AREA if max(ink.shape) > BOX_SIDE else cv2.INTER_LINEAR
    return cv2.resize(ink, size, interpolation=interpolation)


def _center_digit(digit: Array) -> tuple[Array, Sides]:
    """Return the canvas with `digit` centered by mass, and the digit's top and left offsets."""
    canvas = np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.float32)
    slices = []
    for axis, side in enumerate(digit.shape):
        center = np.average(np.arange(side), weights=digit.sum(axis=1 - axis))
        start = int(np.clip(round(CANVAS_SIDE / 2 - center), 0, CANVAS_SIDE - side))
        slices.append(slice(start, start + side))
    canvas[tuple(slices)] = digit
    return canvas, (slices[0].start, slices[1].start)
