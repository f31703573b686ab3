"""The scale at which a segmenter learns. A large image is cut into windows if its objects would vanish."""

import math
from dataclasses import replace

import numpy as np

from cnncli.analysis.regions import measure_regions
from cnncli.core.context import get_reporter
from cnncli.core.strips import Strips
from cnncli.core.tiles import TileGrid
from cnncli.masks.label_keys import compute_histogram
from cnncli.models.blueprint import PATCH_SIDE
from cnncli.models.trained_scale import (
    SIMILAR_SIDE_RATIO,
    TrainedScale,
    get_sample_scale,
    measure_contrast,
    select_evenly,
)
from cnncli.training.examples import Examples
from cnncli.training.tiles import NO_CLASS

# Of a typical object of any class, in the network's input.
MIN_OBJECT_SIDE, TARGET_OBJECT_SIDE = 1.25 * PATCH_SIDE, 3 * PATCH_SIDE
MIN_REGION_SIDE = 3  # in the image; a class of smaller regions is stray pixels


def choose_window_size(examples: Examples, input_size: tuple[int, int]) -> tuple[int, int] | None:
    """Return the size of the windows, or None if whole images can be downsampled to `input_size`."""
    scale = math.sqrt(
        math.prod(input_size) / np.median([math.prod(example.size) for example in examples.members])
    )
    if scale * SIMILAR_SIDE_RATIO >= 1:
        return None
    object_side = _measure_smallest_objects(examples)
    if object_side * scale >= MIN_OBJECT_SIDE:
        return None
    scale = min(1, TARGET_OBJECT_SIDE / object_side)
    height, width = (round(side / scale) for side in input_size)
    get_reporter().log_message(
        f"learning from tiles of {width}x{height}, as some objects are only {object_side:.0f} pixels wide"
    )
    return height, width


def _measure_smallest_objects(examples: Examples) -> float:
    """Return the least, over the classes, of the median longer side of a region, weighted by area."""
    parts = []
    for example in select_evenly(examples.members):
        regions = measure_regions(
            Strips.from_array(examples.read_class_ids(example) + np.uint8(1))
        )  # NO_CLASS becomes 0
        boxes = regions.properties["box"]
        parts.append(
            (regions.class_ids, (boxes[:, 2:] - boxes[:, :2]).max(axis=1), regions.properties["area"])
        )
    ids, sides, areas = map(np.concatenate, zip(*parts, strict=True))
    medians = [
        np.quantile(sides[ids == id], 0.5, weights=areas[ids == id], method="inverted_cdf")
        for id in np.unique(ids)
    ]
    return float(min((median for median in medians if median >= MIN_REGION_SIDE), default=math.inf))


def cut_windows(examples: Examples, window_size: tuple[int, int]) -> Examples:
    """Replace each example by those of its windows that have labels."""
    members = []
    for example in examples.members:
        class_ids = examples.read_class_ids(example)
        grid = TileGrid.from_sizes(example.size, window_size)
        for window, tile in zip(grid.windows, grid.iter_tiles(Strips.from_array(class_ids)), strict=True):
            counts = compute_histogram([tile], [NO_CLASS + 1])[: len(examples.ids)]
            if counts.any():
                members.append(example._replace(window=window, class_fractions=counts / tile.size))
    return replace(examples, members=members)


def describe_scale(examples: Examples, window_size: tuple[int, int] | None) -> TrainedScale | None:
    """Return None if whole images of many sizes were used: then their view matters, and not their pixels."""
    sizes = sorted((example.size for example in examples.members), key=math.prod)
    if not window_size and math.prod(sizes[-1]) > SIMILAR_SIDE_RATIO**2 * math.prod(sizes[0]):
        return None
    image_size = sizes[len(sizes) // 2]
    tile_size = window_size or image_size
    images = map(examples.read_image, select_evenly(examples.members))
    return TrainedScale(image_size, tile_size, measure_contrast(images, get_sample_scale(tile_size)))
