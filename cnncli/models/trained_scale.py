"""Applying a trained segmenter at the scale that it learned.

An input of another size is either the same view with other pixels, or another area with the same pixels.
Contrast as a function of distance tells which: only at the right scale does it resemble the training images'.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.context import Item
from cnncli.core.pixels import resize_image, to_gray
from cnncli.core.strips import Array, Strips
from cnncli.core.tiles import TileGrid

LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # in pixels of a sample
SAMPLE_PIXELS = 320 * 320
MAX_SAMPLES = 9
SIMILAR_SIDE_RATIO = 1.3  # within which a model is robust to scale
MAX_CAMERA_PIXELS = 150_000_000  # a larger image is a scan or a map
# Overall contrast depends on lighting, so it counts less than its rise with distance.
LEVEL_WEIGHT, LEVEL_TOLERANCE = 0.25, 0.25
MIN_MISMATCH = 0.01
SAME_VIEW_PREFERENCE, SAME_ASPECT_PREFERENCE = 1.5, 2.2  # factors by which tiles must match better


class TrainedScale(NamedTuple):
    image_size: tuple[int, int]  # of a typical training image
    tile_size: tuple[int, int]  # the part of it that the network received at once
    contrast: tuple[float, ...]  # see `measure_contrast`

    def choose_zoom(self, image: Strips) -> float | None:
        """Return 1 for the same pixel size, or else how much larger the view is. None if both are alike."""
        pixel_count = math.prod(image.shape[:2])
        zoom = math.sqrt(pixel_count / math.prod(self.image_size))
        if 1 / SIMILAR_SIDE_RATIO < zoom < SIMILAR_SIDE_RATIO:
            return None
        if pixel_count > MAX_CAMERA_PIXELS:
            return 1
        pixels = image.to_array()
        same_view, same_pixels = (self._compute_mismatch(pixels, candidate) for candidate in (zoom, 1))
        has_same_aspect = math.isclose(len(pixels) / zoom, self.image_size[0], rel_tol=0.01)
        preference = SAME_ASPECT_PREFERENCE if has_same_aspect else SAME_VIEW_PREFERENCE
        return 1 if preference * same_pixels < same_view else zoom

    def get_tile_size(self, zoom: float) -> tuple[int, int]:
        return math.ceil(self.tile_size[0] * zoom), math.ceil(self.tile_size[1] * zoom)

    def _compute_mismatch(self, pixels: Array, zoom: float) -> float:
        tile_size = self.get_tile_size(zoom)
        is_whole = zoom != 1 and self.tile_size == self.image_size
        windows = TileGrid.from_sizes(pixels.shape[:2], pixels.shape[:2] if is_whole else tile_size).windows
        tiles = (pixels[top:bottom, left:right] for left, top, right, bottom in select_evenly(windows))
        contrast = measure_contrast(tiles, get_sample_scale(self.tile_size) / zoom)
        differences = np.subtract(contrast, self.contrast)
        return float(
            differences.std()
            + LEVEL_WEIGHT * max(0, abs(differences.mean()) - LEVEL_TOLERANCE)
            + MIN_MISMATCH
        )


def select_evenly(items: list[Item]) -> list[Item]:
    count = min(len(items), MAX_SAMPLES)
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def get_sample_scale(tile_size: tuple[int, int]) -> float:
    return min(1, math.sqrt(SAMPLE_PIXELS / math.prod(tile_size)))


def measure_contrast(images: Iterable[Array], scale: float) -> tuple[float, ...]:
    """Return, for each of LAGS, the log of the mean difference between pixels that far apart."""
    differences = []
    for image in images:
        size = tuple(max(1, round(side * scale)) for side in image.shape[:2])
        gray: Array = to_gray(resize_image(image, size)).astype(np.float32)
        gray = cv2.GaussianBlur(gray, (0, 0), 1)  # noise and sharpness differ between cameras
        padded = np.pad(gray, (0, LAGS[-1]), "reflect")
        height, width = gray.shape
        differences.append(
            [
                cv2.norm(gray, padded[lag : lag + height, :width], cv2.NORM_L1) / gray.size
                + cv2.norm(gray, padded[:height, lag : lag + width], cv2.NORM_L1) / gray.size
                for lag in LAGS
            ]
        )
    return tuple(np.log(np.mean(differences, axis=0) + 0.01).round(3).tolist())
