"""Inferring a Hub model's `PreprocessConfig` by running its image processor on probe images."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image

from cnncli.core.errors import CnnError, get_first_line
from cnncli.core.strips import Array
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.preprocessing.tensors import to_tensor
from cnncli.models.pytorch.adapters.transformers import read_config, suppress_logging

PROBE_SIZES = ((97, 301), (1201, 803))  # smaller and larger than networks' inputs, wide and tall
# In 8-bit levels. A torchvision-based processor rounds the resized image differently from Pillow.
TOLERANCE = {"pil": 0.01, "torchvision": 2.01}


def infer_preprocess_config(name: str, directory: Path) -> PreprocessConfig:
    """Return the config that reproduces the tensors of the processor in `directory`, or raise CnnError.

    The one exception is a center crop, which becomes a stretch: a result must cover the whole image.
    """
    try:
        with suppress_logging():
            processor = transformers.AutoImageProcessor.from_pretrained(
                directory,
                backend="pil",
                local_files_only=True,
                trust_remote_code=False,
                config=read_config(directory / "config.json"),
            )
            if processor.do_center_crop:
                processor.do_center_crop, processor.do_resize = False, True
                processor.size = processor.crop_size

            def process(image: Array) -> Array:
                return np.asarray(processor(Image.fromarray(image), return_tensors="pt")["pixel_values"])

            rng = np.random.default_rng(0)
            probes = [rng.integers(0, 256, (*size, 3), np.uint8) for size in PROBE_SIZES]
            tensors = [process(probe) for probe in probes]
            is_centered = not getattr(processor, "pad_size", None)
            normalization = _infer_normalization(process, is_centered)
            candidates = [replace(geometry, **normalization) for geometry in _iter_geometries(processor)]
    except Exception as error:  # transformers has no common error type
        raise CnnError(f"{name}: cannot use its preprocessor_config.json: {get_first_line(error)}") from error

    for config in candidates:
        tolerance = TOLERANCE[processor.backend] / 255 / min(config.std)
        outputs = (to_tensor(probe, config, config.get_input_size(*probe.shape[:2])) for probe in probes)
        if all(
            actual.shape == expected.shape and abs(actual - expected).max() <= tolerance
            for actual, expected in zip(outputs, tensors, strict=True)
        ):
            return config
    raise CnnError(f"{name}: cnn cannot reproduce the preprocessing of its {type(processor).__name__}")


def _infer_normalization(process: Callable[[Array], Array], is_centered: bool) -> dict[str, Any]:
    """Infer the mean, std and channel order from the outputs of `process` for uniform images."""

    def get_center_pixel(color: tuple[int, int, int]) -> Array:
        tensor = process(np.full((64, 64, 3), color, np.uint8))[0]
        center = min(tensor.shape[1:]) // 2 if is_centered else 0
        return np.asarray(tensor[:, center, center], np.float64)

    def round_values(values: Array) -> tuple[float, ...]:
        return tuple(float(f"{value:.6g}") for value in values)

    black = get_center_pixel((0, 0, 0))
    white = get_center_pixel((255, 255, 255))
    red = get_center_pixel((255, 0, 0))
    std = 1 / (white - black)
    return {
        "mean": round_values(-black * std),
        "std": round_values(std),
        "channels": "rgb" if red[0] != black[0] else "bgr",
    }


def _iter_geometries(processor: Any) -> Iterator[PreprocessConfig]:
    """Yield the candidate resize and padding configs for the processor's settings."""
    size = {key: value for key, value in dict(processor.size or {}).items() if value}
    resample: Any = Image.Resampling(2 if processor.resample is None else processor.resample).name.lower()
    divisor = getattr(processor, "size_divisor", None) or 1
    multiple = int(getattr(processor, "ensure_multiple_of", None) or 0) or divisor
    resizings = [PreprocessConfig((size.get("height", 224), size.get("width", 224)), "native")]
    if "height" in size:
        exact = size["height"], size["width"]
        resizings.append(PreprocessConfig(exact, "nearest", multiple))
        resizings.append(PreprocessConfig(exact, "nearest"))
        for rounding in (round, math.ceil):
            height, width = (rounding(side / multiple) * multiple for side in exact)
            resizings.append(PreprocessConfig((height, width), "stretch", multiple))
        resizings.append(PreprocessConfig(exact))
    if "shortest_edge" in size:
        square = size["shortest_edge"], size["shortest_edge"]
        resizings.extend(
            PreprocessConfig(square, "cover", step, size.get("longest_edge")) for step in (multiple, 1)
        )
    if "max_height" in size:
        resizings.append(PreprocessConfig((size["max_height"], size["max_width"]), "contain"))
    for resizing in resizings:
        for pad_to in (divisor, 1):
            yield replace(resizing, resample=resample, pad_to=pad_to)
        if pad_size := getattr(processor, "pad_size", None):
            yield replace(resizing, resample=resample, pad_size=(pad_size["height"], pad_size["width"]))
