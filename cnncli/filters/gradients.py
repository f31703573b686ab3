"""Derivatives of a gray image."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from cnncli.core.choices import Border, Direction, Operator, check_choice
from cnncli.core.geometry import Window
from cnncli.core.strips import Array, Strips
from cnncli.filters.correlation import correlate_separable
from cnncli.filters.kernels import DIFFERENCE, SMOOTHING, compute_gaussian_weights, compute_unit_step
from cnncli.filters.padding import fold_kernel, map_windows

CACHE_LINE = 64  # bytes


def compute_magnitude(dx: Array, dy: Array) -> Array:
    """Return sqrt(dx^2 + dy^2). The output is aligned because OpenCV's last bit depends on its address."""
    buffer = np.empty(dx.size + CACHE_LINE, dx.dtype)
    start = -buffer.ctypes.data % CACHE_LINE // buffer.itemsize
    return cv2.magnitude(dx, dy, buffer[start : start + dx.size].reshape(dx.shape))


@functools.cache
def _build_smoothing(operator: Operator) -> tuple[Array, float]:
    """Return the smoothing weights perpendicular to the derivative, and the result's remaining divisor."""
    weights = SMOOTHING[operator]
    # Thirds are inexact in binary, so Prewitt divides last to keep integer results exact.
    return (weights, float(weights.sum())) if operator == "prewitt" else (weights / weights.sum(), 1.0)


@dataclass(frozen=True)
class Gradient:
    """A derivative operator, scaled so that a step of height h yields h when sigma is 0."""

    operator: Operator = "sobel"
    sigma: float = 0.0
    border: Border = "edge"

    def __post_init__(self) -> None:
        check_choice("operator", self.operator, Operator)
        check_choice("border", self.border, Border)
        compute_gaussian_weights(self.sigma)

    @property
    def gain(self) -> float:
        return compute_unit_step(self.sigma)

    def build_kernel(self, axis: Direction) -> Array:
        """Return the derivative's separable weights as one matrix."""
        smoothing, divisor = _build_smoothing(self.operator)
        kernel = np.outer(smoothing, DIFFERENCE) / divisor
        return np.asarray(kernel if axis == "x" else kernel.T)

    def compute_derivative(self, gray: Strips, axis: Direction) -> Strips:
        check_choice("axis", axis, Direction)
        return self._map_windows(gray, lambda patch, blurs: self._differentiate_patch(patch, blurs, axis))

    def compute_magnitude(self, gray: Strips) -> Strips:
        def compute(patch: Array, blurs: list[Array]) -> Array:
            dx = self._differentiate_patch(patch, blurs, "x")
            return compute_magnitude(dx, self._differentiate_patch(patch, blurs, "y"))

        return self._map_windows(gray, compute)

    def _map_windows(self, gray: Strips, compute: Callable[[Array, list[Array]], Array]) -> Strips:
        """Call `compute` with each patch and the vertical and horizontal blur weights."""
        gaussian = compute_gaussian_weights(self.sigma)
        blurs = [fold_kernel(gaussian, 0, side, self.border) for side in gray.shape[:2]]
        window = Window.from_options((len(blurs[0]) + 2, len(blurs[1]) + 2), padding="same")
        return map_windows(gray, window, self.border, lambda patch: compute(patch, blurs))

    def _differentiate_patch(self, patch: Array, blurs: list[Array], axis: Direction) -> Array:
        smoothing, divisor = _build_smoothing(self.operator)
        if len(smoothing) == 1:
            patch = patch[1:-1] if axis == "x" else patch[:, 1:-1]
        column, row = (smoothing, DIFFERENCE) if axis == "x" else (DIFFERENCE, smoothing)
        derivative = correlate_separable(patch, column, row)
        if divisor != 1:
            derivative = derivative / divisor
        if self.sigma:
            # Blur and difference commute; this order keeps flat areas exactly zero.
            derivative = correlate_separable(derivative, *blurs)
        return np.asarray(derivative)
