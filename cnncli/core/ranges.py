"""Estimating the black and white levels of an array that declares none."""

import functools
from typing import NamedTuple

import numpy as np

from cnncli.core.strips import Array, Strips

DEFAULT_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of float images, and of sensors with 8 to 16 bits
HALF_LEVEL = 1 / 510  # of an 8-bit image, as a fraction of its range
MIN_COVERAGE = 1 / 8  # the fraction of a candidate range that the values must span
MIN_ROWS_TRIMMED, MAX_ROWS = 16, 50_000  # the rows of a taller array are grouped
RANGE_SMOOTHING = 0.05  # smoothing factor: the fraction by which a video's range moves towards each frame's


class Range(NamedTuple):
    low: float
    high: float

    @property
    def span(self) -> float:
        return self.high - self.low

    def divide(self, divisor: float) -> "Range":
        return Range(self.low / divisor, self.high / divisor)

    def interpolate(self, other: "Range", fraction: float) -> "Range":
        return Range(*(start + fraction * (end - start) for start, end in zip(self, other, strict=True)))

    def merge(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


UNIT_RANGE, BYTE_RANGE = Range(0.0, 1.0), Range(0.0, 255.0)


class RangeEstimate(NamedTuple):
    extent: Range  # of the finite values; (0, 0) if there are none
    used: Range  # the estimated black and white levels


def estimate_range(values: Array) -> RangeEstimate:
    """Return the extent of `values`, and their black and white levels without outliers such as hot pixels.

    Outliers are detected by trimming the 1% of rows with the most extreme values.
    """
    row_extents = functools.partial(_compute_row_extents, group_size=1 + len(values) // MAX_ROWS)
    lows, highs = np.sort(np.concatenate(list(Strips.from_array(values).map_strips(row_extents)), axis=1))
    if lows[0] > highs[-1]:
        return RangeEstimate(Range(0.0, 0.0), UNIT_RANGE)
    extent = Range(float(lows[0]), float(highs[-1]))
    full_range = round_range(extent)
    row_count = np.count_nonzero(np.isfinite(lows))
    trim_count = 1 + row_count // 100 if row_count >= MIN_ROWS_TRIMMED else 0
    if lows[trim_count] < highs[-1 - trim_count]:
        trimmed_range = round_range(Range(float(lows[trim_count]), float(highs[-1 - trim_count])))
        if trimmed_range in (UNIT_RANGE, BYTE_RANGE) or trimmed_range.span < full_range.span * MIN_COVERAGE:
            return RangeEstimate(extent, trimmed_range)
    return RangeEstimate(extent, full_range)


def round_range(extent: Range) -> Range:
    """Return 0 to one of DEFAULT_WHITES, else 0 to `extent.high`, else `extent`: the first that fits."""
    low, high = extent
    white = next((white for white in DEFAULT_WHITES if high <= white * (1 + HALF_LEVEL)), high)
    for upper in (white, high):
        is_covered = low == high or extent.span >= upper * MIN_COVERAGE
        if upper > 0 and low >= -upper * HALF_LEVEL and is_covered:
            return Range(0.0, float(upper))
    return extent if low < high else Range(low, 0.0)


def _compute_row_extents(strip: Array, group_size: int) -> Array:
    """Return the finite minimum and maximum of each group of `group_size` rows, as 2 x groups."""
    values, starts = strip.ravel(), np.arange(0, strip.size, group_size * strip[0].size)
    extents = np.array([np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)], float)
    if np.isfinite(extents).all():
        return extents
    is_finite = np.isfinite(values)
    lows, highs = np.where(is_finite, values, np.inf), np.where(is_finite, values, -np.inf)
    return np.array([np.minimum.reduceat(lows, starts), np.maximum.reduceat(highs, starts)], float)
