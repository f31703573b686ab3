"""Opening a video. FFmpeg probes the format, but has no access to other files or to the network."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias, cast

import av

from cnncli.core.errors import InputError
from cnncli.io.formats import SNIFF_BYTES, describe_unsupported

VideoSource: TypeAlias = str | bytes | Iterator[bytes]  # a path, a file's content, or a pipe's chunks

# Only plain containers: a playlist would make FFmpeg open other files and URLs.
CONTAINERS = """
    mov matroska avi flv ogg mpeg mpegts asf yuv4mpegpipe mxf nut ivf dv wtv rm dhav cine ser mpjpeg
    h264 hevc vvc av1 obu mpegvideo m4v exr_pipe dpx_pipe hdr_pipe sgi_pipe
"""
OPEN_OPTIONS = {"format_whitelist": ",".join(CONTAINERS.split()), "protocol_whitelist": "none"}
KNOWN_CONTAINER = re.compile(
    rb"....(ftyp|moov|mdat)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV|OggS|YUV4MPEG2", re.DOTALL
)
TAIL_BYTES = 1 << 16


class PipeFile(io.RawIOBase):
    """A non-seekable file over a pipe's chunks. It records the first bytes, the last bytes and the size."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._pending = chunks, memoryview(b"")
        self.head, self.tail, self.size = b"", b"", 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            chunk = next(self._chunks, b"")
            self._pending = memoryview(chunk)
            self.head = self.head or chunk
            self.size += len(chunk)
            self.tail = (self.tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        count = min(len(buffer), len(self._pending))
        buffer[:count] = self._pending[:count]
        self._pending = self._pending[count:]
        return count


def read_head_and_tail(file: BinaryIO) -> tuple[bytes, bytes, int]:
    """Return a file's first bytes, its last bytes and its size. FFmpeg must have finished with it."""
    if isinstance(file, PipeFile):
        return file.head, file.tail, file.size
    size = file.seek(0, io.SEEK_END)
    file.seek(max(0, size - TAIL_BYTES))
    tail = file.read()
    file.seek(0)
    return file.read(SNIFF_BYTES), tail, size


@contextlib.contextmanager
def open_container(source: VideoSource) -> Iterator[tuple[Any, BinaryIO]]:
    """Yield the container and its underlying file. Translate FFmpeg's errors to InputError."""
    try:
        with _open_file(source) as file:
            try:
                container = av.open(file, "r", container_options=OPEN_OPTIONS)
            except (av.FFmpegError, OSError) as error:
                if KNOWN_CONTAINER.match(head := read_head_and_tail(file)[0]):
                    raise InputError("damaged video: its header or index is missing or broken") from error
                raise InputError(describe_unsupported(head)) from error
            with container:
                yield container, file
    except av.error.PatchWelcomeError as error:
        raise InputError("this video variant is not supported; convert it with ffmpeg") from error
    except av.FFmpegError as error:
        raise InputError(f"damaged video: {error.strerror}") from error
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error


def _open_file(source: VideoSource) -> BinaryIO:
    if isinstance(source, str):
        return open(source, "rb")
    return io.BytesIO(source) if isinstance(source, bytes) else cast(BinaryIO, PipeFile(source))
