"""`score depth`: depth maps against measured distances, averaged over the images."""

import functools
import heapq
from typing import Any, NamedTuple

import numpy as np

from cnncli.core.choices import Alignment
from cnncli.core.context import get_reporter
from cnncli.core.errors import CnnError, UsageError
from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array
from cnncli.core.text import format_count
from cnncli.core.values import Kind
from cnncli.datasets.pairs import Pair, check_sizes, pair_results
from cnncli.evaluation.segment import WORST_COUNT
from cnncli.io.depth_maps import StoredDepth, create_missing_unit_error, read_depth

DELTA = 1.25
MAX_SCALE_RATIO = 3  # between a unitless result and its ground truth; mm are 3.9 times KITTI's unit
MIN_CORRELATION = -0.5  # of a fitted result with its ground truth
ALIGN_CHOICES = (
    "--align depth or --align inverse-depth fits its scale and offset, and --align none takes it as it is"
)


class Errors(NamedTuple):
    abs_rel: float  # the mean of |result - truth| / truth
    rmse: float  # in metres
    delta1: float  # the fraction of pixels within a factor of DELTA


class Comparison(NamedTuple):
    """One result's errors. Without metadata or --align, both are kept until all results are read."""

    unaligned: Errors | None
    aligned: Errors | None
    correlation: float  # with the ground truth; positive if both agree on what is nearer
    scale_ratio: float = 1  # the median of result / truth


def score_depth(
    results: str, truth: str, values_per_metre: float | None, alignment: Alignment | None
) -> dict[str, Any]:
    """Return the fields that --json prints."""
    pairs = pair_results(results, truth)
    compare = functools.partial(_compare, values_per_metre=values_per_metre, alignment=alignment)
    compared = get_reporter().track_progress(map_parallel(compare, pairs), "scoring", len(pairs))
    comparisons = {pair.subject: result for pair, result in zip(pairs, compared, strict=True) if result}
    if not comparisons:
        raise CnnError(f"{truth} has no measured depth: every value is 0 or NaN")
    if len(comparisons) < len(pairs):
        skipped = format_count(len(pairs) - len(comparisons), "ground truth map")
        get_reporter().log_message(f"skipping {skipped} without any measured depth")
    if alignment is None:
        _check_unambiguous(list(comparisons.values()), results, truth)

    # Results without metadata count as inverse depth if they correlate negatively with the ground truth.
    are_inverse = sum(result.correlation for result in comparisons.values() if _is_undecided(result)) < 0
    errors: dict[str, Errors] = {}
    is_aligned = False
    for path, comparison in comparisons.items():
        preferred = comparison.aligned if are_inverse else comparison.unaligned
        selected = preferred or comparison.unaligned or comparison.aligned
        assert selected
        errors[path] = selected
        is_aligned |= selected is comparison.aligned
    worst = heapq.nlargest(WORST_COUNT, ((error.abs_rel, path) for path, error in errors.items()))
    return {
        "pictures": len(errors),
        **Errors(*np.mean(list(errors.values()), axis=0).tolist())._asdict(),
        "aligned": is_aligned,
        "worst": [{"result": path, "abs_rel": abs_rel} for abs_rel, path in worst],
    }


def _is_undecided(comparison: Comparison) -> bool:
    return bool(comparison.unaligned and comparison.aligned)


def _check_unambiguous(comparisons: list[Comparison], results: str, truth: str) -> None:
    ratio = float(np.median([result.scale_ratio for result in comparisons if _is_undecided(result)] or [1]))
    if not 1 / MAX_SCALE_RATIO <= ratio <= MAX_SCALE_RATIO:
        raise UsageError(f"{results} has no unit, and is {ratio:.3g} times the ground truth. {ALIGN_CHOICES}")
    correlations = [comparison.correlation for comparison in comparisons if not comparison.unaligned]
    if correlations and np.median(correlations) < MIN_CORRELATION:
        raise UsageError(
            f"{truth} is larger where {results} is nearer, so it may be disparity. "
            "Convert it to depth, or add --align to score it as it is"
        )


def _compare(pair: Pair, values_per_metre: float | None, alignment: Alignment | None) -> Comparison | None:
    """Return None if the ground truth has only holes."""
    result, truth = read_depth(pair.subject), read_depth(pair.labelled)
    check_sizes(pair, result.values.shape, truth.values.shape)
    is_fitted = alignment in ("depth", "inverse-depth") or (result.kind and not result.is_metres)
    if alignment == "none" and is_fitted:
        raise UsageError(f"--align none: {pair.subject} holds {result.kind} without a unit")

    # --depth-unit applies to the maps that need one, or to the ground truth if neither does.
    reason = None if is_fitted else result.explain_missing_unit()
    result_unit = values_per_metre if reason and (result.is_integer or result.values.max() > 1) else None
    truth_unit = None if result_unit and not truth.explain_missing_unit() else values_per_metre
    true_metres = truth.to_metres(truth_unit)
    if reason and not result_unit and (alignment is None or result.is_integer):
        raise _create_unitless_error(result, reason, alignment)
    values = result.to_metres(result_unit) if result_unit else result.values

    is_measured = np.isfinite(true_metres)
    if not is_measured.any():
        return None
    predicted, true = values[is_measured].astype(np.float64), true_metres[is_measured].astype(np.float64)
    is_finite = np.isfinite(predicted)
    if not is_finite.any() or alignment == "none" or (result.is_metres and not is_fitted):
        return Comparison(_compute_errors(predicted, true), None, 0)
    correlation = _compute_correlation(predicted[is_finite], true[is_finite])
    if not is_fitted:
        scale_ratio = float(np.median(predicted[is_finite] / true[is_finite]))
        aligned = _fit_inverse_depth(predicted, true)
        return Comparison(_compute_errors(predicted, true), aligned, correlation, scale_ratio)
    domain = alignment or result.kind
    if result.kind not in (None, domain):
        with np.errstate(divide="ignore"):
            predicted = 1 / predicted
    if domain == Kind.DEPTH:
        return Comparison(None, _compute_errors(_fit_affine(predicted, true), true), correlation)
    return Comparison(None, _fit_inverse_depth(predicted, true), -correlation)


def _create_unitless_error(result: StoredDepth, reason: str, alignment: Alignment | None) -> UsageError:
    error = create_missing_unit_error(result.name, reason)
    return error if alignment else UsageError(f"{error}. Or, if it is relative: {ALIGN_CHOICES}")


def _compute_correlation(first: Array, second: Array) -> float:
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(np.corrcoef(first, second)[0, 1])) if len(first) > 1 else 0


def _fit_inverse_depth(predicted: Array, true: Array) -> Errors:
    # As in MiDaS's evaluation, predictions are clipped to the farthest measured distance.
    return _compute_errors(1 / np.maximum(_fit_affine(predicted, 1 / true), 1 / true.max()), true)


def _fit_affine(values: Array, target: Array) -> Array:
    """Apply the scale and offset that minimize the squared distance of the finite `values` to `target`."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return values
    mean = values[is_finite].mean()
    centered = values[is_finite] - mean
    variance = (centered * centered).sum()
    scale = (centered * target[is_finite]).sum() / variance if variance else 0
    return np.asarray(target[is_finite].mean() + scale * (values - mean))


def _compute_errors(metres: Array, true: Array) -> Errors:
    """A pixel without a positive finite distance counts as the farthest measured distance."""
    metres = np.where((metres > 0) & (metres < np.inf), metres, true.max())
    difference = metres - true
    is_close = np.maximum(metres / true, true / metres) < DELTA
    return Errors(
        float(np.mean(abs(difference) / true)), float(np.mean(difference**2) ** 0.5), float(is_close.mean())
    )
