"""A PNG writer that compresses strips in parallel."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from isal import isal_zlib

from cnncli.core.rendered_image import RenderedImage
from cnncli.core.strips import Array
from cnncli.io import embedded_metadata
from cnncli.io.formats import PNG_SIGNATURE

COLOR_TYPES = {1: 0, 3: 2, 4: 6}
PALETTE_TYPE = 3
NO_FILTER, UP_FILTER = 0, 2
ZLIB_HEADER, LAST_DEFLATE_BLOCK = b"\x78\x01", b"\x03\x00"
METADATA_KEY, DESCRIPTION_KEY = b"cnn\0", b"Description\0"


def encode(
    rendered: RenderedImage, metadata: embedded_metadata.Fields | None = None, description: str | None = None
) -> Iterator[bytes]:
    head = encode_header(rendered.levels.shape, rendered.bits, rendered.palette, rendered.profile)
    if metadata:
        text = embedded_metadata.serialize(metadata | {"check": compute_checksum(head)})
        head += encode_chunk(b"tEXt", METADATA_KEY + text)
    if description:
        head += encode_chunk(b"tEXt", DESCRIPTION_KEY + description.encode("latin-1", "replace"))
    yield head + encode_chunk(b"IDAT", ZLIB_HEADER)

    checksum = isal_zlib.adler32(b"")
    for scanlines, compressed in rendered.levels.map_strips(_compress_strip):
        checksum = isal_zlib.adler32(scanlines, checksum)
        yield compressed
    yield encode_chunk(b"IDAT", LAST_DEFLATE_BLOCK + struct.pack(">I", checksum)) + encode_chunk(b"IEND", b"")


def encode_header(shape: tuple[int, ...], bits: int, palette: Array | None, profile: bytes | None) -> bytes:
    """Return the bytes that precede the metadata chunk."""
    color_type = COLOR_TYPES[math.prod(shape[2:])] if palette is None else PALETTE_TYPE
    body = struct.pack(">IIBBBBB", shape[1], shape[0], bits, color_type, 0, 0, 0)
    head = PNG_SIGNATURE + encode_chunk(b"IHDR", body)
    if profile:
        head += encode_chunk(b"iCCP", b"ICC profile\0\0" + isal_zlib.compress(profile))
    return head if palette is None else head + encode_chunk(b"PLTE", palette.tobytes())


def compute_checksum(head: bytes) -> int:
    # Not a CRC: that of chunks which end in their own CRC does not depend on their content.
    return isal_zlib.adler32(head)


def _compress_strip(levels: Array) -> tuple[Any, bytes]:
    """Return a strip's filtered scanlines, and an IDAT chunk that is independent of other strips."""
    big_endian = np.ascontiguousarray(levels, levels.dtype.newbyteorder(">"))
    rows = big_endian.reshape(len(levels), -1).view(np.uint8)
    scanlines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    scanlines[0, 0], scanlines[0, 1:] = NO_FILTER, rows[0]
    scanlines[1:, 0] = UP_FILTER
    np.subtract(rows[1:], rows[:-1], out=scanlines[1:, 1:])
    # In filtered rows, distant matches are coincidental and cost more than they save, so the window is small.
    # Level 0 is only 5% faster overall, and its files are a third to a half larger.
    deflate = isal_zlib.compressobj(1, wbits=-9)
    compressed = deflate.compress(scanlines.data) + deflate.flush(isal_zlib.Z_SYNC_FLUSH)
    return scanlines, encode_chunk(b"IDAT", compressed)


def encode_chunk(name: bytes, body: bytes) -> bytes:
    checksum = isal_zlib.crc32(body, isal_zlib.crc32(name))
    return b"".join((struct.pack(">I", len(body)), name, body, struct.pack(">I", checksum)))
