"""`score segment`: masks against their ground truth, counted over all pixels together."""

import heapq
import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, UsageError
from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array
from cnncli.datasets.pairs import Pair, check_sizes, pair_labels
from cnncli.evaluation.confusion import Confusion, normalize_class_name
from cnncli.io.embedded_metadata import MAX_CLASSES
from cnncli.masks import strokes
from cnncli.masks.files import read_mask
from cnncli.masks.inventory import LabelInventory
from cnncli.masks.label_keys import LabelKey, compute_histogram
from cnncli.masks.labels import VOID, LabelOptions
from cnncli.masks.legend import UNLABELLED, Legend, build_legends, check_ids

WORST_COUNT = 3


class CrossTable(NamedTuple):
    """One pair's pixel counts by label key. The keys map to classes only after all pairs are read."""

    table: Array  # true keys x predicted keys, each with a last entry for transparent pixels
    true_keys: tuple[LabelKey, ...]
    predicted_keys: tuple[LabelKey, ...]


def score_masks(
    results: str, truth: str, label_options: LabelOptions, id_map: Mapping[int, int]
) -> dict[str, Any]:
    """Return the --json fields. `id_map` maps result ids to true ids, and limits scoring to those."""
    has_typed_names = bool(label_options.names)
    pairs, label_options = pair_labels(results, [truth], label_options, "result")
    predicted, true = LabelInventory(), LabelInventory()
    cross_tables: list[CrossTable] = []
    interned: dict[tuple[LabelKey, ...], tuple[LabelKey, ...]] = {}  # one copy of each, for 100,000 frames
    counted = get_reporter().track_progress(map_parallel(_count_pixels, pairs), "scoring", len(pairs))
    for pair, ((table, *keys), true_names, predicted_names) in zip(pairs, counted, strict=True):
        true.add(pair.labelled, keys[0], true_names)
        predicted.add(pair.subject, keys[1], predicted_names)
        cross_tables.append(CrossTable(table, *(interned.setdefault(side, side) for side in keys)))

    if id_map:
        predicted_legend = _remap_legend(predicted, id_map)
        (true_legend,) = build_legends([true], label_options, needs_ids=True)
    elif (pairs[0].drawn_mask or not has_typed_names) and (
        legends := _match_by_name(predicted, true, label_options)
    ):
        predicted_legend, true_legend = legends
    else:
        predicted_legend, true_legend = build_legends([predicted, true], label_options)
    check_ids(true_legend, true, label_options, MAX_CLASSES)
    scored_ids = set(id_map.values()) if id_map else None

    total, by_image = Confusion(), []
    for pair, (table, true_keys, predicted_keys) in zip(pairs, cross_tables, strict=True):
        true_ids = true_legend.build_lookup_table(true_keys)
        predicted_ids = predicted_legend.build_lookup_table(predicted_keys)
        confusion = Confusion.from_cross_table(table, true_ids, predicted_ids)
        total.counts.update(confusion.counts)
        if (miou := confusion.compute_miou(scored_ids)) is not None:
            by_image.append((miou, pair.subject))
    if total.compute_accuracy(scored_ids) is None:
        scope = " of the classes that --map names" if scored_ids else ""
        raise CnnError(f"{truth} has no labelled pixels{scope}")
    if label_options.ignored is None and not (id_map or pairs[0].drawn_mask):
        _check_background(total, truth)
    pixel_count = sum(int(cross_table.table.sum()) for cross_table in cross_tables)
    if ignored_fraction := 1 - total.counts.total() / pixel_count:
        get_reporter().log_message(
            f"ignoring {ignored_fraction:.2%} of the ground truth, "
            f"which is transparent or {label_options.ignored_text}"
        )
    legend = replace(true_legend, names={**predicted_legend.names, **true_legend.names})
    worst = [{"result": path, "miou": miou} for miou, path in heapq.nsmallest(WORST_COUNT, by_image)]
    return build_report(total, legend, len(pairs), scored_ids) | {
        "worst": worst,
        "confusion": total.to_matrix(total.compute_ious(scored_ids)),
    }


def _check_background(confusion: Confusion, truth_path: str) -> None:
    """Reject strokes on id 0 as ground truth, detected as a dominant id 0 that no result contains."""
    true_ids = {true_id for true_id, _ in confusion.counts}
    background_count = sum(count for (true_id, _), count in confusion.counts.items() if true_id == 0)
    fraction = background_count / confusion.counts.total()
    is_predicted = any(predicted_id == 0 for _, predicted_id in confusion.counts)
    if len(true_ids) > 2 and fraction >= strokes.MIN_BACKGROUND_FRACTION and not is_predicted:
        raise strokes.create_background_error(truth_path, "0", fraction)


def build_report(
    confusion: Confusion, legend: Legend, image_count: int, scored_ids: set[int] | None = None
) -> dict[str, Any]:
    classes = [
        {"id": id, "label": legend.get_name(id), "iou": iou}
        for id, iou in confusion.compute_ious(scored_ids).items()
    ]
    metrics = {"miou": confusion.compute_miou(scored_ids), "accuracy": confusion.compute_accuracy(scored_ids)}
    return {"pictures": image_count, **metrics, "classes": classes}


def parse_map(argument: str | Mapping[int, int] | None) -> dict[int, int]:
    """Parse --map, such as 7=8,15=9."""
    if not isinstance(argument, str):
        return {int(result): int(true) for result, true in (argument or {}).items()}
    id_map: dict[int, int] = {}
    for part in argument.split(","):
        if not (match := re.fullmatch(r"\s*(\d{1,9})\s*=\s*(\d{1,9})\s*", part)):
            raise UsageError(f"--map {argument}: expected RESULT=TRUTH ids, such as 7=8,15=9")
        if id_map.setdefault(int(match[1]), int(match[2])) != int(match[2]):
            raise UsageError(f"--map {argument}: {match[1]} is mapped to two ids")
    return id_map


def _count_pixels(pair: Pair) -> tuple[CrossTable, Mapping[int, str], Mapping[int, str]]:
    predicted = read_mask(pair.subject)
    true = pair.read_mask(predicted.indices.shape)
    check_sizes(pair, predicted.indices.shape, true.indices.shape)
    table = compute_histogram(
        [true.indices, predicted.indices], [len(true.keys) + 1, len(predicted.keys) + 1]
    )
    cross_table = CrossTable(table.astype(np.min_scalar_type(table.max())), true.keys, predicted.keys)
    return cross_table, true.names, predicted.names


def _match_by_name(
    predicted: LabelInventory, true: LabelInventory, options: LabelOptions
) -> tuple[Legend, Legend] | None:
    """Return the results' legend in ground truth ids, and the truth's, if both name the same classes."""
    # Annotations from a model without class names have "class 2" as a name, whatever id they give it.
    has_default_names = any(name.startswith("class ") for _, name in true.names)
    if not ((predicted.names or has_default_names) and (true.names or options.names)):
        return None
    (true_legend,) = build_legends([true], options)
    (legend,) = build_legends([predicted], LabelOptions())
    true_ids = {_normalize_name(id, name): id for id, name in true_legend.names.items()}
    predicted_names = {
        _normalize_name(id, legend.get_name(id)) for id in {*legend.names, *legend.ids.values()}
    }
    if not predicted_names & true_ids.keys() - {"background"}:
        return None
    unused_ids = itertools.count(max(*true_legend.names, *true_legend.ids.values(), VOID) + 1)
    new_ids = {UNLABELLED: UNLABELLED}
    for id in sorted(set(legend.ids.values()) - {UNLABELLED}):
        name = _normalize_name(id, legend.get_name(id))
        new_ids[id] = true_ids[name] if name in true_ids else next(unused_ids)
    names = {new_id: legend.get_name(id) for id, new_id in new_ids.items()}
    return Legend({key: new_ids[id] for key, id in legend.ids.items()}, names), true_legend


def _normalize_name(id: int, name: str) -> str:
    return "background" if (id, name) == (0, "class 0") else normalize_class_name(name)


def _remap_legend(predicted: LabelInventory, id_map: Mapping[int, int]) -> Legend:
    """Return the results' legend in ground truth ids. Ids that --map omits become UNLABELLED."""
    # In --map, 255 means the white of a binary mask from --classes.
    label_options = LabelOptions(ignored=frozenset([VOID])) if VOID in id_map else LabelOptions()
    (legend,) = build_legends([predicted], label_options, needs_ids=True)
    ids = {
        key: id_map.get(VOID if key.id == VOID and VOID in id_map else id, UNLABELLED)
        for key, id in legend.ids.items()
    }
    return Legend(ids, {id_map[id]: name for id, name in legend.names.items() if id in id_map})
