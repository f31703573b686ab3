"""Training samples for a segmenter's head: square tiles of the images, with features and labels."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.strips import Array
from cnncli.masks.label_keys import apply_lookup_table
from cnncli.models.blueprint import PATCH_PIXELS, PATCH_SIDE

TILE_SIDE = 9  # in patches
NO_CLASS = 255


class FeatureTile(NamedTuple):
    features: Array  # TILE_SIDE x TILE_SIDE x features, float16
    pixels: Array  # normalized, with RGB last, float16
    classes: Array  # for each of those pixels, an output of the head or NO_CLASS
    counts: Array  # of the pixels of each class


def compute_tile_bytes(feature_count: int) -> int:
    return TILE_SIDE**2 * (2 * feature_count + 7 * PATCH_PIXELS**2)


def cut_tiles(
    tensor: Array, tokens: Array, classes: Array, class_count: int, rng: np.random.Generator
) -> list[FeatureTile]:
    """Cover an image with tiles, and return those that have labels, as views of the full arrays.

    `classes` is its mask at any size, with class indices below `class_count`.
    """
    rows, columns = (side // PATCH_SIDE for side in tensor.shape[2:])
    size = columns * PATCH_PIXELS, rows * PATCH_PIXELS
    planes = [
        tokens[1:].reshape(rows, columns, -1).astype(np.float16),
        cv2.resize(np.moveaxis(tensor[0], 0, -1), size).astype(np.float16),
        _resize_labels(classes, class_count, size, rng),
    ]
    if min(rows, columns) < TILE_SIDE:
        padding = np.array([(0, max(0, TILE_SIDE - rows)), (0, max(0, TILE_SIDE - columns)), (0, 0)])
        planes = [
            np.pad(planes[0], padding, "edge"),
            np.pad(planes[1], padding * PATCH_PIXELS, "edge"),
            np.pad(planes[2], padding[:2] * PATCH_PIXELS, constant_values=NO_CLASS),
        ]
    tiles = []
    for top in _list_offsets(rows):
        for left in _list_offsets(columns):
            features, pixels, labels = (
                plane[top * scale : (top + TILE_SIDE) * scale, left * scale : (left + TILE_SIDE) * scale]
                for plane, scale in zip(planes, (1, PATCH_PIXELS, PATCH_PIXELS), strict=True)
            )
            if (counts := np.bincount(labels.ravel(), minlength=NO_CLASS + 1)[:class_count]).any():
                tiles.append(FeatureTile(features, pixels, labels, counts))
    return tiles


def compute_sampling_weights(counts: Array, fractions: Array) -> Array:
    """Return a sampling probability for each row of class `counts`, favoring rows with rare classes."""
    weights = (counts / np.sqrt(fractions)).sum(axis=1)
    return np.asarray(weights / weights.sum())


def select_tiles(
    tiles: list[FeatureTile], max_count: int, fractions: Array, rng: np.random.Generator
) -> list[FeatureTile]:
    """Sample up to `max_count` tiles, including the rarest class. Copy them to free the full arrays."""
    if len(tiles) > max_count:
        counts = np.array([tile.counts for tile in tiles])
        rarest = np.where(counts.any(axis=0), fractions, np.inf).argmin()
        priorities = rng.exponential(size=len(tiles)) / compute_sampling_weights(counts, fractions)
        priorities[counts[:, rarest].argmax()] = 0
        tiles = [tiles[index] for index in np.argsort(priorities)[:max_count]]
    return [FeatureTile(*(part.copy() for part in tile)) for tile in tiles]


def _list_offsets(length: int) -> list[int]:
    """Tiles overlap by a patch at least, so that every border between two patches is inside one."""
    count = max(1, math.ceil((length - 1) / (TILE_SIDE - 1)))
    return [round(start) for start in np.linspace(0, max(0, length - TILE_SIDE), count)]


def _resize_labels(classes: Array, count: int, size: tuple[int, int], rng: np.random.Generator) -> Array:
    """Resize by sampling one of the labels under each output pixel. Nearest-neighbor drops thin strokes."""
    resized, best = np.full(size[::-1], NO_CLASS, np.uint8), np.zeros(size[::-1], np.float32)
    for class_index in np.flatnonzero(cv2.calcHist([classes], [0], None, [count], [0, count])):
        is_class = apply_lookup_table((np.arange(256) == class_index) * np.uint8(255), classes)
        # The argmax of coverage / exponential noise picks each class in proportion to its coverage.
        scores = cv2.resize(is_class, size, interpolation=cv2.INTER_AREA) / rng.exponential(size=best.shape)
        resized[scores > best] = class_index
        best = np.maximum(best, scores)
    return resized
