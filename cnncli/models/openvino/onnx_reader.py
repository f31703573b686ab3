"""A user's ONNX file as an OpenVINO graph."""

from pathlib import Path

import openvino as ov


def read_onnx(file: Path, output: str | None = None, start: str | None = None) -> ov.Model:
    """Read the graph up to the tensor `output`. The tensor `start`, if set, becomes a second input."""
    # Core.read_model would try every other frontend on a damaged file, and those print errors.
    reader = ov.frontend.FrontEndManager().load_by_framework("onnx")
    graph = reader.convert(reader.load(str(file)))
    if output is None:
        return graph
    (end,) = graph.add_outputs(output)
    inputs = graph.get_parameters()
    if start:
        ports = (port for node in graph.get_ops() for port in node.outputs())
        start_port = next(port for port in ports if start in port.get_names())
        inputs.append(ov.opset13.parameter(start_port.get_partial_shape(), start_port.get_element_type()))
        start_port.replace(inputs[-1].output(0))
    return ov.Model([end], inputs)
