"""A classifier's learned kernels, feature maps and Grad-CAM heatmaps."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
import timm
import torch
from conftest import COMMAND, SAMPLES, needs_download
from figures import read_svg_texts
from in_process import run
from PIL import Image, ImageDraw, ImageOps
from torch.nn import functional

import cnncli
from cnncli.core.cache import get_cache_directory
from cnncli.models.network import Network
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.pytorch.runtime import TorchRuntime
from cnncli.models.sources.lookup import find_model

CAT = SAMPLES / "cat.jpg"


@pytest.fixture(autouse=True)
def digit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ImageDraw.Draw(page := Image.new("L", (300, 200), 255)).line([(190, 50), (250, 50), (215, 150)], 0, 12)
    page.save("digit.png")


def compute_with_autograd(model, layer, image, class_id=None):
    """Return the paper's Grad-CAM and the class id. Tokens are handled as in common implementations."""
    activations = []
    with model.get_submodule(layer).register_forward_hook(lambda *call: activations.append(call[2])):
        scores = model(image.requires_grad_())[0]
    class_id = int(scores.argmax()) if class_id is None else class_id
    maps, (gradient,) = activations[0][0], torch.autograd.grad(scores[class_id], activations[0])[0]
    if maps.ndim == 2:
        side = int((len(maps) - 1) ** 0.5)
        maps, gradient = (tensor[1:].T.reshape(-1, side, side) for tensor in (maps, gradient))
    return (gradient.mean((1, 2), keepdim=True) * maps).sum(0).relu().detach(), class_id


def assert_agrees(heatmap, model, layer, photo, class_id=None):
    image = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None]
    coarse, class_id = compute_with_autograd(model, layer, image, class_id)
    left, top, right, bottom = heatmap.seen
    expected = np.zeros(photo.size[::-1])
    upsampled = functional.interpolate(coarse[None, None], (bottom - top, right - left), mode="bilinear")
    expected[top:bottom, left:right] = (upsampled / upsampled.max())[0, 0]
    assert heatmap.guess["id"] == class_id
    np.testing.assert_allclose(heatmap.values, expected, atol=2e-3)


@pytest.mark.parametrize(("name", "layer"), [("test_resnet", "layer4"), ("test_vit", "blocks.5.norm1")])
@pytest.mark.sampled(2)
def test_heatmap_matches_autograd_grad_cam(name, layer, cnn):
    torch.manual_seed(0)
    model, photo = timm.create_model(name).eval(), Image.open(CAT)
    torch.save(model.state_dict(), "w.pth")
    options = {"model": f"timm:{name}", "weights": "w.pth"}
    assert_agrees(cnncli.heatmap(photo, **options), model, layer, photo)
    assert_agrees(cnncli.heatmap(photo, class_="tabby", **options), model, layer, photo, 281)
    earlier = layer.replace("4", "3").replace("5", "2")
    assert_agrees(cnncli.heatmap(photo, layer=earlier, **options), model, earlier, photo)

    arguments = "heatmap", CAT, "-m", options["model"], "--weights", "w.pth", "--json"
    result = cnn(*arguments, "-o", "h.npy", python=["-X", "importtime"])
    assert " torch\n" not in result.stderr
    assert np.load("h.npy").shape == (300, 451) and np.load("h.npy").max() == 1
    assert json.loads(result.text)["seen"] == [82, 7, 369, 293]  # timm's crop of 160 from 252x168


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        pytest.param("resnet18", "layer4", marks=needs_download("resnet18")),
        pytest.param("vgg16", "features.29", marks=needs_download("vgg16")),
    ],
)
@pytest.mark.slow
def test_heatmap_localizes_requested_class(name, layer):
    photo = Image.new("RGB", (800, 800), "white")
    photo.paste(Image.open(CAT).crop((60, 0, 360, 300)).resize((360, 360)), (40, 220))
    photo.paste(Image.open(SAMPLES / "coffee.jpg").crop((100, 0, 500, 400)).resize((360, 360)), (400, 220))
    cat, coffee = (cnncli.heatmap(photo, class_=label, model=name) for label in ("Egyptian cat", "espresso"))
    assert cat.values[:, :400].sum() > 2 * cat.values[:, 400:].sum()
    assert coffee.values[:, 400:].sum() > 2 * coffee.values[:, :400].sum()
    model = timm.create_model(find_model(name).architecture, pretrained=True).eval()
    assert_agrees(cat, model, layer, photo, 285)


@pytest.mark.parametrize("size", [(451, 300), (200, 901), (97, 97)])
@pytest.mark.parametrize("name", ["vgg16", "resnet18"])
def test_crop_box_matches_network_input(name, size):
    photo, network = Image.open(CAT).resize(size), Network.from_options("classify", name)
    crop = np.asarray(photo.crop(network.get_crop_box(np.asarray(photo))).resize((224, 224)), float)
    network_input = cnncli.features(photo, model=name, layer="input")
    assert np.corrcoef(crop[..., 0].ravel(), network_input[..., 0].ravel())[0, 1] > 0.98


def test_digit_heatmap_covers_digit_and_dims_the_rest():
    heatmap = cnncli.heatmap("digit.png", model="lenet5")
    left, top, right, bottom = heatmap.seen
    crop = np.asarray(ImageOps.invert(Image.open("digit.png")).crop(heatmap.seen).resize((32, 32)), float)
    assert (
        np.corrcoef(crop.ravel(), cnncli.features("digit.png", model="lenet5", layer="input").ravel())[0, 1]
        > 0.9
    )
    assert heatmap.guess["label"] == "7" and heatmap.values.max() == 1
    rows, columns = np.nonzero(heatmap.values)  # the layer covers 20 of the input's 32 pixels
    assert max(np.ptp(rows), np.ptp(columns)) <= 21 / 32 * (bottom - top)
    run("heatmap", "digit.png", "-m", "lenet5")
    drawn = np.asarray(Image.open("digit.heatmap.png"))
    assert np.array_equal(drawn, heatmap.draw())
    assert drawn[(top + bottom) // 2, left - 20].tolist() == [102] * 3 and right < 310

    # On a GPU, PyTorch runs the same module.
    tensor = Network.from_options("classify", "lenet5").preprocess(255 - crop.astype(np.uint8))
    class_ids = np.float32([[3]])
    in_torch = TorchRuntime(load_network(find_model("lenet5"), None, True)[0], "cpu", "exact")(
        tensor, class_ids
    )
    expected, _ = compute_with_autograd(
        load_network(find_model("lenet5"), None)[0], "relu3", torch.from_numpy(tensor), 3
    )
    np.testing.assert_allclose(in_torch[1][0].clip(0), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_": "x"}, "no class 'x'"),
        (
            {"class_": "a", "labels": list("aabcdefghi")},
            r"several classes called 'a'. Choose from a \(0\), a \(1\)",
        ),
        ({"layer": "f6"}, "outputs no spatial map"),
    ],
)
def test_invalid_heatmap_options_are_rejected(options, message):
    with pytest.raises(cnncli.UsageError, match=message):
        cnncli.heatmap("digit.png", model="lenet5", **options)


@needs_download("resnet18")
def test_learned_kernel_matches_pytorch_layer(cnn):
    layer = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1
    with torch.no_grad():
        expected = layer(torch.tensor(np.asarray(Image.open(CAT))).permute(2, 0, 1).float()).permute(1, 2, 0)
    assert "this layer has --stride 2" in cnn("correlate", CAT, "-k", "resnet18:conv1", "-o", "a.npy").stderr
    np.testing.assert_allclose(np.load("a.npy")[::2, ::2], expected, atol=0.02)
    network_input = cnncli.features(CAT, model="resnet18", layer="input")
    np.testing.assert_allclose(
        cnncli.correlate(network_input, "resnet18:conv1", stride=2),
        cnncli.features(CAT, model="resnet18"),
        atol=1e-3,
    )
    gray = Image.open(CAT).convert("L")
    np.testing.assert_array_equal(
        *(cnncli.correlate(image, "resnet18:conv1") for image in (gray, gray.convert("RGB")))
    )


def test_chained_learned_kernels_reproduce_lenet(cnn, refused):
    first, second = (f"correlate -k lenet5:{name} -p valid" for name in ("c1", "c3"))
    chain = (
        f"features digit.png -m lenet5 --layer input then {first} --activation relu then pool then {second}"
    )
    run(*chain.split(), "-o", "c3.npy")
    np.testing.assert_allclose(
        np.load("c3.npy"), cnncli.features("digit.png", model="lenet5", layer="c3"), atol=1e-5
    )

    layer, printed = load_network(find_model("lenet5"), None)[0].c1, cnn("kernels", "lenet5:c1").text
    rows = [line.split() for line in printed.splitlines() if line and "filter" not in line]
    np.testing.assert_array_equal(np.float32(rows), layer.weight.reshape(30, 5))
    assert np.float32(printed.splitlines()[0].split()[-1]) == layer.bias[0]
    run("kernels", "lenet5:c1", "-o", "k.npy")
    np.testing.assert_array_equal(np.load("k.npy"), layer.weight)
    assert "Its first convolution is c1" in refused("kernels", "lenet5:output", status=2)
    assert "Did you mean lenet5" in refused("correlate", "digit.png", "-k", "lenet:c1", status=2)
    assert "Did you mean gaussian" in refused("correlate", "digit.png", "-k", "gausian:2.5", status=2)


def test_grouped_onnx_kernel_matches_pytorch():
    layer = torch.nn.Conv2d(4, 6, (3, 2), stride=2, padding=(2, 1), dilation=2, groups=2)
    image = torch.randn(1, 4, 11, 12)
    torch.onnx.export(layer, image, "m.onnx", dynamo=False)
    actual = cnncli.correlate(
        image[0].permute(1, 2, 0), "m.onnx:/Conv", stride=2, padding=(2, 1), dilation=2, bias=1
    )
    np.testing.assert_allclose(actual, layer(image)[0].permute(1, 2, 0).detach() + 1, atol=1e-5)


def test_other_layers_reuse_converted_graph(cnn):
    cnncli.features("digit.png", model="lenet5")
    before = sorted(get_cache_directory().glob("models/lenet5*"))  # other workers convert other models
    for layer in ("s2", "c3", "output"):
        result = cnn("features", "digit.png", "-m", "lenet5", "--layer", layer, python=["-X", "importtime"])
        assert " torch\n" not in result.stderr
    assert sorted(get_cache_directory().glob("models/lenet5*")) == before


def test_top_and_channels_select_feature_maps(refused):
    maps = cnncli.features("digit.png", model="lenet5", layer="c3")
    order = np.argsort(-np.linalg.norm(maps.clip(0), axis=(0, 1)))[:3]
    options = {"model": "lenet5", "layer": "c3"}
    np.testing.assert_array_equal(cnncli.features("digit.png", top=3, **options), maps[..., order])
    selected = cnncli.features("digit.png", channels=[7, 0], activation="relu", **options)
    np.testing.assert_array_equal(selected, maps[..., [7, 0]].clip(0))
    assert cnncli.run("features", "digit.png", "f.svg", top=3, **options)[0]["channels"] == order.tolist()
    assert {*map(str, order), "lenet5: c3"} < set(read_svg_texts("f.svg"))
    assert "from 0 to 5" in refused("features", "digit.png", "-m", "lenet5", "--channels", "6", status=2)


def test_all_frames_use_top_channels_of_first_frame():
    seven = Image.open("digit.png")
    seven.save(
        "v.tif", save_all=True, append_images=[seven.rotate(angle, fillcolor=255) for angle in (60, 90)]
    )
    lines = cnncli.run("features", "v.tif", "out/", model="lenet5", layer="c3", top=4)
    assert len(lines) == 3 and len({tuple(line["channels"]) for line in lines}) == 1


def test_classify_writes_figure_and_fits_narrow_terminal(cnn):
    assert cnn("classify", "digit.png", "-m", "lenet5", "-o", "f.svg").text.split()[1] == "7"
    assert read_svg_texts("f.svg")[:4] == [
        "digit.png",
        "the network sees the framed part",
        "classes, by lenet5",
        "7",
    ]

    with open("labels.txt", "w") as file:
        file.writelines(f"digit {id}, a second name, a third and much longer name\n" for id in range(10))
    terminal, child_end = pty.openpty()
    command = [*COMMAND, "classify", "digit.png", "-m", "lenet5", "--labels", "labels.txt"]
    subprocess.run(command, stdout=child_end, env=os.environ | {"COLUMNS": "60"}, check=True)
    lines = os.read(terminal, 9999).decode().splitlines()
    assert lines[1].endswith("digit 7, a second name") and max(map(len, lines)) <= 60


def test_channel_indices_are_preserved_in_chains_and_vectors():
    stages = [("features", {"model": "lenet5", "layer": "c3", "channels": [13, 9]}), "pool"]
    cnncli.run(stages, "digit.png", "f.svg")
    assert [text for text in read_svg_texts("f.svg") if text in ("13", "9")] == ["13", "9"] * 2
    scores, best = (
        cnncli.features("digit.png", model="lenet5", layer="output", top=top) for top in (None, 1)
    )
    assert best.channels == (7,) and best.tolist() == [[scores.max()]]
