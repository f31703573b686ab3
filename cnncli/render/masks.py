"""Segmentation overlays and their legends."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cnncli.core.pixels import make_palette_mapper, to_rgb
from cnncli.core.strips import Array, Strips
from cnncli.core.text import escape_unprintable
from cnncli.render.fonts import load_font

OPACITY = 0.5
OUTLINE_LEVEL = 255  # white
IMAGE_SIDE_PER_LINE_WIDTH = 600
MAX_LEGEND_LINES = 12


class SummaryLine(NamedTuple):
    """A line of a legend or a summary."""

    text: str
    color: tuple[int, ...] | None = None  # RGB, if it explains a color in the image


def draw_overlay(
    image: Array, ids: Array, colors: Array, is_visible: Array, legend: Sequence[SummaryLine]
) -> Strips:
    """Tint and outline the visible classes. `colors` and `is_visible` are indexed by class id."""
    panel = draw_legend_panel(legend, *ids.shape)
    colorize = make_palette_mapper(colors)
    kernel = np.ones((1 + 2 * round(ids.size**0.5 / IMAGE_SIDE_PER_LINE_WIDTH),) * 2, np.uint8)

    def compute_rows(start: int, stop: int) -> Array:
        photo, strip = to_rgb(image[start:stop]), ids[start:stop]
        gray = to_rgb(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY))  # a blue tint would turn a yellow car gray
        tinted = cv2.addWeighted(gray, 1 - OPACITY, colorize(strip), OPACITY, 0)
        visible_pixels = is_visible.take(strip)
        blended = cv2.copyTo(tinted, visible_pixels.view(np.uint8), photo.copy())
        # The outline separates an object whose tint matches its surroundings.
        top = max(0, start - len(kernel))
        gradient = cv2.morphologyEx(ids[top : stop + len(kernel)], cv2.MORPH_GRADIENT, kernel)
        blended[(gradient[start - top : stop - top] > 0) & visible_pixels] = OUTLINE_LEVEL
        panel_rows = panel[start:stop]
        blended[: len(panel_rows), : panel_rows.shape[1]] = panel_rows
        return blended

    return Strips((*ids.shape, 3), compute_rows)


def draw_legend_panel(legend: Sequence[SummaryLine], height: int, width: int) -> Array:
    """Draw the legend for the top left corner. Return an empty array if it would cover too much."""
    from PIL import Image, ImageDraw

    font_size = max(11, round((height * width) ** 0.5 / 50))
    line_height, margin = round(1.4 * font_size), font_size // 2
    entries = legend[: min(MAX_LEGEND_LINES, height // 2 // line_height)]
    indent = 2 * margin + font_size if any(entry.color for entry in entries) else margin
    texts = [escape_unprintable(entry.text.strip()) for entry in entries]
    text_width = max((load_font(text, font_size).getlength(text) for text in texts), default=width)
    panel_width = indent + round(text_width) + margin
    if panel_width > width * 2 // 3:
        return np.empty((0, 0, 3), np.uint8)
    panel = Image.new("RGB", (panel_width, len(entries) * line_height + margin), (24, 24, 24))
    drawer = ImageDraw.Draw(panel)
    for index, entry in enumerate(entries):
        center = margin // 2 + index * line_height + line_height // 2
        if entry.color:
            swatch = (margin, center - font_size // 2, margin + font_size, center + font_size // 2)
            drawer.rectangle(swatch, entry.color, "white")
        drawer.text((indent, center), texts[index], "white", load_font(texts[index], font_size), anchor="lm")
    return np.asarray(panel)
