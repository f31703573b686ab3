"""Converting decoded samples to a Raster, with orientation and alpha applied."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import cv2
import numpy as np

from cnncli.core.camera import Camera
from cnncli.core.georeference import Georeference
from cnncli.core.parallel import map_parallel
from cnncli.core.pixels import MAX_CHANNELS, as_pixels, to_bytes, to_gray
from cnncli.core.ranges import BYTE_RANGE, estimate_range
from cnncli.core.strips import Array, Strips
from cnncli.core.values import EIGHT_BITS, FLOATS, SIXTEEN_BITS, FrameContext, Raster, Storage
from cnncli.io.embedded_metadata import Metadata

ORIENTATION_TAG = 0x0112
# By EXIF orientation: (transpose, then flip rows, flip columns).
ORIENTATION_TRANSFORMS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
STRIP_ROWS = 64


@dataclass(frozen=True)
class Samples:
    """A decoder's output: the raw sample values and the file's properties."""

    values: Array
    white: float  # the sample value of white and of full opacity
    alpha: Literal["straight", "premultiplied"] | None = None  # in the last channel
    orientation: int = 1
    frame_count: int = 1
    profile: bytes | None = None
    duration: Fraction | None = None  # of an animation frame, in seconds
    metadata: Metadata | None = None  # if set, a palette image's `values` are indices, not colors
    stored_white: float | None = None  # the file's `white`, if the decoder increased the bit depth
    no_data: float | None = None  # the sample value that marks missing data
    relative_focal_length: float | None = None  # divided by the image's diagonal
    georeference: Georeference | None = None
    codec: Literal["lossless", "lossy", "unknown"] = "lossless"  # set by the TIFF decoder

    @classmethod
    def from_array(cls, values: Array) -> "Samples":
        """Wrap samples that span the full range of their dtype, with any alpha in the last channel."""
        white = 1.0 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        return cls(values, white, "straight" if values.shape[2:] in ((2,), (4,)) else None)

    @property
    def storage(self) -> Storage:
        dtype = self.values.dtype
        if dtype.kind == "u" and dtype.itemsize <= 2:
            return EIGHT_BITS if self.white <= 255 else SIXTEEN_BITS
        return FLOATS if dtype.kind == "f" else Storage(dtype.name)

    @property
    def samples_per_value(self) -> float:
        """The factor from raster values to the file's sample values."""
        return (self.stored_white or self.white) / 255 if self.storage in (EIGHT_BITS, SIXTEEN_BITS) else 1

    def mask_no_data(self) -> Array:
        """Return `values`, as floats with NaN for `no_data` if that value occurs."""
        with np.errstate(over="ignore"):
            if self.no_data is None or not (is_hole := self.values == self.no_data).any():
                return self.values
        if (
            self.values.dtype == np.uint8 and self.values.ndim == 3
        ):  # a pixel is missing only if R, G and B are
            is_hole &= is_hole[..., :3].all(axis=2, keepdims=True)
        if self.alpha:
            is_hole[..., -1] = False
        return np.where(is_hole, np.float32("nan"), self.values)

    def to_raster(self, gray: bool) -> Raster:
        """Scale unsigned samples of up to 16 bits to 0..255. All others keep their values."""
        samples, storage = self.mask_no_data(), self.storage
        is_scaled = storage in (EIGHT_BITS, SIXTEEN_BITS)
        divisor = self.white / 255 if is_scaled else 1
        is_opaque = not self.alpha or bool((samples[..., -1] == self.white).all())

        def convert(strip: Array) -> Array:
            if self.alpha:
                strip = strip[..., :-1] if is_opaque else self._composite_over_white(strip)
            strip = as_pixels(strip)
            if divisor != 1:
                # Dividing, not multiplying by the inverse, keeps integer results exact: 257 gives exactly 1.
                strip = np.divide(strip, divisor, dtype=np.float32)
            return to_gray(strip) if gray else strip

        if self.alpha or divisor != 1:
            shape = (len(samples), *convert(samples[:1]).shape[1:])
            pixels = Strips.from_array(samples).map(convert, shape).to_array()
        else:
            pixels = convert(samples)
        # Sixteen bits are often just the container for a sensor's 10, 12 or 14.
        is_estimated = not is_scaled or (self.stored_white or self.white) == 65535
        value_range = (
            estimate_range(samples[..., :-1] if self.alpha else samples).used if is_estimated else BYTE_RANGE
        )
        is_rgb = pixels.shape[2:] == (3,)
        pixels = apply_orientation(pixels, self.orientation)
        camera = None
        if self.relative_focal_length:
            size = (pixels.shape[0], pixels.shape[1])
            focal_length = self.relative_focal_length * math.hypot(*size)
            camera = Camera.from_focal_length(focal_length, size, "from the photo's EXIF data")
        alpha = None
        if not is_opaque:
            alpha = apply_orientation(to_bytes(samples[..., -1], 0, self.white), self.orientation)
        return Raster(
            Strips.from_array(pixels),
            context=FrameContext(camera=camera),
            range=value_range.divide(divisor) if is_estimated else value_range,
            is_range_estimated=is_estimated,
            storage=storage._replace(no_data=self.no_data) if samples is not self.values else storage,
            is_rgb=is_rgb,
            profile=self.profile if is_rgb and self.profile and self.profile[16:20] == b"RGB " else None,
            alpha=alpha,
        )

    def _composite_over_white(self, strip: Array) -> Array:
        color, opacity = strip[..., :-1].astype(np.float32), strip[..., -1:] / np.float32(self.white)
        if self.alpha == "premultiplied":
            return np.asarray(color + (1 - opacity) * self.white, np.float32)
        return np.asarray(color + (1 - opacity) * (self.white - color), np.float32)


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF orientation. Work in strips, because a whole-image transpose misses the CPU cache."""
    if orientation not in ORIENTATION_TRANSFORMS:
        return pixels
    is_transposed, flips_rows, flips_columns = ORIENTATION_TRANSFORMS[orientation]
    view = pixels.swapaxes(0, 1) if is_transposed else pixels
    if math.prod(pixels.shape[2:]) > MAX_CHANNELS:
        return np.ascontiguousarray(view[:: -1 if flips_rows else 1, :: -1 if flips_columns else 1])
    result = np.empty(view.shape, pixels.dtype)
    rows = result[::-1] if flips_rows else result

    def transform_strip(start: int) -> None:
        strip = slice(start, start + STRIP_ROWS)
        if is_transposed:
            rows[strip] = cv2.transpose(cv2.flip(pixels[:, strip], 0) if flips_columns else pixels[:, strip])
        else:
            rows[strip] = cv2.flip(pixels[strip], 1) if flips_columns else pixels[strip]

    list(map_parallel(transform_strip, range(0, len(result), STRIP_ROWS)))
    return result
