"""The depth map of each input: one file, an array, or a directory with a file per input."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnncli.core.cache import compute_key
from cnncli.core.depth_units import parse_depth_unit
from cnncli.core.errors import InputError, UsageError
from cnncli.core.strips import Array
from cnncli.core.values import InputLocation, Raster
from cnncli.io.depth_maps import StoredDepth, create_missing_unit_error, read_depth

# Both are in order of preference.
SUFFIXES = (".depth", "", "_depth")
EXTENSIONS = (".tif", ".tiff", ".npy", ".pfm", ".exr", ".png", ".pnm", ".pgm", ".csv", ".tsv", ".txt")
ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False)
class DepthSource:
    option: str  # --known or --depth
    path_or_depth: str | StoredDepth  # a path is absolute, as a worker may have another working directory
    values_per_metre: float | None = None

    @classmethod
    def from_option(cls, option: str, value: Any, unit: str | float | None) -> "DepthSource":
        if isinstance(value, str | os.PathLike):
            if not os.path.exists(value):
                raise UsageError(f"{option} {os.fspath(value)}: no such file or directory")
            value = os.path.abspath(value)
        elif not isinstance(value, StoredDepth):
            value = StoredDepth.from_array(np.ma.filled(np.ma.asarray(value), 0), "the depth map")
        return cls(option, value, parse_depth_unit(unit))

    @property
    def is_sensor(self) -> bool:
        return self.option == "--known"

    @property
    def directory(self) -> str | None:
        path = self.path_or_depth
        return path if isinstance(path, str) and os.path.isdir(path) else None

    @property
    def is_directory(self) -> bool:
        return self.directory is not None

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path_or_depth,) if isinstance(self.path_or_depth, str) and not self.is_directory else ()

    def hash_array(self) -> str | None:
        """Return a key of the map if it is a Python array, which has no file to hash."""
        if isinstance(self.path_or_depth, str):
            return None
        metres = self._convert_to_metres(self.path_or_depth)
        return compute_key(metres.shape, metres.tobytes())

    def read_metres(self, raster: Raster) -> Array:
        """Read the map of `raster`, which has its aspect ratio but perhaps another size. Holes are NaN."""
        if isinstance(self.path_or_depth, str):
            path = self._require_path(raster.context.location) if self.is_directory else self.path_or_depth
            depth = read_depth(path)
        else:
            depth = self.path_or_depth
        metres = self._convert_to_metres(depth)
        height, width = raster.values.shape[:2]
        rows, columns = metres.shape
        if abs(rows * width / (columns * height) - 1) > ASPECT_TOLERANCE:
            raise InputError(
                f"aspect ratio mismatch: the image is {width}x{height}, but {depth.name} is {columns}x{rows}"
            )
        return metres

    def find_path(self, location: InputLocation) -> str | None:
        """Return an image's map in the directory. For --known, cnn's own ".depth" suffix is tried last."""
        suffixes = SUFFIXES[::-1] if self.is_sensor else SUFFIXES
        names = (
            stem + suffix + extension
            for stem in location.list_stems()
            for suffix in suffixes
            for extension in EXTENSIONS
        )
        directory = str(self.path_or_depth)
        paths = (os.path.join(directory, name) for name in names) if self.is_directory else ()
        return next((path for path in paths if os.path.isfile(path) and not location.is_file(path)), None)

    def _convert_to_metres(self, depth: StoredDepth) -> Array:
        if depth.is_array and not (self.is_sensor or self.values_per_metre):
            raise create_missing_unit_error(
                depth.name, "is a bare array, so it may be relative inverse depth"
            )
        return depth.to_metres(self.values_per_metre)

    def _require_path(self, location: InputLocation | None) -> str:
        if not location:
            raise UsageError(f"{self.option}: a directory pairs with files by name, but this image has none")
        if not (path := self.find_path(location)):
            example = f"{location.list_stems()[-1]}.tif"
            raise InputError(
                f"{self.option}: {self.path_or_depth} has no depth map for this image, such as {example}"
            )
        return path
