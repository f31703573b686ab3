"""High-bit-depth images, measurements and cnn's results keep their values."""

import io
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from conftest import COMMAND, SAMPLES, encode_image
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli

CAT = SAMPLES / "cat.jpg"
PHOTO = Image.open(CAT).resize((120, 80))


def draw_square(background, value, dtype):
    image = np.full((100, 100), background, dtype)
    image[30:70, 30:70] = value
    return image


def save_array(name, array):
    if name.endswith(".npy"):
        np.save(name, array)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, array, photometric="rgb" if array.ndim == 3 else "minisblack")
    else:
        Image.fromarray(array).save(name)
    return name


def assert_outline(edges):
    assert 140 <= np.count_nonzero(edges) <= 170
    assert np.count_nonzero(edges[28:72, 28:72]) == np.count_nonzero(edges)
    assert not edges[34:66, 34:66].any()


@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        ("int16", [-1000, -5, 40, 1000]),
        ("int32", [1, 2, 63, 5000]),
        ("int32", [-(2**31), 2**24 + 1, 0, 2**31 - 1]),
        ("uint32", [0, 7, 2**31 + 1, 2**32 - 1]),
        ("int8", [-128, -1, 0, 127]),
        ("int64", [-(2**40) - 1, 0, 1, 2**50 + 1]),
        ("uint16", [0, 1, 800, 65535]),
    ],
)
def test_a_measurement_keeps_its_numbers_and_type(cnn, dtype, row):
    save_array("in.tif", np.array([row], dtype))
    cnn("pool", "-k", "1", "in.tif", "then", "convolve", "-k", "identity", "-o", "out.tif")
    actual = tifffile.imread("out.tif")
    assert (actual.dtype, actual.tolist()) == (dtype, [row])
    if dtype != "uint16":
        assert cnn("pool", "-k", "1", "in.tif", "-o", "-", "--format", "txt").text.split() == list(
            map(str, row)
        )


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("in.png", draw_square(200, 800, np.uint16), []),
        ("in.png", draw_square(200, 800, np.uint16), ["--input-range", "0:1023"]),
        ("in.pgm", draw_square(200, 800, np.uint16), []),
        ("in.tif", draw_square(50, 200, np.int32), []),
        ("in.npy", draw_square(50, 200, np.uint16), []),
        ("in.tif", draw_square(29000, 29400, np.uint16), []),
        ("in.tif", draw_square(-1000, -400, np.int16), []),
        ("in.tif", draw_square(1e-6, 4e-6, np.float32), []),
        ("in.npy", draw_square(0, 1, np.int64), []),
        ("in.npy", draw_square(-3, 3, np.float32), []),
    ],
)
def test_edges_estimate_the_value_range(cnn, name, image, options):
    cnn("edges", save_array(name, image), *options, "-o", "out.npy")
    assert_outline(np.load("out.npy"))
    assert_outline(cnncli.edges(image))


@pytest.mark.parametrize("outlier", [65535.0, -9999.0, np.nan, np.inf])
def test_outlier_does_not_suppress_edges(outlier):
    image = draw_square(200, 800, np.float32)
    image[5, 5] = outlier
    assert_outline(cnncli.edges(image)[:, :] * (np.indices((100, 100)).max(0) > 15))


@pytest.mark.parametrize(
    ("header", "dtype"), [(b"P5 3 1 1023 ", ">u2"), (b"P5 3 1 65535 ", ">u2"), (b"P5 3 1 200 ", "u1")]
)
def test_input_range_is_in_file_sample_values(cnn, header, dtype):
    Path("in.pgm").write_bytes(header + np.array([100, 120, 200], dtype).tobytes())
    cnn("pool", "-k", "1", "in.pgm", "--input-range", "100:200", "--bits", "8", "-o", "out.png")
    assert np.asarray(Image.open("out.png")).tolist() == [[0, 51, 255]]


def test_a_ten_bit_image_keeps_its_samples_in_16_bits_and_is_visible_in_8(cnn):
    save_array("in.png", draw_square(200, 800, np.uint16))
    cnn("pool", "-k", "1", "in.png", "-o", "deep.png")
    cnn("pool", "-k", "1", "in.png", "-o", "shown.webp")
    np.testing.assert_array_equal(Image.open("deep.png"), Image.open("in.png"))
    np.testing.assert_array_equal(Image.open("shown.webp").convert("L"), draw_square(50, 199, np.uint8))


@pytest.mark.parametrize("name", ["in.tif", "in.npy"])
@pytest.mark.parametrize("outlier", [1.0001, -0.0001, 7, np.nan])
def test_one_outlier_does_not_change_a_mask(cnn, name, outlier):
    model, photo = save_pointwise_model("m", np.diag([1, 1.3, 1.7]), PLAIN), np.float32(PHOTO) / 255
    photo[0, 0] = 1 if outlier > 1 else 0
    cnn("segment", save_array(name, photo), "-m", model, "-o", "clean.npy")
    photo[0, 0, 0] = outlier
    cnn("segment", save_array(name, photo), "-m", model, "-o", "outlier.npy")
    assert len(np.unique(np.load("clean.npy"))) > 1
    np.testing.assert_array_equal(np.load("outlier.npy"), np.load("clean.npy"))


@pytest.mark.parametrize(("maximum", "size"), [(65535, "native"), (4095, "native"), (65535, "3")])
def test_model_input_keeps_all_levels_of_a_ramp(cnn, maximum, size):
    ramp = np.tile(np.linspace(0, maximum, 4096).astype(np.uint16), (4, 1))
    model = save_pointwise_model("m", [1, 0, 0], PLAIN + 'output = "depth"')
    cnn("depth", save_array("in.png", ramp), "-m", model, "--size", size, "-o", "out.npy")
    assert len(np.unique(np.load("out.npy")[0])) == 4096
    np.testing.assert_allclose(np.load("out.npy"), ramp / maximum, atol=1e-6 if size == "native" else 2e-4)


def test_magnitude_renders_the_same_from_tiff_and_png(cnn):
    for extension in ("tif", "png"):
        cnn("gradient-magnitude", CAT, "-o", f"g.{extension}")
        cnn("pool", f"g.{extension}", "-o", f"{extension}.png")
    np.testing.assert_allclose(np.asarray(Image.open("tif.png"), int), Image.open("png.png"), atol=1)


def test_signed_values_round_trip_through_a_netpbm_pipe(cnn):
    cnn("pool", "-o", "x.npy", stdin=cnn("sobel", stdin=encode_image(PHOTO, "PPM")).bytes)
    np.testing.assert_allclose(np.load("x.npy"), cnncli.pool(cnncli.sobel(np.asarray(PHOTO))), atol=1.01)


@pytest.mark.parametrize("options", ["-o m.png", "-o m.png --bits 16", "-o m.tif", "-o m.ppm"])
def test_a_mask_is_pooled_as_ids(cnn, options):
    model = save_pointwise_model("m", np.diag([1, 1.3, 1.7]), PLAIN + 'labels = ["r", "g", "b"]')
    cnn("segment", CAT, "-m", model, *options.split())
    cnn("segment", CAT, "-m", model, "-o", "ids.npy")
    line = json.loads(cnn("pool", options.split()[1], "-o", "out.png", "--json").text)
    expected = np.load("ids.npy")[:, :450].reshape(150, 2, 225, 2).max(axis=(1, 3))
    np.testing.assert_array_equal(Image.open("out.png"), expected)
    assert {entry["label"] for entry in line["classes"]} == {"rgb"[id] for id in np.unique(expected)}


def test_channels_in_a_text_file_are_not_one_tall_matrix(cnn, refused):
    cnn("pool", CAT, "-k", "50", "-o", "rgb.txt")
    assert "3 channels" in refused("pool", "rgb.txt")
    assert "2 channels" in refused(
        "pool", stdin=cnn("correlate", "-k", "[[[[1]]], [[[2]]]]", stdin="1 2").bytes
    )
    for double_spaced in ("1 2\n\n3 4", "1 2\n\n3 4\n\n", " 1  2\n\n 3  4\n", "1 2\r\r\n3 4\r\r\n"):
        assert cnn("pool", stdin=double_spaced).matrix == "4"


def test_cutout_keeps_the_input_alpha(cnn):
    image = np.full((8, 12, 4), (0, 200, 40, 255), np.uint8)
    image[2:4, 2:4, 3], image[6, 6, 3] = 0, 100
    model = save_pointwise_model("m", [[0, 0, 0], [0, 1, 0]], PLAIN)
    cnn("segment", save_array("in.png", image), "-m", model, "--view", "cutout", "-o", "out.png")
    image[2:4, 2:4] = 0
    np.testing.assert_array_equal(Image.open("out.png"), image)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "PPM", "npy"])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "command", ["gradient-magnitude --format png", "sobel -o out/", "classify -m m.onnx --json"]
)
@pytest.mark.sampled(24)
def test_output_does_not_depend_on_input_timing(cnn, format, count, command):
    save_pointwise_model("m", np.eye(3), PLAIN.replace("8, 12", "1, 1"))
    first, *rest = (encode_image(PHOTO.rotate(9 * index), format) for index in range(count))

    def read_outputs():
        return [path.read_bytes() for path in sorted(Path().glob("out/0*"))]

    without_delay = cnn(*command.split(), stdin=first + b"".join(rest)).bytes, read_outputs()
    with subprocess.Popen(
        [*COMMAND, *command.split(), "-q"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(first)
        process.stdin.flush()
        time.sleep(1.7)
        assert (process.communicate(b"".join(rest))[0], read_outputs()) == without_delay
    assert process.returncode == 0
    assert any(without_delay)


def test_single_piped_image_renders_as_from_a_file(cnn):
    cnn("sobel", CAT, "then", "pool", "-o", "file.png")
    for first in (CAT.read_bytes(), cnn("pool", "-k", "1", CAT, "-o", "-").bytes):
        array = cnn("sobel", "--format", "npy", stdin=first).bytes
        rendered = Image.open(io.BytesIO(cnn("pool", "--format", "png", stdin=array).bytes))
        np.testing.assert_allclose(np.asarray(rendered, int), Image.open("file.png"), atol=2)


def test_measurement_outliers_round_trip_through_png(cnn):
    ids = draw_square(0, 1, np.int32)
    ids[5, 5] = 63
    cnn("pool", "-k", "1", save_array("in.tif", ids), "-o", "out.png")
    cnn("pool", "-k", "1", "out.png", "-o", "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), ids, strict=True)
