"""`measure`, against scikit-image's regionprops."""

import csv
import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from conftest import SAMPLES, list_files
from onnx_models import save_pointwise_model
from PIL import Image
from scipy import ndimage
from skimage import measure

import cnncli
from cnncli.analysis import regions as region_analysis
from cnncli.analysis.splitting import split_region

pytestmark = pytest.mark.usefixtures("in_empty_directory")


def draw_discs(discs, size=(90, 160)):
    mask = np.zeros(size, np.uint8)
    for x, y, radius in discs:
        cv2.circle(mask, (x, y), radius, 255, -1)
    return mask


def measure_as_json(cnn, *arguments):
    return json.loads(cnn(*arguments, "--json").text)


@pytest.mark.parametrize("seed", range(40))
def test_properties_equal_regionprops(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(region_analysis, "BAND_PIXELS", int(rng.choice([1, 200, 1 << 21])))
    size = rng.integers(1, 50, 2)
    noise = ndimage.gaussian_filter(rng.normal(size=size), rng.choice([0, 0.7, 2]))
    ids = np.digitize(noise, np.sort(rng.normal(0, noise.std(), rng.integers(1, 4)))) * int(
        rng.choice([1, 300])
    )
    image = rng.normal(50, 30, size)
    rows = cnncli.measure(ids, image=image)
    expected = measure.regionprops(measure.label(ids), image)
    assert len(rows) == len(expected)
    for row, region in zip(rows, expected, strict=True):
        top, left, bottom, right = region.bbox
        assert (row["id"], row["area"], row["box"]) == (
            ids[tuple(region.coords[0])],
            region.area,
            [left, top, right, bottom],
        )
        actual = [*row["centroid"][::-1], row["perimeter"], row["major_axis"], row["minor_axis"], row["mean"]]
        lengths = region.perimeter, region.axis_major_length, region.axis_minor_length
        np.testing.assert_allclose(actual, [*region.centroid, *lengths, region.intensity_mean], atol=1e-5)
        if region.eccentricity > 1e-4:  # a horizontal region is at either end of the range
            assert abs(np.sin(row["orientation"] - region.orientation)) < 1e-6


@pytest.mark.parametrize(
    "name", ["gray.png", "ones.png", "rgb.png", "palette.png", "mask.jpg", "wide.tif", "bool.npy"]
)
def test_masks_as_people_save_them(cnn, name):
    mask = draw_discs([(30, 30, 15), (100, 50, 25)])
    palette_image = Image.fromarray(mask // 255 * 7).convert("P")
    palette_image.putpalette([0, 0, 0] + [200, 30, 90] * 7)
    images = {
        "ones.png": mask // 255,
        "rgb.png": np.dstack([mask, 0 * mask, 0 * mask]),
        "wide.tif": mask.astype(np.uint16) * 4,
    }
    if name == "bool.npy":
        np.save(name, mask > 0)
    else:
        (palette_image if name == "palette.png" else Image.fromarray(images.get(name, mask))).save(name)
    rows = measure_as_json(cnn, "measure", name)["objects"]
    expected = [region.area for region in measure.regionprops(measure.label(mask))]
    assert [row["area"] for row in rows] == pytest.approx(expected, abs=2 * (name == "mask.jpg"))
    assert {row["id"] for row in rows} == {{"palette.png": 7, "wide.tif": 1020}.get(name, 1)}


def test_split_separates_discs_and_leaves_other_shapes():
    mask = draw_discs([(20, 20, 14), (44, 24, 14), (90, 20, 12), (111, 20, 10), (101, 40, 11), (140, 20, 9)])
    cv2.ellipse(mask, (50, 70), (40, 12), 10, 0, 360, 255, -1)
    rows = cnncli.measure(mask, split=True)
    assert (len(cnncli.measure(mask)), len(rows)) == (4, 7)
    assert sum(row["area"] for row in rows) == np.count_nonzero(mask)
    for center in [(20, 20), (44, 24), (90, 20), (111, 20), (101, 40)]:
        assert min(np.hypot(*np.subtract(row["centroid"], center)) for row in rows) < 2


@pytest.mark.parametrize(
    ("options", "side", "unit"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, 0.25, "um"),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}}, 0.25, "um"),
        ({"resolution": (40_000, 40_000), "resolutionunit": "centimeter"}, 0.25, "um"),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, 1, "px"),
        ({"resolution": (72 / 2.54, 72 / 2.54), "resolutionunit": "centimeter"}, 1, "px"),
    ],
)
def test_pixel_size_comes_from_the_tiff_or_the_option(cnn, options, side, unit):
    tifffile.imwrite("mask.tif", np.pad(np.ones((4, 10), np.uint8), 3), **options)
    for arguments, expected in (([], (side, unit)), (["--pixel-size", "2 \u00b5m"], (2, "um"))):
        result = measure_as_json(cnn, "measure", "mask.tif", *arguments)
        (row,) = result["objects"]
        assert (row["area"], row["perimeter"], result["unit"]) == (
            40 * expected[0] ** 2,
            24 * expected[0],
            expected[1],
        )
        assert row["box"] == [3, 3, 13, 7]


def test_directory_with_images_gives_means_in_the_files_own_values(cnn):
    for directory in ("masks", "images"):
        Path(directory).mkdir()
    for index in range(2):
        Image.fromarray(draw_discs([(30, 30, 15), (100, 50, 2)])).save(f"masks/{index}_mask.png")
        tifffile.imwrite(f"images/{index}.tif", np.full((90, 160), 1000 + index, np.uint16))
    result = cnn("measure", "masks", "--image", "images", "--min-area", 20, "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(result.text)))
    assert [(row["mean"], row["x"], row["unit"]) for row in rows] == [
        ("1000", "30", "px"),
        ("1001", "30", "px"),
    ]
    assert "measured 2 regions" in result.stderr


def test_after_a_model_or_a_filter_it_measures_the_original_image(cnn):
    image = np.zeros((90, 160, 3), np.uint8)
    image[..., 0] = 20
    image[10:30, 10:40], image[50:80, 60:70] = (0, 200, 0), (0, 0, 100)
    Image.fromarray(image).save("a.png")
    description = 'size = [90, 160]\nmean = 0\nstd = 1\nlabels = ["background", "leaf", "pond"]'
    segment = ["segment", "a.png", "-m", save_pointwise_model("m", np.eye(3), description)]
    rows = measure_as_json(cnn, *segment, "then", "measure")["objects"]
    assert [(row["label"], row["area"], round(row["mean"], 1)) for row in rows] == [
        ("leaf", 600, 117.4),
        ("pond", 300, 11.4),
    ]
    cnn(*segment)
    assert [
        row["area"]
        for row in measure_as_json(cnn, "measure", "a.segment.png", "--classes", "pond")["objects"]
    ] == [300]
    assert [row["mean"] for row in cnncli.measure(cnncli.segment("a.png", model="m.onnx"))] == [
        row["mean"] for row in rows
    ]
    threshold = ["correlate", "a.png", "--gray", "-k", "identity", "--bias", -50, "--activation", "step"]
    (row,) = measure_as_json(cnn, *threshold, "then", "measure")["objects"]
    assert (row["area"], round(row["mean"], 1)) == (600, 117.4)
    for view in ("overlay", "figure", "cutout", "crops"):
        cnn(*segment, "then", "measure", "--view", view, "-o", f"{view}/")
    assert list_files("crops") == [".cnn.json", "a/.crops.json", "a/leaf-1.png", "a/pond-1.png"]
    assert (np.asarray(Image.open("overlay/a.png"))[..., :3] != image).any(axis=2).sum() >= 900


def test_classes_mean_the_same_in_every_file(cnn):
    for directory, levels in (
        ("grays", [(100, 200), (100, 255)]),
        ("colors", [("red", "blue"), ("red", "black")]),
    ):
        Path(directory).mkdir()
        for index, pair in enumerate(levels):
            image = Image.new("L" if directory == "grays" else "RGB", (60, 20))
            for left, level in zip((5, 30), pair, strict=True):
                image.paste(level, (left, 5, left + 10, 15))
            image.save(f"{directory}/{index}.png")
    for directory, name in (("grays", "100"), ("colors", "red")):
        assert len(cnn("measure", directory, "--classes", name).text.splitlines()) == 2
    assert len(cnn("measure", "colors", "--classes", "blue").text.splitlines()) == 1
    content = json.loads(cnn("measure", "colors", "--format", "coco").text)
    names = {entry["id"]: entry["name"] for entry in content["categories"]}
    assert [names[entry["category_id"]] for entry in content["annotations"]] == ["red", "blue", "red"]


def test_split_keeps_an_instances_detached_pixels():
    pixels = draw_discs([(20, 20, 14), (44, 24, 14)]) > 0
    pixels[60, 10:50] = True
    assert np.array_equal(split_region(pixels) > 0, pixels)


def test_a_hundred_thousand_regions():
    mask = np.tile(np.pad(np.ones((3, 3), bool), (0, 2)), (400, 250))
    assert [row["area"] for row in cnncli.measure(mask)] == [9] * 100_000


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        ("measure photo.jpg", "cnn segment PHOTO then measure", 1),
        ("measure gray.png", "cnn segment PHOTO then measure", 1),
        ("sobel gray.png then measure", "needs a mask", 1),
        ("detect photo.jpg then measure", "add --masks", 2),
        ("measure mask.png --pixel-size 3", "such as 0.5um", 2),
        ("measure mask.png --image photo.jpg", "the mask is 160x90", 1),
        ("measure mask.png --classes cat", "no class 'cat'", 1),
    ],
)
def test_bad_input_is_refused(refused, arguments, message, status):
    photo = Image.open(SAMPLES / "cat.jpg")
    photo.save("photo.jpg")
    photo.convert("L").save("gray.png")
    Image.fromarray(draw_discs([(30, 30, 15)])).save("mask.png")
    assert message in refused(*arguments.split(), status=status)
