import functools
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import in_process
import numpy as np
import psutil
import pytest
from PIL import Image

import cnncli.models  # noqa: F401  (turns telemetry off before a test imports a runtime)
from cnncli.pipeline.records.journal import JOURNAL_FILE

# The reference implementations download through libraries that fail on a timeout of years.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 86400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"

SAMPLES = Path(__file__).parents[1] / "samples"
COMMAND = [sys.executable, "-m", "cnncli"]
NUMPY_MODES = {"zero": "constant", "edge": "edge", "reflect": "reflect", "wrap": "wrap"}


class Run:
    def __init__(self, process):
        self.status, self.bytes, self.stderr = process.returncode, process.stdout, process.stderr.decode()

    @property
    def text(self):
        return self.bytes.decode()

    @property
    def matrix(self):
        return "; ".join(self.text.splitlines())


def pytest_collection_modifyitems(config, items):
    """Apply the `slow` and `sampled` markers, which keep every run within minutes."""
    if os.environ.get("CNN_TEST_SWEEP"):
        return
    case_counts, kept_items = Counter(), []
    for item in items:
        marker, name = item.get_closest_marker("sampled"), item.nodeid.partition("[")[0]
        is_sampled = not marker or case_counts[name] % marker.args[0] == 0
        if is_sampled and not item.get_closest_marker("slow"):
            kept_items.append(item)
        case_counts[name] += 1
    config.hook.pytest_deselected(items=list(set(items) - set(kept_items)))
    items[:] = kept_items


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    # Workers share converted models. A daemon belongs to a cache directory, so then each has its own.
    is_shared = "PYTEST_XDIST_WORKER" in os.environ and not os.environ.get("CNN_TEST_WARM")
    base = tmp_path_factory.getbasetemp()
    os.environ["CNN_CACHE_DIR"] = str((base.parent if is_shared else base) / "cache")
    os.environ["TORCH_HOME"] = str(tmp_path_factory.mktemp("torch"))
    if os.environ.get("CNN_TEST_WARM"):  # the commands then go through a daemon
        subprocess.run([*COMMAND, "warm", "--idle", "20", "-q"], check=True)
        yield
        status = subprocess.run([*COMMAND, "warm", "--stop", "--json"], check=True, capture_output=True)
        assert json.loads(status.stdout).get("pid"), "the daemon exited during the tests"
    else:
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("CNN_TEST_DATA"):
        pytest.skip("CNN_TEST_DATA does not name the directory of test images and reference outputs")
    return Path(os.environ["CNN_TEST_DATA"]).resolve()


def needs_download(name):
    is_allowed = {"all", name} & set(os.environ.get("CNN_TEST_DOWNLOADS", "").split(","))
    return pytest.mark.skipif(not is_allowed, reason="CNN_TEST_DOWNLOADS lists neither this model nor all")


def find_program(*names):
    """Return a function that runs the first installed program of `names` and returns its stdout."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not installed")
    return lambda *arguments, stdin=b"": (
        subprocess.run([path, *map(str, arguments)], input=stdin, capture_output=True, check=True).stdout
    )


@pytest.fixture
def ffmpeg():
    return functools.partial(find_program("ffmpeg"), "-v", "error", "-y")


@pytest.fixture
def magick():
    return find_program("magick", "convert-im6")


@pytest.fixture
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cnn(in_empty_directory, request):
    """Run a command in an empty directory, and check its exit status and that it shows no traceback.

    It runs in this process, unless it has Python flags or `subprocess.run` options, or the test is marked.
    """

    def run(*arguments, stdin=b"", status=0, python=(), **options):
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        arguments = list(map(str, arguments))
        if (
            python
            or options
            or request.node.get_closest_marker("subprocess")
            or os.environ.get("CNN_TEST_WARM")
        ):
            command = [COMMAND[0], *python, *COMMAND[1:], *arguments]
            result = Run(subprocess.run(command, input=stdin, capture_output=True, timeout=300, **options))
        else:
            result = Run(in_process.run_captured(arguments, stdin))
        assert result.status == status, result.stderr
        assert "Traceback" not in result.stderr
        assert "bug in cnn" not in result.stderr
        return result

    return run


@pytest.fixture
def refused(cnn):
    """Run a command that must fail with one short error and change no file. Return its stderr."""

    def run(*arguments, status=1, **options):
        before = read_contents(with_records=True)
        result = cnn(*arguments, status=status, **options)
        assert read_contents(with_records=True) == before
        assert result.bytes == b""
        assert result.stderr.count("error:") == 1
        assert len(result.stderr.splitlines()) <= 2
        return result.stderr

    return run


def read_recipe(page, word):
    """Return the arguments of each command in the first shell block of a manual page that has `word`."""
    blocks = re.findall(r"```sh\n(.*?)```", (SAMPLES.parent / "docs" / page).read_text("utf-8"), re.DOTALL)
    block = next(block for block in blocks if word in block)
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines()]


def list_local_processes():
    """Return the other processes in this working directory. A daemon's worker is not a client's child."""
    processes = psutil.process_iter(["cwd"])
    return [
        process for process in processes if process.info["cwd"] == os.getcwd() and process.pid != os.getpid()
    ]


def read_contents(directory=".", with_records=False):
    """Map each path to its bytes, or False for a directory. Journals hold timestamps, so they are opt-in."""
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in Path(directory).rglob("*")
        if with_records or not JOURNAL_FILE.fullmatch(path.name)
    }


def list_files(directory="."):
    return sorted(name for name, content in read_contents(directory).items() if content is not False)


def save_images(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 255, (9, 12, 3), np.uint8)).save(name)


def format_matrix(matrix):
    """Convert a matrix with `;` between its rows to the text of a file."""
    return matrix.replace("; ", "\n") + "\n"


def encode_image(image, format, **options):
    file = io.BytesIO()
    np.save(file, image) if format == "npy" else image.save(file, format, **options)
    return file.getvalue()


def encode_png_chunk(name, body):
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
