"""--files-from, --resume, --shard and --cluster."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, SAMPLES, list_files, list_local_processes, read_contents, save_images
from onnx_models import PLAIN, save_pointwise_model
from PIL import Image

IMAGE_COUNT = 240
EDGES = "edges", "--method", "canny"  # the faster method; these tests are about the run

pytestmark = pytest.mark.subprocess  # only a process of its own forks workers


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory, photo = tmp_path_factory.mktemp("run"), Image.open(SAMPLES / "coffee.jpg")
    for index in range(IMAGE_COUNT):
        (directory / f"set/{index % 3}").mkdir(parents=True, exist_ok=True)
        photo.crop((0, 0, 300 + index, 160)).save(directory / f"set/{index % 3}/{index:03}.jpg")
    subprocess.run([*COMMAND, *EDGES, "set", "-o", "clean", "-q"], cwd=directory, check=True)
    return directory


@pytest.fixture
def photos(cnn, finished_run):
    """Put distinct photos in `set`, and return the contents of `clean`, an uninterrupted run's output."""
    shutil.copytree(finished_run, ".", dirs_exist_ok=True)
    return read_contents("clean")


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def list_results(directory):
    return list(Path(directory).glob("*/*.png"))


@pytest.mark.parametrize(
    ("listing", "options"), [("\ufeffa b.jpg\r\n\r\nsub/c.jpg\r\n", []), ("a b.jpg\0sub/c.jpg\0", ["-0"])]
)
def test_files_from(cnn, listing, options):
    os.mkdir("sub")
    for name in ("a b.jpg", "sub/c.jpg"):
        os.symlink(SAMPLES / "cat.jpg", name)
    cnn(*EDGES, "--files-from", "-", *options, "-o", "out", stdin=listing)
    assert list_files("out") == [".cnn.json", "a b.png", "sub/c.png"]


def test_resume_after_a_kill(cnn, photos):
    with subprocess.Popen([*COMMAND, *EDGES, "set", "-o", "out"]) as process:
        wait_until(lambda: len(list_results("out")) > 10 and list(Path("out").glob("*/.cnn-*")))
        process.kill()
    wait_until(lambda: not list_local_processes())  # its workers end a moment after it
    finished = {file: file.stat().st_mtime_ns for file in list_results("out")}
    assert len(finished) < IMAGE_COUNT
    assert f"{len(finished)} kept" in cnn(*EDGES, "set", "-o", "out", "--resume").stderr
    assert read_contents("out") == photos
    assert finished == {file: file.stat().st_mtime_ns for file in finished}


@pytest.mark.slow
def test_processes_and_inference_streams_match_a_single_thread(cnn, photos):
    Path("set/1/bad.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    for command in (
        ["sobel"],
        ["depth", "-m", save_pointwise_model("m", [[1, 2, 3]], PLAIN + 'output = "depth"')],
    ):
        runs = []
        for jobs in (1, 3):
            run = cnn(*command, "set", "-o", "out", "--json", "-j", jobs, status=1)
            runs.append((run.text, run.stderr.splitlines()[0], read_contents("out")))
            shutil.rmtree("out")
        assert runs[0] == runs[1]
        assert "set/1/bad.jpg: damaged" in runs[0][1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has worker processes")
@pytest.mark.parametrize(
    ("target", "signal_name", "status"),
    [("all", "SIGINT", 130), ("parent", "SIGTERM", 130), ("parent", "SIGKILL", -9), ("worker", "SIGKILL", 1)],
)
@pytest.mark.sampled(2)
def test_no_worker_outlives_a_run(photos, target, signal_name, status):
    command = [*COMMAND, *EDGES, "set", "-o", "out", "-j", "2"]
    # A shell's background job, such as a CI run, inherits an ignored SIGINT.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as run:
        wait_until(lambda: len(list_results("out")) > 10)
        workers = [
            process.pid
            for process in list_local_processes()
            if process.ppid() != os.getpid() and process.parent() in list_local_processes()
        ]
        assert len(workers) == 2
        os.kill(
            {"all": -run.pid, "parent": run.pid, "worker": workers[0]}[target], getattr(signal, signal_name)
        )
        message = run.communicate(timeout=30)[1]  # which waits for all that hold the pipe
    assert run.returncode == status
    assert message.splitlines()[:1] == ["error: a worker process was killed"] * (target == "worker")
    assert len(list_results("out")) < IMAGE_COUNT
    assert status == -9 or read_contents("out").items() <= photos.items()


def test_resume_after_a_full_disk(cnn, photos):
    size = sorted(len(content) for content in photos.values() if content)[IMAGE_COUNT // 4]
    run = cnn(
        *EDGES,
        "set",
        "-o",
        "out",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert run.stderr.count("error:") == 1
    cnn(*EDGES, "set", "-o", "out", "--resume")
    assert read_contents("out") == photos


def test_resume_never_mixes_settings(cnn, refused, photos):
    assert "sigma was not given" in refused(
        *EDGES, "set", "-o", "clean", "--resume", "--sigma", "2", status=2
    )
    assert "another command" in refused("sobel", "set", "-o", "clean", "--resume", status=2)

    cnn(*EDGES, "set", "-o", "out", "--sigma", "1")
    cnn(*EDGES, "set", "-o", "out", "--shard", "0/2")  # as if a run with new settings had stopped half way
    cnn(*EDGES, "set", "-o", "out", "--resume")
    assert read_contents("out") == photos

    Path("k.txt").write_text("1 2")
    cnn("correlate", "set/0", "-k", "k.txt", "-o", "blur")
    Path("k.txt").write_text("2 1 0")
    assert "content" in refused("correlate", "set/0", "-k", "k.txt", "-o", "blur", "--resume", status=2)
    for hidden in Path("out").glob(".*"):
        hidden.unlink()
    assert "no record" in refused(*EDGES, "set", "-o", "out", "--resume", status=2)


def test_concurrent_shards_are_disjoint_and_complete(photos):
    command = [*COMMAND, *EDGES, "set", "-o", "out", "--json", "--shard"]
    shards = [subprocess.Popen([*command, f"{index}/4"], stdout=subprocess.PIPE) for index in range(4)]
    shard_inputs = [
        [json.loads(line)["input"] for line in shard.communicate()[0].splitlines()] for shard in shards
    ]
    assert [shard.returncode for shard in shards] == [0] * 4
    assert sorted(name for names in shard_inputs for name in names) == [
        f"set/{name}" for name in list_files("set")
    ]
    assert min(map(len, shard_inputs)) > IMAGE_COUNT / 8
    assert read_contents("out") == photos


@pytest.mark.slow
def test_shard_removes_only_its_own_temporary_files(cnn, photos):
    from cnncli.io.temporary_files import hash_name

    first = json.loads(cnn(*EDGES, "set", "-o", "out", "--shard", "0/2", "--json").text.splitlines()[0])
    output = Path(first["output"])
    (temporary_file := output.with_name(f".cnn-{hash_name(output.name)}-00000000.tmp")).touch()
    cnn(*EDGES, "set", "-o", "out", "--shard", "1/2", "--resume")
    assert temporary_file.exists()
    cnn(*EDGES, "set", "-o", "out", "--shard", "0/2", "--resume")
    assert read_contents("out") == photos


@pytest.fixture
def cluster(tmp_path_factory):
    """A real scheduler and two workers, on the loopback address and in a directory of their own."""
    distributed = pytest.importorskip("distributed")
    working_directory = tmp_path_factory.mktemp("cluster")
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
            command = [sys.executable, "-m", "dask", *arguments, *local, "--scheduler-file", "address.json"]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with distributed.Client(scheduler_file=str(working_directory / "address.json"), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address, workers


@pytest.mark.slow
def test_cluster_output_is_unchanged_by_worker_loss(cnn, photos, cluster):
    address, workers = cluster
    model = save_pointwise_model("m", np.eye(3), PLAIN)
    Path("set/0/bad.jpg").touch()
    for directory, options in (("here", []), ("there", ["--cluster", address])):
        assert (
            "set/0/bad.jpg: it is empty"
            in cnn("segment", "set/0", "-m", model, "-o", directory, *options, status=1).stderr
        )
    assert read_contents("there") == read_contents("here")
    os.remove("set/0/bad.jpg")

    with subprocess.Popen([*COMMAND, *EDGES, "set", "-o", "out", "--cluster", address]) as process:
        wait_until(lambda: len(list_results("out")) > 20)
        workers[0].kill()
        assert len(list_results("out")) < IMAGE_COUNT
    assert process.returncode == 0
    assert read_contents("out") == photos


def test_coco_file_from_a_cluster_is_complete(cnn, cluster):
    save_images(*(f"in/{index}.png" for index in range(5)))
    command = ("segment", "in", "-m", save_pointwise_model("m", np.eye(3), PLAIN), "--format", "coco")
    cnn(*command, "-o", "local.json")
    cnn(*command, "-o", "cluster.json", "--cluster", cluster[0])
    expected = json.loads(Path("local.json").read_text())
    assert (len(expected["images"]), bool(expected["annotations"])) == (5, True)
    assert json.loads(Path("cluster.json").read_text()) == expected


@pytest.mark.slow
def test_cluster_processes_videos_and_reports_missing_workers(cnn, ffmpeg, photos, cluster):
    address, workers = cluster
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x48", "-frames:v", 5, "v.mp4")
    classify = (
        "classify",
        "v.mp4",
        "-m",
        save_pointwise_model("m", np.eye(3), PLAIN.replace("8, 12", "1, 1")),
    )
    assert cnn(*classify, "--cluster", address).text == cnn(*classify).text
    for options in ((), ("--resume",), ()):
        cnn(*EDGES, "v.mp4", "-o", "frames/", "--cluster", address, *options)
    assert "kept frames/" in cnn(*EDGES, "v.mp4", "-o", "frames/", "--resume").stderr

    command = [*COMMAND, *EDGES, "set", "-o", "out", "--cluster", address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list_results("out")) > 5)
        for worker in workers:
            worker.kill()
        assert "waiting for workers" in process.stderr.readline()
        process.terminate()
    cnn(*EDGES, "set", "-o", "out", "--resume")
    assert read_contents("out") == photos


def test_resume_detects_other_and_changed_inputs(cnn, refused):
    for directory, name in (("a", "cat.jpg"), ("b", "coffee.jpg")):
        os.mkdir(directory)
        shutil.copy(SAMPLES / name, f"{directory}/1.jpg")
    cnn(*EDGES, "a", "-o", "out")
    assert "another input" in refused(*EDGES, "b", "-o", "out", "--resume", status=2)
    shutil.copy("b/1.jpg", "a/1.jpg")
    cnn(*EDGES, "./a/", "-o", "out", "--resume")
    assert Image.open("out/1.png").size == (600, 400)


def test_listed_directory_and_its_file_are_processed_once(cnn):
    os.mkdir("set")
    shutil.copy(SAMPLES / "cat.jpg", "set")
    cnn(*EDGES, "--files-from", "-", "-o", "out", stdin="set\nset/cat.jpg\n")
    assert list_files("out") == [".cnn.json", "set/cat.png"]


def test_listed_names_with_spaces_or_quotes_around_them(cnn):
    save_images("a.png", "b.png", "c.png", "c2.png")
    os.rename("c2.png", "c.png ")
    lines = cnn(
        "pool", "--files-from", "-", "--json", "-o", "out", stdin='a.png  \n "b.png"\t\r\nc.png \n'
    ).text
    assert [json.loads(line)["input"] for line in lines.splitlines()] == ["a.png", "b.png", "c.png "]
