"""Words, points and boxes, on the real weights of OWL-ViT and SAM 2, against transformers."""

import json
import os
import shutil

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from conftest import SAMPLES, list_files, needs_download
from huggingface_hub import snapshot_download
from PIL import Image
from pycocotools import mask as coco_mask
from scipy import ndimage

import cnncli
from cnncli.models.array_cache import ArrayCache
from cnncli.models.catalog import suggest_other_models
from cnncli.models.network import Network
from cnncli.models.sources import checkpoints
from cnncli.models.sources.lookup import find_model
from cnncli.models.tasks.prompted_masks import MaskModel, Prompt
from cnncli.models.text_queries import TEMPLATES

pytestmark = pytest.mark.usefixtures("in_empty_directory")
PHOTO = Image.open(SAMPLES / "coffee.jpg")


def download_snapshot(name):
    source = find_model(name).source
    checkpoints.fetch(source)
    return snapshot_download(source.repository, revision=source.revision, allow_patterns=["*.json", "*.txt"])


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def detect_with_transformers(model, processor, photo, words):
    """Return each box's scores and corners, for the mean embedding of each word's templates."""
    inputs = processor(
        text=[template.format(word) for word in words for template in TEMPLATES],
        images=photo,
        return_tensors="pt",
    )
    with torch.no_grad():
        outputs = model(**inputs)
        queries = outputs.text_embeds.reshape(1, len(words), len(TEMPLATES), -1).mean(dim=2)
        scores = model.class_predictor(outputs.image_embeds.flatten(1, 2), queries)[0][0].sigmoid()
    (objects,) = processor.post_process_grounded_object_detection(outputs, -1, [photo.size[::-1]])
    return scores.numpy(), objects["boxes"].numpy().clip(0, photo.size * 2)


def assert_among_candidates(objects, scores, boxes, score_tolerance):
    assert objects[0]["score"] == pytest.approx(scores.max(), abs=score_tolerance)
    for detection in objects:
        box_errors = abs(boxes - detection["box"]).max(axis=1)
        assert abs(scores[box_errors < 0.5, detection["id"]] - detection["score"]).min() < score_tolerance


@needs_download("owlvit-base")
def test_words_agree_with_transformers():
    directory, words = download_snapshot("owlvit-base"), ["spoon", "coffee cup"]
    model = transformers.OwlViTForObjectDetection.from_pretrained(directory)
    processor = transformers.OwlViTProcessor.from_pretrained(directory, backend="pil")
    objects = cnncli.detect(PHOTO, find=words)
    assert sorted((detection["id"], detection["label"]) for detection in objects) == list(enumerate(words))
    assert_among_candidates(objects, *detect_with_transformers(model, processor, PHOTO, words), 1e-3)


@needs_download("owlvit-base")
def test_owlv2_directory_agrees_with_transformers():
    torch.manual_seed(0)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Owlv2Config(
        text_config=tower, vision_config=tower | {"image_size": 96, "patch_size": 16}, projection_dim=32
    )
    model = transformers.Owlv2ForObjectDetection(config).eval()
    with torch.no_grad():
        for weights in (*model.box_head.parameters(), *model.class_head.parameters()):
            weights.normal_(0, 0.05)
    processor = transformers.Owlv2Processor(
        transformers.Owlv2ImageProcessorPil(size={"height": 96, "width": 96}),
        transformers.AutoTokenizer.from_pretrained(download_snapshot("owlvit-base")),
    )
    model.save_pretrained("owlv2")
    processor.save_pretrained("owlv2")
    photo = PHOTO.resize((300, 290))
    objects = cnncli.detect(photo, find="cup", model="owlv2", min_score=0)
    assert len(objects) > 9
    assert_among_candidates(objects, *detect_with_transformers(model, processor, photo, ["cup"]), 1e-3)


@needs_download("sam2-tiny")
def test_points_and_boxes_agree_with_transformers():
    directory = download_snapshot("sam2-tiny")
    model = transformers.Sam2Model.from_pretrained(directory)
    model.mask_decoder.dynamic_multimask_via_stability = False  # or it may replace its first mask
    processor = transformers.Sam2Processor.from_pretrained(directory)
    with torch.no_grad():
        embeddings = model.get_image_embeddings(processor(images=PHOTO, return_tensors="pt").pixel_values)

    def assert_same_mask(prompt, mask, **prompts):
        inputs = processor(original_sizes=[PHOTO.size[::-1]], return_tensors="pt", **prompts)
        with torch.no_grad():
            candidates = torch.cat(
                [
                    model(**inputs, image_embeddings=embeddings, multimask_output=is_multiple).pred_masks
                    for is_multiple in (False, True)
                ],
                dim=2,
            )
        (output,) = MaskModel(Network.from_options("mask")).iter_logits(np.asarray(PHOTO), [prompt])
        # It equals one of SAM's four masks, but for the speckles. The guided filter then moves the outline.
        agreements = np.isclose(output.logits, candidates[0, 0], atol=1e-3).mean(axis=(1, 2))
        assert agreements.max() > 0.99
        logits = candidates[:, :, [agreements.argmax()]]
        expected = processor.post_process_masks(logits, inputs["original_sizes"])[0][0, 0].numpy()
        assert compute_iou(mask, expected) > 0.95

    boxes = [[75, 70, 480, 390], [170, 15, 412, 305]]
    result = cnncli.segment(PHOTO, box=boxes)
    assert result.labels == ("background", "object 1", "object 2")
    for detection, box in zip(result.objects, boxes, strict=True):
        assert_same_mask(Prompt(box), coco_mask.decode(detection["mask"]) > 0, input_boxes=[[box]])

    points = [[290, 140], [290, 250], [130, 250]]
    options = {"point": points[:2], "not_point": points[2], "classes": "object"}
    for mask in (
        cnncli.segment(PHOTO, **options).ids == 1,
        cnncli.segment(PHOTO, soft=True, **options) > 0.5,
    ):
        prompt = Prompt(None, points[:2], points[2:])
        assert_same_mask(prompt, mask, input_points=[[points]], input_labels=[[[1, 1, 0]]])


@needs_download("owlvit-base")
@needs_download("sam2-tiny")
def test_coins_are_counted_and_cropped_and_new_words_need_no_pytorch(cnn):
    Image.fromarray(skimage.data.coins()).save("coins.png")
    run = cnn("segment", "coins.png", "--find", "giraffe,coin", "--view", "crops", "--json")
    assert "found no 'giraffe'; its best score was 0.0" in run.stderr
    objects = json.loads(run.text)["objects"]
    assert [detection["id"] for detection in objects] == [2] * 24
    assert len([name for name in list_files("coins") if name.startswith("coin-")]) == 24
    masks = coco_mask.decode([detection["mask"] for detection in objects])
    assert masks.sum(axis=(0, 1)).tolist() == [detection["area"] for detection in objects]
    assert ndimage.label(masks.any(axis=2))[1] == 24
    for detection in objects:  # a disc fills pi / 4 of its box
        width, height = coco_mask.toBbox(detection["mask"])[2:]
        assert detection["area"] / (width * height) == pytest.approx(np.pi / 4, abs=0.05)

    background = cnncli.segment("coins.png", find="coin", classes="background")
    assert np.mean((background.mask > 0) == masks.any(axis=2)) < 0.001
    assert (np.asarray(background.draw(view="blur"))[..., 0] != skimage.data.coins()).mean() > 0.5

    run = cnn(
        "detect",
        "coins.png",
        "--find",
        "old coin",
        "--masks",
        "--view",
        "overlay",
        python=["-X", "importtime"],
    )
    assert len(run.text.splitlines()) == 24
    assert " torch\n" not in run.stderr and " transformers\n" not in run.stderr
    overlay = np.asarray(Image.open("coins.detect.png"), int)
    hues = {
        tuple(np.median(overlay[mask] - overlay[mask][:, :1], axis=0))
        for mask in np.moveaxis(masks > 0, 2, 0)
    }
    assert len(hues) >= 20


@needs_download("owlvit-base")
def test_image_without_objects_does_not_load_the_mask_model(monkeypatch):
    load = Network.load
    monkeypatch.setattr(
        Network, "load", lambda network: load(network) if network.model.task == "find" else 1 / 0
    )
    result = cnncli.segment(PHOTO, find="giraffe")
    assert (result.labels, result.ids.any(), result.objects, result.crops()) == (
        ("background", "giraffe"),
        False,
        [],
        {},
    )
    assert result.draw(view="overlay").tobytes() == PHOTO.tobytes()


@needs_download("sam2-tiny")
def test_one_point_gives_the_road_and_another_reuses_the_embedding(data, monkeypatch):
    path = data / "images" / "photos" / "highway.jpg"
    road = cnncli.segment(path, point=(640, 600)).ids
    assert road[[520, 600, 600, 560], [640, 300, 900, 1000]].all()
    assert not road[[100, 300, 455, 450], [640, 380, 880, 1160]].any()  # the sky, a tree and two cars
    monkeypatch.setattr(Network, "preprocess", None)
    car = cnncli.segment(path, point=(1160, 450)).ids
    assert car[450, [1090, 1230]].all() and 0.005 < car.mean() < 0.03


@needs_download("detr-resnet50")
@needs_download("sam2-tiny")
def test_segment_with_a_detector_paints_the_masks_of_detect():
    objects = cnncli.detect(PHOTO, masks=True)
    expected = np.zeros(PHOTO.size[::-1], int)
    for detection in sorted(objects, key=lambda detection: -detection["area"]):
        expected[coco_mask.decode(detection["mask"]) > 0] = detection["id"]
    result = cnncli.segment(PHOTO, model="detr-resnet50")
    assert np.array_equal(result.ids, expected)
    assert {"background", "cup", "spoon"} <= {entry["label"] for entry in result.classes()}


def test_array_cache_keeps_recent_entries_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path))
    array_cache, computed_keys = ArrayCache(find_model("sam2-tiny"), "test", 20_000), []

    def get(key):
        (array,) = array_cache.get_or_compute(key, lambda: computed_keys.append(key) or (np.full(1000, key),))
        for path in tmp_path.rglob("*.npz"):  # a file's time may be coarser than this test
            os.utime(path, (0, path.stat().st_mtime - 1))
        return array[0]

    assert list(map(get, [1, 2, 1, 3, 1, 2])) == [1, 2, 1, 3, 1, 2]
    assert computed_keys == [1, 2, 3, 2]
    for path in tmp_path.rglob("*.npz"):
        path.write_bytes(path.read_bytes().replace(b"\2\0\0\0\0\0\0\0\2", b"\7\0\0\0\0\0\0\0\2"))
    assert get(2) == 2 and len(list(tmp_path.rglob("*.npz"))) == 2


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("segment --find car,,road", 2, "word 2 is empty"),
        ("detect --find car,Car", 2, "'car' twice"),
        ("detect --find car -m detr-resnet50", 2, "not for --find"),
        ("detect -m owlvit-base", 2, "a model for --find"),
        ("detect --find car --size 300", 2, "--size cannot be used"),
        ("detect --mask-model sam2-tiny", 2, "is for --masks"),
        ("segment --find car --classes bus", 2, "no class 'bus'"),
        ("segment --point 3", 2, "--point 3: expected X,Y"),
        ("segment --point nan,3", 2, "expected X,Y"),
        ("segment --point 600,3", 1, "--point 600,3 is outside the image, which is 600x400"),
        ("segment --point 1,1 --not-point -1,3", 1, "--not-point -1,3 is outside"),
        ("segment --box 700,0,800,9", 1, "--box 700,0,800,9 is outside"),
        ("segment --box 9,9,3,30", 2, "X0 < X1"),
        ("segment --not-point 3,3", 2, "add --point or --box"),
        ("segment --box 1,1,5,5 --box 2,2,9,9 --point 3,3", 2, "a single --box"),
        ("segment --point 3,3 --find car", 2, "--find cannot be used"),
        pytest.param(f"detect --find {'x.' * 9}", 2, "has 18 tokens", marks=needs_download("owlvit-base")),
    ],
)
def test_invalid_prompts_are_named(refused, command, status, message):
    shutil.copy(SAMPLES / "coffee.jpg", "a.jpg")
    assert message in refused(*command.split(), "a.jpg", status=status)


def test_default_segmenters_download_error_offers_the_alternatives():
    hint = suggest_other_models(find_model(None, "segment").source)
    assert "--find" in hint and "-m detr-resnet50" in hint
