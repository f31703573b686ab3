"""The labelled images for a segmenter. All are read and validated before the backbone is loaded."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError
from cnncli.core.geometry import Box
from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array, Value
from cnncli.core.text import format_count
from cnncli.datasets.classification import decode_image, read_image
from cnncli.datasets.pairs import Pair, check_sizes
from cnncli.evaluation.confusion import Confusion
from cnncli.evaluation.segment import build_report
from cnncli.io.annotations.records import name_errors
from cnncli.masks import strokes
from cnncli.masks.inventory import LabelInventory
from cnncli.masks.label_keys import BLACK, WHITE, LabelKey, apply_lookup_table, compute_histogram
from cnncli.masks.labels import LabelOptions, get_color_name
from cnncli.masks.legend import UNLABELLED, Legend, build_legends, check_ids
from cnncli.training.tiles import NO_CLASS


class Example(NamedTuple):
    pair: Pair
    size: tuple[int, int]
    class_fractions: Array  # of the window's pixels
    window: Box | None = None  # the part of the image that is used, if not all

    def crop(self, array: Array) -> Array:
        left, top, right, bottom = self.window or (0, 0, *self.size[::-1])
        return np.ascontiguousarray(array[top:bottom, left:right])


@dataclass(frozen=True)
class Examples:
    members: list[Example]
    legend: Legend
    ids: list[int]  # of the classes that occur; the index is the head's output channel
    names: list[str]  # for every id from 0
    _latest: dict[str, tuple[Pair, Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def read_class_ids(self, example: Example) -> Array:
        """Read an example's mask as indices into `ids`."""
        mask = self._read_cached(example, "mask", lambda: example.pair.read_mask(example.size))
        return apply_lookup_table(
            _build_class_indices(self.legend, self.ids, mask.keys), example.crop(mask.indices)
        )

    def read_image(self, example: Example) -> Array:
        return example.crop(self._read_cached(example, "image", lambda: _read_subject(example.pair)))

    def _read_cached(self, example: Example, kind: str, read: Callable[[], Value]) -> Value:
        """Consecutive windows share their image, which may take seconds to decode."""
        if not example.window:
            return read()
        with self._lock:
            if kind not in self._latest or self._latest[kind][0] is not example.pair:
                self._latest[kind] = example.pair, read()
            return cast(Value, self._latest[kind][1])


class MaskSummary(NamedTuple):
    """What is kept of a mask until all have been read."""

    size: tuple[int, int]
    keys: tuple[LabelKey, ...]
    counts: Array  # pixels per key, followed by the transparent pixels
    names: Mapping[int, str]
    outline_gradients: Array | None  # if one key covers most of the mask


def read_examples(pairs: list[Pair], label_options: LabelOptions) -> Examples:
    summaries = list(
        get_reporter().track_progress(map_parallel(_summarize_mask, pairs), "checking", len(pairs))
    )
    inventory = LabelInventory()
    for pair, summary in zip(pairs, summaries, strict=True):
        inventory.add(pair.labelled, summary.keys, summary.names)
    (legend,) = build_legends([inventory], label_options)
    check_ids(legend, inventory, label_options, NO_CLASS)
    ids = sorted(set(legend.ids.values()) - {UNLABELLED})
    if len(ids) < 2:
        others = f" and the other {len(pairs) - 1:,} have" if len(pairs) > 1 else " has"
        contents = f"only one class, {legend.get_name(ids[0])}" if ids else "no labelled pixels"
        raise CnnError(
            f"{pairs[0].labelled}{others} {contents}, but training needs two classes",
            "Label some of the background too. Transparent pixels and --ignore are unlabelled.",
        )

    if label_options.ignored is None and len(ids) > 2:
        _check_background(pairs, summaries, legend)
    members = []
    for pair, (size, keys, counts, *_) in zip(pairs, summaries, strict=True):
        pixels = np.bincount(_build_class_indices(legend, ids, keys), counts, NO_CLASS + 1)[: len(ids)]
        if pixels.any():
            members.append(Example(pair, size, pixels / counts.sum()))
    if empty_count := len(pairs) - len(members):
        get_reporter().log_message(f"skipping {format_count(empty_count, 'mask')} without labelled pixels")
    names = [legend.get_name(id) for id in range(max(len(label_options.names), ids[-1] + 1))]
    return Examples(members, legend, ids, names)


def score_examples(examples: Examples, predictions: Mapping[int, Array]) -> dict[str, Any]:
    """`predictions` has indices into `examples.ids`, by the index of an example."""
    ids, table = np.array(examples.ids), np.zeros((NO_CLASS + 1, len(examples.ids)), np.int64)
    for index, predicted in predictions.items():
        table += compute_histogram(
            [examples.read_class_ids(examples.members[index]), predicted], list(table.shape)
        )
    true_ids = np.pad(ids, (0, len(table) - len(ids)), constant_values=UNLABELLED)
    return build_report(Confusion.from_cross_table(table, true_ids, ids), examples.legend, len(predictions))


def _read_subject(pair: Pair) -> Array:
    if data := pair.embedded_image:
        with name_errors(f"{pair.subject}: imageData"):
            return decode_image(data)
    return read_image(pair.subject)


def _summarize_mask(pair: Pair) -> MaskSummary:
    image = _read_subject(pair)
    mask = pair.read_mask((image.shape[0], image.shape[1]))
    height, width = mask.indices.shape
    check_sizes(pair, image.shape[:2], (height, width))
    counts = compute_histogram([mask.indices], [len(mask.keys) + 1])
    gradients = None
    if not pair.drawn_mask and counts[:-1].max(initial=0) >= strokes.MIN_BACKGROUND_FRACTION * counts.sum():
        gradients = strokes.measure_outline_gradients(image, mask.indices == counts.argmax())
    return MaskSummary((height, width), mask.keys, counts, mask.names, gradients)


def _check_background(pairs: list[Pair], summaries: list[MaskSummary], legend: Legend) -> None:
    """Reject masks that are all strokes on id 0, black or white: the model would predict only that class."""
    gradients = [summary.outline_gradients for summary in summaries if summary.outline_gradients is not None]
    if len(gradients) < len(summaries):
        return
    backgrounds = {summary.keys[summary.counts.argmax()] for summary in summaries}
    ids = {legend.ids[key] for key in backgrounds}
    background, id = next(iter(backgrounds)), min(ids)
    is_blank = background.id == 0 or background.color in (BLACK, WHITE)
    if len(ids) > 1 or id == UNLABELLED or background.is_from_cnn or not is_blank:
        return
    if legend.get_name(id).strip("_").lower() == "background" and background.id == 0:  # a named class
        return
    if strokes.is_scribble(np.sum(gradients, axis=0)):
        fraction = np.mean([summary.counts.max() / summary.counts.sum() for summary in summaries])
        name = "0" if background.id == 0 else get_color_name(background.color or BLACK)
        raise strokes.create_background_error(pairs[0].labelled, name, float(fraction))


def _build_class_indices(legend: Legend, ids: list[int], keys: tuple[LabelKey, ...]) -> Array:
    table = legend.build_lookup_table(keys)
    return np.where(table == UNLABELLED, NO_CLASS, np.searchsorted(ids, table)).astype(np.uint8)
