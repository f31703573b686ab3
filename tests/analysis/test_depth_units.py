"""Depth maps as sensors, data sets and renderers store them. A unit is stated or refused, never guessed."""

import json
import os

import cv2
import numpy as np
import pytest
from onnx_models import save_pointwise_model
from PIL import Image

import cnncli

GRAY_LEVELS = np.add.outer(3 * np.arange(60), np.arange(80) // 2 + 20).astype(np.uint8)
METRES = 500 / (GRAY_LEVELS + 30.0)  # 1.9 to 10
DESCRIPTION = 'size = [60, 80]\nmean = 0\nstd = 1\noutput = "inverse-depth"'
DEPTH = ("depth", "a.png", "-m", "m.onnx")


@pytest.fixture(autouse=True)
def model(in_empty_directory):
    Image.fromarray(np.dstack([GRAY_LEVELS] * 3)).save("a.png")
    return save_pointwise_model("m", [1, 0, 0], DESCRIPTION)


def save_map(name, values):
    if name.endswith(".png"):
        cv2.imwrite(name, np.rint(values).astype(np.uint16))
    elif name.endswith(".csv"):
        np.savetxt(name, np.rint(values), "%d", ",")
    else:
        np.save(name, values.astype(np.float32))
    return name


@pytest.mark.parametrize(
    ("name", "unit", "values_per_metre"),
    [
        ("kitti.png", "kitti", 256),
        ("tum.png", "tum", 5000),
        ("realsense.png", "mm", 1000),
        ("replica.png", "6553.5", 6553.5),
        ("floats.npy", "mm", 1000),
        ("centimetres.npy", "cm", 100),
        ("whole.csv", "mm", 1000),
    ],
)
def test_map_needs_its_unit(cnn, refused, name, unit, values_per_metre):
    save_map(name, METRES * values_per_metre)
    assert "--depth-unit" in refused(*DEPTH, "--known", name, status=2)
    line = json.loads(cnn(*DEPTH, "--known", name, "--depth-unit", unit, "-o", "d.tif", "--json").text)
    np.testing.assert_allclose(cnncli.read_image("d.tif"), METRES, 2e-3)
    assert line["fit_error"] < 2e-3
    assert "error" not in line
    assert "--depth-unit" in refused("score", "depth", "d.tif", name, status=2)
    assert cnncli.score("depth", "d.tif", name, depth_unit=unit)["abs_rel"] < 2e-3


def test_embedded_unit_overrides_depth_unit(cnn):
    cnn(*DEPTH, "--known", save_map("m.npy", METRES), "--bits", 16, "-o", "own.png")
    for unit in (None, "kitti"):
        fitted = cnncli.depth("a.png", model="m.onnx", known="own.png", depth_unit=unit)
        np.testing.assert_allclose(fitted.values, METRES, 1e-3)


def test_normalized_map_is_refused_as_known_depth(refused):
    assert "normalized" in refused(*DEPTH, "--known", save_map("n.npy", METRES / METRES.max()), status=2)


def test_detect_rejects_a_unitless_array(cnn, refused):
    cnn(*DEPTH, "-o", "rel.npy")
    assert "--depth-unit" in refused("detect", "a.png", "--depth", "rel.npy", status=2)
    with pytest.raises(cnncli.UsageError, match="--depth-unit"):
        cnncli.detect("a.png", depth=METRES)


@pytest.mark.parametrize("background", [1e10, 65504, 3.4e38, np.inf, 1000])
def test_renderer_background_is_a_hole(background):
    truth = METRES.copy()
    truth[:40] = background
    score = cnncli.score("depth", save_map("r.npy", METRES), save_map("t.npy", truth))
    assert (score["rmse"], score["aligned"]) == (0, False)


@pytest.mark.parametrize(
    ("values", "alignment"),
    [
        ((METRES - METRES.min()) / np.ptp(METRES), "depth"),
        (METRES / 11, "depth"),
        (GRAY_LEVELS / 300, "inverse-depth"),
    ],
)
def test_unitless_result_of_another_scale_needs_align(cnn, refused, values, alignment):
    command = ("score", "depth", save_map("r.npy", values), save_map("t.npy", METRES))
    assert "--align" in refused(*command, status=2)
    score = json.loads(cnn(*command, "--align", alignment, "--json").text)
    assert score["abs_rel"] < 1e-5
    assert score["aligned"]
    if values.min() > 0:
        unaligned = json.loads(cnn(*command, "--align", "none", "--json").text)
        assert unaligned["abs_rel"] == pytest.approx(np.mean(abs(values - METRES) / METRES))


def test_depth_unit_applies_to_the_maps_that_need_it():
    floats, integers = save_map("m.npy", METRES), save_map("k.png", METRES * 256)
    for result, truth in ((floats, integers), (integers, floats), (integers, integers)):
        assert cnncli.score("depth", result, truth, depth_unit="kitti")["abs_rel"] < 1e-3


def test_disparity_is_refused_as_ground_truth(cnn, refused):
    cnn(*DEPTH, "-o", "rel.tif")
    assert "disparity" in refused("score", "depth", "rel.tif", save_map("t.npy", 99 / METRES), status=2)


def test_clipped_drawing_gives_no_distance_where_it_was_clipped(cnn):
    cnn(*DEPTH, "--known", save_map("m.npy", METRES), "--range", "3:5", "-o", "clipped.png")
    assert cnncli.score("depth", "m.npy", "clipped.png")["abs_rel"] < 2e-3


def test_metres_beyond_16_bits_are_counted(cnn):
    expected = int((METRES * 10 > 65.5355).sum())
    command = (*DEPTH, "--known", save_map("far.npy", METRES * 10), "--bits", 16)
    run = cnn(*command, "--json")
    assert json.loads(run.text)["out_of_range"] == expected > 0
    assert f"{expected} pixels beyond 65.535 m" in run.stderr
    Image.open("a.png").save("b.png")
    assert f"{2 * expected:,} pixels beyond" in cnn(*command, "b.png", "-o", "out/").stderr
    with pytest.warns(UserWarning, match=f"{expected} pixels"):
        cnncli.depth("a.png", model="m.onnx", known="far.npy").save("c.png", bits=16)


@pytest.mark.parametrize("command", ["depth", "features"])
def test_nan_from_a_model_is_an_error(refused, command):
    assert "NaN" in refused(command, "a.png", "-m", save_pointwise_model("nan", [np.nan, 0, 0], DESCRIPTION))


def test_exr_with_three_equal_channels(ffmpeg):
    planes = np.stack([METRES] * 3).astype("<f4").tobytes()
    ffmpeg("-f", "rawvideo", "-pix_fmt", "gbrpf32le", "-s", "80x60", "-i", "-", "z.exr", stdin=planes)
    np.testing.assert_allclose(cnncli.depth("a.png", model="m.onnx", known="z.exr").values, METRES, 1e-4)


def test_known_directory_of_csv_files():
    os.mkdir("scans")
    np.savetxt("scans/a.csv", METRES, delimiter=",")
    np.testing.assert_allclose(cnncli.depth("a.png", model="m.onnx", known="scans").values, METRES, 1e-4)


def save_with_exif(name, tags):
    exif = Image.Exif()
    exif.get_ifd(0x8769).update(tags)
    Image.open("a.png").resize((90, 60)).save(name, exif=exif)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        # 50 mm on a full-frame sensor of 6000x4000, resized with the tags untouched
        ({0x920A: 50, 0xA20E: 6000 / 36, 0xA210: 4, 0xA002: 6000, 0xA003: 4000}, "125,125,"),
        # as libvips leaves them: new dimensions, and the old pixel pitch
        (
            {0x920A: 50, 0xA20E: 6000 / 36, 0xA210: 4, 0xA002: 1500, 0xA003: 1000},
            "60 degrees across, assumed",
        ),
        # cropped from 4:3
        ({0xA405: 26, 0xA002: 4000, 0xA003: 3000}, "60 degrees across, assumed"),
    ],
)
def test_stale_exif_tags_are_not_trusted(cnn, tags, expected):
    save_with_exif("b.jpg", tags)
    assert expected in cnn("depth", "b.jpg", "-m", "m.onnx", "-o", "b.ply").stderr


@pytest.mark.parametrize("camera", [(), ("--fov", 50), ("--camera", 70)])
def test_cloud_of_anamorphic_video_has_the_displayed_aspect(cnn, ffmpeg, camera):
    import trimesh

    ffmpeg("-f", "lavfi", "-i", "color=gray:144x108", "-vf", "setsar=4/3", "-frames:v", 1, "v.mp4")
    cnn("depth", "v.mp4", "-m", "m.onnx", *camera, "-o", "clouds/", "--format", "ply")
    width, height, _ = np.ptp(trimesh.load("clouds/000000.ply").vertices, axis=0)
    assert width / height == pytest.approx(16 / 9, 0.01)


@pytest.mark.parametrize(
    "options",
    [
        ("--known", "5,0=1e-300", "--known", "9,50=2"),
        ("--known", "5,0=1e300", "--known", "9,50=2"),
        ("--range", "-1e308:1e308", "-o", "a.svg"),
        ("--range", "0:1e-320"),
        ("--fov", "1e-320", "-o", "a.ply"),
        ("--camera", "1e-300", "-o", "a.ply"),
        ("--depth-unit", "0", "--known", "a.png"),
    ],
)
def test_extreme_numbers_are_refused(refused, options):
    assert options[0] in refused(*DEPTH, *options, status=2)


def test_text_with_thousands_separators_is_refused(refused):
    with open("mm.csv", "w") as file:
        file.write("1.500;2.250\n950;12.750\n")
    assert "thousands" in refused(*DEPTH, "--known", "mm.csv", "--depth-unit", "mm")
