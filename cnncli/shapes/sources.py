"""Dispatch of a network argument to the source that can summarize it."""

import os
import re
from numbers import Integral
from pathlib import Path
from typing import Any

from cnncli.core import limits
from cnncli.core.errors import CnnError, InputError, UsageError, suggest_name
from cnncli.core.notation import LayerSpec, is_layer_notation, parse_layers, parse_named_layers
from cnncli.models.blueprint import Blueprint
from cnncli.models.catalog import CATALOG
from cnncli.models.paper_architectures import PAPER_ARCHITECTURES
from cnncli.shapes.layers import Shape, Summary, check_image
from cnncli.shapes.sequential import summarize_layers

PYTHON_SOURCE = re.compile(r"(.+\.py)(?::(\w*))?", re.DOTALL)


def summarize_network(network: Any, input: Shape | str | None = None) -> Summary:
    """Summarize a PyTorch module, or a network name, file or layer notation as `cnn shapes` accepts."""
    if input is not None:
        if not all(isinstance(length, str | Integral) for length in input):
            raise UsageError("input must be a shape, such as (224, 224, 3) for height, width and channels")
        input = parse_shape(input) if isinstance(input, str) else tuple(input)
        if min(input, default=0) < 1:
            raise UsageError(f"the input is {input}, but its lengths must all be above 0")
    if not isinstance(network, str | os.PathLike):
        return _import_torch_sources().trace_module(network, _require_input(input))  # type: ignore[no-any-return]
    network = os.fspath(network)
    if name := find_paper_architecture(network):
        default_input, layers = PAPER_ARCHITECTURES[name]
        return summarize_layers(name, parse_named_layers(layers), input or default_input)
    if network.lower().endswith(".onnx"):
        from cnncli.shapes.onnx_source import trace_onnx

        if (blueprint := _read_blueprint(network)) and blueprint["kind"] == "layers":
            return summarize_layers(
                network, parse_named_layers(blueprint["layers"]), input or tuple(blueprint["input"])
            )

        return trace_onnx(network, input)
    if match := PYTHON_SOURCE.fullmatch(network):
        if not match[2]:
            raise UsageError(f"specify a class, function or variable in the file, as in {match[1]}:Net")
        return _import_torch_sources().trace_file(match[1], match[2], _require_input(input))  # type: ignore[no-any-return]
    if specs := read_layers(network):
        return summarize_layers(
            network if os.path.exists(network) else "Your network", specs, _require_input(input)
        )
    return _summarize_library_model(network, input)


def find_paper_architecture(network: str) -> str | None:
    name = re.sub(r"[-_]", "", network.lower())
    return name if name in PAPER_ARCHITECTURES else None


def read_layers(network: str) -> list[LayerSpec] | None:
    """Parse `network` if it is in the layer notation, or is a file of it."""
    if os.path.exists(network) and not os.path.isdir(network):
        if os.path.getsize(network) > limits.TEXT_BYTES:
            raise InputError(f"{network} is too large to be a list of layers")
        return parse_layers(Path(network).read_text("utf-8-sig", errors="replace"), network)
    return parse_layers(network) if is_layer_notation(network) else None


def _read_blueprint(path: str) -> Blueprint | None:
    from cnncli.models.onnx.description import read_signature

    try:
        return read_signature(path).blueprint
    except (CnnError, OSError):  # a graph that cannot be run may still be summarized
        return None


def find_source_file(network: str) -> str:
    """Strip the `:name` suffix from a Python source. Return any other `network` unchanged."""
    match = PYTHON_SOURCE.fullmatch(network)
    return match[1] if match else network


def parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"(0*[1-9]\d{0,8}\s*[x\u00d7*,]\s*){0,4}0*[1-9]\d{0,8}", text.strip(), re.IGNORECASE):
        raise UsageError(f"'{text}' is not a size; expected HEIGHTxWIDTHxCHANNELS, such as 224x224x3")
    return tuple(map(int, re.findall(r"\d+", text)))


def _summarize_library_model(name: str, input: Shape | None) -> Summary:
    from cnncli.shapes.trace_cache import get_or_compute, get_or_trace

    check_image(input)
    if name.startswith("timm:"):
        return get_or_trace(
            (name, input), "timm", lambda: _import_torch_sources().trace_timm(name[5:], input)
        )
    if model := next((model for model in CATALOG if model.name == name), None):
        library = "timm" if model.library == "cnncli" else model.library
        return get_or_trace(
            (name, input), library, lambda: _import_torch_sources().trace_catalog(model, input)
        )
    if re.search(r"[./]", name):
        raise InputError(f"{name}: no such file")
    names = get_or_compute(
        ("names",), "torchvision", lambda: _import_torch_sources().list_torchvision_names()
    )
    if name not in names:
        hint = suggest_name(
            name,
            [*PAPER_ARCHITECTURES, *names, *(model.name for model in CATALOG)],
            "See 'cnn shapes --help'",
        )
        raise UsageError(f"no network or layer is called '{name}'. {hint}")
    return get_or_trace(
        (name, input), "torchvision", lambda: _import_torch_sources().trace_torchvision(name, input)
    )


def _import_torch_sources() -> Any:
    from cnncli.shapes import torch_sources

    return torch_sources


def _require_input(input: Shape | None) -> Shape:
    if input is None:
        raise UsageError("this network needs the size of its input, such as --input 224x224x3")
    return input
