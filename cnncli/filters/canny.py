"""Canny edge detection, with sigma and thresholds estimated to keep outlines and reject texture."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from cnncli.core.errors import UsageError
from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array
from cnncli.filters import gradients
from cnncli.filters.downsampling import downsample
from cnncli.filters.hysteresis import GradientBands, split_bands, trace_edges
from cnncli.filters.kernels import compute_gaussian_weights, compute_unit_step

REFERENCE_SIGMA, REFERENCE_PIXELS = 2.5, 481 * 321
MIN_SIGMA = 1.0
WORKING_SIGMA = 1.5  # a larger sigma is applied to a downsampled image, where it is at least this
HIGH_PERCENTILE = 88
LOW_RATIO = 0.6
CHROMA_WEIGHT = 3
MIN_CHROMA_STEP = 8  # in Lab units; JPEG's chroma artifacts are weaker than this
PHOTO_SHARPNESS, LINE_ART_SHARPNESS = 0.25, 0.42
NOISE_PEAK = 5  # the gradient of pure noise stays below this many times its median
MAX_NOISE_STEP = 40  # a step of this many levels is an edge at any noise level
SAMPLED_GRADIENTS = 50_000
SAMPLED_LINES = 128
TIE_BREAK_SHIFT = 0.02  # pixels

_SRGB = np.arange(256) / 255
LINEAR_LIGHT = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(np.float32)
_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
RELATIVE_XYZ = _XYZ / _XYZ.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Canny:
    """A field that is None is estimated from the image. Thresholds are in `gradient_magnitude` units."""

    sigma: float | None = None
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        compute_gaussian_weights(self.sigma or 0)
        if not all(0 <= value < math.inf for value in (self.low, self.high) if value is not None):
            raise UsageError("low and high must be finite and non-negative")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise UsageError(f"low ({self.low:g}) must not be above high ({self.high:g})")

    def detect_edges(self, image: Array, span: float) -> Array:
        """Return the edge map of an 8-bit `image`. `span` is white minus black, in the thresholds' units."""
        height, width = image.shape[:2]
        line_art_score = score_line_art(image)
        sigma = _estimate_sigma(height * width, line_art_score) if self.sigma is None else self.sigma

        factor = max(1, int(sigma / WORKING_SIGMA))
        downsampled = downsample(image, factor)
        gradient = _create_gradient_bands(downsampled, sigma, factor, CHROMA_WEIGHT ** (1 - line_art_score))
        max_magnitude, sample = _sample_gradients(gradient, downsampled.shape)

        levels_per_unit = 255 / span
        if self.high is not None:
            high = self.high * levels_per_unit
        elif self.low is not None:
            high = self.low * levels_per_unit / LOW_RATIO
        else:
            high = _estimate_high_threshold(sample, sigma, int(downsampled.max()), line_art_score)
        low = LOW_RATIO * high if self.low is None else self.low * levels_per_unit
        if max_magnitude <= high:
            return np.zeros((height, width), np.uint8)
        return trace_edges(gradient, (height, width), factor, max_magnitude, low, high)


def score_line_art(image: Array) -> float:
    """Return 1 for text and line art, where most visible steps are steep, and 0 for photos."""
    rows = image[:: max(1, image.shape[0] // SAMPLED_LINES)].swapaxes(0, 1)
    columns = image.take(np.arange(0, image.shape[1], max(1, image.shape[1] // SAMPLED_LINES)), axis=1)
    pairs = [(lines[2:], lines[:-2]) for lines in (rows, columns)]
    steps = [np.maximum(*pair) - np.minimum(*pair) for pair in pairs]
    contrast = max(64, int(np.ptp(rows)), int(np.ptp(columns)))
    steep, visible = (sum(np.count_nonzero(step > contrast // part) for step in steps) for part in (4, 16))
    sharpness = steep / max(1, visible)
    return float(np.interp(sharpness, (PHOTO_SHARPNESS, LINE_ART_SHARPNESS), (0, 1)))


def _estimate_sigma(pixel_count: int, line_art_score: float) -> float:
    """Sigma grows sublinearly with the side: a larger photo has larger objects, but also more of them."""
    photo_sigma = max(MIN_SIGMA, REFERENCE_SIGMA * (pixel_count / REFERENCE_PIXELS) ** (1 / 3))
    return float(photo_sigma ** (1 - line_art_score) * MIN_SIGMA**line_art_score)


def _estimate_high_threshold(sample: Array, sigma: float, max_level: int, line_art_score: float) -> float:
    sample = np.sort(sample)  # not np.percentile, whose first call costs 10 ms of imports
    median, percentile = sample[len(sample) // 2], sample[len(sample) * HIGH_PERCENTILE // 100]
    step = compute_unit_step(sigma)
    min_visible = (3 + 0.04 * max_level) * step
    noise = min(NOISE_PEAK * median, MAX_NOISE_STEP * step)
    return float(max(min_visible, noise, percentile * (1 - line_art_score)))


def _create_gradient_bands(image: Array, sigma: float, factor: int, chroma_weight: float) -> GradientBands:
    """Return a function from rows to their gradient, which is precomputed if it fits in memory."""
    if len(split_bands(image.shape)) == 1:
        full_planes = _compute_strongest_gradient(image, sigma, factor, chroma_weight)
        return lambda start, stop: [plane[start:stop] for plane in full_planes]
    margin = len(compute_gaussian_weights(sigma / factor)) // 2 + 2

    def compute_rows(start: int, stop: int) -> list[Array]:
        top = max(0, start - margin)
        planes = _compute_strongest_gradient(image[top : stop + margin], sigma, factor, chroma_weight)
        return [plane[start - top : stop - top] for plane in planes]

    return compute_rows


def _sample_gradients(gradient: GradientBands, shape: tuple[int, ...]) -> tuple[float, Array]:
    """Return the maximum magnitude and a strided sample. The stride is odd to avoid aliasing."""
    step = shape[0] * shape[1] // SAMPLED_GRADIENTS | 1

    def sample_band(band: range) -> tuple[float, Array]:
        magnitude = gradient(band.start, band.stop)[2]
        return float(magnitude.max()), magnitude.ravel()[-band.start * shape[1] % step :: step].copy()

    peaks, samples = zip(*map_parallel(sample_band, split_bands(shape)), strict=True)
    return max(peaks), np.concatenate(samples)


def _convert_to_lab(image: Array, chroma_weight: float) -> list[Array]:
    """Return CIE L in 0..255, and weighted a and b. OpenCV's conversion takes 0.1 s to initialize."""
    linear = cv2.LUT(image, LINEAR_LIGHT)
    xyz = linear if image.ndim == 2 else cv2.transform(linear, RELATIVE_XYZ)
    # The cube root, and below the knee its tangent.
    knee = np.float32(0.008856)
    above = np.maximum(xyz, knee)
    curved = cv2.scaleAdd(xyz - above, 7.787, cv2.pow(above, 1 / 3))
    if image.ndim == 2:
        return [curved * np.float32(116 * 2.55)]
    a, b = 500 * chroma_weight, 200 * chroma_weight
    return list(cv2.split(cv2.transform(curved, np.array([[0, 116 * 2.55, 0], [a, -a, 0], [0, b, -b]]))))


def _compute_strongest_gradient(image: Array, sigma: float, factor: int, chroma_weight: float) -> list[Array]:
    """Return dx, dy and magnitude per full-size pixel, from each pixel's strongest Lab channel."""
    # Downsampling has already applied part of the blur.
    blur = compute_gaussian_weights(math.sqrt(sigma**2 - (factor**2 - 1) / 12) / factor)
    # An ideal step ties the pixels on its two sides. Bias toward one, or rounding would zigzag.
    blur = np.convolve(blur, [0, 1 - TIE_BREAK_SHIFT, TIE_BREAK_SHIFT])

    def compute_gradient(channel: Array) -> list[Array]:
        smooth = cv2.sepFilter2D(channel, -1, blur, blur, borderType=cv2.BORDER_REFLECT)
        dx, dy = (
            cv2.Sobel(smooth, -1, x, 1 - x, scale=1 / (4 * factor), borderType=cv2.BORDER_REPLICATE)
            for x in (1, 0)
        )
        return [dx, dy, gradients.compute_magnitude(dx, dy)]

    strongest, *chroma = map_parallel(compute_gradient, _convert_to_lab(image, chroma_weight))
    min_magnitude = MIN_CHROMA_STEP * chroma_weight * compute_unit_step(sigma)
    for candidate in chroma:
        is_stronger = np.greater(candidate[2], np.maximum(strongest[2], min_magnitude)).view(np.uint8)
        for new, best in zip(candidate, strongest, strict=True):
            cv2.copyTo(new, is_stronger, best)
    return strongest
