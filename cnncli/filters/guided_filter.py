"""The guided filter, which moves a map's transitions onto an image's edges.

See He and Sun, "Fast Guided Filter" (2015). `training/guided_filter.py` is the differentiable one of a graph.
"""

import cv2
import numpy as np

from cnncli.core.pixels import to_rgb
from cnncli.core.strips import Array, Strips


def apply_guided_filter(values: Array, guide: Array, radius: int, epsilon: float) -> Strips:
    """Return `values` at the size of `guide`, as a locally linear function of its colors.

    `guide` is gray or RGB on 0..255. The fit runs at the size of `values`, which may be smaller,
    in windows of `radius` of its pixels. Color variances below `epsilon` count as noise.
    """
    small_guide = cv2.resize(guide, values.shape[::-1], interpolation=cv2.INTER_AREA)
    coefficients = _fit_coefficients(values, to_rgb(small_guide).astype(np.float32), radius, epsilon)
    height, width = guide.shape[:2]
    x_scale, y_scale = values.shape[1] / width, values.shape[0] / height

    def compute_rows(start: int, stop: int) -> Array:
        rows = coefficients[start:stop]
        if values.shape != (height, width):
            transform = np.array(
                [[x_scale, 0, x_scale / 2 - 0.5], [0, y_scale, (start + 0.5) * y_scale - 0.5]]
            )
            rows = warp_bilinear(coefficients, transform, (stop - start, width))
        colors = cv2.cvtColor(
            to_rgb(guide[start:stop]).astype(np.float32), cv2.COLOR_RGB2RGBA
        )  # with 1 as alpha
        return cv2.transform(rows * colors, np.ones((1, 4))).reshape(stop - start, width)

    return Strips((height, width), compute_rows)


def warp_bilinear(values: Array, transform: Array, size: tuple[int, int]) -> Array:
    """Sample `values` at the x and y to which the 2x3 `transform` maps each pixel of a result of `size`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, transform, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _fit_coefficients(values: Array, guide: Array, radius: int, epsilon: float) -> Array:
    """Return height x width x 4: the weights of red, green and blue, and the offset."""

    def compute_mean(plane: Array) -> Array:
        return cv2.blur(plane, (2 * radius + 1,) * 2, borderType=cv2.BORDER_REFLECT)

    colors, mean_value = cv2.split(guide), compute_mean(values)
    means = list(map(compute_mean, colors))

    def compute_covariance(first: int, second: int) -> Array:
        return np.asarray(compute_mean(colors[first] * colors[second]) - means[first] * means[second])

    rr, gg, bb = (compute_covariance(index, index) + epsilon for index in range(3))
    rg, rb, gb = compute_covariance(0, 1), compute_covariance(0, 2), compute_covariance(1, 2)
    r, g, b = (
        compute_mean(color * values) - mean * mean_value for color, mean in zip(colors, means, strict=True)
    )
    # Gaussian elimination on whole planes. The matrices are positive definite, so it needs no pivoting.
    g_factor, b_factor = rg / rr, rb / rr
    gg, gb, bb = gg - g_factor * rg, gb - g_factor * rb, bb - b_factor * rb
    g, b = g - g_factor * r, b - b_factor * r
    blue_weight = (b - gb / gg * g) / (bb - gb / gg * gb)
    green_weight = (g - gb * blue_weight) / gg
    red_weight = (r - rg * green_weight - rb * blue_weight) / rr
    offset = mean_value - red_weight * means[0] - green_weight * means[1] - blue_weight * means[2]
    return compute_mean(cv2.merge([red_weight, green_weight, blue_weight, offset]))
