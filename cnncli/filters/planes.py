"""Blurring and sharpening of video in its YUV planes, which have half as many samples as RGB."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from cnncli.core.geometry import Slide
from cnncli.core.planes import BLACK, MAX_CHROMA, NEUTRAL_CHROMA, WHITE, Planes
from cnncli.core.strips import Array, Strips
from cnncli.filters.convolution import Correlation


def create_plane_filter(correlation: Correlation) -> Callable[[Planes], Planes] | None:
    """Return the equivalent filter on planes, or None unless it maps an image to one of equal size.

    Such a filter commutes with the YUV-to-RGB matrix, so the results differ only in rounding and clipping.
    """
    slides = correlation.window.rows, correlation.window.columns
    changes_size = any(slide.stride > 1 or slide.padding != slide.span - 1 for slide in slides)
    if changes_size or not correlation.preserves_image_range:
        return None
    vertical, horizontal = map(_downsample_kernel, slides)
    chroma_kernel = vertical @ correlation.kernel @ horizontal.T
    chroma_filter = Correlation.from_options(chroma_kernel, border=correlation.border)

    def apply(planes: Planes) -> Planes:
        blue = _filter_plane(chroma_filter, planes.blue, NEUTRAL_CHROMA, MAX_CHROMA)
        red = _filter_plane(chroma_filter, planes.red, NEUTRAL_CHROMA, MAX_CHROMA)
        return Planes(_filter_plane(correlation, planes.luma, BLACK, WHITE), blue, red, planes.is_bt601)

    return apply


def _downsample_kernel(slide: Slide) -> Array:
    """Return the matrix that maps the weights along one axis to those for 2x subsampled chroma."""
    offsets = np.arange(slide.size) * slide.dilation - slide.before
    radius = (slide.after + 1) // 2
    mixing = np.zeros((2 * radius + 1, slide.size))
    for pixel in (0, 1):
        mixing[(pixel + offsets) // 2 + radius, np.arange(slide.size)] += 0.5
    return mixing


def _filter_plane(correlation: Correlation, plane: Array, black_level: int, max_level: int) -> Array:
    """`black_level` is the plane's value in a black image, and `max_level` its highest legal value."""
    border: Any = black_level if correlation.border == "zero" else correlation.border
    sums = replace(correlation, border=border).apply(Strips.from_array(plane))
    # cv2.add with 0 rounds and saturates to uint8 in one pass.
    rounded = sums.map(lambda strip: cv2.min(cv2.max(cv2.add(strip, 0, dtype=cv2.CV_8U), BLACK), max_level))
    return rounded.to_array()
