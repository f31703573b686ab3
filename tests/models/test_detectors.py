"""`detect`, against transformers: with small random models of each family."""

import csv
import json
import pickle
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import SAMPLES, list_files, read_contents, save_images
from detections import assert_same_detections, detect_with_transformers
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image
from stand_ins import SMALL, save_small_detector

import cnncli
from cnncli.analysis.object_distances import measure_distances
from cnncli.core.results import Detections
from cnncli.models.pytorch.architectures import load_network
from cnncli.models.sources.lookup import find_model
from cnncli.render.boxes import draw_boxes


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return save_small_detector("Detr", tmp_path_factory.mktemp("detr"))


@pytest.mark.parametrize("family", ["Detr", "RTDetr", "RTDetrV2", "DFine"])
@pytest.mark.sampled(2)
def test_each_family_agrees_with_transformers_and_needs_no_pytorch_when_warm(cnn, family, request):
    directory = request.getfixturevalue("detr") if family == "Detr" else save_small_detector(family, "model")
    Image.open(SAMPLES / "coffee.jpg").resize((131, 377)).save("tall.png")
    photos = [SAMPLES / "cat.jpg", "tall.png"]
    for photo, expected in zip(
        photos, detect_with_transformers(directory, photos, 0.01, backend="pil"), strict=True
    ):
        assert np.ptp([box for *_, box in expected], axis=0).max() > 2  # the queries are distinct
        assert_same_detections(cnncli.detect(photo, model=directory, min_score=0.01), expected, 1e-4, 0.1)
    run = cnn(
        "detect", "tall.png", "-m", directory, "--min-score", 0.01, "--json", python=["-X", "importtime"]
    )
    assert " torch\n" not in run.stderr
    assert_same_detections(json.loads(run.text)["objects"], expected, 1e-4, 0.1)


def test_input_size_matches_transformers():
    from transformers.image_transforms import get_size_with_aspect_ratio

    preprocess_config, rng = find_model("detr-resnet50").preprocess_config, np.random.default_rng(0)
    for size in [*rng.integers(100, 5000, (3000, 2)).tolist(), [750, 1334], [800, 1200]]:
        assert preprocess_config.get_input_size(*size) == get_size_with_aspect_ratio(size, 800, 1333)


def test_rows_csv_json_and_overlay_have_same_detections(cnn, detr):
    Image.open(SAMPLES / "cat.jpg").save("+a.png")
    np.save("metres.npy", np.full((100, 150), 2.5))
    objects = cnncli.detect("+a.png", model=detr, min_score=0.1, depth="metres.npy", depth_unit="m")
    assert [detection["distance"] for detection in objects] == [2.5] * 12
    command = "detect", "+a.png", "-m", detr, "--min-score", 0.1, "--depth", "metres.npy", "--depth-unit", "m"
    expected = [
        [detection["label"], f"{detection['score']:.6f}", *map(str, detection["box"]), "2.5"]
        for detection in objects
    ]
    assert [line.split("\t") for line in cnn(*command).text.splitlines()] == [
        ["+a.png", *row] for row in expected
    ]
    assert list_files() == ["+a.png", "metres.npy"]
    header, *rows = csv.reader(cnn(*command, "--format", "csv", "--view", "overlay").text.splitlines())
    assert header == ["input", "label", "score", "x0", "y0", "x1", "y1", "distance"]
    assert rows == [["'+a.png", label.replace("=", "'="), *rest] for label, *rest in expected]
    assert np.array_equal(Image.open("+a.detect.png"), objects.draw())
    assert not np.array_equal(Image.open("+a.png"), objects.draw())
    line = json.loads(cnn(*command, "--json", "-o", "b.jpg").text)
    assert (line["objects"], line["output"]) == (objects, "b.jpg")
    assert cnn(*command, "-o", "-").bytes == Path("+a.detect.png").read_bytes()
    assert type(pickle.loads(pickle.dumps(objects))) is list
    selected = objects[0]["label"]
    assert cnncli.detect(
        "+a.png", model=detr, min_score=0.1, classes=selected.upper(), depth="metres.npy", depth_unit="m"
    ) == [detection for detection in objects if detection["label"] == selected]


def test_frames_and_shards_use_matching_depth_maps(detr):
    Path("in").mkdir()
    Path("metres").mkdir()
    pages = [Image.open(SAMPLES / "cat.jpg").resize((90, 60)).rotate(9 * index) for index in range(4)]
    pages[0].save("pages.tif", save_all=True, append_images=pages[1:])
    for index, page in enumerate(pages):
        page.save(f"in/{index:06}.png")
        Image.fromarray(np.full((60, 90), 1000 + index, np.uint16)).save(f"metres/{index:06}.png")
    options = {"model": detr, "min_score": 0.1, "depth": "metres", "depth_unit": "mm"}
    frames = cnncli.run("detect", "pages.tif", "boxes.mp4", **options)
    assert [{detection["distance"] for detection in line["objects"]} for line in frames] == [
        {1},
        {1.001},
        {1.002},
        {1.003},
    ]
    lines = [line for part in range(2) for line in cnncli.run("detect", "in", shard=(part, 2), **options)]
    assert [line["objects"] for line in sorted(lines, key=lambda line: line["input"])] == [
        line["objects"] for line in frames
    ]
    with pytest.raises(cnncli.UsageError, match="names one map"):
        cnncli.run("detect", "in", **options | {"depth": "metres/000000.png"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--classes", "cars"], "Did you mean car?"),
        (["--min-score", 90], "from 0 to 1"),
        (["-o", "objects.csv"], "--format csv > objects.csv"),
        (["--view", "mask"], "is for segment"),
        (["--resume"], "writes no files without -o"),
        (["-m", "yolo.onnx"], "does not support ONNX files"),
        (["--depth", "nowhere"], "no such file"),
        (["then", "sobel"], "sobel cannot follow"),
    ],
)
def test_bad_options_are_refused_before_a_download(refused, options, message):
    assert message in refused("detect", SAMPLES / "cat.jpg", *options, status=2)


def test_relative_depth_is_rejected_for_distances(detr):
    relative = cnncli.depth(
        SAMPLES / "cat.jpg", model=save_pointwise_model("m", [1, 1, 1], PLAIN + 'output = "inverse-depth"')
    )
    relative.save("relative.png", bits=16)
    for depth in (relative, "relative.png"):
        with pytest.raises(cnncli.CnnError, match="without a unit"):
            cnncli.detect(SAMPLES / "cat.jpg", model=detr, depth=depth)


def test_object_distance_excludes_background_and_occluders():
    metres = np.full((100, 200), np.inf)
    metres[20:80, 25:115], metres[30:70, 55:90], metres[50, :], metres[:30, 150:] = 8, 3, np.nan, np.nan
    boxes = [(40, 30, 240, 170), (105, 55, 185, 145), (310, 0, 390, 50), (300, 120, 420, 210)]
    np.testing.assert_array_equal(
        measure_distances(np.array(boxes), metres, (200, 400)), [8, 3, np.nan, np.nan]
    )


@pytest.mark.parametrize("size", [(3, 5), (120, 160), (3000, 4000)])
def test_box_labels_fit_image_scale_with_it_and_do_not_overlap(size):
    height, width = size
    box = [0.4 * width, -3.0, width + 2.0, 0.6 * height]
    objects = [{"id": id, "label": "person", "score": 0.9, "box": box} for id in (1, 2)]
    one, both = (
        draw_boxes(np.full(size, 90, np.uint8), Detections.from_dicts(objects[:count])) for count in (1, 2)
    )
    assert both.shape == (*size, 3)
    if height > 3:
        ink = [image.max(axis=2) < 80 for image in (one, both)]
        assert ink[1].sum() > 1.6 * ink[0].sum()
        assert ink[0].any(axis=1).sum() >= max(8, height / 50)


def test_local_detr_with_backbone_kwargs_makes_no_request(monkeypatch):
    options = {"backbone": "resnet10t", "id2label": {0: "cat", 1: "dog"}, "encoder_layers": 1} | SMALL
    model = transformers.DetrForObjectDetection(transformers.DetrConfig(**options))
    model.save_pretrained("model")
    transformers.DetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained("model")
    config = json.loads(Path("model/config.json").read_text())
    config |= {"backbone": "resnet10t", "backbone_config": None, "use_timm_backbone": True}
    config["backbone_kwargs"] = {"in_chans": 3, "out_indices": [1, 2, 3, 4]}  # as transformers 4 saved it
    Path("model/config.json").write_text(json.dumps(config))
    lookups = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: lookups.append(host) or [])
    loaded = load_network(find_model("model", "detect"), None)[0]
    image = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(loaded(image)[0], model.eval()(pixel_values=image).logits)
    assert lookups == []


@pytest.mark.slow
def test_detr_boxes_account_for_processor_padding():
    directory = save_small_detector("Detr", "padded")
    processor = transformers.DetrImageProcessorPil(
        size={"max_height": 100, "max_width": 100}, do_pad=True, pad_size={"height": 100, "width": 100}
    )
    processor.save_pretrained(directory)
    photo = Image.open(SAMPLES / "cat.jpg")
    # The training target for a box around the whole photo is its extent in the network's coordinates.
    whole = {"image_id": 0, "annotations": [{"bbox": [0, 0, *photo.size], "category_id": 0, "area": 1}]}
    extent = np.tile(processor(photo, annotations=whole, return_tensors="pt")["labels"][0]["boxes"][0, 2:], 2)
    model = transformers.AutoModelForObjectDetection.from_pretrained(directory)
    with torch.no_grad():
        outputs = model(pixel_values=processor(photo, return_tensors="pt")["pixel_values"])
    (result,) = processor.post_process_object_detection(outputs, 0.01, [photo.size[::-1]])
    rows = zip(
        result["scores"].tolist(), result["labels"].tolist(), result["boxes"].numpy() / extent, strict=True
    )
    expected = [(score, id, model.config.id2label[id], box) for score, id, box in rows]
    assert extent[1] < 0.7
    assert_same_detections(cnncli.detect(photo, model=directory, min_score=0.01), expected, 1e-4, 0.1)


@pytest.mark.parametrize(("source", "output"), [("in", "out/"), ("v.mp4", "out/"), ("v.mp4", "videos/")])
def test_resume_prints_the_rows_of_kept_results(cnn, ffmpeg, detr, source, output):
    save_images("in/0.png", "in/1.png")
    ffmpeg("-i", "in/%d.png", "-s", "64x48", "v.mp4")
    format = ("--format", "mp4") if output == "videos/" else ()
    command = ("detect", source, "-m", detr, "--min-score", 0.01, *format, "-o", output)
    expected = cnn(*command).text
    before = read_contents(output)
    assert cnn(*command, "--resume").text == expected != ""
    for journal in Path(output).glob("*.records"):  # as 0.3.0 wrote them, without rows
        journal.write_text(re.sub(r' ey\S+ "', ' "', journal.read_text()))
    resumed = cnn(*command, "--resume")
    assert (resumed.text, read_contents(output)) == (expected, before)
    assert "kept" in resumed.stderr
