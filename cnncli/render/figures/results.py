"""`--view figure`: an input beside the result of each stage."""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cnncli.core.colors import convert_to_srgb
from cnncli.core.frame import Frame, StageResult
from cnncli.core.frame_state import FrameState
from cnncli.core.geometry import Box, Sides
from cnncli.core.pixels import make_palette_mapper, resize_image, to_bytes, upsample
from cnncli.core.ranges import BYTE_RANGE, UNIT_RANGE, Range
from cnncli.core.regions import Regions
from cnncli.core.results import Classification, Detections, Heatmap, LabelMap
from cnncli.core.strips import Array
from cnncli.core.text import format_percentage
from cnncli.core.values import Kind, Raster
from cnncli.render import boxes, heat
from cnncli.render.draw import Style
from cnncli.render.figures.bodies import MAX_SINGLE_EXTENT, Bars, Tile, Tiles
from cnncli.render.figures.fields import MAX_NUMBERS, SHARED_KEY_PREFIX, StateUpdater, build_field_panel
from cnncli.render.figures.layout import Panel, layout_panels
from cnncli.render.figures.legends import ColorBar, SwatchLegend, compute_even_ticks
from cnncli.render.figures.page import Page
from cnncli.render.masks import SummaryLine
from cnncli.render.palettes import build_color_table, generate_bright_color, get_vivid_palette
from cnncli.render.summaries import get_visible_classes
from cnncli.render.views import render_view

HIDDEN_CLASS_COLOR = (232, 234, 237)  # the background, and unselected classes
GRAY_BLEND_FRACTION = 0.25  # mutes the overlay colors, which fill whole areas here
MIN_DPI, MAX_DPI, FRAME_ZOOM = 72, 184, 0.62  # two panels then fit into 1920 pixels


def build_figure(
    steps: Sequence[StageResult], style: Style, frame_state: FrameState | None = None, figure_id: int = 0
) -> Page:
    """Lay out an input and its results. `frame_state` keeps scales and legends stable across frames.

    `style.range` applies to the last result. `style.colormap` also applies to earlier non-image results.
    """

    shared: dict[Hashable, Any] = {}

    def update_state(index: int, name: Hashable, update: Callable[[Any], Any]) -> Any:
        if name in shared:
            return shared[name]
        if frame_state:
            value = frame_state.update_value(("figure", figure_id, index, name), update)
        else:
            value = update(None)
        if isinstance(name, str) and name.startswith(SHARED_KEY_PREFIX):
            shared[name] = value
        return value

    panels: list[Panel] = []
    image_index = 0  # of the panel that shows the image that models receive
    for index, (title, frame, blocks, crop_box) in enumerate(steps):
        output, panel_style = frame.output, style
        if index < len(steps) - 1 and isinstance(output, Raster):
            is_field = (index and output.kind is not Kind.IMAGE) or output.values.size <= MAX_NUMBERS
            panel_style = Style(colormap=style.colormap if is_field else None)
        panels.append(_build_panel(title, frame, panel_style, functools.partial(update_state, index)))
        if not frame.results:
            image_index = index
        elif crop_box and index:
            panels[image_index] = _add_crop_outline(panels[image_index], crop_box, frame.image)
        if blocks and index and isinstance(body := panels[-2].body, Tiles):
            panels[-2] = panels[-2]._replace(body=body._replace(blocks=blocks))
    first = steps[0].frame.image
    if not first.context.time:
        return layout_panels(panels)
    # A frame much larger than the input would only take longer to encode.
    dpi = FRAME_ZOOM * max(first.values.shape[:2]) / MAX_SINGLE_EXTENT[0]
    return layout_panels(panels, int(np.clip(dpi, MIN_DPI, MAX_DPI)))


def _build_panel(title: str, frame: Frame, style: Style, update_state: StateUpdater) -> Panel:
    match frame.output:
        case Classification(predictions):
            return Panel(title, Bars(predictions))
        case Detections() as detections:
            return _build_objects_panel(title, detections, frame.image)
        case Regions():
            return build_field_panel(title, render_view(frame, None), Style(), update_state)
        case LabelMap() as label_map:
            return _build_labels_panel(title, label_map, update_state)
        case Heatmap() as heatmap if frame.results:
            return _build_heatmap_panel(title, heatmap, frame.image, style)
        case raster:
            return build_field_panel(title, raster, style, update_state)


def _build_labels_panel(title: str, raster: LabelMap, update_state: StateUpdater) -> Panel:
    ids, classes, fractions = raster.exact.to_array(), raster.classes, raster.class_fractions
    is_visible = get_visible_classes(classes, None)
    muted = np.rint(GRAY_BLEND_FRACTION * 220 + (1 - GRAY_BLEND_FRACTION) * get_vivid_palette(classes))
    colors = np.where(is_visible[:, None], muted, HIDDEN_CLASS_COLOR).astype(np.uint8)
    texts = {entry["id"]: f"{entry['label']} {format_percentage(entry['share'])}" for entry in fractions}
    if raster.context.time:  # list all classes so far, without percentages, which would flicker
        class_ids = update_state(
            "classes", lambda previous: tuple(dict.fromkeys([*(previous or ()), *texts]))
        )
        texts = {id: classes.names[id] for id in class_ids}
    legend_ids = [id for id in texts if is_visible[id] or not classes.selected]
    legend = SwatchLegend(
        [SummaryLine(texts[id], tuple(colors[id])) for id in legend_ids], raster.context.time is not None
    )
    tile = Tile(
        lambda size: make_palette_mapper(colors)(upsample(ids, size)),
        ids if ids.size <= MAX_NUMBERS else None,
    )
    return Panel(title, Tiles(raster.size, [tile]), legend)


def _build_objects_panel(title: str, detections: Detections, photo: Raster) -> Panel:
    def paint(size: Sides) -> Array:  # at the displayed size, so that the labels are legible
        zoom = np.tile(np.divide(size, photo.size)[::-1], 2)
        scaled = replace(detections, boxes=detections.boxes * zoom)
        return boxes.draw_boxes(_resize_photo(photo, size), scaled)

    counts = collections.Counter(zip(detections.class_ids.tolist(), detections.labels, strict=True))
    entries = [
        SummaryLine(f"{label}: {count}", generate_bright_color(id))
        for (id, label), count in counts.most_common()
    ]
    legend = SwatchLegend(entries or [SummaryLine("nothing found")], photo.context.time is not None)
    return Panel(title, Tiles(photo.size, [Tile(paint)]), legend)


def _build_heatmap_panel(title: str, raster: Heatmap, photo: Raster, style: Style) -> Panel:
    prediction, sides = raster.prediction, raster.size
    style = replace(style, range=style.range or UNIT_RANGE)

    def paint(size: Sides) -> Array:
        crop_box = _scale_box(raster.crop_box, sides, size)
        values = resize_image(raster.values.to_array(), size)
        return heat.blend_heatmap(_resize_photo(photo, size), values, crop_box, style)

    assert style.range
    bar = ColorBar(
        build_color_table(style.colormap or heat.DEFAULT_COLORMAP, 255),
        compute_even_ticks(Range(*style.range)),
        (style.range[0] > 0, style.range[1] < 1),
    )
    name = prediction["label"].split(", ")[0]
    if not raster.context.time:
        name += f" ({format_percentage(prediction['probability'])})"
    return Panel(f"evidence for {name}", Tiles(sides, [Tile(paint)]), bar, title)


def _add_crop_outline(panel: Panel, crop_box: Box, raster: Raster) -> Panel:
    """Outline the crop of the input that the next stage's network received."""
    body, (height, width) = panel.body, raster.size
    if not isinstance(body, Tiles) or len(body.tiles) > 1:
        return panel
    tile = body.tiles[0]
    is_uncropped = max(crop_box[:2]) <= 0 and crop_box[2] >= width and crop_box[3] >= height
    outlined = tile._replace(
        paint=lambda size: heat.draw_outline(tile.paint(size), _scale_box(crop_box, body.shape, size))
    )
    footnote = "the network sees the framed part" if raster.context.time or not is_uncropped else ""
    return panel._replace(body=body._replace(tiles=[outlined]), footnote=footnote)


def _resize_photo(raster: Raster, size: Sides) -> Array:
    return convert_to_srgb(
        resize_image(to_bytes(raster.values.to_array(), *BYTE_RANGE), size), raster.profile
    )


def _scale_box(box: Sequence[float], old_size: Sides, new_size: Sides) -> Box:
    x0, y0, x1, y1 = (
        round(coordinate * new_size[1 - axis % 2] / old_size[1 - axis % 2])
        for axis, coordinate in enumerate(box)
    )
    return x0, y0, x1, y1
