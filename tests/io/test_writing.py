import io
import json
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from conftest import SAMPLES
from PIL import Image

import cnncli
from cnncli.core import strips
from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Strips
from cnncli.io.images import png_writer

CAT = SAMPLES / "cat.jpg"


@pytest.mark.parametrize("seed", range(60))
def test_png_reads_back_identically(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(strips, "STRIP_VALUES", int(rng.integers(1, 3000)))
    bits, channels = int(rng.choice([8, 16])), [(), (3,), (4,)][rng.integers(3)]
    shape = (*rng.choice([1, 2, 17, 300], 2), *channels)
    levels = rng.integers(0, rng.choice([2, 2**bits]), shape).astype(f"u{bits // 8}")
    file = b"".join(png_writer.encode(RenderedImage(Strips.from_array(levels), bits)))
    np.testing.assert_array_equal(imagecodecs.png_decode(file), levels)
    Image.open(io.BytesIO(file)).verify()

    stream, position = b"", 8
    while position < len(file):
        end = position + 8 + int.from_bytes(file[position : position + 4])
        stream += file[position + 8 : end] if file[position + 4 : position + 8] == b"IDAT" else b""
        position = end + 4
    assert len(zlib.decompress(stream)) == levels.nbytes + len(levels)  # zlib checks the Adler-32 checksum


def test_signed_colors(cnn):
    cnn("sobel", "-o", "out.png", stdin="0 0 0 9 9 9 0 0")
    colors = np.asarray(Image.open("out.png").convert("RGB")).astype(int)[0]
    zero, positive, negative = colors[0], colors[2], colors[5]
    assert min(zero[:2]) > 240 > zero[2] + 60
    assert positive[1] > 2 * positive[0]
    assert negative[0] > 2 * negative[1]


def test_magnitudes_run_from_black_to_their_maximum_or_a_fixed_range(cnn):
    row = "0 0 10 10 50 50"
    cnn("gradient-magnitude", "-o", "auto.png", stdin=row)
    cnn("gradient-magnitude", "-o", "fixed.png", "--range", "5:30", stdin=row)
    assert np.asarray(Image.open("auto.png")).tolist() == [[0, 64, 64, 255, 255, 0]]
    assert np.asarray(Image.open("fixed.png")).tolist() == [[0, 51, 51, 255, 255, 0]]
    assert json.loads(Image.open("auto.png").text["cnn"])["range"] == [0, 40]


def test_a_blank_image_is_drawn_black(cnn):
    cnn("gradient-magnitude", "-o", "out.png", stdin="7 7\n7 7")
    assert not np.asarray(Image.open("out.png")).any()


def test_nan_and_infinity_affect_only_their_neighbors(cnn):
    cnn("gradient-magnitude", "-o", "out.png", stdin="nan 0 0 0 8 8 10 10 10 10 inf")
    assert np.asarray(Image.open("out.png"))[0, 2:9].tolist() == [0, 255, 255, 64, 64, 0, 0]


@pytest.mark.parametrize("command", ["sobel", "gradient-magnitude"])
@pytest.mark.parametrize(("options", "steps"), [("", 254), ("--cmap viridis", 254), ("--bits 16", 65534)])
def test_rendered_png_is_read_back_as_its_values(cnn, command, options, steps):
    cnn(command, CAT, "-o", "out.png", *options.split())
    cnn(command, CAT, "-o", "out.npy")
    exact, read_back = np.load("out.npy"), cnncli.read_image("out.png")
    assert np.abs(read_back - exact).max() <= 1.01 * np.abs(exact).max() / steps
    assert not read_back[exact == 0].any()


def test_an_edited_png_is_an_image_again(cnn):
    from PIL.PngImagePlugin import PngInfo

    cnn("sobel", CAT, "-o", "out.png")
    rendered, metadata = Image.open("out.png"), PngInfo()
    metadata.add_text("cnn", rendered.text["cnn"])
    rendered.remap_palette(list(range(256))[::-1]).save("edited.png", pnginfo=metadata)
    np.testing.assert_array_equal(cnncli.read_image("edited.png"), rendered.convert("RGB"))


def test_exact_formats_hold_the_same_numbers(cnn):
    np.save("in.npy", np.random.default_rng(0).normal(0, 100, (6, 9)).astype(np.float32))
    for extension in ("npy", "tif", "txt", "csv"):
        cnn("gradient-magnitude", "in.npy", "-o", f"out.{extension}")
    exact = np.load("out.npy")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), exact)
    np.testing.assert_array_equal(np.loadtxt("out.txt", np.float32), exact)
    np.testing.assert_array_equal(np.loadtxt("out.csv", np.float32, delimiter=","), exact)


@pytest.mark.parametrize("command", ["sobel", "gradient-magnitude"])
def test_image_formats_show_the_same_image(cnn, command):
    for extension in ("png", "webp", "pnm", "jpg"):
        cnn(command, CAT, "-o", f"out.{extension}")
    images = {path.suffix: np.asarray(Image.open(path).convert("RGB"), float) for path in Path().iterdir()}
    np.testing.assert_array_equal(images[".webp"], images[".png"])
    np.testing.assert_array_equal(images[".pnm"], images[".png"])
    assert np.abs(images[".jpg"] - images[".png"]).mean() < 3


@pytest.mark.parametrize("seed", range(12))
def test_imagemagick_and_pillow_read_our_png_identically(seed, magick, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(strips, "STRIP_VALUES", 500)
    bits, (layout, channels) = (8, 16)[seed % 2], [("gray", ()), ("rgb", (3,)), ("rgba", (4,))][seed % 3]
    levels = rng.integers(0, 2**bits, (*rng.integers(1, 90, 2), *channels)).astype(f"u{bits // 8}")
    file = b"".join(png_writer.encode(RenderedImage(Strips.from_array(levels), bits)))
    raw = magick("png:-", "-depth", bits, "-endian", "LSB", f"{layout}:-", stdin=file)
    np.testing.assert_array_equal(np.frombuffer(raw, levels.dtype).reshape(levels.shape), levels)
    is_reduced = bits == 16 and channels  # Pillow keeps only the high byte of 16-bit color
    np.testing.assert_array_equal(Image.open(io.BytesIO(file)), levels >> 8 if is_reduced else levels)
