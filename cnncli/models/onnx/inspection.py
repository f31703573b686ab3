"""Reading a signature from an ONNX file's nodes."""

import json
from typing import Any

from onnx import helper, numpy_helper

from cnncli.core.errors import CnnError, UsageError, get_first_line, suggest_name
from cnncli.models.blueprint import BLUEPRINT_KEY
from cnncli.models.model import FIRST_CONVOLUTION, ChannelAxis
from cnncli.models.onnx.loading import collect_constants, load_inlined_model
from cnncli.models.onnx.signature import OWN_PRODUCER, Signature
from cnncli.models.onnx.tensor_info import REARRANGING, TensorInfo, get_attribute, propagate_tensor_info

CHANNEL_AXES: dict[int | None, ChannelAxis] = {1: "first", 3: "last"}


def inspect_graph(path: str, layer: str | None) -> Signature:
    """Return the signature for the output of `layer`, or for the graph's first output if it is None."""
    model = read_graph(path)
    graph = model.graph
    constants = collect_constants(graph)
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs)
        raise CnnError(f"{path} has {len(inputs)} inputs ({names}), but cnn supports only one, the image")
    graph_input = inputs[0]
    output = graph.output[0].name if layer is None else _find_layer_output(graph, path, layer)

    axes, lengths = _infer_input_layout(graph_input, path)
    channel_axis = axes.find("C") if len(axes) == 4 else None
    tensor_info = propagate_tensor_info(graph, graph_input.name, channel_axis).get(output, TensorInfo())
    dtype = helper.tensor_dtype_to_np_dtype(graph_input.type.tensor_type.elem_type).name
    quantization = _read_constants(_find_input_quantization(graph, graph_input.name), constants)
    if not (dtype.startswith("float") or dtype == "uint8" or quantization):
        raise CnnError(f"{path} has the input type {dtype}; expected floats or 8-bit pixels")
    external_entries = (entry for tensor in constants.values() for entry in tensor.external_data)
    backbone_outputs = [node.output[0] for node in graph.node if node.name.startswith("/backbone/")]
    is_split = model.producer_name == OWN_PRODUCER and backbone_outputs and layer is None
    return Signature(
        input=graph_input.name,
        dtype=dtype,
        axes=axes,
        lengths=lengths,
        input_quantization=quantization,
        output=output,
        output_quantization=_read_constants(tensor_info.quantization, constants),
        output_type=tensor_info.output_type,
        channel_axis=CHANNEL_AXES.get(tensor_info.channel_axis),
        is_portable=not any(map(_is_different_in_openvino, graph.node)),
        blueprint=next(
            (json.loads(entry.value) for entry in model.metadata_props if entry.key == BLUEPRINT_KEY), None
        ),
        own_features=backbone_outputs[-1] if is_split else None,
        data_files=sorted({entry.value for entry in external_entries if entry.key == "location"}),
    )


def truncate_graph(path: str, output: str) -> bytes:
    """Serialize the model with `output` as its only output. External weights are not embedded."""
    model = load_inlined_model(path)
    model.graph.ClearField("output")
    model.graph.output.add().name = output
    return bytes(model.SerializeToString())


def read_graph(path: str) -> Any:
    try:
        model = load_inlined_model(path)
        if not model.graph.output:
            raise ValueError("the graph has no outputs")
        return model
    except (OSError, MemoryError):
        raise
    except Exception as error:  # from protobuf or onnx
        raise CnnError(f"{path} is damaged, or is not an ONNX model: {get_first_line(error)}") from error


def _find_layer_output(graph: Any, path: str, layer: str) -> str:
    outputs = {node.name or node.output[0]: node.output[0] for node in graph.node}
    convolutions = (node.output[0] for node in graph.node if node.op_type in ("Conv", "QLinearConv"))
    outputs[FIRST_CONVOLUTION] = next(convolutions, "")
    if not outputs.get(layer):
        advice = suggest_name(layer, list(filter(None, outputs)), f"'cnn shapes {path} --depth 0' lists them")
        raise UsageError(f"--layer: {path} has no {f'layer {layer}' if layer else 'convolution'}. {advice}")
    return str(outputs[layer])


def _infer_input_layout(graph_input: Any, path: str) -> tuple[str, list[int | None]]:
    """Return the input's axes and their fixed lengths. The channel axis is the one of length 1 or 3."""
    dims = graph_input.type.tensor_type.shape.dim
    lengths = [dim.dim_value if dim.dim_value > 0 else None for dim in dims] or [None] * 4
    match lengths:
        case [_, 3, _, _]:
            return "NCHW", lengths
        case [_, _, _, 3]:
            return "NHWC", lengths
        case [_, 1, _, _]:
            return "NCHW", lengths
        case [_, _, _, 1]:
            return "NHWC", lengths
        case [_, None, _, _]:
            return "NCHW", lengths
        case [3, _, _]:
            return "CHW", lengths
        case [_, _, 3 | 1]:
            return "HWC", lengths
        case [_, _, _]:
            return "NHW", lengths
    shape = " x ".join(str(length or "any") for length in lengths)
    raise CnnError(f"{path} has the input shape {shape}, which is not a gray or RGB image")


def _find_input_quantization(graph: Any, input_name: str) -> tuple[str, ...]:
    """Return the names of the scale and zero point that dequantize an integer input."""
    rearranged_inputs = {input_name}
    for node in graph.node:
        if node.input and node.input[0] in rearranged_inputs:
            if node.op_type.startswith(("DequantizeLinear", "QLinear", "QGemm")):
                return tuple(node.input[1:3])
            if node.op_type in REARRANGING:
                rearranged_inputs.add(node.output[0])
    return ()


def _read_constants(names: tuple[str, ...], constants: dict[str, Any]) -> list[float] | None:
    """Return the scale and the zero point (default 0), or None unless they are per-tensor constants."""
    tensors: list[Any] = [constants.get(name) for name in names if name]
    if not tensors or any(
        tensor is None or tensor.external_data or set(tensor.dims) - {1} for tensor in tensors
    ):
        return None
    return [*(float(numpy_helper.to_array(tensor).item()) for tensor in tensors), 0.0][:2]


def _is_different_in_openvino(node: Any) -> bool:
    """OpenVINO ignores three attributes of Resize, and differs in ceil-mode pools and quantization."""
    if get_attribute(node, "antialias") or get_attribute(node, "exclude_outside"):
        return True
    if get_attribute(node, "keep_aspect_ratio_policy") not in (None, b"stretch"):
        return True
    if get_attribute(node, "ceil_mode") and any(get_attribute(node, "pads") or ()):
        return True
    return "Quantize" in node.op_type or node.op_type.startswith("Q")
