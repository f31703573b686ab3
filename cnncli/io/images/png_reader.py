"""Decoding PNG. libpng decodes pixels of any bit depth in 60% of Pillow's time; Pillow reads the tags."""

import contextlib
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import imagecodecs
from isal import isal_zlib

from cnncli.core.errors import InputError
from cnncli.core.limits import check_pixels
from cnncli.core.strips import Array
from cnncli.core.values import Kind
from cnncli.io import embedded_metadata
from cnncli.io.color_spaces import convert_samples, needs_conversion
from cnncli.io.formats import PNG_SIGNATURE
from cnncli.io.images import png_writer
from cnncli.io.samples import Samples

# The chunks that may hold an orientation or a color profile.
TAG_CHUNKS = re.compile(rb"eXIf|iCCP|(tEXt|zTXt|iTXt)(XML:com.adobe.xmp|Raw profile type exif|exif)\0")
PIXEL_CHUNKS = re.compile(rb"PLTE|tRNS|IDAT")
ESSENTIAL_CHUNKS = re.compile(rb"IHDR|PLTE|tRNS|IDAT|acTL|fcTL|fdAT")
COLOR_TYPE_OFFSET = 9  # within the IHDR data
SECOND_CHUNK_OFFSET = 33
MAX_SIDE = 1_000_000  # libpng's limit


class Chunk(NamedTuple):
    name: bytes
    raw: memoryview

    @property
    def body(self) -> bytes:
        return bytes(self.raw[8:-4])


def decode_frames(data: bytes, max_pixels: int) -> Iterator[Samples]:
    header, *chunks = _parse_chunks(data, max_pixels)
    metadata = embedded_metadata.parse(read_metadata(data))
    header_body = bytearray(header.body)
    pixels = _filter_chunks(PIXEL_CHUNKS, chunks)
    if metadata and header_body[COLOR_TYPE_OFFSET] == png_writer.PALETTE_TYPE:
        # Declare it as grayscale, so that the decoder returns the palette indices.
        header_body[COLOR_TYPE_OFFSET] = png_writer.COLOR_TYPES[1]
        pixels = [chunk.raw for chunk in chunks if chunk.name == b"IDAT"]
    is_animation = any(chunk.name == b"acTL" for chunk in chunks)
    if is_animation or max(_read_size(header)) > MAX_SIDE:
        from cnncli.io.images import pillow_formats

        if metadata:
            file = _build_file(bytes(header_body), pixels)
        else:
            file = _build_file(header.body, [chunk.raw for chunk in chunks])
        for frame in pillow_formats.decode_frames(file, max_pixels):
            yield replace(frame, metadata=metadata)
        return
    values = imagecodecs.png_decode(_build_file(bytes(header_body), pixels))
    tags = _filter_chunks(TAG_CHUNKS, chunks)
    samples = _build_samples(values, tags) if tags else Samples.from_array(values)
    for chunk in chunks:
        if chunk.name == b"cICP":  # it takes precedence over an ICC profile
            primaries, transfer = chunk.body[:2]
            if needs_conversion(transfer, primaries):
                samples = convert_samples(replace(samples, profile=None), transfer, primaries)
    yield replace(samples, metadata=metadata) if metadata else samples


def _build_samples(values: Array, tags: list[memoryview]) -> Samples:
    """Parse `tags` in a 1x1 image, because Pillow would decode the pixels to reach trailing tags."""
    from cnncli.io.images import pillow_formats

    def open_with_pillow(tags: list[memoryview]) -> Any:
        pixel_chunk = png_writer.encode_chunk(b"IDAT", isal_zlib.compress(b"\0\0"))
        return pillow_formats.open_image(_build_file(struct.pack(">IIB4x", 1, 1, 8), [*tags, pixel_chunk]))

    def is_readable(tag: memoryview) -> bool:
        """Pillow rejects a chunk that decompresses to over 1 MB, as Photoshop's can."""
        with contextlib.suppress(ValueError, OSError):
            return bool(open_with_pillow([tag]))
        return False

    return pillow_formats.build_samples(open_with_pillow(list(filter(is_readable, tags))), values, 1)


def read_metadata(data: bytes) -> embedded_metadata.Fields:
    """Return {} unless cnn wrote the file. Editors keep text chunks when they resize or reorder palettes."""
    pixels_start = data.find(b"IDAT") - 4

    def read_text(key: bytes) -> tuple[int, bytes]:
        start = data.find(b"tEXt" + key, 0, pixels_start) - 4
        end = start + 8 + int.from_bytes(data[start : start + 4])
        return start, data[start + 8 + len(key) : end] if start > 0 else b""

    start, metadata = read_text(png_writer.METADATA_KEY)
    description_fields = embedded_metadata.from_description(
        read_text(png_writer.DESCRIPTION_KEY)[1].decode("latin-1")
    )
    if metadata:
        fields = embedded_metadata.deserialize(metadata)
        return (
            description_fields | fields
            if fields.get("check") == png_writer.compute_checksum(data[:start])
            else {}
        )
    # Up to 0.2.0, a mask had no metadata. No other program starts its pixels with this chunk.
    if not data.startswith(png_writer.encode_chunk(b"IDAT", png_writer.ZLIB_HEADER), pixels_start):
        return {}
    if data[SECOND_CHUNK_OFFSET + 4 : SECOND_CHUNK_OFFSET + 8] == b"PLTE":
        palette_length = int.from_bytes(data[SECOND_CHUNK_OFFSET : SECOND_CHUNK_OFFSET + 4])
        return description_fields | {"kind": Kind.LABELS, "classes": palette_length // 3}
    return description_fields


def _parse_chunks(data: bytes, max_pixels: int) -> list[Chunk]:
    """Return the valid chunks before IEND. Raise InputError if an essential chunk is damaged."""
    chunks, start = list[Chunk](), len(PNG_SIGNATURE)
    if not data.startswith(b"\0\0\0\x0dIHDR", start):
        raise InputError("damaged image: its header cannot be read")
    while (name := data[start + 4 : start + 8]) != b"IEND" and len(name) == 4:
        end = start + 12 + int.from_bytes(data[start : start + 4])
        chunk = Chunk(name, memoryview(data)[start:end])
        is_truncated = end > len(data)
        if not is_truncated and isal_zlib.crc32(chunk.raw[4:-4]) == int.from_bytes(chunk.raw[-4:]):
            chunks.append(chunk)
        elif ESSENTIAL_CHUNKS.match(name) or (is_truncated and not chunks[1:]):
            cause = "the file is truncated" if is_truncated else "a checksum is wrong"
            raise InputError(f"damaged image: {cause}")
        if name == b"IHDR":
            check_pixels(*_read_size(chunk), max_pixels)
        start = end
    if not any(chunk.name == b"IDAT" for chunk in chunks):
        raise InputError("damaged image: the file ends before its pixels")
    return chunks


def _read_size(header: Chunk) -> tuple[int, int]:
    width, height = struct.unpack_from(">II", header.body)
    return height, width


def _filter_chunks(pattern: re.Pattern[bytes], chunks: list[Chunk]) -> list[memoryview]:
    return [chunk.raw for chunk in chunks if pattern.match(chunk.raw, 4)]


def _build_file(header: bytes, chunks: Sequence[bytes | memoryview]) -> bytes:
    start = PNG_SIGNATURE + png_writer.encode_chunk(b"IHDR", header)
    return b"".join([start, *chunks, png_writer.encode_chunk(b"IEND", b"")])
