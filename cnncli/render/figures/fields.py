"""Panels for images and fields, with color scales that are robust to outliers."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from cnncli.core.colors import convert_to_srgb
from cnncli.core.geometry import Sides
from cnncli.core.pixels import compute_finite_extent, make_palette_mapper, resize_image, upsample
from cnncli.core.ranges import BYTE_RANGE, RANGE_SMOOTHING, UNIT_RANGE, Range
from cnncli.core.rendered_image import Scale
from cnncli.core.results import DepthMap, FeatureMaps
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.core.values import Kind, Raster
from cnncli.filters.channels import select_strongest_channels
from cnncli.render.draw import DEFAULT_COLORMAPS, Style, invert_depth, quantize
from cnncli.render.figures.bodies import Tile, Tiles
from cnncli.render.figures.layout import Panel
from cnncli.render.figures.legends import ColorBar, SwatchLegend, compute_distance_ticks, compute_even_ticks
from cnncli.render.figures.page import Painter
from cnncli.render.masks import SummaryLine
from cnncli.render.palettes import CHANNEL_NAMES, build_color_table

# Takes a key and an update function, and returns update(the previous frame's value, or None).
StateUpdater = Callable[[Hashable, Callable[[Any], Any]], Any]

SHARED_KEY_PREFIX = "shared "  # marks state that is shared by all panels of a figure
MAX_MAPS = 16
MAX_NUMBERS = 400
DISPLAY_SIDE = 900  # pixels; a field that is at least twice as large is downsampled first
CLIPPED_FRACTION = 0.01  # of a field's values, which may be outside its color scale
SAMPLE_COUNT = 20_000
RESET_RATIO = 1.6  # the scale resets when a frame's span exceeds the displayed span by this factor
MAX_DRIFT = 0.12  # as a fraction of the span; beyond it the scale is updated and the color bar redrawn
NAN_COLOR = (255, 0, 255)
DEPTH_KINDS = (Kind.DEPTH, Kind.INVERSE_DEPTH)


class ColorMapping(NamedTuple):
    """The mapping from a field's values to colors."""

    scale: Scale
    colors: Array  # for each level
    is_clipped: tuple[bool, bool]

    @property
    def span(self) -> Range:
        return Range(self.scale.low, self.scale.high)

    def create_painter(self, values: Array, has_thin_lines: bool = False) -> Painter:
        def paint(size: Sides) -> Array:
            levels = quantize(values, self.scale, needs_clipping=True)
            if (zoom := size[1] / values.shape[1]) >= 2:
                levels = upsample(levels, size)
            else:
                levels = resize_image(levels, size)
                if has_thin_lines and zoom < 1:  # averaging has dimmed the lines
                    levels = cv2.convertScaleAbs(levels, alpha=zoom**-0.7)
            image = levels if levels.ndim == 3 else make_palette_mapper(self.colors)(levels)
            if _has_nan(values):
                is_nan = np.atleast_3d(np.isnan(values)).any(axis=2)
                image[upsample(np.asarray(is_nan, np.uint8), size) > 0] = NAN_COLOR
            return image

        return paint


def build_field_panel(title: str, raster: Raster, style: Style, update_state: StateUpdater) -> Panel:
    values = raster.values.to_array()
    is_tiny = max(raster.size) <= 8
    if values.ndim == 3 and (style.colormap or not raster.is_rgb or is_tiny):
        return _build_maps_panel(title, raster, values, style, update_state)
    values = _get_display_values(raster, values[..., :3] if values.ndim == 3 else values, style)
    mapping_style = replace(style, colormap="gray") if values.ndim == 3 else style
    mapping = _build_color_mapping(raster, values, mapping_style, update_state)
    numbers = raster.values.to_array() if values.ndim == 2 and values.size <= MAX_NUMBERS else None
    paint = mapping.create_painter(values, raster.kind is Kind.MASK)
    tile = Tile(lambda size: convert_to_srgb(paint(size), raster.profile), numbers)
    body = Tiles(raster.size, [tile])
    has_legend = not (raster.kind is Kind.IMAGE and (body.cell_size or _is_displayable(raster, style)))
    footnotes = []
    if has_legend and values.ndim == 3:
        footnotes.append("in each of red, green and blue")
    if not (raster.range or raster.kind in DEPTH_KINDS or body.cell_size):
        footnotes.append("{}x{} values".format(*body.shape))
    if not raster.context.time and _has_nan(values):
        footnotes.append("NaN is magenta")
    legend = _build_legend(raster, mapping, style) if has_legend else None
    return Panel(title, body, legend, "; ".join(footnotes))


def _build_maps_panel(
    title: str, raster: Raster, values: Array, style: Style, update_state: StateUpdater
) -> Panel:
    """Show a tile for each selected channel or, without a selection, for the MAX_MAPS strongest."""
    count = values.shape[2]
    if raster.kind is Kind.MAGNITUDE:  # in gray, sparse maps would be nearly black
        style = replace(style, colormap=style.colormap or "viridis")
    channels = range(count)
    channel_ids = raster.channel_ids if isinstance(raster, FeatureMaps) else ()
    if count > MAX_MAPS and not channel_ids:
        key = SHARED_KEY_PREFIX + str(count)
        channels = update_state(key, lambda previous: previous or select_strongest_channels(values, MAX_MAPS))
    names = CHANNEL_NAMES if raster.is_rgb else [str(id) for id in channel_ids or range(count)]
    maps = [
        _get_display_values(raster, np.ascontiguousarray(values[..., channel]), style) for channel in channels
    ]
    has_numbers = len(maps) * maps[0].size <= MAX_NUMBERS
    shared_mapping = None
    if style.range or raster.is_rgb or has_numbers:
        shared_mapping = _build_color_mapping(raster, np.concatenate(maps), style, update_state)

    tiles, mappings = [], []
    for channel, channel_map in zip(channels, maps, strict=True):
        mapping = shared_mapping or _build_color_mapping(raster, channel_map, style, update_state, channel)
        prefix = "\u00b1" if mapping.scale.low else "to "
        range_label = "" if shared_mapping else f"{prefix}{mapping.scale.high:.3g}"
        numbers = channel_map if has_numbers else None
        tiles.append(Tile(mapping.create_painter(channel_map), numbers, names[channel], range_label))
        mappings.append(mapping)
    height, width = values.shape[:2]
    body = Tiles((height, width), tiles)
    footnote = f"{format_count(count, 'map')} of {height}x{width}"
    if len(maps) != count:
        footnote = f"the {len(maps)} strongest of {count:,} maps of {height}x{width}"
    if shared_mapping:
        return Panel(title, body, _build_legend(raster, shared_mapping, style), footnote)
    below, above = np.any([mapping.is_clipped for mapping in mappings], axis=0).tolist()
    ticks = [(0.0, "-end"), (0.5, "0"), (1.0, "+end")] if mapping.scale.low else [(0.0, "0"), (1.0, "end")]
    bar = ColorBar(mapping.colors[: mapping.scale.steps + 1], ticks, (below, above))
    return Panel(title, body, bar, f"{footnote}, each on its own scale")


def _has_nan(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values.max()))


def _is_displayable(raster: Raster, style: Style) -> bool:
    return raster.range in (BYTE_RANGE, UNIT_RANGE) and not (style.range or style.colormap)


def _uses_inverse_depth(raster: Raster, style: Style) -> bool:
    return raster.is_metres and not style.range


def _get_display_values(raster: Raster, values: Array, style: Style) -> Array:
    """Return the values to color. A large field keeps each block's extreme, since averages would cancel."""
    if _uses_inverse_depth(raster, style):
        return invert_depth(values)
    step = max(values.shape[:2]) // DISPLAY_SIDE
    if step < 2 or raster.kind not in (Kind.SIGNED, Kind.MAGNITUDE):
        return values
    block = np.ones((step, step), np.uint8)
    highest = cv2.dilate(values, block, anchor=(0, 0))[::step, ::step]
    if raster.kind is Kind.MAGNITUDE:
        return np.ascontiguousarray(highest)
    lowest = cv2.erode(values, block, anchor=(0, 0))[::step, ::step]
    return np.where(highest >= -lowest, highest, lowest)


def _build_color_mapping(
    raster: Raster, values: Array, style: Style, update_state: StateUpdater, channel: int | None = None
) -> ColorMapping:
    kind, is_clipped = raster.kind, (False, False)
    is_matrix = kind is Kind.IMAGE and raster.is_range_estimated and values.size <= MAX_NUMBERS
    if kind in (Kind.IMAGE, Kind.MASK) and raster.range and not style.range:
        span = raster.range
    else:
        extent = Range(*compute_finite_extent(values))
        if style.range:
            span = Range(*style.range)
        else:
            frame_range = _choose_range(values, extent, kind)
            span = update_state((channel, "range"), lambda previous: _smooth_range(frame_range, previous))[1]
        # In a video, the color bar's arrows are always shown, so that they do not flicker.
        is_frame = raster.context.time is not None and not style.range
        is_clipped = (
            extent.low < span.low or (is_frame and span.low != 0),
            extent.high > span.high or is_frame,
        )
    if is_matrix:  # on light colors, its numbers are easier to read
        style = replace(style, colormap=style.colormap or "Blues")
    kind = Kind.SIGNED if kind is Kind.MAGNITUDE and span.low < 0 else kind
    scale = Scale.from_bits(span, 8)
    is_reversed = kind is Kind.DEPTH and not _uses_inverse_depth(raster, style)  # near is bright
    colormap = style.colormap or DEFAULT_COLORMAPS.get(kind, "gray")
    return ColorMapping(scale, build_color_table(colormap, scale.steps, is_reversed), is_clipped)


def _choose_range(values: Array, extent: Range, kind: Kind) -> Range:
    """Return the full range of a depth map. For other kinds, clip outliers that would lower contrast."""
    if kind in DEPTH_KINDS and extent.low <= extent.high:
        return extent if extent.span else Range(extent.low, extent.low + 1)
    peak = max(extent.high, -extent.low)
    if values.size > 5 / CLIPPED_FRACTION and peak > 0:
        sample = np.sort(abs(values.ravel()[:: values.size // SAMPLE_COUNT | 1].astype(np.float32)))
        quantile = float(sample[int(len(sample) * (1 - CLIPPED_FRACTION))])
        peak = quantile if peak / 50 < quantile < 0.8 * peak else peak
    peak = peak if peak > 1e-30 else 1.0
    return Range(-peak if kind is Kind.SIGNED or extent.low < 0 else 0.0, peak)


def _smooth_range(frame_range: Range, previous: tuple[Range, Range] | None) -> tuple[Range, Range]:
    """Return the moving average of the frames' ranges, and the display range, which tracks it in steps."""
    if not previous or frame_range.span > RESET_RATIO * previous[1].span:  # as when a video fades in
        return frame_range, frame_range
    smoothed, displayed = previous
    smoothed = smoothed.interpolate(frame_range, RANGE_SMOOTHING)
    drift = max(abs(smoothed.low - displayed.low), abs(smoothed.high - displayed.high))
    return smoothed, smoothed if drift > MAX_DRIFT * displayed.span else displayed


def _build_legend(raster: Raster, mapping: ColorMapping, style: Style) -> ColorBar | SwatchLegend:
    colors = mapping.colors[: mapping.scale.steps + 1]
    if raster.kind is Kind.MASK and not style.range:
        return SwatchLegend([SummaryLine("0", tuple(colors[0])), SummaryLine("255", tuple(colors[-1]))])
    if _uses_inverse_depth(raster, style):
        return ColorBar(colors[::-1], compute_distance_ticks(mapping.span), mapping.is_clipped[::-1])
    if raster.kind is Kind.INVERSE_DEPTH and not style.range:  # its scale and offset are arbitrary
        return ColorBar(colors[::-1], [(0.0, "near"), (1.0, "far")], mapping.is_clipped[::-1])
    unit = f" {raster.unit}" if isinstance(raster, DepthMap) and raster.unit else ""
    ticks = [(position, label + unit) for position, label in compute_even_ticks(mapping.span)]
    return ColorBar(colors, ticks, mapping.is_clipped)
