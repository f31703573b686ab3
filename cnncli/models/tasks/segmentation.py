"""Semantic segmentation: a class id for every pixel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cnncli.core.errors import CnnError, UsageError
from cnncli.core.ranges import UNIT_RANGE, Range
from cnncli.core.results import Classes, LabelMap, Probabilities
from cnncli.core.strips import Array, Strips, get_strip_height
from cnncli.core.values import FrameContext, Kind, Raster
from cnncli.models.network import Network, Tensors
from cnncli.models.predictor import NetworkPredictor
from cnncli.models.preprocessing.raw_batch import RawBatch
from cnncli.models.tasks.outputs import add_complement, check_finite, get_output_type, to_spatial_maps


@dataclass(frozen=True, eq=False)
class ClassScores:
    """A network's low-resolution score for each class."""

    maps: Array  # classes x height x width
    sizes: list[tuple[int, int]]  # to which the maps are resized in turn
    classes: Classes
    is_logits: bool = True  # or else probabilities

    def to_probabilities(self, context: FrameContext) -> Raster:
        """Return a channel for each class, or one channel with the sum of the selected classes."""
        resize_rows = RowResizer(self.maps.shape[1], self.sizes).resize_rows

        def compute_rows(start: int, stop: int) -> Array:
            scores = np.array([resize_rows(plane, start, stop) for plane in self.maps])
            return to_probability_channels(scores, self.is_logits, self.classes)

        size, class_count = self.sizes[-1], len(self.maps)
        strips = Strips(
            size if self.classes.selected else (*size, class_count),
            compute_rows,
            max(8, get_strip_height(size[1] * class_count)),
        )
        return Probabilities(strips, Kind.MAGNITUDE, UNIT_RANGE, context=context)


def to_probability_channels(scores: Array, is_logits: bool, classes: Classes) -> Array:
    if is_logits:
        scores = np.exp(scores - scores.max(axis=0))
        scores /= scores.sum(axis=0)
    selected = sorted(set(classes.selected))
    return scores[selected].sum(axis=0) if selected else np.ascontiguousarray(np.moveaxis(scores, 0, -1))


def find_argmax(scores: Array) -> Array:
    """Return the argmax over the first axis. NumPy's is several times as slow along it."""
    ids, best = np.zeros(scores.shape[1:], np.min_scalar_type(len(scores) - 1)), scores[0].copy()
    for id in range(1, len(scores)):
        _keep_better_class(ids, best, id, scores[id])
    return ids


def _keep_better_class(ids: Array, best: Array, id: int, scores: Array) -> None:
    """Update `ids` and `best` in place. Classes must come in ascending order."""
    np.maximum(ids, (scores > best) * ids.dtype.type(id), out=ids)
    np.maximum(best, scores, out=best)


class Segmenter(NetworkPredictor[LabelMap]):
    def preprocess(self, images: Sequence[Array]) -> Tensors:
        """Leave the argmax to a GPU, which then returns a byte for each pixel and not all the scores."""
        batch, network = super().preprocess(images)["image"], self.network
        is_padded = network.preprocess_config.pad_to > 1 or network.preprocess_config.pad_size
        if isinstance(batch, RawBatch) and not is_padded and 2 < len(network.get_known_labels()) <= 256:
            batch = replace(batch, argmax_sizes=[_list_sizes(network, image) for image in images])
        return {"image": batch}

    def decode(self, outputs: Tensors, image: Array) -> LabelMap:
        network = self.network
        if outputs["scores"].dtype == object:
            ids, is_finite, class_count = outputs["scores"][0]
            check_finite(network.model, np.array(0 if is_finite else np.nan))
            classes = _build_classes(network, network.resolve_labels(class_count))
        else:
            ids, classes = self._decode_on_host(_get_maps(network, outputs, image), image)
        return LabelMap(
            Strips.from_array(ids), Kind.LABELS, Range(0, len(classes.names) - 1), classes=classes
        )

    def _decode_on_host(self, maps: Array, image: Array) -> tuple[Array, Classes]:
        network = self.network
        if network.model.output_type == "ids" and len(maps) == 1:
            ids, names = _decode_ids(network, maps[0], (image.shape[0], image.shape[1]))
            return ids, _build_classes(network, names)
        scores = _build_scores(network, maps, image)  # the argmax is the same for logits and probabilities
        return upsample_argmax(scores.maps, scores.sizes), scores.classes


class SoftSegmenter(NetworkPredictor[ClassScores]):
    def decode(self, outputs: Tensors, image: Array) -> ClassScores:
        network, maps = self.network, _get_maps(self.network, outputs, image)
        output_type = get_output_type(network.model, maps)
        if output_type == "ids":
            raise UsageError(f"--soft needs scores, but {network.model.name} returns class ids")
        return replace(_build_scores(network, maps, image), is_logits=output_type == "logits")


class VoteSegmenter(NetworkPredictor[ClassScores]):
    """Scores that can be blended for an argmax, from any network. Class ids become one-hot maps."""

    def decode(self, outputs: Tensors, image: Array) -> ClassScores:
        network, maps = self.network, _get_maps(self.network, outputs, image)
        if not (network.model.output_type == "ids" and len(maps) == 1):
            return _build_scores(network, maps, image)
        ids, names = _decode_ids(network, maps[0], maps.shape[1:])
        one_hot = (np.arange(len(names))[:, None, None] == ids).astype(np.float32)
        return ClassScores(one_hot, [(image.shape[0], image.shape[1])], _build_classes(network, names))


def _get_maps(network: Network, outputs: Tensors, image: Array) -> Array:
    channel_count = 1 if network.model.output_type == "ids" else len(network.get_known_labels())
    maps = to_spatial_maps(network.model, outputs["scores"], network.get_input_size(image), channel_count)
    check_finite(network.model, maps)
    return maps


def _build_scores(network: Network, maps: Array, image: Array) -> ClassScores:
    classes = _build_classes(network, network.resolve_labels(len(maps)))
    maps = maps.astype(np.float32, copy=False)
    if len(maps) == 1:
        maps = add_complement(maps, get_output_type(network.model, maps))
    return ClassScores(maps, _list_sizes(network, image), classes)


def _list_sizes(network: Network, image: Array) -> list[tuple[int, int]]:
    size, input_size = (image.shape[0], image.shape[1]), network.get_input_size(image)
    return [input_size, size] if network.model.upsample == "via-input" and input_size != size else [size]


def _build_classes(network: Network, names: tuple[str, ...]) -> Classes:
    colors = network.label_set.colors or network.model.colors
    return Classes(names, colors=colors if len(colors) == len(names) else ())


def _decode_ids(network: Network, ids: Array, size: tuple[int, int]) -> tuple[Array, tuple[str, ...]]:
    """Validate the output of a network that returns class ids, and resize it by nearest neighbor."""
    name, max_id = network.model.name, int(ids.max())
    if ids.min() < 0 or max_id >= 1 << 16 or (ids.dtype.kind == "f" and (ids % 1).any()):
        raise CnnError(f"{name} outputs values that are not class ids, from {ids.min():g} to {ids.max():g}")
    # Without labels the class count is unknown, so --classes may select any 8-bit id.
    labels = network.resolve_labels(len(network.get_known_labels()) or max(256, max_id + 1))
    if max_id >= len(labels):
        raise CnnError(f"{name} outputs class {max_id}, but has {len(labels)} labels")
    coarse = ids.astype(np.min_scalar_type(len(labels) - 1))
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT), labels


def upsample_argmax(logits: Array, sizes: list[tuple[int, int]]) -> Array:
    """Return the argmax class of each pixel, with `logits` resized bilinearly to each of `sizes` in turn.

    The upsampled logits are never materialized: 150 classes of 12 MP would be 7 GB.
    """
    resizer = RowResizer(logits.shape[1], sizes)

    def compute_rows(start: int, stop: int) -> Array:
        source_rows = resizer.sources[:, start:stop]
        ids = np.zeros((stop - start, sizes[-1][1]), np.min_scalar_type(len(logits) - 1))
        best = np.full(ids.shape, -np.inf, np.float32)
        for id in _find_candidate_classes(logits[:, source_rows.min() : source_rows.max() + 1]):
            _keep_better_class(ids, best, id, resizer.resize_rows(logits[id], start, stop))
        return ids

    return Strips(sizes[-1], compute_rows).to_array()


class RowResizer:
    """Resizes a map bilinearly to each of `sizes` in turn, for any range of the result's rows."""

    def __init__(self, source_height: int, sizes: list[tuple[int, int]]) -> None:
        self.sources, self._weights = _compute_row_weights(source_height, [height for height, _ in sizes])
        self._widths = [width for _, width in sizes]

    def resize_rows(self, plane: Array, start: int, stop: int) -> Array:
        rows: Array = (plane[self.sources[:, start:stop]] * self._weights[:, start:stop, None]).sum(axis=0)
        for width in self._widths:
            rows = cv2.resize(rows, (width, stop - start))
        return rows


def _compute_row_weights(length: int, heights: list[int]) -> tuple[Array, Array]:
    """Return the source rows of each output row and their weights, both as taps x rows.

    A matrix product would be simpler, but leaves threads spinning that slow the network by half.
    """
    weights: Array = np.eye(length, dtype=np.float32)
    for height in heights:
        weights = cv2.resize(weights, (length, height))
    tap_count = int(np.count_nonzero(weights, axis=1).max())
    sources = np.minimum((weights > 0).argmax(axis=1), length - tap_count) + np.arange(tap_count)[:, None]
    return sources, np.take_along_axis(weights.T, sources, axis=0)


def _find_candidate_classes(logits: Array) -> list[int]:
    """Return the classes that may be the argmax at some pixel, which interpolates at most 3x3 logits."""
    kernel = np.ones((3, 3), np.uint8)
    lower_bound = np.max([cv2.erode(plane, kernel) for plane in logits], axis=0)
    return [id for id, plane in enumerate(logits) if (cv2.dilate(plane, kernel) >= lower_bound).any()]
