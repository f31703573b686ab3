import io
import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from conftest import SAMPLES, encode_image
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image, ImageOps

from cnncli import InputError, read_image
from cnncli.io.read import Reader

RNG = np.random.default_rng(0)
RGB16 = RNG.integers(0, 65536, (5, 7, 3), np.uint16)
PHOTO = Image.open(SAMPLES / "cat.jpg")


def decode_raster(data, gray=False):
    return Reader(gray).read(data)


def encode_tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def encode_npy(array):
    return encode_image(array, "npy")


def test_manifest_images_match_their_references(data):
    directory = data / "images" / "forms"
    for case in json.loads((directory / "manifest.json").read_text()):
        raster, frames = Reader(is_gray=True).read_first_frame((directory / case["file"]).read_bytes())
        error = np.abs(raster.values.to_array().astype(float) - np.load(directory / case["expected"]))
        assert getattr(error, case["metric"])() <= case["tolerance"], case["file"]
        assert frames == case["frames"], case["file"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_orientation(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encode_image(PHOTO.resize((40, 20)), format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert expected.size == ((20, 40) if orientation > 4 else (40, 20))
    np.testing.assert_allclose(decode_raster(file).values.to_array(), expected, atol=1)


def test_result_has_orientation_applied_and_no_exif(cnn):
    exif = Image.Exif()
    exif[0x0112] = 6
    PHOTO.resize((40, 20)).save("side.jpg", exif=exif)
    for name in ("out.png", "out.jpg"):
        cnn("sobel", "side.jpg", "-o", name)
        assert Image.open(name).size == (20, 40)
        assert not Image.open(name).getexif()


@pytest.mark.parametrize(
    "file",
    [
        imagecodecs.png_encode(RGB16),
        encode_tiff(RGB16, compression="lzw"),
        encode_tiff(np.moveaxis(RGB16, 2, 0), photometric="rgb", planarconfig="separate"),
        b"P6 # a comment\n7 5\n65535\n" + RGB16.astype(">u2").tobytes(),
        b"P7\nWIDTH 7\nHEIGHT 5\nDEPTH 3\nMAXVAL 65535\nTUPLTYPE RGB\nENDHDR\n"
        + RGB16.astype(">u2").tobytes(),
        imagecodecs.jpeg2k_encode(RGB16, level=0),
        b"P3\r\n7 5\r\n65535\r\n" + " ".join(map(str, RGB16.ravel())).encode(),
    ],
    ids=["png", "tiff", "planar tiff", "ppm", "pam", "jp2", "text ppm"],
)
def test_sixteen_bits_keep_their_precision(file):
    np.testing.assert_allclose(
        decode_raster(file).values.to_array(), RGB16 * (255 / 65535), atol=2e-5, rtol=0
    )


def test_alpha_is_composited_over_white():
    straight = np.array([[[10, 20, 30, 0], [100, 50, 0, 51], [1, 2, 3, 255]]], np.uint8)
    premultiplied = np.array([[[0, 0, 0, 0], [20, 10, 0, 51], [1, 2, 3, 255]]], np.uint8)
    for file in (
        encode_image(Image.fromarray(straight), "PNG"),
        encode_tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]),
    ):
        np.testing.assert_allclose(
            decode_raster(file).values.to_array(), [[[255] * 3, [224, 214, 204], [1, 2, 3]]], atol=1e-4
        )


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM", "AVIF", "JPEG2000"])
@pytest.mark.parametrize("fraction", [0.002, 0.5, 0.97])
def test_truncated_file_is_rejected(format, fraction):
    file = encode_image(PHOTO, format)
    with pytest.raises(InputError):
        decode_raster(file[: int(fraction * len(file))])


@pytest.mark.parametrize("gray", [True, False])
def test_a_jpeg_that_ends_early_is_not_filled_in(gray):
    file = encode_image(PHOTO, "JPEG")
    with pytest.raises(InputError, match="damaged"):
        decode_raster(file[: len(file) // 2] + b"\xff\xd9", gray)


def test_extra_bytes_between_jpeg_segments_are_ignored():
    file = encode_image(PHOTO, "JPEG")
    padded = file.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    np.testing.assert_allclose(
        decode_raster(padded).values.to_array(), decode_raster(file).values.to_array(), atol=1
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (bytes(range(256)), "not an image"),
        (b"%PDF-1.7\n1 0 obj", "PDF files are not read"),
        (encode_image(PHOTO, "JPEG")[:5000], "damaged"),
        (encode_image(PHOTO, "PNG")[:5000], "damaged"),
        (encode_image(PHOTO, "TIFF", compression="tiff_lzw")[:5000], "damaged"),
        (encode_npy(np.array([{}, 1])), "pickled"),
        (encode_npy(np.ones((9, 9)))[:-8], "truncated"),
        (encode_npy(np.ones((2, 2, 2, 2))), "shape"),
        (encode_npy(np.ones((0, 3))), "shape"),
        (b"P5 60000 60000 255 ", "--max-pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_error(refused, content, cause):
    Path("bad.jpg").write_bytes(content)
    for output in ([], ["-o", "new/deep/out.png"], ["-o", "new/deep/"]):
        message = refused("sobel", "bad.jpg", *output)
        assert "bad.jpg" in message
        assert cause in message


def test_a_missing_file_gets_one_error(refused):
    assert "gone.jpg: No such file" in refused("edges", "gone.jpg")


def test_single_output_uses_the_first_frame_and_warns(cnn):
    first, second = (Image.fromarray(np.array([row], np.uint8)) for row in ([0, 0, 9], [7, 0, 0]))
    first.save("pages.tif", save_all=True, append_images=[second])
    run = cnn("sobel", "pages.tif", "-o", "out.txt")
    assert Path("out.txt").read_text() == "0 9 9\n"
    assert "only the first" in run.stderr


def test_a_ten_bit_avif_keeps_its_levels():
    ramp = np.tile(np.arange(1024, dtype=np.uint16)[None, :, None], (8, 1, 3))
    file = imagecodecs.avif_encode(ramp, level=100, bitspersample=10)
    np.testing.assert_allclose(decode_raster(file).values.to_array(), ramp * (255 / 1023), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("tif", "-type palette"),
        ("tif", "-colorspace CMYK -depth 16"),
        ("tif", "-depth 12"),
        ("tif", "-depth 16 -endian MSB"),
        ("tif", "-colorspace gray -depth 4"),
        ("tif", "-monochrome -compress group4"),
        ("tif", "-colorspace gray -define quantum:polarity=min-is-white"),
        ("tif", "-alpha set -channel A -evaluate set 40% +channel -compress rle"),
        ("pam", "-alpha set -channel A -evaluate set 40% +channel -depth 16"),
        ("png", "-colorspace gray -alpha set -channel A -evaluate set 40% +channel -depth 16"),
        ("pgm", "-depth 4"),
        ("pbm", "-compress none"),
        ("bmp", "-type palette -compress rle"),
        ("jp2", "-depth 12 -colorspace gray"),
    ],
)
def test_format_variants_match_imagemagick(magick, format, options):
    file = magick(SAMPLES / "cat.jpg", "-resize", "45x30!", *options.split(), f"{format}:-")
    flatten = "-colorspace sRGB -background white -flatten -depth 16 -endian LSB"
    flat = magick(f"{format}:-", *flatten.split(), "rgb:-", stdin=file)
    expected = np.frombuffer(flat, "<u2").reshape(30, 45, 3) / 257 @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(decode_raster(file, gray=True).values.to_array(), expected, atol=0.02, rtol=0)


def test_gps_tags_are_not_copied_to_results(cnn):
    exif = Image.Exif()
    exif.get_ifd(0x8825).update({1: "N", 2: (48.0, 51.0, 30.0)})
    PHOTO.save("in.jpg", exif=exif)
    for name in ("out.jpg", "out.png", "out.webp", "out.tif"):
        cnn("correlate", "in.jpg", "-k", "box", "-o", name)
        assert not {0x8825, 0x0112} & set(Image.open(name).getexif())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP", "PPM", "npy"])
def test_corrupted_file_decodes_or_raises_input_error(format):
    small = PHOTO.resize((12, 9))
    rng = np.random.default_rng(0)
    error_count = 0
    file = encode_npy(np.asarray(small)) if format == "npy" else encode_image(small, format)
    for _ in range(300):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[rng.integers(0, min(len(file), 200), 3)] = rng.integers(0, 256, 3)
        try:
            assert Reader(max_pixels=10_000).read(damaged.tobytes()).values.to_array().size
        except InputError:
            error_count += 1
    assert error_count


@pytest.mark.parametrize("format", ["PNG", "HEIF"])
def test_models_and_edges_apply_orientation_for_files_and_stdin(cnn, data, format):
    name = data / "images" / "forms" / {"PNG": "orient6.png", "HEIF": "orient6.heic"}[format]
    expected = np.load(name.parent / "expected" / f"{name.name}.npy")
    model = save_pointwise_model("m", [76.245, 149.685, 29.07], PLAIN + 'output = "depth"')  # gray, on 0..255
    for source, stdin in ((name, b""), ("-", name.read_bytes())):
        cnn("depth", source, "-m", model, "--size", "native", "-o", "depth.npy", stdin=stdin)
        cnn("edges", source, "-o", "edges.npy", stdin=stdin)
        assert np.abs(np.load("depth.npy") - expected).mean() <= 1.5
        assert np.load("edges.npy").shape == expected.shape


@pytest.mark.parametrize("channels", [3, 5, 130])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_for_any_channel_count(tmp_path, channels, orientation):
    bands = np.random.default_rng(0).random((7, 9, channels))
    tags = [(0x0112, "H", 1, orientation)]
    tifffile.imwrite(
        tmp_path / "in.tif", bands, photometric="minisblack", planarconfig="contig", extratags=tags
    )
    indices = Image.fromarray(np.arange(63, dtype=np.uint8).reshape(7, 9))
    indices.getexif()[0x0112] = orientation
    expected = bands.reshape(63, -1)[np.asarray(ImageOps.exif_transpose(indices))]
    np.testing.assert_array_equal(read_image(tmp_path / "in.tif"), expected)


def test_pillows_limit_neither_applies_nor_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    Image.new("L", (9, 9)).save(tmp_path / "in.bmp")
    assert read_image(tmp_path / "in.bmp").shape == (9, 9)
    assert Image.MAX_IMAGE_PIXELS == 10
