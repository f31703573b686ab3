"""Dispatching each image format to a decoder that preserves its precision."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cnncli.core.errors import InputError
from cnncli.core.limits import check_pixels
from cnncli.io import formats
from cnncli.io.color_spaces import convert_samples
from cnncli.io.images import netpbm
from cnncli.io.images.exif import get_relative_focal_length
from cnncli.io.samples import Samples

AVIF_COLOR_BOX = re.compile(rb"....ftyp.*?colrnclx(....)", re.DOTALL)


def decode_frames(data: bytes, gray: bool, max_pixels: int) -> Iterator[Samples]:
    """Decode frames lazily. With `gray`, a decoder may return grayscale."""
    with translate_decode_errors():
        if netpbm.MAGIC.match(data):
            yield netpbm.decode(data, max_pixels)
        elif formats.JPEG.match(data):
            from cnncli.io.images import jpeg

            yield from jpeg.decode_views(data, gray, max_pixels)
        elif formats.PNG.match(data):
            from cnncli.io.images import png_reader

            yield from png_reader.decode_frames(data, max_pixels)
        elif formats.TIFF.match(data):
            from cnncli.io.images import tiff

            yield from tiff.decode_pages(data, max_pixels)
        elif formats.HEIF.match(data):
            yield from _decode_heif(data, max_pixels)
        elif formats.JPEG_XL.match(data):
            yield from _decode_jpeg_xl(data, max_pixels)
        elif formats.READ_BY_FFMPEG.match(data):
            from cnncli.io.video.reader import decode_still

            yield decode_still(data, max_pixels)
        elif formats.is_unsupported(data[: formats.SNIFF_BYTES]):
            raise InputError(formats.describe_unsupported(data))
        else:
            from cnncli.io.images import pillow_formats

            frames = pillow_formats.decode_frames(data, max_pixels)
            # Pillow and imagecodecs ignore an AVIF's color box.
            color_box = AVIF_COLOR_BOX.match(data[: formats.SNIFF_BYTES])
            primaries, transfer = struct.unpack(">HH", color_box[1]) if color_box else (1, 1)
            yield from (convert_samples(frame, transfer, primaries) for frame in frames)


@contextlib.contextmanager
def translate_decode_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except NotImplementedError as error:
        raise InputError(f"this image variant is not supported: {error}") from error
    except Exception as error:  # decoders raise a dozen types on broken files
        cause = "its header cannot be read" if "BytesIO" in str(error) else error
        raise InputError(f"damaged image: {cause}") from error


def _decode_jpeg_xl(data: bytes, max_pixels: int) -> Iterator[Samples]:
    """libjxl applies the orientation."""
    import imagecodecs

    values = imagecodecs.jpegxl_decode(data)
    is_animation = values.ndim == 4 or (values.ndim == 3 and values.shape[2] > 4)
    frames = values if is_animation else values[None]
    for frame in frames:
        check_pixels(frame.shape[0], frame.shape[1], max_pixels)
        yield replace(Samples.from_array(frame), frame_count=len(frames))


def _decode_heif(data: bytes, max_pixels: int) -> Iterator[Samples]:
    """libheif applies the orientation."""
    import pi_heif
    from PIL import Image

    file = pi_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    for index in sorted(range(len(file)), key=lambda index: index != file.primary_index):
        image = file[index]
        check_pixels(image.size[1], image.size[0], max_pixels)
        alpha: Any = None
        if image.has_alpha:
            alpha = "premultiplied" if image.premultiplied_alpha else "straight"
        # A copy, because the array does not keep libheif's memory alive. Rows may be padded.
        values = np.asarray(image)[:, : image.size[0]].copy()
        white = 2 ** image.info["bit_depth"] - 1
        exif, profile = Image.Exif(), image.info.get("icc_profile")
        with contextlib.suppress(SyntaxError, ValueError, struct.error):  # viewers ignore broken EXIF
            exif.load(image.info.get("exif") or b"")
        focal_length = get_relative_focal_length(exif, image.size)
        samples = Samples(
            values, white, alpha, frame_count=len(file), profile=profile, relative_focal_length=focal_length
        )
        nclx = image.info.get("nclx_profile") or {}
        transfer = nclx.get("transfer_characteristics", 1)
        yield convert_samples(samples, transfer, nclx.get("color_primaries", 1))
