"""Inputs with pathological cost. The fast paths must match the reference results."""

import tracemalloc

import numpy as np
import pytest
from conftest import NUMPY_MODES, SAMPLES
from scipy import ndimage, signal

import cnncli
from cnncli.filters import correlation, hysteresis


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("seed", range(12))
def test_fft_confines_non_finite_values_to_their_windows(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 255, (120, 130, *[2] * (seed % 2))).astype(float)
    kernel = rng.integers(-3, 4, (25, 27)).astype(float)
    for value in rng.choice([np.nan, np.nan, np.inf, -np.inf, -3e30], 6):
        image.flat[rng.integers(image.size)] = value
    padded = np.pad(np.atleast_3d(image), [(12, 12), (13, 13), (0, 0)])
    with np.errstate(invalid="ignore"):
        expected = sum(
            weight * padded[i : i + 120, j : j + 130] for (i, j), weight in np.ndenumerate(kernel) if weight
        )
    monkeypatch.setattr(correlation, "_correlate_direct", None)
    np.testing.assert_allclose(np.atleast_3d(cnncli.correlate(image, kernel)), expected, rtol=1e-12)


@pytest.mark.parametrize("border", NUMPY_MODES)
@pytest.mark.parametrize("shape", [(1, 150), (2, 7), (90, 3), (5, 1)])
def test_a_kernel_far_larger_than_the_image(border, shape):
    rng = np.random.default_rng(0)
    image, kernel = rng.random(shape), rng.normal(size=(81, 71))
    padded = np.pad(image, [(40, 40), (35, 35)], NUMPY_MODES[border])
    np.testing.assert_allclose(
        cnncli.correlate(image, kernel, border=border), signal.correlate(padded, kernel, "valid"), atol=1e-9
    )
    blurred = ndimage.gaussian_filter(np.pad(image, 41, NUMPY_MODES[border]), 10)
    for axis, name in enumerate("yx"):
        expected = ndimage.sobel(blurred, axis)[41:-41, 41:-41] / 4
        np.testing.assert_allclose(
            cnncli.sobel(image, axis=name, sigma=10, border=border), expected, atol=1e-12
        )


@pytest.mark.parametrize("shape", [(1, 200_000), (200_000, 1)])
@pytest.mark.parametrize("function", [cnncli.gradient_magnitude, cnncli.edges])
@pytest.mark.sampled(2)
def test_a_wide_blur_of_one_line_needs_little_memory(shape, function):
    line = (np.arange(200_000) > 90_000).astype(np.uint8).reshape(shape) * 255
    assert measure_peak_bytes(lambda: function(line, sigma=250)) < 30e6
    assert abs(int(function(line, sigma=250).argmax()) - 90_000) < 30


@pytest.mark.parametrize("name", ["cat.jpg", "chart.png", "astronaut.jpg"])
@pytest.mark.parametrize("sigma", [1, 2.5, 3, 6])
def test_banded_edges_match_unbanded_edges(name, sigma, monkeypatch):
    expected = cnncli.edges(SAMPLES / name, sigma=sigma)
    monkeypatch.setattr(hysteresis, "WHOLE_PIXELS", 9000)
    monkeypatch.setattr(hysteresis, "BAND_PIXELS", 9000)
    actual = cnncli.edges(SAMPLES / name, sigma=sigma)
    assert np.count_nonzero(actual != expected) <= 0.001 * np.count_nonzero(expected)
