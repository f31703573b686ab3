"""An image's map coordinates and physical pixel size, from its TIFF tags."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.geometry import Window
from cnncli.core.strips import Array

PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, KEY_DIRECTORY = 33550, 33922, 34264, 34735  # TIFF tags
MODEL_TYPE, RASTER_TYPE, GEOGRAPHIC_CRS, PROJECTED_CRS, LINEAR_UNIT = (
    1024,
    1025,
    2048,
    3072,
    3076,
)  # GeoTIFF keys
PROJECTED, PIXEL_IS_POINT, METRE, WEB_MERCATOR, USER_DEFINED = 1, 2, 9001, 3857, 32767  # their values

TiffTag = tuple[int, int, int, Any]  # code, TIFF data type, count and value


@dataclass(frozen=True)
class Georeference:
    """An input's tags, and the mapping `input = offset + scale * pixel` of pixel edges, as (x, y)."""

    tags: tuple[TiffTag, ...]
    resolution: tuple[float, float, int] | None = None  # pixels per unit in x and y, and TIFF's unit code
    imagej_unit: str | None = None
    scale: tuple[float, float] = (1, 1)
    offset: tuple[float, float] = (0, 0)

    def get_tag(self, code: int) -> Array:
        return np.ravel(next((tag[3] for tag in self.tags if tag[0] == code), ()))

    def get_key(self, code: int) -> int | None:
        entries = self.get_tag(KEY_DIRECTORY).tolist()
        return next(
            (entries[i + 3] for i in range(4, len(entries) - 3, 4) if entries[i : i + 2] == [code, 0]), None
        )

    @property
    def epsg_code(self) -> int | None:
        code = self.get_key(PROJECTED_CRS if self.get_key(MODEL_TYPE) == PROJECTED else GEOGRAPHIC_CRS)
        return None if code == USER_DEFINED else code

    @property
    def metres_per_pixel(self) -> tuple[float, ...]:
        """The sides of the input's pixels, if its map is in metres. Web Mercator's are not true to scale."""
        is_metric = self.get_key(MODEL_TYPE) == PROJECTED and self.get_key(LINEAR_UNIT) == METRE
        transform = self._input_transform
        if transform is None or not is_metric or self.epsg_code == WEB_MERCATOR:
            return ()
        return tuple(np.hypot(*transform[:, :2]).tolist())

    def to_map_coordinates(self, points: Array) -> Array:
        """Convert N x 2 pixel coordinates. They stay as they are if there are no map coordinates."""
        transform = self._input_transform
        if transform is not None:
            return np.asarray((points * self.scale + self.offset) @ transform[:, :2].T + transform[:, 2])
        if self.tags:
            raise InputError(
                "it is located by control points, not by a grid; warp it first, as with gdalwarp"
            )
        return points

    @functools.cached_property
    def _input_transform(self) -> Array | None:
        """The 2 x 3 affine transform from the edges of the input's pixels to the map."""
        matrix, sides, tie_point = map(self.get_tag, (TRANSFORMATION, PIXEL_SCALE, TIE_POINTS))
        if len(matrix) == 16:
            transform = matrix.reshape(4, 4)[:2, [0, 1, 3]].astype(float)
        elif len(sides) >= 2 and len(tie_point) >= 6:
            linear = np.diag([sides[0], -sides[1]])
            transform = np.column_stack([linear, tie_point[3:5] - linear @ tie_point[:2]])
        else:
            return None
        if self.get_key(RASTER_TYPE) == PIXEL_IS_POINT:
            transform[:, 2] -= transform[:, :2].sum(axis=1) / 2
        return transform

    def apply_window(self, window: Window) -> "Georeference":
        """Return the georeference of a sliding window's output: each pixel is centered on its window."""
        scales, offsets = [], []
        for axis, scale, offset in zip((window.columns, window.rows), self.scale, self.offset, strict=True):
            scales.append(scale * axis.stride)
            offsets.append(offset + scale * ((axis.span - axis.stride) / 2 - axis.before))
        return replace(self, scale=(scales[0], scales[1]), offset=(offsets[0], offsets[1]))
