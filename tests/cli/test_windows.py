"""Windows-specific behavior that can be simulated on any platform."""

import errno
import ntpath
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnncli.core.errors import UsageError, is_closed_pipe
from cnncli.io import files, formats
from cnncli.pipeline.inputs import expand_wildcards


def test_wildcards_are_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.jpg", "a.jpg", "[a].jpg"):
        Path(name).touch()
    monkeypatch.setattr(sys, "platform", "win32")
    assert expand_wildcards(["?.jpg", "[a].jpg", "*.png"]) == ["a.jpg", "b.jpg", "[a].jpg", "*.png"]


@pytest.mark.parametrize("path", ["../out/a", r"run.v2\a", "run.v2/a", r"a\.b", "a/.b", r"a.b\c.JPG"])
def test_both_slashes_are_path_separators(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        extension = formats.get_extension(path)
    assert extension == ntpath.splitext(path)[1].lower()


def test_stdout_is_utf8_whatever_the_code_page(cnn):
    Image.fromarray(np.eye(28, dtype=np.uint8) * 255).save("\u732b.png")
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert cnn("classify", "\u732b.png", "-m", "lenet5", env=env).text.startswith("\u732b.png\t")


def test_a_closed_pipe_is_an_invalid_argument(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert is_closed_pipe(OSError(errno.EINVAL, "Invalid argument"))
    assert not is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "a?.png"))


def test_files_without_inodes_are_compared_by_path(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda *_, **__: os.stat_result([0] * 10))
        files.check_inputs_not_replaced(["a.png"], ["b.png"])
        with pytest.raises(UsageError):
            files.check_inputs_not_replaced(["a.png"], ["./a.png"])
