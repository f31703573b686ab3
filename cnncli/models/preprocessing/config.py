"""`PreprocessConfig`: the specification of a network's input. `tensors.py` applies it to an image."""

import math
from dataclasses import dataclass, field
from typing import Literal

from cnncli.core.choices import Size

Triple = tuple[float, float, float]
# How an image is resized to `size`. All but "stretch" keep its aspect ratio: "cover" and "contain"
# are as in CSS, "nearest" is whichever of those two scales it less, "area" matches the pixel count of
# `size`, and "native" does not resize it.
Fit = Literal["stretch", "cover", "contain", "nearest", "area", "native"]
# Pillow's filters; "cubic" is OpenCV's, on floats and with no antialiasing.
# "digit" is `digits.py`, and "mnist" is that digit in MNIST's 28x28 frame, resized bilinearly.
Resample = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos", "cubic", "digit", "mnist"]

MAX_ASPECT_RATIO = 4  # a panorama is downsampled to the area of an image with this aspect ratio


@dataclass(frozen=True)
class PreprocessConfig:
    """How an image becomes the network's input: it is resized, cropped, normalized and padded."""

    size: tuple[int, int]  # height and width
    fit: Fit = "stretch"
    multiple: int = 1  # sides that depend on the image are rounded to a multiple of this
    longest: int | None = None  # a limit on the longer side, for "cover"
    resample: Resample = "bilinear"
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    mean: Triple = (0.485, 0.456, 0.406)  # of values in 0..1, in the order of `channels`
    std: Triple = (0.229, 0.224, 0.225)
    crop: float | None = None  # the image is resized to size / crop, and its center is taken
    crop_mode: Literal["center", "squash", "border"] = "center"  # timm's cover, stretch and contain
    pad_to: int = 1  # zero-pad on all sides, to a multiple of this
    # Zero-pad at the bottom and right, to this size. The repr, which stored resume keys hash, omits it.
    pad_size: tuple[int, int] | None = field(default=None, repr=False)

    def get_input_size(self, height: int, width: int, size: Size = None) -> tuple[int, int]:
        """Return the input's height and width for an image, before padding. `size` is --size."""
        if size == "native" or (size is None and self.fit == "native"):
            return self._scale_size(height, width, 1, 1)
        if size is not None:
            return (size, size) if self.crop else self._scale_size(height, width, size, min(height, width))
        if self.fit == "stretch":
            return self.size
        if self.fit == "area":
            return self._scale_to_area(height, width)

        shorter, longer = sorted((height, width))
        scales = (self.size[0], height), (self.size[1], width)
        if self.fit == "contain" and self.multiple == 1:  # in floats, as transformers does
            ratio = min(self.size[0] / height, self.size[1] / width)
            return max(1, int(height * ratio)), max(1, int(width * ratio))
        if self.fit == "contain":
            target, reference = min(scales, key=lambda scale: scale[0] / scale[1])
        elif self.fit == "nearest":
            target, reference = min(scales, key=lambda scale: abs(1 - scale[0] / scale[1]))
        else:
            target, reference = max(scales, key=lambda scale: scale[0] / scale[1])
        if self.longest and longer * target > self.longest * reference:
            # The same float arithmetic as in transformers, which may lose a pixel.
            exact = self.longest * shorter / longer
            side, other = max(1, round(exact)), int(exact * longer / shorter)
            if round(exact) == shorter:
                return height, width
            return (side, other) if height <= width else (other, side)
        if reference == shorter:
            reference = max(shorter, math.isqrt(shorter * longer // MAX_ASPECT_RATIO))
        return self._scale_size(height, width, target, reference)

    def get_margins(self, size: tuple[int, int]) -> list[tuple[int, int]]:
        """Return the padding of an input of `size`, as [(top, bottom), (left, right)]."""
        if self.pad_size:
            return [(0, max(0, padded - side)) for side, padded in zip(size, self.pad_size, strict=True)]
        extras = (-side % self.pad_to for side in size)
        return [(extra // 2, extra - extra // 2) for extra in extras]

    def get_tensor_shape(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Return the shape 1 x channels x height x width of an input of `size`, including padding."""
        height, width = (
            side + sum(margin) for side, margin in zip(size, self.get_margins(size), strict=True)
        )
        return 1, 1 if self.channels == "grey" else 3, height, width

    def _scale_to_area(self, height: int, width: int) -> tuple[int, int]:
        cells = math.prod(self.size) / self.multiple**2
        rows = min(max(1, round(math.sqrt(cells * height / width))), math.ceil(cells))
        columns = min(max(1, round(math.sqrt(cells * width / height))), math.ceil(cells))
        return rows * self.multiple, columns * self.multiple

    def _scale_size(self, height: int, width: int, target: int, reference: int) -> tuple[int, int]:
        """Scale both sides by target / reference, with the rounding of the library that defines the fit."""

        def scale_length(length: int) -> int:
            if self.multiple == 1 and self.fit != "nearest":
                return max(1, length * target // reference)
            return max(1, round(target / reference * length / self.multiple)) * self.multiple

        return scale_length(height), scale_length(width)
