"""Color scales and class colors."""

import colorsys
import functools
import itertools
import re
from typing import get_args

import cv2
import numpy as np

from cnncli.core.choices import BuiltinColormap
from cnncli.core.errors import UsageError, suggest_name
from cnncli.core.results import Classes
from cnncli.core.strips import Array

# Evenly spaced colors. Lightness decreases from the center, so magnitude is visible in grayscale too.
DIVERGING_COLORMAPS = {
    "red-green": [(150, 0, 20), (245, 70, 30), (255, 245, 150), (40, 180, 70), (0, 90, 45)],
    "blue-red": [(10, 40, 130), (60, 140, 225), (250, 250, 250), (235, 95, 65), (130, 0, 25)],
}
# By class id, from 1. In PASCAL VOC's order, classes that often appear together differ most.
VIVID_COLORS = (
    "ff9f1c 2ee6a6 b455ff 27c4f5 c6f500 ffb000 1f6bff ff7a2e 14c85a f2e200 "
    "00b8c4 8c5cff ffd21f e94bff ff2e63 7ddc1f ff8fc7 4d8dff 00e0e0 ffe066"
)
CHANNEL_NAMES = ("red", "green", "blue", "alpha")
GOLDEN_HUE_STEP = (5**0.5 - 1) / 2  # keeps the hues of consecutive ids far apart
GRID_BORDER_GRAY = 60  # for the levels above the scale, used between the tiles of a channel grid


def resolve_colormap(name: str) -> str:
    """Return the canonical name of a built-in or Matplotlib colormap."""
    name = str(getattr(name, "name", name))  # the Python API also accepts a Matplotlib Colormap
    if name.lower() in get_args(BuiltinColormap):
        return name.lower()
    from cnncli.render.plotting import colormaps

    names = {colormap.lower(): colormap for colormap in colormaps}
    if name.lower() not in names:
        default_hint = f"Choose from {', '.join(get_args(BuiltinColormap))}, or Matplotlib's, such as Greys"
        raise UsageError(
            f"--cmap {name}: there is no such color map. {suggest_name(name, list(colormaps), default_hint)}"
        )
    return name if name in colormaps else names[name.lower()]


def build_color_scale(name: str, steps: int, reverse: bool = False) -> Array | None:
    """Return the palette for the colormap `name`, or None for gray, which needs none."""
    return None if name == "gray" else build_color_table(name, steps, reverse)


@functools.cache
def build_color_table(name: str, steps: int, reverse: bool = False) -> Array:
    """Return a 256 x 3 RGB table whose levels 0 to `steps` span the colormap."""
    stops = _get_stops(name)
    positions = np.linspace(0, len(stops) - 1, steps + 1)[:: -1 if reverse else 1]
    channels = [np.interp(positions, np.arange(len(stops)), channel) for channel in stops.T]
    colors = np.full((256, 3), GRID_BORDER_GRAY, np.uint8)
    colors[: steps + 1] = _make_distinct(np.rint(np.stack(channels, axis=1)).astype(int).tolist())
    return colors


def _get_stops(name: str) -> Array:
    ramp = np.arange(256, dtype=np.uint8)
    if name in DIVERGING_COLORMAPS:
        return np.array(DIVERGING_COLORMAPS[name])
    if name == "gray":
        return np.stack([ramp] * 3, axis=1)
    if name in get_args(BuiltinColormap):  # OpenCV has the same tables, and is already loaded
        return np.asarray(cv2.applyColorMap(ramp[None], getattr(cv2, f"COLORMAP_{name.upper()}"))[0, :, ::-1])
    from cnncli.render.plotting import colormaps

    return np.asarray(255 * colormaps[name](ramp / 255)[:, :3])


def _make_distinct(colors: list[list[int]]) -> list[tuple[int, ...]]:
    """Flip the low bits of duplicate colors, so that each level can be recovered from its color."""
    used: dict[tuple[int, ...], None] = {}
    for red, green, blue in colors:
        bit_flips = (change for bound in (2, 4, 8) for change in itertools.product(range(bound), repeat=3))
        candidates = ((red ^ r, green ^ g, blue ^ b) for r, g, b in bit_flips)
        used[next(color for color in candidates if color not in used)] = None
    return list(used)


def generate_bright_color(class_id: int) -> tuple[int, int, int]:
    """Return a class's bounding box color, bright enough for black text."""
    rgb = colorsys.hsv_to_rgb(class_id * GOLDEN_HUE_STEP % 1, (0.5, 0.7)[class_id % 2], 1)
    red, green, blue = (round(255 * channel) for channel in rgb)
    return red, green, blue


def get_palette(classes: Classes) -> Array:
    palette = _apply_user_colors(generate_class_colors(len(classes.names), classes.has_background), classes)
    if classes.colors and len(palette) <= 256:  # ids in netpbm files are recovered from their colors
        return np.array(_make_distinct(palette.tolist()), np.uint8)
    return palette


def _apply_user_colors(palette: Array, classes: Classes) -> Array:
    palette = palette.copy()
    for id, color in enumerate(classes.colors):
        if color:
            palette[id] = color
    return palette


def get_vivid_palette(classes: Classes) -> Array:
    """Return class colors for overlays and figures, where VOC's dark and gray ones are barely visible.

    If every class name is a color, as for classes from painted strokes, return those colors.
    """
    from PIL import ImageColor

    if not classes.colors and all(
        name in ImageColor.colormap or re.fullmatch("#[0-9a-f]{6}", name) for name in classes.names
    ):
        return np.array([ImageColor.getrgb(name) for name in classes.names], np.uint8)
    colors = generate_class_colors(len(classes.names), has_background=False).copy()
    if classes.has_background:
        vivid = np.frombuffer(bytes.fromhex(VIVID_COLORS), np.uint8).reshape(-1, 3)
        colors[1 : 1 + len(vivid)] = vivid[: len(colors) - 1]
    return _apply_user_colors(colors, classes)


@functools.cache
def generate_class_colors(count: int, has_background: bool) -> Array:
    """Return RGB by class id. PASCAL VOC's colors are used only for few classes; later ones are too dark."""
    ids = np.arange(count).reshape(-1, 1)
    if has_background and count <= 32:  # an id's bits are interleaved into R, G and B, high bit first
        return np.asarray(
            sum((ids >> (3 * bit + np.arange(3)) & 1) << (7 - bit) for bit in range(2)), np.uint8
        )
    rgb_values = [
        colorsys.hsv_to_rgb(id * GOLDEN_HUE_STEP % 1, (0.85, 0.55)[id // 3 % 2], (1, 0.8, 0.6)[id % 3])
        for id in range(count)
    ]
    return np.asarray(np.rint(255 * np.array(rgb_values)) * (ids >= has_background), np.uint8)
