"""Exported, quantized and fused ONNX files have the MACs of the original network."""

import csv
import io
import json

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from onnxruntime import quantization

from cnncli import layer_shapes

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("in_empty_directory")]


class ThreeInputNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(3, 4, 3)

    def forward(self, left, right, gain):
        return (self.left(left) - self.right(right)) * gain


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_several_inputs(is_dynamic):
    axes = {name: {0: "n", 2: "h", 3: "w"} for name in "ab"} if is_dynamic else None
    example = torch.ones(1, 3, 8, 8), torch.ones(1, 3, 8, 8), torch.ones(1)
    torch.onnx.export(
        ThreeInputNetwork(), example, "m.onnx", input_names=[*"abc"], dynamic_axes=axes, dynamo=False
    )
    assert layer_shapes("m.onnx", (8, 8, 3) if is_dynamic else None).macs == 7776
    assert layer_shapes("m.onnx", (12, 8, 3)).macs == 2 * 10 * 6 * 4 * 27


class RandomCalibrationReader(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = [{"x": np.random.default_rng(0).random((1, 3, 64, 64), np.float32)}]

    def get_next(self):
        return self.batches.pop() if self.batches else None


def optimize_graph(input_path, output_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = output_path
    onnxruntime.InferenceSession(input_path, options)


def make_static_quantizer(quant_format):
    return lambda *files: quantization.quantize_static(
        *files, RandomCalibrationReader(), quant_format=quant_format, per_channel=True
    )


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "squeezenet1_1"])
@pytest.mark.parametrize(
    "rewrite",
    [
        make_static_quantizer(quantization.QuantFormat.QOperator),
        make_static_quantizer(quantization.QuantFormat.QDQ),
        quantization.quantize_dynamic,
        optimize_graph,
    ],
    ids=["operators", "qdq", "dynamic", "fused"],
)
@pytest.mark.sampled(8)
def test_quantized_or_fused_network_has_the_original_counts(name, rewrite):
    module = torchvision.models.get_model(name, num_classes=5).eval()
    for weights in module.parameters():  # the exporter would merge equal ones
        torch.nn.init.normal_(weights, 0.1, 0.1)
    torch.onnx.export(module, torch.ones(1, 3, 64, 64), "m.onnx", input_names=["x"], dynamo=False)
    rewrite("m.onnx", "q.onnx")
    summary = layer_shapes("q.onnx")
    assert (summary.macs, summary.layers[-1].output) == (layer_shapes(module, (64, 64, 3)).macs, (5,))
    assert not summary.as_json()["uncounted"]
    assert summary.params == pytest.approx(layer_shapes("m.onnx").params, rel=0.01)


def test_a_depthwise_layer_shows_its_groups(cnn):
    network = "shapes", "conv3-8:g8", "conv1-4", "--input", "9x9x8"
    assert "conv3 p1 g8" in cnn(*network).text
    assert "g8" in cnn(*network, "--format", "svg").text
    assert [layer["groups"] for layer in json.loads(cnn(*network, "--json").text)["layers"]] == [8, 1]
    assert [row["groups"] for row in csv.DictReader(io.StringIO(cnn(*network, "--format", "csv").text))] == [
        "8",
        "1",
    ]
    assert layer_shapes(torch.nn.Conv2d(6, 6, 3, groups=3), (9, 9, 6)).layers[0].groups == 3
