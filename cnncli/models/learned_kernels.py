"""Trained convolution weights as kernels, addressed as `MODEL:LAYER`."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnncli.core import cache
from cnncli.core.context import get_reporter
from cnncli.core.errors import UsageError, suggest_name
from cnncli.core.strips import Array
from cnncli.models.entries import get_entry_name
from cnncli.models.model import Model
from cnncli.models.sources.checkpoints import compute_fingerprint, fetch
from cnncli.models.sources.lookup import find_model

WEIGHTS_FILE, LAYERS_FILE = "kernels.npz", "layers.json"
MAX_WEIGHTS = 1 << 24  # per layer; larger convolutions are effectively dense layers
REVISION = 1  # increment when the same checkpoint would yield different kernels


class LearnedKernel(NamedTuple):
    weights: Array  # filters x channels x rows x columns, with one group's channels
    bias: Array  # one per filter
    stride: list[int]
    padding: list[int] | None  # None unless it is the same on both sides
    dilation: list[int]
    groups: int
    file: str | None = None  # the ONNX file that it was read from

    @property
    def dense(self) -> Array:
        """The weights for all channels, with zeros for those outside a filter's group."""
        filter_count, channel_count, *window = self.weights.shape
        if self.weights.size * self.groups > MAX_WEIGHTS:
            raise UsageError(f"a layer with {self.groups:,} groups is too large as a kernel")
        dense = np.zeros((filter_count, self.groups, channel_count, *window), self.weights.dtype)
        dense[np.arange(filter_count), np.arange(filter_count) * self.groups // filter_count] = self.weights
        return dense.reshape(filter_count, -1, *window)

    @property
    def options(self) -> str:
        """The non-default `cnn correlate` options that reproduce the layer's stride, padding and dilation."""
        sides = zip(self.weights.shape[2:], self.dilation, strict=True)
        same_padding = [(side - 1) * step / 2 for side, step in sides]
        settings = (
            ("stride", self.stride, [1, 1]),
            ("padding", self.padding, same_padding),
            ("dilation", self.dilation, [1, 1]),
        )
        return " ".join(
            f"--{name} {'x'.join(map(str, dict.fromkeys(pair)))}"
            for name, pair, default in settings
            if pair and pair != default
        )


def load_learned_kernel(name: str) -> LearnedKernel:
    """Load the layer `name`, written `MODEL:LAYER`. MODEL is any value that --model accepts."""
    if onnx_match := re.fullmatch(r"(.*?\.onnx):(.*)", name, re.IGNORECASE):
        from cnncli.models.onnx.kernels import find_convolutions

        path, layer = onnx_match.groups()
        readers = find_convolutions(path)
        return LearnedKernel(*readers[_resolve_layer(layer, readers, path)]())._replace(file=path)

    model_name, _, layer = name.rpartition(":")
    model = find_model(model_name)
    key = cache.compute_key(compute_fingerprint(model.source), model.architecture, "kernels", REVISION)
    entry_name = get_entry_name(model, key)
    directory = cache.get_or_build_entry(entry_name, lambda staging: _extract_kernels(model, staging))
    layers = json.loads((directory / LAYERS_FILE).read_bytes())
    index, *settings = layers[_resolve_layer(layer, layers, model.name)]
    with np.load(directory / WEIGHTS_FILE) as arrays:
        return LearnedKernel(arrays[f"weights{index}"], arrays[f"bias{index}"], *settings)


def _resolve_layer(layer: str, layers: dict[str, Any], model_name: str) -> str:
    if layer not in layers:
        first = f"Its first convolution is {next(iter(layers))}, and " if layers else ""
        advice = suggest_name(layer, layers, f"{first}'cnn shapes {model_name} --depth 0' lists its layers")
        raise UsageError(f"{model_name} has no convolution '{layer}' that is usable as a kernel. {advice}")
    return layer


def _extract_kernels(model: Model, directory: Path) -> None:
    """Save all the model's kernels to `directory`, so that PyTorch is needed only once."""
    fetch(model.source)
    with get_reporter().report_step(f"reading the kernels of {model.name} (first use only)"):
        from cnncli.models.pytorch.kernels import iter_convolutions

        arrays: dict[str, Any] = {}
        layers: dict[str, Any] = {}
        for index, (names, (weights, bias, *settings)) in enumerate(iter_convolutions(model, MAX_WEIGHTS)):
            arrays |= {f"weights{index}": weights, f"bias{index}": bias}
            layers |= dict.fromkeys(names, (index, *settings))
    np.savez(directory / WEIGHTS_FILE, **arrays)
    (directory / LAYERS_FILE).write_text(json.dumps(layers))
