"""A PyTorch module from the layer records that `cnn shapes` prints."""

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from cnncli.core.notation import LayerSpec

PLAIN_LAYERS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leakyrelu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
    "hardsigmoid": nn.Hardsigmoid,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "softplus": nn.Softplus,
    "flatten": nn.Flatten,
    "softmax": lambda: nn.Softmax(1),
    "gap": lambda: nn.AdaptiveAvgPool2d(1),
}


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(1))


class LayerSequence(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        scores: Tensor = super().forward(input)  # type: ignore[no-untyped-call]
        return scores.flatten(1)  # the last layer may be a convolution


def build_layers(specs: Sequence[LayerSpec], input_shape: Sequence[int]) -> LayerSequence:
    """`specs` have names, and fit `input_shape`: height, width and channels."""
    height, width, channels = input_shape
    layers, example = OrderedDict[str, nn.Module](), torch.zeros(1, channels, height, width)
    for spec in specs:
        layer = layers[str(spec.name)] = _build_layer(spec, example)
        with torch.no_grad():
            example = layer.eval()(example)
    return LayerSequence(layers)


def _build_layer(spec: LayerSpec, example: Tensor) -> nn.Module:
    channels = example.shape[1]
    if spec.type == "fc":
        return Dense(example.numel(), spec.units, spec.bias)
    if spec.type == "bn":
        return nn.BatchNorm2d(channels) if example.ndim == 4 else nn.BatchNorm1d(channels)
    if spec.type == "dropout":
        return nn.Dropout(spec.rate)
    if not spec.window:
        return PLAIN_LAYERS[spec.type]()
    axis = spec.window.rows  # the notation has only square windows
    if spec.type == "maxpool":
        return nn.MaxPool2d(axis.size, axis.stride, axis.before, axis.dilation)
    if spec.type == "avgpool":
        return nn.AvgPool2d(axis.size, axis.stride, axis.before)
    layer_type = nn.Conv2d if spec.type == "conv" else nn.ConvTranspose2d
    return layer_type(
        channels,
        spec.units,
        axis.size,
        axis.stride,
        axis.before,
        dilation=axis.dilation,
        groups=spec.groups,
        bias=spec.bias,
    )
