"""The effective weights of a PyTorch network's convolutions."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from cnncli.models.model import FIRST_CONVOLUTION, Model
from cnncli.models.pytorch.architectures import load_with_nan_fill
from cnncli.models.pytorch.features import get_named_layers


class WeightRecorder(TorchFunctionMode):
    """Record the weights passed to conv2d. Some layers standardize their stored weights first."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d:
            self.weights = args[1]
        return func(*args, **kwargs or {})


def iter_convolutions(model: Model, max_weights: int) -> Iterator[tuple[list[str], tuple[Any, ...]]]:
    """Yield the names of each trained 2-D convolution, and the fields of its `LearnedKernel`."""
    named = get_named_layers(load_with_nan_fill(model), model)
    for layer in dict.fromkeys(named.values()):
        if not isinstance(layer, nn.Conv2d) or layer.weight.numel() > max_weights:
            continue
        sides = [side * step for side, step in zip(layer.kernel_size, layer.dilation, strict=True)]
        with WeightRecorder() as recorder:
            layer(torch.zeros(1, layer.in_channels, *sides))
        bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias
        if recorder.weights.isfinite().all() and bias.isfinite().all():
            pads_itself = isinstance(layer.padding, str) or "Same" in type(layer).__name__
            settings = layer.stride, None if pads_itself else layer.padding, layer.dilation, layer.groups
            names = [name for name, module in named.items() if module is layer and name != FIRST_CONVOLUTION]
            yield names[::-1], (recorder.weights.numpy(), bias.numpy(), *settings)
