"""`--tile`: tiles must give what the whole image would."""

import json

import numpy as np
import pytest
import skimage.data
import tifffile
from blob_detector import blob_detector  # noqa: F401
from conftest import SAMPLES, find_program
from onnx_models import save_pointwise_model
from PIL import Image

import cnncli
from cnncli.core.strips import Strips
from cnncli.io.images import tiff_regions, tiff_writer
from cnncli.models import trained_scale

pytestmark = pytest.mark.usefixtures("in_empty_directory")
PHOTO = np.asarray(Image.open(SAMPLES / "coffee.jpg"))
WEIGHTS = np.diag([1, 1.9, 3.1])
DESCRIPTION = 'size = [64, 64]\nmean = 0\nstd = 1\noutput = "logits"\n'


@pytest.mark.parametrize("seed", range(8))
def test_blended_tiles_of_a_pointwise_model_equal_the_whole_image(seed):
    rng = np.random.default_rng(seed)
    image = PHOTO[: rng.integers(20, 300), : rng.integers(90, 300)]
    options = {
        "model": save_pointwise_model("m", WEIGHTS, DESCRIPTION),
        "size": "native",
        "tile": int(rng.integers(32, 90)),
    }
    logits = image / 255 @ WEIGHTS
    expected = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    np.testing.assert_allclose(cnncli.segment(image, soft=True, **options), expected, atol=1e-5)
    ids = cnncli.segment(image, **options).ids
    np.testing.assert_allclose(
        np.take_along_axis(logits, ids[..., None], 2)[..., 0], logits.max(axis=2), atol=1e-5
    )


@pytest.mark.usefixtures("blob_detector")
@pytest.mark.parametrize("seed", range(10))
def test_each_object_is_found_once_whether_cut_or_larger_than_a_tile(seed):
    rng = np.random.default_rng(seed)
    image, expected = np.zeros((420, 600, 3), np.uint8), [[15, 280, 400, 410]]
    image[280:410, 15:400, 2] = 255
    for top, left in np.ndindex(3, 7):
        x, y, width, height = np.add(rng.integers(2, 20, 4), [left * 85, top * 88, *rng.integers(8, 42, 2)])
        image[y : y + height, x : x + width, 0] = 255
        expected.append([x, y, x + width, y + height])
    objects = cnncli.detect(image, tile=int(rng.integers(64, 200)), size="native")
    assert sorted(entry["box"] for entry in objects) == sorted(np.array(expected).tolist())


@pytest.mark.parametrize(
    ("options", "convert"),
    [
        ({"tile": (64, 96), "compression": "zlib"}, None),
        ({"tile": (64, 64), "compression": "jpeg"}, None),
        ({"rowsperstrip": 7}, None),
        (
            {"tile": (64, 64), "planarconfig": "separate", "photometric": "rgb"},
            lambda image: image.transpose(2, 0, 1),
        ),
        ({"tile": (64, 64)}, lambda image: image[..., 1].astype(np.uint16) * 16),
        (
            {"tile": (64, 64), "extrasamples": ["unassalpha"]},
            lambda image: np.dstack([image, image[..., 0] | 128]),
        ),
    ],
)
def test_tiff_read_by_region_equals_the_whole_file(monkeypatch, options, convert):
    tifffile.imwrite("a.tif", convert(PHOTO) if convert else PHOTO, **options)
    monkeypatch.setattr(tiff_regions, "MIN_PIXELS", 1)
    lazy, whole = tiff_regions.open_regions("a.tif", 10**9, None), cnncli.read_image("a.tif")
    np.testing.assert_array_equal(lazy.values.rows(100, 333), whole[100:333])
    np.testing.assert_array_equal(lazy.values.to_array(), whole)
    assert lazy.range == pytest.approx(whole._get_provenance().raster.range)


def test_large_geotiff_keeps_its_coordinates_and_its_ids(cnn, monkeypatch):
    translate, describe = find_program("gdal_translate"), find_program("gdalinfo")
    Image.fromarray(PHOTO).save("a.png")
    translate(
        "a.png",
        "a.tif",
        "-co",
        "TILED=YES",
        "-a_srs",
        "EPSG:32633",
        "-a_ullr",
        500_000,
        4_000_200,
        500_300,
        4_000_000,
    )
    arguments = ["segment", "a.tif", "-m", save_pointwise_model("m", WEIGHTS, DESCRIPTION), "--tile", 64]
    cnn(*arguments, "-o", "small.tif")
    monkeypatch.setattr(tiff_regions, "MIN_PIXELS", 1)
    monkeypatch.setattr(tiff_writer, "MIN_TILED_PIXELS", 1)
    cnn(*arguments, "-o", "large.tif")
    assert tifffile.TiffFile("large.tif").pages[0].is_tiled
    np.testing.assert_array_equal(tifffile.imread("large.tif"), tifffile.imread("small.tif"))
    original, result = (json.loads(describe("-json", name)) for name in ("a.tif", "large.tif"))
    for key in ("cornerCoordinates", "coordinateSystem"):
        assert result[key] == original[key]
    rows = cnncli.measure("large.tif")
    assert (rows.unit, rows[0]["label"]) == ("m", cnncli.measure("small.tif")[0]["label"])
    assert sum(row["area"] for row in rows) == np.count_nonzero(tifffile.imread("large.tif")) * 0.25


@pytest.mark.parametrize("name", ["coins", "cell", "gravel", "astronaut", "immunohistochemistry"])
def test_scale_tells_more_pixels_from_more_area(name):
    image = getattr(skimage.data, name)()
    size = image.shape[:2]
    contrast = trained_scale.measure_contrast([image], trained_scale.get_sample_scale(size))
    scale = trained_scale.TrainedScale(size, size, contrast)
    darker = (0.8 * image[::-1]).astype(np.uint8)
    upsampled = np.asarray(
        Image.fromarray(darker).resize((3 * size[1], 3 * size[0]), Image.Resampling.BICUBIC)
    )
    mosaic = np.pad(darker, [(size[0], size[0]), (size[1], size[1]), (0, 0)][: image.ndim], "symmetric")
    zooms = [scale.choose_zoom(Strips.from_array(candidate)) for candidate in (darker, upsampled, mosaic)]
    assert zooms == [None, 3, 1]
