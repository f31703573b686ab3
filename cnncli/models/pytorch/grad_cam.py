"""Grad-CAM (Selvaraju et al., 2017), as a network that can be converted like any other."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from cnncli.core.errors import UsageError
from cnncli.models.model import Model
from cnncli.models.pytorch.features import capture_outputs, find_layer
from cnncli.models.tasks.outputs import infer_channel_axis


class GradCam(nn.Module):
    """Map images and one class id each (-1 for the top class) to the scores and a coarse heatmap.

    The heatmap is the sum of a layer's channels, each weighted by the mean gradient of the class's score.
    It is signed. The default `layer` is the last spatial one with a nonzero gradient.
    """

    def __init__(self, network: nn.Module, model: Model, layer: str | None) -> None:
        super().__init__()
        self.network = network
        shape = model.preprocess_config.get_tensor_shape(model.preprocess_config.size)
        image = torch.randn(shape, generator=torch.Generator())
        named = [find_layer(network, model, layer)] if layer else None
        candidates = _filter_spatial_outputs(
            capture_outputs(network, named or list(network.modules()), image), image
        )
        for candidate in candidates if named else _list_default_layers(candidates):
            self._layers = [candidate]  # a list, so that it is not registered as a submodule
            if self._compute_maps_and_gradients(image, *self.extra_example_inputs)[2].any():
                return
        subject = f"--layer {layer} outputs no" if layer else f"{model.name} has no"
        raise UsageError(f"{subject} spatial map on which the scores depend")

    @property
    def extra_example_inputs(self) -> tuple[Tensor]:
        """An example of the class id input."""
        return (torch.full((1, 1), -1.0),)

    def forward(self, image: Tensor, class_ids: Tensor) -> tuple[Tensor, Tensor]:
        scores, maps, gradients = self._compute_maps_and_gradients(image, class_ids)
        return scores, (gradients.mean((2, 3), keepdim=True) * maps).sum(1)

    def export_program(self, *inputs: Tensor) -> Any:
        """Export the module for the shapes of `inputs`, with the backward pass as forward operations."""
        from torch._decomp import core_aten_decompositions, get_decompositions
        from torch.fx.experimental.proxy_tensor import make_fx
        from torch.nn.attention import SDPBackend, sdpa_kernel

        aten = torch.ops.aten
        # OpenVINO has no backward operations, nor the statistics that norms keep for them.
        norms = [aten.native_layer_norm, aten.native_batch_norm, aten._native_batch_norm_legit_no_training]
        decompositions: Any = dict(core_aten_decompositions()) | get_decompositions(norms)
        decompositions[aten.convolution_backward.default] = _compute_convolution_backward
        decompositions[aten.max_pool2d_with_indices_backward.default] = _compute_max_pool_backward
        with sdpa_kernel(SDPBackend.MATH):
            traced = make_fx(self, decompositions)(*inputs)
        traced.graph.eliminate_dead_code()
        traced.recompile()
        return torch.export.export(traced, inputs)

    def _compute_maps_and_gradients(self, image: Tensor, class_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores, and the layer's output and gradient as batch x channels x height x width."""
        activations: list[Tensor] = []

        def capture_output(_: nn.Module, __: object, output: Tensor) -> Tensor:
            activations.append(output if activations else output.detach().requires_grad_())
            return activations[-1].clone()  # the next layer may work in place

        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            self._layers[0].register_forward_hook(capture_output),
        ):
            scores = self.network(image.clone())
            ids = torch.arange(scores.shape[1], device=scores.device).float()
            top = scores.argmax(1, keepdim=True).float()
            is_requested = ids == torch.where(class_ids < 0, top, class_ids)
            (gradients,) = torch.autograd.grad(scores, activations[0], is_requested.to(scores.dtype))
        maps, gradient_maps = (_as_maps(tensor, image) for tensor in (activations[0].detach(), gradients))
        assert maps is not None and gradient_maps is not None
        return scores.detach(), maps, gradient_maps


def _as_maps(output: object, image: Tensor) -> Tensor | None:
    """Return a layer's output as batch x channels x height x width, or None if it is not spatial."""
    if not isinstance(output, Tensor) or output.ndim not in (3, 4):
        return None
    size = image.shape[2], image.shape[3]
    if output.ndim == 3:  # tokens; any class or register tokens precede the patches
        rows = math.isqrt(output.shape[1] * size[0] // size[1])
        columns = rows * size[1] // size[0]
        patches = output[:, output.shape[1] - rows * columns :]
        maps = patches.reshape(len(output), rows, columns, output.shape[2]).permute(0, 3, 1, 2)
    else:
        is_last = infer_channel_axis(tuple(output.shape[1:]), size) == "last"
        maps = output.permute(0, 3, 1, 2) if is_last else output
    return maps if min(maps.shape[2:]) > 1 else None


def _filter_spatial_outputs(outputs: dict[nn.Module, Any], image: Tensor) -> dict[nn.Module, Tensor]:
    return {layer: output for layer, output in outputs.items() if _as_maps(output, image) is not None}


def _list_default_layers(outputs: dict[nn.Module, Tensor]) -> list[nn.Module]:
    """Return the candidate layers, last first. By convention: no pooled maps, and only normalized tokens."""
    pooled = [output for layer, output in outputs.items() if "Pool" in type(layer).__name__]
    layers = [
        layer
        for layer, output in reversed(outputs.items())
        if not any(output.shape == other.shape and output.equal(other) for other in pooled)
    ]
    if layers and outputs[layers[0]].ndim == 3:
        norms = [layer for layer in layers if "Norm" in type(layer).__name__]
        # DINOv2's tokens are those of several layers side by side, so only their number must match.
        return [layer for layer in norms if outputs[layer].shape[:2] == outputs[layers[0]].shape[:2]]
    return layers


def _compute_convolution_backward(
    gradient: Tensor, input: Tensor, weight: Tensor, _: object, *settings: Any
) -> tuple[Tensor, None, None]:
    stride, padding, dilation, _, _, groups, _ = settings
    if input.shape[1:] == weight.shape[1:] and gradient.shape[2:] == (1, 1):  # effectively a dense layer
        return (gradient.flatten(1) @ weight.flatten(1)).view(input.shape), None, None
    spans = (
        (gradient.shape[2 + axis] - 1) * stride[axis] + (weight.shape[2 + axis] - 1) * dilation[axis] + 1
        for axis in (0, 1)
    )
    extra = [side + 2 * pad - span for side, pad, span in zip(input.shape[2:], padding, spans, strict=True)]
    input_gradient = torch.conv_transpose2d(gradient, weight, None, stride, padding, extra, groups, dilation)
    return input_gradient, None, None


def _compute_max_pool_backward(gradient: Tensor, input: Tensor, *settings: Any) -> Tensor:
    indices = settings[-1].flatten(2)
    return torch.zeros_like(input).flatten(2).scatter_add(2, indices, gradient.flatten(2)).view(input.shape)
