"""Detecting objects tile by tile."""

from dataclasses import replace

import numpy as np

from cnncli.analysis.tile_merging import merge_tiles
from cnncli.core.parallel import map_parallel_after_first
from cnncli.core.pixels import downsample_strips
from cnncli.core.results import Detections, MissedWord
from cnncli.core.strips import Strips
from cnncli.core.tiles import TileGrid
from cnncli.models.predictor import Predictor, predict

OVERVIEW_SIDE = 2048
MIN_LARGE_SIDE = 0.8  # of a tile's side; smaller objects are found better in the tiles


def detect_in_tiles(predictor: Predictor[Detections], image: Strips, tile_side: int) -> Detections:
    """The whole image is searched too, for objects that are larger than a tile."""
    height, width = image.shape[:2]
    grid = TileGrid.from_sizes((height, width), (tile_side, tile_side))
    overview = downsample_strips(image, OVERVIEW_SIDE)
    (whole,) = predict(predictor, [overview])
    boxes = whole.boxes * np.tile([width / overview.shape[1], height / overview.shape[0]], 2)
    is_large = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) > MIN_LARGE_SIDE * tile_side
    parts = [replace(whole, boxes=boxes).select(is_large)]
    outputs = map_parallel_after_first(lambda tile: predict(predictor, [tile])[0], grid.iter_tiles(image))
    for window, objects in zip(grid.windows, outputs, strict=True):
        parts.append(replace(objects, boxes=objects.boxes + window[:2] * 2))
    merged = merge_tiles(parts, [(0, 0, width, height), *grid.windows], (height, width))

    best_scores: dict[str, float] = {}
    for word in (word for part in parts for word in part.missed_words if word["label"] not in merged.labels):
        best_scores[word["label"]] = max(word["score"], best_scores.get(word["label"], 0))
    return replace(
        merged,
        missed_words=tuple(MissedWord(label=label, score=score) for label, score in best_scores.items()),
    )
