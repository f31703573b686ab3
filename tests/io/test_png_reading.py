"""PNG is decoded by libpng, so Pillow is an independent reference."""

import random
import zlib

import numpy as np
import pytest
from conftest import SAMPLES, encode_image, encode_png_chunk
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from cnncli import InputError
from cnncli.io.read import Reader

PHOTO = Image.open(SAMPLES / "cat.jpg").resize((37, 23))


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "P2", "P4", "P16", "P256"])
def test_pixels_match_pillow(mode):
    image = PHOTO.quantize(int(mode[1:])) if mode[0] == "P" else PHOTO.convert(mode)
    expected = image.convert("L" if mode in "1L" else "RGB")
    np.testing.assert_array_equal(Reader().read(encode_image(image, "PNG")).values.to_array(), expected)


def test_gamma_is_not_applied():
    file = encode_image(PHOTO, "PNG")
    dark = file[:33] + encode_png_chunk(b"gAMA", (100_000).to_bytes(4)) + file[33:]
    np.testing.assert_array_equal(Reader().read(dark).values.to_array(), PHOTO)


def test_orientation_after_idat_or_in_xmp_is_applied():
    exif, xmp, file = Image.Exif(), PngInfo(), encode_image(PHOTO, "PNG")
    exif[0x0112] = 6
    xmp.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    late = file[:-12] + encode_png_chunk(b"eXIf", exif.tobytes()[6:]) + file[-12:]
    for data in (late, encode_image(PHOTO, "PNG", pnginfo=xmp)):
        np.testing.assert_array_equal(Reader().read(data).values.to_array(), PHOTO.rotate(-90, expand=True))


def test_width_above_the_libpng_limit():
    row = ImageOps.grayscale(PHOTO).resize((1_000_001, 1))
    np.testing.assert_array_equal(Reader().read(encode_image(row, "PNG")).values.to_array(), row)


def test_short_pixel_data_with_valid_checksums_is_rejected():
    file = encode_image(PHOTO, "PNG")
    short = file[:33] + encode_png_chunk(b"IDAT", zlib.compress(bytes(100))) + file[-12:]
    with pytest.raises(InputError, match="damaged"):
        Reader().read(short)


@pytest.mark.parametrize("seed", range(60))
def test_corruption_and_truncation_are_detected(seed):
    rng, file = random.Random(seed), bytearray(encode_image(PHOTO.quantize(9), "PNG"))
    offset = rng.randrange(8, len(file) - 12)
    if seed % 2:
        file[offset] ^= rng.randint(1, 255)
    else:
        del file[offset:]
    with pytest.raises(InputError, match="damaged"):
        Reader().read(bytes(file))


@pytest.mark.parametrize(
    "tag",
    [
        encode_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(bytes(2 << 20))),
        encode_png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(2 << 20))),
        encode_png_chunk(b"zTXt", b"exif\0\0" + zlib.compress(b"words")),
        encode_png_chunk(b"tEXt", b"duration\0long"),
        encode_png_chunk(b"eXIf", b"broken"),
    ],
    ids=["large xmp", "large comment", "exif as text", "duration", "broken exif"],
)
def test_oversized_or_invalid_metadata_is_ignored(tag):
    file = encode_image(PHOTO, "PNG")
    np.testing.assert_array_equal(Reader().read(file[:33] + tag + file[33:]).values.to_array(), PHOTO)
