"""The formats that Pillow opens. imagecodecs decodes those of them that Pillow would reduce to 8 bits."""

import contextlib
import io
import struct
import threading
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from cnncli.core.errors import InputError
from cnncli.core.limits import check_pixels
from cnncli.core.strips import Array
from cnncli.io import embedded_metadata
from cnncli.io.images import png_writer
from cnncli.io.images.exif import get_relative_focal_length
from cnncli.io.samples import ORIENTATION_TAG, Samples

# An allowlist: Pillow's EPS reader, for example, runs Ghostscript on the file.
PILLOW_FORMATS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "AVIF", "JPEG2000", "ICO", "QOI", "PSD", "DDS")

_pixel_limit_lock = threading.RLock()


@contextlib.contextmanager
def disable_pixel_limit() -> Iterator[None]:
    """Suspend Pillow's limit, which is the host program's setting. `check_pixels` enforces ours."""
    with _pixel_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def decode_frames(data: bytes, max_pixels: int) -> Iterator[Samples]:
    if data.startswith(b"8BPS") and data[23:24] > b"\x08":
        raise InputError("Photoshop files of more than 8 bits are not supported; export it as TIFF")
    image = open_image(_drop_truncated_tags(data) if data.startswith(b"RIFF") else data)
    check_pixels(image.height, image.width, max_pixels)
    count = 1 if image.format == "PSD" else getattr(image, "n_frames", 1)  # layers are not frames
    if count == 1 and (bits := _read_bit_depth(image.format, data)) > 8:  # Pillow would reduce to 8
        import imagecodecs

        values = (imagecodecs.avif_decode if image.format == "AVIF" else imagecodecs.jpeg2k_decode)(data)
        yield replace(build_samples(image, values, 1), white=2**bits - 1)
        return
    first = int(getattr(image, "default_image", False))  # an APNG may have a poster that is not a frame
    for index in range(first, count):
        if index:
            with disable_pixel_limit():
                image.seek(index)
        check_pixels(image.height, image.width, max_pixels)
        yield build_samples(image, load_pixels(image), count - first)


def _drop_truncated_tags(webp: bytes) -> bytes:
    """Drop a truncated EXIF or XMP chunk after the pixels, for which libwebp would reject the file."""
    end = 12
    while (next_end := end + 8 + (int.from_bytes(webp[end + 4 : end + 8], "little") + 1 & ~1)) <= len(webp):
        end = next_end
    is_truncated_tag = webp[end : end + 4] in (b"EXIF", b"XMP ")
    return b"RIFF" + (end - 8).to_bytes(4, "little") + webp[8:end] if is_truncated_tag else webp


def _read_bit_depth(format: str | None, data: bytes) -> int:
    if format == "AVIF":
        flags = data[data.index(b"av1C") + 6]
        return 12 if flags & 0x20 else 10 if flags & 0x40 else 8
    if format == "JPEG2000":  # the first component's, in the SIZ segment; Pillow decodes signed samples
        size = data[data.index(b"\xff\x4f\xff\x51") + 42]
        return 8 if size & 0x80 else size + 1
    return 8


@disable_pixel_limit()
def open_image(data: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)


def to_samples(image: Image.Image) -> Samples:
    """Convert a caller's Pillow image. Keep cnn's metadata if the size, mode and palette are unchanged."""
    fields = embedded_metadata.deserialize(image.info.get("cnn", ""))
    if fields and image.mode in ("P", "L", "I;16", "RGB"):
        values = np.asarray(image)
        bits = 16 if image.mode == "I;16" else 8
        palette = np.array(image.getpalette(), np.uint8) if image.mode == "P" else None
        head = png_writer.encode_header(values.shape, bits, palette, None)
        metadata = embedded_metadata.parse(fields)
        if metadata and fields.get("check") == png_writer.compute_checksum(head):
            return replace(Samples.from_array(values), metadata=metadata)
    samples = build_samples(image, np.asarray(image) if image.mode in ("I", "F") else load_pixels(image), 1)
    # An image that was cropped or rotated since it was opened has no format, but still has its file's tags.
    return samples if image.format else replace(samples, orientation=1, relative_focal_length=None)


def load_pixels(image: Image.Image) -> Array:
    image.load()
    if image.mode.startswith("I;16"):
        return np.asarray(image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def build_samples(image: Image.Image, values: Any, frame_count: int) -> Samples:
    """Combine decoded `values` with the tags of `image`."""
    orientation, focal_length, duration = 1, None, image.info.get("duration")
    with contextlib.suppress(SyntaxError, TypeError, ValueError, struct.error):  # viewers ignore broken EXIF
        orientation = image.getexif().get(ORIENTATION_TAG, 1)
        focal_length = get_relative_focal_length(image.getexif(), (values.shape[1], values.shape[0]))
    return replace(
        Samples.from_array(values),
        orientation=orientation,
        relative_focal_length=focal_length,
        frame_count=frame_count,
        profile=image.info.get("icc_profile"),
        duration=Fraction(round(duration), 1000) if isinstance(duration, int | float) else None,
    )
