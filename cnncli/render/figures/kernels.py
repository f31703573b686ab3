"""A kernel, or the filters of a layer, as a figure."""

import functools

import numpy as np

from cnncli.core.pixels import upsample
from cnncli.core.ranges import Range
from cnncli.core.rendered_image import Scale
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.render.figures.bodies import Tile, Tiles
from cnncli.render.figures.fields import MAX_NUMBERS, ColorMapping
from cnncli.render.figures.layout import Panel, layout_panels
from cnncli.render.figures.legends import ColorBar, compute_even_ticks
from cnncli.render.figures.page import Page
from cnncli.render.palettes import build_color_table

MAX_FILTERS = 128
MAX_ROWS, MAX_COLUMNS = 8, 16  # of channels and of filters, in a deeper layer


def build_kernel_figure(name: str, weights: Array, colormap: str | None = None) -> Page:
    """Draw `weights`, whose shape is rows x columns, or filters x channels x rows x columns."""
    layer = weights if weights.ndim == 4 else weights[None, None]
    filters, channels, height, width = layer.shape
    footnote = ""
    if weights.ndim == 4:
        footnote = f"{format_count(filters, 'filter')} of {height}x{width}x{channels}"
    if channels <= 3 and filters > MAX_FILTERS:
        layer, footnote = layer[:MAX_FILTERS], f"the first {MAX_FILTERS} of {footnote}"
    if channels == 3 and not colormap:
        tiles = [
            Tile(functools.partial(upsample, _colorize_filter(kernel)), caption=str(index))
            for index, kernel in enumerate(layer)
        ]
        footnote += " as colors; gray is 0, and each is on its own scale"
        body = Tiles((height, width), tiles, columns=min(len(tiles), MAX_COLUMNS))
        return layout_panels([Panel(name, body, footnote=footnote)])

    if channels > 1:
        layer = layer[:MAX_COLUMNS, :MAX_ROWS]
        if layer.size == weights.size:
            footnote += ": each is a column"
        else:
            footnote += "; the first filters across, their first channels down"
    peak = float(abs(layer).max()) or 1.0
    span = Range(-peak if layer.min() < 0 else 0.0, peak)
    scale = Scale.from_bits(span, 8)
    colors = build_color_table(colormap or ("red-green" if span.low else "Blues"), scale.steps)
    mapping = ColorMapping(scale, colors, (False, False))
    tiles = [
        Tile(
            mapping.create_painter(np.ascontiguousarray(kernel)),
            kernel if layer.size <= MAX_NUMBERS else None,
            str(index) if weights.ndim == 4 and channel == 0 else "",
        )
        for channel, row in enumerate(layer.swapaxes(0, 1))
        for index, kernel in enumerate(row)
    ]
    body = Tiles((height, width), tiles, columns=len(layer) if channels > 1 else 0)
    color_bar = ColorBar(colors[: scale.steps + 1], compute_even_ticks(span))
    return layout_panels([Panel(name, body, color_bar, footnote)])


def _colorize_filter(filter: Array) -> Array:
    levels = 127.5 + 127.5 * np.moveaxis(filter, 0, -1) / (abs(filter).max() or 1)
    return np.ascontiguousarray(np.rint(levels), np.uint8)
