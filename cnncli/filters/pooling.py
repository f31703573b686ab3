"""Max, average and sum pooling."""

import functools
from dataclasses import dataclass

import numpy as np

from cnncli.core.choices import Padding, Pair, PoolMode, check_choice
from cnncli.core.errors import UsageError
from cnncli.core.geometry import Window, pair
from cnncli.core.pixels import get_float_type
from cnncli.core.ranges import Range
from cnncli.core.strips import Array, Strips
from cnncli.filters.padding import map_windows


@dataclass(frozen=True)
class Pooling:
    mode: PoolMode
    window: Window
    mixes_channels = False

    @classmethod
    def from_options(cls, mode: PoolMode, window: Pair, stride: Pair | None, padding: Padding) -> "Pooling":
        check_choice("mode", mode, PoolMode)
        stride = window if stride is None else stride
        geometry = Window.from_options(pair("window", window), stride, 1, padding)
        if any(slide.after >= slide.size for slide in (geometry.rows, geometry.columns)):
            raise UsageError("the padding must be smaller than the window, or a window has no input cells")
        return cls(mode, geometry)

    @property
    def preserves_image_range(self) -> bool:
        return self.mode != "sum"

    @property
    def selects_input_values(self) -> bool:
        """Whether each output is one of the input values, which preserves class ids."""
        return self.mode == "max"

    @property
    def border(self) -> float:
        """The padding value: the identity of the pooling operation."""
        return -np.inf if self.mode == "max" else 0.0

    @property
    def cell_count(self) -> int:
        return self.window.rows.size * self.window.columns.size

    def can_be_negative(self, signed_input: bool) -> bool:
        return signed_input

    def estimate_peak(self, input_range: Range) -> float:
        return max(input_range.high, -input_range.low) * (self.cell_count if self.mode == "sum" else 1)

    def apply(self, image: Strips) -> Strips:
        rows, columns = self.window.rows, self.window.columns
        combine = np.maximum if self.mode == "max" else np.add
        fits_uint16 = image.dtype == np.uint8 and 255 * self.cell_count < 1 << 16

        def pool_patch(patch: Array) -> Array:
            if self.mode != "max":
                patch = patch.astype(np.uint16 if fits_uint16 else get_float_type(patch), copy=False)
            pooled = _combine_runs(combine, patch, rows.size, rows.stride)
            pooled = _combine_runs(combine, pooled.swapaxes(0, 1), columns.size, 1).swapaxes(0, 1)
            # `take` is faster than copying a strided view later.
            pooled = pooled.take(np.arange(0, pooled.shape[1], columns.stride), axis=1)
            if self.mode == "max":
                return pooled
            divisor = self.cell_count if self.mode == "avg" else 1
            return np.divide(pooled, divisor, dtype=get_float_type(image))

        border = 0 if image.dtype == np.uint8 else self.border
        return map_windows(image, self.window, border, pool_patch, image.shape[2:])


def _combine_runs(combine: np.ufunc, values: Array, size: int, stride: int) -> Array:
    """Reduce windows of `size` along axis 0. Doubling the run length takes O(log size) passes."""
    count = len(values) - size + 1
    if stride >= size:  # each cell is needed once at most
        return np.asarray(functools.reduce(combine, (values[i : i + count : stride] for i in range(size))))
    parts, offset, length = [], 0, 1
    while length <= size:
        if length > 1:
            values = combine(values[: -length // 2], values[length // 2 :])
        if size & length:
            parts.append(values[offset : offset + count])
            offset += length
        length *= 2
    return np.asarray(functools.reduce(combine, parts)[::stride])
