import numpy as np
import pytest

from cnncli.core.ranges import estimate_range


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0, 0.9, (0, 1)),
        (0, 1.0001, (0, 1)),
        (20, 200, (0, 255)),
        (200, 800, (0, 1023)),
        (0, 3000, (0, 4095)),
        (0, 20000, (0, 65535)),
        (2, 9, (0, 9)),
        (29000, 29400, (29000, 29400)),
        (-1000, 400, (-1000, 400)),
        (0, 1e9, (0, 1e9)),
        (7, 7, (0, 255)),
        (0, 0, (0, 1)),
        (-5, -5, (-5, 0)),
        (np.nan, np.inf, (0, 1)),
    ],
)
def test_estimated_range(low, high, expected):
    assert estimate_range(np.array([[low, high]])).used == expected


@pytest.mark.parametrize("seed", range(100))
def test_range_covers_most_values_and_is_not_too_wide(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.choice([0, 1, 5, 50, -5]), 1, rng.integers(8, 200, 2)) * 10 ** rng.uniform(-6, 9)
    (minimum, maximum), (low, high) = estimate_range(values)
    assert (minimum, maximum) == (values.min(), values.max())
    tolerance = (high - low) / 500
    assert np.mean((values >= low - tolerance) & (values <= high + tolerance)) > 0.95
    assert np.ptp(values) >= (high - low) / 8
