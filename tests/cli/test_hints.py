"""Common first attempts either work, or fail with a hint."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLES, list_files, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.io.arrays.matrix import parse_matrix_file
from cnncli.render import masks


@pytest.mark.parametrize(
    "text",
    [
        "\\begin{bmatrix}\n1 & -2 \\\\\n3 & 4.5\n\\end{bmatrix}",
        r"$\begin{pmatrix} 1 & -2 \\ 3 & 4.5 \end{pmatrix}$",
        "\\[\n\\begin{array}{|c|c|}\n\\hline 1&-2\\\\ \\hline\n3&4.5\\\\\n\\end{array}\n\\]",
        "| a | b |\n|---|--:|\n| 1 | -2 |\n| 3 | 4.5 |",
        "| 1 | -2 |\n|---|---|\n| 3 | 4.5 |",
    ],
)
def test_latex_and_markdown_matrices(text):
    assert parse_matrix_file(text.encode()).tolist() == [[1, -2], [3, 4.5]]


def test_an_empty_cell_of_a_table_is_not_skipped():
    with pytest.raises(cnncli.InputError, match="line 1: a cell is empty"):
        parse_matrix_file(b"| 1 | | 3 |\n| 4 | | 6 |")


def test_short_options_and_case_insensitive_choices(cnn):
    options = ["-k", "-1", "-p", "0", "-s", "2", "--bias", "2", "--activation", "ReLU"]
    assert cnn("correlate", *options, stdin="1 2 3").matrix == "1 0"
    assert cnn("pool", "-k", "1x3", "-s", "1", stdin="1 2 3 4").matrix == "3 4"
    assert "= 3x3x1" in cnn("shape-calc", "6x6", "-k", "3", "-s", "2", "-p", "1").text
    assert cnn("help", "pool").text == cnn("pool", "--help").text


def test_layer_aliases():
    aliases, canonical = "conv3x3-8 batchnorm pool2x2 dropout0.5 linear10", "conv3-8 bn pool2 dropout fc10"
    assert cnncli.layer_shapes(aliases, "8x8x3") == cnncli.layer_shapes(canonical, "8x8x3")
    with pytest.raises(cnncli.UsageError, match="convK-N"):
        cnncli.layer_shapes("conv3x31-8", "8x8x3")


def test_errors_include_hints(refused):
    assert "echo" in refused("convolve", "1 2; 3 4", "-k", "1")
    assert "sobel-x or sobel-y" in refused("convolve", "-k", "sobel", stdin="1", status=2)
    assert "image2pipe" in refused("edges", stdin=bytes([1, 2, 3]) * 99)
    assert ".svg" in refused("shapes", "lenet5", "-o", "net.jpg", "--format", "markdown", status=2)
    message = refused("segment", SAMPLES / "cat.jpg", "--classes", "people", status=2)
    assert "person" in message
    assert "Did you mean" not in message


def test_directory_run_reports_skipped_inputs_and_changed_options(cnn, refused):
    os.mkdir("phone")
    Path("phone/clip.MOV").touch()
    assert "phone/clip.MOV" in refused("edges", "phone")
    shutil.copy(SAMPLES / "cat.jpg", "phone")
    assert "skipping 1 video" in cnn("edges", "phone", "-o", "out").stderr
    assert list_files("out") == [".cnn.json", "cat.png"]
    assert "other settings" not in cnn("edges", "phone", "-o", "out").stderr
    assert "sigma was not given" in cnn("edges", "phone", "-o", "out", "--sigma", "2").stderr


def test_mask_embeds_class_names(cnn):
    Image.fromarray(np.repeat([[[0, 0, 255]] * 6 + [[255, 0, 0]] * 6], 8, 0).astype(np.uint8)).save("in.png")
    cnn(
        "segment",
        "in.png",
        "-m",
        save_pointwise_model("m", np.eye(3), PLAIN + 'labels = ["r\u00f8d", "green", "\u9752"]'),
    )
    description = Image.open("in.segment.png").text["Description"]
    assert json.loads(description.removeprefix("class ids: ")) == {"0": "r\u00f8d", "2": "\u9752"}
    assert "\n15\tperson\n" in cnn("models", "labels", "deeplabv3-resnet50").text


def test_an_overlay_outlines_each_object_across_strips():
    ids = np.zeros((600, 600), np.uint8)
    ids[100:500, 200:400] = 1
    colors, photo = np.full((2, 3), 100, np.uint8), np.full((600, 600, 3), 100, np.uint8)
    expected = ids.astype(bool)
    expected[101:499, 201:399] = False
    drawn = masks.draw_overlay(photo, ids, colors, np.array([False, True]), []).to_array()
    np.testing.assert_array_equal(drawn[..., 0] == 255, expected)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("blur a.jpg", "convolve IMAGE -k gaussian"),
        ("canny a.jpg", "edges IMAGE --method canny"),
        ("detect a.jpg --conf 0.5", "--min-score"),
        ("detect a.jpg --format json", "use --json"),
        ("segment a.jpg --imgsz 320", "--size"),
    ],
)
def test_error_names_the_right_command_or_option(refused, command, expected):
    assert expected in refused(*command.split(), status=2)


def test_output_as_second_argument_gets_a_hint(cnn):
    save_images("in.jpg")
    assert "in.jpg -o out.png" in cnn("sobel", "in.jpg", "out.png", status=1).stderr


@pytest.mark.parametrize(
    ("command", "listed", "absent"),
    [
        ("detect", "overlay cutout blur crops csv --trim", "mask npy ply --bits"),
        ("classify", "csv", "overlay cutout npy ply"),
        ("sobel", "npy", "overlay cutout ply --trim"),
        ("depth", "ply", "overlay cutout"),
        ("segment", "overlay cutout", "ply"),
    ],
)
def test_help_lists_only_the_commands_own_views_and_formats(cnn, command, listed, absent):
    words = set(
        re.findall(r"[-\w]+", cnn(command, "--help").text.partition("Output:")[2].partition("Many")[0])
    )
    assert set(listed.split()) <= words
    assert not words & set(absent.split())


def test_summaries_of_commands_are_not_truncated(cnn):
    assert not [line for line in cnn("--help").text.splitlines()[1:] if line.endswith("...")]
