"""The correlation routine behind every linear filter.

Each function takes a padded patch and returns its "valid" correlation: float64 for a float64 patch,
otherwise float32.
"""

import functools
import itertools
import math
from collections.abc import Callable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnncli.core.geometry import Window
from cnncli.core.pixels import MAX_CHANNELS, get_float_type
from cnncli.core.strips import Array

Correlator = Callable[[Array], Array]

BLOCK_SIDE = 7  # from 50 cells on, OpenCV may switch to its own FFT
MAX_DIRECT_TAPS = 400  # above this many products per pixel, the FFT is faster
BLOCK_KERNELS = 8  # the side of an FFT block, in kernel sides
MAX_UNROLLED_TAPS = 121
MAX_CACHED_WEIGHTS = 4096
UNROLLED_VALUES = 1 << 20
MAX_FOURIER_VALUE = 2.0**24
OUTLIER_TAP_COST = 30  # the cost of adding an outlier to one window in NumPy, in OpenCV products


def create_correlator(kernel: Array, window: Window) -> Correlator:
    """Select the fastest method for a 2-D or 4-D kernel, once for all strips."""
    if kernel.size > MAX_CACHED_WEIGHTS:
        return _select_method(kernel, window)
    return _create_cached_correlator(kernel.tobytes(), kernel.shape, window)


@functools.lru_cache(16)
def _create_cached_correlator(weights: bytes, shape: tuple[int, ...], window: Window) -> Correlator:
    """Cache the selection, which every file repeats and which takes a fifth of a thumbnail's time."""
    return _select_method(np.frombuffer(weights).reshape(shape), window)


def _select_method(kernel: Array, window: Window) -> Correlator:
    if is_matrix_product(kernel):
        return functools.partial(_correlate_unrolled, kernel=kernel, window=window)
    if kernel.ndim == 4:
        correlators = [[create_correlator(plane, window) for plane in weights] for weights in kernel]
        return functools.partial(_correlate_planes, correlators)

    dilation = window.rows.dilation, window.columns.dilation
    taps = int(np.count_nonzero(kernel))
    factors = _factorize_kernel(kernel)
    dense: Correlator
    if factors and window.rows.span + window.columns.span <= min(taps, MAX_DIRECT_TAPS):
        column, row = _dilate(factors[0], dilation[:1]), _dilate(factors[1], dilation[1:])
        dense = functools.partial(correlate_separable, column=column, row=row)
    else:
        method = _correlate_direct if taps <= MAX_DIRECT_TAPS else _correlate_fourier
        dense = functools.partial(method, kernel=kernel, dilation=dilation)

    def correlate(patch: Array) -> Array:
        if patch.ndim == 3 and patch.shape[2] > MAX_CHANNELS:
            return np.stack([correlate(plane) for plane in np.moveaxis(patch, 2, 0)], axis=-1)
        return dense(patch)[:: window.rows.stride, :: window.columns.stride]

    return correlate


def is_matrix_product(kernel: Array) -> bool:
    return kernel.ndim == 4 and kernel[0, 0].size <= MAX_UNROLLED_TAPS


def correlate_separable(patch: Array, column: Array, row: Array) -> Array:
    """Correlate with the outer product of `column` and `row`."""
    if max(len(column), len(row)) > BLOCK_SIDE:  # OpenCV's own two passes slow down badly on long kernels
        return _correlate_direct(_correlate_direct(patch, column[:, None], (1, 1)), row[None], (1, 1))
    sums = cv2.sepFilter2D(patch, _get_opencv_depth(patch), row, column, borderType=cv2.BORDER_CONSTANT)
    return _crop_valid(sums, len(column), len(row))


def _factorize_kernel(kernel: Array) -> tuple[Array, Array] | None:
    """Return a column and a row whose outer product is `kernel`; integers if `kernel` has integers."""
    i, j = np.unravel_index(np.abs(kernel).argmax(), kernel.shape)
    if kernel[i, j] == 0:
        return None
    is_integer = (kernel == np.rint(kernel)).all() and abs(kernel[i, j]) < 2**53
    row = kernel[i] / (np.gcd.reduce(kernel[i].astype(np.int64)) if is_integer else kernel[i, j])
    column = kernel[:, j] / row[j]
    return (column, row) if (np.abs(np.outer(column, row) - kernel) <= 1e-15 * np.abs(kernel)).all() else None


def _correlate_direct(patch: Array, kernel: Array, dilation: tuple[int, int]) -> Array:
    """Correlate in the spatial domain, in kernel blocks too small to trigger OpenCV's FFT."""
    height, width = (patch.shape[axis] - (kernel.shape[axis] - 1) * dilation[axis] for axis in (0, 1))
    side = BLOCK_SIDE if min(kernel.shape) > 1 else BLOCK_SIDE**2
    rows, columns = ((side - 1) // rate + 1 for rate in dilation)
    patch = patch.astype(get_float_type(patch), copy=False)
    total = None
    for i in range(0, kernel.shape[0], rows):
        for j in range(0, kernel.shape[1], columns):
            block = _dilate(kernel[i : i + rows, j : j + columns], dilation)
            top, left = i * dilation[0], j * dilation[1]
            region = patch[top : top + height + len(block) - 1, left : left + width + block.shape[1] - 1]
            sums = _crop_valid(cv2.filter2D(region, -1, block, borderType=cv2.BORDER_CONSTANT), *block.shape)
            total = sums if total is None else np.add(total, sums, out=total)
    assert total is not None
    return total


def _correlate_fourier(patch: Array, kernel: Array, dilation: tuple[int, int]) -> Array:
    """Correlate by FFT, whose cost is independent of the kernel.

    A NaN or a sentinel such as -3e38 would corrupt every sum, so these are zeroed, and added to their own
    windows afterwards.
    """
    dense = _dilate(kernel, dilation)
    if (max_magnitude := float(np.abs(patch).max())) <= MAX_FOURIER_VALUE:
        return np.asarray(_correlate_by_fft(patch, dense, max_magnitude), get_float_type(patch))
    is_nan, is_outlier = np.isnan(patch), abs(patch) > MAX_FOURIER_VALUE
    if np.count_nonzero(is_outlier) * dense.size > patch.size * np.count_nonzero(kernel) // OUTLIER_TAP_COST:
        return _correlate_direct(patch, kernel, dilation)
    inliers = np.where(is_nan | is_outlier, 0, patch)
    sums = _correlate_by_fft(inliers, dense, float(np.abs(inliers).max()))
    for row, column, *channel in np.argwhere(is_outlier):
        top, left = max(0, row - len(dense) + 1), max(0, column - dense.shape[1] + 1)
        windows = sums[(slice(top, row + 1), slice(left, column + 1), *channel)]
        weights = dense[row - top :: -1, column - left :: -1][: len(windows), : windows.shape[1]]
        with np.errstate(invalid="ignore"):
            np.add(windows, weights * patch[(row, column, *channel)], out=windows, where=weights != 0)
    if is_nan.any():
        sums[_correlate_by_fft(is_nan, (dense != 0).astype(float), 1) > 0.5] = np.nan
    with np.errstate(over="ignore"):
        return np.asarray(sums, get_float_type(patch))


def _correlate_by_fft(patch: Array, kernel: Array, max_magnitude: float) -> Array:
    """Return float64 sums. Their error is proportional to `max_magnitude`, that of the whole patch."""
    planes, (rows, columns) = np.atleast_3d(patch), kernel.shape
    sums = np.empty((len(patch) - rows + 1, patch.shape[1] - columns + 1, planes.shape[2]))
    size = [
        cv2.getOptimalDFTSize(min(side, max(BLOCK_KERNELS * kernel_side, 256)))
        for side, kernel_side in zip(patch.shape, kernel.shape, strict=False)
    ]
    block = np.zeros(size)
    block[:rows, :columns] = kernel
    spectrum = cv2.dft(block, nonzeroRows=rows)
    height, width = size[0] - rows + 1, size[1] - columns + 1
    # Overlap-save. OpenCV's own implementation uses far more overlap.
    for top, left, channel in itertools.product(*map(range, (0, 0, 0), sums.shape, (height, width, 1))):
        part = planes[top : top + size[0], left : left + size[1], channel]
        target = sums[top : top + height, left : left + width, channel]
        block[: len(part), : part.shape[1]] = part
        block[len(part) :] = block[:, part.shape[1] :] = 0
        product = cv2.mulSpectrums(cv2.dft(block, block), spectrum, 0, block, conjB=True)
        wrapped = cv2.dft(product, block, cv2.DFT_INVERSE | cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)
        target[:] = wrapped[: len(target), : target.shape[1]]
    # Rounding to a power of two just above the error keeps zeros and integers exact.
    quantum = math.ldexp(1, math.frexp(max_magnitude * np.abs(kernel).sum())[1] - 45)
    sums /= quantum
    np.rint(sums, out=sums)
    sums *= quantum
    return sums.reshape(*sums.shape[:2], *patch.shape[2:])


def _correlate_unrolled(patch: Array, kernel: Array, window: Window) -> Array:
    """Compute a layer as one matrix product (im2col): each window is a row, each filter a column."""
    rows, columns = window.rows, window.columns
    views = sliding_window_view(np.atleast_3d(patch), (rows.span, columns.span), axis=(0, 1))
    views = views[:: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    filters = kernel.transpose(2, 3, 1, 0).reshape(-1, len(kernel)).astype(get_float_type(patch))
    sums = np.empty((*views.shape[:2], len(kernel)), filters.dtype)
    step = max(1, UNROLLED_VALUES // views[0].size)
    for start in range(0, len(views), step):
        batch = np.ascontiguousarray(views[start : start + step].transpose(0, 1, 3, 4, 2), filters.dtype)
        output = sums[start : start + step].reshape(-1, len(kernel))
        np.matmul(batch.reshape(-1, len(filters)), filters, out=output)
    return sums


def _correlate_planes(filters: list[list[Correlator]], patch: Array) -> Array:
    planes = np.moveaxis(np.atleast_3d(patch), 2, 0)
    sums = [sum(correlate(plane) for correlate, plane in zip(row, planes, strict=True)) for row in filters]
    return np.stack(sums, axis=-1)


def _dilate(kernel: Array, dilation: tuple[int, ...]) -> Array:
    dilated = np.zeros([(size - 1) * rate + 1 for size, rate in zip(kernel.shape, dilation, strict=True)])
    dilated[tuple(slice(None, None, rate) for rate in dilation)] = kernel
    return dilated


def _crop_valid(sums: Array, rows: int, columns: int) -> Array:
    """Crop OpenCV's same-size result to the "valid" region."""
    return sums[rows // 2 :, columns // 2 :][: sums.shape[0] - rows + 1, : sums.shape[1] - columns + 1]


def _get_opencv_depth(patch: Array) -> int:
    return cv2.CV_64F if patch.dtype == np.float64 else cv2.CV_32F
