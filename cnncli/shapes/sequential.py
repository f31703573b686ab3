"""Shape inference for a sequence of layers in the notation."""

import math
from collections.abc import Sequence

from cnncli.core.errors import InputError
from cnncli.core.notation import LayerSpec, name_layers
from cnncli.shapes import op_summaries
from cnncli.shapes.collector import LayerCollector, LayerDraft
from cnncli.shapes.layers import Shape, ShapeMismatchError, Summary, check_image
from cnncli.shapes.op_summaries import OpSummary
from cnncli.shapes.tensor_geometry import TensorGeometry


def summarize_layers(name: str, specs: Sequence[LayerSpec], input: Shape) -> Summary:
    check_image(input)
    geometry = TensorGeometry.from_input(input)
    collector = LayerCollector()
    for spec in name_layers(specs):
        layer_name = str(spec.name)
        try:
            op_summary, weights = _summarize_layer(spec, geometry)
        except InputError as error:
            raise ShapeMismatchError(
                f"{layer_name} {error}", Summary(name, input, collector.build_layers())
            ) from None
        geometry = op_summary.geometry
        collector.add(LayerDraft(layer_name, spec.type, [op_summary], weights, geometry))
    return Summary(name, input, collector.build_layers())


def _summarize_layer(spec: LayerSpec, x: TensorGeometry) -> tuple[OpSummary, list[Shape]]:
    """Return the layer's operation summary and the shapes of its weights."""
    channels, size = x.shown_shape[-1], math.prod(x.shape)
    bias: list[Shape] = [(spec.units,)] if spec.bias else []
    match spec:
        case LayerSpec("fc"):
            op_summary = op_summaries.summarize_dense(TensorGeometry.from_shape((1, size)), size, spec.units)
            return op_summary, [(spec.units, size), *bias]
        case LayerSpec("flatten"):
            return OpSummary(spec.type, x.reshape((1, size))), []
        case LayerSpec("bn"):
            return OpSummary(spec.type, x), [(channels,), (channels,)]
        case LayerSpec("gap"):
            return op_summaries.summarize_adaptive_pooling("avgpool", x, (1, 1)), []
        case LayerSpec(window=None):
            return OpSummary(spec.type, x), []
    assert spec.window
    if not spec.units:
        return op_summaries.summarize_pooling(spec.type, x, spec.window), []
    if channels % spec.groups or spec.units % spec.groups:
        raise InputError(
            f"has {spec.groups} groups, which must divide its {channels} inputs and {spec.units} filters"
        )
    is_transposed = spec.type == "deconv"
    first, second = (channels, spec.units) if is_transposed else (spec.units, channels)
    weights = (first, second // spec.groups, spec.window.rows.size, spec.window.columns.size)
    op_summary = op_summaries.summarize_convolution(x, weights, spec.window, spec.groups, is_transposed)
    return op_summary, [weights, *bias]
