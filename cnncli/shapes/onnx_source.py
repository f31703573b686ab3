"""The layers of an ONNX file: one for each node that computes something from the input."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnncli.core import limits
from cnncli.core.errors import InputError, UsageError
from cnncli.models.onnx.loading import collect_constants, load_inlined_model
from cnncli.shapes.collector import LayerCollector, LayerDraft
from cnncli.shapes.layers import Shape, ShapeMismatchError, Summary
from cnncli.shapes.onnx_ops import Node, summarize_op
from cnncli.shapes.onnx_quantized import standardize_ops
from cnncli.shapes.op_summaries import LAYOUT
from cnncli.shapes.tensor_geometry import TensorGeometry

SETTING_TYPES = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)  # weights are floats, or quantized
# How many of an operator's first inputs can be weights. The rest are settings or running statistics.
WEIGHT_INPUT_COUNTS = {"BatchNormalization": 3} | dict.fromkeys(
    ("Resize", "Upsample", "Clip", "Pad", "Pow", "Sqrt", "Reshape"), 1
)


def trace_onnx(path: str, input: Shape | None) -> Summary:
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    try:
        model = load_inlined_model(path)
    except Exception as error:
        raise InputError(f"{path} is corrupt, or is not an ONNX file") from error
    standardize_ops(model)
    graph = model.graph
    constants = collect_constants(graph)
    graph_inputs = [value for value in graph.input if value.name not in constants]
    if not graph_inputs or len(graph.node) > 10 * limits.LAYERS:
        raise InputError(f"{path} must have an input, and at most {10 * limits.LAYERS:,} nodes")
    geometries = _get_input_geometries(path, graph_inputs, input)
    geometry = next(iter(geometries.values()))
    shapes = _infer_shapes(path, model, {name: tensor.shape for name, tensor in geometries.items()})
    shapes |= {name: tuple(tensor.dims) for name, tensor in constants.items()}

    get_value = _create_evaluator(model, constants, shapes)
    collector = LayerCollector()
    source_weights = {
        name: [name]
        for name, tensor in constants.items()
        if tensor.data_type not in SETTING_TYPES and tensor.dims
    }
    unused_weights = set(source_weights)
    for proto in graph.node:
        name = proto.name or proto.output[0]
        operands = proto.input[: WEIGHT_INPUT_COUNTS.get(proto.op_type)]
        weight_names = [key for operand in operands for key in source_weights.get(operand, [])]
        if proto.op_type in ("Shape", "Size") or not any(value in geometries for value in proto.input):
            source_weights |= {value: weight_names for value in proto.output if value not in source_weights}
            continue
        try:
            op_summary = summarize_op(_build_node(proto, geometries, shapes, get_value))
        except InputError as error:
            raise ShapeMismatchError(
                f"{name} {error}", Summary(path, geometry.shown_shape, collector.build_layers())
            ) from None
        for value in proto.output:
            geometries[value] = op_summary.geometry.with_shape(shapes.get(value, op_summary.geometry.shape))
        weights = [shapes[key] for key in dict.fromkeys(weight_names) if key in unused_weights]
        unused_weights.difference_update(weight_names)
        if op_summary.type != LAYOUT or weights:
            blocks = tuple(name[: slash.start()] for slash in re.finditer(r"(?<=.)/", name))
            collector.add(
                LayerDraft(name, op_summary.type, [op_summary], weights, op_summary.geometry, blocks)
            )
    if output := geometries.get(graph.output[0].name):
        collector.set_output(output)
    return Summary(path, geometry.shown_shape, collector.build_layers())


def _get_input_geometries(
    path: str, graph_inputs: list[Any], input: Shape | None
) -> dict[str, TensorGeometry]:
    """Return each input's geometry. `input` is the shape of the first image and of any dynamic others."""
    first = max(graph_inputs, key=lambda graph_input: len(_get_dimensions(graph_input)) == 4)
    geometries = {first.name: _get_input_geometry(path, first, input)}
    for graph_input in graph_inputs:
        lengths = _get_dimensions(graph_input)
        if lengths == _get_dimensions(first):
            geometries[graph_input.name] = geometries[first.name]
        elif len(lengths) == 4:
            size = None
            if input and min(lengths[1:]) <= 0:
                size = (*input[:2], lengths[1] or input[-1])
            geometries[graph_input.name] = _get_input_geometry(path, graph_input, size)
        else:  # such as a detector's image size input
            shape = tuple(max(1, length) for length in lengths)
            geometries[graph_input.name] = TensorGeometry.from_shape(shape)
    return geometries


def _get_dimensions(graph_input: Any) -> list[int]:
    return [dim.dim_value for dim in graph_input.type.tensor_type.shape.dim]


def _get_input_geometry(path: str, graph_input: Any, input: Shape | None) -> TensorGeometry:
    lengths = _get_dimensions(graph_input)[1:]
    if input is None and lengths and min(lengths) > 0:
        input = (lengths[1], lengths[2], lengths[0]) if len(lengths) == 3 else tuple(lengths)
        if len(lengths) == 3 and lengths[2] <= 4 < lengths[0]:
            input = tuple(lengths)
    if input is None:
        raise UsageError(f"{path} has a dynamic input shape; specify one, such as --input 224x224x3")
    geometry = TensorGeometry.from_input(input)
    is_channels_last = len(input) == len(lengths) == 3 and lengths[2] == input[2] != lengths[0]
    return geometry.permute((0, 2, 3, 1)) if is_channels_last else geometry


def _infer_shapes(path: str, model: onnx.ModelProto, inputs: dict[str, Shape]) -> dict[str, Shape]:
    graph = model.graph
    for graph_input in graph.input:
        tensor, shape = graph_input.type.tensor_type, inputs.get(graph_input.name)
        if shape and _get_dimensions(graph_input) != list(shape):
            # The stored shapes are for another input size.
            graph_input.CopyFrom(helper.make_tensor_value_info(graph_input.name, tensor.elem_type, shape))
            del graph.value_info[:]
            for output in graph.output:
                output.type.tensor_type.ClearField("shape")
    shapes = {}
    with contextlib.suppress(onnx.shape_inference.InferenceError):
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            shapes[value.name] = tuple(dim.dim_value for dim in tensor.shape.dim)
    if any(node.output[0] not in shapes for node in graph.node):
        return _infer_shapes_by_openvino(path, inputs) | shapes
    return shapes


def _infer_shapes_by_openvino(path: str, inputs: dict[str, Shape]) -> dict[str, Shape]:
    """Infer the shapes that the graph computes, as in a resize to the input size. ONNX cannot."""
    from cnncli.models.openvino.onnx_reader import read_onnx

    try:
        graph = read_onnx(Path(path))
        graph.reshape({name: list(shape) for name, shape in inputs.items()})
    except Exception:  # trace_onnx reports the node whose shape is unknown
        return {}
    outputs = (
        output for node in graph.get_ops() for output in node.outputs() if output.partial_shape.is_static
    )
    return {name: tuple(output.shape) for output in outputs for name in output.names}


def _create_evaluator(
    model: Any, constants: dict[str, Any], shapes: dict[str, Shape]
) -> Callable[[str], Any]:
    """Return a function that evaluates small constants, such as pads, which exporters emit as subgraphs."""
    producers = {node.output[0]: node for node in model.graph.node}
    versions = {opset.domain: opset.version for opset in model.opset_import}

    @functools.cache
    def get_value(name: str) -> Any:
        if name in constants:
            is_small_inline = math.prod(constants[name].dims) <= 16 and not constants[name].external_data
            return numpy_helper.to_array(constants[name]) if is_small_inline else None
        if (node := producers.get(name)) is None or math.prod(shapes.get(name, ())) > 16:
            return None
        if node.op_type == "Shape" and not node.attribute:
            return np.array(shapes[node.input[0]]) if node.input[0] in shapes else None
        inputs = {input_name: get_value(input_name) for input_name in node.input if input_name}
        if any(value is None for value in inputs.values()):
            return None
        from onnx.reference import ReferenceEvaluator

        run: Any = ReferenceEvaluator(node, opsets=versions).run
        return run(None, inputs)[0]

    return get_value


def _build_node(
    proto: Any,
    geometries: dict[str, TensorGeometry],
    shapes: dict[str, Shape],
    get_value: Callable[[str], Any],
) -> Node:
    return Node(
        proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}",
        {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute},
        [geometries.get(name) or TensorGeometry.from_shape(shapes.get(name, ())) for name in proto.input],
        [geometries[name] for name in proto.input if name in geometries],
        lambda index: get_value(proto.input[index]) if index < len(proto.input) else None,
        shapes.get(proto.output[0]),
    )
