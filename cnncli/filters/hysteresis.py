"""The last steps of Canny's method: non-maximum suppression and hysteresis thresholding."""

from collections.abc import Callable

import cv2
import numpy as np

from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array

GradientBands = Callable[[int, int], list[Array]]  # start and stop row -> downsampled dx, dy, magnitude

WHOLE_PIXELS = 1 << 24  # a larger image is processed in bands, as each pixel needs about 15 bytes
BAND_PIXELS = 1 << 22
WEAK, EDGE = 1, 255
MAX_GRADIENT = 20_000  # OpenCV takes int16; this leaves headroom for the overshoot of cubic upsampling


def split_bands(shape: tuple[int, ...]) -> list[range]:
    height, width = shape[:2]
    step = height if height * width <= WHOLE_PIXELS else max(1, BAND_PIXELS // width)
    return [range(top, min(top + step, height)) for top in range(0, height, step)]


def trace_edges(
    gradient: GradientBands, size: tuple[int, int], factor: int, max_magnitude: float, low: float, high: float
) -> Array:
    """Return the edge map at full `size`, from a gradient that is downsampled by `factor`."""
    gain, bands = MAX_GRADIENT / max_magnitude, split_bands(size)
    if len(bands) == 1:
        dx, dy = _upsample_gradient(gradient, bands[0], size, factor, gain)
        return cv2.Canny(dx, dy, low * gain, high * gain, L2gradient=True)
    edges = np.empty(size, np.uint8)

    def classify_band(band: range) -> None:
        extended = range(max(0, band.start - 1), min(size[0], band.stop + 1))
        dx, dy = _upsample_gradient(gradient, extended, size, factor, gain)
        inner = slice(band.start - extended.start, band.stop - extended.start)
        weak, strong = (
            cv2.Canny(dx, dy, threshold * gain, threshold * gain, L2gradient=True)[inner]
            for threshold in (low, high)
        )
        count, components = cv2.connectedComponents(weak)
        lines: Array = components
        states = np.full(count, WEAK, np.uint8)
        states[lines[strong > 0]], states[0] = EDGE, 0
        edges[band.start : band.stop] = states.take(lines)

    list(map_parallel(classify_band, bands))
    _link_bands(edges, [band.start for band in bands[1:]])
    return cv2.threshold(edges, WEAK, EDGE, cv2.THRESH_BINARY, edges)[1]


def _upsample_gradient(
    gradient: GradientBands, rows: range, size: tuple[int, int], factor: int, gain: float
) -> list[Array]:
    """Return int16 dx and dy for `rows` of the full-size image."""
    top = max(0, rows.start // factor - 2)  # cubic upsampling reads two rows on each side
    dx, dy, magnitude = gradient(top, min(rows.stop // factor + 3, -(-size[0] // factor)))
    # Upsampling an axis of length 1 gives the same values for any factor.
    height, width = (
        full if side == 1 else side * factor for side, full in zip(magnitude.shape, size, strict=True)
    )
    region = np.s_[rows.start - top * factor : rows.stop - top * factor, : size[1]]
    # Magnitude and direction are upsampled separately: the sign flips where the strongest channel changes.
    length = cv2.resize(magnitude, (width, height), interpolation=cv2.INTER_CUBIC)[region]
    components = []
    for component in (dx, dy):
        direction = (component * (gain / np.maximum(magnitude, 1e-9))).astype(np.int16)
        upsampled = cv2.resize(direction, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)[region]
        components.append(cv2.multiply(length, upsampled, dtype=cv2.CV_16S))
    return components


def _link_bands(edges: Array, borders: list[int]) -> None:
    """Promote weak lines that touch an edge across the border of two bands."""
    for border in borders:
        for row, other in ((border, border - 1), (border - 1, border)):
            is_beside_edge = cv2.dilate(edges[other : other + 1], np.ones((1, 3), np.uint8))[0] == EDGE
            for column in np.flatnonzero(is_beside_edge & (edges[row] == WEAK)):
                _trace_edge(edges, row, int(column))


def _trace_edge(edges: Array, row: int, column: int) -> None:
    """Flood-fill a weak line. OpenCV's flood fill would clear a full-size mask for each short line."""
    stack = [(row, column)]
    while stack:
        row, column = stack.pop()
        top, left = max(0, row - 1), max(0, column - 1)
        neighborhood = edges[top : row + 2, left : column + 2]
        is_weak = neighborhood == WEAK
        neighborhood[is_weak] = EDGE
        stack += [(top + dy, left + dx) for dy, dx in np.argwhere(is_weak).tolist()]
