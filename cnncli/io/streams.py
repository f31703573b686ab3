"""Splitting a pipe into concatenated frames, without waiting for data beyond each frame's end."""

import io
import itertools
import math
import re
import struct
from collections.abc import Iterator
from typing import Protocol

from cnncli.core.errors import InputError
from cnncli.io.arrays import npy
from cnncli.io.formats import JPEG, JPEG_MARKER, NPY, PNG, PNG_SIGNATURE, SNIFF_BYTES, TIFF, detect_family
from cnncli.io.images import netpbm

PEEK_BYTES, READ_BYTES = 1 << 16, 1 << 20  # while looking for a frame's end, and once that is known
BMP = re.compile(rb"BM....\0\0", re.DOTALL)
BMP_HEADER = struct.Struct("<2xI4xIIii2xHI")
JPEG_OR_PNG_START = re.compile(
    JPEG.pattern + rb"[\xc0-\xfe]|" + PNG.pattern
)  # strict, for searching trailers
OTHER_START = re.compile(
    b"|".join([rb"P[1-7fF]\s|RIFF|GIF8", NPY.pattern, BMP.pattern, TIFF.pattern]), re.DOTALL
)
NEXT_PLAIN_FRAME = re.compile(rb"(?<=\n)P[1-7]\s")
NOT_BLANK = re.compile(rb"[^\s\x00]")
# Where the next file starts, in formats whose own end only a decoder could find.
NEXT_FILE = {
    rb"GIF8": re.compile(rb"(?<=\0;)GIF8[79]a"),
    rb"qoif": re.compile(rb"(?<=\0\x01)qoif"),
    rb"....ftyp(?:avi|he[iv]|m[is]f)": re.compile(rb"\0\0\0.ftyp(?:avi[fs]|he[iv][cxms]|m[is]f1)", re.DOTALL),
    rb"\0\0\0\x0c(?:jP  |JXL )": re.compile(rb"\0\0\0\x0c(?:jP  |JXL )\r\n\x87\n"),
    rb"v/1\x01": re.compile(rb"v/1\x01\x02...[a-zA-Z]{4}", re.DOTALL),
}
MAX_MAGIC_BYTES = 16
BITMAP_HEADER = re.compile(rb"P4%b(\d{1,10})%b(\d{1,10})\s" % (netpbm.SEPARATOR, netpbm.SEPARATOR))


class Pipe(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Buffer:
    def __init__(self, pipe: Pipe) -> None:
        self.pipe, self.data = pipe, bytearray()

    def read_more(self) -> bool:
        self.data += (chunk := self.pipe.read(PEEK_BYTES) or b"")
        return bool(chunk)

    def fill_to(self, length: int) -> bool:
        while len(self.data) < length:
            if not self.read_more():
                return False
        return True

    def find(self, pattern: re.Pattern[bytes], start: int) -> int | None:
        while not (match := pattern.search(self.data, start)):
            start = max(start, len(self.data) - MAX_MAGIC_BYTES)
            if not self.read_more():
                return None
        return match.start()

    def consume(self, length: int | None) -> bytes:
        """Remove and return `length` bytes. With None, read to the end of the pipe."""
        parts: list[bytes | bytearray] = [self.data[:length]]
        missing = math.inf if length is None else length - len(self.data)
        del self.data[:length]
        while missing > 0 and (chunk := self.pipe.read(int(min(missing, READ_BYTES)))):
            parts.append(chunk)
            missing -= len(chunk)
        return b"".join(parts)


def split_frames(pipe: Pipe) -> Iterator[bytes]:
    """Yield each frame's bytes. `pipe.read` must return the available bytes without waiting for more.

    Data in any other format is one frame. So is a truncated frame, which its decoder then rejects.
    """
    return _split_frames(Buffer(pipe))


def _split_frames(buffer: Buffer) -> Iterator[bytes]:
    attachment_lengths = list[int]()
    while True:
        frame = buffer.consume(_get_frame_length(buffer))
        if len(frame) in attachment_lengths:
            attachment_lengths.remove(len(frame))
        else:
            yield frame
            attachment_lengths = _list_attachment_lengths(frame)
        if (start := _find_next_start(buffer, frame, 0)) is None:
            return
        buffer.consume(start)


def iter_chunks(pipe: Pipe) -> Iterator[bytes]:
    """Yield frames as `split_frames` does. For a video, yield chunks of any length as they arrive."""
    buffer = Buffer(pipe)
    while detect_family(bytes(buffer.data)) in ("video", "txt"):
        if len(buffer.data) >= SNIFF_BYTES or not buffer.read_more():
            break
    if detect_family(bytes(buffer.data)) != "video":
        yield from _split_frames(buffer)
        return
    yield buffer.consume(SNIFF_BYTES)
    while buffer.data or buffer.read_more():
        yield buffer.consume(len(buffer.data))


def has_several_frames(data: bytes) -> bool:
    buffer = Buffer(io.BytesIO())
    buffer.data = data  # type: ignore[assignment]  # only read, and not copied
    end = _get_frame_length(buffer)
    if end is None or _find_next_start(buffer, data, end) is None:
        return False
    return len(list(itertools.islice(split_frames(io.BytesIO(data)), 2))) == 2


def _find_next_start(buffer: Buffer, previous: bytes, after: int) -> int | None:
    start = buffer.find(NOT_BLANK, after)
    if start is not None and previous.startswith(b"\0"):  # in these formats, zeros begin the next file
        return after
    if start is None or not JPEG_OR_PNG_START.match(previous):
        return start
    buffer.fill_to(start + len(PNG_SIGNATURE))
    # Cameras and editors leave trailers after an image's end.
    return start if OTHER_START.match(buffer.data, start) else buffer.find(JPEG_OR_PNG_START, start)


def _get_frame_length(buffer: Buffer) -> int | None:
    buffer.fill_to(len(PNG_SIGNATURE))
    if PNG.match(buffer.data):
        return _get_png_length(buffer)
    if JPEG.match(buffer.data):
        return _get_jpeg_length(buffer)
    if BMP.match(buffer.data):
        return _get_bmp_length(buffer)
    if buffer.data.startswith(b"RIFF") and buffer.fill_to(12) and buffer.data[8:12] == b"WEBP":
        return 8 + int.from_bytes(buffer.data[4:8], "little")
    if TIFF.match(buffer.data):
        return _get_tiff_length(buffer)
    if not re.match(rb"P[1-7fF]\s", buffer.data) and buffer.fill_to(MAX_MAGIC_BYTES):
        for magic, next_file in NEXT_FILE.items():
            if re.match(magic, buffer.data, re.DOTALL):
                return buffer.find(next_file, MAX_MAGIC_BYTES)
    if re.match(rb"P[123]\s", buffer.data):
        return buffer.find(NEXT_PLAIN_FRAME, 2)
    while re.match(rb"P[4567fF]\s", buffer.data) or NPY.match(buffer.data):
        metadata_length = metadata.end() if (metadata := netpbm.METADATA.match(buffer.data)) else 0
        head = bytes(buffer.data[: SNIFF_BYTES + metadata_length])
        if header := BITMAP_HEADER.match(head):
            return header.end() + (int(header[1]) + 7) // 8 * int(header[2])
        try:
            return netpbm.get_file_length(head) if head[:1] == b"P" else npy.get_file_length(head)
        except InputError:  # the header is incomplete or damaged
            if len(head) == SNIFF_BYTES + metadata_length or not buffer.read_more():
                break
    return None


def _get_bmp_length(buffer: Buffer) -> int | None:
    """Some writers understate the length in the header, so also compute the uncompressed size."""
    if not buffer.fill_to(BMP_HEADER.size):
        return None
    declared_length, start, header_length, width, height, bits, compression = BMP_HEADER.unpack_from(
        buffer.data
    )
    is_uncompressed = header_length >= 40 and compression in (0, 3)
    pixels_end = start + (width * bits + 31) // 32 * 4 * abs(height) if is_uncompressed else 0
    return max(declared_length, pixels_end) or None


def _get_tiff_length(buffer: Buffer) -> int | None:
    """A TIFF has no end marker, so it is complete only when another begins or the pipe ends."""
    from cnncli.io.images import tiff

    start = len(PNG_SIGNATURE)
    while True:
        start = max(start, tiff.get_min_length(buffer.data))
        if (offset := buffer.find(TIFF, start)) is None:
            return None
        # The signature may also occur by coincidence, or in a tag's data.
        if 0 < tiff.get_min_length(buffer.data) <= offset and _is_tiff_start(buffer, offset):
            return offset
        start = offset + 1


def _is_tiff_start(buffer: Buffer, start: int) -> bool:
    from cnncli.io.images import tiff

    while not tiff.get_min_length(buffer.data, start):
        if not buffer.fill_to(2 * len(buffer.data) - start) and not tiff.get_min_length(buffer.data, start):
            return False
    return True


def _get_png_length(buffer: Buffer) -> int | None:
    end = len(PNG_SIGNATURE)
    while buffer.fill_to(end + 8):
        length, name = int.from_bytes(buffer.data[end : end + 4]), buffer.data[end + 4 : end + 8]
        end += 12 + length
        if name == b"IEND":
            return end
    return None


def _get_jpeg_length(buffer: Buffer) -> int | None:
    """Skip segments by their lengths, because they may hold a thumbnail with its own end marker."""
    end = 2
    while (marker := buffer.find(JPEG_MARKER, end)) is not None:
        if buffer.data[marker + 1] == 0xD9:
            return marker + 2
        if buffer.data[marker + 1] == 0xD8:  # the next frame: this one is truncated
            return marker
        if not buffer.fill_to(marker + 4):
            break
        end = marker + 2 + int.from_bytes(buffer.data[marker + 2 : marker + 4])
    return None


def _list_attachment_lengths(frame: bytes) -> list[int]:
    """Return the lengths of the previews and gain maps that a phone appends to a JPEG (MPF)."""
    if not JPEG.match(frame) or b"MPF\0" not in frame[: 1 << 18]:
        return []
    from PIL import JpegImagePlugin

    try:
        index = JpegImagePlugin.JpegImageFile(io.BytesIO(frame))._getmp()
        return [entry["Size"] for entry in index[0xB002][1:]] if index else []
    except Exception:  # the decoder reports the error
        return []
