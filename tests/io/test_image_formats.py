"""Real-world image variants, written by other programs and checked against an independent decoder."""

import io
import os
import random
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from conftest import SAMPLES, encode_image, encode_png_chunk
from PIL import Image

import cnncli
from cnncli import InputError
from cnncli.io.read import Reader
from cnncli.io.streams import split_frames

SEED_COUNT = 4 * int(os.environ.get("CNN_TEST_FORMS", "30"))
PHOTO = Image.open(SAMPLES / "cat.jpg").resize((46, 30))
RGB = np.asarray(PHOTO)


def decode_array(data):
    return Reader().read(data).values.to_array()


def encode_tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def count_frames(cnn, name, stdin=b""):
    cnn("pool", "-k", "1", name, "-o", "out/", "--format", "npy", "--force", stdin=stdin)
    return len(list(Path("out").glob("0*.npy")))


@pytest.fixture
def decode_with_magick(magick):
    """Return a function that decodes a file with ImageMagick, composited over white, in 0..255."""

    def decode_colors(data, format="tif"):
        flat = "-auto-orient -colorspace sRGB -background white -alpha remove -depth 16 ppm:-"
        header, _, pixels = magick("-quiet", f"{format}:-", *flat.split(), stdin=data).partition(b"\n65535\n")
        width, height = map(int, header.split()[-2:])
        return np.frombuffer(pixels, ">u2").reshape(height, width, 3) / 257

    return decode_colors


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_tiffs_agree_with_imagemagick(decode_with_magick, seed):
    rng = random.Random(seed)
    dtype = np.dtype(rng.choice(["u1", "u1", "u2", "u4", "f4", "f8"]))
    space = rng.choice(["rgb", "minisblack", *(["miniswhite", "separated"] if dtype.itemsize < 4 else [])])
    bands = {"rgb": RGB, "separated": np.asarray(PHOTO.convert("CMYK"))}.get(space, RGB[..., :1]) / 255
    extras = rng.choice([[], [], ["unassalpha"], ["unassalpha", "unspecified"]] if space == "rgb" else [[]])
    extras = ["unassalpha"] if space == "minisblack" and rng.random() < 0.3 else extras
    white = 1 if dtype.kind == "f" else np.iinfo(dtype).max
    values = (
        np.dstack([bands, *(RGB[::-1, :, index] / 255 for index in range(len(extras)))]) * white
    ).astype(dtype)
    is_planar = values.shape[2] > 1 and rng.random() < 0.4 and not (extras and space != "rgb")
    options = {
        "photometric": space,
        "extrasamples": extras,
        "byteorder": rng.choice("<>"),
        "bigtiff": rng.random() < 0.3,
        "compression": (compression := rng.choice([None, "lzw", "zlib", "packbits", "zstd", "lzma"])),
        "predictor": compression in ("lzw", "zlib") and dtype.kind == "u" and rng.random() < 0.5,
        "extratags": [(274, "H", 1, rng.randint(1, 8))],
        **rng.choice([{}, {"rowsperstrip": 7}, {"tile": (16, 32)}]),
        **({"planarconfig": "separate" if is_planar else "contig"} if values.shape[2] > 1 else {}),
    }
    data = encode_tiff(np.moveaxis(values, 2, 0) if is_planar else values.squeeze(), **options)
    # ImageMagick's support for strips and tiles varies, so it gets the same samples in a default layout.
    plain = {name: options[name] for name in ("photometric", "extrasamples", "extratags")}
    expected = decode_with_magick(encode_tiff(values.squeeze(), **plain))
    actual = np.atleast_3d(decode_array(data)) * (1 if dtype.itemsize < 4 else 255 / white)
    np.testing.assert_allclose(
        np.broadcast_to(actual, expected.shape), expected, atol=1, err_msg=str(options)
    )
    with pytest.raises(InputError, match="damaged"):
        decode_array(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("seed", range(SEED_COUNT // 3))
def test_tiffs_written_by_imagemagick(magick, decode_with_magick, seed):
    rng = random.Random(seed)
    sample_options, compressions = rng.choice(
        [
            ("-depth 8", "none lzw zip jpeg zstd webp"),
            ("-depth 8 -colorspace YCbCr", "jpeg"),
            ("-depth 16", "none lzw zip"),
            ("-depth 10", "none rle"),
            ("-depth 14 -colorspace gray", "none"),
            ("-type palette", "none lzw rle"),
            ("-monochrome", "none fax group4"),
            ("-depth 8 -colorspace CMYK", "none lzw"),
        ]
    )
    layout = rng.choice(
        ["", "-define tiff:tile-geometry=16x16", "-define tiff:rows-per-strip=16", "-endian MSB"]
    )
    options = f"{sample_options} {layout} -compress {rng.choice(compressions.split())}"
    data = magick("png:-", *options.split(), "tif:-", stdin=encode_image(PHOTO, "PNG"))
    assert abs(np.atleast_3d(decode_array(data)) - decode_with_magick(data)).mean() < 1, options


@pytest.mark.parametrize(
    "pixels", ["yuv420p", "yuv422p", "yuv444p", "yuv411p", "rgb48le", "pal8", "ya8", "monow"]
)
@pytest.mark.parametrize("compression", ["packbits", "raw", "lzw", "deflate"])
@pytest.mark.sampled(6)
def test_tiffs_written_by_ffmpeg(cnn, ffmpeg, pixels, compression):
    options = f"-s 48x32 -pix_fmt {pixels} -compression_algo {compression}"
    ffmpeg("-i", SAMPLES / "cat.jpg", *options.split(), "in.tiff")
    to_rgb = "-sws_flags neighbor+accurate_rnd+full_chroma_int -f rawvideo -pix_fmt rgb24"
    expected = np.frombuffer(ffmpeg("-i", "in.tiff", *to_rgb.split(), "-"), np.uint8).reshape(32, 48, 3)
    assert abs(np.atleast_3d(cnncli.read_image("in.tiff")) - expected.astype(float)).mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_tiff_orientation_is_applied_once(orientation):
    tags = [(274, "H", 1, orientation)]
    actual = decode_array(
        encode_tiff(
            np.asarray(PHOTO.convert("YCbCr")), photometric="ycbcr", subsampling=(1, 1), extratags=tags
        )
    )
    np.testing.assert_allclose(actual.astype(int), decode_array(encode_tiff(RGB, extratags=tags)), atol=3)


def test_planar_and_high_bit_depth_jpeg():
    ycbcr, twelve_bit = np.moveaxis(np.asarray(PHOTO.convert("YCbCr")), 2, 0), RGB.astype(np.uint16) * 16
    jpeg = {"compression": "jpeg", "compressionargs": {"level": 99}}
    for data in (
        encode_tiff(ycbcr, photometric="ycbcr", planarconfig="separate", subsampling=(1, 1), **jpeg),
        encode_tiff(np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate", **jpeg),
        encode_tiff(twelve_bit, photometric="rgb", bitspersample=12, subsampling=(1, 1), **jpeg),
        imagecodecs.jpeg8_encode(twelve_bit, 99, bitspersample=12, subsampling="444"),
        imagecodecs.jpeg8_encode(twelve_bit * 16, lossless=True, bitspersample=16),
    ):
        assert abs(decode_array(data) - RGB.astype(float)).mean() < 1.5
        with pytest.raises(InputError, match="damaged"):
            decode_array(data[: len(data) * 3 // 4])


def test_a_lab_tiff(magick):
    data = magick("png:-", "-colorspace", "Lab", "-depth", "8", "tif:-", stdin=encode_image(PHOTO, "PNG"))
    assert abs(decode_array(data) - RGB.astype(float)).mean() < 6


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "truncate": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"imagej": True},
        {"truncate": True, "photometric": "minisblack"},
        {"ome": True, "photometric": "minisblack"},
        {"volumetric": True, "photometric": "minisblack"},
    ],
)
def test_all_planes_of_a_stack_are_read(cnn, refused, options):
    stack = np.random.default_rng(0).random((5, 20, 30), np.float32)
    Path("in.tif").write_bytes(data := encode_tiff(stack, **options))
    assert count_frames(cnn, "in.tif") == 5
    np.testing.assert_array_equal([np.load(f"out/00000{index}.npy") for index in range(5)], stack)
    Path("in.tif").write_bytes(data[: len(data) // 2])
    assert "damaged" in refused("pool", "in.tif", "-o", "cut.mp4")


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [("f4", "-3.4028234663852886e+38"), ("f4", "-9999"), ("i2", "-32768"), ("u2", "65535"), ("u1", "0")],
)
def test_no_data_is_read_as_nan_and_written_back(cnn, dtype, no_data):
    heights = np.array([[5, 6, float(no_data), 8, 9, 10]]).astype(dtype)
    Path("in.tif").write_bytes(encode_tiff(heights, extratags=[(42113, "s", 0, no_data)]))
    assert np.isnan(cnncli.read_image("in.tif")).tolist() == [[False, False, True, False, False, False]]
    cnn("pool", "-k", "1", "in.tif", "-o", "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), heights, strict=True)
    np.testing.assert_array_equal(cnncli.read_image("out.tif"), cnncli.read_image("in.tif"))


def test_alpha_beside_another_extra_sample():
    values = np.uint8([[[10, 20, 30, 77, 0], [10, 20, 30, 77, 255]]])
    data = encode_tiff(
        values, photometric="rgb", extrasamples=["unspecified", "unassalpha"], planarconfig="contig"
    )
    assert decode_array(data).tolist() == [[[255, 255, 255], [10, 20, 30]]]


@pytest.mark.parametrize(
    "data",
    [
        encode_tiff(np.ones((4, 4), "c8")),
        encode_tiff(RGB).replace(b"\3\1\3\0\1\0\0\0\1\0", b"\3\1\3\0\1\0\0\0\x29\x80"),
    ],
    ids=["complex", "codec"],
)
def test_unsupported_tiff_is_not_reported_as_damaged(data):
    with pytest.raises(InputError, match=r"^TIFF files .* not supported"):
        decode_array(data)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize(
    "trailer", [b"", b"\0\0\1\nMAKER data", b"SEFT" + bytes(range(256)) * 2, b"\xff\xe1\x70\0junk"]
)
def test_jpeg_with_a_trailer_instead_of_an_end_marker(cnn, options, trailer):
    intact = encode_image(PHOTO, "JPEG", **options)
    Path("in.jpg").write_bytes(intact[:-2] + trailer)
    cnn("pool", "-k", "1", "in.jpg", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), decode_array(intact))


@pytest.mark.parametrize("options", [{}, {"progressive": True}])
def test_jpeg_truncated_at_any_offset_is_rejected(options):
    intact = encode_image(PHOTO, "JPEG", **options)
    for length in range(20, len(intact) - 4):
        with pytest.raises(InputError):
            decode_array(intact[:length])


def generate_damaged_files():
    png = encode_image(PHOTO, "PNG")
    gif = encode_image(PHOTO, "GIF")
    webp = encode_image(PHOTO, "WEBP", exif=b"Exif\0\0" + bytes(99))
    apng = encode_image(PHOTO, "PNG", save_all=True, append_images=[PHOTO.rotate(9)])
    bmp = encode_image(PHOTO, "BMP")
    tiff = encode_tiff(RGB, description="a title")
    bad_chunk = encode_png_chunk(b"tEXt", b"Title\0x")[:-1] + b"?"
    with tifffile.TiffFile(io.BytesIO(tiff)) as file:
        title_offset, length_offset = (file.pages[0].tags[code].offset + 8 for code in (270, 279))
    return {
        "png checksum": (png, png[:33] + bad_chunk + png[33:]),
        "png without its end": (png, png[:-12]),
        "png truncated in a text chunk": (png, png[:-12] + bad_chunk[:-6]),
        "apng checksum": (apng, apng[:33] + bad_chunk + apng[33:]),
        "gif without its end": (gif, gif[:-1]),
        "webp truncated in its exif": (webp, webp[:-40]),
        "webp with a trailer": (webp, webp + b"trailer"),
        "tiff tag offset out of bounds": (
            tiff,
            tiff[:title_offset] + b"\xff\xff\xff\x0f" + tiff[title_offset + 4 :],
        ),
        "tiff strip overstated": (tiff, tiff[:length_offset] + b"\xff\xff\0\0" + tiff[length_offset + 4 :]),
        "bmp with a wrong size": (bmp, bmp[:2] + b"\x40\0\0\0" + bmp[6:]),
    }


@pytest.mark.parametrize("defect", generate_damaged_files())
def test_damage_outside_the_pixel_data_is_tolerated(cnn, defect):
    intact, damaged = generate_damaged_files()[defect]
    Path("in").write_bytes(damaged)
    cnn("pool", "-k", "1", "in", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), decode_array(intact))


def test_apng_default_image_is_not_a_frame(cnn):
    poster, *frames = (Image.new("L", (4, 4), level) for level in (9, 50, 90))
    poster.save("in.png", save_all=True, append_images=frames, default_image=True)
    assert count_frames(cnn, "in.png") == 2
    assert [np.load(f"out/00000{index}.npy").max() for index in range(2)] == [50, 90]


@pytest.mark.parametrize("format", ["TIFF", "GIF", "AVIF", "JPEG2000", "QOI", "WEBP", "PNG"])
def test_concatenated_files_yield_all_frames(cnn, format):
    has_pages = format in ("TIFF", "GIF", "WEBP", "PNG")
    pages = {"save_all": True, "append_images": [PHOTO.rotate(5)]} if has_pages else {}
    parts = [
        encode_image(PHOTO, format),
        encode_image(PHOTO.rotate(9), format, **pages),
        encode_image(PHOTO.rotate(20), format),
    ]
    assert list(split_frames(io.BytesIO(b"".join(parts)))) == parts
    Path("saved").write_bytes(b"".join(parts))
    assert count_frames(cnn, "-", b"".join(parts)) == count_frames(cnn, "saved") == 3 + has_pages


def test_tiff_signature_in_pixel_data_does_not_split_the_stream():
    inner = encode_tiff(RGB)
    outer = encode_tiff(np.frombuffer(inner, np.uint8)[None])
    assert list(split_frames(io.BytesIO(outer + inner))) == [outer, inner]


@pytest.mark.parametrize("name", ["in.dpx", "in.sgi", "in.psd", "in.exr", "in.hdr", "in.jxl"])
def test_formats_of_film_and_rendering(cnn, ffmpeg, magick, name):
    """OpenEXR and Radiance hold floats, which may exceed white."""
    PHOTO.save("in.png")
    expected = RGB.astype(np.float32) / (50 if name in ("in.exr", "in.hdr") else 1)
    if name == "in.jxl":
        Path(name).write_bytes(imagecodecs.jpegxl_encode(RGB, lossless=True))
    elif name == "in.psd":
        magick("in.png", "-depth", "8", name)
    elif name == "in.hdr":
        Path(name).write_bytes(imagecodecs.rgbe_encode(expected, header=True))
    elif name == "in.exr":
        planes = expected.transpose(2, 0, 1)[[1, 2, 0]].tobytes()
        ffmpeg("-f", "rawvideo", "-pix_fmt", "gbrpf32le", "-s", "46x30", "-i", "-", name, stdin=planes)
    else:
        ffmpeg("-i", "in.png", name)
    cnn("pool", "-k", "1", name, "--format", "npy")
    np.testing.assert_allclose(np.load("in.pool.npy"), expected, atol=0.04)
    with pytest.raises(InputError, match="damaged"):
        decode_array(Path(name).read_bytes()[:-1500])


@pytest.mark.parametrize("description", ["ImageJ=1.11a\nimages=5\n", '{"shape": [5, 30, 46]}'])
def test_single_slice_with_a_stale_stack_description(description):
    np.testing.assert_array_equal(
        decode_array(encode_tiff(RGB[..., 0], description=description, metadata=None)), RGB[..., 0]
    )


def test_rgb_no_data_must_match_all_channels():
    actual = decode_array(
        encode_tiff(np.uint8([[[255, 0, 0], [0, 0, 0]]]), photometric="rgb", extratags=[(42113, "s", 0, "0")])
    )
    np.testing.assert_array_equal(actual, [[[255, 0, 0], [np.nan] * 3]])
