"""Commands behave the same with and without the daemon. CNN_TEST_WARM=1 runs all other tests through it."""

import contextlib
import json
import os
import pty
import resource
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import (
    COMMAND,
    SAMPLES,
    find_program,
    list_files,
    list_local_processes,
    read_contents,
    save_images,
)
from PIL import Image

from cnncli.cli.warm import client
from cnncli.cli.warm.command import send_command

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the daemon needs Linux"),
    pytest.mark.subprocess,
]
FRAME = b"P5\n2 1\n255\n\x01\x05"
DEFAULT_SIGNAL_OPTIONS = {  # the test process may ignore these signals, as under nohup
    "preexec_fn": lambda: [
        signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGHUP)
    ],
    "process_group": 0,
}


@pytest.fixture
def isolated_cache(cnn, tmp_path_factory, monkeypatch):
    """A cache directory that has no daemon yet."""
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path_factory.mktemp("warm")))
    yield
    send_command(b"stop")


@pytest.fixture
def daemon(isolated_cache, cnn):
    return psutil.Process(json.loads(cnn("warm", "--idle", 2, "--json").text)["pid"])


def get_served_count():
    return send_command(b"status")["commands"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def start_stream(*options):
    """Yield a client that has output one frame and is waiting for the next, and its worker process."""
    command = [*COMMAND, "pool", "-k", "1", *options]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes, **DEFAULT_SIGNAL_OPTIONS) as run:
        run.stdin.write(FRAME)
        wait_until(lambda: len(list_local_processes()) == 2) if options else run.stdout.read(1)
        yield run, next(process for process in list_local_processes() if process.pid != run.pid)


SCRIPTS = [
    "echo '1 2 4' | cnn sobel | cnn pool -k 1 | cnn correlate -k 2",
    "cnn convolve <(echo 1 2) -k <(echo 3) -o /dev/fd/7 --format txt 7>seven.txt",
    "umask 027; mkdir d; cd d; cnn sobel ../a.png; stat -c %a a.sobel.png",
    "cnn sobel missing.png; echo $?; cnn sobel --axis z; echo $?; cnn sobl; echo $?",
    "cnn pool big.png -o - --format txt | head -c 9; echo ${PIPESTATUS[0]}; echo 7 | cnn pool -k 1",
    "cnn pool a.png -o - >/dev/full; echo $?; echo 7 | cnn pool -k 1",
    "COLUMNS=60 cnn shapes lenet5; COLUMNS=100 cnn shapes lenet5; cnn pool --help",
    "echo 1 >k.txt; echo 5 | cnn convolve -k k.txt; echo 2 >k.txt; echo 5 | cnn convolve -k k.txt",
    "cnn edges a.png -q --debug --json; cnn edges a.png --json; cnn classify digit.png -m lenet5",
    "echo before >log; cnn pool -k 1 <<<3 >>log; echo after >>log",
    "cnn pool $'\\xff\\n.png'; cnn pool $(yes a.png | head -n 50000) --axis x",
]


@pytest.mark.slow
def test_scripts_behave_the_same_with_and_without_the_daemon(isolated_cache, cnn):
    def collect_results(root):
        for number, script in enumerate(SCRIPTS):
            (directory := Path(root, str(number))).mkdir(parents=True)
            save_images(directory / "a.png")
            Image.new("L", (900, 900)).save(directory / "big.png")
            shutil.copy(SAMPLES / "digit.png", directory)
            script = f'cnn() {{ {" ".join(COMMAND)} "$@"; }}; {script}'
            run = subprocess.run(["bash", "-c", script], cwd=directory, capture_output=True, input=b"")
            yield run.returncode, run.stdout, run.stderr, read_contents(directory)

    expected = list(collect_results("cold"))
    assert (
        cnn("warm", "--status", status=1).text == "no daemon is running\n"
    )  # commands never start the daemon implicitly
    cnn("warm")
    assert list(collect_results("warm")) == expected
    assert get_served_count() == sum(script.count("cnn ") for script in SCRIPTS)


def test_worker_detects_the_clients_terminal(daemon):
    master, slave = pty.openpty()
    subprocess.run([*COMMAND, "pool", "-k", "1"], input=b"1 200; 30 4", stdout=slave, check=True)
    assert os.read(master, 99) == b"  1 200\r\n 30   4\r\n" and get_served_count() == 1


@pytest.mark.parametrize(("number", "status"), [("INT", 130), ("TERM", 130), ("HUP", -1), ("KILL", -9)])
@pytest.mark.sampled(4)
def test_signal_terminates_the_worker(daemon, cnn, number, status):
    with start_stream() as (run, worker):
        run.send_signal(getattr(signal, f"SIG{number}"))
        assert run.wait(30) == status
        wait_until(lambda: has_exited(worker))
        assert run.stderr.read() == b""
    assert cnn("pool", "-k", "1", stdin="7").text == "7\n" and get_served_count() == 2


def test_sigtstp_suspends_the_worker_until_sigcont(daemon):
    with start_stream() as (run, worker):
        run.send_signal(signal.SIGTSTP)
        wait_until(
            lambda: (
                {process.status() for process in (worker, psutil.Process(run.pid))} == {psutil.STATUS_STOPPED}
            )
        )
        run.send_signal(signal.SIGCONT)
        assert run.communicate(FRAME, 30)[0].count(b"\x01\x05") == 2 and run.returncode == 0


@pytest.mark.parametrize(("target", "status"), [("worker", -9), ("daemon", 1)])
@pytest.mark.slow
def test_killed_command_is_not_retried(daemon, cnn, target, status):
    with start_stream() as (run, worker):
        {"worker": worker, "daemon": daemon}[target].kill()
        assert run.wait(30) == status
        assert run.stdout.read().count(b"\x01\x05") == 1
        assert (b"was killed" in run.stderr.read()) == (target == "daemon")
    assert cnn("pool", "-k", "1", stdin="7").text == "7\n"  # despite the stale socket
    cnn("warm")
    cnn("warm", "--status")


def test_leftover_reader_thread_does_not_consume_later_input(daemon, cnn):
    read, write = os.pipe()
    os.write(write, FRAME * 2)
    run = subprocess.run([*COMMAND, "pool", "-k", "9"], stdin=read, capture_output=True, timeout=30)
    assert run.returncode == 1
    os.write(write, b"later")
    time.sleep(0.1)
    os.set_blocking(read, False)
    assert os.read(read, 99) == b"later"


@pytest.mark.slow
def test_concurrent_commands(daemon):
    save_images(*(names := [f"{index}.png" for index in range(16)]))
    runs = [subprocess.Popen([*COMMAND, "pool", name, "-o", "-"], stdout=subprocess.PIPE) for name in names]
    results = [run.communicate()[0] for run in runs]
    assert {run.returncode for run in runs} == {0}
    assert len(set(results)) == 16 and all(result.count(b"\x89PNG") == 1 for result in results)


def test_stop_lets_running_commands_finish(daemon, cnn):
    with start_stream() as (run, _):
        assert "after the running commands" in cnn("warm", "--stop").stderr
        cnn("warm", "--status", status=1)
        assert run.communicate(FRAME, 30)[0].count(b"\x01\x05") == 2 and run.returncode == 0
    wait_until(lambda: has_exited(daemon))


@pytest.mark.slow
def test_hung_daemon_is_bypassed_and_never_runs_the_command(daemon, cnn):
    daemon.suspend()
    cnn("pool", SAMPLES / "pooling.txt", "-o", "out.txt")
    os.remove("out.txt")
    daemon.resume()
    assert get_served_count() == 0 and list_files() == []


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))}, "a ulimit"),
        ({"preexec_fn": lambda: os.nice(3)}, "the priority"),
        ({"python": ["-O"]}, "Python's options"),
        ({"env": {"HF_HUB_OFFLINE": "1"}}, "HF_HUB_OFFLINE"),
    ],
)
@pytest.mark.sampled(4)
def test_command_with_other_process_attributes_bypasses_the_daemon(daemon, cnn, options, name):
    options = options | {"env": os.environ | options.get("env", {})}
    assert cnn("pool", "-k", "1", stdin="7", **options).text == "7\n" and get_served_count() == 0
    assert f"as {name} differs" in cnn("warm", "--status", **options).text


def test_daemon_exits_when_the_installation_changes(isolated_cache, cnn, monkeypatch):
    shutil.copytree(client.PACKAGE_DIRECTORY, "copy/cnncli", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir("copy")  # python -m looks here first
    daemon = psutil.Process(json.loads(cnn("warm", "--idle", 1, "--json").text)["pid"])
    assert send_command(b"status") is None  # it is another installation's
    with open("cnncli/core/text.py", "a") as file:
        file.write("\nformat_number = lambda number: 'new' if number == 7 else str(number)\n")
    assert cnn("pool", "-k", "1", stdin="7").text == "new\n"
    wait_until(lambda: has_exited(daemon))


@pytest.mark.slow
def test_model_stays_loaded_within_the_memory_limit(daemon, cnn):
    from onnx_models import save_pointwise_model

    save_images("a.png")
    for weights in (np.eye(3), np.eye(3)[::-1]):  # the file changes under the same name
        cnn(
            "segment",
            "a.png",
            "-m",
            save_pointwise_model("m", weights, "size = [9, 12]\nmean = 0\nstd = 1\n"),
            "-o",
            "m.npy",
        )
        assert np.array_equal(np.load("m.npy"), (np.asarray(Image.open("a.png")) @ weights.T).argmax(axis=2))
    (worker,) = daemon.children()
    assert send_command(b"status")["memory"] == pytest.approx(worker.memory_info().rss, rel=0.1)

    cnn("warm", "--memory", 0.01, "--idle", 0.02)
    cnn("pool", "a.png")
    assert send_command(b"status")["memory"] == 0 and daemon.children() == []
    wait_until(lambda: has_exited(daemon))
    assert not os.path.exists(client.get_socket_path())


def test_socket_is_private_to_the_user(daemon):
    assert stat.S_IMODE(os.stat(os.path.dirname(client.get_socket_path())).st_mode) == 0o700
    assert [connection.family for connection in daemon.net_connections("all")] == [socket.AF_UNIX]


def test_client_ignores_a_socket_in_a_world_writable_directory(cnn, refused, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("r")))
    os.mkdir(directory := os.path.dirname(client.get_socket_path()))
    os.chmod(directory, 0o777)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(client.get_socket_path())
        listener.listen()
        listener.setblocking(False)
        assert cnn("pool", "-k", "1", stdin="7").text == "7\n"
        assert "not a private directory" in refused("warm")
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("prefix", ["ionice -c3", "chrt -i 0"])
@pytest.mark.slow
def test_command_with_another_scheduling_class_bypasses_the_daemon(daemon, prefix):
    name, *options = prefix.split()
    assert find_program(name)(*options, *COMMAND, "pool", stdin=b"1 2; 3 4") == b"4\n"
    assert get_served_count() == 0


@pytest.mark.slow
def test_suspended_daemon_is_reported_and_stopped(daemon, cnn):
    daemon.suspend()
    assert "suspended" in cnn("warm", "--status", status=1).stderr
    assert "has stopped" in cnn("warm", "--stop").stderr
    wait_until(lambda: has_exited(daemon))
