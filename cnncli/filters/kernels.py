"""Named kernels, and kernel validation."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cnncli.core import limits
from cnncli.core.errors import UsageError, suggest_name
from cnncli.core.strips import Array

DIFFERENCE = np.array([-1.0, 0.0, 1.0])

# Each derivative operator is DIFFERENCE along its axis and these weights along the other.
SMOOTHING = {
    "sobel": np.array([1.0, 2.0, 1.0]),
    "central": np.array([1.0]),
    "scharr": np.array([3.0, 10.0, 3.0]),
    "prewitt": np.array([1.0, 1.0, 1.0]),
}


@functools.lru_cache(16)
def compute_gaussian_weights(sigma: float) -> Array:
    """Return a 1-D Gaussian that sums to 1, truncated at 4 sigma as in SciPy."""
    if not 0 <= sigma <= limits.SIGMA:
        raise UsageError(f"sigma is {sigma:g}, but must be from 0 to {limits.SIGMA}")
    radius = int(4 * sigma + 0.5)
    if radius == 0:
        return np.ones(1)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


@functools.lru_cache(16)
def compute_unit_step(sigma: float) -> float:
    """Return the peak gradient of a unit step after a Gaussian blur."""
    weights = compute_gaussian_weights(sigma)
    return float(weights[len(weights) // 2 :][:2].sum())


def _build_gaussian(sigma: float) -> Array:
    return np.outer(compute_gaussian_weights(sigma), compute_gaussian_weights(sigma))


def _build_box(size: float) -> Array:
    if not (1 <= size <= limits.KERNEL_SIDE and size == int(size)):
        raise UsageError(f"box size is {size:g}, but must be an integer from 1 to {limits.KERNEL_SIDE}")
    return np.full((int(size), int(size)), 1 / size**2)


@dataclass(frozen=True)
class NamedKernel:
    purpose: str
    weights: ArrayLike | Callable[[float], Array]
    parameter: str = ""  # what follows the colon, if `weights` is a function
    default: float = 0


KERNELS = {
    "identity": NamedKernel("Changes nothing", [[0, 0, 0], [0, 1, 0], [0, 0, 0]]),
    "box": NamedKernel("Blur: the mean of N x N cells", _build_box, "N", 3),
    "gaussian": NamedKernel("Blur: a bell curve, cut off at 4 sigma", _build_gaussian, "SIGMA", 1),
    "binomial": NamedKernel("Blur: the textbook 3x3 Gaussian", np.outer([1, 2, 1], [1, 2, 1]) / 16),
    "sharpen": NamedKernel("The image minus its Laplacian", [[0, -1, 0], [-1, 5, -1], [0, -1, 0]]),
    "laplacian": NamedKernel("Second derivative, from 4 neighbors", [[0, 1, 0], [1, -4, 1], [0, 1, 0]]),
    "outline": NamedKernel("A cell against its 8 neighbors", [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]]),
    "emboss": NamedKernel("Relief along the diagonal", [[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]),
    **{
        f"{operator}-{axis}": NamedKernel(f"Derivative {direction}, not scaled", weights)
        for operator, across in SMOOTHING.items()
        for axis, direction, weights in (
            ("x", "to the right", np.outer(across, DIFFERENCE)),
            ("y", "downwards", np.outer(DIFFERENCE, across)),
        )
    },
}


def is_layer_name(text: str) -> bool:
    """Return whether `text` is MODEL:LAYER, as opposed to NAME:PARAMETER such as gaussian:2."""
    model, _, layer = text.rpartition(":")
    is_parameter = re.fullmatch(r"[-+\d.e]*", layer) and "." not in model
    return len(model) > 1 and not is_parameter and model.lower().replace("_", "-") not in KERNELS


def get_named_kernel(name: str) -> Array:
    """Return the weights for a name such as `sharpen` or `gaussian:2.5`."""
    stem, colon, argument = name.lower().replace("_", "-").partition(":")
    if stem not in KERNELS:
        fallback = "'cnn kernels' lists the names; a learned one is MODEL:LAYER"
        advice = suggest_name(stem, list(KERNELS), fallback)
        raise UsageError(f"unknown kernel '{name}'. {advice}")
    kernel = KERNELS[stem]
    if not callable(kernel.weights):
        if colon:
            raise UsageError(f"the kernel {stem} takes no parameter")
        return np.array(kernel.weights, np.float64)
    try:
        value = float(argument) if colon else kernel.default
    except ValueError:
        raise UsageError(f"expected {stem}:{kernel.parameter}, such as {stem}:5") from None
    return kernel.weights(value)


def validate_kernel(values: ArrayLike | str) -> Array:
    """Return finite float64 weights: rows x columns, or a layer's outputs x inputs x rows x columns."""
    kernel = get_named_kernel(values) if isinstance(values, str) else np.array(values, np.float64, ndmin=2)
    if kernel.ndim not in (2, 4) or kernel.size == 0:
        raise UsageError(f"kernel has shape {kernel.shape}; expected kh x kw, or N x C x kh x kw for a layer")
    if max(kernel.shape[-2:]) > limits.KERNEL_SIDE:
        raise UsageError(f"a kernel may have at most {limits.KERNEL_SIDE} cells per side")
    if not np.isfinite(kernel).all():
        raise UsageError("the kernel contains NaN or infinity")
    return kernel
