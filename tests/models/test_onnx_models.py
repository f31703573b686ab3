import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from conftest import SAMPLES
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

from cnncli.core import strips
from cnncli.models.tasks.segmentation import upsample_argmax

CAT = SAMPLES / "cat.jpg"
COLORS = PLAIN + 'labels = ["red", "green", "blue"]\n'


def save_red_blue_image(name):
    image = np.zeros((80, 120, 3), np.uint8)
    image[:, :30, 0] = image[:, 30:, 2] = 255
    Image.fromarray(image).save(name)


def test_segment_writes_mask_of_class_ids(cnn):
    save_red_blue_image("in.png")
    run = cnn("segment", "in.png", "-m", save_pointwise_model("colors", np.eye(3), COLORS), "--json")
    mask = Image.open("in.segment.png")
    assert mask.mode == "P"
    np.testing.assert_array_equal(mask, np.tile([0] * 30 + [2] * 90, (80, 1)))  # and no 1 between them
    assert json.loads(run.text)["classes"] == [
        {"id": 2, "label": "blue", "share": 0.75},
        {"id": 0, "label": "red", "share": 0.25},
    ]
    assert "75.0%  blue" in run.stderr


def test_float_tiff_and_png_have_same_mask(cnn):
    Image.open(CAT).save("a.png")
    tifffile.imwrite("b.tif", np.asarray(Image.open(CAT), np.float32) / 255, photometric="rgb")
    cnn(
        "segment",
        "a.png",
        "b.tif",
        "-m",
        save_pointwise_model("m", np.diag([1, 1.3, 1.7]), PLAIN),
        "--format",
        "npy",
    )
    assert len(np.unique(np.load("a.segment.npy"))) > 1
    np.testing.assert_array_equal(np.load("a.segment.npy"), np.load("b.segment.npy"))


def test_jpeg_mask_output_is_rejected(refused):
    assert "PNG" in refused("segment", CAT, "-o", "mask.jpg", status=2)


def test_the_model_is_never_replaced(refused):
    model = save_pointwise_model("m", np.eye(3), PLAIN)
    assert "never replaced" in refused("segment", CAT, "-m", model, "-o", model, "--format", "png", status=2)


@pytest.mark.parametrize("seed", range(40))
def test_upsample_argmax_agrees_with_torch(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(strips, "STRIP_VALUES", int(rng.integers(1, 900)))
    logits = rng.normal(size=(rng.choice([2, 21, 300]), *rng.choice([1, 2, 5, 20], 2))).astype(np.float32)
    sizes = [tuple(map(int, rng.choice([1, 3, 10, 47], 2)))]
    if seed % 2:
        sizes.insert(0, (8 * logits.shape[1] - 3, 8 * logits.shape[2] - 1))
    scores = torch.from_numpy(logits)[None]
    for size in sizes:
        scores = torch.nn.functional.interpolate(scores, size, mode="bilinear")
    selected = np.take_along_axis(scores[0].numpy(), upsample_argmax(logits, sizes)[None], 0)[0]
    np.testing.assert_allclose(selected, scores[0].amax(0), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["depth", "inverse-depth"])
def test_depth_is_exact_and_near_is_bright(cnn, kind):
    save_red_blue_image("in.png")
    description = f'size = [80, 120]\nmean = [0.5, 0, 0]\nstd = [0.25, 1, 1]\noutput = "{kind}"'
    model = save_pointwise_model("m", [1, 0, 7], description)
    assert json.loads(cnn("depth", "in.png", "-m", model, "-o", "out.npy", "--json").text)["kind"] == kind
    np.testing.assert_allclose(np.load("out.npy"), np.tile([2] * 30 + [5] * 90, (80, 1)), atol=1e-6)
    cnn("depth", "in.png", "-m", model)
    gray = np.asarray(Image.open("in.depth.png").convert("L"))
    assert (gray[0, 0] > gray[0, -1]) == (kind == "depth")


def test_16_bit_output_preserves_1000_depth_levels(cnn):
    steps = np.arange(1000)
    Image.fromarray(np.stack([steps // 250, steps % 250, 0 * steps], -1)[None].astype(np.uint8)).save(
        "in.png"
    )
    model = save_pointwise_model("m", [250 * 255, 255, 0], PLAIN + 'output = "depth"')
    cnn("depth", "in.png", "-m", model, "--size", "native", "--bits", "16")
    cnn("depth", "in.png", "-m", model, "--size", "native", "--format", "npy")
    assert len(np.unique(Image.open("in.depth.png"))) == 1000
    np.testing.assert_allclose(np.load("in.depth.npy")[0], steps, atol=2e-4, rtol=0)


def test_missing_description_error_includes_template(cnn):
    model = save_pointwise_model("m", [1, 1, 1], "")
    Path("m.toml").unlink()
    message, *template = cnn("depth", CAT, "-m", model, status=1).stderr.splitlines()
    assert "m.toml must specify size, mean, std, output" in message
    Path("m.toml").write_text("\ufeff" + "\r\n".join(template))
    cnn("depth", CAT, "-m", model)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("size = [8, 12", "not valid TOML"),
        (PLAIN + "lables = []", "unknown key 'lables'"),
        (PLAIN.replace("[0, 0, 0]", "[123.7, 116.3, 103.5]"), "by 255"),
        (PLAIN.replace("[1, 1, 1]", "[1, 0, 1]"), "std must be"),
        (PLAIN + 'labels = ["one"]', "3 classes, but has 1 labels"),
        (PLAIN.replace("[8, 12]", "[12, 8]"), "expects input of shape"),
    ],
)
def test_invalid_description_is_rejected(refused, description, message):
    assert message in refused(
        "segment", CAT, "-m", save_pointwise_model("m", np.eye(3), description, size=(8, 12))
    )


def test_invalid_model_is_rejected(refused):
    assert "no such model file" in refused("segment", CAT, "-m", "gone.onnx")
    assert "a single map" in refused(
        "depth", CAT, "-m", save_pointwise_model("m", np.eye(3), PLAIN + 'output = "depth"')
    )
    for content in (b"", Path("m.onnx").read_bytes()[:60]):
        Path("m.onnx").write_bytes(content)
        assert "m.onnx" in refused("segment", CAT, CAT.with_name("coffee.jpg"), "-m", "m.onnx", "-o", "out")
    assert "Did you mean deeplabv3-resnet50" in refused("segment", CAT, "-m", "deeplabv3_resnet50", status=2)


@pytest.mark.parametrize(
    ("photo", "expected"),
    [("horse_and_rider.jpg", {"horse": 0.1, "person": 0.03}), ("football.jpg", {"person": 0.15})],
)
def test_the_trained_model_finds_the_objects(cnn, data, photo, expected):
    model = data / "models" / "deeplabv3_mnv2_voc_257.onnx"
    record = json.loads(cnn("segment", data / "images" / "photos" / photo, "-m", model, "--json").text)
    fractions = {entry["label"]: entry["share"] for entry in record["classes"]}
    assert all(fractions[label] > minimum for label, minimum in expected.items())
    assert sum(fractions[label] for label in ["background", *expected]) > 0.99


def test_views_and_classes_render_expected_pixels(cnn):
    save_red_blue_image("in.png")
    photo = np.asarray(Image.open("in.png"))
    segment = (
        "segment",
        "in.png",
        "-m",
        save_pointwise_model("m", np.eye(3), COLORS.replace("red", "background")),
    )
    cnn(*segment, "--classes", "Blue", "--classes", "1,green", "-o", "mask.png")
    np.testing.assert_array_equal(Image.open("mask.png"), photo[..., 2])

    cnn(*segment, "--view", "cutout", "-o", "cutout.png")
    cutout = np.asarray(Image.open("cutout.png"))
    assert not cutout[:, :30].any()
    assert (cutout[:, 30:] == (0, 0, 255, 255)).all()

    cnn(*segment, "--view", "overlay", "-o", "overlay.png")
    cnn(*segment, "--view", "overlay", "-o", "overlay.jpg")
    overlay = np.asarray(Image.open("overlay.png"))
    assert overlay[-1, 0].tolist() == [255, 0, 0]
    assert overlay[-1, -1].tolist() == [38, 130, 98]  # half the photo's gray, 29, and half of 2ee6a6


def test_invalid_views_and_classes_are_rejected(refused):
    assert "-m upernet-ade20k" in refused("segment", CAT, "--classes", "road", status=2)
    assert "Did you mean person" in refused("segment", CAT, "--classes", "car,persons", status=2)
    assert "transparency" in refused("segment", CAT, "--view", "cutout", "-o", "a.jpg", status=2)
    assert "--classes" in refused("segment", CAT, "--view", "cutout", "-m", "upernet-ade20k", status=2)
    assert "cnn depth" in refused("segment", CAT, "-m", "midas-small", status=2)


def test_depth_files_embed_their_description(cnn):
    model = save_pointwise_model("m", [1, 1, 1], PLAIN + 'output = "inverse-depth"')
    cnn("depth", CAT, "-m", model, "--bits", "16")
    cnn("depth", CAT, "-m", model, "-o", "out.tif")
    assert "larger is nearer" in Image.open("cat.depth.png").text["Description"]
    assert "larger is nearer" in Image.open("out.tif").tag_v2[270]


def test_onnx_classifier_outputs_probabilities_and_features(cnn):
    Image.new("RGB", (5, 5), (255, 0, 51)).save("in.png")
    model = save_pointwise_model(
        "m", np.eye(3) * 2, COLORS.replace("[8, 12]", "[1, 1]").replace("green", "a\\tb")
    )
    rows = [line.split("\t") for line in cnn("classify", "in.png", "-m", model).text.splitlines()]
    assert [row[:2] for row in rows] == [["in.png", "red"], ["in.png", "blue"], ["in.png", "a\\tb"]]
    expected = torch.tensor([2, 0.4, 0]).softmax(0)
    np.testing.assert_allclose([float(row[2]) for row in rows], expected, atol=1e-6)
    cnn("features", "in.png", "-m", model, "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), [[2, 0, 0.4]], atol=1e-6)


def test_concurrent_first_inferences_do_not_deadlock(cnn):
    models = [str(save_pointwise_model(name, np.eye(3), PLAIN)) for name in "ab"]
    script = f"""
import sys, threading, numpy, cnncli.models.network as n
sys.setswitchinterval(1e-6)
networks = [n.Network.from_options("segment", model) for model in {models}]
runs = [network.load().run._load_openvino(False, "result") for network in networks]
for run in runs:
    run._get_requests(None)
start = threading.Barrier(2)
for run in runs:
    work = lambda run=run: (start.wait(), print(str(run(numpy.ones((1, 3, 8, 12), "f"))[0].shape)))
    threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=20).count(b"(1, 3, 8, 12)") == 2
