"""Networks in PyTorch, with their weights, from whichever library defines them."""

import importlib
from typing import Any

import torch
from torch import nn

from cnncli.core.errors import CnnError
from cnncli.models.catalog import TASKS
from cnncli.models.model import Model
from cnncli.models.pytorch.features import AllLayerOutputs, TruncatedNetwork
from cnncli.models.pytorch.grad_cam import GradCam
from cnncli.models.pytorch.missing_weights import find_required_weight
from cnncli.models.pytorch.pretrained import Pretrained
from cnncli.models.pytorch.threads import limit_threads
from cnncli.models.sources.checkpoints import fetch


def get_adapter(model: Model) -> Any:
    """Return the module in `adapters/` for the model's library."""
    return importlib.import_module(f"cnncli.models.pytorch.adapters.{model.library}")


@limit_threads()
def load_network(
    model: Model, layer: str | None, is_grad_cam: bool = False
) -> tuple[nn.Module, tuple[str, ...]]:
    """Return the network and the class names stored with its weights.

    The network outputs `layer` if that is set or, with `is_grad_cam`, the Grad-CAM at that layer.
    Raise CnnError if the output depends on a weight that the checkpoint lacks.
    """
    module, missing, labels = get_adapter(model).load(model)
    network = module if layer is None or is_grad_cam else TruncatedNetwork(module, model, layer)
    network.eval().requires_grad_(False)
    input_shape = model.preprocess_config.get_tensor_shape(model.preprocess_config.size)
    if TASKS[model.task].is_prompted:  # the image network alone does not show which weights are used
        required = next(iter(missing), None)
    else:
        required = find_required_weight(network, missing, input_shape)
    if required:
        raise CnnError(
            f"{fetch(model.source)} lacks {len(missing)} of the weights of {model.name}, such as {required}"
        )
    return GradCam(network, model, layer).eval() if is_grad_cam else network, labels


@limit_threads()
def load_prompt_network(model: Model) -> tuple[nn.Module, tuple[str, ...]]:
    """Return a prompted model's second network, which has no class names."""
    image_network: Any = load_network(model, None)[0]
    return image_network.build_prompt_network().eval(), ()


@limit_threads()
def load_all_layer_outputs(model: Model) -> AllLayerOutputs:
    """Return a network that outputs every layer that depends on no missing weight."""
    example = torch.ones(model.preprocess_config.get_tensor_shape(model.preprocess_config.size))
    return AllLayerOutputs(load_with_nan_fill(model), model, example).eval()


def load_with_nan_fill(model: Model) -> nn.Module:
    """Return the full network, with NaN for the weights that its checkpoint lacks."""
    loaded: Pretrained = get_adapter(model).load(model)
    for tensor in loaded.missing.values():
        if tensor.is_floating_point():
            tensor.fill_(torch.nan)
    return loaded.module.eval().requires_grad_(False)
