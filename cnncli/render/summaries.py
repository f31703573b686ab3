"""The lines that describe a result, on stderr and in legends."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cnncli.core.choices import View
from cnncli.core.errors import UsageError
from cnncli.core.results import Classes, DepthFit, DepthMap, FeatureMaps, Heatmap, LabelMap, Result
from cnncli.core.strips import Array
from cnncli.core.text import format_count, format_percentage
from cnncli.render.masks import SummaryLine
from cnncli.render.palettes import get_palette, get_vivid_palette

MAX_COUNTED_CLASSES = 10
OBJECT_VIEWS = ("cutout", "blur", "crops")


def summarize_result(result: Result, view: View | None) -> list[SummaryLine]:
    match result:
        case LabelMap():
            notes = [SummaryLine(result.scale_note)] if result.scale_note else []
            return [*_summarize_classes(result, view), *notes]
        case DepthMap():
            return [SummaryLine(result.description), *summarize_fit(result.fit)]
        case Heatmap(prediction=prediction):
            label = prediction["label"].split(", ")[0]
            probability = format_percentage(prediction["probability"])
            lines = [SummaryLine(f"{probability:>6}  {label} ({prediction['id']})")]
            if not result.values.to_array().any():
                lines.append(SummaryLine(f"Grad-CAM is zero everywhere for class {label}"))
            return lines
        case FeatureMaps(channel_ids=channel_ids) if channel_ids:
            return [SummaryLine(f"channels {', '.join(map(str, channel_ids))}")]
    return []


def summarize_counts(fields: Mapping[str, Any]) -> list[str]:
    """Describe the JSON fields `counts`, `lines` and `zones`."""
    counts = list(fields["counts"].items())
    lines = [f"{count:,} {label}" for label, count in counts[:MAX_COUNTED_CLASSES]]
    if others := counts[MAX_COUNTED_CLASSES:]:
        lines.append(f"{sum(count for _, count in others):,} in {len(others):,} other classes")
    for number, line in enumerate(fields.get("lines", ()), 1):
        lines.append(f"line {number}: {line['forward']:,} forward, {line['backward']:,} backward")
    for number, zone in enumerate(fields.get("zones", ()), 1):
        lines.append(f"zone {number}: {zone['inside']:,} inside, {zone['total']:,} in all")
    return lines


def summarize_fit(fit: DepthFit | None) -> list[SummaryLine]:
    if not fit:
        return []
    if fit.point_count == 2:
        return [SummaryLine("two known points always fit exactly; add more to measure the error")]
    text = (
        f"the fit is {fit.error:.1%} off at {fit.point_count - fit.outlier_count:,} known points on average"
    )
    if fit.outlier_count:
        text += f", and leaves out {format_count(fit.outlier_count, 'outlier')}"
    return [SummaryLine(text)]


def get_visible_classes(classes: Classes, view: View | None) -> Array:
    """Return, by class id, whether `view` shows it: the selected classes, or else all but the background."""
    ids = np.arange(len(classes.names))
    if classes.selected:
        return np.isin(ids, classes.selected)
    if view in OBJECT_VIEWS and not classes.has_background:
        raise UsageError(
            "this model has no background class, so select the classes to cut out with --classes"
        )
    return ids >= classes.has_background


def _summarize_classes(label_map: LabelMap, view: View | None) -> list[SummaryLine]:
    classes = label_map.classes
    if view == "figure" or (view == "overlay" and not label_map.has_named_instances):
        has_color = get_visible_classes(classes, view)
    else:
        has_color = np.full(len(classes.names), view in (None, "mask") and not classes.selected)
    colors = get_palette(classes) if view in (None, "mask") else get_vivid_palette(classes)
    lines = []
    for entry in label_map.class_fractions:
        id = entry["id"]
        text = f"{format_percentage(entry['share']):>6}  {entry['label']} ({id})"
        if id and label_map.instances and label_map.has_named_instances:
            text += f", {format_count(label_map.instances.class_ids.tolist().count(id), 'object')}"
        lines.append(SummaryLine(text, tuple(colors[id].tolist()) if has_color[id] else None))
    return lines
