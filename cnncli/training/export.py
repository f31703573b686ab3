"""A trained module as a plain ONNX graph, with its blueprint in the metadata."""

import base64
import io
import json
import warnings

import onnx
import safetensors.torch
import torch
from torch import nn

from cnncli.models.blueprint import BLUEPRINT_KEY, PATCH_SIDE, STATE_KEY, Blueprint
from cnncli.models.onnx.signature import OWN_PRODUCER

OPSET = 17  # the first with LayerNormalization


def export_onnx(module: nn.Module, blueprint: Blueprint, output_name: str) -> bytes:
    is_typed = blueprint["kind"] == "layers"
    height, width, channels = blueprint.get("input", (5 * PATCH_SIDE, 7 * PATCH_SIDE, 3))
    example, file = torch.zeros(1, channels, height, width), io.BytesIO()
    sides = {2: "height", 3: "width"}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        output = module(example)
        output_sides = sides if blueprint["kind"] == "segmenter" else {2: "rows", 3: "columns"}
        axes = {"image": sides, output_name: output_sides if output.ndim == 4 else {}}
        # The tracing exporter takes 2 s, and the newer one 10.
        torch.onnx.export(
            module,
            (example,),
            file,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=[output_name],
            dynamic_axes={name: {0: "batch"} for name in axes} if is_typed else axes,
            opset_version=OPSET,
            do_constant_folding=not is_typed,  # folding would merge layers, whose outputs a user may want
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    model.producer_name, model.producer_version = OWN_PRODUCER, ""
    if is_typed:
        last_nodes = {node.name.split("/")[1]: node for node in model.graph.node if node.name.count("/") > 1}
        for layer_name, node in last_nodes.items():
            node.name = layer_name
        _add_missing_layers(model.graph, [name for name, _ in module.named_children()])
    else:
        for dimension, length in zip(
            model.graph.output[0].type.tensor_type.shape.dim, output.shape[:2], strict=False
        ):
            dimension.dim_value = length
    state = {
        key: tensor.contiguous()
        for key, tensor in module.state_dict().items()
        if not key.startswith("backbone.")
    }
    encoded_state = base64.b64encode(safetensors.torch.save(state)).decode()
    onnx.helper.set_model_props(model, {BLUEPRINT_KEY: json.dumps(blueprint), STATE_KEY: encoded_state})
    return bytes(model.SerializeToString())


def _add_missing_layers(graph: onnx.GraphProto, names: list[str]) -> None:
    """Dropout leaves no node, so it gets one that passes its input on, for `features --layer`."""
    outputs, tensor = {node.name: node.output[0] for node in graph.node}, graph.input[0].name
    for name in names:
        if name not in outputs:
            graph.node.append(onnx.helper.make_node("Identity", [tensor], [name], name))
        tensor = outputs.get(name, tensor)
