"""Numbers as rows of text, with a blank line between channels."""

from collections.abc import Iterator

import numpy as np

from cnncli.core.strips import Array
from cnncli.core.text import format_number


def encode(values: Array, separator: str, is_aligned: bool = False) -> Iterator[bytes]:
    width = max(map(len, map(format_number, values.flat))) if is_aligned else 0
    channels = np.moveaxis(np.atleast_3d(values), 2, 0)
    for index, channel in enumerate(channels):
        if index:
            yield b"\n"
        for row in channel:
            yield (separator.join(format_number(cell).rjust(width) for cell in row) + "\n").encode()
