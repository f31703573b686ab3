"""Size limits, checked before memory is allocated."""

from cnncli.core.errors import InputError

PIXELS = 500_000_000
TEXT_BYTES = 64 << 20
SIGMA = 250
KERNEL_SIDE = 8 * SIGMA + 1
KERNEL_BYTES = 1 << 30
RESULT_VALUES = 4 * PIXELS
NETWORK_PIXELS = 4096 * 4096
LAYERS = 10_000


def check_pixels(height: int, width: int, limit: int) -> None:
    if height * width > limit:
        raise InputError(f"{width}x{height} is more than {limit:,} pixels; raise --max-pixels to read it")
    if height * width == 0:
        raise InputError("it has no pixels")


def check_text(size: int) -> None:
    if size > TEXT_BYTES:
        raise InputError(f"it is not an image, and text is read only up to {TEXT_BYTES >> 20} MB")
