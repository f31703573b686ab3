"""Decoding JPEG. simplejpeg decodes the pixels and detects corruption; Pillow reads the tags."""

import contextlib
import io
import operator
import re
from collections.abc import Iterator
from typing import Any

import simplejpeg

from cnncli.core.errors import InputError
from cnncli.core.limits import check_pixels
from cnncli.core.parallel import map_parallel
from cnncli.core.strips import Array
from cnncli.io.formats import JPEG_MARKER
from cnncli.io.samples import Samples

# libjpeg only warns about these errors, and fills in the missing pixels.
JPEG_DAMAGE = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of RST", re.IGNORECASE)
FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
END_MARKER = b"\xff\xd9"
APP1, APP2, START_OF_SCAN = b"\xe1", b"\xe2", b"\xda"


def decode_views(data: bytes, gray: bool, max_pixels: int) -> Iterator[Samples]:
    """Decode the image, and any others that a stereo camera has attached."""
    views = _decode_views(data, gray, max_pixels)
    try:
        first = next(views)
    except (ValueError, OSError) as error:
        if isinstance(error, InputError) or (repaired := _append_end_marker(data)) is None:
            raise
        views = _decode_views(repaired, gray, max_pixels)
        first = next(views)
    yield first
    yield from views


def _append_end_marker(data: bytes) -> bytes | None:
    """Replace a camera's trailer with the end marker. Return None if the marker exists or a scan is missing.

    The decoder then checks whether the last scan is complete.
    """
    missing_count = 0  # coefficients whose last bit has not been coded yet
    is_progressive = False
    for marker, segment, end in _iter_segments(data):
        if marker in FRAME_MARKERS:
            missing_count, is_progressive = 64 * segment[5], marker & 3 == 2
        elif marker == START_OF_SCAN[0]:
            first, last, bits = segment[-3:] if is_progressive else (0, 63, 0)
            missing_count -= 0 if bits & 0xF else segment[0] * (last - first + 1)
            if missing_count <= 0:
                stop = match.start() if (match := JPEG_MARKER.search(data, end)) else len(data)
                return None if data.startswith(END_MARKER, stop) else data[:stop] + END_MARKER
    return None


def _iter_segments(data: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Yield each segment's marker, content and end offset."""
    end = 2
    while match := JPEG_MARKER.search(data, end):
        end = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        yield match[0][1], data[match.end() + 2 : end], end


def _decode_high_bit_depth(data: bytes, max_pixels: int) -> Samples | None:
    """Decode a JPEG of more than 8 bits, as from a microscope or a scanner. Otherwise return None."""
    headers = (segment for marker, segment, _ in _iter_segments(data) if marker in FRAME_MARKERS)
    header = next(headers, b"\x08")
    if header[0] <= 8:
        return None
    import imagecodecs

    check_pixels(int.from_bytes(header[1:3]), int.from_bytes(header[3:5]), max_pixels)
    if END_MARKER not in data or _append_end_marker(data):  # this decoder would fill in the rest
        raise InputError("damaged image: the file is truncated")
    return Samples(imagecodecs.jpeg8_decode(data), 2 ** header[0] - 1)


def _decode_views(data: bytes, gray: bool, max_pixels: int) -> Iterator[Samples]:
    if samples := _decode_high_bit_depth(data, max_pixels):
        yield samples
        return
    if _has_tags(data):
        # In parallel, because importing Pillow takes about as long as decoding a large photo.
        steps: Any = [lambda: _decode_pixels(data, gray, max_pixels), lambda: _open_with_pillow(data)]
        values, image = map_parallel(operator.call, steps)
    elif (values := _decode_pixels(data, gray, max_pixels)) is None:
        image = _open_with_pillow(data)
    else:
        yield Samples.from_array(values)
        return
    from cnncli.io.images.pillow_formats import build_samples, disable_pixel_limit, load_pixels

    check_pixels(image.height, image.width, max_pixels)
    views = _find_view_indices(data) if image.format == "MPO" else [0]
    for view in views:
        with disable_pixel_limit():
            image.seek(view)
        yield build_samples(image, load_pixels(image) if view or values is None else values, len(views))


def _has_tags(data: bytes) -> bool:
    """Return whether a segment before the scan may hold an orientation, a color profile or another view."""
    offset = 2
    while data[offset : offset + 1] == b"\xff" and data[offset + 1 : offset + 2] not in (
        APP1,
        APP2,
        START_OF_SCAN,
        b"\xff",
    ):
        offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
    return not data.startswith(b"\xff" + START_OF_SCAN, offset)


def _decode_pixels(data: bytes, gray: bool, max_pixels: int) -> Array | None:
    """Return None to fall back to Pillow: for CMYK, unusual subsampling, or extra bytes between segments."""
    try:
        height, width, stored_space, _ = simplejpeg.decode_jpeg_header(data)
        if height * width > max_pixels:
            return None
        color_space = "GRAY" if gray or stored_space == "Gray" else "RGB"
        if stored_space in ("CMYK", "YCCK"):
            color_space = "CMYK"
        # At full size even for a network: a scaled decode changes up to 0.7% of a segmenter's labels.
        values: Array = simplejpeg.decode_jpeg(data, color_space, strict=True)
    except (ValueError, KeyError) as error:
        if JPEG_DAMAGE.search(str(error)):
            raise
        return None
    return None if color_space == "CMYK" else values


def _open_with_pillow(data: bytes) -> Any:
    from PIL import JpegImagePlugin

    return JpegImagePlugin.jpeg_factory(io.BytesIO(data))


def _find_view_indices(data: bytes) -> list[int]:
    """Return the indices of a stereo camera's views, excluding the previews and gain maps of phones."""
    from PIL import ImageSequence

    from cnncli.io.images.pillow_formats import disable_pixel_limit

    image = _open_with_pillow(data)
    layouts = []
    # Editors drop attachments and leave their index.
    with disable_pixel_limit(), contextlib.suppress(Exception):
        for frame in ImageSequence.Iterator(image):
            layouts.append((frame.size, frame.mode))
    return [index for index, layout in enumerate(layouts) if layout == layouts[0]]
