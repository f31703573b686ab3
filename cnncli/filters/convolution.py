"""A convolutional layer: kernel, bias and activation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from cnncli.core.choices import Activation, Border, Padding, Pair, check_choice
from cnncli.core.errors import InputError, UsageError
from cnncli.core.geometry import Window
from cnncli.core.pixels import compute_finite_extent
from cnncli.core.ranges import Range
from cnncli.core.strips import Array, Strips
from cnncli.filters.correlation import create_correlator
from cnncli.filters.kernels import validate_kernel
from cnncli.filters.padding import fold_kernel, map_windows

MAX_ROUNDED_VALUES = 1 << 16  # float64 results up to this size are rounded to match hand calculation


def _apply_sigmoid(sums: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-sums)))


ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "none": lambda sums: sums,
    "relu": lambda sums: np.maximum(sums, 0),
    "sigmoid": _apply_sigmoid,
    "step": lambda sums: (sums > 0).astype(sums.dtype),
}


@dataclass(frozen=True)
class Correlation:
    kernel: Array  # already flipped if `is_flipped`
    window: Window
    border: Border
    bias: Array  # one value, or one for each filter
    activation: Activation
    is_flipped: bool
    selects_input_values = False

    @classmethod
    def from_options(
        cls,
        kernel: ArrayLike | str,
        *,
        flip: bool = False,
        padding: Padding = "same",
        border: Border = "zero",
        stride: Pair = 1,
        dilation: Pair = 1,
        bias: ArrayLike = 0,
        activation: Activation = "none",
        normalize: bool = False,
    ) -> "Correlation":
        check_choice("border", border, Border)
        check_choice("activation", activation, Activation)
        weights = validate_kernel(kernel)
        weights = _normalize_kernel(weights) if normalize else weights
        biases = np.array(bias, np.float64).ravel()
        filters = len(weights) if weights.ndim == 4 else 1
        if len(biases) not in (1, filters) or not np.isfinite(biases).all():
            several = f", or {filters}: one for each filter" if filters > 1 else ""
            raise UsageError(f"the bias must be one finite number, such as 0.5{several}")
        window = Window.from_options((weights.shape[-2], weights.shape[-1]), stride, dilation, padding)
        return cls(weights[..., ::-1, ::-1] if flip else weights, window, border, biases, activation, flip)

    @property
    def mixes_channels(self) -> bool:
        return self.kernel.ndim == 4

    @property
    def preserves_image_range(self) -> bool:
        is_plain = not (self.mixes_channels or self.bias.any()) and self.activation == "none"
        return is_plain and bool(abs(self.kernel.sum() - 1) <= 0.001)

    def can_be_negative(self, signed_input: bool) -> bool:
        return self.activation == "none" and bool(
            signed_input or self.kernel.min() < 0 or self.bias.min() < 0
        )

    def estimate_peak(self, input_range: Range) -> float:
        """Estimate the largest output magnitude. For a layer, the worst case is capped by its gain."""
        if self.activation in ("sigmoid", "step"):
            return 1.0
        filters = self.kernel.reshape(len(self.kernel) if self.mixes_channels else 1, -1)
        products = filters * input_range.low, filters * input_range.high
        peak = max(np.maximum(*products).sum(axis=1).max(), -np.minimum(*products).sum(axis=1).min())
        if self.mixes_channels:
            gain = max(np.linalg.norm(filters, axis=1).max(), abs(filters.sum(axis=1)).max())
            peak = min(peak, gain * max(input_range.high, -input_range.low))
        return float(peak + abs(self.bias).max())

    def apply(self, image: Strips) -> Strips:
        return self._fit_to_shape(image.shape)._correlate_strips(image)

    def _fit_to_shape(self, shape: tuple[int, ...]) -> "Correlation":
        """Fold the kernel along each axis with "same" padding on which it is far longer than the image."""
        kernel, slides = self.kernel, [self.window.rows, self.window.columns]
        for axis, slide in enumerate(slides):
            if slide.dilation == 1 and slide.before == slide.after == slide.size // 2:
                kernel = fold_kernel(kernel, axis - 2, shape[axis], self.border)
                if (size := kernel.shape[axis - 2]) != slide.size:
                    slides[axis] = replace(slide, size=size, before=size // 2, after=size // 2)
        return self if kernel is self.kernel else replace(self, kernel=kernel, window=Window(*slides))

    def _correlate_strips(self, image: Strips) -> Strips:
        channels = image.shape[2:]
        if self.mixes_channels:
            filters, expected = self.kernel.shape[:2]
            if image.channels != expected:
                advice = "; add --gray" if (expected, image.channels) == (1, 3) else ""
                raise InputError(
                    f"input has {image.channels} channels, but the kernel takes {expected}{advice}"
                )
            channels = (filters,) if filters > 1 else ()
        correlate = create_correlator(self.kernel, self.window)
        has_bias = self.bias.any()
        rounds_to_decimals = image.dtype == np.float64 and image.size <= MAX_ROUNDED_VALUES
        weights = np.concatenate([self.kernel.ravel(), self.bias])
        may_leave_residue = (self.kernel % (1 / 256)).any() and weights.min() < 0 < weights.max()

        def sum_magnitudes(patch: Array) -> Array:
            """Sum the absolute terms of each window, which bounds its rounding error."""
            return np.asarray(create_correlator(abs(self.kernel), self.window)(abs(patch)) + abs(self.bias))

        def correlate_patch(patch: Array) -> Array:
            sums = correlate(patch)
            if has_bias:
                sums = sums + self.bias.astype(sums.dtype)
            if rounds_to_decimals:
                sums = _remove_rounding_error(sums, sum_magnitudes(patch))
            elif may_leave_residue:  # rendering would stretch a flat image's residue to full contrast
                error = 2 * np.finfo(sums.dtype).eps
                bound = error * abs(weights).sum() * max(1, *map(abs, compute_finite_extent(patch)))
                if np.count_nonzero(abs(sums) <= bound) > np.count_nonzero(sums == 0):
                    sums[abs(sums) < error * sum_magnitudes(patch)] = 0
            return ACTIVATIONS[self.activation](sums).reshape(*sums.shape[:2], *channels)

        return map_windows(image, self.window, self.border, correlate_patch, channels)


def _normalize_kernel(kernel: Array) -> Array:
    """Divide each filter by its own sum."""
    axes = (0, 1) if kernel.ndim == 2 else (1, 2, 3)
    sums = kernel.sum(axes, keepdims=True)
    if (abs(sums) <= 1e-7 * abs(kernel).sum(axes, keepdims=True)).any():
        raise UsageError("--normalize divides by the kernel's sum, which is zero; omit --normalize")
    return np.asarray(kernel / sums)


def _remove_rounding_error(sums: Array, magnitudes: Array) -> Array:
    """Snap sums within rounding error of a short decimal to it, so that 0.1 + 0.2 - 0.3 is exactly 0."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(np.floor(12 - np.log10(magnitudes)), 0, 22)
        rounded = np.rint(sums * scale) / scale
        return np.where(abs(rounded - sums) <= 4 * np.finfo(float).eps * magnitudes, rounded, sums)
