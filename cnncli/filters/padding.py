"""Sliding windows over an image that is padded one patch at a time."""

import math
from collections.abc import Callable

import numpy as np

from cnncli.core import limits
from cnncli.core.choices import Border
from cnncli.core.errors import InputError
from cnncli.core.geometry import Window
from cnncli.core.strips import Array, Strips, get_strip_height

MIN_FOLDED_RADIUS = 32
INPUT_PER_STRIP = 4  # a strip of a much smaller result reads at most this many strips' worth of input


def map_windows(
    image: Strips,
    window: Window,
    border: Border | float,
    compute: Callable[[Array], Array],
    channels: tuple[int, ...] = (),
) -> Strips:
    """Return lazy strips of `compute`, which maps a padded patch to the value of every window in it."""
    shape = (*window.get_output_size(*image.shape[:2]), *channels)
    _check_sizes(image, window, math.prod(shape))
    source = image.with_buffer()
    columns = window.columns.get_input_range(0, shape[1])
    stride = window.rows.stride

    def compute_rows(start: int, stop: int) -> Array:
        return compute(extract_patch(source, window.rows.get_input_range(start, stop), columns, border))

    row_values = max(math.prod(shape[1:]), stride * math.prod(image.shape[1:]) // INPUT_PER_STRIP)
    overlap = max(window.rows.span - stride, 0)  # a strip must be several times taller than this
    return Strips(shape, compute_rows, max(get_strip_height(row_values), 4 * overlap // stride + 1))


def fold_kernel(weights: Array, axis: int, length: int, border: Border) -> Array:
    """Shorten a centered kernel that is far longer than the image, so that it needs less padding.

    Far from the image the padding is constant or periodic, so distant weights can be added to nearer ones.
    """
    radius, folded_radius = weights.shape[axis] // 2, length + 1
    if weights.shape[axis] % 2 == 0 or radius < max(MIN_FOLDED_RADIUS, 2 * folded_radius):
        return weights
    offsets = np.arange(-radius, radius + 1)
    if border in ("wrap", "reflect"):
        period = length if border == "wrap" else max(1, 2 * (length - 1))
        indices = (offsets + folded_radius) % period
    else:
        indices = offsets.clip(-folded_radius, folded_radius) + folded_radius
    folded = np.zeros((2 * folded_radius + 1, *np.moveaxis(weights, axis, 0).shape[1:]))
    np.add.at(folded, indices, np.moveaxis(weights, axis, 0))
    return np.ascontiguousarray(np.moveaxis(folded, 0, axis))


def _check_sizes(image: Strips, window: Window, result_values: int) -> None:
    height, width = window.get_padded_size(*image.shape[:2])
    if window.rows.span > height or window.columns.span > width:
        raise InputError(
            f"the window covers {window.rows.span}x{window.columns.span} cells, but the padded input "
            f"has only {height}x{width}; add padding, or make the window smaller"
        )
    if height * width > max(limits.PIXELS, 2 * image.shape[0] * image.shape[1]):
        raise InputError(f"the padded input would be {height}x{width}, more than {limits.PIXELS:,} pixels")
    if result_values > max(limits.RESULT_VALUES, 2 * image.size):
        raise InputError(
            f"the result would have {result_values:,} values; the limit is {limits.RESULT_VALUES:,}"
        )


def extract_patch(image: Strips, rows: range, columns: range, border: Border | float) -> Array:
    """Return `rows` x `columns`, padded where they exceed the image. A numeric `border` is a fill value."""
    height, width = image.shape[:2]
    inner_rows, inner_columns = _clip_range(rows, height), _clip_range(columns, width)
    if (inner_rows, inner_columns) == (slice(0, len(rows)), slice(0, len(columns))):
        return image.rows(rows.start, rows.stop)[:, columns.start : columns.stop]

    padded = np.empty((len(rows), len(columns), *image.shape[2:]), image.dtype)
    copies_pixels = isinstance(border, str) and border != "zero"
    fill = 0 if border == "zero" else border

    def pad_columns(target: Array, source: Array) -> None:
        if inside := columns[inner_columns]:
            target[:, inner_columns] = source[:, inside.start : inside.stop]
        for outside in (slice(0, inner_columns.start), slice(inner_columns.stop, None)):
            if copies_pixels:
                target[:, outside] = source[:, [_map_border(x, width, border) for x in columns[outside]]]
            else:
                target[:, outside] = fill

    if inside := rows[inner_rows]:
        pad_columns(padded[inner_rows], image.rows(inside.start, inside.stop))
    for index in (*range(inner_rows.start), *range(inner_rows.stop, len(rows))):
        if not copies_pixels:
            padded[index] = fill
        elif (source_index := _map_border(rows[index], height, border)) in rows:
            padded[index] = padded[source_index - rows.start]
        else:
            pad_columns(padded[index : index + 1], image.rows(source_index, source_index + 1))
    return padded


def _clip_range(requested: range, length: int) -> slice:
    """Return the slice of `requested` that lies within 0..length."""
    first, last = (min(max(edge - requested.start, 0), len(requested)) for edge in (0, length))
    return slice(first, last)


def _map_border(position: int, length: int, border: Border | float) -> int:
    """Map an out-of-bounds `position` to the index that `border` copies it from."""
    if border == "wrap":
        return position % length
    if border == "edge" or length == 1:
        return 0 if position < 0 else length - 1
    period = 2 * (length - 1)
    return min(position % period, -position % period)
