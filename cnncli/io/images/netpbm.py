"""PGM, PPM, PAM and PFM. Pillow and OpenCV round or ignore some maximum values, and the format is tiny."""

import base64
import functools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from isal import isal_zlib

from cnncli.core.errors import InputError
from cnncli.core.limits import check_pixels
from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Array, Strips
from cnncli.io import embedded_metadata
from cnncli.io.samples import Samples

SEPARATOR = rb"(?:\s|#[^\r\n]*+)+"
MAGIC = re.compile(rb"P[23567fF]\s")
HEADER = re.compile(
    rb"P([2356fF])%b(\d{1,10})%b(\d{1,10})%b([-+]?\d{1,10}\.?\d{0,30})\s" % (SEPARATOR, SEPARATOR, SEPARATOR)
)
METADATA = re.compile(rb"P[56]\n# cnn ([^\n]*)")
PAM_HEADER = re.compile(rb"P7\s(.{0,4000}?)ENDHDR\n", re.DOTALL)
PAM_FIELD = re.compile(rb"^(HEIGHT|WIDTH|DEPTH|MAXVAL) +(\d{1,10})", re.MULTILINE)


class Header(NamedTuple):
    shape: tuple[int, int, int]
    white: float
    dtype: str | None  # None for samples that are written as text
    length: int


def decode(data: bytes, max_pixels: int) -> Samples:
    shape, white, dtype, start = _parse_header(data)
    check_pixels(shape[0], shape[1], max_pixels)
    if dtype:
        numbers = np.frombuffer(data, dtype, (len(data) - start) // np.dtype(dtype).itemsize, start)
    else:
        numbers = np.array(re.sub(rb"#.*", b"", data[start:]).split(), np.uint16)
    if len(numbers) < math.prod(shape):
        raise InputError("damaged image: the file is truncated")
    values = numbers[: math.prod(shape)].reshape(shape)
    if values.dtype.kind == "f":  # PFM rows are stored bottom-up
        return Samples(values[::-1], white)
    if not 0 < white < 65536 or (white < np.iinfo(values.dtype).max and values.max() > white):
        raise InputError(f"damaged image: its values do not fit the declared maximum, {white:g}")
    samples = Samples(values, white, "straight" if shape[2] in (2, 4) else None)
    return _attach_metadata(samples, read_metadata(data))


def get_file_length(head: bytes) -> int:
    """Return the length of a binary file from its header."""
    header = _parse_header(head)
    return header.length + math.prod(header.shape) * np.dtype(header.dtype).itemsize


def read_metadata(data: bytes) -> embedded_metadata.Fields:
    metadata = METADATA.match(data)
    return embedded_metadata.deserialize(metadata[1]) if metadata else {}


def encode(rendered: RenderedImage, metadata: embedded_metadata.Fields) -> Iterator[bytes]:
    """Store `metadata` as a comment with a pixel checksum, because editors preserve comments."""
    colors = rendered.to_rgb()
    height, width = colors.shape[:2]
    strips: Iterable[bytes] = colors.map_strips(
        lambda strip: strip.astype(strip.dtype.newbyteorder(">"), copy=False).tobytes()
    )
    comment = b""
    if metadata:
        strips = list(strips)
        checksum = functools.reduce(lambda crc, strip: isal_zlib.crc32(strip, crc), strips, 0)
        metadata = metadata | {"check": checksum}
        if rendered.palette is not None:
            palette = rendered.palette[: rendered.scale.steps + 1] if rendered.scale else rendered.palette
            metadata["palette"] = base64.b64encode(palette.tobytes()).decode()
        comment = b"# cnn %b\n" % embedded_metadata.serialize(metadata)
    variant = 5 if colors.channels == 1 else 6
    yield b"P%d\n%b%d %d\n%d\n" % (variant, comment, width, height, 2**rendered.bits - 1)
    yield from strips


def _attach_metadata(samples: Samples, fields: embedded_metadata.Fields) -> Samples:
    if not fields or fields.get("check") != isal_zlib.crc32(samples.values.data):
        return samples
    metadata = embedded_metadata.parse(fields)
    if not metadata:
        return samples
    values = _to_palette_indices(samples.values, fields["palette"]) if "palette" in fields else samples.values
    return replace(samples, values=values[..., 0] if values.shape[2:] == (1,) else values, metadata=metadata)


def _to_palette_indices(colors: Array, palette: str) -> Array:
    """Map each pixel's color back to its palette index. Netpbm has no indexed mode."""
    table = _build_index_table(palette)
    indices = Strips.from_array(colors).map(lambda strip: table.take(_pack_rgb(strip)), colors.shape[:2])
    return indices.to_array()


@functools.lru_cache(2)
def _build_index_table(palette: str) -> Array:
    """Return a table from 24-bit color to palette index. Only the written pages use physical memory."""
    entries = _pack_rgb(np.frombuffer(base64.b64decode(palette), np.uint8).reshape(1, -1, 3))[0]
    table = np.zeros(1 << 24, np.uint8)
    table[entries] = np.arange(len(entries))
    return table


def _pack_rgb(rgb: Array) -> Array:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view("<u4")[..., 0] & 0xFFFFFF)


def _parse_header(data: bytes) -> Header:
    if match := HEADER.match(data):
        variant, white = match[1], float(match[4])
        shape = int(match[3]), int(match[2]), 3 if variant in b"36F" else 1
    elif (match := PAM_HEADER.match(data)) and len(fields := dict(PAM_FIELD.findall(match[1]))) == 4:
        variant, white = b"7", float(fields[b"MAXVAL"])
        shape = int(fields[b"HEIGHT"]), int(fields[b"WIDTH"]), int(fields[b"DEPTH"])
        if b"CMYK" in match[1] or not 0 < shape[2] <= 4:
            raise InputError("only gray and RGB PAM files are read")
    else:
        raise InputError("damaged image: its header cannot be read")
    if variant in b"fF":  # the third number's sign is the byte order
        return Header(shape, 1.0, "<f4" if white < 0 else ">f4", match.end())
    binary_dtype = "u1" if white < 256 else ">u2"
    return Header(shape, white, None if variant in b"23" else binary_dtype, match.end())
