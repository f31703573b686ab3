"""PyTorch networks from torchvision, timm, the catalog or the user. No weights are downloaded."""

import contextlib
import os
import runpy
import sys
import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from cnncli.core.errors import InputError, UsageError, suggest_name
from cnncli.models.model import Model
from cnncli.shapes.layers import Shape, ShapeMismatchError, Summary
from cnncli.shapes.torch_trace import trace


def list_torchvision_names() -> list[str]:
    from torchvision import models

    return [*models.list_models(models), *models.list_models(models.segmentation)]


def trace_torchvision(name: str, input: Shape | None) -> Summary:
    from torchvision import models

    transform = models.get_model_weights(name).DEFAULT.transforms()
    side = getattr(transform, "crop_size", transform.resize_size)[0]
    is_segmenter = name in models.list_models(models.segmentation)
    options: dict[str, Any] = {"weights_backbone": None} if is_segmenter else {}
    if name.startswith("vit_"):  # fixed input size; vit_h_14's default weights and code disagree on it
        options["image_size"] = side = input[0] if input else 224
    return _trace(name, lambda: models.get_model(name, weights=None, **options), input or (side, side, 3))


def trace_timm(name: str, input: Shape | None) -> Summary:
    import timm

    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        hint = suggest_name(name, timm.list_pretrained() if "." in name else timm.list_models())
        raise UsageError(f"timm has no model '{name}'. {hint}")
    config = timm.get_pretrained_cfg(name)
    channels, height, width = config.input_size if config else (3, 224, 224)
    # Transformers are built for one size.
    options = {"img_size": input[:2]} if input and config and config.fixed_input_size else {}
    return _trace(
        f"timm:{name}",
        lambda: timm.create_model(name, **options),
        input or (height, width, channels),
    )


def trace_catalog(model: Model, input: Shape | None) -> Summary:
    from cnncli.models.pytorch.architectures import get_adapter

    adapter = get_adapter(model)
    return _trace(
        model.name,
        lambda: adapter.build_architecture(model),
        input or (*model.preprocess_config.get_input_size(1, 1), 3),
    )


def trace_module(module: object, input: Shape) -> Summary:
    """Trace a copy of `module`, since a forward pass can modify it. The copy shares the weights."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"expected a torch.nn.Module, a name or a path, but got a {type(module).__name__}")
    attributes = (value for submodule in module.modules() for value in vars(submodule).values())
    tensors = (
        *module.parameters(),
        *(attribute for attribute in attributes if isinstance(attribute, torch.Tensor)),
    )
    shared = {id(tensor): tensor for tensor in tensors if not nn.parameter.is_lazy(tensor)}

    def copy_module() -> nn.Module:
        copy: nn.Module = _run_user_code(
            f"copying the {type(module).__name__}", lambda: deepcopy(module, dict(shared))
        )
        return copy

    with torch.random.fork_rng(devices=[]):
        return _trace(type(module).__name__, copy_module, input)


def trace_file(path: str, name: str, input: Shape) -> Summary:
    """Trace `name`: a module, or a class or function that returns one. The file's stdout goes to stderr."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        stack.enter_context(mock.patch.object(sys, "argv", [path]))  # a training script may parse them
        # Let it import sibling files, and packages in the current directory.
        stack.enter_context(
            mock.patch.object(sys, "path", [os.path.dirname(os.path.abspath(path)), os.getcwd(), *sys.path])
        )
        namespace = _run_user_code(path, lambda: _run_file(path))
        if name not in namespace:
            raise UsageError(f"{path} does not define '{name}'. {suggest_name(name, namespace)}")
        definition = namespace[name]

        def build() -> nn.Module:
            if isinstance(definition, nn.Module):
                return definition
            module = _run_user_code(f"{path}: {name}()", definition)
            if not isinstance(module, nn.Module):
                raise InputError(f"{path}: {name}() returns a {type(module).__name__}, not a torch.nn.Module")
            return module

        return _trace(f"{path}:{name}", build, input)


def _run_file(path: str) -> dict[str, Any]:
    directory, parts = Path(path).absolute().parent, [Path(path).stem]
    while (directory / "__init__.py").exists():  # in a package, its relative imports must work
        parts.insert(0, directory.name)
        directory = directory.parent
    if len(parts) == 1:
        return runpy.run_path(path, run_name="network")
    sys.path.insert(0, str(directory))
    return runpy.run_module(".".join(parts))


def _run_user_code(description: str, run: Callable[[], Any]) -> Any:
    try:
        return run()
    except (Exception, SystemExit) as error:
        hint = "Specify a function without arguments that returns it." if "required" in str(error) else None
        raise InputError(f"{description} fails: {type(error).__name__}: {error}", hint) from error


def _trace(name: str, build: Callable[[], nn.Module], input: Shape) -> Summary:
    """Trace on the meta device. Fall back to real tensors if the module reads their values."""
    with warnings.catch_warnings(action="ignore"):
        try:
            with torch.device("meta"):
                module = build()
        except Exception:
            module = build()
        try:
            return trace(name, module, input, "meta")
        except ShapeMismatchError as error:
            if isinstance(error.__cause__, InputError):
                raise
        module = build()
        device = next((str(parameter.device) for parameter in module.parameters()), "cpu")
        return trace(name, module, input, device)
