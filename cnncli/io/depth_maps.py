"""Reading depth maps: cnn's own, and those of sensors, data sets and renderers. A unit is never guessed."""

import re
from typing import NamedTuple

import numpy as np

from cnncli.core import limits
from cnncli.core.depth_units import UNIT_CHOICES
from cnncli.core.errors import InputError, UsageError
from cnncli.core.strips import Array
from cnncli.core.values import Kind
from cnncli.io.arrays import npy
from cnncli.io.formats import detect_family
from cnncli.io.read import Reader, read_file_bytes
from cnncli.io.samples import Samples, apply_orientation

OUT_OF_RANGE = 65535  # a 16-bit sensor's marker for a hole
BACKGROUND_METRES = 65504  # or more: the largest half float, Blender's 1e10, the largest integer
MIN_FAR_PLANE_METRES = 999  # a constant maximum of at least this is a renderer's clipping plane
MIN_MEDIAN_METRES, MAX_MEDIAN_METRES = 0.02, 100
NORMALIZED_MAXIMA = (1, 255)
GROUPED_CELL = re.compile(rb'\d\.\d{3}"?[;\t]')
UNGROUPED_NUMBER = re.compile(rb"\d{4}|\d\.\d{1,2}\b|\b0\.\d")


class StoredDepth(NamedTuple):
    values: Array  # height x width, as stored
    name: str  # for messages
    kind: Kind | None = None  # from cnn's metadata
    is_metres: bool = False  # likewise
    is_integer: bool = False
    is_array: bool = False  # .npy, text or a Python array, none of which can hold metadata
    may_have_grouped_digits: bool = False  # text such as 1.500;2.250

    @classmethod
    def from_array(cls, values: Array, name: str) -> "StoredDepth":
        if values.dtype.kind not in "uif":
            raise InputError("a depth map must be a file, or an array of numbers")
        return cls(_select_plane(values), name, is_integer=values.dtype.kind != "f", is_array=True)

    def explain_missing_unit(self) -> str | None:
        """Return the reason why the values cannot be taken as metres, or None if they can."""
        if self.kind:
            return None
        if self.is_integer:
            return "holds integers, which may be in any unit"
        values = self.values[(self.values > 0) & (self.values < np.inf)]
        if not values.size:
            return None
        maximum = values.max()
        nearer = values[values < min(maximum, BACKGROUND_METRES)]
        if maximum in NORMALIZED_MAXIMA and nearer.size:
            return f"ends at exactly {maximum:g}, as a normalized map does"
        foreground = nearer if nearer.size else values[values < BACKGROUND_METRES]
        median = float(np.median(foreground[:: 1 + foreground.size // 10_000])) if foreground.size else 1
        if not MIN_MEDIAN_METRES <= median <= MAX_MEDIAN_METRES:
            return f"has a median of {median:g}, which is implausible as metres"
        return None

    def to_metres(self, values_per_metre: float | None) -> Array:
        """Return distances, with NaN for holes and infinity for the background.

        Embedded metadata overrides `values_per_metre`.
        """
        if self.kind and not self.is_metres:
            raise InputError(
                f"{self.name}: it holds {self.kind} without a unit, but metres are needed; see depth --known"
            )
        if self.kind:
            return np.where(self.values > 0, self.values, np.float32("nan"))
        if self.values.itemsize == 1:
            raise InputError(f"{self.name}: 8 bits hold no distances; use the sensor's 16-bit or float map")
        if self.may_have_grouped_digits and (values_per_metre or 1) > 1:
            raise InputError(f"{self.name}: '.' may be a thousands separator; save it without separators")
        reason = None if values_per_metre else self.explain_missing_unit()
        if reason:
            raise create_missing_unit_error(self.name, reason)
        is_valid = (self.values > 0) & (self.values != OUT_OF_RANGE)
        stored = self.values.astype(np.result_type(self.values, np.float32))
        metres = np.where(is_valid, stored, np.nan) / (values_per_metre or 1)
        metres[metres >= BACKGROUND_METRES] = np.inf
        maximum = metres.max(initial=0, where=np.isfinite(metres))
        if maximum >= MIN_FAR_PLANE_METRES:
            is_maximum = metres == maximum
            if max(1, metres.size // 1000) < is_maximum.sum() < is_valid.sum():
                metres[is_maximum] = np.inf
        return np.asarray(metres)


def create_missing_unit_error(name: str, reason: str) -> UsageError:
    return UsageError(f"{name} {reason}. State its unit with --depth-unit: {UNIT_CHOICES}")


def read_depth(path: str) -> StoredDepth:
    with read_file_bytes(path) as data:
        family = detect_family(data)
        if family == "video":
            raise InputError("a depth map must be an image or an array")
        if family == "npy":
            return StoredDepth.from_array(npy.decode(data), path)
        if family == "txt":
            values = Reader().read(data).values.to_array()
            finite = values[np.isfinite(values)]
            # Spreadsheets and np.savetxt write 2 and 2.0 alike, so the type is inferred from the values.
            is_integer = bool(finite.any() and not (finite % 1).any())
            is_grouped = bool(GROUPED_CELL.search(data) and not UNGROUPED_NUMBER.search(data))
            depth = StoredDepth.from_array(values, path)
            return depth._replace(is_integer=is_integer, may_have_grouped_digits=is_grouped)
        from cnncli.io.images.decode import decode_frames

        return _convert_samples(next(decode_frames(data, False, limits.PIXELS)), path)


def _convert_samples(samples: Samples, path: str) -> StoredDepth:
    metadata = samples.metadata
    if metadata and metadata.kind in (Kind.DEPTH, Kind.INVERSE_DEPTH):
        raster = Reader().from_samples(samples)
        values = _select_plane(raster.values.to_array())
        scale = metadata.scale
        if raster.is_metres and scale and not (scale.is_inverse or scale.has_no_data):
            # Rendered with --range, so the lowest and highest levels may be clipped values.
            values = np.where(np.isin(samples.values, (0, scale.steps)), np.float32("nan"), values)
        return StoredDepth(values, path, raster.kind, raster.is_metres)
    if metadata and metadata.kind is not Kind.IMAGE:
        raise InputError(f"cnn wrote it as {metadata.kind} values, not as depth")
    values = apply_orientation(samples.values, samples.orientation)
    if samples.no_data is not None:
        values = np.where(values == samples.no_data, 0, values)
    if samples.alpha:
        values = np.where(values[..., -1:] > 0, values[..., :-1], 0)
    return StoredDepth.from_array(values, path)._replace(is_array=False)


def _select_plane(values: Array) -> Array:
    """Drop an axis of length 1, or reduce three identical color channels (from renderers) to one."""
    if values.ndim == 3 and values.shape[2] in (1, 3):
        first = values[..., 0]
        if all(np.array_equal(first, plane, equal_nan=True) for plane in np.moveaxis(values, 2, 0)[1:]):
            return first
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim != 2 or not values.size:
        raise InputError(f"invalid shape {values.shape}: a depth map is height x width")
    return values
