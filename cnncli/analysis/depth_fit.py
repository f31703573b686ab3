"""Fits relative inverse depth to metres: 1 / metres = scale x value + offset."""

from typing import NamedTuple

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.results import DepthFit
from cnncli.core.strips import Array

# Errors are |log(fitted / known distance)|, so 0.1 is about 10%.
MIN_ERROR_SCALE = 0.05  # a good model's error; smaller errors do not indicate outliers
OUTLIER_ERROR = 0.3
TUKEY_CONSTANT = 4.685  # in error scales; a point's weight is zero beyond it
MIN_RATIO = 1.15  # of the farthest known distance to the nearest
MIN_SPAN = 0.03  # the fraction of the map's range that its values at the points must cover
MAX_MANUAL_POINTS = 12  # more points are treated as sensor data, and checked by percentiles
MAX_POINTS = 50_000
RANSAC_TRIALS, RANSAC_POINTS = 300, 1000
REFINEMENT_ROUNDS = 12


class Line(NamedTuple):
    scale: float
    offset: float

    def to_metres(self, values: Array) -> Array:
        """Convert `values` to metres. A non-positive inverse depth becomes infinity."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(1 / np.maximum(values * np.float32(self.scale) + np.float32(self.offset), 0))


def fit_line(values: Array, metres: Array, span: float) -> tuple[Line, DepthFit]:
    """Fit a map's `values` at some points to their known `metres`. `span` is the whole map's range.

    A RANSAC line is refined with Tukey's biweight. Raise InputError if the points do not determine both a
    scale and an offset.
    """
    count, rng = len(values), np.random.default_rng(0)
    if count < 2:
        raise InputError("a scale and an offset need two known distances or more")
    sample = rng.choice(count, MAX_POINTS, replace=False) if count > MAX_POINTS else np.arange(count)
    values, metres = values[sample].astype(np.float64), metres[sample].astype(np.float64)
    _check_spread(values, metres, span)

    line = _fit_ransac(values, metres, rng)
    for _ in range(REFINEMENT_ROUNDS):
        errors = _compute_log_errors(line.scale, line.offset, values, metres)
        error_scale = max(1.4826 * float(np.median(errors)), MIN_ERROR_SCALE)
        weights = (1 - np.minimum(errors / max(TUKEY_CONSTANT * error_scale, OUTLIER_ERROR), 1) ** 2) ** 2
        line = _fit_least_squares(values, metres, weights)
    is_inlier = weights > 0
    if is_inlier.sum() < 3:  # any two points fit a line, so they cannot identify an outlier
        _check_order(values, metres)
        line = _fit_least_squares(values, metres, np.ones(len(values)))
        is_inlier = np.ones(len(values), bool)
        if _compute_log_errors(*line, values, metres).max() > 1.5 * OUTLIER_ERROR:
            raise InputError("the known distances do not fit together; check for outliers, or add points")
    _check_spread(values[is_inlier], metres[is_inlier], span)
    _check_trend(line, values[is_inlier], metres[is_inlier])

    error = abs(_compute_ratios(*line, values[is_inlier], metres[is_inlier]) - 1).mean()
    return line, DepthFit(float(error), count, round(count * (1 - float(is_inlier.mean()))))


def _compute_ratios(scale: Array | float, offset: Array | float, values: Array, metres: Array) -> Array:
    """Return fitted / known distance, capped at 100."""
    return np.asarray(1 / np.maximum((scale * values + offset) * metres, 0.01))


def _compute_log_errors(scale: Array | float, offset: Array | float, values: Array, metres: Array) -> Array:
    return np.asarray(abs(np.log(_compute_ratios(scale, offset, values, metres))))


def _fit_ransac(values: Array, metres: Array, rng: np.random.Generator) -> Line:
    count = len(values)
    tries_all = count <= MAX_MANUAL_POINTS
    first, second = np.triu_indices(count, 1) if tries_all else rng.integers(count, size=(2, RANSAC_TRIALS))
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (1 / metres[first] - 1 / metres[second]) / (values[first] - values[second])
    is_usable = np.isfinite(scales) & (scales > 0)
    if not is_usable.any():
        raise _create_contradiction_error()
    scales, first = scales[is_usable], first[is_usable]
    offsets = 1 / metres[first] - scales * values[first]
    sample = rng.permutation(count)[:RANSAC_POINTS]
    errors = _compute_log_errors(scales[:, None], offsets[:, None], values[sample], metres[sample])
    best = (np.minimum(errors, OUTLIER_ERROR) ** 2).sum(axis=1).argmin()
    return Line(float(scales[best]), float(offsets[best]))


def _fit_least_squares(values: Array, metres: Array, weights: Array) -> Line:
    """Minimize relative errors, so that far points have the same weight as near ones."""
    weights = weights * metres**2
    mean_value, mean_inverse = np.average(values, weights=weights), np.average(1 / metres, weights=weights)
    variance = (weights * (values - mean_value) ** 2).sum()
    covariance = (weights * (values - mean_value) * (1 / metres - mean_inverse)).sum()
    scale = covariance / variance if variance else 0
    return Line(float(scale), float(mean_inverse - scale * mean_value))


def _check_spread(values: Array, metres: Array, span: float) -> None:
    percentiles = (0, 100) if len(values) <= MAX_MANUAL_POINTS else (1, 99)
    near, far = np.percentile(metres, percentiles)
    if far < MIN_RATIO * near:
        extent = f"{near:.3g} m" if f"{near:.3g}" == f"{far:.3g}" else f"{near:.3g} to {far:.3g} m"
        raise InputError(f"the known points are at about one distance, {extent}; add a nearer or farther one")
    if not np.ptp(np.percentile(values, percentiles)) > MIN_SPAN * span:
        raise InputError(
            "the model predicts about one distance for all known points; add a nearer or a farther one"
        )


def _check_order(values: Array, metres: Array) -> None:
    if ((values[:, None] >= values) & (metres[:, None] > MIN_RATIO * metres)).any():
        raise _create_contradiction_error()


def _check_trend(line: Line, values: Array, metres: Array) -> None:
    """Require the line to predict the distances clearly better than their median does."""
    logs = np.log(metres)
    baseline_error = abs(logs - np.median(logs)).mean()
    if line.scale <= 0 or _compute_log_errors(*line, values, metres).mean() > 0.75 * baseline_error:
        raise _create_contradiction_error()


def _create_contradiction_error() -> InputError:
    return InputError(
        "the known distances contradict the predicted depth order of those points; "
        "X is from the left and Y from the top of the upright image"
    )
