"""`cnn shapes` for networks that PyTorch or ONNX define."""

import csv
import io
import json
import os
from pathlib import Path

import onnx
import pytest
import timm
import torch
import torchvision
from figures import read_svg_texts
from onnx_models import save_pointwise_model
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from cnncli import layer_shapes
from cnncli.render.figures.backend import encode_vector_page
from cnncli.render.figures.network import build_network_figure
from cnncli.shapes.layers import ShapeMismatchError
from cnncli.shapes.tables import render
from cnncli.shapes.torch_trace import trace

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

SAMPLE_MODEL_NAMES = [
    *(
        "resnet50",
        "resnext50_32x4d",
        "densenet121",
        "googlenet",
        "inception_v3",
        "squeezenet1_0",
        "mobilenet_v3_small",
    ),
    *(
        "shufflenet_v2_x0_5",
        "regnet_y_400mf",
        "efficientnet_b0",
        "convnext_tiny",
        "vit_b_16",
        "vit_h_14",
        "swin_v2_t",
        "maxvit_t",
    ),
]
ALL_MODEL_NAMES = torchvision.models.list_models(torchvision.models)


def assert_counts(summary, model):
    height, width, channels = summary.input
    parameters = sum(parameter.numel() for parameter in model.parameters())
    with FlopCounterMode(display=False) as counter:
        model.eval().to("meta")(torch.zeros(1, channels, height, width, device="meta"))
    assert (summary.params, summary.macs) == (parameters, counter.get_total_flops() // 2)
    assert summary.as_json()["uncounted"] == []


def get_last_receptive_field(summary):
    return next(layer.receptive_field[0].size for layer in reversed(summary.layers) if layer.receptive_field)


@pytest.mark.parametrize("name", ALL_MODEL_NAMES if os.environ.get("CNN_TEST_SWEEP") else SAMPLE_MODEL_NAMES)
@pytest.mark.sampled(15)
def test_torchvision_counts(name):
    with torch.device("cpu" if name.startswith(("regnet", "maxvit")) else "meta"):
        model = torchvision.models.get_model(
            name, **{"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        )
    summary = layer_shapes(name)
    assert_counts(summary, model)
    assert summary.layers[-1].output == (1000,)
    for width in (80, 120):
        assert max(map(len, render(summary, "table", width=width).splitlines())) <= width


@pytest.mark.parametrize(
    "name", ["fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"]
)
@pytest.mark.sampled(3)
def test_segmenters_end_with_their_resize(name):
    summary = layer_shapes(name, (130, 200, 3))
    assert_counts(summary, torchvision.models.get_model(name, weights_backbone=None))
    assert (summary.layers[-1].type, summary.layers[-1].output) == ("resize", (130, 200, 21))


@pytest.mark.parametrize(
    "name", ["convnext_atto", "mixer_s32_224", "tf_efficientnet_lite0", "vit_tiny_patch16_224"]
)
@pytest.mark.sampled(4)
def test_timm_counts(name):
    assert_counts(layer_shapes(f"timm:{name}"), timm.create_model(name))


@pytest.mark.parametrize(
    ("name", "params", "output"),
    [
        ("midas-small", 21_320_545, (256, 256, 1)),
        ("depth-anything-v2-small", 24_785_089, (518, 518)),
        ("upernet-ade20k", 60_242_636, (512, 512, 150)),
        ("lraspp-mobilenet", 3_221_538, (520, 520, 21)),
    ],
)
@pytest.mark.sampled(4)
def test_catalog_models_have_their_published_sizes(name, params, output):
    summary = layer_shapes(name)
    assert (summary.params, summary.layers[-1].output, summary.as_json()["uncounted"]) == (params, output, [])


def test_known_totals_and_fields():
    totals = [(summary.params, summary.macs) for summary in map(layer_shapes, ("resnet50", "vit_b_16"))]
    assert totals == [(25_557_032, 4_089_184_256), (86_567_656, 17_563_828_224)]
    fields = [
        get_last_receptive_field(layer_shapes(name))
        for name in ("alexnet", "vgg16", "resnet50", "resnet18", "mobilenet_v2")
    ]
    assert fields == [195, 212, 427, 435, 491]


class FunctionModule(nn.Module):
    def __init__(self, forward, **submodules):
        super().__init__()
        self.function, self.submodules = forward, nn.ModuleDict(submodules)

    def forward(self, x):
        return self.function(x, *self.submodules.values())


def build_conv(*arguments, **options):
    return nn.Conv2d(2, 2, *arguments, **options)


def assign_slice(x, layer):
    y = x * 1
    y[:, :1] = layer(x)[:, :1]
    return y


LOCAL_NETWORKS = {
    "skip": FunctionModule(
        lambda x, a, b: x + b(a(x)),
        a=build_conv(3, padding=1),
        b=build_conv(3, padding=2, dilation=2, groups=2),
    ),
    "concat": FunctionModule(
        lambda x, a, b: torch.cat([a(x), b(x)], 1),
        a=build_conv((1, 7), padding=(0, 3)),
        b=build_conv(3, padding="same"),
    ),
    "offset branches": FunctionModule(lambda x, a: a(x)[..., 5:, :] + a(x)[..., :-5, :], a=build_conv(3)),
    "padded": FunctionModule(lambda x, a: a(functional.pad(x, (4, 0, 0, 2))) + x, a=build_conv((3, 5))),
    "ceil mode": nn.Sequential(build_conv(4), nn.AvgPool2d(3, 2, ceil_mode=True), build_conv(3)),
    "functional": FunctionModule(
        lambda x, a: functional.conv2d(functional.avg_pool2d(x, 2), a.weight), a=build_conv(5)
    ),
    "channels last": FunctionModule(
        lambda x, a, b: b(a(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2), a=build_conv(7), b=nn.Linear(2, 3)
    ),
    "shuffled": FunctionModule(
        lambda x, a: a(x.view(1, 2, 1, 62, 60).transpose(1, 2).reshape(x.shape)), a=build_conv(3)
    ),
    "up": nn.Sequential(build_conv(3, 2), nn.ConvTranspose2d(2, 2, 4, 2, 1)),
    "resized": nn.Sequential(build_conv(3, 2), nn.Upsample(scale_factor=2, mode="bilinear")),
}


def export_module(model, shape, path, **options):
    torch.onnx.export(
        model.eval(), torch.zeros(1, shape[2], *shape[:2]), path, input_names=["x"], dynamo=False, **options
    )
    return str(path)


@pytest.mark.parametrize("name", LOCAL_NETWORKS)
def test_receptive_fields_match_gradient_support(name, tmp_path):
    model, image = LOCAL_NETWORKS[name], torch.ones(1, 2, 62, 60, requires_grad=True)
    output = model(image)
    output[0, :, output.shape[2] // 2, output.shape[3] // 2].sum().backward()
    reached = image.grad[0].abs().sum(0).nonzero()
    measured = (reached.amax(0) - reached.amin(0) + 1).tolist()
    for summary in (
        trace(name, model, (62, 60, 2), "meta"),
        layer_shapes(export_module(model, (62, 60, 2), tmp_path / "m.onnx")),
    ):
        assert summary.layers[-1].output == (*output.shape[2:], output.shape[1])
        assert [field.size for field in summary.layers[-1].receptive_field] == measured


@pytest.mark.parametrize(
    ("model", "input", "params", "macs"),
    [
        (nn.Linear(8, 8), (10, 8), 72, 640),
        (nn.Linear(8, 8), (10, 8, 1), 72, 640),
        (
            FunctionModule(lambda x: functional.scaled_dot_product_attention(x, x, x)),
            (64, 64, 12),
            0,
            6_291_456,
        ),
        (FunctionModule(lambda x: (x @ x.mT).softmax(-1) @ x), (64, 64, 12), 0, 6_291_456),
        (FunctionModule(lambda x: torch.einsum("bcij,bckj->bik", x, x)), (4, 5, 3), 0, 240),
        (FunctionModule(lambda x, a: a(a(x)), a=nn.Linear(8, 8, bias=False)), (8,), 64, 128),
        (FunctionModule(lambda x, a: a(x) @ a.weight, a=nn.Linear(8, 4, bias=False)), (8,), 32, 64),
        (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (10, 8), 600, 2560 + 1600 + 2560),
        (nn.Conv1d(10, 4, 3), (10, 8), 124, 720),
    ],
)
@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_matrix_product_params_and_macs(model, input, params, macs, device):
    summary = trace("net", model, input, device)
    assert (summary.params, summary.macs, summary.as_json()["uncounted"]) == (params, macs, [])


def test_uncounted_operations_are_listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load(save_pointwise_model("m", [1, 1, 1], "", size=(4, 4)))
    model.graph.node.append(onnx.helper.make_node("Det", ["result"], ["determinant"]))
    onnx.save(model, "m.onnx")
    for summary in (
        trace("net", FunctionModule(lambda x: torch.fft.fft2(x).real), (8, 8, 1), "meta"),
        layer_shapes("m.onnx"),
    ):
        assert len(summary.as_json()["uncounted"]) == 1
        assert None in [layer["macs"] for layer in summary.as_json()["layers"]]
        assert "MACs: at least" in render(summary, "table")
        assert "Not counted" in render(summary, "table")


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("squeezenet1_0", 224),
        ("shufflenet_v2_x0_5", 96),
        ("resnet18", 200),
        ("convnext_tiny", 64),
        ("vit_b_32", 224),
    ],
)
@pytest.mark.sampled(3)
@pytest.mark.slow
def test_an_onnx_export_has_the_same_sizes_and_macs(name, size, tmp_path):
    path = export_module(torchvision.models.get_model(name), (size, size, 3), tmp_path / "m.onnx")
    original, export = layer_shapes(name, (size, size, 3)), layer_shapes(path)
    os.remove(path)
    assert (export.input, export.macs, export.as_json()["uncounted"]) == (original.input, original.macs, [])
    assert get_last_receptive_field(export) == get_last_receptive_field(original)
    windows = [
        [(layer.output, layer.macs) for layer in summary.layers if layer.window]
        for summary in (original, export)
    ]
    assert windows[0] == windows[1]
    assert export.layers[-1].output == (1000,)


def test_onnx_model_with_dynamic_input_shape(tmp_path):
    model = FunctionModule(
        lambda x, a: functional.interpolate(a(x), x.shape[2:], mode="bilinear"), a=build_conv(3, 2)
    )
    path = export_module(
        model, (20, 20, 2), tmp_path / "m.onnx", dynamic_axes={"x": {0: "n", 2: "h", 3: "w"}}
    )
    assert [layer.output for layer in layer_shapes(path, (31, 41, 2)).layers] == [(15, 20, 2), (31, 41, 2)]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (build_conv(9), r"1 \(Conv2d\) needs an input of at least 9x9, but gets 6x6"),
        (nn.MaxPool2d(7), r"1 \(MaxPool2d\) needs an input of at least 7x7"),
        (nn.Conv2d(5, 1, 1), r"1 \(Conv2d\) needs 5 channels, but gets 2"),
        (nn.Sequential(nn.Flatten(), nn.Linear(50, 1)), r"1.1 \(Linear\) needs 50 inputs, but gets 72"),
    ],
)
def test_shape_mismatch_names_the_layer(last, message):
    with pytest.raises(ShapeMismatchError, match=message) as raised:
        trace("net", nn.Sequential(build_conv(3), last), (8, 8, 2), "meta")
    assert raised.value.partial_summary.layers[0].output == (6, 6, 2)


SOURCE = """
import torch
from torch import nn
print("loading")

class Net(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.add_module("=cmd|<b>\\x1b[31m", nn.Conv2d(3, 4, 3))

def make(): return Net()
net = Net()

class DataDependent(Net):
    def forward(self, x):
        return super().forward(x) if x.sum().item() == 0 else x

if __name__ == "__main__":
    raise SystemExit("training")
"""


def test_a_python_file(tmp_path, cnn, monkeypatch):
    Path("model.py").write_text(SOURCE)
    for name in ("DataDependent", "Net", "make", "net"):
        summary = layer_shapes(f"model.py:{name}", (8, 8, 3))
        assert (summary.params, summary.macs) == (112, 3888)
    assert json.loads(cnn("shapes", "model.py:Net", "--input", "8x8x3", "--json").text)["params"] == 112

    for format in ("table", "csv", "markdown"):  # the layer's name is escaped
        assert "\x1b" not in render(summary, format, explain=True)
    assert list(csv.reader(render(summary, "csv").splitlines()))[1][0].startswith("'=cmd")
    assert r"=cmd\|\<b\>" in render(summary, "markdown")
    assert "=cmd|<b>" in "".join(
        read_svg_texts(io.BytesIO(encode_vector_page(build_network_figure(summary, None), "svg")))
    )


def test_folding_keeps_the_totals():
    summary = layer_shapes("resnet18")
    for depth, rows in ((1, 10), (2, 15), (0, len(summary.layers))):
        table = list(csv.DictReader(render(summary, "csv", depth).splitlines()))
        assert len(table) == rows
        assert [sum(int(row[key]) for row in table) for key in ("params", "macs")] == [
            summary.params,
            summary.macs,
        ]


def test_cached_trace_does_not_import_pytorch(cnn):
    first = cnn("shapes", "mnasnet0_5", "--explain")
    second = cnn("shapes", "mnasnet0_5", "--explain", python=["-X", "importtime"])
    assert first.text == second.text
    assert "torch" not in {line.rpartition("|")[2].strip() for line in second.stderr.splitlines()}
    assert "Did you mean resnet34" in cnn("shapes", "resent34", status=2).stderr


@pytest.mark.parametrize(
    ("model", "field"),
    [
        (FunctionModule(assign_slice, a=build_conv(7, padding=3)), 7),
        (nn.Sequential(build_conv(3), nn.LocalResponseNorm(2), build_conv(3)), 5),
        (FunctionModule(lambda x, a: a(x[:, :1].repeat(1, 2, 1, 1)[:, [1, 0]]), a=build_conv(7)), 7),
        (
            FunctionModule(
                lambda x, a: a(torch.cat([x[:, :1], torch.ones_like(x[:, :1])], 1)), a=build_conv(3)
            ),
            3,
        ),
        (nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(8, 1, 3)), 6),
    ],
)
def test_local_operations_preserve_the_receptive_field(model, field):
    assert trace("net", model, (32, 32, 2), "meta").layers[-1].receptive_field[0].size == field


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_recurrent_lazy_and_unregistered_layers(device):
    text = FunctionModule(
        lambda x, a, b: b(a(x))[0], a=nn.Embedding(50, 8), b=nn.LSTM(8, 16, batch_first=True)
    )
    summary = trace("net", text, (10,), device)
    assert (summary.macs, summary.as_json()["uncounted"]) == (10 * 4 * 16 * (8 + 16), [])

    decoder = nn.Sequential(nn.LazyLinear(32), nn.Unflatten(1, (2, 4, 4)), nn.ReLU(), nn.LazyConv2d(5, 3))
    assert [layer.output for layer in trace("net", decoder, (9,), device).layers] == [
        (32,),
        (4, 4, 2),
        (4, 4, 2),
        (2, 2, 5),
    ]

    unregistered_layers = [build_conv(3)]
    assert trace("net", FunctionModule(lambda x: unregistered_layers[0](x)), (8, 8, 2), device).params == 38
