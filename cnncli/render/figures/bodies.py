"""Panel bodies: tiles of pixels or numbers, or a bar chart of a classifier's predictions."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cnncli.core.geometry import Sides
from cnncli.core.results import Prediction
from cnncli.core.strips import Array
from cnncli.core.text import format_number, format_percentage
from cnncli.render.figures.backend import measure_text_width, truncate_text
from cnncli.render.figures.page import (
    BORDER_COLOR,
    HIGHLIGHT_COLOR,
    MUTED_COLOR,
    SMALL_SIZE,
    TEXT_SIZE,
    Page,
    Painter,
    Rect,
    choose_text_color,
    format_hex_color,
)

Extent = tuple[float, float]  # width and height, in inches

MAX_SINGLE_EXTENT, MAX_STRIP_EXTENT, MAX_GRID_EXTENT = (4.6, 4.2), (9.0, 2.4), (7.2, 5.4)
STRIP_ASPECT_RATIO = 2.5  # panels at least this wide are stacked vertically
MIN_TILE_SIZE = 0.5
MAX_CELL_SIZE, MIN_CELL_SIZE = 0.72, 0.27  # for cells that show a number
CAPTION_HEIGHT, GAP = 0.24, 0.1
BAR_PITCH, MAX_BARS, BAR_COLOR = 0.56, 8, "#3b7dd8"


class Tile(NamedTuple):
    paint: Painter
    numbers: Array | None = None  # written in the cells, if they are large enough
    caption: str = ""
    range_label: str = ""  # after the caption


class Tiles(NamedTuple):
    """Tiles of one shape, in row-major order."""

    shape: Sides
    tiles: Sequence[Tile]
    columns: int = 0  # 0 selects the count that maximizes the tile size
    max_cell_size: float = MAX_CELL_SIZE
    blocks: Sides | None = None  # the size in cells of the blocks to outline

    @property
    def is_strip(self) -> bool:
        return len(self.tiles) == 1 and self.shape[1] >= STRIP_ASPECT_RATIO * self.shape[0]

    @property
    def cell_size(self) -> float | None:
        """The side of a cell in inches, or None if the numbers are not shown."""
        zoom = self._compute_zoom(self._column_count)
        return min(zoom, self.max_cell_size) if zoom >= MIN_CELL_SIZE and self._has_numbers else None

    @property
    def extent(self) -> Extent:
        (width, height), columns = self._tile_extent, self._column_count
        rows = math.ceil(len(self.tiles) / columns)
        return columns * (width + GAP) - GAP, rows * (height + self._caption_height + GAP) - GAP

    def draw(self, page: Page, bounds: Rect) -> None:
        (width, height), columns = self._tile_extent, self._column_count
        texts = []
        if self.cell_size:
            texts = [format_numbers(tile.numbers) for tile in self.tiles if tile.numbers is not None]
        max_text_width = measure_max_text_width(row for text in texts for row in text)
        for index, tile in enumerate(self.tiles):
            row, column = divmod(index, columns)
            top = bounds.top + row * (height + self._caption_height + GAP) + self._caption_height
            rect = Rect(bounds.left + column * (width + GAP), top, width, height)
            if texts:
                draw_cells(page, rect, texts[index], tile.paint(self.shape), max_text_width)
                self._draw_block_outlines(page, rect)
            else:
                page.add_image(rect, tile.paint)
            y = top - CAPTION_HEIGHT / 2
            page.add_text((rect.left, y), tile.caption, SMALL_SIZE + 1, "left", is_bold=True)
            indent = measure_text_width(f"{tile.caption}..", SMALL_SIZE + 1, is_bold=True)
            if indent + measure_text_width(tile.range_label, SMALL_SIZE) < width + GAP:
                page.add_text((rect.left + indent, y), tile.range_label, SMALL_SIZE, "left", MUTED_COLOR)

    def _draw_block_outlines(self, page: Page, rect: Rect) -> None:
        if self.blocks:
            height, width = (side * rect.width / self.shape[1] for side in self.blocks)
            for row, column in np.ndindex(*np.floor_divide(self.shape, self.blocks)):
                block = Rect(rect.left + column * width, rect.top + row * height, width, height)
                page.add_polygon(block.corners, edge=HIGHLIGHT_COLOR, line_width=2.4)

    @property
    def _has_numbers(self) -> bool:
        return self.tiles[0].numbers is not None

    @property
    def _caption_height(self) -> float:
        return CAPTION_HEIGHT if any(tile.caption for tile in self.tiles) else 0

    @property
    def _column_count(self) -> int:
        """The count that maximizes the tile size, or a nearby count that fills the last row."""
        if self.columns:
            return self.columns
        count, (height, width) = len(self.tiles), self.shape
        ideal_count = math.sqrt(count * height / width * MAX_GRID_EXTENT[0] / MAX_GRID_EXTENT[1])
        return min(
            range(1, count + 1),
            key=lambda columns: abs(math.log(columns / ideal_count)) + 0.6 * bool(count % columns),
        )

    def _compute_zoom(self, columns: int) -> float:
        """Return the inches per pixel with that number of `columns`."""
        rows = math.ceil(len(self.tiles) / columns)
        if len(self.tiles) > 1:
            width, height = MAX_GRID_EXTENT
        else:
            width, height = MAX_STRIP_EXTENT if self.is_strip else MAX_SINGLE_EXTENT
        tile_width = max(MIN_TILE_SIZE, width / columns - GAP)
        tile_height = max(MIN_TILE_SIZE, height / rows - GAP - self._caption_height)
        return min(tile_width / self.shape[1], tile_height / self.shape[0])

    @property
    def _tile_extent(self) -> Extent:
        if cell_size := self.cell_size:
            return cell_size * self.shape[1], cell_size * self.shape[0]
        zoom = self._compute_zoom(self._column_count)
        return max(MIN_TILE_SIZE / 2, zoom * self.shape[1]), max(MIN_TILE_SIZE / 2, zoom * self.shape[0])


class Bars(NamedTuple):
    predictions: Sequence[Prediction]

    @property
    def extent(self) -> Extent:
        return MAX_SINGLE_EXTENT[0], BAR_PITCH * min(MAX_BARS, len(self.predictions))

    def draw(self, page: Page, bounds: Rect) -> None:
        for index, prediction in enumerate(self.predictions[:MAX_BARS]):
            top, probability = bounds.top + index * BAR_PITCH, prediction["probability"]
            label = truncate_text(prediction["label"].split(", ")[0], TEXT_SIZE + 1, bounds.width - 0.8)
            page.add_text((bounds.left, top + 0.12), label, TEXT_SIZE + 1, "left")
            page.add_text((bounds.right, top + 0.12), format_percentage(probability), TEXT_SIZE + 1, "right")
            track = Rect(bounds.left, top + 0.27, bounds.width, 0.16)
            page.add_polygon(track.corners, "#eceef1")
            page.add_polygon(track._replace(width=track.width * probability).corners, BAR_COLOR)


def format_numbers(numbers: Array) -> list[list[str]]:
    """Format integers of up to seven digits in full, and other values to three or four digits."""

    def format_cell(number: float) -> str:
        if number.is_integer() and abs(number) < 1e7:
            return format_number(number)
        return f"{number:.4g}" if abs(number) >= 100 else f"{number:.3g}"

    return [[format_cell(float(number)) for number in row] for row in numbers]


def measure_max_text_width(rows: Iterable[Sequence[str]]) -> float:
    """Return the width of the widest text, at a font size of one point."""
    return max((measure_text_width(text, 1) for row in rows for text in row), default=0)


def draw_cells(
    page: Page, rect: Rect, texts: Sequence[Sequence[str]], colors: Array, max_text_width: float
) -> None:
    """Fill `rect` with colored, labeled cells. `max_text_width` is from `measure_max_text_width`."""
    width, height = rect.width / len(texts[0]), rect.height / len(texts)
    size = min(32 * height, 0.84 * width / max_text_width)
    for (row, column), text in np.ndenumerate(np.array(texts)):
        cell = Rect(rect.left + column * width, rect.top + row * height, width, height)
        page.add_polygon(cell.corners, format_hex_color(colors[row, column]), BORDER_COLOR)
        page.add_text(cell.center, str(text), size, color=choose_text_color(colors[row, column]))
