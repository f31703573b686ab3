"""Sliding-window geometry: the output size formula of the filters and of `shapes`."""

import functools
import operator
from dataclasses import dataclass
from typing import Literal

from cnncli.core.choices import Padding, Pair, check_choice
from cnncli.core.errors import UsageError

Sides = tuple[int, int]  # for rows, and for columns
Box = tuple[int, int, int, int]  # x0, y0, x1, y1, in pixels


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        """The distance that one window covers, with the gaps of dilation."""
        return (self.size - 1) * self.dilation + 1

    @property
    def padding(self) -> int:
        return self.before + self.after

    def get_output_size(self, length: int) -> int:
        """Return the number of windows in an input of `length`; below 1 if none fits."""
        return (length + self.padding - self.span) // self.stride + 1

    def get_transposed_output_size(self, length: int) -> int:
        """Return the output size of a transposed convolution: the shortest input with `length` windows."""
        return (length - 1) * self.stride + self.span - self.padding

    def get_input_range(self, start: int, stop: int) -> range:
        """Return the input indices of windows `start` to `stop`. Out-of-bounds indices are padding."""
        return range(start * self.stride - self.before, (stop - 1) * self.stride - self.before + self.span)


@dataclass(frozen=True)
class Window:
    rows: Slide
    columns: Slide

    @classmethod
    def from_options(cls, size: Pair, stride: Pair = 1, dilation: Pair = 1, padding: Padding = 0) -> "Window":
        """`same` pads (size - 1) x dilation in total, any odd cell at the end; `full` pads that per side."""
        sizes, strides, dilations = pair("size", size), pair("stride", stride), pair("dilation", dilation)
        padding = padding if isinstance(padding, str) else pair("padding", padding, minimum=0)
        return cls._from_pairs(sizes, strides, dilations, padding)

    @classmethod
    @functools.lru_cache(64)  # called for every frame and file
    def _from_pairs(cls, sizes: Sides, strides: Sides, dilations: Sides, padding: str | Sides) -> "Window":
        slides = []
        for axis in (0, 1):
            total = (sizes[axis] - 1) * dilations[axis]
            if isinstance(padding, str):
                check_choice("padding", padding, Literal["same", "valid", "full"])
                modes = {"same": (total // 2, total - total // 2), "valid": (0, 0), "full": (total, total)}
                sides = modes[padding]
            else:
                sides = padding[axis], padding[axis]
            slides.append(Slide(sizes[axis], strides[axis], dilations[axis], *sides))
        return cls(*slides)

    def get_output_size(self, height: int, width: int) -> tuple[int, int]:
        return self.rows.get_output_size(height), self.columns.get_output_size(width)

    def get_padded_size(self, height: int, width: int) -> tuple[int, int]:
        return height + self.rows.padding, width + self.columns.padding


def pair(name: str, value: Pair, minimum: int = 1) -> Sides:
    rows, columns = map(operator.index, value if isinstance(value, tuple | list) else (value, value))
    if min(rows, columns) < minimum:
        raise UsageError(f"the {name} is {min(rows, columns)}, but must be at least {minimum}")
    return rows, columns
