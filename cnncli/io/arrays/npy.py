"""NumPy's .npy format, with its size checked before anything is allocated and no pickles."""

import io
import math
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from cnncli.core.errors import InputError
from cnncli.core.strips import Array, Strips
from cnncli.io import embedded_metadata

PREFIX_BYTES = 10  # the magic string, the version and the header's length
METADATA_PREFIX = b" # cnn "
METADATA = re.compile(rb".{%d}\{[^}]*\}%b([^\n]*)" % (PREFIX_BYTES, METADATA_PREFIX), re.DOTALL)
MAX_METADATA_BYTES = 3500  # the header must fit in formats.SNIFF_BYTES


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    length: int

    @property
    def file_length(self) -> int:
        return self.length + math.prod(self.shape) * self.dtype.itemsize


def decode(data: bytes) -> Array:
    """Return the array as a view of `data`."""
    header = _parse_header(data)
    if len(data) < header.file_length:
        raise InputError("damaged .npy file: it is truncated")
    order: Literal["F", "C"] = "F" if header.is_fortran else "C"
    return np.ndarray(header.shape, header.dtype, data, header.length, order=order)


def read_shape(head: bytes) -> tuple[int, ...]:
    return _parse_header(head).shape


def get_file_length(head: bytes) -> int:
    return _parse_header(head).file_length


def _parse_header(data: bytes) -> ArrayHeader:
    file = io.BytesIO(data)
    try:
        major, _ = npy_format.read_magic(file)
        read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
    except Exception as error:  # the header is a Python literal, and fails in many ways
        raise InputError("damaged .npy file: its header cannot be read") from error
    if dtype.kind not in "buif":
        content = "pickled objects" if dtype.hasobject else dtype
        raise InputError(f"the array holds {content}; only real numbers are read")
    if not all(0 <= length < 1 << 40 for length in shape):
        raise InputError(f"damaged .npy file: its shape is {shape}")
    return ArrayHeader(shape, is_fortran, dtype, file.tell())


def read_metadata(data: bytes) -> embedded_metadata.Fields:
    metadata = METADATA.match(data)
    return embedded_metadata.deserialize(metadata[1]) if metadata else {}


def encode(values: Strips, metadata: embedded_metadata.Fields | None = None) -> Iterator[bytes]:
    """Store `metadata` as a comment in the header. NumPy ignores it, but some other readers do not."""
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    file = io.BytesIO()
    npy_format.write_array_header_1_0(file, fields)
    header = file.getvalue()
    if metadata:
        text = embedded_metadata.serialize(metadata)
        if len(text) > MAX_METADATA_BYTES:  # too many class names
            labels = {0: metadata["labels"][0][:100]}
            text = embedded_metadata.serialize(metadata | {"labels": labels, "colors": []})
        body = header[PREFIX_BYTES:].rstrip() + METADATA_PREFIX + text
        body += b" " * (-(PREFIX_BYTES + len(body) + 1) % npy_format.ARRAY_ALIGN) + b"\n"
        header = header[: PREFIX_BYTES - 2] + len(body).to_bytes(2, "little") + body
    strips = values.map_strips(lambda strip: strip.tobytes())
    yield header + next(strips)  # so that a failure comes before any output
    yield from strips
