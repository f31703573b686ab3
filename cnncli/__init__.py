"""Convolution and convolutional networks. The API is imported lazily, to keep the CLI's startup fast."""

from cnncli.core.errors import CnnError, InputError, UsageError
from cnncli.core.version import __version__ as __version__

TYPE_CHECKING = False  # importing `typing` takes milliseconds
if TYPE_CHECKING:
    from typing import Any

    from cnncli.api.analysis import measure, track
    from cnncli.api.batch import FailedInputsError, run
    from cnncli.api.filters import convolve, correlate, edges, gradient_magnitude, pool, sobel
    from cnncli.api.inputs import read_image
    from cnncli.api.models import classify, depth, detect, features, heatmap, segment
    from cnncli.api.shapes import layer_shapes
    from cnncli.api.training import score, train

__all__ = [
    "CnnError",
    "FailedInputsError",
    "InputError",
    "UsageError",
    "classify",
    "convolve",
    "correlate",
    "depth",
    "detect",
    "edges",
    "features",
    "gradient_magnitude",
    "heatmap",
    "layer_shapes",
    "measure",
    "pool",
    "read_image",
    "run",
    "score",
    "segment",
    "sobel",
    "track",
    "train",
]

_NAMES_BY_MODULE = {
    "analysis": ("measure", "track"),
    "batch": ("FailedInputsError", "run"),
    "filters": ("convolve", "correlate", "edges", "gradient_magnitude", "pool", "sobel"),
    "inputs": ("read_image",),
    "training": ("score", "train"),
    "models": ("classify", "depth", "detect", "features", "heatmap", "segment"),
    "shapes": ("layer_shapes",),
}


def __getattr__(name: str) -> "Any":
    import importlib

    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            attribute = globals()[name] = getattr(importlib.import_module(f"cnncli.api.{module}"), name)
            return attribute
    raise AttributeError(f"module 'cnncli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
