"""Rendered images, with the scale and layout that convert them back to values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnncli.core.pixels import make_palette_mapper
from cnncli.core.strips import Array, Strips

VERTEX = np.dtype([*((axis, "<f4") for axis in "xyz"), *((name, "u1") for name in ("red", "green", "blue"))])


class ChannelGrid(NamedTuple):
    """The layout of an array's channels as tiles, in row-major order."""

    height: int  # of one tile
    width: int
    channels: int

    def join(self, levels: Array) -> Array:
        """Lay the channels out as tiles. The gaps get the highest level of the type."""
        tiles = list(self._iter_tiles())
        size = [max(tile[axis].stop for tile in tiles) for axis in (0, 1)]
        image = np.full(size, np.iinfo(levels.dtype).max, levels.dtype)
        for channel, tile in enumerate(tiles):
            image[tile] = levels[..., channel]
        return image

    def split(self, image: Array) -> Array:
        if not 0 < math.prod(self) <= image.size:
            raise ValueError("the channel grid does not fit in the image")
        return np.stack([image[tile] for tile in self._iter_tiles()], axis=-1)

    def _iter_tiles(self) -> Iterator[tuple[slice, slice]]:
        columns, gap = math.ceil(math.sqrt(self.channels)), 1 + min(self.height, self.width) // 100
        for channel in range(self.channels):
            top, left = channel // columns * (self.height + gap), channel % columns * (self.width + gap)
            yield slice(top, top + self.height), slice(left, left + self.width)


@dataclass(frozen=True)
class Scale:
    """A linear map from levels to values: level 0 is `low`, and level `steps` is `high`."""

    low: float
    high: float
    steps: int
    unit: str | None = None
    is_inverse: bool = False  # whether the map is linear in 1 / value
    has_no_data: bool = False  # whether level 0 encodes NaN

    @classmethod
    def from_bits(cls, span: tuple[float, float], bits: int, unit: str | None = None) -> "Scale":
        """A symmetric scale gets an even number of steps, which gives zero a level of its own."""
        low, high = map(float, span)
        return cls(low, high, 2**bits - (2 if low == -high else 1), unit)

    @property
    def ends(self) -> tuple[float, float]:
        """The values of the first and the last level."""
        if self.is_inverse:
            return 1 / self.low if self.low else math.inf, 1 / self.high
        return self.low, self.high

    def format_value(self, value: float) -> str:
        number = "infinity" if value == math.inf else f"{value:.4g}"
        return f"{number} {self.unit}" if self.unit and value != math.inf else number

    def to_values(self, levels: Array) -> Array:
        # In this order, the middle of a symmetric scale is exactly zero.
        table = self.low + np.arange(np.iinfo(levels.dtype).max + 1) / self.steps * (self.high - self.low)
        if self.has_no_data:
            table[0] = np.nan
        with np.errstate(divide="ignore"):
            table = 1 / table if self.is_inverse else table
        return np.asarray(table.astype(np.float32)[levels])


class Cloud(NamedTuple):
    """Colored points that are ready to be encoded."""

    vertices: Strips  # each strip of the depth map yields an array of `VERTEX`
    length: int
    comments: tuple[str, ...]


@dataclass(frozen=True)
class RenderedImage:
    """An image that is ready to be encoded."""

    levels: Strips  # gray, palette indices, RGB or RGBA
    bits: int = 8
    palette: Array | None = None  # N x 3
    scale: Scale | None = None
    profile: bytes | None = None
    sheet: ChannelGrid | None = None
    out_of_range_count: int = 0  # of pixels that the format cannot hold

    def to_rgb(self) -> Strips:
        """Return the levels with the palette applied."""
        if self.palette is None:
            return self.levels
        return self.levels.map(make_palette_mapper(self.palette), (*self.levels.shape, 3))
