"""Commands in one process affect neither each other nor the host program."""

import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest
from conftest import SAMPLES, read_contents, save_images

from cnncli.cli import main
from cnncli.core.context import RunContext, get_context, get_thread_limit, use_context
from cnncli.core.parallel import map_parallel

CAT = str(SAMPLES / "cat.jpg")


pytestmark = pytest.mark.usefixtures("in_empty_directory")


def test_command_restores_process_state(capsys):
    def get_state():
        return (
            get_context(),
            cv2.getNumThreads(),
            logging.root.manager.disable,
            gc.get_freeze_count(),
            gc.isenabled(),
        )

    before = get_state()
    assert main.run(["sobel", CAT, "-j", "1", "-q"]) == 0
    assert main.run(["sobel", "gone.png", "-j", "1", "--debug"]) == 1
    assert "Traceback" in capsys.readouterr().err
    assert get_state() == before
    assert main.run(["edges", CAT]) == 0
    assert main.run(["edges", "--no-such-option"]) == 2
    stderr = capsys.readouterr().err
    assert "wrote" in stderr
    assert "Traceback" not in stderr


def test_commands_on_two_threads_keep_their_own_options(capsys):
    save_images(*(f"d/{index}.png" for index in range(150)))
    lines = [["sobel", "d", "-o", "quiet", "-q", "-j", "1"], ["sobel", "d", "-o", "loud", "-j", "3"]]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(main.run, lines)) == [0, 0]
    stderr = capsys.readouterr().err
    assert ("to loud" in stderr, "to quiet" in stderr) == (True, False)
    assert read_contents("quiet") == read_contents("loud")


@pytest.mark.parametrize("threads", [1, 3])
def test_workers_inherit_the_run_context(threads):
    barrier = threading.Barrier(threads, timeout=20)

    def get_worker_state(_):
        barrier.wait()
        return get_thread_limit(), threading.get_ident()

    with use_context(RunContext(threads=threads)):
        limits, workers = zip(*map_parallel(get_worker_state, range(6)), strict=True)
    assert (set(limits), len(set(workers))) == ({threads}, threads)
