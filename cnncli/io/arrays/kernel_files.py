"""Kernels in text, JSON and .npy files."""

import json
import os
import re
from pathlib import Path

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.core.strips import Array
from cnncli.io.arrays import npy
from cnncli.io.arrays.matrix import decode_text, parse_numbers
from cnncli.io.formats import detect_family


def read_kernel(path: str) -> Array:
    if os.path.getsize(path) > limits.KERNEL_BYTES:
        raise InputError(f"a kernel file may have at most {limits.KERNEL_BYTES >> 20} MB")
    data = Path(path).read_bytes()
    family = detect_family(data)
    if family == "npy":
        return npy.decode(data)
    if family != "txt":
        raise InputError("a kernel file must be UTF-8 text, JSON or .npy")
    text = decode_text(data)
    return parse_numbers(_extract_only_list(text) if re.match(r'\s*\{\s*"', text) else text, typed=False)


def _extract_only_list(text: str) -> str:
    """Return the only list in a JSON object. Other numbers, such as a divisor, are an error."""
    try:
        values = [value for value in json.loads(text).values() if not isinstance(value, str)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from error
    if len(values) != 1 or not isinstance(values[0], list):
        raise InputError(
            'a JSON object must hold the weights and no other numbers: {"kernel": [[1, 2], [3, 4]]}'
        )
    return json.dumps(values[0])
