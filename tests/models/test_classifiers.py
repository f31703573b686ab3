import contextlib
import json
import os
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from conftest import SAMPLES, list_files, needs_download
from PIL import Image, ImageDraw, ImageFont, ImageOps
from stand_ins import calibrate_batch_norm

import cnncli
from cnncli.core import cache
from cnncli.models.bundled import load_bundled_network
from cnncli.models.catalog import CATALOG
from cnncli.models.model import Local
from cnncli.models.preprocessing.tensors import to_tensor
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.sources import checkpoints
from cnncli.models.sources.lookup import find_model

CAT = SAMPLES / "cat.jpg"


def preprocess_with_timm(model, photo):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None]


def assert_same_predictions(predictions, model, photo):
    with torch.no_grad():
        expected = model(preprocess_with_timm(model, photo))[0].softmax(0)
    assert predictions[0]["id"] == expected.argmax()
    for prediction in predictions:
        assert prediction["probability"] == pytest.approx(expected[prediction["id"]].item(), rel=0.01)


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    torch.manual_seed(0)
    model = calibrate_batch_norm(timm.create_model("resnet18.a1_in1k"))
    torch.save(model.state_dict(), file := tmp_path_factory.mktemp("weights") / "resnet18.pth")
    return model, {"model": "resnet18", "weights": file}


@pytest.mark.parametrize("name", ["vgg16", "resnet18", "resnet50", "timm:convnext_tiny.in12k_ft_in1k_384"])
@pytest.mark.parametrize("photo_size", [(451, 300), (333, 1001), (97, 97), (1500, 211)])
def test_preprocessing_matches_timm(name, photo_size):
    record, photo = find_model(name), Image.open(CAT).resize(photo_size)
    settings = timm.data.resolve_data_config(
        pretrained_cfg=timm.get_pretrained_cfg(record.architecture).to_dict()
    )
    expected = timm.data.create_transform(**settings)(photo).numpy()
    actual = to_tensor(np.asarray(photo), record.preprocess_config, record.preprocess_config.size)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_every_timm_record_has_timms_preprocessing(monkeypatch):
    monkeypatch.setattr(cache, "get_or_compute_json", lambda _, compute: compute())
    names = timm.list_pretrained()
    monkeypatch.setattr(timm, "list_pretrained", lambda: names)
    records = {record.preprocess_config: record for record in (find_model(f"timm:{name}") for name in names)}
    assert len(records) > 50
    for preprocess_config, record in records.items():
        published = timm.get_pretrained_cfg(record.architecture).to_dict()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=published))
        for photo in (Image.open(CAT), Image.open(CAT).resize((333, 801))):
            actual = to_tensor(np.asarray(photo), preprocess_config, preprocess_config.size)[0]
            assert abs(actual - transform(photo).numpy()).max() < 1e-4, record.name


def test_timm_model_downloads_from_url(tmp_path, monkeypatch):
    model, record = timm.create_model("legacy_seresnet18").eval(), find_model("timm:legacy_seresnet18")
    assert find_model("timm:gcvit_tiny.in1k").source.url == timm.get_pretrained_cfg("gcvit_tiny.in1k").url
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        torch.hub, "download_url_to_file", lambda _, file, *__: torch.save(model.state_dict(), file)
    )
    monkeypatch.setattr(checkpoints, "compute_digest", lambda _: "4bb0ce65")  # as in the real file's name
    assert record.source.url == model.pretrained_cfg["url"]
    assert_same_predictions(cnncli.classify(Image.open(CAT), model=record.name), model, Image.open(CAT))


@pytest.mark.slow
def test_timm_model_without_head_needs_classifier_weights(tmp_path):
    photo = Image.open(CAT)
    for name in ("vit_small_patch14_dinov2", "vit_base_patch32_clip_224.openai", "resmlp_12_224.fb_dino"):
        with pytest.raises(cnncli.UsageError, match="has no classifier"):
            cnncli.classify(photo, model=f"timm:{name}")
    name = "mobilenetv4_conv_small.e2400_r224_in1k"
    assert find_model(f"timm:{name}").has_classes

    name = "convnextv2_atto.fcmae"
    for classes in (0, 4):
        torch.save(timm.create_model(name, num_classes=classes).state_dict(), tmp_path / f"{classes}.pth")
    assert cnncli.features(photo, model=f"timm:{name}", weights=tmp_path / "0.pth").shape == (56, 56, 40)
    with pytest.raises(cnncli.UsageError, match="has no classifier"):
        cnncli.classify(photo, model=f"timm:{name}", weights=tmp_path / "0.pth")
    assert len(cnncli.classify(photo, model=f"timm:{name}", weights=tmp_path / "4.pth")) == 4


def test_classifier_agrees_with_timm(resnet18):
    model, options = resnet18
    predictions = cnncli.classify(Image.open(CAT), top=1000, **options)
    assert_same_predictions(predictions, model, Image.open(CAT))
    assert {prediction["id"]: prediction["label"] for prediction in predictions}[285] == "Egyptian cat"


@pytest.mark.parametrize(
    ("layer", "module"), [(None, "conv1"), ("layer2.0.bn1", "layer2.0.bn1"), ("fc", "fc")]
)
def test_features_are_the_layers_output(resnet18, layer, module):
    model, options = resnet18
    outputs = []
    with (
        model.get_submodule(module).register_forward_hook(lambda *call: outputs.append(call[2].clone())),
        torch.no_grad(),
    ):
        model(preprocess_with_timm(model, Image.open(CAT)))
    expected = outputs[0][0].permute(1, 2, 0) if outputs[0].ndim == 4 else outputs[0]
    np.testing.assert_allclose(
        cnncli.features(Image.open(CAT), layer=layer, **options), expected, atol=1e-4, rtol=0
    )


def test_timm_model_outside_catalog_loads(tmp_path):
    model = timm.create_model("test_vit").eval()
    torch.save(model.state_dict(), tmp_path / "vit.pth")
    predictions = cnncli.classify(Image.open(CAT), model="timm:test_vit", weights=tmp_path / "vit.pth")
    assert_same_predictions(predictions, model, Image.open(CAT))
    with pytest.raises(cnncli.UsageError, match="Did you mean timm:resnet"):
        find_model("timm:resnet5O.a1_in1k")


@pytest.mark.slow
def test_torchvisions_vgg_checkpoint_loads_and_has_the_papers_layer_names(tmp_path):
    upstream = torchvision.models.vgg16().eval()
    torch.save(upstream.state_dict(), tmp_path / "vgg.pth")
    record = replace(find_model("vgg16"), source=Local(str(tmp_path / "vgg.pth")))
    image = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        torch.testing.assert_close(load_network(record, "conv2_1")[0](image), upstream.features[:6](image))
        torch.testing.assert_close(load_network(record, "fc8")[0](image), upstream(image))
    os.remove(tmp_path / "vgg.pth")


def draw_digit(digit, size, font_size, center, color, background):
    page = Image.new("RGB", size, background)
    ImageDraw.Draw(page).text(center, str(digit), color, ImageFont.load_default(font_size), anchor="mm")
    return page


@pytest.mark.parametrize(
    "style",
    [
        ((28, 28), 24, (14, 14), "white", "black"),
        ((640, 480), 150, (120, 330), "navy", (240, 235, 220)),
        ((1500, 2000), 1400, (800, 900), (255, 255, 160), (30, 70, 40)),
    ],
)
@pytest.mark.sampled(3)
def test_lenet5_classifies_printed_digits(style):
    predicted = [
        cnncli.classify(draw_digit(digit, *style), model="lenet5", top=1)[0]["label"] for digit in range(10)
    ]
    assert predicted == list("0123456789")


def test_bundled_lenet5_needs_no_conversion_and_matches_its_weights(cnn, monkeypatch, tmp_path):
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path / "empty"))
    ImageDraw.Draw(digit := Image.new("L", (28, 28))).line((14, 4, 12, 24), 255, 3)
    digit.save("a.png")
    assert " torch\n" not in cnn("classify", "a.png", "-m", "lenet5", python=["-X", "importtime"]).stderr
    noise = np.random.default_rng(0).random((1, 1, 32, 32), np.float32)
    expected = load_network(find_model("lenet5"), None)[0](torch.from_numpy(noise))
    assert np.allclose(load_bundled_network("lenet5")(noise)[0], expected, atol=1e-4)


def test_lenet5_classifies_thin_stroke_under_uneven_illumination():
    page = Image.new("L", (1200, 900), 230)
    ImageDraw.Draw(page).line([(700, 200), (950, 190), (800, 620)], 70, 4)
    ImageDraw.Draw(page).ellipse((100, 800, 104, 804), 60)  # noise
    lit = np.asarray(page) * np.linspace(0.55, 1, 1200) + np.random.default_rng(0).normal(0, 3, (900, 1200))
    assert cnncli.classify(lit.clip(0, 255).astype(np.uint8), model="lenet5")[0]["label"] == "7"


def classify_digit(image):
    """Return the predicted digit, or None if the image is rejected."""
    with contextlib.suppress(cnncli.InputError):
        return cnncli.classify(image, model="lenet5", top=1)[0]["id"]


@pytest.mark.parametrize("style", [((64, 40), 24, (32, 20)), ((640, 480), 150, (320, 230))])
@pytest.mark.parametrize("text", ["42", "11", "2024", "3.5", "hello"])
def test_lenet5_refuses_more_than_one_digit(text, style):
    with pytest.raises(cnncli.InputError, match="not one digit"):
        cnncli.classify(draw_digit(text, *style, "black", "white"), model="lenet5")


@pytest.mark.slow
def test_lenet5_rejects_photos_but_extracts_their_features(data):
    for photo in map(Image.open, [*SAMPLES.glob("*.jpg"), *data.glob("images/photos/*.jpg")]):
        with pytest.raises(cnncli.InputError, match="not one digit"):
            cnncli.classify(photo, model="lenet5")
        assert cnncli.features(photo, model="lenet5").shape == (28, 28, 6)


@pytest.mark.slow
def test_lenet5_error_rate_on_mnist(data):
    mnist = np.load(data / "mnist" / "mnist.npz")
    images, labels = mnist["test_images"], mnist["test_labels"]
    predicted = np.array([classify_digit(image) for image in images])
    assert (predicted != labels).mean() <= 0.005

    error_count = 0
    for image, label in zip(images[:200], labels, strict=False):  # large, dark on light, off center
        page = ImageOps.expand(Image.fromarray(255 - image).resize((190, 190)), (10, 150, 240, 30), 255)
        error_count += classify_digit(page) != label
    assert error_count <= 3


def test_classify_and_features_commands_run_lenet5(cnn, refused):
    draw_digit(4, (90, 60), 50, (30, 30), "black", "white").save("four.png")
    Image.new("L", (9, 9), 200).save("blank.png")
    run = cnn("classify", "four.png", "blank.png", "-m", "lenet5", "--json", "--top", "10", status=1)
    four, blank = map(json.loads, run.text.splitlines())
    assert (set(four), four["top"][0]["label"]) == ({"input", "top"}, "4")
    assert sum(prediction["probability"] for prediction in four["top"]) == pytest.approx(1)
    assert "blank" in blank["error"]
    assert list_files() == ["blank.png", "four.png"]

    cnn("features", "four.png", "-m", "lenet5", "--layer", "s4", "-o", "maps.npy")
    assert np.load("maps.npy").shape == (5, 5, 16)
    assert "no such layer" in refused("features", "four.png", "-m", "lenet5", "--layer", "c9", status=2)
    assert (
        sum(weight.numel() for weight in load_network(find_model("lenet5"), None)[0].parameters()) == 61_706
    )


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(model, marks=needs_download(model.name), id=model.name)
        for model in CATALOG
        # These have tests of their own.
        if model.name
        not in ("lenet5", "dpt-large", "detr-resnet50", "dinov2-small", "owlvit-base", "sam2-tiny")
    ],
)
def test_published_checkpoint_predicts_correctly(record):
    if record.task == "classify":
        predictions = cnncli.classify(Image.open(CAT), model=record.name)
        assert "cat" in predictions[0]["label"]
        assert_same_predictions(
            predictions, timm.create_model(record.architecture, pretrained=True).eval(), Image.open(CAT)
        )
    elif record.task == "segment":
        result = cnncli.segment(Image.open(SAMPLES / "astronaut.jpg"), model=record.name)
        assert result.labels[result.ids[120, 220]] == "person"  # her face
    else:
        depth = cnncli.depth(Image.open(SAMPLES / "astronaut.jpg"), model=record.name).values
        assert depth[300:400, 150:250].mean() > depth[20:100, 300:340].mean()  # she is nearer than the wall


@pytest.mark.parametrize("clutter", ["desk", "strip", "rules", "box", "shadow"])
@pytest.mark.sampled(5)
def test_lenet5_ignores_background_clutter(clutter):
    predicted = []
    for digit in range(10):
        page = draw_digit(digit, (600, 500), 190, (340, 230), "black", (235, 235, 235))
        draw = ImageDraw.Draw(page)
        if clutter == "desk":
            draw.rectangle((0, 0, 599, 499), outline=(90, 60, 40), width=50)
        elif clutter == "strip":
            draw.rectangle((0, 0, 12, 499), "black")
        elif clutter == "box":
            draw.rectangle((230, 110, 450, 350), outline="black", width=4)
        for top in range(20, 500, 60) if clutter == "rules" else ():
            draw.line((0, top, 599, top), (120, 140, 200), 2)
        light = 1 - 0.6 * np.exp(-(np.hypot(*np.mgrid[:500, :600]) ** 2) / 200**2) * (clutter == "shadow")
        predicted.append(cnncli.classify(np.uint8(page * light[..., None]), model="lenet5", top=1)[0]["id"])
    assert predicted == list(range(10))
