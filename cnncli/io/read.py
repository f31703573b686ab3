"""Decoding any supported input to a Raster."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.typing import ArrayLike

from cnncli.core import limits
from cnncli.core.errors import InputError
from cnncli.core.ranges import Range
from cnncli.core.values import Kind, Raster
from cnncli.io import embedded_metadata
from cnncli.io.arrays import npy
from cnncli.io.arrays.conversion import to_raster
from cnncli.io.embedded_metadata import Metadata
from cnncli.io.formats import (
    PNG,
    SNIFF_BYTES,
    TIFF,
    describe_unsupported,
    detect_family,
    get_extension,
    is_unsupported,
)
from cnncli.io.frames import FrameSequence
from cnncli.io.samples import Samples


class FirstFrame(NamedTuple):
    raster: Raster
    frames: int | None = 1  # in the whole file; None if they are not counted


@dataclass(frozen=True)
class Reader:
    is_gray: bool = False  # whether to convert to grayscale, which lets a decoder skip chroma
    max_pixels: int = limits.PIXELS
    input_range: tuple[float, float] | None = None  # black and white, in the file's sample values

    reads_regions: bool = False  # whether a large TIFF is decoded on demand, for a reader of tiles

    def open_large(self, path: str) -> Raster | None:
        """Return a lazy image if `path` is a large TIFF that can be read by region."""
        if not self.reads_regions or get_extension(path) not in (".tif", ".tiff"):
            return None
        from cnncli.io.images.tiff_regions import open_regions

        return open_regions(path, self.max_pixels, self.input_range)

    def check_head(self, head: bytes, size: int) -> None:
        """Reject a large file before it is read, if `head` shows that it is unsupported or over a limit."""
        match detect_family(head):
            case "txt":
                limits.check_text(size)
            case "npy":
                height, width, *_ = *npy.read_shape(head), 1, 1
                limits.check_pixels(height, width, self.max_pixels)
            case "image" if is_unsupported(head) and not TIFF.match(head):
                raise InputError(describe_unsupported(head))

    def read(self, data: bytes) -> Raster:
        """Decode a file, or its first frame."""
        return self.read_first_frame(data).raster

    def read_first_frame(self, data: bytes) -> FirstFrame:
        if not data:
            raise InputError("it is empty")
        match detect_family(data):
            case "npy":
                array = npy.decode(data)
                metadata = embedded_metadata.parse(npy.read_metadata(data))
                if metadata and not metadata.is_plain_image:
                    raster = metadata.to_raster(array).with_context(time=metadata.time)
                    return FirstFrame(self._finalize_raster(raster))
                return FirstFrame(self.from_array(array))
            case "txt":
                from cnncli.io.arrays.matrix import parse_matrix_file

                return FirstFrame(self.from_array(parse_matrix_file(data)))
            case "video":
                return FirstFrame(next(self.open_video(data).frames).read(), None)
        from cnncli.io.images import decode

        samples = next(decode.decode_frames(data, self.is_gray, self.max_pixels))
        return FirstFrame(self.from_samples(samples), samples.frame_count)

    def open_video(self, source: str | bytes | Iterator[bytes], with_audio: bool = False) -> FrameSequence:
        """Open a video by its path, its content, or the chunks of a pipe."""
        from cnncli.io.video.reader import read_video

        return read_video(source, self.is_gray, self.max_pixels, self.from_samples, with_audio)

    def from_samples(self, samples: Samples) -> Raster:
        metadata = samples.metadata
        if metadata and not metadata.is_plain_image:
            raster = self._finalize_raster(metadata.to_raster(samples.mask_no_data()))
        else:
            raster = self._finalize_raster(samples.to_raster(self.is_gray), samples.samples_per_value)
        if metadata or samples.georeference:
            time = metadata.time if metadata else None
            return raster.with_context(time=time, georeference=samples.georeference)
        return raster

    def from_array(self, array: ArrayLike) -> Raster:
        return self._finalize_raster(to_raster(array))

    def _finalize_raster(self, raster: Raster, samples_per_value: float = 1) -> Raster:
        limits.check_pixels(raster.values.shape[0], raster.values.shape[1], self.max_pixels)
        if self.input_range:
            raster = apply_input_range(raster, Range(*self.input_range).divide(samples_per_value))
        return raster.to_gray() if self.is_gray else raster


def read_bytes(path: str, check_head: Callable[[bytes, int], None]) -> bytes:
    """Read a whole file. For a large one, first call `check_head` with its first bytes and its size."""
    with open(path, "rb", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) > limits.TEXT_BYTES:
            check_head(file.read(SNIFF_BYTES), size)
            file.seek(0)
        return file.readall()


@contextlib.contextmanager
def read_file_bytes(path: str) -> Iterator[bytes]:
    """Yield the file's content, and prefix any InputError from the block with `path`."""
    try:
        if not (data := read_bytes(path, Reader().check_head)):
            raise InputError("it is empty")
        yield data
    except InputError as error:
        raise InputError(f"{path}: {error}", error.advice) from error


def apply_input_range(raster: Raster, input_range: Range) -> Raster:
    """Set the range of black to white. A raster of any kind with 1 or 3 channels becomes an image."""
    kind = Kind.IMAGE if raster.values.channels in (1, 3) else raster.kind
    return replace(raster.to_plain(), kind=kind, range=input_range, is_range_estimated=False)


def peek_metadata(data: bytes) -> Metadata | None:
    """Return the embedded metadata without decoding the pixels or verifying their checksum."""
    if PNG.match(data):
        from cnncli.io.images.png_reader import read_metadata
    elif (family := detect_family(data)) == "pnm":
        from cnncli.io.images.netpbm import read_metadata
    elif family == "npy":
        from cnncli.io.arrays.npy import read_metadata
    elif TIFF.match(data):
        from cnncli.io.images.tiff import read_metadata
    else:
        return None
    return embedded_metadata.parse(read_metadata(data))
