"""Folding of a deep network's layers into one row per block."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from cnncli.shapes.layers import Layer, Summary

MAX_ROWS, MIN_ROWS = 45, 10


def fold(summary: Summary, depth: int | None) -> tuple[Layer, ...]:
    """Merge each block at nesting level `depth` into one row. 0 folds nothing; None folds to fit a page."""
    if depth is None:
        max_depth = max((len(layer.blocks) for layer in summary.layers), default=0) + 1
        candidates = [fold(summary, level) for level in range(1, max_depth + 1)]
        fitting = [rows for rows in candidates if len(rows) <= MAX_ROWS]
        if fitting and len(fitting[-1]) >= MIN_ROWS:
            return fitting[-1]
        return next((rows for rows in candidates if len(rows) >= MIN_ROWS), summary.layers)
    if depth == 0:
        return summary.layers
    groups = itertools.groupby(
        summary.layers, lambda layer: layer.blocks[depth - 1] if depth <= len(layer.blocks) else layer.name
    )
    return tuple(_merge_layers(name, list(layers), summary) for name, layers in groups)


def _merge_layers(name: str, layers: Sequence[Layer], summary: Summary) -> Layer:
    if len(layers) == 1:
        return layers[0]
    return replace(
        layers[-1],
        name=name,
        type=summary.block_types.get(name, "block"),
        params=sum(layer.params for layer in layers),
        macs=sum(layer.macs for layer in layers),
        memory=sum(layer.memory for layer in layers),
        window=None,
        groups=1,
        formulas=(),
        uncounted=tuple(operation for layer in layers for operation in layer.uncounted),
    )
