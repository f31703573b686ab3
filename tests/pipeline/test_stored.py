"""Backward compatibility with the files that each release wrote into `stored/`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import SAMPLES, list_files, needs_download, read_contents, save_images
from histories import KILLED, run_forked
from PIL import Image

import cnncli
from cnncli.core.cache import compute_key

RELEASES = sorted((Path(__file__).parents[1] / "stored").iterdir())
OLD_RESULT = (RELEASES[1] / "sheet.png").read_bytes()
# What 0.3.0 ran in stored/0.3.0/runs, one for each formula of its resume keys. It also trained trained.onnx.
STORED_RUNS = [
    "segment in -m rgb.onnx --labels labels.txt -o labels-file/",
    "segment in -m rgb.onnx --labels r,g,b --classes g -o labels-list/",
    "depth in -m depth.onnx --known scans -o known-directory/",
    "convolve in -k kernel.txt --stride 2 then pool -o chain/",
    "convolve in -k lenet5:c1 --gray --format npy -o learned-kernel/",
    "features in -m lenet5 --layer c1 --format npy -o features/",
    "edges in -o edges/",
    "sobel pages.tif -o frames/",
    "segment in -m trained.onnx -o trained/",
    pytest.param(
        "features in -m timm:resnet18.a1_in1k --layer layer4 --top 1 --format npy -o hub-model/",
        marks=needs_download("resnet18"),
    ),
]


@pytest.mark.parametrize("release", RELEASES, ids=os.path.basename)
def test_rendered_images_decode_to_their_values(release):
    derivative, channel_grid = (cnncli.read_image(release / name) for name in ("signed-16.png", "sheet.png"))
    np.testing.assert_allclose(derivative, [[0, 9, 9, -6, -6, 0]], atol=18 / 65534)
    np.testing.assert_allclose(channel_grid, np.multiply.outer([[1, 2], [3, 4]], [1, -1]), atol=8 / 254)


@pytest.mark.parametrize("release", RELEASES[:2], ids=os.path.basename)
def test_a_result_directory_can_be_resumed(cnn, release):
    os.mkdir("out")
    shutil.copy(release / "marker.json", "out/.cnn.json")
    Path("out/cat.png").write_text("an earlier result")
    resumed = cnn("pool", SAMPLES / "cat.jpg", "--window", "3", "--mode", "avg", "-o", "out/", "--resume")
    assert "kept out/cat.png" in resumed.stderr


@pytest.mark.parametrize("release", RELEASES[2:], ids=os.path.basename)
def test_a_result_directory_with_records_can_be_resumed(cnn, release):
    shutil.copytree(release, ".", dirs_exist_ok=True)
    save_images("out/b.png")
    resumed = cnn("pool", "in", "--window", "3", "--mode", "avg", "-o", "out/", "--resume", "--json")
    lines = [json.loads(line) for line in resumed.text.splitlines()]
    assert [(line["kept"], "edited" in line) for line in lines] == [(True, False), (True, True)]


@pytest.mark.parametrize("command", STORED_RUNS)
def test_runs_of_0_3_0_are_kept_on_resume_and_reproduced(cnn, command):
    shutil.copytree(RELEASES[2] / "runs", ".", dirs_exist_ok=True)
    for path in Path("scans").iterdir():
        os.utime(path, (1e9, 1e9))  # 0.3.0 hashed these times, which git does not store
    *arguments, output_directory = command.split()
    stored = read_contents(output_directory)
    del stored[".cnn.json"]
    for _ in range(2):  # before and after the marker is migrated
        lines = cnn(*arguments, output_directory, "--resume", "--json").text.splitlines()
        assert {json.loads(line).get("kept") for line in lines} == {True}
    assert stored.items() < read_contents(output_directory).items()

    cnn(*arguments, "new/")
    for name in stored:
        old, new = (cnncli.read_image(Path(directory, name)) for directory in (output_directory, "new"))
        np.testing.assert_allclose(new, old, rtol=1e-4, atol=1e-4)


def test_run_of_0_3_0_is_not_resumed_with_another_kernel_or_other_labels(cnn, refused):
    shutil.copytree(RELEASES[2] / "runs", ".", dirs_exist_ok=True)
    Path("labels.txt").write_text("x\ny\nz\n")
    Path("kernel.txt").write_text("1 2 1\n")
    for command in (STORED_RUNS[0], STORED_RUNS[3]):
        assert "other settings" in refused(*command.split(), "--resume", status=2)


def test_a_typed_network_from_0_4_0_runs_and_is_rebuilt(cnn):
    shutil.copytree(RELEASES[3] / "runs", ".", dirs_exist_ok=True)
    for label in ("vertical", "horizontal"):
        best = json.loads(cnn("classify", f"{label}.png", "-m", "typed.onnx", "--json").text)["top"][0]
        assert (best["label"], best["probability"]) == (label, pytest.approx(1, abs=1e-3))
    cnn("heatmap", "vertical.png", "-m", "typed.onnx", "-o", "heatmap.npy")  # needs the PyTorch module
    assert np.ptp(np.load("heatmap.npy")) > 0


def test_annotations_from_0_4_0_are_kept_on_resume_and_read(cnn):
    shutil.copytree(RELEASES[3] / "runs", ".", dirs_exist_ok=True)
    command = ("segment", "in", "-m", "rgb.onnx", "--format", "labelme", "-o", "labelme/")
    lines = cnn(*command, "--resume", "--json").text.splitlines()
    assert [json.loads(line)["kept"] for line in lines] == [True, True]
    score = json.loads(cnn("score", "detect", "labelme", "coco.json", "--json").text)
    assert score["ap"] == pytest.approx(1)


def test_a_mask_and_its_model_from_0_2_0(cnn):
    release = RELEASES[1]
    Image.fromarray(np.tile(np.eye(3, dtype=np.uint8) * 255, (8, 1, 1)).repeat(4, 1)).save("in.png")
    os.mkdir("out")
    for name, destination in {
        "m.onnx": ".",
        "m.toml": ".",
        "segment-marker.json": "out/.cnn.json",
        "mask.png": "out/in.png",
    }.items():
        shutil.copy(release / name, destination)
    assert "kept" in cnn("segment", "in.png", "-m", "m.onnx", "-o", "out/", "--resume").stderr
    cnn("segment", "in.png", "-m", "m.onnx", "-o", "out/")
    old, new = Image.open(release / "mask.png"), Image.open("out/in.png")
    assert (old.tobytes(), old.text["Description"]) == (new.tobytes(), new.text["Description"])


def create_old_directory(source, *names):
    """Create the directory that 0.2.0 would write, and return the command that it would have run."""
    marker = json.loads((RELEASES[1] / "marker.json").read_text())
    marker["options"]["input"] = compute_key([os.path.realpath(source)])
    os.mkdir("out")
    Path("out/.cnn.json").write_text(json.dumps(marker))
    for name in names:
        Path("out", name).write_bytes(OLD_RESULT)
    return "pool", source, "--window", "3", "--mode", "avg", "-o", "out/"


def list_old_files():
    return [name for name in list_files("out") if Path("out", name).read_bytes() == OLD_RESULT]


def test_results_without_records_are_migrated_once(cnn, refused):
    save_images(*(f"d/{name}.png" for name in "abcdef"))
    command = create_old_directory("d", *(f"{name}.png" for name in "abcde"))
    os.utime("out/a.png", (1e9, 1e9))  # from before these settings
    os.utime("d/b.png", (4e9, 4e9))  # changed since
    shutil.copytree("d", "other")
    assert "other settings" in refused(*command, "--gray", "--resume", status=2)
    assert "another command" in refused("edges", "d", "-o", "out/", status=2)
    assert "another input" in refused("pool", "other", *command[2:], status=2)

    for shard in ("0/2", "1/2"):
        cnn(*command, "--resume", "--shard", shard)
        shutil.move("out", "before")
        shutil.copytree("before", "out")  # with the files' times
        shutil.rmtree("before")
    assert list_old_files() == ["c.png", "d.png", "e.png"]

    # From now on the records decide, and not the times.
    os.utime("d/c.png", (4e9, 4e9))
    shutil.copy2("d/a.png", "d/d.png")
    Path("out/e.png").write_text("corrected")
    assert "kept 1 edited" in cnn(*command, "--resume").stderr
    assert list_old_files() == ["c.png"]
    save_images("d/g.png", "out/g.png")
    os.utime("out/g.png", (1e9, 1e9))
    assert "g.png exists, and cnn has no record" in refused(*command, "--resume", status=2)


def test_nothing_among_old_frames_is_deleted(cnn):
    Image.new("L", (6, 6)).save("v.tif", save_all=True, append_images=[Image.new("L", (6, 6), 9)])
    command = create_old_directory("v.tif", "000000.png", "000001.png", "000002.png", "20240612.png")
    shutil.copy(RELEASES[1] / "marker.json", "out/.cnn.json")  # which has no key for an image
    cnn(*command)
    assert list_files("out") == [".cnn.json", "000000.png", "000001.png", "000002.png", "20240612.png"]
    assert list_old_files() == ["000002.png", "20240612.png"]


@pytest.mark.parametrize("kill_point", range(6))
def test_a_kill_while_old_results_are_replaced(cnn, kill_point):
    save_images("d/a.png", "d/b.png")
    command = (*create_old_directory("d", "a.png", "b.png"), "--gray", "-j", "1")
    assert run_forked(*command, kill_at=kill_point) == KILLED
    assert run_forked(*command, *["--resume"] * (kill_point > 0)) == 0
    assert list_old_files() == []


def test_old_result_that_may_be_edited_needs_force(cnn, refused):
    save_images("d/a.png")
    command = create_old_directory("d")
    save_images("out/a.png")
    assert "may have been edited" in refused(*command, status=2)
    assert "kept" in cnn(*command, "--resume").stderr
    cnn(*command, "--force")


def test_old_edges_do_not_resume_with_another_method(cnn, refused):
    save_images("d/a.png")
    create_old_directory("d", "a.png")
    options = {"input": compute_key([os.path.realpath("d")])}
    Path("out/.cnn.json").write_text(json.dumps({"version": 1, "command": "edges", "options": options}))
    os.utime("out/a.png")
    assert "method was canny" in refused("edges", "d", "-o", "out/", "--resume", status=2)
    assert "kept" in cnn("edges", "d", "--method", "canny", "-o", "out/", "--resume").stderr
