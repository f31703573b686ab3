"""Layout of panels in rows on a page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cnncli.render.figures.backend import measure_text_width, truncate_text
from cnncli.render.figures.bodies import Bars, Tiles
from cnncli.render.figures.legends import ColorBar, SwatchLegend
from cnncli.render.figures.page import (
    DEFAULT_DPI,
    MARGIN,
    MUTED_COLOR,
    SMALL_SIZE,
    TEXT_SIZE,
    TITLE_SIZE,
    Page,
    Rect,
)

TITLE_HEIGHT, FOOTNOTE_HEIGHT, LEGEND_GAP, PANEL_GAP = 0.42, 0.24, 0.16, 0.4
MIN_PANEL_WIDTH = 3.0
MAX_ROW_WIDTH = 15.5


class Panel(NamedTuple):
    title: str
    body: Tiles | Bars
    legend: ColorBar | SwatchLegend | None = None
    footnote: str = ""

    @property
    def width(self) -> float:
        return max(MIN_PANEL_WIDTH, self.body.extent[0])

    @property
    def footer_height(self) -> float:
        """The height of the legend and the footnote."""
        legend_height = LEGEND_GAP + self.legend.get_height(self.width) if self.legend else 0
        return legend_height + (FOOTNOTE_HEIGHT if self.footnote else 0)


def layout_panels(panels: Sequence[Panel], dpi: int = DEFAULT_DPI) -> Page:
    """Lay out a page. Only a still's legend text affects its size, so video frames all have one size."""
    bodies = [panel.body for panel in panels if isinstance(panel.body, Tiles)]
    cell_size = min((body.cell_size for body in bodies if body.cell_size), default=0)
    panels = [  # use one cell size, so that a pooled matrix looks smaller
        panel._replace(body=panel.body._replace(max_cell_size=cell_size))
        if isinstance(panel.body, Tiles) and panel.body.cell_size
        else panel
        for panel in panels
    ]
    is_stacked = isinstance(panels[0].body, Tiles) and panels[0].body.is_strip
    row_count = math.ceil(sum(panel.width for panel in panels) / MAX_ROW_WIDTH)
    column_count = 1 if is_stacked else math.ceil(len(panels) / row_count)
    rows = [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    widths = [sum(panel.width + PANEL_GAP for panel in row) - PANEL_GAP for row in rows]
    body_heights = [max(panel.body.extent[1] for panel in row) for row in rows]
    heights = [
        TITLE_HEIGHT + body_height + max(panel.footer_height for panel in row)
        for row, body_height in zip(rows, body_heights, strict=True)
    ]
    page = Page(max(widths) + 2 * MARGIN, sum(heights) + MARGIN * (len(rows) + 0.6), dpi)
    title_size = min(_choose_title_size(panel) for panel in panels)

    top = 0.6 * MARGIN
    for row, width, body_height, height in zip(rows, widths, body_heights, heights, strict=True):
        left = (page.width - width) / 2
        for panel in row:
            title = truncate_text(panel.title, title_size, panel.width + MARGIN)
            page.add_text((left + panel.width / 2, top + TITLE_HEIGHT / 2), title, title_size)
            _draw_panel(page, panel, Rect(left, top + TITLE_HEIGHT, panel.width, body_height))
            left += panel.width + PANEL_GAP
        top += height + MARGIN
    return page


def _choose_title_size(panel: Panel) -> float:
    max_size = int((panel.width + MARGIN) / max(measure_text_width(panel.title, 1), 1e-3))
    return max(TEXT_SIZE + 1, min(TITLE_SIZE, max_size))


def _draw_panel(page: Page, panel: Panel, bounds: Rect) -> None:
    """Center the body in `bounds`, and draw the legend and the footnote below it."""
    width, height = panel.body.extent
    x, y = bounds.center
    bottom = y + height / 2
    panel.body.draw(page, Rect(x - width / 2, y - height / 2, width, height))
    if panel.legend:
        legend_top = bottom + LEGEND_GAP
        legend_rect = Rect(bounds.left, legend_top, bounds.width, panel.legend.get_height(bounds.width))
        panel.legend.draw(page, legend_rect)
        bottom = legend_rect.bottom
    footnote_rect = Rect(bounds.left - MARGIN / 2, bottom + 0.04, bounds.width + MARGIN, FOOTNOTE_HEIGHT)
    footnote = truncate_text(panel.footnote, SMALL_SIZE + 1, footnote_rect.width)
    page.add_text(footnote_rect.center, footnote, SMALL_SIZE + 1, color=MUTED_COLOR)
