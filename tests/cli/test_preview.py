"""The command on a pseudo-terminal."""

import base64
import contextlib
import io
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from conftest import COMMAND, SAMPLES
from PIL import Image

CAT = SAMPLES / "cat.jpg"


@pytest.fixture
def terminal(tmp_path):
    def run(*arguments, status=0, **variables):
        master, slave = pty.openpty()
        env = {
            "TERM": "xterm-256color",
            "COLORTERM": "truecolor",
            "COLUMNS": "60",
            "LINES": "30",
            "PYTHONUTF8": "1",
        }
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        with subprocess.Popen(
            [*COMMAND, *arguments], cwd=tmp_path, env=env | variables, **streams
        ) as process:
            os.close(slave)
            output = b""
            with contextlib.suppress(OSError):
                while chunk := os.read(master, 1 << 16):
                    output += chunk
        os.close(master)
        assert process.returncode == status, output
        return output.decode()

    return run


def test_half_blocks_show_the_images_pixels(terminal, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "in.png")
    cells = re.findall(
        r"38;2;(\d+);(\d+);(\d+);48;2;(\d+);(\d+);(\d+)m\u2580", terminal("correlate", "in.png", "-k", "1")
    )
    displayed = np.array(cells, int).reshape(20, 60, 2, 3).swapaxes(1, 2).reshape(40, 60, 3)
    np.testing.assert_array_equal(displayed, pixels)


@pytest.mark.parametrize(
    ("variables", "payload"),
    [
        ({"TERM": "xterm-kitty"}, r"\x1b_G[^;]*;([^\x1b]{1,4096})\x1b\\"),
        ({"TERM_PROGRAM": "iTerm.app"}, r"1337;File=inline=1[^:]*:(.*)\a"),
    ],
)
def test_graphics_protocols_carry_a_png_and_a_color_bar(terminal, variables, payload):
    output = terminal("sobel", CAT, "--range", "-70:70", **variables)
    image = Image.open(io.BytesIO(base64.b64decode("".join(re.findall(payload, output)))))
    assert np.asarray(image).shape == (300, 451, 3)
    assert re.search(r"-70 .* 70", output)


def test_preview_can_be_disabled(terminal):
    for output in (
        terminal("sobel", CAT, "--no-preview"),
        terminal("sobel", CAT, NO_COLOR="1"),
        terminal("sobel", CAT, TERM="dumb"),
    ):
        assert "\x1b" not in output
        assert "wrote cat.sobel.png" in output


def test_a_terminal_gets_help_and_never_binary_data(terminal):
    assert "Usage: cnn sobel" in terminal("sobel", status=2)
    assert "stdout is a terminal" in terminal("sobel", CAT, "-o", "-", status=2)


@pytest.mark.slow
def test_a_first_conversion_shows_its_steps(terminal, tmp_path):
    arguments = "features", SAMPLES / "chart.png", "-m", "lenet5"
    cache = {"CNN_CACHE_DIR": str(tmp_path / "cache")}
    assert set(re.findall(r"step (\d) of 3", terminal(*arguments, **cache))) == {"1", "2", "3"}
    assert "step" not in terminal(*arguments, **cache)


def test_matrix_columns_are_aligned_on_a_terminal(terminal, tmp_path):
    (tmp_path / "in.txt").write_text("1 -20\n300 4")
    assert terminal("correlate", "in.txt", "-k", "1").splitlines() == ["  1 -20", "300   4"]
