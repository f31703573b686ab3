"""An array that is computed a few rows at a time, so that it stays in the CPU cache."""

import bisect
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from cnncli.core.context import get_thread_limit
from cnncli.core.parallel import map_parallel

Array: TypeAlias = NDArray[Any]
Value = TypeVar("Value")

STRIP_VALUES = 1 << 18
MAX_CACHED_VALUES = 1 << 26
RECENT_STRIPS = 4  # cached per thread, since the windows of neighboring strips overlap


def get_strip_height(row_values: int) -> int:
    return max(1, STRIP_VALUES // row_values)


class Strips:
    """A lazy array: `rows(start, stop)` computes those rows.

    Strip boundaries depend on shapes alone, so results do not depend on the number of threads.
    """

    def __init__(
        self, shape: tuple[int, ...], rows: Callable[[int, int], Array], strip_rows: int = 0
    ) -> None:
        self.shape, self.rows = shape, rows
        self._strip_rows = strip_rows or get_strip_height(math.prod(shape[1:]))
        self._array: Array | None = None

    @classmethod
    def from_array(cls, array: Array) -> "Strips":
        strips = cls(array.shape, lambda start, stop: array[start:stop])
        strips._array = array
        return strips

    @classmethod
    def from_bands(
        cls, shape: tuple[int, ...], tops: Sequence[int], get_band: Callable[[int], Array]
    ) -> "Strips":
        """`get_band(index)` decodes the rows from `tops[index]` to the next. The latest bands are cached."""
        get_cached_band, lock = functools.lru_cache(RECENT_STRIPS)(get_band), threading.Lock()

        def get_rows(start: int, stop: int) -> Array:
            indices = range(bisect.bisect_right(tops, start) - 1, bisect.bisect_left(tops, stop))
            with lock:  # so that two threads do not both decode a band
                parts = [get_cached_band(i)[max(start - tops[i], 0) : stop - tops[i]] for i in indices]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return cls(shape, get_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Strips.from_array, (self.to_array(),)

    @property
    def channels(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values, found by computing the first row."""
        return self.rows(0, 1).dtype

    def map(self, function: Callable[[Array], Array], shape: tuple[int, ...] | None = None) -> "Strips":
        """Apply a row-wise `function` lazily. `shape` is the result's shape, if it differs."""
        return Strips(
            shape or self.shape, lambda start, stop: function(self.rows(start, stop)), self._strip_rows
        )

    def crop(self, box: tuple[int, int, int, int]) -> "Strips":
        left, top, right, bottom = box
        shape = (bottom - top, right - left, *self.shape[2:])
        return Strips(shape, lambda start, stop: self.rows(top + start, top + stop)[:, left:right])

    def astype(self, dtype: Any) -> "Strips":
        converted = self.map(lambda strip: strip.astype(dtype, copy=False))
        converted.dtype = np.dtype(dtype)
        return converted

    def with_cache(self) -> "Strips":
        """Cache the strips for a second pass, unless the array exceeds MAX_CACHED_VALUES."""
        if self._array is not None or self.size > MAX_CACHED_VALUES:
            return self
        return Strips(self.shape, functools.cache(self.rows), self._strip_rows)

    def with_buffer(self) -> "Strips":
        """Buffer the most recent strips, for a reader whose row ranges overlap or cross strip boundaries.

        Rows are still computed in the original strips, so rounding is the same as in `to_array`.
        """
        if self._array is not None:
            return self
        step = self._strip_rows
        get_slot: Any = functools.lru_cache(RECENT_STRIPS * (get_thread_limit() + 1))(
            lambda top: (threading.Lock(), [])
        )

        def get_strip(top: int) -> Array:
            lock, computed = get_slot(top)
            with lock:  # so that two threads do not both compute it
                if not computed:
                    computed.append(self.rows(top, min(top + step, self.shape[0])))
            return np.asarray(computed[0])

        def compute_rows(start: int, stop: int) -> Array:
            tops = range(start - start % step, stop, step)
            parts = [get_strip(top)[max(start - top, 0) : stop - top] for top in tops]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        return Strips(self.shape, compute_rows, step)

    def map_strips(self, function: Callable[[Array], Value]) -> Iterator[Value]:
        """Compute the strips in parallel, and yield `function(strip)` from top to bottom."""
        return map_parallel(lambda bounds: function(self.rows(*bounds)), self._list_bounds())

    def to_array(self) -> Array:
        """Compute all rows. After `from_array`, return the original array without copying it."""
        if self._array is not None:
            return self._array
        first_bounds, *other_bounds = self._list_bounds()
        first_strip = self.rows(*first_bounds)
        if not other_bounds:
            return np.array(first_strip, order="C")  # a copy, as a strip may be a view of another array
        array = np.empty(self.shape, first_strip.dtype)
        array[: len(first_strip)] = first_strip

        def fill_rows(bounds: tuple[int, int]) -> None:
            array[slice(*bounds)] = self.rows(*bounds)

        list(map_parallel(fill_rows, other_bounds))
        return array

    def _list_bounds(self) -> list[tuple[int, int]]:
        height, step = self.shape[0], self._strip_rows
        return [(start, min(start + step, height)) for start in range(0, height, step)]
