"""Legends under a panel: a color bar, or color swatches."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from cnncli.core.pixels import upsample
from cnncli.core.ranges import Range
from cnncli.core.strips import Array
from cnncli.render.figures.backend import measure_text_width, truncate_text
from cnncli.render.figures.page import (
    BORDER_COLOR,
    MUTED_COLOR,
    TEXT_SIZE,
    Page,
    Rect,
    format_hex_color,
)
from cnncli.render.masks import SummaryLine

Tick = tuple[float, str]  # its position along the bar from 0 to 1, and its label

BAR_THICKNESS, MAX_BAR_LENGTH, ARROW_LENGTH = 0.14, 3.4, 0.14
SWATCH_SIZE, LINE_HEIGHT, ENTRY_GAP = 0.15, 0.26, 0.22
MAX_LINES, VIDEO_LINE_COUNT = 5, 2
ROUND_METRES = [step * 10.0**power for power in range(-3, 5) for step in (1, 2, 5, 3, 1.5, 4, 7, 2.5)]


class ColorBar(NamedTuple):
    colors: Array  # N x 3, from left to right
    ticks: Sequence[Tick]
    is_clipped: tuple[bool, bool] = False, False  # for each end; a clipped end gets an arrow

    def get_height(self, width: float) -> float:
        return BAR_THICKNESS + LINE_HEIGHT + 0.04

    def draw(self, page: Page, bounds: Rect) -> None:
        length = min(MAX_BAR_LENGTH, bounds.width - 4 * ARROW_LENGTH)
        bar = Rect(bounds.center[0] - length / 2, bounds.top, length, BAR_THICKNESS)
        page.add_image(bar, lambda size: upsample(self.colors[None], size))
        bar = page.images[-1][0]
        for end, x, step in ((0, bar.left, -ARROW_LENGTH), (-1, bar.right, ARROW_LENGTH)):
            if self.is_clipped[end]:
                corners = (x, bar.top), (x + step, bar.center[1]), (x, bar.bottom)
                page.add_polygon(corners, format_hex_color(self.colors[end]), BORDER_COLOR)
        for position, label in self.ticks:
            x = bar.left + position * bar.width
            page.add_line((x, bar.bottom), (x, bar.bottom + 0.05), MUTED_COLOR)
            page.add_text((x, bar.bottom + 0.16), label, TEXT_SIZE - 1)


class SwatchLegend(NamedTuple):
    entries: Sequence[SummaryLine]
    is_video: bool = False  # if True, the height is independent of the entries

    def get_height(self, width: float) -> float:
        return LINE_HEIGHT * (VIDEO_LINE_COUNT if self.is_video else len(self._wrap_lines(width)))

    def draw(self, page: Page, bounds: Rect) -> None:
        for index, line in enumerate(self._wrap_lines(bounds.width)):
            x = bounds.center[0] - (sum(map(_measure_entry_width, line)) - ENTRY_GAP) / 2
            y = bounds.top + index * LINE_HEIGHT + SWATCH_SIZE / 2
            for entry in line:
                if entry.color:
                    swatch = Rect(x, y - SWATCH_SIZE / 2, SWATCH_SIZE, SWATCH_SIZE)
                    page.add_polygon(swatch.corners, format_hex_color(entry.color), BORDER_COLOR)
                page.add_text((x + SWATCH_SIZE + 0.06, y), entry.text, TEXT_SIZE, "left")
                x += _measure_entry_width(entry)

    def _wrap_lines(self, width: float) -> list[list[SummaryLine]]:
        """Wrap the entries into lines. On overflow, the last entry is the count of omitted ones."""
        lines: list[list[SummaryLine]] = [[]]
        for count, entry in enumerate(self.entries):
            entry = entry._replace(text=truncate_text(entry.text, TEXT_SIZE, width - 2 * ENTRY_GAP))
            if lines[-1] and sum(map(_measure_entry_width, [*lines[-1], entry])) > width + ENTRY_GAP:
                if len(lines) == (VIDEO_LINE_COUNT if self.is_video else MAX_LINES):
                    lines[-1][-1] = SummaryLine(f"{len(self.entries) - count + 1} more")
                    break
                lines.append([])
            lines[-1].append(entry)
        return lines


@functools.lru_cache(16)  # called for every video frame
def compute_even_ticks(span: Range) -> list[Tick]:
    """Return evenly spaced ticks at round values within `span`."""
    locator = MaxNLocator(5 if 0.01 < span.span < 1e5 else 2, steps=[1, 2, 5, 10], min_n_ticks=2)
    values = np.asarray(locator.tick_values(*span))
    positions = (values - span.low) / span.span
    return [
        (float(position), f"{value + 0.0:.6g}")
        for position, value in zip(positions, values, strict=True)
        if -1e-6 <= position <= 1 + 1e-6
    ]


def compute_distance_ticks(inverse: Range) -> list[Tick]:
    """Return ticks at round distances, nearest on the left, for a scale that is linear in 1 / metres."""
    ticks: list[Tick] = []
    for metres in sorted(ROUND_METRES, key=lambda distance: ROUND_METRES.index(distance) % 8):
        position = (inverse.high - 1 / metres) / inverse.span
        if 0 <= position <= 1 and all(abs(position - other) > 0.17 for other, _ in ticks):
            ticks.append((position, f"{metres:g} m"))
    if len(ticks) > 1:
        return ticks
    ends = (0.0, inverse.high), (1.0, inverse.low)
    return [(position, f"{1 / end:.3g} m") for position, end in ends if end]


def _measure_entry_width(entry: SummaryLine) -> float:
    return SWATCH_SIZE + 0.06 + measure_text_width(entry.text, TEXT_SIZE) + ENTRY_GAP
