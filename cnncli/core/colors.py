"""RGB colors: their notation, and ICC profiles."""

import functools
import io
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cnncli.core.strips import Array

Color = tuple[int, int, int]

RGB_TRIPLE = re.compile(r"[(\[]?\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})\s*[)\]]?")


def parse_color(text: str) -> Color | None:
    """Parse `#rrggbb`, a CSS color name or `R,G,B`. Return None for any other text."""
    from PIL import ImageColor

    try:
        triple = RGB_TRIPLE.fullmatch(text)
        red, green, blue, *_ = map(int, triple.groups()) if triple else ImageColor.getrgb(text)
    except ValueError:
        return None
    return (red, green, blue) if max(red, green, blue) <= 255 else None


def format_color(color: Sequence[int]) -> str:
    return f"#{bytes(map(int, color)).hex()}"


def convert_to_srgb(pixels: "Array", profile: bytes | None) -> "Array":
    """Apply an ICC profile to 8-bit RGB, for an output that cannot embed it."""
    transform = profile and pixels.shape[2:] == (3,) and _build_transform(profile)
    if not transform:
        return pixels
    import numpy as np
    from PIL import Image

    return np.array(transform.apply(Image.fromarray(pixels)))


@functools.lru_cache(4)
def _build_transform(profile: bytes) -> Any:
    """Return None for sRGB, and for a broken profile, which viewers ignore too."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
