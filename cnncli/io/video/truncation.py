"""Detecting truncated videos. FFmpeg treats a premature end of file as the end of the video."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, BinaryIO

from cnncli.io.video.container import read_head_and_tail

TS_PACKET_BYTES = 188
ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")  # the data object's GUID; its length follows
EXR_ATTRIBUTE = re.compile(rb"[^\0]+\0[^\0]+\0")  # its name and its type
MATROSKA_SIZE = re.compile(rb"\x18\x53\x80\x67\x01(?!\xff{7})(.{7})", re.DOTALL)  # all ones if unknown


@dataclass
class ReadProgress:
    """How much of the video stream has been read."""

    packet_count: int = 0
    end_byte: int = 0  # of the last packet
    end_time: Fraction = Fraction(0)  # of the last frame


def is_truncated(container: Any, stream: Any, file: BinaryIO, progress: ReadProgress) -> bool:
    """Return whether frames, or a part of one, are missing. A missing index does not count."""
    head, tail, size = read_head_and_tail(file)
    match container.format.name.partition(",")[0]:
        case "mov":
            # A fragmented file has no frame count, so truncation of any track counts.
            tracks = [track.index_entries for track in container.streams if not stream.frames]
            end = max((index[-1].pos + index[-1].size for index in tracks if len(index)), default=size)
            has_partial_fragment = end < size and b"moof" in tail[end - size :]
            return end > size or has_partial_fragment or progress.packet_count < len(stream.index_entries)
        case "asf":
            start = head.find(ASF_DATA)
            return start > 0 and start + int.from_bytes(head[start + 16 : start + 24], "little") > size
        case "avi":
            is_short = head[4:8] != b"\xff" * 4 and 8 + int.from_bytes(head[4:8], "little") > size
            return is_short and progress.end_time < (stream.frames - 0.5) * stream.time_base
        case "matroska":
            size_match = MATROSKA_SIZE.search(head)
            is_short = size_match is not None and size_match.end() + int.from_bytes(size_match[1]) > size
            return is_short and progress.end_time < _get_declared_duration(container, stream) - 0.01
        case "yuv4mpegpipe":
            return progress.end_byte < size
        case "ogg":  # a page is a 27-byte header, a table of segment lengths, and the segments
            page = tail[tail.rfind(b"OggS\0") :]
            return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
        case "mpegts":
            return _is_last_frame_truncated(tail, stream.id)
    return False


def is_truncated_exr(data: bytes) -> bool:
    """Return whether `data` is OpenEXR with an incomplete last block, which FFmpeg would decode as black."""
    if not data.startswith(b"v/1\x01"):
        return False

    def read_number(start: int, length: int) -> int:
        return int.from_bytes(data[start : start + length], "little")

    position = 8
    while attribute := EXR_ATTRIBUTE.match(data, position):
        position = attribute.end() + 4 + read_number(attribute.end(), 4)
    # The offset table follows, up to the first block. A block's length comes after its coordinates.
    entry_offset, first, last = position + 1, len(data), 0
    while entry_offset < first and (offset := read_number(entry_offset, 8)):
        entry_offset += 8
        first, last = min(first, offset), max(last, offset)
    length_offset = last + (16 if read_number(4, 4) & 0x200 else 4)
    return length_offset + 4 + read_number(length_offset, 4) > len(data)


def _get_declared_duration(container: Any, stream: Any) -> float:
    """Return the stream's DURATION tag, or else the container's duration, which audio may lengthen."""
    if tag := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return float(container.duration / 1e6) if container.duration else float("inf")


def _is_last_frame_truncated(tail: bytes, video_id: int) -> bool:
    """Return whether a transport stream ends inside a video packet. "G" is the sync byte."""
    for step in (TS_PACKET_BYTES, TS_PACKET_BYTES + 4):  # camcorders prefix each packet with a timestamp
        for remainder in range(3, TS_PACKET_BYTES + 1):
            if tail[-remainder::-step][:8] == b"G" * 8:
                return (
                    remainder < TS_PACKET_BYTES
                    and int.from_bytes(tail[-remainder:][1:3]) & 0x1FFF == video_id
                )
    return False
