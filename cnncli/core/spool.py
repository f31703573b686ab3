"""Arrays in temporary files, for data sets larger than memory."""

import math
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from cnncli.core.cache import get_cache_directory
from cnncli.core.strips import Array


def spool_arrays(chunks: Iterable[Array], element_shape: tuple[int, ...]) -> Array:
    """Concatenate uint8 `chunks`, and map the result. The file has no name, so a kill leaves nothing."""
    with _open_temporary_file() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, np.uint8).data)
        file.flush()
        shape = (file.tell() // math.prod(element_shape), *element_shape)
        return (
            np.asarray(np.memmap(file, np.uint8, "r", shape=shape)) if shape[0] else np.empty(shape, np.uint8)
        )


def _open_temporary_file() -> Any:
    """Prefer the cache, since the system's temporary directory is often in memory."""
    directory = get_cache_directory()
    return tempfile.TemporaryFile(dir=directory if os.access(directory, os.W_OK) else None)
