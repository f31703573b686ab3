"""Images and fields: lazy arrays with their kind, value range and frame context."""

import os
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from cnncli.core.camera import Camera
from cnncli.core.frame_state import FrameState
from cnncli.core.georeference import Georeference
from cnncli.core.pixels import check_rgb, convert_to_gray
from cnncli.core.ranges import BYTE_RANGE, Range
from cnncli.core.strips import Array, Strips


class Kind(StrEnum):
    """The meaning of a raster's values, which selects how they are rendered. Files store these names."""

    IMAGE = "picture"
    SIGNED = "signed"
    MAGNITUDE = "magnitude"
    MASK = "mask"  # 0 or 255
    LABELS = "labels"  # class ids
    DEPTH = "depth"  # larger is farther
    INVERSE_DEPTH = "inverse-depth"  # larger is nearer


class Storage(NamedTuple):
    """The sample type of an input, which outputs keep if their format supports it."""

    dtype: str = "float32"
    gain: float = 1  # sample = value x gain
    no_data: float | None = None  # the sample that encodes NaN

    @property
    def is_measurement(self) -> bool:
        """Whether the type is a signed or 32-bit integer, which holds measurements, not intensities."""
        return "int" in self.dtype and self.dtype not in ("uint8", "uint16")


FLOATS, EIGHT_BITS, SIXTEEN_BITS = Storage(), Storage("uint8"), Storage("uint16", 257)


class Timing(NamedTuple):
    """When a frame is shown, in seconds."""

    start: Fraction
    duration: Fraction
    is_assumed: bool = False  # whether it derives from the default frame rate


class InputLocation(NamedTuple):
    """An input's path and frame number, used to find companion files such as its depth map."""

    path: str
    names: tuple[str, ...]  # candidate paths relative to a companion directory, longest first
    frame: int | None = None
    is_only_input: bool = True

    @classmethod
    def from_path(cls, path: str, common: str | None = None) -> "InputLocation":
        """Locate a file argument. `names` may omit `common`, the directory that contains all inputs."""
        parts = os.path.abspath(path).split(os.sep)
        last = len(parts) - 1 if common is None else len(common.rstrip(os.sep).split(os.sep))
        return cls(path, tuple(os.path.join(*parts[start:]) for start in range(1, last + 1)))

    def is_file(self, path: str) -> bool:
        return os.path.realpath(path) == os.path.realpath(self.path)

    def list_stems(self) -> list[str]:
        """Return the candidate names of a companion file, without its extension."""
        stems = [stem for name in self.names for stem in (name, os.path.splitext(name)[0])]
        if self.frame is None:
            return stems
        number = f"{self.frame:06}"
        in_directories = [os.path.join(stem + suffix, number) for stem in stems for suffix in ("", ".depth")]
        return in_directories + ([number] if self.is_only_input else [])


class FrameContext(NamedTuple):
    """Where and when an image was taken. Every result inherits it from its input."""

    location: InputLocation | None = None
    time: Timing | None = None  # None for a still
    camera: Camera | None = None
    georeference: Georeference | None = None
    state: FrameState | None = None  # shared with the neighboring frames of a sequence


NO_CONTEXT = FrameContext()


@dataclass(frozen=True)
class Raster:
    """An upright image or field, height x width [x channels]. Models return subclasses; see `results.py`."""

    values: Strips  # uint8, float32 or float64; class ids may be uint16
    kind: Kind = Kind.IMAGE
    # An image's black and white levels. For other kinds, the theoretical range, if known, on which all the
    # frames of a video are rendered.
    range: Range | None = BYTE_RANGE
    is_range_estimated: bool = (
        False  # estimated from the values, as neither the format nor the user stated one
    )
    storage: Storage = FLOATS
    is_rgb: bool = False  # or RGBA; other channels are drawn side by side
    profile: bytes | None = None  # ICC, for an RGB image
    alpha: Array | None = None  # the 8-bit alpha channel from before compositing over white
    context: FrameContext = NO_CONTEXT

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.values.shape[0], self.values.shape[1]

    @property
    def is_metres(self) -> bool:
        return False

    @property
    def pixels(self) -> Strips:
        """The values in a type that filters accept."""
        return self.values

    @property
    def exact(self) -> Strips:
        """The values as an .npy file holds them: integers for ids and masks, and otherwise floats."""
        if self.kind is Kind.MASK:
            return self.values.astype(np.uint8)
        is_wide = self.storage.is_measurement and np.dtype(self.storage.dtype).itemsize > 2
        return self.values.astype(np.float64 if is_wide else np.float32)

    @property
    def json_fields(self) -> dict[str, Any]:
        return {}

    def with_context(self, **changes: Any) -> Self:
        return replace(self, context=self.context._replace(**changes))

    def to_plain(self) -> "Raster":
        """Return the pixels without the fields of a subclass."""
        attributes = {field.name: getattr(self, field.name) for field in fields(Raster)}
        attributes["values"] = self.pixels
        return Raster(**attributes)

    def to_gray(self) -> Self:
        """Return the raster in grayscale. Raise InputError unless it has one or three channels."""
        shape = self.values.shape
        if len(shape) == 2:
            return self
        check_rgb(shape)
        return replace(self, values=self.values.map(convert_to_gray, shape[:2]), is_rgb=False, profile=None)


class RegionRaster(Raster):
    """A large image whose rows are decoded from its file on demand."""
