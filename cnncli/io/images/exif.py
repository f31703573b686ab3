"""The focal length in a photo's EXIF data."""

import contextlib
import math
import struct
from typing import Any

EXIF_IFD = 0x8769  # the directory of the camera's settings
FOCAL_LENGTH, FOCAL_LENGTH_35MM = 0x920A, 0xA405
SENSOR_RESOLUTION, RESOLUTION_UNIT, WIDTH, HEIGHT = 0xA20E, 0xA210, 0xA002, 0xA003
MILLIMETERS_PER_UNIT = {2: 25.4, 3: 10, 4: 1}  # by the value of RESOLUTION_UNIT
FILM_DIAGONAL = math.hypot(36, 24)
FOCAL_LENGTH_BOUNDS = (0.15, 100)  # in diagonals: 6 to 4,000 mm on 35 mm film
ASPECT_TOLERANCE = 0.02
# Sensor widths in millimeters, by aspect ratio. Video crops keep the width of their sensor.
SENSOR_WIDTHS = {
    3 / 2: ((13.1, 13.3), (22.1, 22.9), (23.3, 24.0), (27.7, 28.9), (35.4, 37.0)),
    4 / 3: ((4.4, 9.0), (17.2, 18.9), (43.6, 44.2), (53.0, 54.0)),
}
MAX_COMPACT_PITCH = 0.0035  # in millimeters, for a sensor under 10 mm wide


def get_relative_focal_length(exif: Any, size: tuple[int, int]) -> float | None:
    """Return the focal length divided by the image's diagonal, which rotation and resizing preserve.

    `exif` is Pillow's, and `size` the image's width and height. Return None if the tags are missing or
    broken, or if a crop or a resize has made them unreliable.
    """
    with contextlib.suppress(LookupError, SyntaxError, TypeError, ValueError, ArithmeticError, struct.error):
        tags = exif.get_ifd(EXIF_IFD)
        tagged_short, tagged_long = sorted((tags.get(WIDTH) or size[0], tags.get(HEIGHT) or size[1]))
        if abs(max(size) / min(size) * tagged_short / tagged_long - 1) > ASPECT_TOLERANCE:
            return None  # cropped
        if tags.get(FOCAL_LENGTH_35MM):
            focal = float(tags[FOCAL_LENGTH_35MM]) / FILM_DIAGONAL
        else:
            pitch = MILLIMETERS_PER_UNIT[tags.get(RESOLUTION_UNIT, 2)] / float(tags[SENSOR_RESOLUTION])
            if not _is_plausible_sensor(tagged_long, tagged_short, pitch):
                return None
            focal = float(tags[FOCAL_LENGTH]) / (pitch * math.hypot(tags[WIDTH], tags[HEIGHT]))
        return focal if FOCAL_LENGTH_BOUNDS[0] < focal < FOCAL_LENGTH_BOUNDS[1] else None
    return None


def _is_plausible_sensor(long_side: int, short_side: int, pitch: float) -> bool:
    """libvips updates the pixel dimensions but not the pixel pitch, which implies a wrong sensor."""
    width = long_side * pitch
    if width < 10 and pitch > MAX_COMPACT_PITCH:
        return False
    aspect = long_side / short_side
    matching_ranges = [
        ranges for ratio, ranges in SENSOR_WIDTHS.items() if abs(aspect / ratio - 1) <= ASPECT_TOLERANCE
    ]
    return any(
        low <= width <= high for ranges in matching_ranges or SENSOR_WIDTHS.values() for low, high in ranges
    )
