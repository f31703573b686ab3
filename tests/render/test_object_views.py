"""Cutouts, blurs, crops and probabilities, with a segmenter whose classes are an image's colors."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLES, list_files, read_contents
from onnx_models import save_pointwise_model
from PIL import Image
from scipy.special import softmax
from stand_ins import save_small_detector

import cnncli

pytestmark = pytest.mark.usefixtures("in_empty_directory")
RED, GREEN, BLUE = (200, 30, 30), (30, 200, 30), (30, 30, 200)
DESCRIPTION = 'size = [60, 80]\nmean = 0\nstd = 1\noutput = "logits"\n'


def save_scene(path, has_second_green=True):
    pixels = np.full((60, 80, 3), RED)
    pixels[10:30, 10:40], pixels[40:50, 10:20] = GREEN, BLUE
    pixels[40:55, 50:70] = GREEN if has_second_green else RED
    pixels = np.uint8(pixels + np.random.default_rng(0).integers(-20, 20, pixels.shape))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


@pytest.fixture
def segment():
    return (
        "segment",
        "-m",
        save_pointwise_model("m", np.eye(3), DESCRIPTION + 'labels = ["background", "leaf", "sky"]'),
    )


def read_pixels(path):
    return np.asarray(Image.open(path))


def test_cutout_is_trimmed_filled_and_leaks_no_background(cnn, segment):
    scene = save_scene("a.png")
    cutout = *segment, "a.png", "--view", "cutout", "--classes", "sky"
    cnn(*cutout, "-o", "whole.png")
    whole = read_pixels("whole.png")
    assert (whole[40:50, 10:20, 3] == 255).all() and whole.any(axis=2).sum() == 100
    cnn(*cutout, "--trim", "-o", "trimmed.png")
    assert np.array_equal(read_pixels("trimmed.png")[..., :3], scene[40:50, 10:20])
    cnn(*cutout, "--background", "#00ff00", "-o", "filled.ppm")
    expected = np.where(whole[..., 3:], scene, (0, 255, 0))
    assert np.array_equal(read_pixels("filled.ppm"), expected)


def test_cutout_alpha_is_the_coverage_of_a_soft_edge(segment):
    coverage = np.clip((np.arange(80) - 38.5) / 4, 0, 1)[None, :, None].repeat(60, axis=0)
    image = np.uint8(coverage * GREEN + (1 - coverage) * RED)
    alpha = np.asarray(cnncli.segment(image, model="m.onnx").draw(view="cutout"))[30, :, 3]
    assert not alpha[:39].any() and (alpha[43:] == 255).all()
    assert 0 < alpha[40] < 128 < alpha[41] < 255


def test_blur_covers_the_objects_and_a_margin_or_the_rest(cnn, segment):
    scene = save_scene("a.png").astype(int)
    command = *segment, "a.png", "--view", "blur", "--classes", "leaf"
    cnn(*command, "-o", "blurred.png")
    cnn(*command, "--invert", "-o", "inverted.png")
    blurred, inverted = (read_pixels(name).astype(int) for name in ("blurred.png", "inverted.png"))

    def measure_detail(pixels):
        return abs(np.diff(pixels, 2, axis=1)).mean()

    assert measure_detail(blurred[8:32, 8:42]) < measure_detail(scene[8:32, 8:42]) / 15
    assert np.array_equal(blurred[40:, :40], scene[40:, :40])
    assert np.array_equal(inverted[12:28, 12:38], scene[12:28, 12:38])
    assert measure_detail(inverted[:8]) < measure_detail(scene[:8]) / 15
    assert abs(inverted[:8, :, 1].mean() - RED[1]) < 2  # the leaf does not glow


def test_crops_are_replaced_resumed_and_protected(cnn, segment):
    scene = save_scene("in/a.png")
    Image.new("RGB", (80, 60), RED).save("in/empty.png")
    command = *segment, "in", "--view", "crops", "-o", "out/"
    lines = [json.loads(line) for line in cnn(*command, "--json").text.splitlines()]
    assert [(line["output"], line["crops"]) for line in lines] == [("out/a/", 3), ("out/empty/", 0)]
    assert list_files("out/a") == [".crops.json", "leaf-1.png", "leaf-2.png", "sky-1.png"]
    assert np.array_equal(read_pixels("out/a/leaf-2.png")[..., :3], scene[40:55, 50:70])
    expected = read_contents("out")
    assert "2 kept" in cnn(*command, "--resume").stderr
    shutil.rmtree("out/a")
    cnn(*command, "--resume")
    assert read_contents("out") == expected

    save_scene("in/a.png", has_second_green=False)
    Path("out/a/mine-1.png").write_text("the user's")
    Path("out/a/sky-1.png").write_text("edited")
    assert "sky-1.png" in cnn(*command, status=1).stderr
    assert Path("out/a/leaf-2.png").exists()
    cnn(*command, "--resume")
    assert list_files("out/a") == [".crops.json", "leaf-1.png", "mine-1.png", "sky-1.png"]
    assert Path("out/a/sky-1.png").read_text() == "edited"


def test_crop_is_never_written_over_an_input(cnn, refused, segment):
    save_scene("a.png")
    save_scene("out/a/leaf-1.png")
    assert "leaf-1.png" in refused(
        *segment, "a.png", "out/a/leaf-1.png", "--view", "crops", "-o", "out/", "--force", status=2
    )


def test_only_earlier_crops_are_deleted(cnn, segment):
    save_scene("in/scan-1.png")
    save_scene("res.png")
    cnn(*segment, "in", "-o", "res/")
    cnn(*segment, "res.png", "--view", "crops", "--force")
    assert os.path.exists("res/scan-1.png")


def test_crop_directory_is_never_an_input_or_a_parent(cnn, segment):
    for name in ("a.png", "a.bmp", "...png"):
        Image.fromarray(save_scene("scene.png")).save(name, "png")
    cnn(*segment, "a.png", "a.bmp", "./...png", "--view", "crops", "--classes", "sky")
    directories = {os.path.dirname(name) for name in list_files() if name.endswith("sky-1.png")}
    assert directories == {"a.png.crops", "a.bmp.crops", "...crops"}


def test_crops_of_a_video_and_of_a_pipe(cnn, ffmpeg, segment):
    save_scene("a.png")
    ffmpeg("-loop", 1, "-i", "a.png", "-frames:v", 2, "v.mp4")
    command = *segment, "--view", "crops", "--classes", "sky"
    assert "wrote v/ (2 crops)" in cnn(*command, "v.mp4").stderr
    assert [name for name in list_files("v") if name.endswith(".png")] == [
        "000000/sky-1.png",
        "000001/sky-1.png",
    ]
    assert "kept" in cnn(*command, "v.mp4", "--resume").stderr
    cnn(*command, "v.mp4", "--every", 2)
    assert list_files("v/000001") == []
    cnn(*command, "--format", "jpg", "--margin", "50%", stdin=Path("a.png").read_bytes())
    assert Image.open("stdin/sky-1.jpg").size == (20, 20)


def test_label_never_becomes_a_path(cnn, segment):
    save_scene("a.png")
    cnn(*segment, "a.png", "--labels", "background,../x,.._X", "--view", "crops", "-o", "out/")
    assert [name for name in list_files() if "-" in name] == [
        "out/a/_._X-3.png",
        "out/a/_._x-1.png",
        "out/a/_._x-2.png",
    ]


@pytest.mark.slow
def test_views_of_a_detector_use_its_boxes(cnn):
    photo = cnncli.read_image(SAMPLES / "cat.jpg")
    objects = cnncli.detect(photo, model=save_small_detector("Detr", "detr"), min_score=0.1)
    objects[:] = [{"id": 1, "label": "cat", "score": 0.5, "box": [100.0, 50.0, 200.0, 90.0]}]
    assert np.array_equal(objects.crops(margin=10)["cat-1"], photo[46:94, 90:210])
    assert np.array_equal(objects.draw(view="cutout", trim=True, background="white"), photo[50:90, 100:200])
    is_changed = (np.asarray(objects.draw(view="blur")) != photo).any(axis=2)
    assert is_changed[48:92, 98:202].mean() > 0.99 and not is_changed[110:].any()


def test_soft_gives_the_softmax(cnn, segment):
    expected = softmax(save_scene("a.png") / 255, axis=2)
    np.testing.assert_allclose(cnncli.segment("a.png", model="m.onnx", soft=True), expected, atol=1e-6)
    cnn(*segment, "a.png", "--soft", "--classes", "leaf,sky", "-o", "p.npy")
    np.testing.assert_allclose(np.load("p.npy"), expected[..., 1:].sum(axis=2), atol=1e-6)
    cnn(*segment, "a.png", "--soft", "--classes", "sky", "-o", "p.png")
    np.testing.assert_allclose(read_pixels("p.png"), 255 * expected[..., 2], atol=0.51)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--trim", "--trim is for --view cutout"),
        ("--view cutout --invert", "--invert is for --view blur"),
        ("--view cutout --background nocolor", "expected a color"),
        ("--view crops --margin -3", "expected a percentage"),
        ("--view crops -o x.png", "crops need a directory"),
        ("--view cutout --trim -o x.mp4", "another size"),
        ("--view cutout -o x.jpg", "--background"),
        ("--min-score 0.5", "is a segmenter"),
        ("--soft --view overlay", "needs segment"),
    ],
)
def test_invalid_view_options(refused, segment, options, message):
    save_scene("a.png")
    assert message in refused(*segment, "a.png", *options.split(), status=2)
    assert not os.path.exists("a")
