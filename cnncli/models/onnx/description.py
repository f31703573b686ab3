"""Building a `Model` record from an ONNX graph and its TOML description."""

import json
import os
import tomllib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from cnncli.core import cache
from cnncli.core.colors import parse_color
from cnncli.core.errors import CnnError
from cnncli.core.results import METRES
from cnncli.models.model import ChannelAxis, DepthKind, Local, Model, OutputType, TaskName
from cnncli.models.onnx.signature import Signature
from cnncli.models.preprocessing.config import PreprocessConfig, Triple
from cnncli.models.trained_scale import LAGS, TrainedScale

REVISION = 5  # increment when the same graph would yield a different signature
EXAMPLES = {
    "size": "size = [256, 256]  # the input's height and width",
    "mean": "mean = [0.485, 0.456, 0.406]  # subtracted from RGB in 0..1",
    "std": "std = [0.229, 0.224, 0.225]  # then divided by",
    "labels": 'labels = ["background", "cat"]  # optional: one for each class',
    "output": 'output = "inverse-depth"  # larger is nearer; or "depth": larger is farther',
}
GRAY_EXAMPLES = {"mean": "mean = 0.5  # subtracted from gray in 0..1", "std": "std = 0.5  # then divided by"}


def _is_list(value: Any, types: tuple[type, ...], length: int | None = None) -> bool:
    return type(value) is list and length in (None, len(value)) and all(type(item) in types for item in value)


def _as_triple(value: Any) -> Any:
    """Broadcast a single number to three channels."""
    values = value if type(value) is list else [value]
    return values * 3 if len(values) == 1 else values


def _is_number_list(value: Any, is_in_range: Callable[[float], bool]) -> bool:
    return _is_list(_as_triple(value), (int, float), 3) and all(map(is_in_range, _as_triple(value)))


VALIDATORS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ("size", "image_size", "tile_size"),
        (lambda v: _is_list(v, (int,), 2) and min(v) > 0, "two integers above 0"),
    ),
    "contrast": (lambda v: _is_list(v, (int, float), len(LAGS)), "as cnn train wrote it"),
    "fit": (lambda v: v in ("stretch", "area"), '"stretch" or "area"'),
    "digits": (lambda v: type(v) is bool, "true or false"),
    "multiple": (lambda v: type(v) is int and v > 0, "an integer above 0"),
    "mean": (
        lambda v: _is_number_list(v, lambda x: -1 <= x <= 1),
        "three numbers for RGB in 0..1, or one for all (divide those for 0..255 by 255)",
    ),
    "std": (
        lambda v: _is_number_list(v, lambda x: 0 < x <= 2),
        "three numbers above 0 for RGB in 0..1, or one for all (divide those for 0..255 by 255)",
    ),
    "labels": (lambda v: _is_list(v, (str,)), "a list of names in quotes"),
    "colors": (lambda v: _is_list(v, (str,)), 'a list of colors, such as "#ff8000", or "" for none'),
    "output": (
        lambda v: v in (*get_args(OutputType), *get_args(DepthKind)),
        '"logits", "probabilities" or "ids"; or for depth, "inverse-depth" or "depth"',
    ),
    "unit": (lambda v: v == METRES, '"m", or omitted'),
    "channels": (lambda v: v in get_args(ChannelAxis), '"first" or "last"'),
}


def get_description_path(model_path: str) -> str:
    return os.path.splitext(model_path)[0] + ".toml"


def read_signature(path: str, layer: str | None = None) -> Signature:
    """Return the graph's signature, up to `layer` if set. It is cached: importing onnx takes a second."""

    def inspect() -> Any:
        from cnncli.models.onnx.inspection import inspect_graph

        return asdict(inspect_graph(path, layer))

    key = cache.compute_key(cache.compute_digest(path), layer, REVISION)
    return Signature(**cache.get_or_compute_json(f"onnx/{key}", inspect))


def describe_onnx(path: str, task: TaskName) -> Model:
    if not os.path.isfile(path):
        raise CnnError(f"{path}: no such model file")
    toml_path = get_description_path(path)
    signature = read_signature(path)
    provided = _read_fields(toml_path)
    output = provided.pop("output", None)
    if task == "depth" and output in get_args(DepthKind):
        provided["output"] = output
    fields = provided | _infer_fields(signature, provided)

    template_keys = ["size", "mean", "std", "output" if task == "depth" else "labels"]
    is_gray = signature.get_axis_length("C") == 1
    if missing := [key for key in template_keys if key not in fields and key != "labels"]:
        examples = EXAMPLES | GRAY_EXAMPLES if is_gray else EXAMPLES
        raise CnnError(
            f"{toml_path} must specify {', '.join(missing)} for {path}. Fill in the model's values:",
            "\n".join(examples[key] for key in template_keys if key not in fields),
        )
    if "unit" in fields and fields.get("output") != "depth":
        raise CnnError(f'{toml_path}: only output = "depth" has a unit')
    mean, std = (_parse_triple(fields, key, is_gray, toml_path) for key in ("mean", "std"))
    blueprint = signature.blueprint
    has_scale = all(key in fields for key in TrainedScale._fields)
    return Model(
        name=os.path.basename(path),
        task=task,
        source=Local(path),
        library="onnx",
        preprocess_config=PreprocessConfig(
            tuple(fields["size"]),
            fields.get("fit", "stretch"),
            fields.get("multiple", 1),
            resample="mnist" if fields.get("digits") else "bilinear",
            channels="grey" if is_gray else "rgb",
            mean=mean,
            std=std,
        ),
        labels=tuple(fields.get("labels", ())),
        colors=tuple(map(parse_color, fields.get("colors", ()))),
        output_type=output if output in get_args(OutputType) else signature.output_type,
        channel_axis=fields.get("channels", signature.channel_axis),
        depth_kind=fields.get("output", "inverse-depth"),
        depth_unit=fields.get("unit"),
        blueprint=json.dumps(blueprint) if blueprint and blueprint.get("backbone", True) else None,
        gigamacs=blueprint["gigamacs"] if blueprint else Model.gigamacs,
        trained_scale=TrainedScale._make(tuple(fields[key]) for key in TrainedScale._fields)
        if has_scale
        else None,
    )


def _read_fields(toml_path: str) -> dict[str, Any]:
    try:
        fields = tomllib.loads(Path(toml_path).read_text("utf-8-sig")) if os.path.exists(toml_path) else {}
    except UnicodeDecodeError as error:
        raise CnnError(f"{toml_path}: not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise CnnError(f"{toml_path}: not valid TOML: {error}") from error
    for key, value in fields.items():
        if key not in VALIDATORS:
            raise CnnError(f"{toml_path}: unknown key '{key}'; the keys are {', '.join(VALIDATORS)}")
        is_valid, expected = VALIDATORS[key]
        if not is_valid(value):
            raise CnnError(f"{toml_path}: {key} must be {expected}")
    return fields


def _infer_fields(signature: Signature, provided: dict[str, Any]) -> dict[str, Any]:
    """Return the description fields that the graph determines."""
    size = [signature.get_axis_length("H"), signature.get_axis_length("W")]
    fields: dict[str, Any] = {"size": size} if all(size) and "size" not in provided else {}
    return fields | {"mean": 0, "std": 1} if signature.has_pixel_input else fields


def _parse_triple(fields: dict[str, Any], key: str, is_gray: bool, toml_path: str) -> Triple:
    red, green, blue = _as_triple(fields[key])
    if is_gray and not red == green == blue:
        raise CnnError(f"{toml_path}: the model's input is grayscale, so {key} must be one number")
    return red, green, blue
