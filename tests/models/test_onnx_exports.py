"""ONNX files in the forms that exporters and quantizers write, against the networks that they came from."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
import torch
from conftest import SAMPLES
from onnx import helper, numpy_helper
from onnxruntime import quantization
from PIL import Image
from torch import nn
from torch.nn import functional

import cnncli
from cnncli.models.network import Network

PHOTO = Image.open(SAMPLES / "coffee.jpg").resize((48, 32))
TENSOR = (torch.tensor(np.asarray(PHOTO)).permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
NORMALIZED = "mean = 0.5\nstd = 0.25\n"


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


class Wrapped(nn.Module):
    def __init__(self, module, after, before=lambda image: image):
        super().__init__()
        self.module, self.after, self.before = module, after, before

    def forward(self, image):
        return self.after(self.module(self.before(image)))


def export_module(module, example=TENSOR, description=NORMALIZED, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), example, "m.onnx", input_names=["x"], dynamo=False, **options)
    Path("m.toml").write_text(description)
    return "m.onnx"


def build_graph(nodes, constants, description, dtype=onnx.TensorProto.FLOAT, shape=(1, 3, 32, 48), opset=19):
    """Save a graph with the input x and the output y."""
    graph = helper.make_graph(
        nodes,
        "m",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), "m.onnx")
    Path("m.toml").write_text(description)
    return "m.onnx"


def build_segmenter(classes, stride=1):
    return nn.Conv2d(3, classes, 3, stride, 1, bias=False).requires_grad_(False)


def build_classifier(classes=5, channels=3):
    layers = (
        nn.Conv2d(channels, 8, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, classes),
    )
    nn.init.normal_(layers[-1].weight, std=2)
    return nn.Sequential(*layers).requires_grad_(False)


def predict_probabilities(model, **options):
    predictions = cnncli.classify(PHOTO, model=model, top=99, **options)
    return [
        prediction["probability"]
        for prediction in sorted(predictions, key=lambda prediction: prediction["id"])
    ]


def assert_same_mask(actual, expected):
    assert 0.02 < (expected == expected.flatten()[0]).float().mean() < 0.98
    assert (actual.ids == expected.numpy()).mean() > 0.998


ONE_CHANNEL = {
    "logits": lambda x: x,
    "sigmoid": torch.sigmoid,
    "squeezed": lambda x: x.sigmoid()[:, 0],
    "all squeezed": lambda x: x.sigmoid().squeeze(),
    "channels last": lambda x: x.sigmoid().permute(0, 2, 3, 1),
    "half of a softmax": lambda x: torch.cat([-x, x], 1).softmax(1)[:, 1:],
    "threshold": lambda x: x.sigmoid() > 0.5,
    "threshold as floats": lambda x: (x > 0).float(),
    "rounded": lambda x: x.sigmoid().round(),
}
SEVERAL_CHANNELS = {
    "argmax": lambda x: x.argmax(1),
    "argmax that keeps its axis": lambda x: x.argmax(1, keepdim=True),
    "argmax in bytes": lambda x: x.softmax(1).argmax(1).to(torch.uint8),
    "argmax as floats": lambda x: x.argmax(1)[..., None].float(),
    "softmax": lambda x: x.softmax(1),
    "channels last": lambda x: x.permute(0, 2, 3, 1),
    "no batch": lambda x: x[0],
    "a second output": lambda x: (x, x.mean()),
    "an unknown increasing function": torch.tanh,
}


@pytest.mark.parametrize("postprocess", ONE_CHANNEL)
def test_one_channel_is_two_classes(postprocess):
    network = build_segmenter(1)
    actual = cnncli.segment(PHOTO, model=export_module(Wrapped(network, ONE_CHANNEL[postprocess])))
    assert_same_mask(actual, network(TENSOR)[0, 0] > 0)
    assert actual.labels[:2] == ("class 0", "class 1")


@pytest.mark.parametrize("postprocess", SEVERAL_CHANNELS)
def test_multichannel_output_forms_decode_to_mask(postprocess):
    network = build_segmenter(4)
    actual = cnncli.segment(PHOTO, model=export_module(Wrapped(network, SEVERAL_CHANNELS[postprocess])))
    assert_same_mask(actual, network(TENSOR)[0].argmax(0))


def test_class_ids_are_upsampled_by_nearest_neighbor():
    network = build_segmenter(4, stride=4)
    actual = cnncli.segment(
        PHOTO, model=export_module(Wrapped(network, lambda x: x.argmax(1))), labels="a,b,c,d"
    )
    np.testing.assert_array_equal(actual.ids, np.kron(network(TENSOR)[0].argmax(0), np.ones((4, 4))))
    with pytest.raises(cnncli.CnnError, match="outputs class 3, but has 2 labels"):
        cnncli.segment(PHOTO, model="m.onnx", labels="a,b")


@pytest.mark.parametrize("labels", ['["road"]', '["background", "road"]'])
def test_one_channel_has_one_label_or_two(cnn, labels):
    PHOTO.save("in.png")
    network = build_segmenter(1)
    model = export_module(Wrapped(network, torch.sigmoid), description=f"{NORMALIZED}labels = {labels}")
    cnn("segment", "in.png", "-m", model, "--classes", "road")
    assert (
        np.asarray(Image.open("in.segment.png")) == 255 * (network(TENSOR)[0, 0] > 0).numpy()
    ).mean() > 0.998


@pytest.mark.parametrize(
    "obscure_layout", [lambda x: x, lambda x: x.flatten().reshape(x.shape)], ids=["shown", "hidden"]
)
def test_small_logits_with_channels_last(obscure_layout):
    network = build_segmenter(3, stride=7)
    actual = cnncli.segment(
        PHOTO, model=export_module(Wrapped(network, lambda x: obscure_layout(x.permute(0, 2, 3, 1))))
    )
    assert len(actual.labels) == 3
    assert_same_mask(actual, functional.interpolate(network(TENSOR), (32, 48), mode="bilinear")[0].argmax(0))


def test_ambiguous_channel_axis_must_be_specified():
    network, square = build_segmenter(4, stride=8), TENSOR[..., :32]
    model = Wrapped(network, lambda x: x.permute(0, 2, 3, 1).flatten().reshape(1, 4, 4, 4))
    with pytest.raises(cnncli.CnnError, match="which axis of its output") as caught:
        cnncli.segment(PHOTO, model=export_module(model, square))
    assert 'channels = "last"' in caught.value.advice
    Path("m.toml").write_text(NORMALIZED + 'channels = "last"')
    actual = cnncli.segment(PHOTO.crop((0, 0, 32, 32)), model="m.onnx")
    assert_same_mask(actual, functional.interpolate(network(square), (32, 32), mode="bilinear")[0].argmax(0))


@pytest.mark.parametrize(
    ("postprocess", "expected"),
    [
        (lambda x: x, lambda x: x.softmax(1)),
        (lambda x: x / 2 + 1, lambda x: (x / 2).softmax(1)),
        (lambda x: x.softmax(1), lambda x: x.softmax(1)),
        (lambda x: x.log_softmax(1), lambda x: x.softmax(1)),
        (lambda x: x.log_softmax(1).exp(), lambda x: x.softmax(1)),
        (lambda x: (e := x.exp()) / e.sum(1, keepdim=True), lambda x: x.softmax(1)),
        (lambda x: x.softmax(1)[..., None, None], lambda x: x.softmax(1)),
        (torch.sigmoid, torch.sigmoid),
        (lambda x: x[:, :1].sigmoid(), lambda x: torch.cat([-x[:, :1], x[:, :1]], 1).sigmoid()),
        (lambda x: x[:, 0], lambda x: torch.cat([-x[:, :1], x[:, :1]], 1).sigmoid()),
    ],
)
def test_classifier_output_forms_decode_to_probabilities(postprocess, expected):
    network = build_classifier()
    actual = predict_probabilities(export_module(Wrapped(network, postprocess)))
    np.testing.assert_allclose(actual, expected(network(TENSOR))[0], atol=1e-5)


def test_logits_that_look_like_probabilities_are_still_logits():
    network = build_classifier(3)
    network[-1].weight.zero_()
    network[-1].bias.copy_(torch.tensor([0.7, 0.2, 0.1]))
    np.testing.assert_allclose(
        predict_probabilities(export_module(network)), network[-1].bias.softmax(0), atol=1e-6
    )


def test_ambiguous_output_type_must_be_specified():
    network = build_classifier()
    model = export_module(Wrapped(network, lambda x: (x.softmax(1) + (2 * x).softmax(1)) / 2))
    with pytest.raises(cnncli.CnnError, match=r"cannot infer its output type; specify it in m\.toml"):
        predict_probabilities(model)
    assert cnncli.features(PHOTO, model=model).shape == (30, 46, 8)
    Path("m.toml").write_text(NORMALIZED + 'output = "probabilities"')
    logits = network(TENSOR)[0]
    np.testing.assert_allclose(
        predict_probabilities(model), (logits.softmax(0) + (2 * logits).softmax(0)) / 2, atol=1e-5
    )

    with pytest.raises(cnncli.CnnError, match="cannot infer its output type"):
        cnncli.segment(PHOTO, model=export_module(Wrapped(build_segmenter(1), lambda x: 255 * x.sigmoid())))
    with pytest.raises(cnncli.CnnError, match="so they are not probabilities"):
        predict_probabilities(export_module(network, description=NORMALIZED + 'output = "probabilities"'))
    with pytest.raises(cnncli.CnnError, match="a score for each class"):
        predict_probabilities(export_module(Wrapped(network, lambda x: x.argmax(1))))


def test_linear_ops_after_probabilities_are_not_inferred_as_logits():
    blur = nn.Conv2d(1, 1, 3, padding=1, bias=False).requires_grad_(False)
    nn.init.constant_(blur.weight, 1 / 9)
    network = nn.Sequential(build_segmenter(1), nn.Sigmoid(), blur, blur)
    with pytest.raises(cnncli.CnnError, match="cannot infer its output type"):
        cnncli.segment(PHOTO, model=export_module(network))
    Path("m.toml").write_text(NORMALIZED + 'output = "probabilities"')
    assert_same_mask(cnncli.segment(PHOTO, model="m.onnx"), network(TENSOR)[0, 0] > 0.5)

    # SiLU is exported in this form.
    gated = Wrapped(build_classifier(), nn.Identity(), before=lambda x: x * x.sigmoid())
    np.testing.assert_allclose(
        predict_probabilities(export_module(gated)), gated(TENSOR)[0].softmax(0), atol=1e-5
    )


INPUTS = {
    "channels last": (TENSOR.permute(0, 2, 3, 1), lambda x: x.permute(0, 3, 1, 2)),
    "no batch": (TENSOR[0], lambda x: x[None]),
    "no batch, channels last": (TENSOR[0].permute(1, 2, 0), lambda x: x.permute(2, 0, 1)[None]),
    "a batch of four": (TENSOR.repeat(4, 1, 1, 1), lambda x: x),
    "half floats": (TENSOR.half(), lambda x: x.float()),
    "doubles": (TENSOR.double(), lambda x: x.float()),
    "bytes": (
        torch.tensor(np.asarray(PHOTO))[None],
        lambda x: (x.float().permute(0, 3, 1, 2) / 255 - 0.5) * 4,
    ),
}


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("form", INPUTS)
def test_input_layouts_and_types_are_supported(form, precision):
    network, (example, before) = build_classifier(), INPUTS[form]
    model = export_module(
        Wrapped(network, nn.Identity(), before), example, "" if form == "bytes" else NORMALIZED
    )
    tolerance = 2e-2 if precision == "fast" else 1e-3 if form == "half floats" else 1e-5
    actual = predict_probabilities(model, precision=precision)
    np.testing.assert_allclose(actual, network(TENSOR)[0].softmax(0), atol=tolerance)


@pytest.mark.parametrize("shape", [(1, 1, 32, 48), (1, 32, 48, 1), (1, 32, 48)])
@pytest.mark.parametrize("description", [NORMALIZED, "mean = [0.5]\nstd = [0.25, 0.25, 0.25]"])
def test_grayscale_input_is_supported(shape, description):
    network, gray = build_classifier(channels=1), torch.tensor(np.asarray(PHOTO.convert("L"))) / 255 * 4 - 2
    model = Wrapped(network, nn.Identity(), lambda x: x.reshape(1, 1, 32, 48))
    actual = predict_probabilities(export_module(model, gray.reshape(shape), description))
    np.testing.assert_allclose(actual, network(gray[None, None])[0].softmax(0), atol=1e-5)


def test_size_is_required_only_for_dynamic_height_and_width():
    with pytest.raises(cnncli.CnnError, match="must specify size for"):
        predict_probabilities(
            export_module(build_classifier(), dynamic_axes={"x": {2: "height", 3: "width"}})
        )
    assert (
        len(predict_probabilities(export_module(build_classifier(), dynamic_axes={"x": {0: "batch"}}))) == 5
    )


@pytest.mark.parametrize("channels", [16, 32, 5])
def test_feature_maps_have_their_channels_last(channels):
    network = nn.Conv2d(3, channels, 1).requires_grad_(False)
    model = export_module(Wrapped(network, lambda x: x.mean((2, 3))), TENSOR[..., :16, :32])
    expected = network(TENSOR[..., :16, :32])[0].permute(1, 2, 0)
    np.testing.assert_allclose(cnncli.features(PHOTO.crop((0, 0, 32, 16)), model=model), expected, atol=1e-5)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.inputs = iter([{"x": TENSOR.numpy()}, {"x": -TENSOR.numpy()}])

    def get_next(self):
        return next(self.inputs, None)


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("has_softmax", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantized_classifiers(form, has_softmax, precision):
    network = build_classifier()
    model = export_module(Wrapped(network, nn.Softmax(1) if has_softmax else nn.Identity()))
    types = {"weight_type": quantization.QuantType.QUInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(model, model, **types)
    else:
        types["activation_type"] = quantization.QuantType.QUInt8
        quantization.quantize_static(model, model, Calibration(), quantization.QuantFormat[form], **types)
    reference = torch.tensor(onnxruntime.InferenceSession(model).run(None, {"x": TENSOR.numpy()})[0][0])
    actual = predict_probabilities(model, precision=precision)
    np.testing.assert_allclose(actual, reference if has_softmax else reference.softmax(0), atol=1e-6)
    np.testing.assert_allclose(actual, network(TENSOR)[0].softmax(0), atol=0.03)


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 128), (np.int8, 0)])
def test_quantized_input_and_output_are_converted(dtype, zero):
    """Models converted from TensorFlow Lite have this form."""
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "step", "zero"], ["real"]),
        helper.make_node("GlobalAveragePool", ["real"], ["means"]),
        helper.make_node("Softmax", ["means"], ["probabilities"], axis=1),
        helper.make_node("QuantizeLinear", ["probabilities", "output_scale", "output_zero"], ["bytes"]),
        helper.make_node("Flatten", ["bytes"], ["y"]),
    ]
    constants = {"step": np.float32(1 / 63), "zero": dtype(zero), "output_scale": np.float32(1 / 256)}
    constants["output_zero"] = dtype(zero - 128)
    model = build_graph(nodes, constants, NORMALIZED, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    np.testing.assert_allclose(predict_probabilities(model), TENSOR.mean((0, 2, 3)).softmax(0), atol=1 / 256)


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_antialiased_resize_matches_onnx_reference(precision):
    nodes = [
        helper.make_node("Resize", ["x", "", "", "sizes"], ["small"], mode="linear", antialias=1),
        helper.make_node("Conv", ["small", "kernel"], ["y"]),
    ]
    constants = {"sizes": np.array([1, 3, 8, 12]), "kernel": np.ones((1, 3, 1, 1), np.float32)}
    model = build_graph(nodes, constants, NORMALIZED + 'output = "depth"')
    expected = onnx.reference.ReferenceEvaluator(model).run(None, {"x": TENSOR.numpy()})[0]
    network = Network.from_options("depth", model, precision=precision)
    actual = network.forward({"image": network.preprocess(np.asarray(PHOTO))})["depth"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_the_newest_operator_set_runs():
    nodes = [helper.make_node("GlobalAveragePool", ["x"], ["y"])]
    model = build_graph(nodes, {}, NORMALIZED, opset=onnx.defs.onnx_opset_version())
    np.testing.assert_allclose(predict_probabilities(model), TENSOR.mean((0, 2, 3)).softmax(0), atol=1e-5)


def test_op_unsupported_by_onnx_runtime_runs_in_openvino():
    network = build_segmenter(4)
    # ONNX Runtime has no float64 Conv.
    nodes = [helper.make_node("Conv", ["x", "kernel"], ["y"], pads=[1] * 4)]
    model = build_graph(
        nodes, {"kernel": network.weight.double().numpy()}, NORMALIZED, onnx.TensorProto.DOUBLE
    )
    assert_same_mask(cnncli.segment(PHOTO, model=model), network(TENSOR)[0].argmax(0))


def test_external_weights_are_loaded(monkeypatch):
    network = build_classifier()
    onnx.save(
        onnx.load(export_module(network)),
        "m.onnx",
        save_as_external_data=True,
        location="w",
        size_threshold=99,
    )
    model = Path("m.onnx").resolve()
    monkeypatch.chdir("..")
    assert str(model.with_name("w")) in Network.from_options("classify", model).files
    np.testing.assert_allclose(predict_probabilities(model), network(TENSOR)[0].softmax(0), atol=1e-5)
    expected = network[0](TENSOR)[0].permute(1, 2, 0)
    np.testing.assert_allclose(cnncli.features(PHOTO, model=model), expected, atol=1e-5)


@pytest.mark.parametrize("postprocess", [lambda x: x, lambda x: x[:, 0], lambda x: x.permute(0, 2, 3, 1)])
def test_depth_output_layouts_are_supported(postprocess):
    network = build_segmenter(1)
    model = export_module(Wrapped(network, postprocess), description=NORMALIZED + 'output = "depth"')
    np.testing.assert_allclose(cnncli.depth(PHOTO, model=model).values, network(TENSOR)[0, 0], atol=1e-5)
