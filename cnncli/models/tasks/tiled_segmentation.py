"""Segmenting an image tile by tile. Scores are blended where tiles overlap, so there are no seams."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from isal import isal_zlib

from cnncli.core.parallel import map_parallel_after_first
from cnncli.core.ranges import UNIT_RANGE, Range
from cnncli.core.results import Classes, LabelMap, Probabilities
from cnncli.core.strips import Array, Strips
from cnncli.core.tiles import TileGrid
from cnncli.core.values import Kind, Raster
from cnncli.models.predictor import Predictor, predict
from cnncli.models.tasks.segmentation import ClassScores, find_argmax, to_probability_channels


class TiledSegmenter:
    """The result is kept compressed, in bands, so memory follows the image's width and not its area."""

    def __init__(
        self, predictor: Predictor[ClassScores], image: Strips, tile_size: tuple[int, int], pads_tiles: bool
    ) -> None:
        """`pads_tiles` mirrors an image that is smaller than a tile, which keeps its scale."""
        self._predictor, self._image = predictor, image
        self._grid = TileGrid.from_sizes(image.shape[:2], tile_size)
        self._padded_size = tile_size if pads_tiles else (self._grid.height, self._grid.width)
        self._is_logits = True
        self.classes = Classes(())  # known once a tile has run

    def compute_label_map(self) -> LabelMap:
        ids = self._store_bands(lambda scores: find_argmax(scores).astype(self.classes.id_type, copy=False))
        return LabelMap(ids, Kind.LABELS, Range(0, len(self.classes.names) - 1), classes=self.classes)

    def compute_probabilities(self, select_classes: Callable[[Classes], Classes]) -> Raster:
        def convert(scores: Array) -> Array:
            return to_probability_channels(scores, self._is_logits, select_classes(self.classes))

        return Probabilities(self._store_bands(convert), Kind.MAGNITUDE, UNIT_RANGE)

    def _store_bands(self, convert: Callable[[Array], Array]) -> Strips:
        grid, blocks = self._grid, self._iter_blended_blocks()
        compressed = []
        for _ in grid.tops:
            band = np.concatenate([convert(next(blocks)) for _ in grid.lefts], axis=1)
            compressed.append(isal_zlib.compress(band.data, 1))
        dtype, row_shape = band.dtype, band.shape[1:]

        def get_band(index: int) -> Array:
            return np.frombuffer(isal_zlib.decompress(compressed[index]), dtype).reshape(-1, *row_shape)

        return Strips.from_bands((self._image.shape[0], *row_shape), grid.tops, get_band)

    def _iter_blended_blocks(self) -> Iterator[Array]:
        """Yield the final scores of each tile's top left part, which no later tile overlaps."""
        grid, (height, width) = self._grid, self._image.shape[:2]
        all_scores = map_parallel_after_first(self._predict_tile, grid.iter_tiles(self._image))
        row_weights = _compute_weights(grid.tops, grid.height, height)
        column_weights = _compute_weights(grid.lefts, grid.width, width)
        from_above: dict[int, Array] = {}
        for row, block_height in enumerate(np.diff(grid.tops, append=height)):
            from_left = None
            for column, block_width in enumerate(np.diff(grid.lefts, append=width)):
                scores = next(all_scores)
                scores *= np.outer(row_weights[row], column_weights[column])
                if from_left is not None:
                    scores[:, :, : from_left.shape[2]] += from_left
                block, from_left = scores[:, :, :block_width], scores[:, :, block_width:]
                if row:
                    block[:, : from_above[column].shape[1]] += from_above[column]
                from_above[column] = block[:, block_height:].copy()
                yield block[:, :block_height]

    def _predict_tile(self, tile: Array) -> Array:
        height, width = tile.shape[:2]
        padded_height, padded_width = self._padded_size
        padded = cv2.copyMakeBorder(
            tile, 0, padded_height - height, 0, padded_width - width, cv2.BORDER_REFLECT
        )
        (scores,) = predict(self._predictor, [padded])
        self.classes, self._is_logits = scores.classes, scores.is_logits
        return np.array([cv2.resize(plane, padded.shape[1::-1])[:height, :width] for plane in scores.maps])


def _compute_weights(starts: list[int], side: int, length: int) -> list[Array]:
    """Return each tile's weights along one axis. They fall towards its borders, and sum to 1 everywhere."""
    window = np.hanning(side + 2)[1:-1]
    totals = np.zeros(length)
    for start in starts:
        totals[start : start + side] += window
    return [(window / totals[start : start + side]).astype(np.float32) for start in starts]
