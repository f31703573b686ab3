import re

import numpy as np
import pytest
from conftest import SAMPLES, list_files

CAT = SAMPLES / "cat.jpg"


def test_explain_shows_window_products_and_sum(cnn):
    text = cnn("convolve", SAMPLES / "matrix.txt", "-k", SAMPLES / "kernel.txt", "--explain", "0,1").text
    assert re.search(r"4 x -3 = -12 +5 x -2 = -10 +6 x -1 = -6", text)
    assert re.search(r"Sum .* = -28\n", text)
    assert re.findall(r"\[ *(\d)\]", text) == list("000123456")
    assert "\x1b" not in text


@pytest.mark.parametrize(
    "arguments",
    [
        "correlate -k emboss --stride 3 --dilation 20 --border wrap",
        "convolve -k gaussian:1.3 --bias -90 --activation sigmoid",
        "convolve -k layer.npy --padding 4",
        "correlate -k large.npy --gray",
        "pool --window 3 --padding 1",
        "pool --mode avg --window 3x2",
    ],
)
@pytest.mark.parametrize("cell", [(0, 0), (57, 101)])
def test_the_result_is_what_the_command_writes(cnn, arguments, cell):
    rng = np.random.default_rng(0)
    np.save("layer.npy", rng.normal(size=(2, 3, 2, 3)))
    np.save("large.npy", rng.normal(size=(21, 23)))
    text = cnn(*arguments.split(), CAT, "--explain", "{},{}".format(*cell)).text
    assert list_files() == ["large.npy", "layer.npy"]
    for grid in re.findall(r"in brackets\n(.*?)\n\n", text, re.DOTALL):  # only the neighborhood
        assert sum("[" not in line for line in grid.splitlines()) <= 3
    cnn(*arguments.split(), CAT, "-o", "out.npy")
    results = np.array(re.findall(r"Result +(\S+)", text), np.float32)
    np.testing.assert_array_equal(results, np.atleast_1d(np.load("out.npy")[cell]))

    # If the products are listed, they add up to the sum.
    for section in text.split("Output at")[1:]:
        if products := re.findall(r" x \S+ = (\S+)", section):
            total = re.search(r"Sum +(?:.* = )?(\S+)", section)[1]
            assert sum(map(float, products)) == pytest.approx(float(total), abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("224x224x3 --kernel 3 --padding 1 --filters 64", ["224x224x64", "3 x 3 x 3 x 64 + 64 = 1,792"]),
        ("55x56x96 --kernel 3 --stride 2 --pool", ["floor((56 + 2 x 0 - 3) / 2) + 1 = 27", "27x27x96"]),
        ("9x9x2 --kernel 3 --pool", ["3x3x2"]),
        ("9x9x2 --kernel 3 --dilation 2", ["2 x (3 - 1) + 1 = 5", "5x5x2", "= 38"]),
    ],
)
def test_shape_calc(cnn, arguments, expected):
    text = cnn("shape-calc", *arguments.split()).text
    assert all(part in text for part in expected), text


def test_shape_calc_of_a_layer_that_does_not_fit(refused):
    assert "at least 5x5, but gets 4x4" in refused("shape-calc", "4x4x1", "--kernel", "5")
