"""The examples in the docs and the help run, if they need no download, and give what they show."""

import doctest
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLES, find_program, list_files
from figures import read_svg_texts
from PIL import Image, ImageDraw

import cnncli
from cnncli.cli.main import iter_commands

ROOT = SAMPLES.parent
PAGES = "".join(page.read_text("utf-8") for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")]))
EXAMPLES = [
    example
    for block in re.findall(r"```console\n(.*?)```", PAGES, re.DOTALL)
    for example in re.findall(r"^\$ ((?:.*[|\\]\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
]
NEEDS_MORE = re.compile(
    r"cnn (segment|depth|detect|classify|features|heatmap|track|train|score|models \w+) (?!.*lenet5)"
    r"|cnn warm|\.venv|\.onnx|(vgg16|resnet\d+):"
)
SKETCHES = sorted(
    {
        line
        for block in re.findall(r"```(?:sh|text)\n(.*?)```", PAGES, re.DOTALL)
        for line in re.findall(r"^ *((?:cnn|echo|ffmpeg) .*?)(?:  .*)?$", block, re.MULTILINE)
        if not NEEDS_MORE.search(line)
    }
)


def run_shell(command, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "COLUMNS": "80"}
    (directory / "samples").symlink_to(SAMPLES)
    run = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=directory,
        env=env,
        input="",
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


def assert_has_content(path):
    """Check that an output is a valid file of its format, and is not blank."""
    if path.suffix == ".pdf":
        assert find_program("pdftotext")(path, "-").strip()
    elif path.suffix == ".svg":
        assert read_svg_texts(path)
    elif path.suffix in (".md", ".tex", ".json", ".csv", ".txt"):
        assert re.search(r"\d", path.read_text("utf-8"))
    else:
        assert np.ptp(cnncli.read_image(path)) > 0


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command[:40] for command, _ in EXAMPLES])
def test_shell_examples(command, shown, tmp_path):
    assert run_shell(command, tmp_path) == shown


@pytest.mark.parametrize("command", SKETCHES)
def test_examples_with_the_users_own_files(cnn, command, tmp_path, request):
    photo = Image.open(SAMPLES / "cat.jpg").resize((64, 48))
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/1.jpg"):
        photo.save(tmp_path / name)
    photo.save(tmp_path / "animation.gif", save_all=True, append_images=[photo.rotate(9)])
    ImageDraw.Draw(digit := Image.new("L", (28, 28))).line((14, 4, 14, 24), 255, 3)
    digit.save(tmp_path / "digit.png")
    for name in ("matrix.txt", "kernel.txt"):
        shutil.copy(SAMPLES / name, tmp_path)
    np.save(tmp_path / "layer.npy", np.ones((2, 3, 3, 3)))
    (tmp_path / "masks").mkdir()
    for name in ("mask.png", "masks/1.png", "cells.tif"):
        digit.save(tmp_path / name)
    (tmp_path / "model.py").write_text("import torch\nNet = torch.nn.Conv2d(3, 8, 3)")
    if "in.mp4" in command:
        request.getfixturevalue("ffmpeg")("-i", tmp_path / "animation.gif", tmp_path / "in.mp4")
    inputs = set(list_files())
    program, *arguments = shlex.split(command)
    if program == "cnn" and not re.search("[|<>*]", command):
        (tmp_path / "samples").symlink_to(SAMPLES)
        printed = cnn(*arguments).bytes
    else:
        printed = run_shell(command, tmp_path).encode()

    outputs = [name for name in set(list_files()) - inputs if not name.endswith(".cnn.json")]
    for name in re.findall(r"(?:-o|--save) ([\w./-]{2,})", command):
        assert any(output.startswith(name) for output in outputs)
    for output in outputs:
        assert_has_content(Path(output))
    assert outputs or len(re.findall(rb"[1-9]\d*", printed)) > 1


def test_readme_examples_run_in_order(tmp_path, ffmpeg):
    """Run them in one directory, without those that need a large download."""
    block = re.search(r"activate`:\n\n```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    lines = [line for line in block.splitlines() if not NEEDS_MORE.search(line)]
    (tmp_path / "photos").mkdir()
    for name, sample in {"photo.jpg": "cat.jpg", "photos/a.jpg": "coffee.jpg"}.items():
        shutil.copy(SAMPLES / sample, tmp_path / name)
    for name in ("matrix.txt", "digit.png"):
        shutil.copy(SAMPLES / name, tmp_path)
    ffmpeg("-loop", 1, "-i", SAMPLES / "coffee.jpg", "-frames:v", 3, tmp_path / "in.mp4")
    printed = run_shell("\n".join(["set -e", *lines]), tmp_path)
    assert re.search(r"^Result +1$", printed, re.MULTILINE)  # 5 x 2 - 1 - 3 - 5, with zeros above
    assert "25,557,032" in printed  # ResNet-50's parameters
    expected = cnncli.sobel(cnncli.convolve(tmp_path / "photo.jpg", "gaussian:2"))
    np.testing.assert_allclose(cnncli.read_image(tmp_path / "photo.sobel.png"), expected, atol=1)
    for name in ("photo.sobel.figure.png", "edges/a.png", "out.mp4"):
        assert cnncli.read_image(tmp_path / name).std() > 10


def test_the_reference_is_the_help():
    written = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["build_reference"]()
    assert (ROOT / "docs" / "commands.md").read_text("utf-8") == written


@pytest.mark.parametrize("command", list(iter_commands()), ids=lambda command: command.name)
def test_each_help_leads_with_examples(command):
    assert command.function.__doc__.split("\n\n")[1].split()[:3] == ["\b", "cnn", command.name]


def test_python_examples(monkeypatch):
    monkeypatch.chdir(ROOT)
    failed, attempted = doctest.testfile("docs/python.md", module_relative=False)
    assert attempted > failed == 0


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("segment -m deeplab", "deeplabv3-resnet50 deeplabv3-mobilenet"),
        ("models pull mid", "midas-small"),
        ("convolve -k sobel", "sobel-x sobel-y"),
        ("kernels gau", "gaussian"),
        ("shapes vgg1", "vgg11 vgg13 vgg16 vgg19"),
    ],
)
def test_completion_knows_the_names(words, names, tmp_path):
    asked = f'_CNN_COMPLETE=complete_bash COMP_WORDS="cnn {words}" COMP_CWORD={len(words.split())} cnn'
    assert run_shell(asked, tmp_path).split() == names.split()


def test_the_version_heads_the_changelog(cnn):
    assert f"\n## {cnn('--version').text.split()[1]}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
