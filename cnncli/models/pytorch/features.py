"""Wrappers that return the outputs of a network's intermediate layers."""

import contextlib

import torch
from torch import Tensor, nn

from cnncli.core.errors import UsageError, suggest_name
from cnncli.models.model import FIRST_CONVOLUTION, Model
from cnncli.models.paper_architectures import PAPER_ARCHITECTURES, get_paper_layers


class TruncatedNetwork(nn.Module):
    """Return the output of one layer."""

    def __init__(self, network: nn.Module, model: Model, layer: str) -> None:
        super().__init__()
        self.network, self._name, self._layers = network, layer, [find_layer(network, model, layer)]

    def forward(self, image: Tensor) -> Tensor:
        outputs = list(capture_outputs(self.network, self._layers, image).values())
        if not outputs:
            raise UsageError("--layer: the network does not run that layer")
        if not isinstance(outputs[0], Tensor):
            raise UsageError(f"--layer {self._name} does not output a single array; choose a layer inside it")
        return outputs[0]


class AllLayerOutputs(nn.Module):
    """Return the outputs of all layers, so that one converted graph covers any of them.

    `output_indices` maps layer names to output indices. A layer is omitted if it is not run, or if its
    output for `example` is not a single finite float tensor.
    """

    def __init__(self, network: nn.Module, model: Model, example: Tensor) -> None:
        super().__init__()
        named = get_named_layers(network, model)
        self.network = network
        self._layers = [
            layer
            for layer, output in capture_outputs(network, list(named.values()), example).items()
            if isinstance(output, Tensor) and output.is_floating_point() and output.isfinite().all()
        ]
        indices = {layer: index for index, layer in enumerate(self._layers)}
        self.output_indices = {name: indices[layer] for name, layer in named.items() if layer in indices}

    def forward(self, image: Tensor) -> tuple[object, ...]:
        outputs = capture_outputs(self.network, self._layers, image)
        return tuple(outputs[layer] for layer in self._layers)


def capture_outputs(network: nn.Module, layers: list[nn.Module], image: Tensor) -> dict[nn.Module, object]:
    """Run `network` and return the first output of each of `layers`, in order of completion."""
    outputs: dict[nn.Module, object] = {}

    def store_output(layer: nn.Module, _: object, output: object) -> None:
        if layer not in outputs:  # a copy, because the activation that follows may work in place
            outputs[layer] = output.clone() if isinstance(output, Tensor) else output

    with contextlib.ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(store_output))
        network(image)
    return outputs


def get_named_layers(network: nn.Module, model: Model) -> dict[str, nn.Module]:
    """Return the modules by path and, for a classic network, also by the names in its paper."""
    layers: dict[str, nn.Module] = {path: module for path, module in network.named_modules() if path}
    modules = list(layers.values())
    if model.name in PAPER_ARCHITECTURES:
        counted = [module for module in modules if isinstance(module, nn.Conv2d | nn.MaxPool2d | nn.Linear)]
        layers |= dict(zip(get_paper_layers(model.name), counted, strict=True))
    if first := next((module for module in modules if isinstance(module, nn.Conv2d)), None):
        layers[FIRST_CONVOLUTION] = first
    return layers


def find_layer(network: nn.Module, model: Model, name: str) -> nn.Module:
    layers = get_named_layers(network, model)
    if name in layers:
        return layers[name]
    if name == FIRST_CONVOLUTION:
        raise UsageError(f"{model.name} has no convolution; name a layer with --layer")
    if (block := name.rpartition(".")[0]) and block in layers:
        raise UsageError(
            f"--layer {name}: only modules can be chosen, not functions; the enclosing module is {block}"
        )
    advice = suggest_name(name, filter(None, layers), f"'cnn shapes {model.name} --depth 0' lists them")
    raise UsageError(f"--layer {name}: {model.name} has no such layer. {advice}")
