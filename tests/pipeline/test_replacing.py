"""Which existing files a run keeps, replaces or deletes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import COMMAND, encode_image, list_files, read_contents, save_images
from histories import KILLED, run_forked
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

from cnncli.pipeline.records import journal
from cnncli.pipeline.records.journal import Journal, Record


def save_animation(name, levels):
    first, *rest = (Image.new("L", (8, 8), level) for level in levels)
    first.save(name, save_all=True, append_images=rest)


def encode_stream(levels):
    return b"".join(encode_image(Image.new("L", (8, 8), level), "PNG") for level in levels)


@pytest.mark.parametrize("force", [(), ("--force",)])
def test_unrelated_numbered_file_among_frames_is_kept(cnn, ffmpeg, force):
    for frames in (6, 6, 3):
        ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x48", "-frames:v", frames, "v.mkv")
        cnn("edges", "v.mkv", "-o", "out/", *force)
        for name in ("20240612.png", "000009.png", "0000002.png"):
            Path("out", name).write_text("mine")
        if frames == 6:
            Path("out/000005.png").unlink()
    assert [name for name in list_files("out") if Path("out", name).read_bytes() == b"mine"] == [
        "0000002.png",
        "000009.png",
        "20240612.png",
    ]
    assert len(list_files("out")) == 1 + 3 + 3


def test_edited_frames(cnn, refused):
    save_animation("v.tif", [1, 2, 3, 4])
    cnn("pool", "v.tif", "-o", "out/")
    for name in ("000001.png", "000003.png"):
        Path("out", name).write_text("mine")
    assert "000001.png was changed" in refused("pool", "v.tif", "-o", "out/", "-k", "4", status=2)
    save_animation("v.tif", [5, 6])
    assert "kept 1 edited" in cnn("pool", "v.tif", "-o", "out/", "--resume").stderr
    assert list_files("out") == [".cnn.json", "000000.png", "000001.png", "000003.png"]
    assert Image.open("out/000000.png").getpixel((0, 0)) == 5
    save_animation("w.tif", [7, 8])
    assert "another input" in refused("pool", "w.tif", "-o", "out/", status=2)


def test_a_pipe_is_the_same_input_only_by_its_content(cnn, refused):
    command = ("pool", "-o", "out/")
    cnn(*command, stdin=encode_stream([0, 1, 2]))
    cnn(*command, "-k", "4", stdin=encode_stream([0, 1, 2, 3]))
    before = read_contents("out")
    assert "another input" in refused(*command, stdin=encode_stream([9, 1, 2]), status=2)
    assert (
        "000001.png" in cnn(*command, "-k", "4", "--resume", stdin=encode_stream([0, 8, 2]), status=2).stderr
    )
    assert read_contents("out") == before


def test_results_named_like_frames_are_kept(cnn):
    save_images("p/000002.png", "p/20240612.png")
    cnn("pool", "p", "-o", "out/")
    for _ in range(2):
        cnn("pool", "-o", "out/", stdin=encode_stream([0, 1]))
    assert len(list_files("out")) == 1 + 4
    save_animation("v.tif", [1, 2])
    cnn("edges", "v.tif", "-o", "out/", "--force")
    assert list_files("out") == [".cnn.json", "000000.png", "000001.png", "20240612.png"]


def test_result_of_first_page_does_not_resume_all_pages(cnn):
    save_images("a.png")
    save_animation("v.tif", [1, 2])
    cnn("pool", "v.tif", "a.png", "-o", "out/")
    runs = [json.loads(cnn("pool", "v.tif", "-o", "out/", "--resume", "--json").text) for _ in range(2)]
    assert [(run["frames"], run.get("kept")) for run in runs] == [(2, None), (0, True)]


def test_path_through_a_missing_directory_is_still_checked(refused):
    save_images("d/a.png", "a.jpg")
    assert "never replaced" in refused("edges", "d/a.png", "-o", "new/../d/a.png", status=2)
    assert "no record" in refused("edges", "a.jpg", "-o", "new/er/../../d", "--format", "png", status=2)


def test_records_are_found_in_parent_and_child_directories(cnn):
    save_images("d/a.png", "d/sub/b.png")
    cnn("edges", "d", "-o", "out/")
    clean = Path("out/sub/b.png").read_bytes()
    for other in (("d/sub", "-o", "out/sub/"), ("d/sub/b.png", "-o", "out/sub/b.png")):
        cnn("edges", *other, "--threshold", "9")
        assert Path("out/sub/b.png").read_bytes() != clean
        assert "edited" not in cnn("edges", "d", "-o", "out/", "--resume").stderr
        assert Path("out/sub/b.png").read_bytes() == clean


def test_resume_detects_a_changed_piped_kernel(cnn, refused):
    save_images("d/a.png")
    command = ("convolve", "d", "-k", "/dev/stdin", "-o", "out/", "--resume")
    cnn(*command, stdin="1 2; 3 4")
    assert "kept" in cnn(*command, stdin="1 2; 3 4").stderr
    assert "other content" in refused(*command, stdin="1 -2; -3 4", status=2)


def test_edited_result_needs_resume_or_force(cnn, refused):
    save_images("d/a.png", "d/b.png")
    cnn("edges", "d", "-o", "out/")
    Path("out/a.png").write_text("corrected")
    shutil.copy("d/a.png", "d/c.png")
    message = refused("edges", "d", "-o", "out/", status=2)
    assert all(part in message for part in ("out/a.png was changed", "--resume", "--force", "-o"))

    resumed = cnn("edges", "d", "-o", "out/", "--resume", "--json")
    assert [json.loads(line).get("edited") for line in resumed.text.splitlines()] == [True, None, None]
    assert "wrote 1 of 3" in resumed.stderr
    assert "kept 1 edited" in resumed.stderr
    assert Path("out/a.png").read_text() == "corrected"
    cnn("edges", "d", "-o", "out/", "--force")
    assert Path("out/a.png").read_bytes() == Path("out/c.png").read_bytes()


def test_other_commands_and_inputs(cnn, refused):
    save_images("train/images/1.jpg", "val/images/1.jpg", "test/images/2.jpg")
    cnn("edges", "train/images")
    for resume in ((), ("--resume",)):
        assert "another input" in refused("edges", "val/images", *resume, status=2)
        assert "another command" in refused("sobel", "train/images", "-o", "images.edges", *resume, status=2)
    cnn("edges", "test/images", "--resume")
    shutil.move("train", "moved")
    assert "kept" in cnn("edges", "moved/images", "--resume").stderr
    cnn("edges", "moved/images", "--sigma", "1")
    assert list_files("images.edges") == [".cnn.json", "1.png", "2.png"]


def test_default_names(cnn, refused):
    save_images("a/1.jpg", "b/1.jpg")
    Path("1.edges.png").write_text("nothing is known of this")
    assert "no record" in refused("edges", "a/1.jpg", status=2)
    cnn("edges", "a/1.jpg", "--force")
    assert "another input" in refused("edges", "b/1.jpg", status=2)
    assert "kept" in cnn("edges", "a/1.jpg", "--resume").stderr
    cnn("edges", "a/1.jpg", "--sigma", "1", "-o", "1.edges.png")
    cnn("edges", "a/1.jpg", "--sigma", "2")
    Path("1.edges.png").write_text("corrected")
    assert "was changed" in refused("edges", "a/1.jpg", status=2)
    cnn("edges", "b/1.jpg", "--force")
    assert sorted(os.listdir()) == ["1.edges.png", "a", "b"]
    cnn("edges", "b/1.jpg", env=os.environ | {"CNN_CACHE_DIR": "a/1.jpg/no-directory"})


def test_unmarked_directory_gets_records_but_is_still_searched(cnn):
    save_images("all/mine/photo.png", "a.jpg")
    for _ in range(2):
        cnn("edges", "a.jpg", "-o", "all/mine/")
    cnn("pool", "all", "-o", "out")
    assert list_files("out") == [".cnn.json", "mine/a.png", "mine/photo.png"]


@pytest.mark.parametrize("target", ["precious.png", "gone.png"])
def test_a_link_is_not_written_through(cnn, refused, target):
    save_images("d/a.jpg", "precious.png")
    cnn("edges", "d", "-o", "out")
    os.remove("out/a.png")
    for link in ("out/a.png", "a.edges.png"):
        os.symlink(os.path.abspath(target), link)
    assert "is a link" in refused("edges", "d", "-o", "out", status=2)
    assert "is a link" in refused("edges", "d/a.jpg", status=2)


def test_resume_distinguishes_equal_names_in_different_directories(cnn, refused, tmp_path):
    save_images("day1/1.jpg", "day1/2.jpg", "day2/1.jpg", "day2/2.jpg", "work/other.png")
    cnn("edges", "../day1/1.jpg", "../day1/2.jpg", "-o", "out/", "--resume", cwd="work")
    command = ("edges", "../day2/1.jpg", "../day2/2.jpg", "-o", "out/", "--resume")
    assert "another input" in refused(*command, cwd="work", status=2)
    assert not any(b"day1" in content for content in read_contents("work/out", with_records=True).values())


def test_resume_detects_a_change_in_any_model_file(cnn, refused):
    save_images("d/a.png")
    Path("names.txt").write_text("a\nb\nc")
    model = save_pointwise_model("m", np.eye(3), PLAIN)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="m.data", size_threshold=0)
    command = ("segment", "d", "-m", model, "--labels", "names.txt", "-o", "out")
    for file in map(Path, ("m.data", "m.toml", "names.txt")):
        cnn(*command)
        content = file.read_bytes()
        file.write_bytes(content[4:] + content[:4] if file.suffix == ".data" else content + b" #")
        assert "other content" in refused(*command, "--resume", status=2)


@pytest.mark.parametrize("kill_point", range(8))
@pytest.mark.sampled(3)
def test_a_killed_rerun_resumes_in_a_copy(cnn, kill_point):
    save_images("d/a.png", "d/b.png", "d/c.png")
    command = ("pool", "d", "-j", "1", "-o")
    assert run_forked(*command, "clean", "-k", "3") == run_forked(*command, "out") == 0
    assert run_forked(*command, "out", "-k", "3", kill_at=kill_point) == KILLED
    shutil.copytree("out", "copy", copy_function=shutil.copy)
    # Killed before its marker was renamed, the rerun left no trace.
    assert run_forked(*command, "copy", "-k", "3", "--resume") == (0 if kill_point else 2)
    assert not kill_point or read_contents("copy") == read_contents("clean")


def test_an_edit_during_a_run_is_not_lost(cnn):
    save_images("a.png")
    cnn("pool", "a.png", "-o", "out/")
    os.mkfifo("out/first.png")  # the run waits at this result until it is read
    shutil.copy("a.png", "first.png")
    command = [*COMMAND, "pool", "first.png", "a.png", "-o", "out/", "-k", "3", "-j", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while '"3"' not in Path("out/.cnn.json").read_text():
            assert process.poll() is None
        Path("out/a.png").write_text("corrected")
        Path("out/first.png").read_bytes()
        assert "out/a.png was changed" in process.stderr.read()
    assert (process.returncode, Path("out/a.png").read_text()) == (1, "corrected")


def test_empty_result_is_recomputed(cnn):
    save_images("d/a.png")
    cnn("pool", "d", "-o", "out")
    expected = read_contents("out")
    Path("out/a.png").write_bytes(b"")
    cnn("pool", "d", "-o", "out", "--resume")
    assert read_contents("out") == expected


def test_a_photo_in_a_result_directory_is_counted(cnn):
    save_images("d/a.png", "d/b.png")
    cnn("edges", "d", "-o", "d/out")
    assert "skipped" not in cnn("edges", "d", "-o", "d/out").stderr
    save_images("d/out/new/photo.jpg")
    for output in ("d/out", "elsewhere"):
        assert "skipped 1 image" in cnn("edges", "d", "-o", output).stderr


@pytest.mark.slow
def test_concurrent_runs_keep_all_their_records(cnn):
    names = [f"{index}.png" for index in range(24)]
    save_images(*names)
    for _ in range(2):
        runs = [subprocess.Popen([*COMMAND, "pool", name, "-o", "out/", "-q"]) for name in names]
        assert {run.wait() for run in runs} == {0}
    assert "24 kept" in cnn("pool", *names, "-o", "out/", "--resume").stderr
    assert len(list(Path("out").glob(".*"))) <= journal.MAX_FILES + 1


def test_journal_merge_drops_only_obsolete_records(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MAX_FILES", 1)
    output_journal, names = Journal(str(tmp_path), str(tmp_path)), ['odd " \n\udcff', "edited", "gone"]
    for name in names[:2]:
        (tmp_path / name).write_text("x")
    old = Record("pool", *"abcdef")
    new = old._replace(result_signature=journal.format_signature(os.stat(tmp_path / names[0])))
    output_journal.add("1", [(name, old) for name in names])
    with next(tmp_path.glob(".*")).open("a") as file:
        file.write('\npool a b c d e f "cut sh')
    output_journal.add("1", [(names[0], new)])
    output_journal.add("2", [("edited", new)])
    output_journal.add("3", [("in progress", new)])
    for run_id in "12":
        output_journal.close(run_id)
    assert len(list(tmp_path.glob(".*"))) == 2
    records = [set(output_journal.read().find_records(name)) for name in (*names, "in progress", "cut sh")]
    assert records == [{new}, {old, new}, set(), {new}, set()]
