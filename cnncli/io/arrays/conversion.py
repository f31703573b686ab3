"""Inferring the kind and range of an array that has no metadata."""

import numpy as np
from numpy.typing import ArrayLike

from cnncli.core.pixels import as_pixels
from cnncli.core.ranges import BYTE_RANGE, HALF_LEVEL, Range, estimate_range, round_range
from cnncli.core.strips import Strips
from cnncli.core.values import EIGHT_BITS, FLOATS, Kind, Raster, Storage


def to_raster(array: ArrayLike) -> Raster:
    """An array is an image if it is gray or RGB, and its values lie between 0 and 255 or it is uint16."""
    pixels = as_pixels(array)
    values = Strips.from_array(pixels)
    is_rgb = values.channels == 3
    is_uint16 = getattr(array, "dtype", None) == np.uint16
    may_be_image = is_rgb or values.channels == 1
    if pixels.dtype == np.uint8:
        kind, storage = (Kind.IMAGE, EIGHT_BITS) if may_be_image else (Kind.MAGNITUDE, FLOATS)
        return Raster(values, kind, storage=storage, is_rgb=is_rgb)

    (low, high), used_range = estimate_range(pixels)
    peak = round_range(Range(0, max(high, -low))).high
    if low < -high * HALF_LEVEL:
        return Raster(values, Kind.SIGNED, Range(-peak, peak), is_range_estimated=True, is_rgb=is_rgb)
    if not (may_be_image and (is_uint16 or peak <= BYTE_RANGE.high)):
        return Raster(values, Kind.MAGNITUDE, Range(0, peak), is_range_estimated=True, is_rgb=is_rgb)
    storage = Storage("uint16") if is_uint16 else FLOATS
    return Raster(values, Kind.IMAGE, used_range, is_range_estimated=True, storage=storage, is_rgb=is_rgb)
