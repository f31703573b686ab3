"""Rewriting of quantized and fused ONNX operators as standard ones with the same shapes and MACs."""

from typing import Any

import onnx
from onnx import helper

# The standard operator, and the indices of its operands among the scales and zero points.
STANDARD_OPS: dict[str, tuple[str, tuple[int, ...]]] = {
    "QLinearConv": ("Conv", (0, 3, 8)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "QGemm": ("Gemm", (0, 3, 6)),
    "ConvInteger": ("Conv", (0, 1)),
    "MatMulInteger": ("MatMul", (0, 1)),
    "MatMulIntegerToFloat": ("MatMul", (0, 1)),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1)),
    "FusedConv": ("Conv", (0, 1, 2)),
    "FusedGemm": ("Gemm", (0, 1, 2)),
    "QuickGelu": ("Sigmoid", (0,)),
    "QuantizeLinear": ("Identity", (0,)),
    "DequantizeLinear": ("Identity", (0,)),
    **{f"QLinear{name}": (name, (0, 3)) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": (name, (0,))
        for name in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
}
NONSTANDARD_ATTRIBUTES = ("activation", "channels_last", "opset")


def standardize_ops(model: Any) -> None:
    """Rewrite `model` in place. Only its shapes remain valid, since the operands are retyped as floats."""
    graph = model.graph
    operands: set[str] = set()
    if not any(node.op_type in STANDARD_OPS or node.op_type == "QLinearConcat" for node in graph.node):
        return
    for node in graph.node:
        if node.op_type == "QLinearConcat":
            standard_op, indices = "Concat", tuple(range(2, len(node.input), 3))
        elif node.op_type in STANDARD_OPS:
            standard_op, indices = STANDARD_OPS[node.op_type]
        else:
            continue
        inputs = [node.input[index] for index in indices if index < len(node.input)]
        attributes = [
            attribute for attribute in node.attribute if not attribute.name.startswith(NONSTANDARD_ATTRIBUTES)
        ]
        node.CopyFrom(helper.make_node(standard_op, inputs, node.output[:1], node.name))
        node.attribute.extend(attributes if standard_op not in ("Identity", "Sigmoid") else ())
        operands.update(inputs)
    for tensor in graph.initializer:
        if tensor.name in operands:
            tensor.data_type = onnx.TensorProto.FLOAT
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.name in operands or value in graph.output:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT if value.name in operands else 0
