"""Type, color and size conversions of pixel arrays."""

import functools
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cnncli.core.errors import InputError
from cnncli.core.strips import Array, Strips

# Integer weights sum without rounding, so equal colors map to equal grays and flat areas stay flat.
GRAY_PER_MILLE = np.array([[299.0, 587.0, 114.0]])
MAX_CHANNELS = 4  # the most that every OpenCV function accepts
ROUNDING_TOLERANCE = 1e-3  # in levels; an 8-bit image that was saved as floats stays within it


def as_pixels(values: ArrayLike) -> Array:
    """Return `values` as uint8, float32 or float64, without a channel axis if there is one channel."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise InputError(f"the array holds {array.dtype}, not real numbers")
    if array.ndim not in (1, 2, 3) or array.size == 0:
        raise InputError(f"the array has shape {array.shape}; expected height x width [x channels]")
    array = np.atleast_2d(array)
    if array.shape[2:] == (1,):
        array = array[..., 0]
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    return np.ascontiguousarray(array, np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)


def get_float_type(pixels: Array | Strips) -> type[np.float32 | np.float64]:
    """Return the dtype in which filters compute on `pixels`."""
    return np.float64 if pixels.dtype == np.float64 else np.float32


def convert_to_gray(rgb: Array) -> Array:
    """Return 0.299 R + 0.587 G + 0.114 B for a strip, unrounded."""
    weighted = cv2.transform(rgb.astype(np.float32 if rgb.dtype == np.uint8 else np.float64), GRAY_PER_MILLE)
    return np.asarray(np.divide(weighted, 1000, out=weighted), get_float_type(rgb))


def to_gray(pixels: Array) -> Array:
    """Convert a whole RGB image to grayscale. Return a grayscale image unchanged."""
    check_rgb(pixels.shape)
    if pixels.ndim == 2:
        return pixels
    return Strips.from_array(pixels).map(convert_to_gray, pixels.shape[:2]).to_array()


def to_rgb(image: Array) -> Array:
    """Convert a grayscale image to three channels. Return an RGB image unchanged."""
    return image if image.ndim == 3 else cv2.merge([image] * 3)


def to_bytes(pixels: Array, black: float, white: float) -> Array:
    """Scale a grayscale or RGB image from `black`..`white` to uint8."""
    if not _needs_scaling(pixels, black, white):
        return pixels
    return _to_levels(Strips.from_array(pixels), black, white).map(_to_nearest_byte).to_array()


def to_lazy_levels(pixels: Strips, black: float, white: float) -> Strips:
    """Scale a grayscale or RGB image to 0..255, strip by strip."""
    return (
        _to_levels(pixels, black, white).astype(np.float32)
        if _needs_scaling(pixels, black, white)
        else pixels
    )


def to_levels(pixels: Array, black: float, white: float) -> Array:
    """Scale a grayscale or RGB image to 0..255: as uint8 if that is lossless, else as float32."""
    if not _needs_scaling(pixels, black, white):
        return pixels
    levels = _to_levels(Strips.from_array(pixels), black, white)
    is_integral = all(
        levels.map_strips(lambda strip: abs(strip - np.rint(strip)).max() <= ROUNDING_TOLERANCE)
    )
    return (levels.map(_to_nearest_byte) if is_integral else levels.astype(np.float32)).to_array()


def _needs_scaling(pixels: Array | Strips, black: float, white: float) -> bool:
    check_rgb(pixels.shape)
    return pixels.dtype != np.uint8 or (black, white) != (0, 255)


def _to_levels(pixels: Strips, black: float, white: float) -> Strips:
    def scale(strip: Array) -> Array:
        levels: Array = (np.clip(strip, float(black), float(white)) - black) * (255 / (white - black))
        return np.nan_to_num(levels, copy=False)

    return pixels.map(scale)


def _to_nearest_byte(levels: Array) -> Array:
    return np.asarray(np.rint(levels), np.uint8)


def make_palette_mapper(palette: Array) -> Callable[[Array], Array]:
    """Return a function that maps indices to their colors in `palette`, which is N x 3."""
    if len(palette) > 256:
        return functools.partial(palette.take, axis=0)
    # Looking up one 32-bit word for each pixel is seven times as fast.
    words = np.pad(palette, [(0, 256 - len(palette)), (0, 1)]).view(np.int32)
    return lambda indices: cv2.cvtColor(cv2.LUT(indices, words)[..., None].view(np.uint8), cv2.COLOR_RGBA2RGB)


def upsample(array: Array, size: tuple[int, ...]) -> Array:
    """Resize to `size` (height, width) by nearest neighbor, which keeps cells square and distinct."""
    return cv2.resize(array, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def resize_image(image: Array, size: tuple[int, ...]) -> Array:
    """Resize to `size` (height, width) by area or bilinear interpolation."""
    if image.shape[:2] == size:
        return image
    is_halved = 2 * size[1] <= image.shape[1]  # otherwise INTER_LINEAR, which is faster, skips no pixel
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if is_halved else cv2.INTER_LINEAR)


def downsample_strips(image: Strips, max_side: int) -> Array:
    """Reduce by a whole factor to at most `max_side`, without holding the full image."""
    height, width = image.shape[:2]
    factor = -(-max(height, width) // max_side)
    band_height = factor * 16
    bands = (image.rows(top, min(top + band_height, height)) for top in range(0, height, band_height))
    return np.concatenate(
        [resize_image(band, (-(-len(band) // factor), -(-width // factor))) for band in bands]
    )


def compute_finite_extent(array: Array) -> tuple[float, float]:
    """Return the minimum and maximum finite value, or (inf, -inf) if there is none."""
    low, high = float(array.min()), float(array.max())
    if -np.inf < low <= high < np.inf:
        return low, high
    finite = array[np.isfinite(array)]
    return float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))


def check_rgb(shape: tuple[int, ...]) -> None:
    if shape[2:] not in ((), (3,)):
        raise InputError(f"it has {shape[2]} channels, but this needs gray or RGB (height x width x 3)")
