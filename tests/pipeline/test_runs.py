"""Output paths, and the protection of existing files."""

import io
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, SAMPLES, list_files, read_contents, save_images
from PIL import Image

CAT = SAMPLES / "cat.jpg"


def test_default_names(cnn):
    save_images("in/a.jpg", "in/b.jpg", "in/b.png")
    np.save("in/c.npy", np.ones((2, 2)))
    for _ in range(2):  # the second run replaces the first
        assert cnn("sobel", *Path("in").iterdir()).bytes == b""
    written = [name for name in list_files() if not name.startswith("in/")]
    assert written == ["a.sobel.png", "b.jpg.sobel.png", "b.png.sobel.png", "c.sobel.npy"]


def test_a_directory_is_mirrored(cnn):
    save_images("set/a/1.jpg", "set/b/1.JPG", "set/a/1.png", "set/.hidden.png", "set/.git/2.png")
    Path("set/notes.txt").write_text("1 2")
    os.symlink("..", "set/a/loop")
    cnn("edges", "set/")
    assert list_files("set.edges") == [".cnn.json", "a/1.jpg.png", "a/1.png.png", "b/1.png"]
    assert json.loads(Path("set.edges/.cnn.json").read_text())["command"] == "edges"


def test_results_are_not_read_back_as_inputs(cnn):
    save_images("set/1.jpg")
    for command in ("sobel", "sobel", "edges"):
        cnn(command, ".", cwd="set")
    assert [name for name in list_files("set") if name.endswith("png")] == [
        "set.edges/1.png",
        "set.sobel/1.png",
    ]


def test_named_files_keep_their_path_below_the_current_directory(cnn):
    save_images("a/1.jpg", "b/1.jpg")
    cnn("sobel", "a/1.jpg", "b/1.jpg", "./a/1.jpg", CAT, "-o", "out")
    assert list_files("out") == [".cnn.json", "a/1.png", "b/1.png", "cat.png"]


def test_a_collision_is_refused(refused):
    save_images("a/1.jpg", "b/1.jpg")
    assert "both be written" in refused("sobel", "a/1.jpg", "b/1.jpg", status=2)
    save_images("c/x.jpg", "c/x.png/1.jpg")
    assert "also a directory" in refused("sobel", "c", status=2)
    assert "both be written" in refused("sobel", "a", "b", "-o", "out", status=2)


def test_files_in_the_users_directory_need_force(cnn, refused):
    save_images("set/1.jpg", "set/2.jpg", "set/1.png")
    assert "--force" in refused("edges", "set/1.jpg", "set/2.jpg", "-o", "./", status=2)
    assert "--force" in refused("edges", "1.jpg", "2.jpg", "-o", "../set/", cwd="set", status=2)
    cnn("edges", "set/1.jpg", "set/2.jpg", "-o", ".", "--force")
    assert Image.open("set/1.png").mode == "L"
    assert not list(Path().rglob(".cnn.json"))


def test_the_users_own_image_beside_its_jpeg_is_safe(refused):
    save_images("set/1.jpg", "set/2.jpg", "set/1.png")
    assert "set/1.png" in refused("edges", "set/1.jpg", "set/2.jpg", "-o", "set/", status=2)


@pytest.mark.parametrize("output", ["a.png", "./sub/../a.png", "soft.png", "hard.png", "."])
def test_an_input_is_never_replaced(refused, output):
    save_images("a.png", "sub/b.png")
    os.symlink("a.png", "soft.png")
    os.link("a.png", "hard.png")
    assert "never replaced" in refused("sobel", "a.png", "-o", output, "--force", status=2)


def test_an_input_on_stdin_is_never_replaced(cnn):
    save_images("a.png")
    before = read_contents()
    with open("a.png") as file:
        cnn("sobel", "-o", "a.png", stdin=None, status=2, preexec_fn=lambda: os.dup2(file.fileno(), 0))
    assert read_contents() == before


def test_invalid_file_does_not_stop_other_inputs(cnn):
    save_images("set/b.jpg", "set/d.jpg")
    for name in ("a", "c"):
        Path(f"set/{name}.jpg").write_bytes(b"\xff\xd8\xff broken")
    run = cnn("sobel", "set", "-o", "out", "--json", status=1)
    records = [json.loads(line) for line in run.text.splitlines()]
    assert [record["input"] for record in records] == [f"set/{name}.jpg" for name in "abcd"]
    assert [record.get("output") for record in records] == [None, "out/b.png", None, "out/d.png"]
    assert "damaged" in records[0]["error"]
    assert "2 failed" in run.stderr


@pytest.mark.parametrize("command", ["gradient-magnitude", "edges"])
def test_results_do_not_depend_on_jobs(cnn, command):
    Path("set").mkdir()
    for index in range(4):
        Image.open(CAT).resize((900 + index, 700)).save(f"set/{index}.jpg")
    for jobs in (1, 3):
        cnn(command, "set", "-o", jobs, "-j", jobs)
    assert read_contents("1") == read_contents("3")


def test_stdout_format_matches_stdin_format(cnn):
    array = io.BytesIO()
    np.save(array, np.array([[0, 0, 4]]))
    assert np.load(io.BytesIO(cnn("sobel", stdin=array.getvalue()).bytes)).tolist() == [[0, 4, 4]]
    assert cnn("gradient-magnitude", "-", stdin=b"P5 3 1 255\n\0\0\4").bytes == b"P5\n3 1\n255\n\0\4\4"
    run = cnn("sobel", stdin=CAT.read_bytes())
    assert list_files() == []
    cnn("sobel", CAT)
    assert run.bytes == Path("cat.sobel.png").read_bytes()


def test_devices_and_pipes(cnn):
    cnn("sobel", CAT, "-o", os.devnull)
    assert cnn("sobel", "/dev/stdin", stdin="0 0 4").matrix == "0 4 4"
    assert cnn("sobel", "-o", "/dev/stdout", stdin="0 0 4").matrix == "0 4 4"
    assert list_files() == []


def test_a_closed_pipe_ends_quietly():
    command = [*COMMAND, "sobel", CAT, "-o", "-", "--format", "txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_a_failed_write_keeps_the_old_result(refused):
    Path("out.png").write_text("old")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    assert "cannot write out.png" in refused("sobel", CAT, "-o", "out.png", preexec_fn=limit_file_size)
    assert "cannot write" in refused("sobel", CAT, "-o", "out.png/a.png")


def test_permissions(cnn):
    cnn("sobel", CAT, "-o", "out.png", umask=0o022)
    assert os.stat("out.png").st_mode & 0o777 == 0o644
    os.chmod("out.png", 0o600)
    cnn("sobel", CAT, "-o", "out.png", umask=0o022)
    assert os.stat("out.png").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_leaves_only_complete_results(tmp_path, signal_number):
    (tmp_path / "set").mkdir()
    for index in range(3000):
        os.symlink(CAT, tmp_path / "set" / f"{index}.jpg")
    with subprocess.Popen(
        [*COMMAND, "edges", "set", "-o", "out"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while len(list(tmp_path.glob("out/*.png"))) < 5 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert process.stderr.read() == b""
    assert process.returncode == 130
    results = read_contents(tmp_path / "out")
    del results[".cnn.json"]
    assert len(set(results.values())) == 1


def test_special_characters_in_names_work_and_are_escaped(cnn):
    names = ["-dash.jpg", "caf\xe9 [red].jpg", "new\nline.jpg", "\x1b[31m.jpg", os.fsdecode(b"\xff.jpg")]
    for name in names:
        shutil.copy(CAT, name)
        run = cnn("sobel", "--json", "--", name)
        assert os.path.isfile(json.loads(run.text)["output"])
        assert run.stderr.removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ("--axis z", "--axis"),
        ("--sigma -1", "sigma"),
        ("--sigma wide", "--sigma"),
        ("--jobs 0", "--jobs"),
        ("--range 5:1", "--range"),
        ("--input-range 7", "--input-range"),
        ("--nope", "--nope"),
        ("-o out.gif", "out.gif"),
        ("-o out.png --format npy", "--format"),
        ("-o out.jpg --bits 16", "--bits"),
        ("--bits 16 --cmap turbo", "--cmap"),
        ("-o - --json", "--json"),
    ],
)
def test_usage_errors(refused, options, expected_text):
    assert expected_text in refused("sobel", CAT, *options.split(), status=2)


def test_quiet_leaves_only_errors(cnn):
    assert cnn("sobel", CAT, "-q").stderr == ""
    assert "gone.jpg" in cnn("sobel", "gone.jpg", "-q", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "excluded_module"),
    [
        (["--help"], "numpy"),
        (["segment", "--help"], "numpy"),
        (["shapes", "vgg16"], "numpy"),
        (["sobel", CAT], "rich"),
        (["edges", CAT], "openvino"),
    ],
)
def test_heavy_libraries_are_not_imported(cnn, arguments, excluded_module):
    log = cnn(*arguments, python=["-X", "importtime"]).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {excluded_module, "torch", "pydantic"}
