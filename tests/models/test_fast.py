"""--precision fast: which variant is selected. Timings are mocked, so the CPU does not affect the choice."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino as ov
import pytest
import stand_ins
import torch
from conftest import SAMPLES
from PIL import Image
from torch import nn

from cnncli.models.network import Network
from cnncli.models.openvino import trials

PHOTO = np.asarray(Image.open(SAMPLES / "coffee.jpg"))


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path / "cache"))
    torch.manual_seed(0)


@pytest.fixture
def benchmark(monkeypatch):
    """Mock a CPU without 16 bits, on which 8 bits are `speedup` times as fast. Record `bit_widths`."""
    original = trials._measure_graph

    def measure_graph(graph, float_type, inputs):
        is_quantized = any(node.get_type_name() == "FakeQuantize" for node in graph.get_ops())
        measure_graph.bit_widths.append(8 if is_quantized else 32)
        return original(graph, float_type, inputs)[0], 1 / measure_graph.speedup if is_quantized else 1

    measure_graph.bit_widths, measure_graph.speedup = [], 2
    monkeypatch.setattr(trials, "_measure_graph", measure_graph)
    monkeypatch.setattr(trials, "get_float_type", lambda is_fast: ov.Type.f32)
    return measure_graph


def build_network(*last):
    layers = nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), *last
    return stand_ins.calibrate_batch_norm(nn.Sequential(*layers)).requires_grad_(False)


def export_module(module):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, torch.zeros(1, 3, 48, 64), "m.onnx", dynamo=False)
    Path("m.toml").write_text("mean = 0.5\nstd = 0.25")
    return module


def build_classifier(*middle):
    return export_module(build_network(nn.AdaptiveAvgPool2d(2), nn.Flatten(), *middle, nn.Linear(64, 10)))


def measure_error(task, module):
    """Return the relative error of the --precision fast outputs against PyTorch's."""
    network = Network.from_options(task, "m.onnx", precision="fast")
    expected = module(torch.from_numpy(network.preprocess(PHOTO))).numpy()
    actual = network.forward({"image": network.preprocess(PHOTO)})["scores"]
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_int8_is_selected_and_cached_when_fast_and_accurate(benchmark):
    module = build_classifier()
    assert 1e-4 < measure_error("classify", module) < 0.05
    Path("m.onnx").touch()  # so that it is loaded again
    assert 1e-4 < measure_error("classify", module) < 0.05
    assert benchmark.bit_widths == [32, 8]


def test_float32_is_selected_when_int8_is_not_faster(benchmark):
    benchmark.speedup = 1.05
    assert measure_error("classify", build_classifier()) < 1e-5


def test_float32_is_selected_when_masks_change_despite_low_drift(benchmark):
    last = nn.Conv2d(16, 2, 1).requires_grad_(False)
    last.weight[1] = last.weight[0] + 0.002 * torch.randn(16, 1, 1)
    module = export_module(build_network(last))
    scores = module(torch.from_numpy(Network.from_options("segment", "m.onnx").preprocess(PHOTO)))
    last.bias[1] -= (scores[0, 1] - scores[0, 0]).median()  # a near tie everywhere
    export_module(module)
    assert measure_error("segment", module) < 1e-5
    assert 8 in benchmark.bit_widths


def test_attention_is_not_quantized(benchmark):
    assert measure_error("classify", build_classifier(nn.LayerNorm(64))) < 1e-5
    assert benchmark.bit_widths == [32]


def test_graph_above_max_weights_is_not_quantized(benchmark, monkeypatch):
    monkeypatch.setattr(trials, "MAX_WEIGHTS", 1000)
    assert measure_error("classify", build_classifier()) < 1e-5
    assert benchmark.bit_widths == [32]


@pytest.mark.parametrize(
    ("operation", "inputs", "attributes"),
    [
        ("Resize", ["", "", "sizes"], {"mode": "cubic", "exclude_outside": 1}),
        ("Resize", ["", "", "sides"], {"keep_aspect_ratio_policy": "not_larger", "axes": [2, 3]}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    ],
)
def test_fast_equals_onnx_runtime_where_openvino_differs(benchmark, operation, inputs, attributes):
    constants = {"sizes": [1, 3, 70, 90], "sides": [32, 32]}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operation, ["image", *inputs], ["result"], **attributes)],
        "graph",
        [onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 48, 64])],
        [onnx.helper.make_tensor_value_info("result", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.array(constants[name]), name) for name in inputs if name],
    )
    onnx.save(
        onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 19)]),
        "m.onnx",
    )
    Path("m.toml").write_text('mean = 0.5\nstd = 0.25\noutput = "logits"')
    network = Network.from_options("segment", "m.onnx", precision="fast")
    (expected,) = onnxruntime.InferenceSession("m.onnx").run(None, {"image": network.preprocess(PHOTO)})
    np.testing.assert_allclose(
        network.forward({"image": network.preprocess(PHOTO)})["scores"], expected, atol=1e-5
    )
    assert benchmark.bit_widths == []


def test_fast_stays_exact_when_openvino_disagrees_with_onnx_runtime(benchmark, monkeypatch):
    module = build_classifier()
    monkeypatch.setattr(trials, "_measure_graph", lambda *arguments: (benchmark(*arguments)[0] * 2, 1))
    assert measure_error("classify", module) < 1e-5
    assert benchmark.bit_widths == [32]
