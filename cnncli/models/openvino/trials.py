"""Benchmarking a graph in 16 and 8 bits, and comparing each variant's outputs with float32."""

import contextlib
import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
from PIL import Image

from cnncli.core.context import get_thread_limit
from cnncli.core.errors import CnnError, is_out_of_memory, wrap_library_error
from cnncli.core.strips import Array
from cnncli.models.catalog import TASKS
from cnncli.models.loading import Runtime
from cnncli.models.model import Model
from cnncli.models.openvino.runtime import get_float_type
from cnncli.models.tasks.outputs import add_complement, get_output_type, to_spatial_maps

PHOTO_DIRECTORY = Path(__file__).parents[1] / "photos"
CALIBRATION_COUNT, VALIDATION_COUNT = 20, 10  # crops of those photos
CROP_SIZE = 320
MIN_SPEEDUP = 1.15
MAX_FLOAT32_DRIFT = 0.01  # between two runtimes; an argmax may amplify rounding
MIN_AGREEMENT = 0.98  # of a mask's pixels
MAX_WEIGHTS = 150_000_000  # VGG-16 has 138 million; NNCF holds several copies of a graph at once
MIN_RUN_SECONDS = 0.001  # a faster network is a negligible part of a command's run time
FLOAT32_FRACTIONS = (0, 1 / 8, 1 / 4)  # of the convolutions; the first ones lose the most accuracy
ATTENTION_OPS = {"MVN", "ScaledDotProductAttention"}


class Trial(NamedTuple):
    name: str  # the precision or, if `speedup` is 1, the reason for staying in float32
    speedup: float = 1
    drift: float = 0
    is_close: bool = True
    uses_16_bits: bool = False
    quantized: ov.Model | None = None

    @property
    def summary(self) -> str:
        if self.speedup == 1:
            return f"stays in float32, as {self.name}"
        return f"runs in {self.name}, {self.speedup:.1f} times as fast; outputs differ by {self.drift:.1%}"


def find_best_trial(
    model: Model,
    read: Callable[[], ov.Model],
    preprocess: Callable[[Array], Array],
    reference: Runtime | None = None,
) -> Trial:
    """Return the fastest variant whose drift from float32 is within the task's `max_drift`."""
    validation = list(map(preprocess, _generate_crops(VALIDATION_COUNT, seed=1)))
    try:
        exact, seconds = _measure_graph(read(), ov.Type.f32, validation)
    except RuntimeError as error:
        raise wrap_library_error(f"{model.name} cannot be run", error) from error
    if seconds < MIN_RUN_SECONDS:
        return Trial("it is too small to benefit")
    if reference:
        expected = np.array([reference(tensor)[0] for tensor in validation], np.float64)
        if expected.shape != exact.shape or _compute_drift(exact, expected) > MAX_FLOAT32_DRIFT:
            return Trial("OpenVINO computes it differently from ONNX Runtime")
        exact = expected

    def run_trial(name: str, quantized: ov.Model | None) -> Trial:
        try:
            float_type = get_float_type(not quantized)
            outputs, trial_seconds = _measure_graph(quantized or read(), float_type, validation)
        except RuntimeError as error:  # OpenVINO does not support an operation in that precision
            if is_out_of_memory(error):
                raise
            return Trial(name, speedup=0)
        drift = _compute_drift(outputs, exact)
        is_close = drift <= TASKS[model.task].max_drift and (
            model.task != "segment" or _compute_agreement(model, outputs, exact) >= MIN_AGREEMENT
        )
        return Trial(name, seconds / trial_seconds, drift, is_close, not quantized, quantized)

    trials = [run_trial("16 bits", None)] if get_float_type(True) != ov.Type.f32 else []
    calibration = list(map(preprocess, _generate_crops(CALIBRATION_COUNT, seed=0)))
    for quantized in _iter_quantized(read, calibration):
        latest = run_trial("8 bits", quantized)
        trials.append(latest)
        # With more layers in float32, it could only be slower.
        required_speedup = max([MIN_SPEEDUP, *(trial.speedup for trial in trials if trial.is_close)])
        if latest.is_close or latest.speedup < required_speedup:
            break
    faster = [trial for trial in trials if trial.speedup >= MIN_SPEEDUP]
    reason = "lower precision is too inaccurate" if faster else "lower precision is no faster here"
    acceptable = [trial for trial in faster if trial.is_close]
    return max(acceptable, key=lambda trial: trial.speedup, default=Trial(reason))


def _generate_crops(count: int, seed: int) -> Iterator[Array]:
    """Yield random crops of the photos. All have one shape, because each new shape is recompiled."""
    rng, photos = np.random.default_rng(seed), sorted(PHOTO_DIRECTORY.glob("*.jpg"))
    for index in range(count):
        with Image.open(photos[index % len(photos)]) as photo:
            side = rng.uniform(0.5, 1) * min(photo.size)
            left, top = (rng.uniform(0, length - side) for length in photo.size)
            box = left, top, left + side, top + side
            crop = photo.convert("RGB").resize((CROP_SIZE, CROP_SIZE), box=box)
        yield np.ascontiguousarray(np.asarray(crop)[:, :: rng.choice([1, -1])])


def _measure_graph(graph: ov.Model, float_type: Any, inputs: Sequence[Array]) -> tuple[Array, float]:
    """Return the first output for each input, and the minimum inference time in seconds."""
    config = {"INFERENCE_PRECISION_HINT": float_type, "INFERENCE_NUM_THREADS": get_thread_limit()}
    request = ov.compile_model(graph, "CPU", config).create_infer_request()
    outputs, times = [], []
    for tensor in inputs:
        start_time = time.perf_counter()
        outputs.append(request.infer([tensor])[0])
        times.append(time.perf_counter() - start_time)
    return np.array(outputs, np.float64), min(times)


def _compute_drift(outputs: Array, exact: Array) -> float:
    """Return the RMS error of `outputs`, relative to the standard deviation within each `exact` output."""
    deviations = exact - exact.mean(axis=tuple(range(1, exact.ndim)), keepdims=True)
    return float(np.linalg.norm(outputs - exact) / (np.linalg.norm(deviations) or 1e-30))


def _compute_agreement(model: Model, outputs: Array, exact: Array) -> float:
    """Return the fraction of pixels that have the same class in `outputs` and in `exact`."""

    input_size = model.preprocess_config.get_input_size(CROP_SIZE, CROP_SIZE)

    def compute_mask(output: Array) -> Array:
        maps = to_spatial_maps(model, output, input_size, len(model.labels))
        if len(maps) > 1:
            return np.asarray(maps.argmax(axis=0))
        if model.output_type == "ids":
            return maps
        return np.asarray(add_complement(maps, get_output_type(model, maps)).argmax(axis=0))

    pairs = zip(outputs, exact, strict=True)
    return float(np.mean([compute_mask(actual) == compute_mask(expected) for actual, expected in pairs]))


def _iter_quantized(read: Callable[[], ov.Model], calibration: Sequence[Array]) -> Iterator[ov.Model]:
    """Yield 8-bit copies of the graph, with an increasing number of layers left in float32.

    Yield nothing if it exceeds `MAX_WEIGHTS`, if NNCF fails on it, or if it has attention: 8 bits made
    such graphs no faster, or changed their results too much.
    """
    nodes = read().get_ordered_ops()
    weight_count = sum(math.prod(node.shape) for node in nodes if node.get_type_name() == "Constant")
    if weight_count > MAX_WEIGHTS or any(node.get_type_name() in ATTENTION_OPS for node in nodes):
        return
    convolutions = [node.get_friendly_name() for node in nodes if node.get_type_name() == "Convolution"]
    for count in dict.fromkeys(round(fraction * len(convolutions)) for fraction in FLOAT32_FRACTIONS):
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # NNCF draws progress bars there
                quantized = _quantize_with_nncf(read(), calibration, convolutions[:count])
        except Exception as error:  # NNCF has no common error type
            if isinstance(error, CnnError) or is_out_of_memory(error):
                raise
            return
        yield quantized


def _quantize_with_nncf(graph: ov.Model, calibration: Sequence[Array], float32_names: list[str]) -> ov.Model:
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    # NNCF's default, the mean of each sample's extremes, would clip too much with so few samples.
    ranges = nncf.AdvancedQuantizationParameters(
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX
    )
    return nncf.quantize(
        graph,
        nncf.Dataset(calibration),
        subset_size=len(calibration),
        ignored_scope=nncf.Scope(names=float32_names, validate=False),
        advanced_parameters=ranges,
    )
