"""Tiny ONNX models with known outputs."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

PLAIN = "size = [8, 12]\nmean = [0, 0, 0]\nstd = [1, 1, 1]\n"


def save_pointwise_model(name, weights, description, size=("height", "width")):
    """Save one 1x1 convolution, and its description."""
    kernel = numpy_helper.from_array(np.array(weights, np.float32).reshape(-1, 3, 1, 1), "kernel")
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", "kernel"], ["result"])],
        name,
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, *size])],
        [helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)],
        [kernel],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), f"{name}.onnx")
    Path(f"{name}.toml").write_text(description)
    return f"{name}.onnx"
