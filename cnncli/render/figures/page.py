"""A figure's format-independent display list. Coordinates are in inches, from the top left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cnncli.core.geometry import Sides
from cnncli.core.strips import Array
from cnncli.core.text import escape_unprintable

Point = tuple[float, float]
Align = Literal["left", "center", "right"]
Painter = Callable[[Sides], Array]  # returns 8-bit RGB of that height and width

TEXT_COLOR, MUTED_COLOR, BORDER_COLOR, WHITE = "#1c1e21", "#5f6670", "#b4bac2", "#ffffff"
HIGHLIGHT_COLOR = "#d9480f"  # for window outlines and results
TITLE_SIZE, TEXT_SIZE, SMALL_SIZE = 15, 11, 9  # points
MARGIN = 0.25
DEFAULT_DPI = 200


class Rect(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def center(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2

    @property
    def corners(self) -> tuple[Point, ...]:
        return (
            (self.left, self.top),
            (self.right, self.top),
            (self.right, self.bottom),
            (self.left, self.bottom),
        )


class TextElement(NamedTuple):
    position: Point  # y is the vertical center of the text
    text: str
    size: float
    align: Align
    color: str
    is_bold: bool


class Polygon(NamedTuple):
    corners: tuple[Point, ...]
    fill: str
    edge: str
    line_width: float  # points


@dataclass
class Page:
    """Drawing order: polygons, then text, then images."""

    width: float
    height: float
    dpi: int = DEFAULT_DPI
    polygons: list[Polygon] = field(default_factory=list)
    text_elements: list[TextElement] = field(default_factory=list)
    images: list[tuple[Rect, Painter]] = field(default_factory=list)

    @property
    def pixels(self) -> Sides:
        """The height and width in pixels, rounded to even numbers as video requires."""
        return 2 * round(self.height * self.dpi / 2), 2 * round(self.width * self.dpi / 2)

    def add_text(
        self,
        position: Point,
        text: str,
        size: float = TEXT_SIZE,
        align: Align = "center",
        color: str = TEXT_COLOR,
        is_bold: bool = False,
    ) -> None:
        if text:
            self.text_elements.append(
                TextElement(position, escape_unprintable(text), size, align, color, is_bold)
            )

    def add_polygon(
        self, corners: Sequence[Point], fill: str = "none", edge: str = "none", line_width: float = 0.6
    ) -> None:
        self.polygons.append(Polygon(tuple(corners), fill, edge, line_width))

    def add_line(self, start: Point, end: Point, color: str = BORDER_COLOR) -> None:
        self.add_polygon((start, end), edge=color)

    def add_image(self, rect: Rect, paint: Painter) -> None:
        """Add an image with a thin border. `rect` is snapped to whole pixels to avoid resampling."""
        left, top, width, height = (max(1, round(length * self.dpi)) / self.dpi for length in rect)
        rect = Rect(left, top, width, height)
        self.images.append((rect, paint))
        self.add_polygon(rect.corners, edge=BORDER_COLOR, line_width=1)


def format_hex_color(rgb: Sequence[int] | Array) -> str:
    return "#{:02x}{:02x}{:02x}".format(*map(int, rgb))


def choose_text_color(rgb: Sequence[int] | Array) -> str:
    """Return a text color that is legible on the background `rgb`."""
    return TEXT_COLOR if 0.299 * int(rgb[0]) + 0.587 * int(rgb[1]) + 0.114 * int(rgb[2]) > 125 else WHITE
