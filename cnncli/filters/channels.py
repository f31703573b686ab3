"""Channel selection for feature maps."""

import numpy as np

from cnncli.core.strips import Array, Strips


def select_strongest_channels(maps: Array, count: int) -> tuple[int, ...]:
    """Return the indices of the `count` channels with the largest sum of squares after a ReLU.

    >>> select_strongest_channels(np.array([[[1, -9, 3]]]), 2)
    (2, 0)
    """
    sums = Strips.from_array(maps).map_strips(
        lambda strip: np.square(np.fmax(strip, 0), dtype=np.float64).sum(axis=(0, 1))
    )
    return tuple(np.argsort(-np.sum(list(sums), axis=0), kind="stable")[:count].tolist())
