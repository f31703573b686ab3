"""The weights of an ONNX file's convolutions."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from cnncli.models.onnx.inspection import read_graph
from cnncli.models.onnx.loading import collect_constants


def find_convolutions(path: str) -> dict[str, Callable[[], tuple[Any, ...]]]:
    """Map each 2-D convolution's name to a function that reads the fields of a `LearnedKernel`."""
    graph = read_graph(path).graph
    constants = collect_constants(graph)

    def read(node: Any) -> tuple[Any, ...]:
        names = filter(None, node.input[1:])
        weights, *bias = (numpy_helper.to_array(constants[name], os.path.dirname(path)) for name in names)
        attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
        pads = attributes.get("pads", [0] * 4)
        is_symmetric = pads[:2] == pads[2:] and b"SAME" not in attributes.get("auto_pad", b"")
        return (
            weights,
            bias[0] if bias else np.zeros(len(weights), weights.dtype),
            attributes.get("strides", [1, 1]),
            pads[:2] if is_symmetric else None,
            attributes.get("dilations", [1, 1]),
            attributes.get("group", 1),
        )

    return {
        node.name or node.output[0]: functools.partial(read, node)
        for node in graph.node
        if node.op_type == "Conv"
        and all(name in constants for name in filter(None, node.input[1:]))
        and len(constants[node.input[1]].dims) == 4
    }
