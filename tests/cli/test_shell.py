"""Closed streams, redirections and interruptions: status 0 means that every result was written."""

import shlex
import signal
import subprocess
import time
from pathlib import Path

import av
import pytest
from conftest import COMMAND, SAMPLES, encode_image, list_files, save_images
from PIL import Image

FRAME = encode_image(Image.open(SAMPLES / "cat.jpg").resize((64, 48)), "PPM")


@pytest.fixture
def shell(cnn):
    """Run a Bash command line in which `cnn` is defined. Return its exit status and stderr."""

    def run(line):
        script = f'cnn() {{ {shlex.join(COMMAND)} "$@"; }}; set -o pipefail; {line}'
        process = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60)
        assert "bug in cnn" not in process.stderr
        assert "Traceback" not in process.stderr
        return process.returncode, process.stderr

    return run


@pytest.mark.parametrize(
    "redirection", ["--json | head -1", "--json 2>&1 | true", "--json >&-", "<&- >&- 2>&-"]
)
@pytest.mark.sampled(4)
def test_run_continues_when_streams_are_closed(shell, redirection):
    save_images(*(f"d/{index}.png" for index in range(300)))
    assert shell(f"cnn edges d -o out/ {redirection}")[0] == 0
    assert len(list_files("out")) == 1 + 300


@pytest.mark.parametrize(
    "line", ["cnn sobel m.txt >&-", "cnn sobel <&-", "cnn kernels >&-", "cnn sobel --files-from - -o out <&-"]
)
def test_closed_required_stream_is_an_error(shell, line):
    Path("m.txt").write_text("0 0 4")
    status, message = shell(line)
    assert (status, message.count("error:"), "closed" in message) == (1, 1, True)


def test_a_closed_stderr_keeps_messages_out_of_the_result(shell):
    Path("m.txt").write_text("0 0 4")
    assert shell("cnn sobel m.txt gone.txt -o - 2>&- >log")[0] == 1
    assert Path("log").read_text() == "0 4 4\n"


def test_closed_pipe_is_an_error_if_output_files_are_pending(shell):
    save_images("a.png")
    Path("m.txt").write_text("1 2 3\n" * 100_000)
    assert shell("cnn sobel m.txt a.png | true")[0] == 1
    assert shell("cnn sobel m.txt -o >(true) --format txt")[0] == 1


@pytest.mark.parametrize(
    "output", ["/dev/stdout >>log", "/dev/fd/1 >>log", "/dev/fd/3 3>>log", "/dev/stderr 2>>log"]
)
def test_a_log_is_appended_to(shell, output):
    Path("log").write_text("before\n")
    assert shell(f"echo 0 0 4 | cnn sobel -q -o {output}")[0] == 0
    assert Path("log").read_text() == "before\n0 4 4\n"


def test_shapes_appends_too(shell):
    Path("log").write_text("before\n")
    assert shell("cnn shapes lenet5 -o /dev/stdout >>log") == (0, "")
    assert Path("log").read_text().startswith("before\n")


def count_frames(path):
    with av.open(path) as video:
        return sum(1 for _ in video.decode(video=0))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_stream_leaves_a_video(cnn, signal_number):
    with subprocess.Popen(
        [*COMMAND, "edges", "-o", "live.mp4"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        process.stdin.write(FRAME * 300)  # more than the pipe holds, so most have been read
        process.stdin.flush()
        time.sleep(0.5)
        process.send_signal(signal_number)
        assert process.wait(30) == 130
    assert list_files() == ["live.mp4"]
    assert 150 < count_frames("live.mp4") <= 300


def test_truncated_stream_leaves_a_video(cnn):
    run = cnn("edges", "-o", "live.mp4", stdin=FRAME * 20 + FRAME[:500], status=1)
    assert "frame 20: damaged" in run.stderr and "1 frame failed" in run.stderr
    assert count_frames("live.mp4") == 20
