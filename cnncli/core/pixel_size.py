"""The physical size of a pixel, from --pixel-size or from a TIFF's tags."""

import math
import re
from typing import NamedTuple

from cnncli.core.errors import InputError, UsageError
from cnncli.core.georeference import Georeference
from cnncli.core.regions import PIXELS

UNITS = ("nm", "um", "mm", "cm", "m", "km", "in", "ft", PIXELS)
MICROMETRE = re.compile("^(\u00b5m|\u03bcm|\\\\u00B5m|microns?)$")
MICROMETRES_PER_TIFF_UNIT = {2: 25_400, 3: 10_000}  # an inch and a centimetre
INCH = 2
PRINT_DPIS = (72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600)  # defaults, and no measurement
MIN_MEASURED_DPI = 2500
MAX_ANISOTROPY = 0.01


class PixelSize(NamedTuple):
    side: float = 1
    unit: str = PIXELS


def parse_pixel_size(text: str) -> PixelSize:
    match = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e-?\d{1,2})?)\s*(\S+)\s*", str(text))
    unit = MICROMETRE.sub("um", match[2]) if match else ""
    if not match or unit not in UNITS or not 0 < float(match[1]) < 1e12:
        raise UsageError(f"--pixel-size {text}: expected a size above 0 in {', '.join(UNITS)}, such as 0.5um")
    return PixelSize(float(match[1]), unit)


def get_pixel_size(georeference: Georeference | None) -> PixelSize:
    sides, unit = _find_sides(georeference) if georeference else ((), PIXELS)
    if not (georeference and sides):
        return PixelSize()
    width, height = (side * scale for side, scale in zip(sides, georeference.scale, strict=True))
    if abs(width / height - 1) > MAX_ANISOTROPY:
        raise InputError(
            f"its pixels are {width:g} by {height:g} {unit}, which is not square; add --pixel-size"
        )
    return PixelSize(math.sqrt(width * height), unit)


def _find_sides(georeference: Georeference) -> tuple[tuple[float, ...], str]:
    if metres := georeference.metres_per_pixel:
        return metres, "m"
    if not georeference.resolution:
        return (), PIXELS
    *densities, unit_code = georeference.resolution
    imagej_unit = MICROMETRE.sub("um", georeference.imagej_unit or "")
    if imagej_unit in UNITS:
        return tuple(1 / density for density in densities), imagej_unit
    if unit_code not in MICROMETRES_PER_TIFF_UNIT:
        return (), PIXELS
    sides = tuple(MICROMETRES_PER_TIFF_UNIT[unit_code] / density for density in densities)
    dpi = MICROMETRES_PER_TIFF_UNIT[INCH] / sides[0]
    is_print_size = dpi < MIN_MEASURED_DPI if unit_code == INCH else round(dpi) in PRINT_DPIS
    return ((), PIXELS) if is_print_size else (sides, "um")
