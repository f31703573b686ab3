"""Annotations out and in, against pycocotools, supervision and GDAL."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from blob_detector import blob_detector  # noqa: F401
from conftest import find_program, list_files, read_contents
from onnx_models import save_pointwise_model
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy import ndimage

import cnncli
from cnncli.core.masks import InstanceMask
from cnncli.core.results import Detections
from cnncli.datasets.annotation_files import read_annotations
from cnncli.datasets.drawn_masks import draw_object, get_pixel_box
from cnncli.io.annotations import coco, geojson, labelme, yolo
from cnncli.models.network import Network

pytestmark = pytest.mark.usefixtures("in_empty_directory")
CATEGORIES = {3: "no", 7: '=caf\u00e9 "au" lait', 90: "007"}
SIZE = (60, 80)


def generate_objects(rng, has_masks):
    """The masks have holes, several parts, and single pixels."""
    count, size = rng.integers(1, 5), tuple(rng.integers(20, 90, 2).tolist())
    noises = [ndimage.gaussian_filter(rng.normal(size=size), rng.choice([1, 3, 8])) for _ in range(count)]
    masks = [
        InstanceMask.from_array(noise > np.quantile(noise, rng.uniform(0.1, 0.97)), size) for noise in noises
    ]
    boxes = np.sort(rng.uniform(0, size[::-1], (count, 2, 2)), axis=1).reshape(-1, 4).round(1)
    ids = rng.choice(list(CATEGORIES), count)
    labels = np.array([CATEGORIES[id] for id in ids], object)
    if has_masks:
        boxes = np.array([mask.box for mask in masks], float)
    return Detections(
        boxes,
        rng.random(count),
        ids,
        labels,
        masks=np.array(masks, object) if has_masks else None,
        categories=CATEGORIES,
    ), size


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
@pytest.mark.parametrize("seed", range(24))
def test_random_objects_are_read_back(format, seed):
    objects, size = generate_objects(np.random.default_rng(seed), has_masks=seed % 3)
    entry = {
        "name": "a.jpg",
        "height": size[0],
        "width": size[1],
        "categories": CATEGORIES.items(),
        "objects": objects.to_dicts(),
    }
    if format == "yolo":
        Path("a.txt").write_bytes(yolo.encode(objects, size))
        yolo.write_description(".", list(CATEGORIES.values()), None, force=False)
    else:
        chunks = (
            coco.encode(lambda: iter([entry]), None)
            if format == "coco"
            else [labelme.encode(objects, size, "a.jpg", None)]
        )
        Path("a.json").write_bytes(b"".join(chunks))
    (image,) = read_annotations(["."]).images
    assert [found.label for found in image.objects] == objects.labels.tolist()
    for index, found in enumerate(image.objects):
        if objects.masks is None or format != "labelme":
            np.testing.assert_allclose(get_pixel_box(image, found, size), objects.boxes[index], atol=0.01)
        if objects.masks is not None:
            actual, expected = draw_object(image, found, size).to_rle(), objects.masks[index].to_rle()
            assert (
                coco_mask.iou([actual], [expected], [0])[0, 0] >= 0.98
                if format == "labelme"
                else actual == expected
            )
            np.testing.assert_allclose(get_pixel_box(image, found, size), objects.boxes[index], atol=0.5)


@pytest.mark.parametrize("seed", range(20))
def test_rle_is_decoded_as_by_pycocotools(seed):
    rng = np.random.default_rng(seed)
    pixels = ndimage.gaussian_filter(
        rng.normal(size=rng.integers(1, 200, 2)), rng.choice([0, 9])
    ) > rng.normal(0, 0.03)
    rle = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    mask = InstanceMask.from_rle(rle)
    np.testing.assert_array_equal(mask.to_array((0, 0, *pixels.shape[::-1])), pixels)
    assert mask.box == InstanceMask.from_array(pixels, pixels.shape).box


@pytest.mark.parametrize("seed", range(5))
def test_gdal_rasterizes_geojson_to_the_same_mask(seed):
    objects, size = generate_objects(np.random.default_rng(seed), has_masks=True)
    objects = objects.select(np.array([0]))
    Path("a.geojson").write_bytes(geojson.encode(objects, objects.to_dicts(), None))
    find_program("gdal_rasterize")(
        "-burn", 1, "-te", 0, 0, *size[::-1], "-tr", 1, 1, "-ot", "Byte", "a.geojson", "a.tif"
    )
    np.testing.assert_array_equal(
        np.asarray(Image.open("a.tif"))[::-1], objects.masks[0].to_array((0, 0, *size[::-1]))
    )


def save_scenes(*names):
    """Each has a red ring and a blue box on green, but for the last, which is empty."""
    for index, name in enumerate(names):
        image = np.full((*SIZE, 3), (0, 60, 0), np.uint8)
        if index < len(names) - 1:
            image[5:35, 5 + index : 40], image[15:25, 20:30], image[40:55, 50:75] = (
                (255, 0, 0),
                (0, 60, 0),
                (0, 0, 255),
            )
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(name)
    description = f'size = {list(SIZE)}\nmean = 0\nstd = 1\nlabels = ["background", "ring", "box"]'
    return "-m", save_pointwise_model("m", np.eye(3)[[1, 0, 2]], description)


def test_other_libraries_load_each_format(cnn):
    import supervision

    model = save_scenes("images/a.png", "images/b.png", "images/empty.png")
    for format, output in (("coco", "all.json"), ("yolo", "labels/"), ("labelme", "labelme/")):
        cnn("segment", "images", *model, "--format", format, "-o", output)
    index = COCO("all.json")
    assert [
        (entry["area"], index.annToMask(entry).sum(), entry["score"]) for entry in index.imgToAnns[1]
    ] == [(950, 950, 1), (375, 375, 1)]
    assert json.loads(Path("labelme/a.json").read_bytes())["imagePath"] == "../images/a.png"
    datasets = (
        supervision.DetectionDataset.from_coco("images", "all.json", force_masks=True),
        supervision.DetectionDataset.from_yolo("images", "labels", "labels/data.yaml"),
        supervision.DetectionDataset.from_labelme("images", "labelme"),
    )
    for dataset in datasets:
        by_name = {Path(path).name: objects for path, _, objects in dataset}
        assert [dataset.classes[id] for id in by_name["a.png"].class_id] == ["ring", "box"]
        np.testing.assert_allclose(by_name["a.png"].xyxy, [[5, 5, 40, 35], [50, 40, 75, 55]], atol=1)
        assert not by_name["a.png"].mask[0, 20, 25]  # the hole
        assert len(by_name["empty.png"]) == 0
    cnn("segment", "images", *model, "-o", "masks/")
    for truth in ("all.json", "labels", "labelme"):
        assert cnncli.score("segment", "masks", truth)["miou"] > 0.99


def test_gdal_places_geojson_on_its_geotiff(cnn):
    model = save_scenes("a.png", "empty.png")
    find_program("gdal_translate")(
        "a.png", "a.tif", "-a_srs", "EPSG:32633", "-a_ullr", 500_000, 4_000_120, 500_160, 4_000_000
    )
    cnn("segment", "a.tif", *model, "then", "measure", "-o", "a.geojson")
    description = find_program("ogrinfo")("-al", "a.geojson").decode()
    assert "Extent: (500010.000000, 4000010.000000) - (500150.000000, 4000110.000000)" in description
    assert "UTM zone 33N" in description
    assert "area (Real) = 3800" in description


@pytest.mark.usefixtures("blob_detector")
def test_detector_ids_are_kept_in_coco_and_contiguous_in_yolo(cnn, refused):
    save_scenes("a.png", "empty.png")
    detect = ["detect", "a.png", "--size", "native", "--format"]
    content = json.loads(cnn(*detect, "coco").text)
    assert sorted((entry["category_id"], entry["bbox"]) for entry in content["annotations"]) == [
        (3, [5, 5, 35, 30]),
        (8, [50, 40, 25, 15]),
    ]
    cnn(*detect, "yolo", "-o", "labels/")
    names = yaml.safe_load(Path("labels/data.yaml").read_text())["names"]
    assert sorted(names[int(line.split()[0])] for line in Path("labels/a.txt").read_text().splitlines()) == [
        "car",
        "truck",
    ]
    assert len(names) == len(content["categories"]) == 80
    before = Path("labels/a.txt").read_bytes()
    assert "other classes" in cnn(*detect, "yolo", "-o", "labels/", "--classes", "truck", status=1).stderr
    assert Path("labels/a.txt").read_bytes() == before


def test_coco_is_complete_after_resume_and_shards_score_together(cnn, refused, monkeypatch):
    model = save_scenes("one/a.png", "two/a.png", "two/b.png", "two/c.png", "two/d.png")
    command = ["segment", "one", "two", *model, "--format", "coco", "-o"]
    cnn(*command, "expected.json")
    names = [image["file_name"] for image in json.loads(Path("expected.json").read_bytes())["images"]]
    assert names[:2] == ["one/a.png", "two/a.png"]

    Path("two/b.png").rename("b.png")
    cnn(*command, "all.json")
    Path("b.png").rename("two/b.png")
    calls, forward = [], Network.forward
    monkeypatch.setattr(Network, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    cnn(*command, "all.json", "--resume")
    assert len(calls) == 1
    assert Path("all.json").read_bytes() == Path("expected.json").read_bytes()
    Path("all.json").write_text("corrected")
    assert "was edited" in refused(*command, "all.json", "--resume", status=2)

    for shard in ("0/2", "1/2"):
        cnn(*command, "shards/", "--shard", shard)
    assert list_files("shards") == ["annotations.0-of-2.json", "annotations.1-of-2.json"]
    for results in ("shards", sorted(Path("shards").iterdir())):
        score = cnncli.score("detect", results, "expected.json", masks=True)
        assert (score["pictures"], score["ap"]) == (5, pytest.approx(1))
    assert "holds shard 0/2" in refused(
        *command, "shards/annotations.0-of-2.json", "--shard", "1/2", status=2
    )


def test_corrected_labelme_files_are_not_replaced(cnn, refused):
    model = save_scenes("images/a.png", "images/b.png")
    command = ["segment", "images", *model, "--format", "labelme", "-o", "images/"]
    cnn(*command)
    Path("images/a.json").write_text(Path("images/a.json").read_text().replace("ring", "tire"))
    assert "a.json" in refused(*command, status=2)
    before = read_contents("images")
    cnn(*command, "--resume")
    assert read_contents("images") == before


def test_default_class_names_are_matched_by_name(cnn):
    model = save_scenes("images/a.png", "images/b.png")
    Path("m.toml").write_text(Path("m.toml").read_text().partition("labels")[0])
    cnn("segment", "images", *model, "-o", "masks/")
    cnn("segment", "images", *model, "--format", "coco", "-o", "all.json")
    cnn("segment", "images", *model, "--classes", "class 2", "--format", "labelme", "-o", "boxes/")
    for task, results, truth, key in (
        ("segment", "masks", "boxes", "iou"),
        ("detect", "boxes", "all.json", "ap"),
    ):
        classes = json.loads(cnn("score", task, results, truth, "--json").text)["classes"]
        assert [entry[key] for entry in classes if entry["label"] == "class 2"] == [pytest.approx(1)]


@pytest.mark.parametrize("label", [None, "", " "])
def test_an_empty_class_name_is_refused(refused, label):
    shape = {"label": label, "points": [[0, 0], [5, 5]], "shape_type": "rectangle"}
    Path("a.json").write_text(json.dumps({"shapes": [shape], "imageHeight": 9, "imageWidth": 9}))
    assert "shape 1: a class name is empty" in refused("score", "detect", "a.json", "a.json")


def test_a_frame_is_embedded_in_its_labelme_file(cnn):
    model = save_scenes("a.png", "b.png")
    Image.open("a.png").save("clip.gif", save_all=True, append_images=[Image.open("b.png")])
    cnn("segment", "clip.gif", *model, "--format", "labelme", "-o", "out/")
    content = json.loads(Path("out/000000.json").read_bytes())
    assert Image.open(io.BytesIO(base64.b64decode(content["imageData"]))).size == SIZE[::-1]
