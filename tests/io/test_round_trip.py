"""Files written by cnn are read back with the same kind and values."""

import io
import typing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from conftest import SAMPLES
from in_process import run_piped
from PIL import Image

import cnncli
from cnncli.core.choices import BuiltinColormap
from cnncli.core.frame import Frame
from cnncli.core.ranges import Range
from cnncli.core.results import Classes, DepthMap, LabelMap
from cnncli.core.strips import Strips
from cnncli.core.values import EIGHT_BITS, SIXTEEN_BITS, Kind, Raster, Storage, Timing
from cnncli.io.read import Reader
from cnncli.pipeline.output import encode
from cnncli.render.draw import Style
from cnncli.render.palettes import build_color_scale

RASTER_TYPES = [
    "8 bits",
    "16 bits",
    "int16",
    "int32",
    "signed",
    "magnitude",
    "mask",
    "labels",
    "depth",
    "inverse-depth",
]
STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "0.2.0"


def generate_random_raster(raster_type, rng):
    size = tuple(rng.integers(1, 40, 2).tolist())
    colors, channels = [(), (3,)][rng.integers(2)], [(), (2,), (3,), (7,)][rng.integers(4)]
    scale = 10 ** rng.uniform(-4, 6)
    if raster_type == "8 bits":
        raster = Raster(rng.integers(0, 256, size + colors, np.uint8), storage=EIGHT_BITS)
    elif raster_type == "16 bits":
        raster = Raster(np.float32(rng.integers(0, 65536, size + colors) / 257), storage=SIXTEEN_BITS)
    elif raster_type in ("int16", "int32"):
        values = rng.integers(np.iinfo(raster_type).min, np.iinfo(raster_type).max, size + colors).astype(
            float
        )
        value_range = Range(values.min(), values.max() + 1)
        raster = Raster(values, range=value_range, is_range_estimated=True, storage=Storage(raster_type))
    elif raster_type in ("signed", "magnitude"):
        values = np.float32(rng.normal(0, scale, size + channels))
        raster = Raster(values if raster_type == "signed" else abs(values), Kind(raster_type), None)
    elif raster_type == "mask":
        raster = Raster(rng.choice(np.uint8([0, 255]), size), Kind.MASK, storage=EIGHT_BITS)
    elif raster_type == "labels":
        names = tuple(f'\u9752 "{id}" }}\n#' for id in range(rng.choice([2, 21, 150, 256, 300])))
        ids = rng.choice(rng.integers(0, len(names), 40), size).astype(np.min_scalar_type(len(names) - 1))
        raster = LabelMap(ids, Kind.LABELS, classes=Classes(names))
    else:
        unit = "m" if raster_type == "depth" and rng.integers(2) else None
        raster = DepthMap(np.float32(rng.uniform(scale, 3 * scale, size)), Kind(raster_type), None, unit=unit)
    time = (
        Timing(Fraction(int(rng.integers(10**6)), 24000), Fraction(1001, 24000)) if rng.integers(2) else None
    )
    is_rgb = raster.values.shape[2:] == (3,) and (raster.kind is Kind.IMAGE or bool(rng.integers(2)))
    return replace(raster, values=Strips.from_array(raster.values), is_rgb=is_rgb).with_context(time=time)


def assert_rasters_match(actual, raster, tolerance):
    def get_attributes(item):
        class_count = isinstance(item, LabelMap) and len(item.classes.names)
        return (
            type(item),
            item.kind,
            item.context.time,
            item.is_rgb,
            item.values.shape,
            class_count,
            item.json_fields,
        )

    assert get_attributes(actual) == get_attributes(raster)
    np.testing.assert_allclose(actual.values.to_array(), raster.values.to_array(), rtol=2e-7, atol=tolerance)
    if raster.storage.is_measurement:
        assert actual.storage == raster.storage


def get_quantization_tolerance(encoded):
    scale = encoded.scale
    return 0.51 * (scale.high - scale.low) / scale.steps if scale else 0


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("raster_type", RASTER_TYPES)
def test_every_kind_round_trips_through_formats_with_metadata(raster_type, seed):
    rng = np.random.default_rng(seed)
    raster = generate_random_raster(raster_type, rng)
    styles = [Style(), Style(bits=16), Style(colormap=str(rng.choice(typing.get_args(BuiltinColormap))))]
    for format, style in [("tif", Style()), ("npy", Style())] + [
        (f, s) for f in ("png", "pnm") for s in styles
    ]:
        encoded = encode(Frame(raster), format, style, is_piped=True)
        data = b"".join(encoded.data)
        is_channel_grid = style.colormap and raster.values.channels > 1
        expected = replace(raster, is_rgb=False) if is_channel_grid else raster
        is_quantized = raster_type == "16 bits" and style.colormap  # to the 8 bits of a color scale
        actual = Reader().read(data)
        if encoded.scale and encoded.scale.is_inverse:  # metres, quantized uniformly in 1 / distance
            actual, expected = (
                replace(item, values=item.values.map(np.reciprocal)) for item in (actual, expected)
            )
        elif encoded.scale and encoded.scale.has_no_data:  # millimetres, with no-data for values out of range
            in_range = expected.values.map(
                lambda metres: np.where((metres > 0.0005) & (metres < 65.5355), metres, np.nan)
            )
            expected = replace(expected, values=in_range)
        assert_rasters_match(actual, expected, 0.51 if is_quantized else get_quantization_tolerance(encoded))
        # Other programs still open it.
        opener = {"tif": tifffile.imread, "npy": np.load}.get(format, lambda file: Image.open(file).load())
        assert opener(io.BytesIO(data)) is not None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("raster_type", RASTER_TYPES)
def test_every_kind_round_trips_through_a_piped_command(raster_type, seed):
    rng = np.random.default_rng(seed)
    raster = generate_random_raster(raster_type, rng).with_context(
        time=Timing(Fraction(3, 7), Fraction(1, 7))
    )
    for format in ("png", "pnm", "npy", "tif"):
        encoded = encode(Frame(raster), format, Style(), is_piped=True)
        output = run_piped("pool", "-k", "1", "--format", "npy", stdin=b"".join(encoded.data))
        assert_rasters_match(Reader().read(output), raster, get_quantization_tolerance(encoded))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("raster_type", RASTER_TYPES)
def test_formats_without_metadata_keep_values_or_raise(raster_type, seed):
    raster = generate_random_raster(raster_type, np.random.default_rng(seed))
    values = raster.values.to_array()
    bare = io.BytesIO()
    np.save(bare, raster.exact.to_array())
    assert b"".join(encode(Frame(raster), "npy", Style()).data) == bare.getvalue()
    np.testing.assert_array_equal(Reader().read(bare.getvalue()).values.to_array(), values)
    for format in ("txt", "csv"):
        for rows in (values, values[:1], values[:1, :1], values[:, :1]):
            text = b"".join(
                encode(Frame(replace(raster, values=Strips.from_array(rows))), format, Style()).data
            )
            for saved in (text, b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")):
                if values.ndim == 3:
                    with pytest.raises(cnncli.InputError, match="channels"):
                        Reader().read(saved)
                else:
                    np.testing.assert_array_equal(
                        Reader().read(saved).values.to_array().astype(rows.dtype), rows
                    )
    if raster_type == "8 bits":
        webp = Reader().read(b"".join(encode(Frame(raster), "webp", Style()).data)).values.to_array()
        np.testing.assert_array_equal(webp, np.broadcast_to(np.atleast_3d(values), webp.shape))


@pytest.mark.parametrize(
    "name", [*typing.get_args(BuiltinColormap)[1:], "Greys", "RdYlGn_r", "tab10", "flag"]
)
def test_colormap_colors_are_unique(name):
    for steps in (254, 255):
        assert len(np.unique(build_color_scale(name, steps)[: steps + 1], axis=0)) == steps + 1


@pytest.mark.parametrize("format", ["png", "pnm", "tif"])
@pytest.mark.parametrize("edit", ["-negate", "-resize 50%", "-flop"])
def test_a_file_that_another_program_edited_is_an_image(cnn, magick, format, edit):
    cnn("sobel", SAMPLES / "cat.jpg", "-o", f"in.{format}")
    assert Reader().read(Path(f"in.{format}").read_bytes()).kind is Kind.SIGNED
    assert Reader().read(magick(f"in.{format}", *edit.split(), f"{format}:-")).kind is Kind.IMAGE


def test_other_programs_read_frames_with_metadata(cnn, ffmpeg, magick):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x48:rate=5", "-frames:v", 30, "v.mp4")
    frames = cnn("sobel", "v.mp4", "--format", "pnm", "-o", "-").bytes
    expected = np.asarray(Image.open(io.BytesIO(cnn("sobel", "v.mp4", "-o", "-").bytes)).convert("RGB"))
    for options in ([], ["-f", "image2pipe"]):
        raw = ffmpeg(*options, "-i", "-", "-f", "rawvideo", "-", stdin=frames)
        np.testing.assert_array_equal(np.frombuffer(raw, np.uint8).reshape(30, 48, 64, 3)[0], expected)
    assert magick("-", "-format", "%w\n", "info:", stdin=frames) == b"64\n" * 30
    np.testing.assert_array_equal(cv2.imdecode(np.frombuffer(frames, np.uint8), 1)[..., ::-1], expected)


@pytest.mark.parametrize(
    "change", [(b'"signed"', b'"future"'), (b'"steps":254', b'"steps":0'), (b'"range":[', b'"range":[[],')]
)
def test_invalid_metadata_falls_back_to_a_plain_image(change):
    raster = Raster(Strips.from_array(np.float32([[-1, 2]])), Kind.SIGNED, None)
    actual = Reader().read(b"".join(encode(Frame(raster), "pnm", Style()).data).replace(*change))
    assert (actual.kind, actual.values.shape) == (Kind.IMAGE, (1, 2, 3))


def test_masks_and_depth_of_0_2_0_are_identified_by_description():
    for name in ("mask.png", "mask.tif", "mask-16.png"):
        mask = Reader().read((STORED_DIRECTORY / name).read_bytes())
        np.testing.assert_array_equal(mask.values.to_array(), Image.open(STORED_DIRECTORY / name))
        assert {entry["label"] for entry in mask.class_fractions} == {"red", "green", "blue"}
    for name in ("depth.png", "depth.tif"):
        depth = Reader().read((STORED_DIRECTORY / name).read_bytes())
        assert depth.kind is Kind.INVERSE_DEPTH
        np.testing.assert_allclose(depth.values.to_array()[0, [0, 5, 11]], [1, 2, 3], atol=0.01)
