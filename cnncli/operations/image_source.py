"""The image of each mask, for `measure --image`: one file, an array, or a directory with a file per mask."""

import os
from dataclasses import dataclass
from typing import Any

from cnncli.core.errors import InputError, UsageError
from cnncli.core.values import InputLocation, Raster
from cnncli.io.formats import INPUT_EXTENSIONS
from cnncli.io.read import Reader, read_file_bytes
from cnncli.masks.names import iter_candidate_names

EXTENSIONS = [variant for extension in sorted(INPUT_EXTENSIONS) for variant in (extension, extension.upper())]


@dataclass(frozen=True, eq=False)
class ImageSource:
    path_or_image: str | Raster  # a path is absolute, as a worker may have another working directory

    @classmethod
    def from_option(cls, value: Any) -> "ImageSource":
        if not isinstance(value, str | os.PathLike):
            return cls(value if isinstance(value, Raster) else Reader().from_array(value))
        if not os.path.exists(value):
            raise UsageError(f"--image {os.fspath(value)}: no such file or directory")
        return cls(os.path.abspath(value))

    @property
    def directory(self) -> str | None:
        path = self.path_or_image
        return path if isinstance(path, str) and os.path.isdir(path) else None

    @property
    def files(self) -> tuple[str, ...]:
        return (self.path_or_image,) if isinstance(self.path_or_image, str) and not self.directory else ()

    def find_path(self, location: InputLocation) -> str | None:
        if not (directory := self.directory):
            return None
        names = dict.fromkeys(name for stem in location.list_stems() for name in iter_candidate_names(stem))
        paths = (os.path.join(directory, name + extension) for name in names for extension in EXTENSIONS)
        return next((path for path in paths if os.path.isfile(path) and not location.is_file(path)), None)

    def read_image(self, location: InputLocation | None) -> Raster:
        if isinstance(self.path_or_image, Raster):
            return self.path_or_image
        path: str | None = self.path_or_image
        if self.directory:
            path = self.find_path(location) if location else None
        elif location and not location.is_only_input:
            raise UsageError(
                "--image names one file, but there are several masks; name a directory of images"
            )
        if not path:
            raise InputError(f"--image: {self.directory} has no image with this mask's name")
        with read_file_bytes(path) as data:
            first = Reader().read_first_frame(data)
            if first.frames != 1 and location and location.frame:
                raise InputError("only its first frame can be read; save the frames in a directory")
            return first.raster
