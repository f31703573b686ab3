"""Winograd's F(4x4, 3x3) for OpenVINO graphs: 36 multiplications for 16 outputs, instead of 144.

The arithmetic stays float32, and the relative error is about 1e-5. For the method, see Lavin and
Gray, "Fast Algorithms for Convolutional Neural Networks" (2015).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from cnncli.core.cache import compute_key
from cnncli.core.strips import Array

TILE, PATCH = 4, 6  # outputs and inputs along one side of a tile
CELLS = PATCH * PATCH
MIN_CHANNELS = 256
MAX_BUFFER_BYTES = 48 << 20  # tiles are processed in batches whose buffers are reused
# Measured, in multiply-adds: transforming and moving one value, and loading one weight.
TRANSFORM_COST, LOAD_COST = 120, 100


def _build_evaluation_matrix(terms: int) -> Array:
    """Return the matrix that evaluates a polynomial at 0, 1, -1, 2, -2 and infinity."""
    return np.vstack([np.vander([0.0, 1.0, -1.0, 2.0, -2.0], terms, increasing=True), np.eye(terms)[-1]])


def _expand_to_2d(matrix: Array) -> Array:
    return np.kron(matrix, matrix)


# Correlation is the transpose of multiplying polynomials by evaluating and interpolating. The rows' scale
# moves the fractions from the input's transform into the weights', which is computed in float64.
_SCALE = np.array([[4], [6], [6], [24], [24], [1]])
INPUT_TRANSFORM = _expand_to_2d(np.rint(np.linalg.inv(_build_evaluation_matrix(PATCH)).T * _SCALE)).astype(
    np.float32
)
WEIGHT_TRANSFORM = _expand_to_2d(_build_evaluation_matrix(3) / _SCALE)
OUTPUT_TRANSFORM = _expand_to_2d(_build_evaluation_matrix(TILE).T).astype(np.float32)


@dataclass(frozen=True)
class Tiling:
    """Tiles along one axis.

    With dilation d, the positions that are equal modulo d form a separate image. Concatenated
    with one zero between them, all d are a single undilated image.
    """

    sources: Array  # tiles x PATCH input positions; -1 is a zero
    tile: Array  # for each position, the tile that computes it
    cell: Array  # for each position, its index in that tile

    @classmethod
    def from_length(cls, length: int, dilation: int) -> "Tiling":
        positions = np.arange(length)
        phase = positions % dilation
        slots = (
            phase * (length // dilation + 1) + np.minimum(phase, length % dilation) + positions // dilation
        )
        tile_count = slots.max() // TILE + 1
        line = np.full(tile_count * TILE + 2, -1)
        line[slots + 1] = positions
        sources = line[np.arange(tile_count)[:, None] * TILE + np.arange(PATCH)]
        return cls(sources, slots // TILE, slots % TILE)


def save_weights(graph: ov.Model, directory: Path) -> None:
    """Save the transformed weights. They are four times as large, and independent of the image size."""
    for file, convolution in _find_candidates(graph, directory):
        weights = convolution.input_value(1).get_node().data
        transformed = WEIGHT_TRANSFORM @ weights.reshape(-1, 9).T
        np.save(file, transformed.astype(np.float32).reshape(CELLS, *weights.shape[:2], 1, 1))


def rewrite(graph: ov.Model, directory: Path) -> None:
    """Replace the convolutions that Winograd speeds up. The graph's input must be one image of fixed size."""
    pixel_lists: dict[Any, Any] = {}
    for file, convolution in list(_find_candidates(graph, directory)):
        features = convolution.input_value(0)
        _, channels, height, width = features.shape
        dilation = convolution.get_dilations()[0]
        rows, columns = Tiling.from_length(height, dilation), Tiling.from_length(width, dilation)
        if not _is_profitable(convolution, len(rows.sources) * len(columns.sources)):
            continue
        if features not in pixel_lists:
            pixel_lists[features] = ops.reshape(ops.transpose(features, [0, 2, 3, 1]), [-1, channels], False)
        replacement = _convolve(pixel_lists[features], np.load(file, mmap_mode="c"), rows, columns)
        convolution.output(0).replace(replacement.output(0))


def _find_candidates(graph: ov.Model, directory: Path) -> Iterator[tuple[Path, Any]]:
    convolutions = (node for node in graph.get_ordered_ops() if node.get_type_name() == "Convolution")
    for node in convolutions:
        outputs, inputs, *kernel = node.get_input_shape(1)
        dilations = list(node.get_dilations())
        keeps_size = list(node.get_pads_begin()) == list(node.get_pads_end()) == dilations == dilations[::-1]
        is_plain = kernel == [3, 3] and list(node.get_strides()) == [1, 1] and keeps_size
        if is_plain and min(inputs, outputs) >= MIN_CHANNELS:
            yield directory / f"winograd-{compute_key(node.get_friendly_name())}.npy", node


def _is_profitable(convolution: Any, tiles: int) -> bool:
    _, inputs, height, width = convolution.get_input_shape(0)
    outputs, dilation = convolution.get_input_shape(1)[0], convolution.get_dilations()[0]
    # The direct method skips the taps that fall on padding.
    row_taps, column_taps = (length + 2 * max(length - dilation, 0) for length in (height, width))
    direct = row_taps * column_taps * inputs * outputs
    tiled = CELLS * ((tiles + LOAD_COST) * inputs * outputs + tiles * TRANSFORM_COST * (inputs + outputs))
    return bool(tiled < direct)


def _convolve(pixels: Any, weights: Array, rows: Tiling, columns: Tiling) -> Any:
    """Map pixels x channels to 1 x channels x height x width. The memory layout stays channels-last."""
    _, outputs, inputs, _, _ = weights.shape
    height, width = len(rows.tile), len(columns.tile)
    row, column = rows.sources[:, None, :, None], columns.sources[None, :, None, :]
    # Gather returns zeros for an index past the end.
    sources = np.where((row < 0) | (column < 0), height * width, row * width + column).reshape(-1, CELLS)
    constant = ops.constant(weights, shared_memory=True)

    def compute_tiles(sources: Array) -> Any:
        patches = ops.matmul(INPUT_TRANSFORM, ops.gather(pixels, sources.astype(np.int32), 0), False, False)
        # One matrix product for each of the 36 cells, as a grouped 1x1 convolution.
        stacked = ops.transpose(ops.reshape(patches, [1, -1, 1, CELLS * inputs], False), [0, 3, 1, 2])
        products = ops.group_convolution(stacked, constant, [1, 1], [0, 0], [0, 0], [1, 1])
        products = ops.reshape(ops.transpose(products, [0, 2, 3, 1]), [-1, CELLS, outputs], False)
        return ops.reshape(ops.matmul(OUTPUT_TRANSFORM, products, False, False), [-1, outputs], False)

    batches = np.array_split(sources, -(-4 * sources.size * inputs // MAX_BUFFER_BYTES))
    tiles = ops.concat([compute_tiles(batch) for batch in batches], 0)
    tile = rows.tile[:, None] * len(columns.sources) + columns.tile
    indices = (tile * TILE + rows.cell[:, None]) * TILE + columns.cell
    return ops.transpose(ops.gather(tiles, indices[None].astype(np.int32), 0), [0, 3, 1, 2])
