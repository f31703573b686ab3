"""A worked example as a figure: the window in the input, the kernel, the products, and the output's cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnncli.render.explanation import Explanation, Grid
from cnncli.render.figures.backend import measure_text_width, truncate_text
from cnncli.render.figures.bodies import Extent, draw_cells, format_numbers, measure_max_text_width
from cnncli.render.figures.page import (
    HIGHLIGHT_COLOR,
    MARGIN,
    MUTED_COLOR,
    SMALL_SIZE,
    TEXT_COLOR,
    TEXT_SIZE,
    TITLE_SIZE,
    Page,
    Rect,
)

ROLE_FILLS = {"kernel": (205, 225, 250), "products": (214, 238, 214)}
DEFAULT_FILL, PADDING_FILL = (255, 255, 255), (228, 231, 235)
MARKED_FILL, MARKED_PADDING_FILL = (255, 226, 140), (240, 224, 176)
MAX_CELL_SIZE, MIN_CELL_SIZE, MAX_GRID_SIZE = 0.58, 0.3, 3.6
MAX_CELLS, MAX_TERMS = 11, 3  # cells per side, and input channels
HEADING_HEIGHT, INDEX_MARGIN, GRID_GAP, LINE_HEIGHT = 0.58, 0.24, 0.6, 0.34
OPERATORS = {"kernel": "\u00d7", "products": "=", "output": "\u2192"}


def build_explanation_figure(explanation: Explanation) -> Page:
    """Draw a row for each input channel, with the output beside them and the arithmetic below."""
    rows = [[_clip_grid(grid) for grid in term] for term in explanation.terms[:MAX_TERMS]]
    output = _clip_grid(explanation.output)
    max_side = max(max(grid.shape) for grid in (*rows[0], output))
    cell_height = min(MAX_CELL_SIZE, max(MIN_CELL_SIZE, MAX_GRID_SIZE / max_side))
    heights = [cell_height * max(grid.shape[0] for grid in grids) for grids in (rows[0], [output])]
    row_height = HEADING_HEIGHT + INDEX_MARGIN + (max(heights) if len(rows) == 1 else heights[0])
    page = Page(0, 0)
    top = MARGIN + 0.4
    page.add_text((MARGIN, MARGIN + 0.1), explanation.title, TITLE_SIZE, "left", is_bold=True)

    left = MARGIN + INDEX_MARGIN
    for column in zip(*rows, strict=True):
        size = _compute_cell_size(column, cell_height)
        tops = (top + index * (row_height + 0.15) for index in range(len(rows)))
        left = max(
            _draw_grid(page, grid, left, y, row_height, size) for grid, y in zip(column, tops, strict=True)
        )
    height = max(len(rows) * (row_height + 0.15) - 0.15, HEADING_HEIGHT + INDEX_MARGIN + heights[1])
    output_height = row_height if len(rows) == 1 else HEADING_HEIGHT + INDEX_MARGIN + heights[1]
    output_top = top + (height - output_height) / 2
    output_cell_size = _compute_cell_size([output], cell_height)
    right = _draw_grid(page, output, left, output_top, output_height, output_cell_size) - GRID_GAP

    lines = list(explanation.totals)
    if (omitted_count := len(explanation.terms) - len(rows)) > 0:
        lines.insert(0, ("", f"{omitted_count:,} more channels are worked out in the same way."))
    start, y = MARGIN + 1.25, top + height + 0.2
    text_width = max(measure_text_width(text, TITLE_SIZE - 1) for _, text in lines)
    page.width = max(right, min(14, start + text_width)) + MARGIN
    for name, text in lines:
        y += LINE_HEIGHT
        is_result = (name, text) == lines[-1]
        page.add_text((MARGIN, y), name, TITLE_SIZE - 1, "left", MUTED_COLOR)
        text = truncate_text(text, TITLE_SIZE - 1, page.width - start - MARGIN / 2)
        color = HIGHLIGHT_COLOR if is_result else TEXT_COLOR
        page.add_text((start, y), text, TITLE_SIZE - 1, "left", color, is_bold=is_result)
    page.height = y + LINE_HEIGHT / 2 + MARGIN
    return page


def _compute_cell_size(grids: Sequence[Grid], height: float) -> Extent:
    """Return a cell's width and height. It is square unless the numbers need more width."""
    max_text_width = measure_max_text_width(row for grid in grids for row in grid.texts)
    return max(height, max_text_width * max(SMALL_SIZE, 19 * height) / 0.84), height


def _draw_grid(page: Page, grid: Grid, left: float, top: float, height: float, cell_extent: Extent) -> float:
    """Draw `grid` with its heading and preceding operator. Return the left x of the next grid."""
    (rows, columns), (cell_width, cell_height) = grid.shape, cell_extent
    width, grid_height = columns * cell_width, rows * cell_height
    name_width = measure_text_width(grid.name, TEXT_SIZE + 2)
    total_width = max(width, name_width, measure_text_width(grid.caption, TEXT_SIZE - 1))
    center_y = top + (height + HEADING_HEIGHT + INDEX_MARGIN) / 2
    indent = INDEX_MARGIN if grid.row_names and grid.role in OPERATORS else 0
    rect = Rect(left + indent + (total_width - width) / 2, center_y - grid_height / 2, width, grid_height)
    page.add_text((left - GRID_GAP / 2, center_y), OPERATORS.get(grid.role, ""), 24, color=MUTED_COLOR)
    page.add_text((rect.center[0], top + 0.14), grid.name, TEXT_SIZE + 2)
    page.add_text((rect.center[0], top + 0.39), grid.caption, TEXT_SIZE - 1, color=MUTED_COLOR)

    fill = ROLE_FILLS.get(grid.role, DEFAULT_FILL)
    colors = np.array([[fill, MARKED_FILL], [PADDING_FILL, MARKED_PADDING_FILL]])
    cell_colors = colors[grid.is_padding.astype(int), grid.is_marked.astype(int)]
    draw_cells(page, rect, grid.texts, cell_colors, measure_max_text_width(grid.texts))
    for index, name in enumerate(grid.column_names):
        x = rect.left + (index + 0.5) * cell_width
        page.add_text((x, rect.top - 0.11), _format_index(name), SMALL_SIZE, color=MUTED_COLOR)
    for index, name in enumerate(grid.row_names):
        y = rect.top + (index + 0.5) * cell_height
        page.add_text((rect.left - 0.06, y), _format_index(name), SMALL_SIZE, "right", MUTED_COLOR)
    for row_run in _find_runs(grid.is_marked.any(axis=1)):
        for column_run in _find_runs(grid.is_marked.any(axis=0)):
            x, y = rect.left + column_run.start * cell_width, rect.top + row_run.start * cell_height
            outline = Rect(x, y, len(column_run) * cell_width, len(row_run) * cell_height)
            page.add_polygon(outline.corners, edge=HIGHLIGHT_COLOR, line_width=2.4)
    return left + indent + total_width + GRID_GAP


def _format_index(name: str) -> str:
    """Return no label for padding, which its fill color identifies."""
    return name if name.isdecimal() else ""


def _find_runs(flags: Any) -> list[range]:
    edges = np.flatnonzero(np.diff([False, *flags, False]))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2)]


def _clip_grid(grid: Grid) -> Grid:
    """Shorten the numbers, and crop a large grid to its top left MAX_CELLS x MAX_CELLS."""
    grid = grid._replace(texts=format_numbers(grid.values[:MAX_CELLS, :MAX_CELLS]))
    if max(grid.values.shape) <= MAX_CELLS:
        return grid
    part = np.s_[:MAX_CELLS, :MAX_CELLS]
    return grid._replace(
        caption="the top left of its {}x{} cells".format(*grid.values.shape),
        is_marked=grid.is_marked[part],
        is_padding=grid.is_padding[part],
        row_names=grid.row_names[:MAX_CELLS],
        column_names=grid.column_names[:MAX_CELLS],
    )
