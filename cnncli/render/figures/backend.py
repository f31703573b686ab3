"""The Matplotlib backend: text measurement, and rendering of a page as pixels, SVG or PDF."""

import contextlib
import functools
import io
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager, get_font
from matplotlib.image import BboxImage
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, Bbox, TransformedBbox

from cnncli.core.geometry import Sides
from cnncli.core.strips import Array
from cnncli.core.text import escape_unprintable
from cnncli.render.figures.page import Page, Polygon, TextElement
from cnncli.render.fonts import COMMON_TEXT, find_font

POINTS_PER_INCH = 72
BASELINE_OFFSET = 0.36  # below the center of a digit, as a fraction of the font size
RC_PARAMS = {
    "text.parse_math": False,  # a name may contain dollar signs
    "svg.fonttype": "none",  # write text elements, not paths
    "pdf.fonttype": 42,
    "image.composite_image": False,  # embed each image separately
    "svg.hashsalt": "cnn",  # makes the output deterministic
}
METADATA_WITHOUT_DATES: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

_lock = threading.RLock()  # Matplotlib's settings and fonts are shared by all threads


def measure_text_width(text: str, size: float, is_bold: bool = False) -> float:
    """Return the width in inches of `text` at `size` points."""
    return _measure_width_in_ems(escape_unprintable(text), is_bold) * size / POINTS_PER_INCH


def truncate_text(text: str, size: float, width: float, is_bold: bool = False) -> str:
    """Replace the middle of `text` with an ellipsis if it is wider than `width` inches."""
    truncated, kept_length = text, len(text)
    while kept_length > 2 and (ratio := measure_text_width(truncated, size, is_bold) / width) > 1:
        kept_length = min(kept_length - 1, int(kept_length / ratio))
        truncated = text[: kept_length - kept_length // 2] + "\u2026" + text[len(text) - kept_length // 2 :]
    return truncated


def as_pixels(page: Page) -> Array:
    """Render the page as RGB. The text and polygons are cached, since video frames repeat them."""
    with _lock:
        canvas = _render_background(page.pixels, page.dpi, tuple(page.polygons), tuple(page.text_elements))
    canvas = canvas.copy()
    for rect, paint in page.images:
        left, top, width, height = (round(length * page.dpi) for length in rect)
        canvas[top : top + height, left : left + width] = paint((height, width))
    return canvas


def encode_vector_page(page: Page, format: Literal["svg", "pdf"]) -> bytes:
    file = io.BytesIO()
    images = [
        (rect, paint((round(rect.height * page.dpi), round(rect.width * page.dpi))))
        for rect, paint in page.images
    ]
    with _use_figure_settings():
        if any(len(_get_families(text_element.text)) > 2 for text_element in page.text_elements):
            # A CFF font such as Noto Sans CJK is invalid as Type 42, and Ghostscript then shows nothing.
            matplotlib.rcParams["pdf.fonttype"] = 3
        figure = _build_figure(page.pixels, page.dpi, page.polygons, page.text_elements)
        height = figure.get_figheight()
        for rect, image in images:
            corners = [(rect.left, height - rect.bottom), (rect.right, height - rect.top)]
            bbox = TransformedBbox(Bbox(corners), figure.dpi_scale_trans)
            artist = BboxImage(bbox, interpolation="nearest", zorder=4)
            artist.set_data(image)
            figure.add_artist(artist)
        figure.savefig(file, format=format, dpi=page.dpi, metadata=METADATA_WITHOUT_DATES[format])
    return file.getvalue()


@functools.lru_cache(4)
def _render_background(
    pixels: Sides, dpi: int, polygons: Sequence[Polygon], text_elements: Sequence[TextElement]
) -> Array:
    with _use_figure_settings():
        canvas: Any = FigureCanvasAgg(_build_figure(pixels, dpi, polygons, text_elements))
        canvas.draw()
        return np.ascontiguousarray(np.asarray(canvas.buffer_rgba())[..., :3])


def _build_figure(
    pixels: Sides, dpi: int, polygons: Sequence[Polygon], text_elements: Sequence[TextElement]
) -> Figure:
    height, width = ((side + 1e-6) / dpi for side in pixels)  # Matplotlib rounds the size down
    figure = Figure((width, height), dpi)
    inches = Affine2D().scale(1, -1).translate(0, height) + figure.dpi_scale_trans
    if polygons:
        corners, fills, edges, widths = zip(*polygons, strict=True)
        style: Any = {"facecolors": fills, "edgecolors": edges, "linewidths": widths, "joinstyle": "round"}
        figure.add_artist(PolyCollection(corners, transform=inches, gid="polygons", **style))
    for (x, y), text, size, align, color, is_bold in text_elements:
        font = {
            "size": size,
            "weight": "bold" if is_bold else "normal",
            "color": color,
            "family": _get_families(text),
        }
        figure.text(x, y + BASELINE_OFFSET * size / POINTS_PER_INCH, text, font, ha=align, transform=inches)
    return figure


@functools.lru_cache(4096)
def _measure_width_in_ems(text: str, is_bold: bool) -> float:
    weight = "bold" if is_bold else "normal"
    font = FontProperties(family=_get_families(text), style="normal", weight=weight, stretch="normal", size=1)
    with _lock, warnings.catch_warnings(action="ignore"):
        return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


@functools.lru_cache(4096)
def _get_families(text: str) -> list[str]:
    """Return the font families for `text`: the default one, and a fallback if that lacks a glyph."""
    families = ["DejaVu Sans"]
    if not COMMON_TEXT.fullmatch(text):
        with _lock:
            families.append(_register_font(find_font(text)))
    return [*dict.fromkeys(families), "sans-serif"]


@functools.cache
def _register_font(path: str) -> str:
    """Return the font's family name. Matplotlib's own list lacks the fonts installed after its first run."""
    fontManager.addfont(path)
    return get_font(path).family_name


@contextlib.contextmanager
def _use_figure_settings() -> Iterator[None]:
    """Isolate a figure from the user's matplotlibrc and rcParams, and restore them afterwards."""
    with _lock, matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):  # missing glyphs
        matplotlib.rcdefaults()
        settings: Any = RC_PARAMS
        matplotlib.rcParams.update(settings)
        yield
