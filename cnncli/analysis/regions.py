"""Connected regions and their properties, as scikit-image's `regionprops` defines them.

Everything is computed on runs of pixels, for all regions at once, so their number costs no Python loop.
"""

import numpy as np

from cnncli.core.regions import Regions
from cnncli.core.strips import Array, Strips

# A border pixel's length, by its straight and diagonal neighbors on the border (Benkrid and Crookes).
BORDER_LENGTHS = np.zeros((5, 5))
BORDER_LENGTHS[2:4, :3] = 1
BORDER_LENGTHS[0, 2] = BORDER_LENGTHS[1, 3] = 2**0.5
BORDER_LENGTHS[1, 1:3] = (1 + 2**0.5) / 2
BAND_PIXELS = 1 << 21


def measure_regions(
    ids: Strips,
    intensities: Strips | None = None,
    origin: tuple[int, int] = (0, 0),
    is_instances: bool = False,
) -> Regions:
    """Measure the 8-connected regions of equal, nonzero `ids`, in the order of their first pixels.

    `origin` is the x and y of the first pixel. With `is_instances`, each id is one region, connected or not.
    """
    height, width = ids.shape
    band_height = max(1, BAND_PIXELS // width)
    bands = [
        _find_runs(ids, intensities, top, min(top + band_height, height))
        for top in range(0, height, band_height)
    ]
    rows, starts, stops, run_ids, border_lengths, sums = map(np.concatenate, zip(*bands, strict=True))
    owners = run_ids if is_instances else _connect_runs(rows, starts, stops, run_ids, width)
    order = np.argsort(owners, kind="stable")
    is_first = np.diff(owners[order], prepend=-1) != 0
    indices, offsets = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    runs = np.column_stack(
        [indices, rows[order] + origin[1], starts[order] + origin[0], stops[order] + origin[0]]
    )

    properties = _compute_geometry(runs, offsets)
    axes = {key: properties.pop(key) for key in ("major_axis", "minor_axis", "orientation")}
    properties |= {"perimeter": np.add.reduceat(border_lengths[order], offsets), **axes}
    if intensities is not None:
        properties["mean"] = np.add.reduceat(sums[order], offsets) / properties["area"]
    return Regions((height, width), run_ids[order[offsets]], properties, runs)


def _find_runs(ids: Strips, intensities: Strips | None, top: int, bottom: int) -> tuple[Array, ...]:
    """Return the row, start, stop, id, border length and sum of intensities of each run in these rows."""
    height, width = ids.shape
    first, last = max(top - 2, 0), min(bottom + 2, height)
    stride = width + 2
    padded = np.pad(ids.rows(first, last), [(first - top + 2, bottom + 2 - last), (1, 1)]).ravel()
    start, stop = 2 * stride, len(padded) - 2 * stride
    changes = start + 1 + np.flatnonzero(padded[start + 1 : stop] != padded[start : stop - 1])
    is_run = padded[changes[:-1]] != 0
    starts, stops = changes[:-1][is_run], changes[1:][is_run]

    inner = padded[stride:-stride]
    is_border = np.zeros(len(padded), bool)
    for step in (-stride, -1, 1, stride):
        is_border[stride:-stride] |= inner != padded[stride + step : len(padded) - stride + step]
    border_ids = padded * is_border
    pixels = start + np.flatnonzero(border_ids[start:stop] != 0)
    own_ids = padded[pixels]
    straight, diagonal = (
        sum((border_ids[pixels + step] == own_ids).view(np.uint8) for step in steps)
        for steps in ((-stride, -1, 1, stride), (-stride - 1, -stride + 1, stride - 1, stride + 1))
    )
    # A run's first pixel is always on the border.
    border_lengths = np.add.reduceat(BORDER_LENGTHS[straight, diagonal], np.searchsorted(pixels, starts))

    rows, columns = np.divmod(starts - start - 1, stride)
    lengths, sums = stops - starts, np.zeros(len(starts))
    if intensities is not None:
        bounds = np.column_stack([rows * width + columns, rows * width + columns + lengths]).ravel()
        sums = np.add.reduceat(np.append(intensities.rows(top, bottom), 0.0), bounds, dtype=np.float64)[::2]
    return rows + top, columns, columns + lengths, padded[starts].astype(np.int64), border_lengths, sums


def _connect_runs(rows: Array, starts: Array, stops: Array, run_ids: Array, width: int) -> Array:
    """Return, for each run, the index of the first run of its region."""
    stride = width + 2
    flat_starts, flat_stops = rows * stride + starts, rows * stride + stops
    first_below = np.searchsorted(flat_stops, flat_starts + stride)
    counts = np.searchsorted(flat_starts, flat_stops + stride, "right") - first_below
    upper = np.repeat(np.arange(len(rows)), counts)
    lower = np.arange(len(upper)) + np.repeat(first_below - (np.cumsum(counts) - counts), counts)
    is_linked = run_ids[upper] == run_ids[lower]
    roots = np.arange(len(rows))
    while is_linked.any():  # a union-find, for all links at once
        upper, lower = upper[is_linked], lower[is_linked]
        np.minimum.at(roots, np.maximum(upper, lower), np.minimum(upper, lower))
        while not np.array_equal(grandparents := roots[roots], roots):
            roots = grandparents
        upper, lower = roots[upper], roots[lower]
        is_linked = upper != lower
    return roots


def _compute_geometry(runs: Array, offsets: Array) -> dict[str, Array]:
    """`offsets` has the index of each region's first run."""
    indices, rows, starts, stops = runs.T
    lengths = stops - starts
    areas = np.add.reduceat(lengths, offsets)
    boxes = np.column_stack(
        [
            np.minimum.reduceat(starts, offsets),
            rows[offsets],
            np.maximum.reduceat(stops, offsets),
            np.maximum.reduceat(rows, offsets) + 1,
        ]
    )
    # From the box's corner, so that the sums are exact, and symmetric shapes have equal variances.
    x, y = (starts + stops - 1) / 2 - boxes[indices, 0], (rows - boxes[indices, 1]).astype(float)
    sum_x, sum_y, sum_xx, sum_yy, sum_xy = (
        np.add.reduceat(values, offsets)
        for values in (
            lengths * x,
            lengths * y,
            lengths * x * x + (lengths**3 - lengths) / 12,
            lengths * y * y,
            lengths * x * y,
        )
    )
    xx, yy = (sum_xx * areas - sum_x**2) / areas**2, (sum_yy * areas - sum_y**2) / areas**2
    xy = (sum_xy * areas - sum_x * sum_y) / areas**2
    spread = np.hypot((xx - yy) / 2, xy)
    return {
        "area": areas,
        "centroid": np.column_stack([sum_x / areas, sum_y / areas]) + boxes[:, :2],
        "box": boxes,
        "major_axis": 4 * np.sqrt((xx + yy) / 2 + spread),
        "minor_axis": 4 * np.sqrt(((xx + yy) / 2 - spread).clip(0)),
        "orientation": np.where((xx == yy) & (xy == 0), -np.pi / 4, np.arctan2(2 * xy, yy - xx) / 2),
    }
