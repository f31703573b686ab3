import csv
import json
import math
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from conftest import SAMPLES
from figures import assert_legible, read_svg_texts
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from cnncli import UsageError, layer_shapes
from cnncli.render.figures.network import build_network_figure
from cnncli.shapes.sources import summarize_network


def count_with_torch(model, shape):
    with FlopCounterMode(display=False) as counter:
        output = model(torch.zeros(1, shape[2], *shape[:2], device="meta"))
    return output, sum(parameter.numel() for parameter in model.parameters()), counter.get_total_flops() // 2


def test_vgg16(cnn):
    network = json.loads(cnn("shapes", "vgg16", "--json").text)
    outputs = [layer["output"] for layer in network["layers"]]
    assert outputs[:3] == [[224, 224, 64], [224, 224, 64], [112, 112, 64]]
    assert outputs[-4:] == [[7, 7, 512], [4096], [4096], [1000]]
    assert (network["input"], network["params"], network["macs"]) == (
        [224, 224, 3],
        138_357_544,
        15_470_264_320,
    )
    last_pool, dense = network["layers"][-4:-2]
    assert (last_pool["receptive_field"], last_pool["stride"]) == ([212, 212], [32, 32])
    assert dense["receptive_field"] is dense["stride"] is None


def test_lenet5_and_a_dense_layer():
    lenet = layer_shapes("lenet5")
    outputs = [(28, 28, 6), (14, 14, 6), (10, 10, 16), (5, 5, 16), (120,), (84,), (10,)]
    assert ([layer.output for layer in lenet.layers], lenet.params) == (outputs, 61_706)
    assert layer_shapes("fc32", (256, 256, 1)).params == 2_097_184


@pytest.mark.parametrize("name", ["alexnet", "vgg11", "vgg13", "vgg16", "vgg19"])
def test_builtins_agree_with_torchvision(name):
    with torch.device("meta"):
        model = torchvision.models.get_model(name)
    summary = layer_shapes(name)
    assert (summary.params, summary.macs) == count_with_torch(model, summary.input)[1:]


def generate_random_layer(rng, channels):
    size, stride, dilation, groups = (
        rng.choice(choices) for choices in ([1, 2, 3, 5], [1, 1, 2], [1, 1, 2], [1, 2])
    )
    padding, filters, bias = rng.randint(0, size // 2), rng.choice([2, 4, 6]), rng.random() < 0.5
    settings = f"{size}-{filters}:s{stride}:d{dilation}:g{groups}" + ":nobias" * (not bias)
    return rng.choice(
        [
            (
                f"conv{settings}",
                nn.Conv2d(
                    channels, filters, size, stride, (size - 1) * dilation // 2, dilation, groups, bias
                ),
            ),
            (
                f"conv{settings}:p{padding}",
                nn.Conv2d(channels, filters, size, stride, padding, dilation, groups, bias),
            ),
            (
                f"deconv{settings}:p{padding}",
                nn.ConvTranspose2d(channels, filters, size, stride, padding, 0, groups, bias, dilation),
            ),
            (f"avgpool{size}:s{stride}:p{padding}", nn.AvgPool2d(size, stride, padding)),
            ("pool2", nn.AvgPool2d(2)),
            ("bn", nn.BatchNorm2d(channels)),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_networks_agree_with_torch(seed):
    rng = random.Random(seed)
    shape, channels, tokens, modules = (rng.randint(150, 200), rng.randint(150, 200), 2), 2, [], []
    for _ in range(rng.randint(1, 4)):
        token, module = generate_random_layer(rng, channels)
        channels = getattr(module, "out_channels", channels)
        tokens.append(token)
        modules.append(module)
    summary, model = layer_shapes(" ".join(tokens), shape), nn.Sequential(*modules).eval()

    if "deconv" not in " ".join(tokens):  # the receptive field, measured by gradient
        image = torch.ones(1, 2, *shape[:2], requires_grad=True)
        output = model(image)
        output[0, :, output.shape[2] // 2, output.shape[3] // 2].sum().backward()
        rows = image.grad[0].abs().sum((0, 2)).nonzero()
        assert summary.layers[-1].receptive_field[0].size == rows.max() - rows.min() + 1

    output, params, macs = count_with_torch(model.to("meta"), shape)
    assert summary.layers[-1].output == (*output.shape[2:], output.shape[1])
    assert (summary.params, summary.macs) == (params, macs)


def test_every_format_has_the_totals(cnn):
    table = cnn("shapes", "vgg16").text
    assert max(map(len, table.splitlines())) <= 80
    for text in (table, cnn("shapes", "vgg16", "--format", "markdown").text):
        assert all(number in text for number in ("138,357,544", "15,470,264,320", "7x7x512", "212"))
    rows = csv.DictReader(cnn("shapes", "vgg16", "--format", "csv").text.splitlines())
    assert sum(int(row["params"]) for row in rows) == 138_357_544


def test_layer_file_accepts_bom_crlf_comments_and_aliases(cnn):
    Path("net.txt").write_bytes(
        "\ufeffConv3\u201332, BN -> ReLU # first\r\n\r\npool2;conv3-64\tbn relu pool2 gap FC-10".encode()
    )
    saved, clean = (
        cnn("shapes", file, "--input", "32x32x3", "--json") for file in ("net.txt", SAMPLES / "small-net.txt")
    )
    assert saved.text == clean.text


def test_shape_mismatch_prints_the_preceding_layers(cnn):
    run = cnn("shapes", "conv3-8", "pool4", "conv5-8:p0", "--input", "16x16x1", status=1)
    assert "4x4x8" in run.text
    assert "conv2 needs an input of at least 5x5, but gets 4x4" in run.stderr


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("vgg61", "Did you mean vgg1"),
        ("covn3-8", "Did you mean convK-N"),
        ("conv3", "convK-N"),
        ("conv0-8", "above 0"),
        ("conv3-8:s0", "at least 1"),
        ("conv3-8:s1:s2", "each once"),
        ("pool2:g2", "takes :sS"),
        ("relu:s2", "no settings"),
        ("fc10", "--input"),
    ],
)
def test_invalid_notation_is_a_usage_error(network, message):
    with pytest.raises(UsageError, match=message):
        layer_shapes(network)


def test_unused_input_cells_are_reported(cnn):
    text = cnn("shapes", "pool2", "conv1-4:s2", "--input", "9x8x1").text
    assert "pool1 leaves the last 1 row of its input unused" in text
    assert "conv1 skips input cells" in text
    assert "Note" not in cnn("shapes", "vgg16").text


def test_explain_formulas_evaluate_to_their_results(cnn):
    text = cnn(
        "shapes", "conv5-6:s2:d2", "pool3:s2", "deconv4-3:s2:p1", "fc7", "--input", "31x40x2", "--explain"
    ).text
    equations = re.findall(r"= (.+) = ([\d,]+)$", text, re.MULTILINE)
    assert len(equations) == 15
    for formula, value in equations:
        assert eval(formula.replace(" x ", " * "), {"floor": math.floor}) == int(value.replace(",", ""))


def test_diagram_has_a_box_for_each_layer(cnn):
    cnn("shapes", "vgg16", "-o", "net.svg")
    assert {"conv5_1\u20133", "3 \u00d7 conv 3x3", "7x7x512"} < set(read_svg_texts("net.svg"))
    faces = [
        polygon
        for polygon in build_network_figure(summarize_network("vgg16", None), None).polygons
        if polygon.edge == "#333333"
    ]
    heights = [np.ptp([y for _, y in front.corners]).round(6) for front in faces[::3]]
    assert len(heights) == 22
    assert heights[:19] == sorted(heights[:19], reverse=True)
    for extension, signature in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        cnn("shapes", "lenet5", "-o", f"net.{extension}")
        assert Path(f"net.{extension}").read_bytes().startswith(signature)


@pytest.mark.parametrize(
    "network", ["lenet5", "alexnet", "vgg19", "conv3-8 conv5-8 pool2 " * 5 + "fc7 " * 30]
)
def test_diagram_labels_do_not_overlap(network):
    assert_legible(
        build_network_figure(summarize_network(network, None if " " not in network else (64, 64, 3)), None)
    )


def test_layer_file_is_never_overwritten(refused):
    Path("net.txt").write_text("fc3")
    assert "never replaced" in refused("shapes", "net.txt", "--input", "2x2x1", "-o", "net.txt", status=2)
