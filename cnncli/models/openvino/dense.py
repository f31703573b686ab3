"""Rewriting large dense layers so that OpenVINO reads their weights in place.

OpenVINO copies a layer's weights into its own layout on every start: 480 MB for VGG-16's dense layers, and
1.2 GB for DPT-Large's. It does not copy a matrix product's first operand.
"""

import math
from typing import Any

import openvino as ov
from openvino import opset13 as ops

MIN_CONVOLUTION_WEIGHTS = 8_000_000
MIN_MATMUL_WEIGHTS = 1_000_000


def rewrite(graph: ov.Model) -> None:
    """Make the weights the first operand of each large dense layer. The graph's sizes must be fixed."""
    transposes: dict[Any, Any] = {}  # maps a tokens x channels output to its transpose
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Convolution":
            _rewrite_convolution(node)
        elif transposed := _build_transposed(node, transposes):
            shape = list(node.get_output_shape(0))
            # In OpenVINO, an NCHW to NHWC permutation is faster than a matrix transpose.
            image = ops.reshape(transposed, [1, shape[-1], -1, 1], False)
            rows = ops.reshape(ops.transpose(image, [0, 2, 3, 1]), shape, False)
            node.output(0).replace(rows.output(0))
            transposes[rows.output(0)] = transposed


def _get_weights(node: Any) -> Any:
    """Return the second operand's values, or None if it is not a constant."""
    operand = node.input_value(1).get_node()
    return operand.data if operand.get_type_name() == "Constant" else None


def _rewrite_convolution(node: Any) -> None:
    """Replace a convolution whose kernel covers its whole input by a matrix-vector product."""
    weights = _get_weights(node)
    if weights is None or weights.size < MIN_CONVOLUTION_WEIGHTS or any(node.get_pads_begin()):
        return
    output_channels, *window = weights.shape
    if (
        list(node.get_input_shape(0)) == [1, *window]
        and math.prod(node.get_output_shape(0)) == output_channels
    ):
        matrix = ops.constant(weights.reshape(output_channels, -1))
        product = ops.matmul(matrix, ops.reshape(node.input_value(0), [-1, 1], False), False, False)
        node.output(0).replace(ops.reshape(product, [1, output_channels, 1, 1], False).output(0))


def _build_transposed(node: Any, transposes: dict[Any, Any]) -> Any:
    """Return the transposed result of a large linear layer, or of the bias or activation after one.

    Keeping those transposed too saves a transpose before the next linear layer. Other nodes return None.
    """
    node_type = node.get_type_name()
    if node_type not in ("MatMul", "Add", "Gelu") or node.get_output_partial_shape(0).is_dynamic:
        return None
    source, attributes = node.input_value(0), node.get_attributes()
    if node_type == "Gelu":
        return (
            ops.gelu(transposes[source], attributes["approximation_mode"]) if source in transposes else None
        )
    if (weights := _get_weights(node)) is None:
        return None
    if node_type == "Add":
        is_bias = source in transposes and weights.shape[-1:] == (weights.size,)
        return ops.add(transposes[source], weights.reshape(-1, 1)) if is_bias else None
    is_linear = weights.ndim == 2 and attributes["transpose_b"] and not attributes["transpose_a"]
    if not is_linear or weights.size < MIN_MATMUL_WEIGHTS:
        return None
    if source in transposes:
        return ops.matmul(node.input_value(1), transposes[source], False, False)
    return ops.matmul(node.input_value(1), ops.reshape(source, [-1, weights.shape[1]], False), False, True)
