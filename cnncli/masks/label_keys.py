"""The contents of one mask file, before its ids and colors are mapped to classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.strips import Array, Strips

Color = tuple[int, int, int]

BLACK: Color = (0, 0, 0)
WHITE: Color = (255, 255, 255)


class LabelKey(NamedTuple):
    """Identifies one class within a file: by an id, by a color or, as in a palette, by both."""

    id: int | None = None
    color: Color | None = None
    is_estimated: bool = False  # the color was estimated from a small blurred area
    is_from_cnn: bool = False  # cnn wrote the file, so the id is reliable

    @property
    def display_color(self) -> Color | None:
        """The color that an image viewer displays for this key."""
        is_gray = self.color is None and self.id is not None and 0 <= self.id <= 255
        return (self.id,) * 3 if is_gray else self.color  # type: ignore[return-value]


@dataclass(frozen=True)
class Mask:
    indices: Array  # height x width, into `keys`; len(keys) means transparent
    keys: tuple[LabelKey, ...]
    names: Mapping[int, str] = field(default_factory=dict)  # by id, in a mask that cnn wrote


def apply_lookup_table(table: Array, indices: Array) -> Array:
    """Return `table[indices]`. For uint8, OpenCV is ten times as fast."""
    if indices.dtype == table.dtype == np.uint8 and len(table) <= 256:
        return np.asarray(cv2.LUT(indices, np.pad(table, (0, 256 - len(table)))))
    return np.asarray(table.take(indices))


def compute_histogram(planes: list[Array], sizes: list[int]) -> Array:
    """Return the histogram of one unsigned array, or the joint histogram of two, with `sizes` bins."""
    dtype = np.result_type(*planes)
    ranges = [end for size in sizes for end in (0, size)]

    def count_rows(start: int, stop: int) -> Array:
        parts = [plane[start:stop].astype(dtype, copy=False) for plane in planes]
        return cv2.calcHist(parts, list(range(len(parts))), None, sizes, ranges).astype(np.int64)

    # Strip by strip, as OpenCV's counts are float32, and so exact only up to 16 million.
    strips = Strips(planes[0].shape, count_rows)
    return np.asarray(sum(strips.map_strips(lambda counts: counts))).reshape(sizes)
