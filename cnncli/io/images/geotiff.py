"""Reading and writing a TIFF's georeferencing and pixel size."""

import re
from typing import Any

import numpy as np

from cnncli.core.georeference import (
    KEY_DIRECTORY,
    PIXEL_IS_POINT,
    PIXEL_SCALE,
    RASTER_TYPE,
    TIE_POINTS,
    TRANSFORMATION,
    Georeference,
)

RPC_COEFFICIENTS = 50844
GEO_TAGS = (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, KEY_DIRECTORY, 34736, 34737, RPC_COEFFICIENTS)
OME_PIXEL_SIZE = re.compile(r'PhysicalSize([XY])="(?=[0.]*[1-9])(\d*\.?\d+(?:[eE]-?\d+)?)"')
OME_UNIT = re.compile(r'PhysicalSizeXUnit="([^"&]+)"')
CENTIMETER = 3  # a value of the ResolutionUnit tag
IMAGEJ_UNITS = {"nm": 1e7, "mm": 10, "cm": 1}  # units per centimeter
IMAGEJ_UNITS |= dict.fromkeys(("um", "micron", "microns", "\\u00B5m", "\u00b5m"), 1e4)


def read_georeference(page: Any) -> Georeference | None:
    """`page` is a tifffile page."""
    tags = tuple(
        (tag.code, int(tag.dtype), tag.count, tag.value) for tag in page.tags if tag.code in GEO_TAGS
    )
    x_resolution, y_resolution = page.resolution
    resolution = None
    if min(x_resolution, y_resolution) > 0 and (x_resolution, y_resolution) != (1, 1):
        resolution = (x_resolution, y_resolution, int(page.resolutionunit))
    imagej_unit = (page.parent.imagej_metadata or {}).get("unit") if page.parent.is_imagej else None
    if page.parent.is_ome and (sizes := OME_PIXEL_SIZE.findall(page.parent.ome_metadata or ""))[1:]:
        sides = dict(reversed(sizes))
        unit = OME_UNIT.search(page.parent.ome_metadata)
        resolution = (1 / float(sides["X"]), 1 / float(sides["Y"]), 1)
        imagej_unit = unit[1] if unit else "um"
    return Georeference(tags, resolution, imagej_unit) if tags or resolution else None


def get_write_options(georeference: Georeference) -> dict[str, Any]:
    """Return keyword arguments for `tifffile.imwrite`."""
    extra_tags = [
        (code, dtype, count, _transform_tag(code, value, georeference), True)
        for code, dtype, count, value in georeference.tags
    ]
    options: dict[str, Any] = {"extratags": extra_tags}
    if georeference.resolution:
        *pixels_per_unit, unit = georeference.resolution
        resolution = np.divide(pixels_per_unit, georeference.scale)
        units_per_centimeter = IMAGEJ_UNITS.get(georeference.imagej_unit or "")
        if units_per_centimeter:  # ImageJ's description would replace ours
            resolution, unit = resolution * units_per_centimeter, CENTIMETER
        options |= {"resolution": tuple(resolution.tolist()), "resolutionunit": unit}
    return options


def _transform_tag(code: int, value: Any, georeference: Georeference) -> Any:
    scale, offset = np.array(georeference.scale, float), np.array(georeference.offset, float)
    if georeference.get_key(RASTER_TYPE) == PIXEL_IS_POINT or code == RPC_COEFFICIENTS:
        offset += (scale - 1) / 2
    if code not in (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, RPC_COEFFICIENTS):
        return value
    numbers = np.array(value, float).ravel()
    if code == PIXEL_SCALE:
        numbers[:2] *= scale
    elif code == TIE_POINTS:
        points = numbers.reshape(-1, 6)
        points[:, :2] = (points[:, :2] - offset) / scale
    elif code == TRANSFORMATION:
        matrix = numbers.reshape(4, 4)
        matrix[:, 3] += matrix[:, :2] @ offset
        matrix[:, :2] *= scale
    else:  # the offsets and scales of lines and samples
        numbers[[3, 2]] = (numbers[[3, 2]] - offset) / scale
        numbers[[8, 7]] /= scale
    return tuple(numbers.tolist())
