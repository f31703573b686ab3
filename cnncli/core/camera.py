"""A pinhole camera, and the options that describe one."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from cnncli.core.errors import UsageError

DEFAULT_FOV = 60  # horizontal, in degrees
MIN_FOV = 0.001
MIN_FOCAL, MAX_COORDINATE = 1e-3, 1e9  # in pixels; beyond them, points overflow float32


class Camera(NamedTuple):
    """Pinhole intrinsics, in pixels of an upright image of `size`. The first pixel's center is (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int]  # height and width
    origin: str  # the source of the values; completes the message "the camera is ..."

    @classmethod
    def from_focal_length(cls, focal: float, size: tuple[int, int], origin: str) -> "Camera":
        return cls(focal, focal, (size[1] - 1) / 2, (size[0] - 1) / 2, size, origin)

    @classmethod
    def from_fov(cls, degrees: float, size: tuple[int, int], origin: str) -> "Camera":
        return cls.from_focal_length(size[1] / 2 / math.tan(math.radians(degrees / 2)), size, origin)

    @classmethod
    def from_default_fov(cls, size: tuple[int, int]) -> "Camera":
        return cls.from_fov(DEFAULT_FOV, size, "assumed; give --fov or --camera")

    def with_pixel_aspect(self, aspect: float) -> "Camera":
        """Derive `fy` from `fx` for pixels that are `aspect` times as wide as high."""
        return self._replace(fy=self.fx * aspect)

    @property
    def fov(self) -> float:
        return math.degrees(2 * math.atan(self.size[1] / 2 / self.fx))

    def resize(self, size: tuple[int, int]) -> "Camera":
        """Return the intrinsics for the image resized to `size`, as after pooling."""
        scale_y, scale_x = size[0] / self.size[0], size[1] / self.size[1]
        center = (self.cx + 0.5) * scale_x - 0.5, (self.cy + 0.5) * scale_y - 0.5
        return Camera(self.fx * scale_x, self.fy * scale_y, *center, size, self.origin)


class Lens(NamedTuple):
    """The value of --camera or --fov, which applies to images of any size."""

    numbers: tuple[float, ...] = ()  # (FX,), (FX, FY) or (FX, FY, CX, CY)
    fov: float | None = None

    @classmethod
    def from_options(cls, camera: str | float | Iterable[float] | None, fov: float | None) -> "Lens":
        if camera is not None and fov is not None:
            raise UsageError("--camera and --fov both set the focal length; use only one")
        if fov is not None and not MIN_FOV <= fov < 180:
            raise UsageError(f"--fov {fov:g}: expected a horizontal angle between {MIN_FOV} and 180 degrees")
        if camera is None:
            return cls(fov=fov)
        try:
            parts: Any = [camera] if isinstance(camera, Real) else camera
            numbers = tuple(map(float, parts.split(",") if isinstance(parts, str) else parts))
        except (ValueError, TypeError):
            numbers = ()
        is_bounded = all(abs(number) <= MAX_COORDINATE for number in numbers)
        if len(numbers) not in (1, 2, 4) or not is_bounded or min(numbers[:2]) < MIN_FOCAL:
            raise UsageError(
                f"--camera {camera}: expected FX or FX,FY,CX,CY in pixels, such as 525,525,320,240"
            )
        return cls(numbers)

    def get_camera(self, size: tuple[int, int], input_camera: Camera | None) -> Camera | None:
        """Return the camera that the options describe, with the pixel aspect ratio of `input_camera`.

        Return `input_camera` if neither option is set.
        """
        aspect = 1.0
        if input_camera:
            resized = input_camera.resize(size)
            aspect = resized.fy / resized.fx
        if self.fov:
            return Camera.from_fov(self.fov, size, "from --fov").with_pixel_aspect(aspect)
        if not self.numbers:
            return input_camera
        centered = Camera.from_focal_length(self.numbers[0], size, "from --camera").with_pixel_aspect(aspect)
        return Camera(*self.numbers, *centered[len(self.numbers) :])  # type: ignore[arg-type]
