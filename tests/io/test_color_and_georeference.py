"""Wide-gamut and HDR colors are converted to sRGB, and TIFF results keep their georeferencing."""

import json

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
from conftest import encode_image, encode_png_chunk, find_program
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image, ImageCms

import cnncli

pytestmark = pytest.mark.usefixtures("in_empty_directory")

COLORS = np.array([(255, 0, 0), (128, 128, 128), (60, 140, 200)], np.uint8)


def sample_stripes(pixels):
    return np.asarray(pixels, float)[16, 16::32]


@pytest.mark.parametrize("primaries", ["bt2020", "smpte432"])
def test_wide_gamut_video_matches_its_bt709_original(cnn, ffmpeg, primaries):
    Image.fromarray(COLORS[None].repeat(32, 0).repeat(32, 1)).save("a.png")
    conversion = f"zscale=pin=bt709:tin=bt709:p={primaries}:t=bt709:m=bt709:r=limited,format=yuv420p10le"
    ffmpeg("-i", "a.png", "-vf", conversion, "-c:v", "ffv1", "v.mkv")
    np.testing.assert_allclose(sample_stripes(cnncli.read_image("v.mkv")), COLORS, atol=12)
    ffmpeg("-i", "a.png", "-vf", conversion.removesuffix("10le"), "-crf", 1, "v.mp4")
    cnn("convolve", "v.mp4", "-k", "gaussian:1", "-o", "blurred.mp4")  # which could stay in YUV
    with av.open("blurred.mp4") as video:
        np.testing.assert_allclose(
            sample_stripes(next(video.decode()).to_ndarray(format="rgb24")), COLORS, atol=25
        )


@pytest.mark.parametrize("format", ["avif", "png"])
def test_pq_still_is_tone_mapped(format):
    # BT.709 red at 100 nits, in BT.2020 and PQ, by the formulas of BT.2087 and BT.2100
    power = (np.array([0.6274, 0.0691, 0.0164]) * 100 / 10_000) ** 0.1593017578125
    signal = np.tile(((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375, (32, 32, 1))
    if format == "avif":
        options = {"bitspersample": 10, "primaries": 9, "transfer": 16, "level": 100}
        data = imagecodecs.avif_encode(np.rint(signal * 1023).astype(np.uint16), **options)
    else:
        data = imagecodecs.png_encode(np.rint(signal * 65535).astype(np.uint16))
        data = data[:33] + encode_png_chunk(b"cICP", bytes([9, 16, 0, 1])) + data[33:]
    with open("red", "wb") as file:
        file.write(data)
    np.testing.assert_allclose(cnncli.read_image("red")[16, 16], (186, 0, 0), atol=5)


def test_icc_profile_is_applied_where_the_output_has_none(cnn):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]
    profile = bytes(profile).replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    with open("a.png", "wb") as file:
        file.write(encode_image(Image.new("RGB", (64, 64), "blue"), "png", icc_profile=profile))
    cnn("pool", "a.png", "-o", "figure.png", "--view", "figure")
    assert max(Image.open("figure.png").getcolors(1 << 24), key=lambda entry: entry[0])[1] == (255, 0, 0)
    cnn("pool", "a.png", "-o", "a.mp4")
    np.testing.assert_allclose(cnncli.read_image("a.mp4")[9, 9], (255, 0, 0), atol=4)


@pytest.mark.parametrize("raster_type", ["Area", "Point"])
@pytest.mark.parametrize(
    ("stages", "origin", "pixel_size"),
    [
        ("segment -m m.onnx", 0, 1),
        ("segment -m m.onnx --view overlay", 0, 1),
        ("segment -m m.onnx --classes 1 then pool", 0, 2),
        ("edges", 0, 1),
        ("sobel then pool -k 3", 0, 3),
        ("correlate -k box:5 -p valid then pool", 2, 2),
        ("correlate -k box:3 -s 2", -0.5, 2),
    ],
)
def test_gdal_finds_a_result_at_its_inputs_coordinates(cnn, stages, origin, pixel_size, raster_type):
    gdal_translate, gdalinfo = find_program("gdal_translate"), find_program("gdalinfo")
    save_pointwise_model("m", np.eye(3), PLAIN)
    Image.new("RGB", (60, 48), "lime").save("a.png")
    corners = ("-a_ullr", 500_000, 4_000_000, 500_600, 3_999_520)
    gdal_translate("-a_srs", "EPSG:32633", *corners, "-mo", f"AREA_OR_POINT={raster_type}", "a.png", "a.tif")
    cnn(*stages.split(), "a.tif", "-o", "out.tif")
    result = json.loads(gdalinfo("-json", "out.tif"))
    expected = [500_000 + 10 * origin, 10 * pixel_size, 0, 4_000_000 - 10 * origin, 0, -10 * pixel_size]
    assert result["geoTransform"] == pytest.approx(expected, abs=1e-6)
    assert "UTM zone 33N" in result["coordinateSystem"]["wkt"]


def test_rotated_transform_and_pixel_size_follow_pooling():
    matrix = np.array([[3, 1, 0, 700], [1, -3, 0, 900], [0, 0, 0, 0], [0, 0, 0, 1]], float)
    tags = [(34264, "d", 16, tuple(matrix.ravel()), True)]
    tifffile.imwrite("a.tif", np.zeros((8, 8), np.uint8), extratags=tags)
    cnncli.pool("a.tif").save("b.tif")
    with tifffile.TiffFile("b.tif") as result:
        np.testing.assert_array_equal(
            np.reshape(result.pages[0].tags[34264].value, (4, 4)), matrix * [2, 2, 1, 1]
        )
    tifffile.imwrite(
        "c.tif", np.zeros((8, 8), np.uint8), imagej=True, resolution=(2, 2), metadata={"unit": "um"}
    )
    cnncli.pool("c.tif").save("d.tif")
    with tifffile.TiffFile("d.tif") as result:
        assert result.pages[0].get_resolution("micrometer") == pytest.approx((1, 1))
