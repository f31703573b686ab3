"""`train`, on a tiny random backbone and on the real one. The strokes and points here are model-labelled."""

import functools
import itertools
import json
import os
import re
import signal
import subprocess
import tomllib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import skimage.data
import torch
import transformers
from conftest import COMMAND, SAMPLES, needs_download, read_contents, read_recipe
from PIL import Image, ImageDraw

import cnncli
from cnncli.datasets.pairs import Pair
from cnncli.masks.labels import LabelOptions
from cnncli.models.network import Network
from cnncli.models.onnx.description import read_signature
from cnncli.models.preprocessing.config import PreprocessConfig
from cnncli.models.pytorch.adapters import onnx as onnx_adapter
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.pytorch.dinov2 import Tokens
from cnncli.models.pytorch.trained.guided_filter import EPSILON, RADIUS, apply_guided_filter
from cnncli.models.sources.lookup import find_model
from cnncli.training import distill, loop, segment, student_fit, tiles
from cnncli.training.examples import read_examples

COLORS = np.array([(40, 130, 50), (120, 120, 130), (220, 180, 40)])
SIZE = (84, 60)


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tiny_backbone(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16, num_attention_heads=2, num_hidden_layers=4, image_size=70, patch_size=14
    )
    transformers.Dinov2Model(config).save_pretrained(directory := tmp_path_factory.mktemp("backbone"))
    return directory


def generate_scene(seed, size=SIZE):
    """Grass, a round stone and a thin pole, as a noisy image and as ids."""
    rng, mask = np.random.default_rng(seed), Image.new("L", size)
    x, y, pole = (int(rng.integers(3, side - 35)) for side in (*size, size[0] + 25))
    ImageDraw.Draw(mask).ellipse((x, y, x + 32, y + 30), 1)
    ImageDraw.Draw(mask).line((pole, 0, pole + 5, size[1]), 2, 3)
    ids = np.array(mask)
    return (COLORS[ids] + rng.normal(0, 6, (*ids.shape, 3))).clip(0, 255).astype(np.uint8), ids


def save_dataset(count, ids=(0, 1, 2), directory="."):
    for name in ("images", "masks"):
        Path(directory, name).mkdir()
    for seed in range(count):
        image, mask = generate_scene(seed)
        Image.fromarray(image).save(f"{directory}/images/{seed}.png")
        Image.fromarray(np.uint8(ids)[mask]).save(f"{directory}/masks/{seed}.segment.png")


def run_onnx_runtime(model, image):
    """Run the model from its two files alone, at the image's native size."""
    settings = tomllib.loads(Path(model).with_suffix(".toml").read_text("utf-8"))
    tensor = ((image / 255 - settings["mean"]) / settings["std"]).astype(np.float32)
    return onnxruntime.InferenceSession(model).run(None, {"image": tensor.transpose(2, 0, 1)[None]})[0][0]


@pytest.fixture(scope="module")
def trained(tiny_backbone, tmp_path_factory):
    """A model with gaps between its ids, and names that TOML must escape."""
    directory = tmp_path_factory.mktemp("trained")
    save_dataset(5, (0, 1, 3), directory)
    names = ['"grass"', "stone\\", "unused", "mât 🚩"]
    report = cnncli.train(
        "segment",
        directory / "images",
        directory / "masks",
        output=directory / "m.onnx",
        labels=names,
        model=tiny_backbone,
    )
    return directory, names, report


def test_unseen_image_is_segmented_including_the_thin_class(trained):
    directory, names, report = trained
    image, ids = generate_scene(99)
    result = cnncli.segment(image, model=directory / "m.onnx")
    assert result.labels == tuple(names)
    for truth, id in enumerate((0, 1, 3)):
        assert ((result.ids == id) & (ids == truth)).sum() / ((result.ids == id) | (ids == truth)).sum() > 0.9
    assert (report["pictures"], report["held_out"]["pictures"]) == (5, 1)
    assert [entry["id"] for entry in report["classes"]] == [0, 1, 3]
    assert report["held_out"]["miou"] > 0.9


@pytest.mark.parametrize("size", [(168, 126), (131, 177), (300, 41), (9, 5)])
def test_onnx_runtime_agrees_at_any_size(trained, size):
    model, image = str(trained[0] / "m.onnx"), cv2.resize(generate_scene(7)[0], size)
    onnx.checker.check_model(model, full_check=True)
    scores = run_onnx_runtime(model, image)
    assert scores.shape == (4, *size[::-1])
    assert 0 <= scores.min() <= scores.max() <= 1
    assert not scores[2].any()
    if size[0] % 14 == size[1] % 14 == 0:
        assert np.array_equal(scores.argmax(0), cnncli.segment(image, model=model, size="native").ids)
    assert cnncli.segment(image, model=model).ids.shape == size[::-1]


@pytest.mark.slow
def test_cli_and_api_write_identical_files(trained, tiny_backbone, cnn):
    directory, names, report = trained
    Path("names.txt").write_text("\n".join(names), "utf-8")
    arguments = (
        directory / "images",
        directory / "masks",
        "-o",
        "new/m.onnx",
        "--labels",
        "names.txt",
        "-m",
        tiny_backbone,
    )
    run = cnn("train", "segment", *arguments, "-j", 1, "--json")
    assert read_contents("new") == {name: (directory / name).read_bytes() for name in ("m.onnx", "m.toml")}
    assert json.loads(run.text) == report | {"model": "new/m.onnx"}
    assert "no mask has unused" in run.stderr
    assert f"mIoU {report['held_out']['miou']:.3f}" in run.stderr


def test_the_tiles_stay_within_their_memory_and_keep_a_rare_class(tiny_backbone, monkeypatch):
    save_dataset(30, (0, 1, 1))
    Image.fromarray(generate_scene(11)[1]).save("masks/11.segment.png")
    monkeypatch.setattr(segment, "TILE_MEMORY", budget := 30 * tiles.compute_tile_bytes(48))
    kept = []
    monkeypatch.setattr("cnncli.training.fit.create_head", lambda all_tiles: kept.extend(all_tiles) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cnncli.train("segment", "images", "masks", output="m.onnx", model=tiny_backbone)
    assert 0.9 * budget < sum(part.nbytes for tile in kept for part in tile[:3]) <= budget
    assert all(part.base is None for tile in kept for part in tile)
    assert sum(tile.counts for tile in kept).all()


def test_a_stroke_of_one_pixel_in_a_large_mask_is_kept():
    classes = np.full((3000, 4000), tiles.NO_CLASS, np.uint8)
    classes[1001, 500:3500], classes[500:2500, 2002] = 0, 1
    rng = np.random.default_rng(0)
    all_tiles = tiles.cut_tiles(np.zeros((1, 3, 476, 630), np.float32), np.zeros((1531, 2)), classes, 2, rng)
    assert (sum(tile.counts for tile in all_tiles) >= [268, 180]).all()


@pytest.mark.parametrize(
    ("mask", "options", "status", "message"),
    [
        (np.zeros((84, 60)), [], 1, "masks/1.segment.png is 60x84, but images/1.png is 84x60"),
        (np.full((60, 84), 7), ["--labels", "a,b,c"], 1, "masks/1.segment.png has the id 7"),
        (np.full((60, 84), 1), ["--ignore", "0,2"], 1, "only one class, class 1"),
        (np.full((60, 84, 3), (9, 99, 200)), [], 2, "masks/1.segment.png is painted in colors"),
        (np.zeros((60, 84)), ["-o", "m.pt"], 2, "-o terrain.onnx"),
        (np.zeros((60, 84)), ["-o", "masks/0.segment.png/m.onnx"], 1, "not a writable directory"),
        (np.zeros((60, 84)), ["-m", "resnet18"], 2, "not for cnn train"),
    ],
)
def test_errors_are_raised_before_loading_the_backbone(cnn, mask, options, status, message):
    save_dataset(2)
    Image.fromarray(mask.astype(np.uint8)).save("masks/1.segment.png")
    before, arguments = read_contents(), ["train", "segment", "images", "masks", "-o", "m.onnx", *options]
    run = cnn(*arguments, status=status, python=["-X", "importtime"])
    assert message in run.stderr
    assert " torch\n" not in run.stderr
    assert " openvino\n" not in run.stderr
    assert read_contents() == before


def test_ambiguous_color_labels_are_rejected():
    arguments = "segment", SAMPLES / "coffee.jpg", SAMPLES / "coffee.strokes.png"
    with pytest.raises(cnncli.UsageError, match="which class") as error:
        cnncli.train(*arguments, output="m.onnx", labels="a,b,c,d,e")
    assert (
        "blue, lime, cyan, magenta, yellow. List them in id order: --labels 'a=COLOR," in error.value.advice
    )
    with pytest.raises(cnncli.CnnError, match=r"strokes\.png has magenta, a color that"):
        cnncli.train(*arguments, output="m.onnx", labels="a=blue,b=yellow")


@pytest.mark.slow
def test_ctrl_c_leaves_no_files(tiny_backbone):
    save_dataset(5)
    before = read_contents()
    command = [*COMMAND, "train", "segment", "images", "masks", "-o", "new/m.onnx", "-m", tiny_backbone]
    terminal, child = os.openpty()
    # A shell makes its background jobs, and so perhaps these tests, ignore the signal.
    restore_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=child, env=os.environ | {"TERM": "xterm"}, preexec_fn=restore_sigint
    ) as process:
        os.close(child)
        output = b""
        while b"fitting" not in output:
            output += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        with pytest.raises(OSError):  # at the terminal's end
            while True:
                output += os.read(terminal, 4096)
    os.close(terminal)
    assert process.returncode == 130
    assert b"computing features" in output
    assert output.rindex(b"\x1b[?25h") > output.rindex(b"\x1b[?25l")  # the cursor is back
    assert read_contents() == before


def save_class_directories(count):
    rng = np.random.default_rng(0)
    for name, color in zip(("class 2", "class 10", "=gold"), COLORS, strict=True):
        Path("kinds", name, "more").mkdir(parents=True)
        for index in range(count):
            image = color + rng.normal(0, 20, (*rng.integers(20, 60, 2), 3))
            path = Path("kinds", name, "more" * (index % 2), f"{index}.png")
            Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(path)


def test_a_classifier_has_a_class_for_each_subdirectory(tiny_backbone):
    save_class_directories(4)
    report = cnncli.train("classify", "kinds", output="m.onnx", model=tiny_backbone)
    names = ["=gold", "class 2", "class 10"]
    assert [(entry["label"], entry["pictures"]) for entry in report["classes"]] == [
        (name, 4) for name in names
    ]
    assert (report["held_out"]["pictures"], report["held_out"]["accuracy"]) == (12, 1)
    for id, color in zip((1, 2, 0), COLORS, strict=True):
        image = np.full((56, 140, 3), color, np.uint8)
        (best,) = cnncli.classify(image, model="m.onnx", top=1, size="native")
        assert best["label"] == names[id]
        assert best["probability"] == pytest.approx(run_onnx_runtime("m.onnx", image)[id], abs=1e-4)


def test_edited_description_requires_force(tiny_backbone):
    save_class_directories(1)
    for _ in range(2):
        assert cnncli.train("classify", "kinds", output="m.onnx", model=tiny_backbone)["held_out"] is None
    written = read_contents()
    Path("m.toml").write_text(Path("m.toml").read_text().replace("gold", "brass"))
    edited = read_contents()
    with pytest.raises(cnncli.UsageError, match=r"m\.toml would be replaced"):
        cnncli.train("classify", "kinds", output="m.onnx", model=tiny_backbone)
    assert read_contents() == edited
    cnncli.train("classify", "kinds", output="m.onnx", model=tiny_backbone, force=True)
    assert read_contents() == written


@pytest.mark.parametrize("size", [(70, 70), (42, 154)])
def test_tokens_match_transformers(tiny_backbone, size):
    model, image = transformers.Dinov2Model.from_pretrained(tiny_backbone), torch.randn(2, 3, *size)
    states = model(image, output_hidden_states=True).hidden_states
    expected = torch.cat([model.layernorm(states[depth]) for depth in (1, 3, 4)], dim=2)
    assert torch.allclose(Tokens(model)(image), expected, atol=1e-4)


def test_the_guided_filter_is_a_ridge_regression_in_each_window():
    rng = np.random.default_rng(0)
    guide, values, side = rng.normal(size=(3, 13, 13)), rng.random((13, 13)), 2 * RADIUS + 1
    estimates = []
    for top, left in np.ndindex(side, side):  # the windows that hold the middle pixel
        window = np.s_[..., 7 - side + top : 7 + top, 7 - side + left : 7 + left]
        colors, targets = guide[window].reshape(3, -1).T, values[window].ravel()
        centered = colors - colors.mean(0)
        slope = np.linalg.solve(centered.T @ centered + side**2 * EPSILON * np.eye(3), centered.T @ targets)
        estimates.append(targets.mean() + (guide[:, 6, 6] - colors.mean(0)) @ slope)
    tensor = torch.tensor(guide[None])
    actual = apply_guided_filter(torch.tensor(values[None, None]), tensor, tensor)
    assert actual[0, 0, 6, 6].item() == pytest.approx(np.mean(estimates))


def test_area_fit_preserves_aspect_ratio_and_pixel_count():
    preprocess_config, rng = PreprocessConfig((476, 630), "area", multiple=14), np.random.default_rng(0)
    assert preprocess_config.get_input_size(360, 480) == (476, 630)
    assert preprocess_config.get_input_size(1, 10**7) == (14, 14 * 34 * 45)
    for height, width in rng.integers(200, 4000, (50, 2)).tolist():
        rows, columns = preprocess_config.get_input_size(height, width)
        assert rows % 14 == columns % 14 == 0
        assert (rows * columns, rows / columns) == pytest.approx((476 * 630, height / width), rel=0.07)


@needs_download("dinov2-small")
@pytest.mark.slow
def test_a_few_strokes_on_the_real_weights(cnn):
    labels = "table=blue,saucer=lime,cup=magenta,coffee=cyan,spoon=yellow"
    photo, strokes = SAMPLES / "coffee.jpg", SAMPLES / "coffee.strokes.png"
    cnn("train", "segment", photo, strokes, "-o", "m.onnx", "--labels", labels)
    cnn("segment", photo, "-m", "m.onnx")
    ids = np.asarray(Image.open("coffee.segment.png"))
    # (x, y) points that no stroke covers.
    points_by_class = [
        [(570, 60), (560, 370), (20, 180), (120, 95)],
        [(95, 250), (300, 375), (460, 200), (170, 260)],
        [(290, 70), (300, 200), (270, 240)],
        [(270, 150), (340, 165)],
        [(385, 295), (345, 270)],
    ]
    painted = np.asarray(Image.open(strokes))[..., 3]
    for id, points in enumerate(points_by_class):
        assert [(painted[y, x], ids[y, x]) for x, y in points] == [(0, id)] * len(points)
    # The outline is the image's, to a few pixels: the coffee fills this ellipse.
    ImageDraw.Draw(coffee := Image.new("1", ids.shape[::-1])).ellipse((205, 95, 370, 193), 1)
    assert ((ids == 3) & coffee).sum() / ((ids == 3) | coffee).sum() > 0.9
    mirrored = cnncli.segment(np.asarray(Image.open(photo))[:, ::-1], model="m.onnx").ids
    assert (mirrored[:, ::-1] == ids).mean() > 0.93
    assert (cnncli.segment(photo, model="m.onnx", precision="fast").ids == ids).mean() > 0.995
    scores = run_onnx_runtime("m.onnx", np.asarray(Image.open(photo).resize((672, 448), Image.BILINEAR)))
    upsampled = np.stack([cv2.resize(score, (600, 400)) for score in scores])
    assert (upsampled.argmax(0) == ids).mean() > 0.9999


def save_ilastik_strokes():
    """Save the sample strokes with ids from 1, and 0 for unlabelled."""
    strokes = np.asarray(Image.open(SAMPLES / "coffee.strokes.png").convert("RGBA"))
    is_painted = strokes[..., 3] == 255
    ids = np.zeros(is_painted.shape, np.uint8)
    ids[is_painted] = 1 + np.unique(strokes[is_painted], axis=0, return_inverse=True)[1].ravel()
    Image.fromarray(ids).save("strokes.png")
    return ids


@pytest.mark.slow
def test_strokes_on_id_0_require_ignore(refused, tiny_backbone):
    ids = save_ilastik_strokes()
    command = ("train", "segment", SAMPLES / "coffee.jpg", "strokes.png", "-m", tiny_backbone, "-o", "m.onnx")
    assert "--ignore 0" in refused(*command, status=2)
    trained = cnncli.train("segment", *command[2:4], output="m.onnx", model=tiny_backbone, size=126, ignore=0)
    assert [entry["id"] for entry in trained["classes"]] == list(range(1, ids.max() + 1))
    cnncli.segment(SAMPLES / "coffee.jpg", model="m.onnx").save("result.png")
    assert "--ignore 0" in refused("score", "segment", "result.png", "strokes.png", status=2)


def test_thin_objects_are_not_detected_as_strokes():
    ids = save_ilastik_strokes()
    image = np.array(Image.open(SAMPLES / "coffee.jpg"))
    image[ids > 0] = image[ids > 0] // 2 + 20
    Image.fromarray(image).save("wires.png")
    assert read_examples([Pair("wires.png", "strokes.png")], LabelOptions()).ids == list(range(ids.max() + 1))


@pytest.mark.slow
def test_painted_colors_are_the_models_colors(tiny_backbone):
    image, ids = generate_scene(0)
    painted = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
    Image.fromarray(np.asarray(image)).save("a.png")
    Image.fromarray(painted[np.asarray(ids)]).save("mask.png")
    labels = "gland=red,stroma=lime,nucleus=blue"
    cnncli.train("segment", "a.png", "mask.png", output="m.onnx", model=tiny_backbone, labels=labels)
    result = cnncli.segment("a.png", model="m.onnx")
    np.testing.assert_array_equal(result.draw().convert("RGB"), painted[result.ids])
    overlay = np.asarray(result.draw(view="overlay"))
    is_tinted = overlay.min(axis=2) < 255
    np.testing.assert_array_equal(overlay.argmax(axis=2)[is_tinted], result.ids[is_tinted])


def test_train_classify_uses_the_splits(refused, tiny_backbone):
    rng = np.random.default_rng(0)
    for split, count in (("train", 4), ("valid", 2), ("test", 3)):
        for name, color in (("grass", COLORS[0]), ("sand", COLORS[2])):
            os.makedirs(f"data/{split}/{name}")
            for index in range(count):
                # The last test image of each class has the other's color.
                pixel_color = COLORS[0] + COLORS[2] - color if (split, index) == ("test", 2) else color
                pixels = rng.normal(pixel_color, 5, (28, 28, 3)).astype(np.uint8)
                Image.fromarray(pixels).save(f"data/{split}/{name}/{index}.png")
    trained = cnncli.train("classify", "data", output="m.onnx", model=tiny_backbone, size=28)
    assert [(entry["label"], entry["pictures"]) for entry in trained["classes"]] == [
        ("grass", 4),
        ("sand", 4),
    ]
    assert (trained["held_out"]["pictures"], trained["held_out"]["accuracy"]) == (4, 1)
    assert trained["test_accuracy"] == pytest.approx(2 / 3)
    os.rename("data/test/sand", "data/test/snow")
    assert "has the class snow" in refused("train", "classify", "data", "-m", tiny_backbone, "-o", "n.onnx")


def test_oversized_training_is_refused_before_any_work(refused):
    command = ("train", "segment", "missing.png", "missing.mask.png", "-o", "m.onnx")
    assert "--size" in refused(*command, "--size", 100_000, status=2)
    config = transformers.Dinov2Config(hidden_size=1536, num_hidden_layers=40, num_attention_heads=24)
    config.architectures, config.patch_size = ["Dinov2Model"], 14
    config.save_pretrained("giant")
    assert "2 GiB" in refused(*command, "-m", "giant", status=2)


def test_pytorch_rebuilds_the_model_from_its_file(trained, monkeypatch, tiny_backbone):
    assert Network.from_options("segment", trained[0] / "m.onnx").model.blueprint is None  # a local backbone
    monkeypatch.setattr(onnx_adapter, "find_model", lambda *_: find_model(str(tiny_backbone), "train"))
    network = Network.from_options("segment", trained[0] / "m.onnx")
    model = replace(network.model, blueprint=json.dumps(read_signature(network.model.source.path).blueprint))
    tensor = network.preprocess(generate_scene(7)[0])
    np.testing.assert_allclose(
        load_network(model, None)[0](torch.from_numpy(tensor)), network.load().run(tensor)[0], atol=1e-3
    )


def draw_cells(rng, rows, columns):
    """Return an image of bright discs on a grid of 30 pixels, and their mask."""
    mask = np.zeros((30 * rows, 30 * columns), np.uint8)
    for row, column in np.ndindex(rows, columns):
        cv2.circle(
            mask, (30 * column + int(rng.integers(13, 18)), 30 * row + int(rng.integers(13, 18))), 8, 1, -1
        )
    return (COLORS[2 * mask] + rng.normal(0, 6, (*mask.shape, 3))).clip(0, 255).astype(np.uint8), mask


def test_counting_cells_recipe(cnn, tiny_backbone):
    rng = np.random.default_rng(0)
    image, mask = draw_cells(rng, 4, 5)
    strokes = np.uint8([(0, 0, 255, 255), (255, 0, 0, 255)])[mask]
    strokes[np.arange(len(mask)) % 15 > 3] = 0
    Image.fromarray(image).save("cells.png")
    Image.fromarray(strokes).save("strokes.png")
    Image.fromarray(draw_cells(rng, 13, 22)[0]).save("slide.tif")
    train, count = read_recipe("counting.md", "cells.png")
    cnn(*train, "-m", tiny_backbone)
    assert f"{13 * 22} cell" in cnn(*count).stderr
    assert "in tiles of 150x120" in cnn("segment", "slide.tif", "-m", "cells.onnx").stderr
    Image.fromarray(image).resize((600, 480), Image.Resampling.BICUBIC).save("sharper.png")
    assert "the same view" in cnn("segment", "sharper.png", "-m", "cells.onnx").stderr
    assert len(cnncli.measure("sharper.segment.png")) == 20


def test_small_objects_in_a_large_image_are_learned_in_tiles(cnn, tiny_backbone, monkeypatch):
    monkeypatch.setattr(segment, "PATCH_COUNT", 100)
    image, mask = draw_cells(np.random.default_rng(0), 8, 12)
    Image.fromarray(image).save("a.png")
    Image.fromarray(mask).save("mask.png")
    assert (
        "learning from tiles"
        in cnn("train", "segment", "a.png", "mask.png", "-o", "m.onnx", "-m", tiny_backbone).stderr
    )
    assert len(cnncli.measure(cnncli.segment(image, model="m.onnx"))) == 96
    assert len(cnncli.measure(cnncli.segment(image[:60, :90], model="m.onnx"))) == 6


@needs_download("owlvit-base")
@needs_download("sam2-tiny")
def test_recipe_from_words_to_a_score(cnn, tiny_backbone):
    Path("frames").mkdir()
    Image.fromarray(skimage.data.coins()[160:]).save("frames/coins.png")
    draft, train, predict, score = read_recipe("annotations.md", "labelme")
    cnn(*draft)
    assert len(json.loads(Path("labels/coins.json").read_bytes())["shapes"]) == 12
    cnn(*train, "-m", tiny_backbone, "--size", 140)
    cnn(*predict)
    report = json.loads(cnn(*score, "--json").text)
    assert [entry["label"] for entry in report["classes"]] == ["background", "coin"]
    assert report["miou"] > 0.9


@needs_download("resnet18")
def test_student_learns_from_unlabelled_images_and_video(cnn, tiny_backbone, monkeypatch, ffmpeg):
    monkeypatch.setattr(student_fit, "CROP_SIDE", 64)
    monkeypatch.setattr(distill, "MAX_STEPS", 60)
    monkeypatch.setattr(distill, "MIN_STEPS", 60)
    save_dataset(7, (0, 1, 3))
    for seed in (5, 6):
        Path(f"masks/{seed}.segment.png").unlink()
    ffmpeg("-i", "images/%d.png", "-frames:v", 3, "-crf", 5, "clip.mp4")
    command = ["train", "segment", "images", "masks", "-o", "m.onnx", "-m", tiny_backbone, "--distill"]
    result = cnn(*command, "--unlabelled", "clip.mp4", "--json")
    report = json.loads(result.text)
    assert (report["unlabelled"], report["steps"]) == (5, 60)
    assert report["teacher"]["held_out"]["miou"] > 0.9
    assert report["student"]["held_out"]["miou"] > 0.7
    assert re.search(r"student: mIoU 0\.\d+, \d+ ms for a frame", result.stderr)
    image, ids = generate_scene(99)
    assert (cnncli.segment(image, model="m.onnx").ids == np.uint8([0, 1, 3])[ids]).mean() > 0.95
    network = Network.from_options("segment", "m.onnx")
    tensor = network.preprocess(image)
    (logits,) = onnxruntime.InferenceSession("m.onnx").run(None, {"image": tensor})
    np.testing.assert_allclose(
        load_network(network.model, None)[0](torch.from_numpy(tensor)), logits, atol=1e-3
    )


def test_minutes_bound_the_steps(monkeypatch):
    clock, layer = itertools.count(), torch.nn.Linear(1, 1)
    monkeypatch.setattr(loop.time, "monotonic", lambda: next(clock))
    trainer = loop.Trainer({layer: 0.1}, 1000, 0, max_seconds=20)
    trainer.run_steps(range(1000), lambda _: layer.weight.square().sum(), "fitting", 1000)
    assert trainer.step_count == 19
