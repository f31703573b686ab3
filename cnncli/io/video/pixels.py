"""From a decoded frame to samples. FFmpeg converts the colors."""

import struct
import threading
from collections import defaultdict
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from cnncli.core.errors import InputError
from cnncli.core.planes import Planes
from cnncli.core.strips import Array
from cnncli.io import color_spaces
from cnncli.io.samples import Samples

# The signs of a display matrix's a, b, c and d, as an EXIF orientation.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
BT709 = 1
GRAY_LUMA_SPACES = (2, 5, 6)  # unspecified and BT.601, whose luma has our gray's weights

_thread_local = threading.local()


def to_samples(frame: Any, gray: bool, size: tuple[int, int]) -> Samples:
    """Convert `frame` at `size` (width, height). With `gray`, the result may be grayscale."""
    components, orientation = frame.format.components, get_orientation(frame)
    bits = components[0].bits
    is_hdr = frame.color_trc in (color_spaces.PQ, color_spaces.HLG)
    needs_conversion = color_spaces.needs_conversion(frame.color_trc, frame.color_primaries)
    is_16_bit = bits > 8 or is_hdr
    stores_alpha = frame.format.has_palette or any(component.is_alpha for component in components)
    has_alpha = stores_alpha and not is_hdr
    alpha: Any = "straight" if has_alpha else None
    try:
        if "f16" in frame.format.name or "f32" in frame.format.name:
            return Samples(_to_floats(frame), 1.0, alpha and "premultiplied", orientation)
        if is_hdr:
            pixel_format = "rgb48le"
        elif has_alpha:
            pixel_format = "rgba64le" if bits > 8 else "rgba"
        elif gray and not (frame.format.is_rgb or needs_conversion) and frame.colorspace in GRAY_LUMA_SPACES:
            pixel_format = "gray16le" if bits > 8 else "gray"
        else:
            pixel_format = "rgb48le" if bits > 8 else "rgb24"
        # Creating a converter takes longer than using it, so cache one per thread and pixel format.
        converter = _thread_local.__dict__.setdefault("converters", defaultdict(VideoReformatter))[
            pixel_format
        ]
        options = {"src_color_range": frame.color_range, "dst_color_range": "JPEG", "threads": 1}
        if size != (frame.width, frame.height):
            options["interpolation"] = "BICUBIC"
        values = converter.reformat(frame, *size, pixel_format, **options).to_ndarray()
    except av.FFmpegError as error:
        raise InputError("its color space is not supported; convert the video to BT.709") from error
    white, stored_white = (65535, 2 ** min(bits, 16) - 1) if is_16_bit else (255, None)
    samples = Samples(values, white, alpha, orientation, stored_white=stored_white)
    return color_spaces.convert_samples(samples, frame.color_trc, frame.color_primaries)


def to_planes(frame: Any, size: tuple[int, int]) -> Planes | None:
    """Return the frame's YUV planes, or None if it needs any conversion besides a color matrix."""
    is_plain = frame.format.name == "yuv420p" and frame.color_range != ColorRange.JPEG
    is_plain &= frame.colorspace in (BT709, *GRAY_LUMA_SPACES)
    is_plain &= not color_spaces.needs_conversion(frame.color_trc, frame.color_primaries)
    is_plain &= size == (frame.width, frame.height) and size[0] % 2 == size[1] % 2 == 0
    if not is_plain or get_orientation(frame) != 1:
        return None
    luma, blue, red = (
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes
    )
    return Planes(luma, blue, red, is_bt601=frame.colorspace != BT709)


def _to_floats(frame: Any) -> Array:
    """Read the planes directly, because FFmpeg's conversion would clip them to 0..1."""
    dtype = (">" if frame.format.is_big_endian else "<") + ("f2" if "f16" in frame.format.name else "f4")
    planes = [
        np.frombuffer(plane, dtype).reshape(frame.height, -1)[:, : frame.width]
        for plane in (frame.planes[component.plane] for component in frame.format.components)
    ]
    return np.stack(planes, axis=-1, dtype=np.float32)


def get_orientation(frame: Any) -> int:
    """Return the frame's display matrix as an EXIF orientation."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    return ORIENTATIONS.get(((a > 0) - (a < 0), (b > 0) - (b < 0), (c > 0) - (c < 0), (d > 0) - (d < 0)), 1)
