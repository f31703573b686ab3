"""No run deletes or replaces a file without a matching record, and no output reveals a path."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, list_files, read_contents, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

import cnncli
from cnncli.core.text import escape_unprintable, format_csv_row
from cnncli.io import temporary_files

DEPTH_DESCRIPTION = PLAIN + 'output = "inverse-depth"'


@pytest.mark.parametrize("event", ["rename", "clear cache"])
@pytest.mark.parametrize("is_edited", [True, False])
def test_default_name_after_directory_rename_or_cache_loss(
    cnn, refused, monkeypatch, tmp_path_factory, event, is_edited
):
    monkeypatch.setenv("CNN_CACHE_DIR", str(cache := tmp_path_factory.mktemp("cache")))
    save_images("before/a.png")
    os.chdir("before")
    cnn("sobel", "a.png")
    if is_edited:
        Image.open("a.sobel.png").rotate(180).save("a.sobel.png")
    if event == "rename":
        os.rename("../before", "../after")
    else:
        shutil.rmtree(cache)
    if is_edited or event == "clear cache":
        assert "--force" in refused("sobel", "a.png", "--axis", "y", status=2)
    if is_edited:
        assert "--force" in refused("sobel", "a.png", status=2)
    elif event == "clear cache":
        cnn("sobel", "a.png")  # the same bytes, which restores the record
    cnn("sobel", "a.png", "--axis", "y", *["--force"] * is_edited)
    np.testing.assert_allclose(cnncli.read_image("a.sobel.png"), cnncli.sobel("a.png", axis="y"), atol=1)


def test_chain_counts_as_its_last_stage(cnn, refused):
    save_images("a.png")
    for output in ((), ("-o", "out/")):
        cnn("sobel", "a.png", *output)
        cnn("pool", "a.png", "then", "sobel", *output)
    assert Image.open("a.sobel.png").size == Image.open("out/a.png").size == (6, 4)
    assert "was pool then sobel" in refused("sobel", "a.png", "-o", "out/", "--resume", status=2)


def test_no_file_that_a_run_reads_is_replaced(cnn, refused):
    save_images("a.png")
    model = save_pointwise_model("m", np.eye(3), PLAIN)
    Path("names.txt").write_text("red\ngreen\nblue\n")
    Path("list.txt").write_text("a.png\n")
    for command in (
        ("segment", "a.png", "-m", model, "--labels", "names.txt", "-o", "names.txt"),
        ("segment", "a.png", "-m", model, "--labels", "names.txt", "then", "pool", "-o", "names.txt"),
        ("pool", "--files-from", "list.txt", "--explain", "0,0", "-o", "list.txt"),
    ):
        assert "also an input" in refused(*command, status=2)
    with pytest.raises(cnncli.UsageError, match="also an input"):
        cnncli.segment("a.png", model=model, labels="names.txt").save("names.txt")


def test_force_does_not_replace_the_depth_maps_of_frames(refused):
    frame = Image.new("RGB", (12, 8))
    frame.save("v.tif", save_all=True, append_images=[frame])
    save_images("scans/000000.png", "scans/000001.png")
    command = (
        "depth",
        "v.tif",
        "-m",
        save_pointwise_model("m", [1, 0, 0], DEPTH_DESCRIPTION),
        "--known",
        "scans",
    )
    assert "also an input" in refused(*command, "-o", "scans/", "--force", status=2)


def test_no_output_contains_a_directory_name(cnn, tmp_path):
    secret = tmp_path / "secret-client"
    secret.mkdir()
    os.mkdir("work")
    os.chdir("work")  # an input below the working directory keeps its relative path as its output's name
    gradient = np.tile(np.linspace(20, 250, 12).astype(np.uint8), (8, 1))
    Image.fromarray(np.dstack([gradient] * 3)).save(image := secret / "a.png")
    np.save(known := secret / "d.npy", 300 / gradient)
    (labels := secret / "names.txt").write_text("red\ngreen\nblue\n")
    (kernel := secret / "k.txt").write_text("1 2\n3 4\n")
    depth_model = save_pointwise_model(str(secret / "depth"), [1, 0, 0], DEPTH_DESCRIPTION)
    segmenter = save_pointwise_model(str(secret / "segment"), np.eye(3), PLAIN)
    commands = [
        ("depth", image, "-m", depth_model, "--known", known),
        ("segment", image, "-m", segmenter, "--labels", labels),
        ("convolve", image, "-k", kernel, "then", "pool"),
        ("correlate", image, "-k", f"{segmenter}:result"),
    ]
    for index, command in enumerate(commands):
        for format in ("png", "tif", "svg"):
            cnn(*command, "--format", format, "-o", f"out/{index}-{format}/")
            assert (
                "kept" in cnn(*command, "--format", format, "-o", f"out/{index}-{format}/", "--resume").stderr
            )
    cnn(*commands[0], "-o", "out/cloud.ply")
    cnn("kernels", f"{segmenter}:result", "-o", "out/kernels.svg")
    for name in ("shapes.svg", "shapes.json", "shapes.md", "shapes.txt"):
        cnn("shapes", segmenter, "--input", "8x12x3", "-o", f"out/{name}")
    for name, content in read_contents("out", with_records=True).items():
        assert b"secret" not in (content or b""), name
        assert tmp_path.name.encode() not in (content or b""), name
    options = json.loads(Path("out/0-png/.cnn.json").read_text())["options"]
    assert (options["model"], options["known"]) == ("file", ["file"])


def test_temporary_file_is_removed_only_after_its_writer_has_ended(in_empty_directory):
    script = "from cnncli.io import files\nwith files.open_atomic('a.png'): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        temporary_files.remove_stale(["a.png"])
        assert len(list_files()) == 1
        writer.kill()
    temporary_files.remove_stale(["a.png"])
    assert list_files() == []


@pytest.mark.parametrize(("output", "run_count"), [("out/", 3), ("out.mp4", 2)])
def test_concurrent_runs_onto_one_output_all_succeed(in_empty_directory, output, run_count):
    save_images(*(f"in/{index}.png" for index in range(90)))
    runs = [subprocess.Popen([*COMMAND, "sobel", "in", "-o", output, "-q"]) for _ in range(run_count)]
    assert [run.wait() for run in runs] == [0] * run_count
    assert len(list_files()) == 90 + (91 if output == "out/" else 1)


@pytest.mark.parametrize("seed", range(20))
def test_no_csv_cell_is_a_formula_under_either_delimiter(seed):
    rng = np.random.default_rng(seed)
    cells = ["".join(rng.choice(list("x;;==+-@, "), 8)) for _ in range(2)] if seed else ["x;=1+1;.png", "cat"]
    line = format_csv_row([*cells, "0.5"], range(2))
    for delimiter in ",;":
        (row,) = csv.reader(io.StringIO(line), delimiter=delimiter)
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    assert [cell.replace("'", "") for cell in next(csv.reader([line]))] == [*cells, "0.5"]


def test_file_names_stay_text_in_csv(cnn):
    names = ["Screenshot 9.41\u202fAM.png", "x;=1+1;.png"]
    for name in names:
        Image.fromarray(np.pad(np.full((20, 3), 255, np.uint8), ((4, 4), (12, 13)))).save(name)
    text = cnn("classify", *names, "-m", "lenet5", "--top", 1, "--format", "csv").text
    assert [row["input"] for row in csv.DictReader(io.StringIO(text))] == names
    assert text.splitlines()[2].startswith('"x;=1+1;.png",')
    assert escape_unprintable("a\xa0\u200d\x1b\n\u202e\udc80") == "a\xa0\u200d\\x1b\\n\\u202e\\udc80"
