"""Instance masks, run-length encoded so that their memory follows their outlines and not the image's size."""

from dataclasses import dataclass
from typing import Any, TypedDict

import cv2
import numpy as np

from cnncli.core.geometry import Box
from cnncli.core.strips import Array


class CocoRle(TypedDict):
    size: list[int]  # height and width
    counts: str


@dataclass(frozen=True, eq=False)
class InstanceMask:
    image_size: tuple[int, int]  # height and width
    box: Box  # the tightest, without x1 and y1
    transitions: Array  # the column-major pixel indices at which a run starts or stops

    @classmethod
    def from_array(
        cls, pixels: Array, image_size: tuple[int, int], left: int = 0, top: int = 0
    ) -> "InstanceMask":
        """`pixels` is a boolean crop of the image, whose first pixel is at `left` and `top`."""
        x, y, width, height = cv2.boundingRect(np.ascontiguousarray(pixels).view(np.uint8))
        if not width:
            return cls(image_size, (0, 0, 0, 0), np.empty(0, np.int64))
        columns = np.pad(
            cv2.transpose(pixels[y : y + height, x : x + width].view(np.uint8)), [(0, 0), (1, 1)]
        )
        column_indices, row_indices = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), height + 1)
        left, top = left + x, top + y
        indices = (left + column_indices) * image_size[0] + top + row_indices
        # A run that continues from one column's bottom to the next one's top has stopped and started there.
        indices, counts = np.unique(indices, return_counts=True)
        return cls(image_size, (left, top, left + width, top + height), indices[counts == 1])

    @classmethod
    def from_rle(cls, rle: CocoRle) -> "InstanceMask":
        height, width = map(int, rle["size"])
        counts: Any = rle["counts"]
        run_lengths = np.array(counts, np.int64) if isinstance(counts, list) else _decode_counts(counts)
        if run_lengths.sum() != height * width or (run_lengths < 0).any():
            raise ValueError(f"its run lengths do not add up to {width}x{height} pixels")
        indices, repeats = np.unique(np.cumsum(run_lengths)[: len(run_lengths) // 2 * 2], return_counts=True)
        transitions = indices[repeats % 2 == 1]
        if not len(transitions):
            return cls((height, width), (0, 0, 0, 0), transitions)
        (first_columns, tops), (last_columns, bottoms) = (
            np.divmod(transitions[::2], height),
            np.divmod(transitions[1::2] - 1, height),
        )
        top, bottom = (
            (0, height)
            if (first_columns != last_columns).any()
            else (int(tops.min()), int(bottoms.max()) + 1)
        )
        return cls(
            (height, width), (int(first_columns[0]), top, int(last_columns[-1]) + 1, bottom), transitions
        )

    @property
    def area(self) -> int:
        return int((self.transitions[1::2] - self.transitions[::2]).sum())

    def move_into(self, image_size: tuple[int, int], left: int, top: int) -> "InstanceMask":
        """Return the mask in a larger image, in which its own starts at `left` and `top`."""
        if image_size == self.image_size:
            return self
        pixels = self.to_array() if self.area else np.zeros((1, 1), bool)
        return InstanceMask.from_array(pixels, image_size, left + self.box[0], top + self.box[1])

    def to_array(self, box: Box | None = None) -> Array:
        """Return the boolean pixels in `box`, which lies within the image and contains the mask's own."""
        left, top, right, bottom = box or self.box
        height, width = bottom - top, right - left
        column_indices, row_indices = np.divmod(self.transitions, self.image_size[0])
        # A run that stops at the image's bottom has its transition in row 0 of the next column.
        indices = (column_indices - left) * height + (row_indices - top).clip(0)
        run_lengths = np.diff(indices, prepend=0, append=height * width)
        columns = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(width, height)
        return np.ascontiguousarray(columns.T)

    def to_rle(self) -> CocoRle:
        from pycocotools import mask as coco_mask

        height, width = self.image_size
        run_lengths = np.trim_zeros(np.diff(self.transitions, prepend=0, append=height * width), "b")
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": run_lengths.tolist()}, height, width)
        return CocoRle(size=[height, width], counts=rle["counts"].decode())


def _decode_counts(text: str | bytes) -> Array:
    """Decode COCO's compressed run lengths. pycocotools only decodes to a full image, and checks nothing.

    A number is groups of 5 bits in characters from "0", with bit 6 for "continued". From the fourth number
    on, it is the difference from the second before it.
    """
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8).astype(np.int64) - ord(
        "0"
    )
    ends = np.flatnonzero(codes & 32 == 0)
    if not len(ends) or ends[-1] != len(codes) - 1:
        raise ValueError("its RLE is truncated")
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    numbers: Array = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] & 16 > 0) << 5 * lengths)
    numbers[1::2], numbers[2::2] = np.cumsum(numbers[1::2]), np.cumsum(numbers[2::2])
    return numbers
