"""Inferring each ONNX tensor's output type, channel axis and quantization from the operations before it."""

from dataclasses import dataclass
from typing import Any

from onnx import helper

from cnncli.models.model import OutputType


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LINEAR = _split_words("""
    Conv ConvTranspose ConvInteger Gemm QGemm MatMul MatMulInteger MatMulNBits DynamicQuantizeMatMul
    MatMulIntegerToFloat BatchNormalization
""")
ARITHMETIC = _split_words("Add Sub Sum Mul Div")
TO_PROBABILITIES = _split_words("Softmax Sigmoid HardSigmoid")
TO_IDS = _split_words("ArgMax ArgMin Greater GreaterOrEqual Less LessOrEqual Equal")
RESHAPING = _split_words("Reshape Flatten Squeeze Unsqueeze Gather Expand Einsum")
REARRANGING = RESHAPING - {"Einsum"} | _split_words(
    "Identity Transpose Slice Split Pad Resize Upsample MaxPool"
)
TYPE_PRESERVING = REARRANGING | _split_words("""
    Cast CastLike Dropout Concat Where Relu DepthToSpace QuantizeLinear DequantizeLinear
    AveragePool GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax
""")
# The index of the output scale among a quantized operation's inputs. The zero point follows it.
SCALE_INDICES = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7}
SCALE_INDICES |= dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6)


@dataclass(frozen=True)
class TensorInfo:
    """A field is None if it cannot be inferred."""

    operation: str = ""  # the one that produced the tensor
    output_type: OutputType | None = None
    mixes_probabilities: bool = False  # whether it is a linear function of probabilities only
    channel_axis: int | None = None
    quantization: tuple[str, ...] = ()  # the names of its scale and zero point, if it is quantized


def get_attribute(node: Any, name: str) -> Any:
    return next((helper.get_attribute_value(field) for field in node.attribute if field.name == name), None)


def propagate_tensor_info(graph: Any, input_name: str, channel_axis: int | None) -> dict[str, TensorInfo]:
    """Return the `TensorInfo` of every tensor that depends on the values of the input `input_name`."""
    info_by_name = {input_name: TensorInfo(output_type="logits", channel_axis=channel_axis)}
    for node in graph.node:  # ONNX stores them in topological order
        inputs = [info_by_name[name] for name in node.input if name in info_by_name]
        if not inputs or node.op_type in ("Shape", "Size"):
            continue
        operation = node.op_type.removeprefix("QLinear")
        is_mix = operation in LINEAR | TYPE_PRESERVING | ARITHMETIC and _is_probability(inputs)
        output_type = _infer_output_type(operation, inputs)
        axis = _infer_channel_axis(node, inputs)
        tensor_info = TensorInfo(operation, output_type, is_mix, axis, _infer_quantization(node, inputs))
        # Its other outputs are a scale and a zero point.
        outputs = node.output[:1] if operation == "DynamicQuantizeLinear" else node.output
        info_by_name |= dict.fromkeys(outputs, tensor_info)
    return info_by_name


def _is_probability(inputs: list[TensorInfo]) -> bool:
    return all(info.output_type == "probabilities" or info.mixes_probabilities for info in inputs)


def _infer_output_type(operation: str, inputs: list[TensorInfo]) -> OutputType | None:
    parents = [info.operation for info in inputs]
    input_types = {info.output_type for info in inputs}
    input_type = input_types.pop() if len(input_types) == 1 else None
    is_decomposed_softmax = (operation, parents) in (("Div", ["Exp", "ReduceSum"]), ("Exp", ["LogSoftmax"]))
    if operation in TO_PROBABILITIES or is_decomposed_softmax:
        return "probabilities"
    if operation in TO_IDS or (operation, input_type) == ("Round", "probabilities"):
        return "ids"
    if operation in LINEAR:
        return None if _is_probability(inputs) else "logits"  # it may blur them, or add up classes
    if operation == "LogSoftmax" or (operation, input_type) == ("Log", "probabilities"):
        return "logits"
    if operation in ("Add", "Sub", "Sum") or (operation in ("Mul", "Div") and len(inputs) == 1):
        return "logits" if input_type == "logits" else None
    return input_type if operation in TYPE_PRESERVING else None


def _infer_channel_axis(node: Any, inputs: list[TensorInfo]) -> int | None:
    operation = node.op_type
    axis = next((info.channel_axis for info in inputs if info.channel_axis is not None), None)
    drops_axes = operation.startswith(("Reduce", "Arg")) and get_attribute(node, "keepdims") == 0
    if "Conv" in operation:
        return 1
    if operation == "Transpose":
        order = get_attribute(node, "perm") or ()
        return order.index(axis) if len(order) == 4 and axis in order else None
    return None if operation in RESHAPING or drops_axes else axis


def _infer_quantization(node: Any, inputs: list[TensorInfo]) -> tuple[str, ...]:
    if node.op_type in SCALE_INDICES or node.op_type.startswith("QLinear"):
        index = SCALE_INDICES.get(node.op_type, 3)
        return tuple(node.input[index : index + 2])
    return inputs[0].quantization if node.op_type in REARRANGING else ()
