"""Soft alpha, transparency and blurring, on arrays."""

import math

import cv2
import numpy as np

from cnncli.core.colors import Color
from cnncli.core.geometry import Box
from cnncli.core.pixels import to_rgb
from cnncli.core.strips import Array, Strips
from cnncli.filters.guided_filter import apply_guided_filter

IMAGE_SIDE_PER_ALPHA_RADIUS = 600
ALPHA_EPSILON = 25  # a color variance, on 0..255
ALPHA_CONTRAST = 1.3  # clips the filter's faint halo
OBJECT_SIDE_PER_SIGMA, IMAGE_SIDE_PER_SIGMA, MIN_SIGMA = 6, 40, 3
BLUR_MARGIN, MIN_BLUR_MARGIN = 0.06, 3  # of an object's side; in pixels


def compute_soft_alpha(image: Array, is_object: Array, full_size: tuple[int, int]) -> Array:
    """Return 8-bit alpha that follows the edges of `image` near the outline, and else equals the mask."""
    alpha: Array = is_object * np.uint8(255)
    radius = max(2, round(math.sqrt(math.prod(full_size)) / IMAGE_SIDE_PER_ALPHA_RADIUS))
    left, top, width, height = cv2.boundingRect(alpha)
    if not width:
        return alpha
    padding = 3 * radius
    window = np.s_[
        max(0, top - padding) : top + height + padding, max(0, left - padding) : left + width + padding
    ]
    hard = alpha[window]
    step = max(1, radius // 2)
    small = _downsample(hard, step).astype(np.float32) - 127.5
    filtered = apply_guided_filter(small, image[window], round(radius / step), ALPHA_EPSILON)
    soft = filtered.map(lambda strip: (strip * ALPHA_CONTRAST + 128).clip(0, 255).astype(np.uint8)).to_array()
    is_near_outline = cv2.morphologyEx(hard, cv2.MORPH_GRADIENT, np.ones((2 * radius + 1,) * 2, np.uint8)) > 0
    np.copyto(hard, soft, where=is_near_outline)
    return alpha


def apply_alpha(
    image: Array, own_alpha: Array | None, opacity: Array | None, background: Color | None
) -> Strips:
    """Return RGBA, or RGB over `background`. Transparent pixels are zeroed, so the file does not leak them.

    `own_alpha` is the image's opacity before it was composited over white.
    """

    def compute_rows(start: int, stop: int) -> Array:
        colors = to_rgb(image[start:stop])
        alpha = np.full(colors.shape[:2], 255, np.uint8) if opacity is None else opacity[start:stop]
        if own_alpha is not None:
            own = own_alpha[start:stop]
            colors = 255 - (255 - colors) * (255 / np.maximum(own, 1))[..., None]
            alpha = cv2.multiply(alpha, own, scale=1 / 255)
        if colors.dtype != np.uint8:
            colors = np.rint(colors).clip(0, 255).astype(np.uint8)
        if background:
            return _blend(colors, np.full_like(colors, background), alpha)
        rgba = np.dstack([colors, alpha])
        return cv2.copyTo(rgba, alpha, np.zeros_like(rgba))

    return Strips((*image.shape[:2], 3 if background else 4), compute_rows)


def blur_object(canvas: Array, box: Box, mask: Array | None) -> None:
    """Blur `box`, or the `mask` in it, in place. The strength and the margin follow the object's size."""
    left, top, right, bottom = box
    side = math.sqrt((right - left) * (bottom - top))
    margin = max(MIN_BLUR_MARGIN, round(BLUR_MARGIN * side))
    window_left, window_top = max(0, left - 3 * margin), max(0, top - 3 * margin)
    window = canvas[window_top : bottom + 3 * margin, window_left : right + 3 * margin]
    shape = np.zeros(window.shape[:2], np.uint8)
    shape[top - window_top : bottom - window_top, left - window_left : right - window_left] = (
        255 if mask is None else mask * np.uint8(255)
    )

    # The weight is 1 within the margin, and fades over as much again.
    step = margin / MIN_BLUR_MARGIN
    distances = cv2.distanceTransform((_downsample(shape, step) == 0).view(np.uint8), cv2.DIST_L2, 5)
    weights = ((2 - distances / MIN_BLUR_MARGIN).clip(0, 1) * 255).astype(np.uint8)
    alpha = np.maximum(cv2.resize(weights, shape.shape[::-1]), shape)
    sigma = max(MIN_SIGMA, side / OBJECT_SIDE_PER_SIGMA)
    blurred = cv2.resize(_blur_downsampled(window, sigma), shape.shape[::-1], interpolation=cv2.INTER_CUBIC)
    window[...] = _blend(blurred, window, alpha)


def blur_background(image: Array, opacity: Array) -> Array:
    """Blur where `opacity` is 0. The objects' own colors are left out of the blur, or they would glow."""
    sigma = max(MIN_SIGMA, math.sqrt(opacity.size) / IMAGE_SIDE_PER_SIGMA)
    weights = to_rgb(255 - opacity)
    weighted_sum, weight_sum = (
        _blur_downsampled(array, sigma, np.float32)
        for array in (cv2.multiply(image, weights, scale=1 / 255), weights)
    )
    small = (255 * weighted_sum / np.maximum(weight_sum, 1e-3)).clip(0, 255).astype(np.uint8)
    return _blend(image, cv2.resize(small, opacity.shape[::-1], interpolation=cv2.INTER_CUBIC), opacity)


def _blur_downsampled(image: Array, sigma: float, dtype: type = np.uint8) -> Array:
    """Return a small Gaussian-blurred copy. Downsampling first is fast, and discards the detail for good."""
    return cv2.GaussianBlur(
        _downsample(image, sigma / 3).astype(dtype), (0, 0), 3, borderType=cv2.BORDER_REFLECT
    )


def _downsample(image: Array, step: float) -> Array:
    size = math.ceil(image.shape[1] / step), math.ceil(image.shape[0] / step)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _blend(front: Array, back: Array, alpha: Array) -> Array:
    weights = alpha * np.float32(1 / 255)
    return cv2.blendLinear(front, back, weights, 1 - weights)
