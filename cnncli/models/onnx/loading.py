"""Loading an ONNX file for graph inspection."""

from typing import Any

import onnx
import onnx.inliner


def load_inlined_model(path: str) -> onnx.ModelProto:
    """Load the model with its local functions inlined, and without its external weights."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def collect_constants(graph: onnx.GraphProto) -> dict[str, Any]:
    """Return the constant tensors by name. Old exporters also list these among the graph's inputs."""
    return {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
