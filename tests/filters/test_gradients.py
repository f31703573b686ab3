import numpy as np
import pytest
from conftest import NUMPY_MODES, SAMPLES
from PIL import Image
from scipy import ndimage

import cnncli
from cnncli.core import strips

SMOOTHING = {"sobel": [1, 2, 1], "central": [0, 1, 0], "scharr": [3, 10, 3], "prewitt": [1, 1, 1]}


def compute_reference(image, axis, operator, sigma, border):
    image = np.asarray(image, float)
    gray = image @ [0.299, 0.587, 0.114] if image.ndim == 3 else image
    margin = int(4 * sigma) + 2
    padded = ndimage.gaussian_filter(np.pad(gray, margin, NUMPY_MODES[border]), sigma)
    kernel = np.outer(SMOOTHING[operator], [-1, 0, 1]) / sum(SMOOTHING[operator])
    return ndimage.correlate(padded, kernel if axis == "x" else kernel.T)[margin:-margin, margin:-margin]


@pytest.mark.parametrize("seed", range(150))
def test_agrees_with_scipy(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(strips, "STRIP_VALUES", int(rng.integers(1, 400)))
    shape = [*rng.choice([1, 1, 2, 3, 7, 30, 61], 2), *[3] * rng.integers(2)]
    image = rng.uniform(0, 255, shape).astype(rng.choice(["u1", "u2", "f4", "f8", "i8"]))
    options = {
        "operator": str(rng.choice(list(SMOOTHING))),
        "sigma": float(rng.choice([0, 0, 0.1, 0.7, 2.5])),
        "border": str(rng.choice(list(NUMPY_MODES))),
    }
    dx, dy = (compute_reference(image, axis, **options) for axis in "xy")
    np.testing.assert_allclose(cnncli.sobel(image, **options), dx, atol=2e-4, rtol=0)
    np.testing.assert_allclose(cnncli.sobel(image, axis="y", **options), dy, atol=2e-4, rtol=0)
    np.testing.assert_allclose(
        cnncli.gradient_magnitude(image, **options), np.hypot(dx, dy), atol=2e-4, rtol=0
    )


def test_a_photo_of_many_strips_is_exact(cnn):
    gray = np.asarray(Image.open(SAMPLES / "coffee.jpg").convert("L").resize((1500, 1001)))
    Image.fromarray(gray).save("gray.png")
    cnn("sobel", "gray.png", "--axis", "y", "-o", "dy.npy")
    assert np.load("dy.npy").dtype == np.float32
    np.testing.assert_array_equal(np.load("dy.npy"), ndimage.sobel(gray.astype(float), 0, mode="nearest") / 4)


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("3 3 3 5 5 5 5 2 2 2", "--operator central --border zero", "3 0 2 2 0 0 -3 -3 0 -2"),
        ("3 3 3 5 5 5 5 2 2 2", "", "0 0 2 2 0 0 -3 -3 0 0"),
        ("255 255 0 0", "", "0 -255 -255 0"),
        ("1 1 8 8", "--operator prewitt", "0 7 7 0"),
        ("1 1 8 8", "--operator scharr", "0 7 7 0"),
    ],
)
def test_textbook_rows(cnn, row, options, expected):
    assert cnn("sobel", *options.split(), stdin=row).matrix == expected


@pytest.mark.parametrize("operator", SMOOTHING)
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("sigma", [0, 1.7])
def test_a_flat_color_has_no_rounding_noise(operator, dtype, sigma):
    """Any noise would be stretched to white when it is drawn."""
    flat = np.full((37, 53, 3), (201.3, 77.7, 13.1)).astype(dtype)
    assert not cnncli.gradient_magnitude(flat, operator=operator, sigma=sigma).any()


def test_errors_name_the_invalid_option():
    with pytest.raises(cnncli.UsageError, match="operator"):
        cnncli.sobel([[1]], operator="roberts")
    with pytest.raises(cnncli.UsageError, match="sigma"):
        cnncli.sobel([[1]], sigma=float("nan"))
    with pytest.raises(cnncli.InputError, match="5 channels"):
        cnncli.sobel(np.zeros((2, 2, 5)))
