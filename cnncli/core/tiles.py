"""Covering an image with overlapping tiles."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cnncli.core.geometry import Box
from cnncli.core.strips import Array, Strips

MIN_OVERLAP = 0.2  # of a tile's side


class TileGrid(NamedTuple):
    """Tiles of one size, in reading order. None extends beyond the image."""

    tops: list[int]
    lefts: list[int]
    height: int
    width: int

    @classmethod
    def from_sizes(cls, image_size: tuple[int, ...], tile_size: tuple[int, ...]) -> "TileGrid":
        tops, lefts = map(_list_starts, image_size, tile_size)
        height, width = map(min, image_size, tile_size)
        return cls(tops, lefts, height, width)

    @property
    def windows(self) -> list[Box]:
        return [(left, top, left + self.width, top + self.height) for top in self.tops for left in self.lefts]

    def iter_tiles(self, image: Strips) -> Iterator[Array]:
        """Yield the pixels of each window. Only one row of tiles is in memory."""
        for top in self.tops:
            band = image.rows(top, top + self.height)
            for left in self.lefts:
                yield np.ascontiguousarray(band[:, left : left + self.width])


def _list_starts(length: int, side: int) -> list[int]:
    extra = max(0, length - side)
    starts: list[int] = (
        np.linspace(0, extra, 1 + math.ceil(extra / (side * (1 - MIN_OVERLAP)))).round().astype(int).tolist()
    )
    return starts
